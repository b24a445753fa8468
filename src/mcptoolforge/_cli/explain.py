"""`mcptoolforge explain`: what the rules would make of a call. The tool does not run."""

import asyncio
import contextlib

import click

from mcptoolforge import errors
from mcptoolforge._calls.call import NO_CLIENT, Call
from mcptoolforge._cli.call import parse_arguments, typed_arguments
from mcptoolforge._cli.flags import list_option
from mcptoolforge._cli.offer import start_option
from mcptoolforge._cli.stores import exists, stores_of
from mcptoolforge._cli.target import WHICH_SERVER, WHICH_TOOLS, Target, with_target_from
from mcptoolforge._cli.terminal import echo, echo_json, json_option, one_line, prints_to_stderr
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import exiting_if_misconfigured, hooks_run
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.revisions import NEWEST
from mcptoolforge._rules.bound import functions_of
from mcptoolforge._run.callers import LOCAL, Caller, Principal
from mcptoolforge._server import configure, dispatcher_of
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.locations import MEMORY
from mcptoolforge._store.store import Store
from mcptoolforge._writes.explaining import explain


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[NAME=VALUE]...", nargs=-1, callback=parse_arguments)
@with_target_from(*WHICH_SERVER, *WHICH_TOOLS, "store")
@click.option("--name", help="The name that the server runs under.")
@click.option("--caller", metavar="SUBJECT", help="A caller over HTTP. Default: the local user.")
@click.option("--issuer", default="", help="That caller's issuer.")
@list_option("--scopes", help="That caller's scopes. Default: those that the tool needs.")
@start_option
@json_option
def command(
    target: Target,
    tool: str,
    arguments: JSON,
    name: str | None,
    caller: str | None,
    issuer: str,
    scopes: list[str] | None,
    start: bool,
    as_json: bool,
) -> None:
    """Show what the rules decide of a call, and what is left of each budget.

    Only the rules' conditions are run: not the tool, its validator or middleware.
    """
    if caller is None and (issuer or scopes):
        raise click.UsageError("--issuer and --scopes go with --caller.")
    with prints_to_stderr(), contextlib.ExitStack() as stack:
        server = target.load()
        configure(server, name)
        dispatcher = dispatcher_of(server)
        dispatcher.run.launch.flags = target.flags()
        stores = [stack.enter_context(contextlib.closing(each)) for each in stores_of(server)]
        empty = stack.enter_context(contextlib.closing(Store(MEMORY, server.name, OpenedBy.SERVER)))
        dispatcher.run.borrow_store(next(filter(exists, stores), empty))
        principal = None
        if caller is not None:
            principal = Principal(caller, issuer, scopes or ())
            dispatcher.run.transport = "http"
        with exiting_if_misconfigured():
            explained = asyncio.run(_explain(dispatcher, tool, arguments, principal, start))
    if as_json:
        echo_json(explained)
        return
    for field in ("decision", "rule", "why"):
        if explained[field]:
            echo(one_line(f"{field.capitalize()}: {explained[field]}"))
    for budget in explained["budgets"]:
        echo(one_line(f"Left: {budget['left']} of {budget['budget']}"))


async def _explain(
    dispatcher: Dispatcher, name: str, arguments: JSON, principal: Principal | None, start: bool
) -> JSON:
    # Another server's tools are not known until it is connected.
    needs_hooks = start or bool(dispatcher.relays) or _conditions_need_hooks(dispatcher, name)
    async with hooks_run(dispatcher) if needs_hooks else contextlib.nullcontext():
        dispatcher.toolbox.check()
        served = dispatcher.toolbox.find(name, LOCAL)
        caller = LOCAL
        if principal:
            scopes = principal.scopes or served.spec.scopes
            principal = Principal(principal.subject, principal.issuer, scopes)
            caller = Caller.of(principal, dispatcher.run.settings.implied_scopes)
        try:
            caller.require(served.spec.scopes)
        except errors.InsufficientScopeError as refusal:
            return {"decision": "deny", "rule": None, "why": str(refusal), "budgets": []}
        sent = typed_arguments(served.spec, arguments)
        params, client = {"name": name, "arguments": sent}, Client(NEWEST, {}, None, None)
        about = 0, "tools/call", params, client, caller
        call = Call(dispatcher.run, *about, NO_CLIENT, dispatcher.resources.contents)
        return await explain(call, served.policy, served.target, sent)


def _conditions_need_hooks(dispatcher: Dispatcher, name: str) -> bool:
    rulebook = dispatcher.toolbox.find(name, LOCAL).rulebook
    conditions = functions_of(rulebook.rules if rulebook else [])
    return any(each.dependencies or each.contexts for each in conditions)
