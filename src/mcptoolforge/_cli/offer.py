"""What a server offers: as its file declares it, or once its start-up hooks have run."""

import asyncio
from typing import TYPE_CHECKING, NamedTuple

import click

from mcptoolforge._cli.terminal import echo, prints_to_stderr
from mcptoolforge._protocol.jsonrpc import JSON

if TYPE_CHECKING:
    from mcptoolforge._engine.dispatcher import Dispatcher
    from mcptoolforge._server import MCPServer

# The key that marks a contract which was taken with --start.
AFTER_STARTUP = "afterStartup"

start_option = click.option(
    "--start", is_flag=True, help="Run the lifespan and start-up hooks, to see what they add."
)


class Offer(NamedTuple):
    contract: JSON
    # The tools that a host is given. With tool search, they differ from those of the contract.
    listed_tools: list[JSON]
    # The server has hooks that did not run, and they may add more.
    may_be_partial: bool


def offer_of(server: "MCPServer", *, start: bool) -> Offer:
    from mcptoolforge._engine.lifecycle import exiting_if_misconfigured
    from mcptoolforge._server import dispatcher_of

    dispatcher = dispatcher_of(server)
    family = dispatcher.registry.family()
    has_hooks = any(each.startup or each.lifespan is not None for each in family)
    has_hooks = has_hooks or bool(dispatcher.relays)
    # A gateway has nothing to show until it has connected.
    if has_hooks and (start or dispatcher.registry.relay):
        with prints_to_stderr(), exiting_if_misconfigured():
            return asyncio.run(_after_startup(dispatcher))
    return _now(dispatcher, may_be_partial=has_hooks)


def contract_to_show(server: "MCPServer", *, start: bool) -> JSON:
    offer = offer_of(server, start=start)
    if offer.may_be_partial:
        echo("Start-up hooks did not run. If they add anything, --start includes it.", err=True)
    if start:
        return offer.contract | {AFTER_STARTUP: True}
    return offer.contract


async def _after_startup(dispatcher: "Dispatcher") -> Offer:
    from mcptoolforge._engine.lifecycle import hooks_run

    async with hooks_run(dispatcher):
        return _now(dispatcher, may_be_partial=False)


def _now(dispatcher: "Dispatcher", *, may_be_partial: bool) -> Offer:
    from mcptoolforge._engine.contract import contract_of
    from mcptoolforge._protocol.exact_numbers import unwrapped

    contract = contract_of(dispatcher)
    listed = [tool.listed() for tool in dispatcher.toolbox.listed() if not tool.needs_apps]
    return Offer(contract, unwrapped(listed, float), may_be_partial)
