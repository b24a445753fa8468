"""`mcptoolforge init`: a new project that runs, has a test, and installs on another machine."""

import json
import os
import re
import string
from pathlib import Path

import click

from mcptoolforge._cli import own_package
from mcptoolforge._cli.terminal import echo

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
    vendored = {}
    source = own_package.remote_source()
    if source is None:
        wheel_name, wheel = own_package.as_wheel()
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
