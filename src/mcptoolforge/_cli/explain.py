"""`mcptoolforge explain`: what the rules would make of a call. The tool does not run."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

import click

from mcptoolforge import errors
from mcptoolforge._cli.audit import parse_moment
from mcptoolforge._cli.call import parse_arguments, typed_arguments
from mcptoolforge._cli.explain_entry import as_its_host_starts_it, entry_meant
from mcptoolforge._cli.explain_since import call_of, compare, echo_comparison
from mcptoolforge._cli.flags import list_option
from mcptoolforge._cli.offer import start_option
from mcptoolforge._cli.records import iso_moment
from mcptoolforge._cli.stores import exists, stores_of
from mcptoolforge._cli.target import WHICH_SERVER, WHICH_TOOLS, ChosenServer, with_target_from
from mcptoolforge._cli.terminal import (
    echo,
    echo_json,
    echo_table,
    json_option,
    one_line,
    prints_to_stderr,
)
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import exiting_if_misconfigured, hooks_run
from mcptoolforge._outbound.memory import Memory
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import functions_of
from mcptoolforge._run.callers import LOCAL, Caller, Principal
from mcptoolforge._run.settings import Settings
from mcptoolforge._server import MCPServer, configure, dispatcher_of, registry_of
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.locations import MEMORY
from mcptoolforge._store.stops import first_covering
from mcptoolforge._store.store import Store
from mcptoolforge._writes.explaining import explain
from mcptoolforge._writes.subject import Subject


@click.command()
@click.argument("tool", required=False)
@click.argument("arguments", metavar="[NAME=VALUE]...", nargs=-1, callback=parse_arguments)
@with_target_from(*WHICH_SERVER, *WHICH_TOOLS, "store")
@click.option("--name", help="The name that the server runs under, or a protected server's.")
@click.option("--caller", metavar="SUBJECT", help="A caller over HTTP. Default: the local user.")
@click.option("--issuer", default="", help="That caller's issuer.")
@list_option("--scopes", help="That caller's scopes. Default: those that the tool needs.")
@click.option(
    "--claim",
    "claims",
    metavar="NAME=TEXT",
    multiple=True,
    help="A claim of that caller, such as manager=bob. It may be given several times.",
)
@click.option(
    "--since",
    metavar="TIME",
    callback=parse_moment,
    help="In place of TOOL: judge the calls recorded since a date, a time, or an age such as 7d.",
)
@start_option
@json_option
def command(
    target: ChosenServer,
    tool: str | None,
    arguments: JSON,
    name: str | None,
    caller: str | None,
    issuer: str,
    scopes: list[str] | None,
    claims: tuple[str, ...],
    since: float | None,
    start: bool,
    as_json: bool,
) -> None:
    """Show what the rules decide of a call, and what is left of each budget.

    Only the rules' own functions are run: not the tool, its validator or middleware.

    With no TOOL, show the labels of the tools, and whether the caller is exposed.

    With --since, show which recorded calls the rules would now decide differently. The files of
    --rules then stand in for the server's own rules files.

    Outside a project, --name chooses a protected server, and --rules stands in for the shared file.
    """
    if since is not None and (tool or caller):
        raise click.UsageError("--since judges the recorded calls, and takes no TOOL or --caller.")
    principal = _principal(caller, issuer, scopes, claims)
    entry = entry_meant(target, name)
    new_rules = target.rules
    with prints_to_stderr(), contextlib.ExitStack() as stack:
        if entry:
            target = stack.enter_context(as_its_host_starts_it(entry, target))
            name = target.protected and target.protected.name
            echo(one_line(f"As the protected server {target.protected}:"), err=True)
        server = target.load()
        configure(server, name)
        if since is not None and new_rules and not entry:
            _replace_rules_files(server, new_rules)
        dispatcher = dispatcher_of(server)
        if shared_rules := dispatcher.run.shared_rules:
            shared_rules.stop_writing()
        dispatcher.run.launch.flags = target.flags()
        stores = [stack.enter_context(contextlib.closing(each)) for each in stores_of(server)]
        stores = list(filter(exists, stores))
        empty = stack.enter_context(contextlib.closing(Store(MEMORY, server.name, OpenedBy.SERVER)))
        if principal:
            dispatcher.run.transport = "http"
        with exiting_if_misconfigured():
            if since is None:
                dispatcher.run.borrow_store(stores[0] if stores else empty)
                explained = asyncio.run(
                    _explain_labels(dispatcher, principal, start)
                    if tool is None
                    else _explain(dispatcher, tool, arguments, principal, start)
                )
            else:
                dispatcher.run.borrow_store(empty)
                explained = asyncio.run(_compare(dispatcher, stores, since, start))
    if shared_rules and shared_rules.suspension:
        if new_rules:
            raise click.ClickException(one_line(shared_rules.suspension))
        echo(one_line(shared_rules.suspension), err=True)
    if as_json:
        echo_json(explained)
    elif since is not None:
        echo_comparison(explained)
    elif tool is None:
        _echo_labels(explained)
    else:
        _echo_explanation(explained)


def _principal(
    caller: str | None, issuer: str, scopes: list[str] | None, claims: tuple[str, ...]
) -> Principal | None:
    """None for the local user."""
    if caller is None:
        if issuer or scopes or claims:
            raise click.UsageError("--issuer, --scopes and --claim go with --caller.")
        return None
    if not all("=" in each for each in claims):
        raise click.UsageError("Write a claim as NAME=TEXT, such as --claim manager=bob.")
    return Principal(caller, issuer, scopes or (), dict(each.split("=", 1) for each in claims))


def _replace_rules_files(server: MCPServer, files: Sequence[str]) -> None:
    """Use these rules files instead of the server's.

    If they were added as usual, a rule that was removed from a file would still apply.
    """
    registry = registry_of(server)
    tables = [each for each in registry.settings.rules if isinstance(each, Mapping)]
    registry.settings = Settings(registry.settings.given | {"rules": [*tables, *files]})


async def _compare(dispatcher: Dispatcher, stores: list[Store], since: float, start: bool) -> JSON:
    if not stores:
        raise click.ClickException(
            "This server has no store yet, so no call is recorded. Name another with --store."
        )
    needs_hooks = start or bool(dispatcher.relays)
    async with hooks_run(dispatcher) if needs_hooks else contextlib.nullcontext():
        await _check_with_stored_tools(dispatcher, stores)
        return await compare(dispatcher, stores, since)


async def _check_with_stored_tools(dispatcher: Dispatcher, stores: list[Store]) -> None:
    """A command has nobody's account, so only the store knows the tools of such an upstream."""
    for relay in dispatcher.relays:
        for store in stores:
            await relay.show_stored_tools(store)
    dispatcher.toolbox.check()


def _echo_explanation(explained: JSON) -> None:
    if "stop" in explained:
        echo(one_line(f"STOPPED: {explained['stop']}"))
        echo("The call is refused until `mcptoolforge resume`. After that:")
    for field in ("decision", "rule", "why"):
        if explained[field]:
            echo(one_line(f"{field.capitalize()}: {explained[field]}"))
    for budget in explained["budgets"]:
        echo(one_line(f"Left: {budget['left']} of {budget['budget']}"))
    if explained["labels"]:
        echo(f"Labels: {', '.join(explained['labels'])}")
    if explained["labels"] or explained["exposure"]:
        _echo_exposure(explained["exposure"])
    for destination, why in (explained["destinations"] or {}).items():
        echo(one_line(f"Destination: {destination} ({why})"))


def _echo_labels(explained: JSON) -> None:
    rows = [(one_line(tool), ", ".join(labels)) for tool, labels in explained["tools"].items()]
    if rows:
        echo_table([("TOOL", "LABELS"), *rows])
    else:
        echo("No tool has a label. Give a TOOL to see what the rules decide of a call.")
    _echo_exposure(explained["exposure"])


def _echo_exposure(exposure: JSON | None) -> None:
    said = f"yes, by {exposure['source']}, until {exposure['until']}" if exposure else "no"
    echo(one_line(f"Exposed: {said}"))


async def _explain_labels(dispatcher: Dispatcher, principal: Principal | None, start: bool) -> JSON:
    needs_hooks = start or bool(dispatcher.relays)
    async with hooks_run(dispatcher) if needs_hooks else contextlib.nullcontext():
        await _check_with_stored_tools(dispatcher, [dispatcher.run.store])
        caller = (
            Caller.of(principal, dispatcher.run.settings.implied_scopes) if principal else LOCAL
        )
        exposure = await _exposure_of(dispatcher, caller)
        return {"tools": dispatcher.toolbox.labels(), "exposure": exposure}


async def _exposure_of(dispatcher: Dispatcher, caller: Caller) -> JSON | None:
    exposure = await (await Memory.of(dispatcher.run, caller.identity)).exposure()
    if exposure is None:
        return None
    times = {"since": iso_moment(exposure.since), "until": iso_moment(exposure.until)}
    return times | {"source": exposure.source}


async def _explain(
    dispatcher: Dispatcher, name: str, arguments: JSON, principal: Principal | None, start: bool
) -> JSON:
    # Another server's tools are not known until it is connected.
    needs_hooks = start or bool(dispatcher.relays) or _conditions_need_hooks(dispatcher, name)
    async with hooks_run(dispatcher) if needs_hooks else contextlib.nullcontext():
        await _check_with_stored_tools(dispatcher, [dispatcher.run.store])
        served = dispatcher.toolbox.find(name, LOCAL)
        caller = LOCAL
        if principal:
            scopes = principal.scopes or served.scopes
            principal = Principal(principal.subject, principal.issuer, scopes, principal.claims)
            caller = Caller.of(principal, dispatcher.run.settings.implied_scopes)
        labels = served.labels.names if served.labels else []
        about = {"labels": labels, "exposure": await _exposure_of(dispatcher, caller)}
        try:
            caller.require(served.scopes)
        except errors.InsufficientScopeError as refusal:
            verdict = {"decision": "deny", "rule": None, "why": str(refusal)}
            return verdict | {"budgets": [], "destinations": None} | about
        sent = typed_arguments(served.spec, arguments)
        call = call_of(dispatcher, name, sent, caller)
        explained = await explain(call, served.policy, served.target, sent) | about
        stoppable = Subject(call, served.policy, served.target, sent).stoppable(None)
        if stop := first_covering(await dispatcher.run.store.stops.in_force(), stoppable):
            explained["stop"] = stop.explanation
        return explained


def _conditions_need_hooks(dispatcher: Dispatcher, name: str) -> bool:
    rulebook = dispatcher.toolbox.find(name, LOCAL).rulebook
    conditions = functions_of(rulebook.rules if rulebook else [])
    return any(each.dependencies or each.contexts for each in conditions)
