"""`mcptoolforge run`, and its alias `serve`."""

import copy
import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcptoolforge._cli.flags import adding, given, options_for
from mcptoolforge._cli.target import ChosenServer, with_target
from mcptoolforge._cli.terminal import is_verbose
from mcptoolforge._project.table import SERVING
from mcptoolforge._protect.hosts import FOLDER_FLAG, HOST_FLAG, MARK, RULES_FLAG
from mcptoolforge._run.settings import SETTINGS
from mcptoolforge._transports.stdio import claim_stdio

if TYPE_CHECKING:
    from mcptoolforge._engine.dispatcher import Dispatcher
    from mcptoolforge._run.protected import ProtectedEntry
    from mcptoolforge._server import MCPServer

_OF_RUN = {name: each for name, each in SETTINGS.items() if each.flag and not each.flag.is_shared}
# --metrics is not among these, since the manual promises that stdio ignores it.
_ONLY_FOR_HTTP = (
    *("host", "port", "path", "workers"),
    *("allow_anonymous", "allowed_origins", "allowed_hosts", "debug_routes"),
)


@click.command()
@with_target
@click.option(MARK, "mark", hidden=True)
@click.option(HOST_FLAG, "entry_host", hidden=True)
@click.option(FOLDER_FLAG, "entry_folder", hidden=True)
@click.option(RULES_FLAG, "shared_rules", type=click.Path(path_type=Path), hidden=True)
@click.option("--name", help="The name that clients see.")
@adding(options_for(SERVING | _OF_RUN))
@click.option("--profile-memory", is_flag=True, help="Log the lines whose memory grows most.")
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), help="Log a line for each call, on stderr."
)
def command(
    target: ChosenServer,
    mark: str | None,
    entry_host: str | None,
    entry_folder: str | None,
    shared_rules: Path | None,
    name: str | None,
    profile_memory: bool,
    log_format: str | None,
    **flags: Any,
) -> None:
    """Serve the server, on stdio or over HTTP."""
    if mark is not None:
        entry = _entry_of(target, name or "gateway", entry_host, entry_folder)
        target = dataclasses.replace(target, protected=entry, shared_rules=shared_rules)
    flagged = given({key: flags.pop(key) for key in SERVING})
    serving = target.serving() | flagged
    transport, workers = serving.pop("transport", "stdio"), serving.pop("workers", 1)
    log_format = log_format or ("text" if is_verbose() else None)
    load = functools.partial(_load, target, name, given(flags), log_format, profile_memory)
    if transport == "stdio":
        named = flagged | given(flags)
        if unused := [f"--{key.replace('_', '-')}" for key in _ONLY_FOR_HTTP if key in named]:
            raise click.UsageError(f"Add --transport http to use {' and '.join(unused)}.")
        claim_stdio()
        load().run("stdio")
    elif workers == 1:
        load().run(transport, **serving)
    elif transport == "sse":
        raise click.ClickException("Several workers need --transport http, not sse.")
    else:
        from mcptoolforge._transports.http.workers import serve_workers

        serve_workers(functools.partial(_run_of, load), workers, **serving)


def _entry_of(
    target: ChosenServer, name: str, host: str | None, folder: str | None
) -> "ProtectedEntry":
    from mcptoolforge._run.protected import ProtectedEntry

    if host:
        return ProtectedEntry(host, name, folder)
    from mcptoolforge._protect.finding import identify

    return identify(name, sys.argv[1:], target.root)


def _run_of(load: Callable[[], "MCPServer"]) -> "Dispatcher":
    from mcptoolforge._server import dispatcher_of

    return dispatcher_of(load())


def _load(
    target: ChosenServer,
    name: str | None,
    options: dict[str, Any],
    log_format: str | None,
    profile_memory: bool,
) -> "MCPServer":
    from mcptoolforge._server import configure

    server = target.load()
    configure(server, name, **options)
    if log_format:
        from mcptoolforge._watch.logs import log_calls

        log_calls(server, log_format)
    if profile_memory:
        from mcptoolforge import MemoryProfiler

        server.on_event(MemoryProfiler())
    return server


serve = copy.copy(command)
serve.params, serve.short_help = [*command.params], "Another name for run."
