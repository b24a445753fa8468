"""`mcptoolforge protect` and `unprotect`: a host's servers, behind the gateway or not."""

from pathlib import Path

import click

from mcptoolforge._cli.gateway import entries
from mcptoolforge._cli.install import HOST_LIST, host_argument, open_config, project_option
from mcptoolforge._cli.install.asking import PAGE_NOTE, way_option
from mcptoolforge._cli.install.config import ConfigFile
from mcptoolforge._cli.install.hosts import HOSTS
from mcptoolforge._cli.launch import LaunchError, launch
from mcptoolforge._cli.target import Target
from mcptoolforge._cli.terminal import echo, one_line
from mcptoolforge._client.stdio import Command
from mcptoolforge._gateway.definitions import from_entry
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

_names_argument = click.argument("names", metavar="[NAME]...", nargs=-1)


@click.command("protect", epilog=HOST_LIST)
@host_argument
@_names_argument
@project_option
@click.option("--dry-run", is_flag=True, help="Try each server and show it, but write nothing.")
@way_option
def command(
    host: str, names: tuple[str, ...], project: bool, dry_run: bool, without_elicitation: str | None
) -> None:
    """Put a host's servers behind the gateway, under the same names.

    Each is tried first. One that cannot be served is left as it is, and the reason is shown.
    """
    file = open_config(host, project, Target(root=Path.cwd()))
    way = without_elicitation
    if way is None and HOSTS[host].cannot_ask:
        way = "page"
    changed, has_failed = {}, False
    for name in _chosen(file, names):
        entry = file.entry(name)
        if entries.is_protected(entry):
            echo(f"{one_line(name)}: already protected.")
            continue
        try:
            new = entries.protected(HOSTS[host], name, entry, way)
            tools = _try_out(name, new)
        except (ConfigurationError, LaunchError) as error:
            echo(f"{one_line(name)}: left alone: {error}")
            has_failed = True
            continue
        changed[name] = new
        _show(name, tools)
    if changed and not dry_run:
        file.put_all(changed)
        echo(f"Protected {len(changed)} server(s) in {file.path}.")
        echo(f"The file as it was is in {file.backup}. To undo: mcptoolforge unprotect {host}")
        if way and not without_elicitation:
            echo(PAGE_NOTE)
        echo(HOSTS[host].next_step)
    else:
        echo("Nothing changed.")
    if has_failed and names:
        raise SystemExit(1)


@click.command("unprotect", epilog=HOST_LIST)
@host_argument
@_names_argument
@project_option
def unprotect(host: str, names: tuple[str, ...], project: bool) -> None:
    """Give each protected server its entry back, as it was."""
    file = open_config(host, project, Target(root=Path.cwd()))
    restored = {}
    for name in _chosen(file, names):
        entry = file.entry(name)
        try:
            if entries.is_protected(entry):
                restored[name] = entries.unprotected(entry)
        except (AttributeError, LookupError, StopIteration, TypeError, ValueError):
            echo(f"{one_line(name)}: left alone: its entry was edited, and cannot be undone.")
    if not restored:
        echo(f"No such server is protected in {file.path}. Nothing changed.")
        return
    file.restore(restored)
    echo(f"Restored {one_line(', '.join(restored))} in {file.path}.\n{HOSTS[host].next_step}")


def _chosen(file: ConfigFile, names: tuple[str, ...]) -> list[str]:
    known = file.names()
    if not known:
        echo(f"{file.path} has no servers.")
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or "."
            raise click.ClickException(f"{name!r} is not in {file.path}{hint}")
    return list(dict.fromkeys(names)) or known


def _try_out(name: str, entry: JSON) -> list[JSON]:
    """Start the entry and list its tools.

    Pins are turned off, since a pinned list could hide that the server is down.
    """
    way = from_entry(name, entry).way
    assert isinstance(way, Command)
    return launch([*way.words, "--no-pins"], way.env, way.folder).tools


def _show(name: str, tools: list[JSON]) -> None:
    writes = [each["name"] for each in tools if not each.get("annotations", {}).get("readOnlyHint")]
    echo(f"{one_line(name)}: {len(tools) - len(writes)} read(s) will run with no question.")
    echo(f"  Asked about first: {one_line(', '.join(writes)) or 'nothing'}")
