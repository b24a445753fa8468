"""`mcptoolforge install` and `uninstall`: a server's entry in a host's configuration."""

import sys
from pathlib import Path

import click

from mcptoolforge._cli.check import findings
from mcptoolforge._cli.flags import adding, options_for
from mcptoolforge._cli.target import WHICH_SERVER, ChosenServer, with_target, with_target_from
from mcptoolforge._cli.terminal import echo
from mcptoolforge._protect import installing, jsonc, toml
from mcptoolforge._protect.host_file import EntryKey, HostFile
from mcptoolforge._protect.hosts import HOSTS, WAY_FLAG, claude_command
from mcptoolforge._protect.trial import StartedServer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.settings import SETTINGS
from mcptoolforge._server import dispatcher_of

PAGE_NOTE = (
    "This host cannot ask, so a write will open a page in your browser for your yes. "
    f"{WAY_FLAG} approve gives a command for a terminal instead."
)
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
way_option = adding(options_for({"without_elicitation": SETTINGS["without_elicitation"]}))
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
    target: ChosenServer,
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
    way = without_elicitation or _default_way(host, target, env)
    start = [*target.command(), WAY_FLAG, way] if way else target.command()
    server = installing.try_as_a_host(start, env)
    name = name or server.name
    if only_print:
        entry = installing.new_entry(HOSTS[host], start, env)
        _check(host, name, server, entry)
        syntax = toml if HOSTS[host].is_toml else jsonc
        echo(f"This belongs in {path}:", err=True)
        click.echo(syntax.put("", HOSTS[host].section, name, entry), nl=False)
        return
    file = open_host_file(host, project, target)
    old = file.entries.get(EntryKey(name))
    entry = installing.new_entry(HOSTS[host], start, env, old)
    _check(host, name, server, entry)
    if entry == old:
        file.move_old_backup()
        echo(f"{name!r} is already in {path}. Nothing changed.")
        return
    # The variables that were kept from the old entry are tried too.
    kept = installing.known_variables(entry)
    if kept.keys() - env.keys():
        server = installing.try_as_a_host(start, kept | env)
    file.put({EntryKey(name): entry})
    done = "Added" if old is None else "Replaced"
    echo(f"{done} {name!r} in {path}. It starts, and lists {len(server.tools)} tool(s).")
    if file.backup:
        echo(f"The file as it was is in {file.backup}.")
    if project and (env or target.headers):
        echo("The file holds the values of --env and --header: do not commit secrets.", err=True)
    if "required" in HOSTS[host].defaults and entry["required"]:
        echo(_REQUIRED_NOTE)
    if way and not without_elicitation:
        echo(PAGE_NOTE)
    echo(HOSTS[host].next_step)


@click.command("uninstall", epilog=HOST_LIST)
@host_argument
@project_option
@_name_option
@with_target_from(*WHICH_SERVER)
def uninstall(target: ChosenServer, host: str, project: bool, name: str | None) -> None:
    """Take the server out of a host.

    With --name the server is not loaded, so it may be broken or gone.
    """
    path = _path(host, project, target)
    try:
        name = name or target.load_without_serving().name
    except BaseException:
        echo("The server was loaded to learn its name. To skip that, give --name.", err=True)
        raise
    file = open_host_file(host, project, target)
    if EntryKey(name) not in file.entries:
        echo(f"{name!r} is not in {path}. Nothing changed.")
        return
    file.remove(name)
    echo(f"Removed {name!r} from {path}.\nThe file as it was is in {file.backup}.")


def _path(host: str, project: bool, target: ChosenServer) -> Path:
    if not project:
        return HOSTS[host].user_file().absolute()
    if (file := HOSTS[host].project_file) is None:
        raise click.UsageError(f"{host} has no file for a project. Leave out --project.")
    return (target.root if target.project else Path.cwd()) / file


def open_host_file(host: str, project: bool, target: ChosenServer) -> HostFile:
    claude = claude_command() if host == "claude-code" and not project else None
    return HostFile(HOSTS[host], _path(host, project, target), claude)


def _default_way(host: str, target: ChosenServer, env: JSON) -> str | None:
    """The host's default `without_elicitation`, unless the server has its own, such as "refuse".

    The server is loaded in another process, since it may need the entry's variables. If it fails
    to load there, the trial that follows says why.
    """
    if HOSTS[host].default_way is None:
        return None
    command = [sys.executable, "-P", "-m", __name__, *target.flags()]
    if installing.last_word_of(command, env) == "unset":
        return HOSTS[host].default_way
    return None


def _check(host: str, name: str, server: StartedServer, entry: JSON) -> None:
    """Raise if the host would refuse this name, and print the other findings for that host."""
    contract = {"name": name, "instructions": server.instructions, "tools": server.tools}
    for finding in findings({"name": name, "tools": []}, [], [host]):
        if finding.severity == "error":
            raise click.ClickException(f"{finding.problem} {finding.fix}")
    required = bool(entry.get("required"))
    for finding in findings(contract, server.tools, [host], server.seconds, is_required=required):
        if finding.host == host and finding.severity != "note":
            echo(f"Warning: {finding.subject}: {finding.problem} {finding.fix}", err=True)


@click.command()
@with_target
def _print_own_way(target: ChosenServer) -> None:
    way = dispatcher_of(target.load()).run.settings.without_elicitation
    click.echo(f"\n{way or 'unset'}")


if __name__ == "__main__":
    _print_own_way()
