"""`mcptoolforge init`: a new project that runs, has a test, and installs on another machine."""

import base64
import hashlib
import importlib.metadata
import io
import json
import os
import re
import string
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import click

from mcptoolforge._cli.terminal import echo

_NAME = "mcptoolforge"
_PACKAGE = Path(__file__).parents[1]
_METADATA_FILES = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")
_TEMPLATES = Path(__file__).with_name("templates")
_FILES = {
    "server.py": "server.py.tmpl",
    "pyproject.toml": "pyproject.toml.tmpl",
    "README.md": "README.md.tmpl",
    ".gitignore": "gitignore.tmpl",
    "tests/test_server.py": "test_server.py.tmpl",
}
_DOCKER_FILES = {"Dockerfile": "Dockerfile.tmpl", ".dockerignore": "dockerignore.tmpl"}


@click.command()
@click.argument("directory", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@click.option("--docker", is_flag=True, help="Also write a Dockerfile that serves it over HTTP.")
@click.option("--force", is_flag=True, help="Overwrite files that exist.")
def command(directory: Path, docker: bool, force: bool) -> None:
    """Start a project in DIR, by default the current folder."""
    files = _project_files(_project_name(directory.resolve().name), docker)
    existing = [name for name in files if os.path.lexists(directory / name)]
    if existing and not force:
        raise click.ClickException(
            f"{existing[0]} already exists in {directory.absolute()}"
            + (f", as well as {', '.join(existing[1:])}" if existing[1:] else "")
            + ". Nothing was written. Name another folder, or overwrite with --force."
        )
    try:
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
    except OSError as error:
        raise click.ClickException(
            f"{error.filename} cannot be written: {error.strerror}."
        ) from None
    echo(f"Created {', '.join(files)} in {directory.resolve()}\n\nNext, in that folder:")
    echo("  mcptoolforge list\n  mcptoolforge call add_note text=Hello\n  mcptoolforge dev")


def _project_name(folder: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", folder).strip("-_")
    # A project cannot depend on a package of its own name.
    return "my-server" if name.lower() in ("", "mcptoolforge") else name


def _project_files(name: str, docker: bool) -> dict[str, bytes]:
    # The dependency is a URL or a vendored wheel. On a package index the name belongs to someone
    # else, and a local path works on one machine only.
    vendored = {}
    source = _remote_source()
    if source is None:
        wheel_name, wheel = _own_wheel()
        vendored[f"vendor/{wheel_name}"] = wheel
        source = f"{{root:uri}}/vendor/{wheel_name}"  # Hatchling fills in the project's folder.
    templates, extras = _FILES, "dev"
    if docker:
        templates, extras = _FILES | _DOCKER_FILES, "auth,dev,postgres"
    dependency = json.dumps(f"mcptoolforge[{extras}] @ {source}", ensure_ascii=False)
    written = {
        path: _filled(template, name=name, dependency=dependency)
        for path, template in templates.items()
    }
    return written | vendored


def _filled(template: str, **values: str) -> bytes:
    return string.Template((_TEMPLATES / template).read_text("utf-8")).substitute(values).encode()


def _remote_source() -> str | None:
    """The URL that this package was installed from (PEP 610), unless it is on this machine."""
    record = _distribution().read_text("direct_url.json")
    if record is None:
        return None
    origin = json.loads(record)
    url: str = origin["url"].replace(" ", "%20")
    if urlsplit(url).scheme == "file":
        return None
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return url


def _own_wheel() -> tuple[str, bytes]:
    """The name and content of a wheel of the running package. It needs no build tool or network."""
    distribution = _distribution()
    stem = f"{_NAME}-{distribution.version}"
    files = {
        f"{_NAME}/{file.relative_to(_PACKAGE).as_posix()}": file.read_bytes()
        for file in sorted(_PACKAGE.rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }
    for name in _METADATA_FILES:
        text = distribution.read_text(name)
        if text is None:
            raise _not_installed()
        files[f"{stem}.dist-info/{name}"] = text.encode()
    record = f"{stem}.dist-info/RECORD"
    lines = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()

    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            # A `ZipInfo` has a fixed date, so the same package always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", wheel.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _distribution() -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution(_NAME)
    except importlib.metadata.PackageNotFoundError:
        raise _not_installed() from None


def _not_installed() -> click.ClickException:
    return click.ClickException(
        "The new project needs a copy of MCPToolForge, and this one lacks its package metadata. "
        "Install MCPToolForge with pip, from its clone or git URL, and run `init` again."
    )
