"""`mcptoolforge init`: a new project that runs and has a test."""

import importlib.metadata
import json
import os
import re
import string
from pathlib import Path

import click

from mcptoolforge._cli.terminal import echo

_TEMPLATES = Path(__file__).with_name("templates")
_FILES = {
    "server.py": "server.py.tmpl",
    "pyproject.toml": "pyproject.toml.tmpl",
    "README.md": "README.md.tmpl",
    ".gitignore": "gitignore.tmpl",
    "tests/test_server.py": "test_server.py.tmpl",
}
_UNKNOWN_SOURCE = "Add MCPToolForge to the dependencies by its path or git URL."


@click.command()
@click.argument("directory", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Overwrite files that exist.")
def command(directory: Path, force: bool) -> None:
    """Start a project in DIR, by default the current folder."""
    existing = [name for name in _FILES if os.path.lexists(directory / name)]
    if existing and not force:
        raise click.ClickException(
            f"{existing[0]} already exists in {directory.absolute()}"
            + (f", as well as {', '.join(existing[1:])}" if existing[1:] else "")
            + ". Nothing was written. Name another folder, or overwrite with --force."
        )
    source = _own_source()
    values = {
        "name": _project_name(directory.resolve().name),
        "dependency": (
            f"{json.dumps(f'mcptoolforge @ {source}', ensure_ascii=False)},"
            if source
            else f"# {_UNKNOWN_SOURCE}"
        ),
    }
    try:
        (directory / "tests").mkdir(parents=True, exist_ok=True)
        for name, template in _FILES.items():
            text = string.Template((_TEMPLATES / template).read_text("utf-8")).substitute(values)
            (directory / name).write_text(text, "utf-8")
    except OSError as error:
        raise click.ClickException(
            f"{error.filename} cannot be written: {error.strerror}."
        ) from None
    echo(f"Created {', '.join(_FILES)} in {directory.absolute()}\n\nNext, in that folder:")
    echo("  mcptoolforge list\n  mcptoolforge call add_note text=Hello\n  mcptoolforge dev")
    if not source:
        echo(f"The installer did not record this package's source. {_UNKNOWN_SOURCE}", err=True)


def _project_name(folder: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", folder).strip("-_")
    # A project cannot depend on a package of its own name.
    return "my-server" if name.lower() in ("", "mcptoolforge") else name


def _own_source() -> str | None:
    """Where this package came from (PEP 610). Its bare name on an index is someone else's."""
    try:
        record = importlib.metadata.distribution("mcptoolforge").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        return None
    if record is None:
        return None
    origin = json.loads(record)
    url: str = origin["url"].replace(" ", "%20")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url
