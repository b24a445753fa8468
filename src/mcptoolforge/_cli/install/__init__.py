"""`mcptoolforge install` and `uninstall`: a server's entry in a host's configuration."""

import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from mcptoolforge._cli.check import findings
from mcptoolforge._cli.install.asking import PAGE_NOTE, way_flags, way_for_server, way_option
from mcptoolforge._cli.install.config import ConfigFile
from mcptoolforge._cli.install.hosts import HOSTS
from mcptoolforge._cli.launch import Launch, LaunchError, launch
from mcptoolforge._cli.syntax import jsonc, toml
from mcptoolforge._cli.target import WHICH_SERVER, Target, with_target, with_target_from
from mcptoolforge._cli.terminal import echo
from mcptoolforge._protocol.jsonrpc import JSON

# Without these Python has no sockets or home folder on Windows, and every host passes them on.
_WINDOWS_NEEDS = ("SYSTEMROOT", "USERPROFILE")
_REQUIRED_NOTE = (
    "The entry has `required = true`, so the host waits for the server, and starts no "
    "conversation if it fails. With `required = false` it leaves out a server that starts slowly."
)


def _parse_env(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> JSON:
    if not all("=" in pair and not pair.startswith("=") for pair in pairs):
        raise click.BadParameter("it must be like KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def _not_blank(ctx: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not name.strip():
        raise click.BadParameter("it is empty.")
    return name


host_argument = click.argument("host", type=click.Choice(list(HOSTS)), metavar="HOST")
project_option = click.option(
    "--project", is_flag=True, help="Use the project's file in place of the user's."
)
_name_option = click.option(
    "--name", callback=_not_blank, help="The entry's name. Default: the server's."
)
HOST_LIST = f"HOST is one of: {', '.join(HOSTS)}."


@click.command("install", epilog=HOST_LIST)
@host_argument
@project_option
@_name_option
@click.option(
    "--env",
    metavar="K=V",
    multiple=True,
    callback=_parse_env,
    help="An environment variable for the server. May be repeated.",
)
@click.option("--print", "only_print", is_flag=True, help="Show the entry, and write nothing.")
@way_option
@with_target
def command(
    target: Target,
    host: str,
    project: bool,
    name: str | None,
    env: JSON,
    only_print: bool,
    without_elicitation: str | None,
) -> None:
    """Add the server to a host, such as Claude Desktop or Cursor.

    The server is first started as the host will start it: from another folder, with only the
    variables given by --env. The rest of the host's file is kept, and so is a backup.
    """
    path = _path(host, project, target)
    way = without_elicitation or way_for_server(HOSTS[host], target, _as_a_host_gives(env))
    start = [*target.command(), *way_flags(way)]
    entry: JSON = {"type": "stdio"} if HOSTS[host].is_typed else {}
    entry |= {"command": start[0], "args": start[1:]} | ({"env": env} if env else {})
    server = _try_out(start, env)
    name = name or server.name
    defaults: JSON = {"required": True} if HOSTS[host].needs_required else {}
    if only_print:
        entry |= defaults
        _check(host, name, server, entry)
        syntax = toml if HOSTS[host].is_toml else jsonc
        echo(f"This belongs in {path}:", err=True)
        click.echo(syntax.put("", HOSTS[host].section, name, entry), nl=False)
        return
    file = _open(host, path, project)
    old = file.entry(name)
    entry = _keeping_settings(old, entry)
    entry |= {key: value for key, value in defaults.items() if key not in entry}
    _check(host, name, server, entry)
    if entry == old:
        echo(f"{name!r} is already in {path}. Nothing changed.")
        return
    # Variables kept from the old entry are tried too, unless the host fills them in: ${input:key}.
    kept = {key: str(text) for key, text in entry.get("env", {}).items() if "${" not in str(text)}
    if kept.keys() - env.keys():
        server = _try_out(start, kept | env)
    file.put(name, entry)
    done = "Added" if old is None else "Replaced"
    echo(f"{done} {name!r} in {path}. It starts, and lists {len(server.tools)} tool(s).")
    if file.existed:
        echo(f"The file as it was is in {file.backup}.")
    if project and (env or target.headers):
        echo("The file holds the values of --env and --header: do not commit secrets.", err=True)
    if HOSTS[host].needs_required and entry["required"]:
        echo(_REQUIRED_NOTE)
    if way and not without_elicitation:
        echo(PAGE_NOTE)
    echo(HOSTS[host].next_step)


@click.command("uninstall", epilog=HOST_LIST)
@host_argument
@project_option
@_name_option
@with_target_from(*WHICH_SERVER)
def uninstall(target: Target, host: str, project: bool, name: str | None) -> None:
    """Take the server out of a host.

    With --name the server is not loaded, so it may be broken or gone.
    """
    path = _path(host, project, target)
    try:
        name = name or target.load_without_serving().name
    except BaseException:
        echo("The server was loaded to learn its name. To skip that, give --name.", err=True)
        raise
    file = _open(host, path, project)
    if file.entry(name) is None:
        echo(f"{name!r} is not in {path}. Nothing changed.")
        return
    file.remove(name)
    echo(f"Removed {name!r} from {path}.\nThe file as it was is in {file.backup}.")


def _path(host: str, project: bool, target: Target) -> Path:
    if not project:
        return HOSTS[host].user_file().absolute()
    if (file := HOSTS[host].project_file) is None:
        raise click.UsageError(f"{host} has no file for a project. Leave out --project.")
    return (target.root if target.project else Path.cwd()) / file


def open_config(host: str, project: bool, target: Target) -> ConfigFile:
    return _open(host, _path(host, project, target), project)


def _open(host: str, path: Path, project: bool) -> ConfigFile:
    # A running Claude Code rewrites its user file, so its own command is the safe way in. Not
    # through a batch file, though: cmd.exe would read the entry as commands.
    program = "claude.exe" if sys.platform == "win32" else "claude"
    claude = shutil.which(program) if host == "claude-code" and not project else None
    return ConfigFile(HOSTS[host], path, claude)


def _as_a_host_gives(env: JSON) -> JSON:
    needs = _WINDOWS_NEEDS if sys.platform == "win32" else ()
    return {key: os.environ[key] for key in needs if key in os.environ} | env


def _try_out(command: list[str], env: JSON) -> Launch:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as elsewhere:
        try:
            return launch(command, _as_a_host_gives(env), elsewhere)
        except LaunchError as error:
            raise LaunchError(
                f"{error}\nNothing was written. A host starts the server from another folder, "
                "without your shell's variables: give those that it needs with --env K=V."
            ) from None


def _check(host: str, name: str, server: Launch, entry: JSON) -> None:
    """Raise if the host would refuse this name, and print the other findings for that host."""
    contract = {"name": name, "instructions": server.instructions, "tools": server.tools}
    for finding in findings({"name": name, "tools": []}, [], [host]):
        if finding.severity == "error":
            raise click.ClickException(f"{finding.problem} {finding.fix}")
    required = bool(entry.get("required"))
    for finding in findings(contract, server.tools, [host], server.seconds, is_required=required):
        if finding.host == host and finding.severity != "note":
            echo(f"Warning: {finding.subject}: {finding.problem} {finding.fix}", err=True)


def _keeping_settings(old: Any, entry: JSON) -> JSON:
    """`entry`, with the settings that the user added to the old one if that ran the same server."""
    if not isinstance(old, dict) or _server_of(old.get("args")) != _server_of(entry["args"]):
        return entry
    env = (old["env"] if isinstance(old.get("env"), dict) else {}) | entry.get("env", {})
    return old | entry | ({"env": env} if env else {})


def _server_of(arguments: Any) -> list[str]:
    """The arguments that say which server is run."""
    pairs = itertools.pairwise(arguments if isinstance(arguments, list) else [])
    return [
        value
        for flag, value in pairs
        if flag in ("--file", "--agents", "--openapi", "--base-url", "--mcp", "--mcp-config")
    ]
