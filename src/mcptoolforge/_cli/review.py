"""`mcptoolforge review`: show how other servers have changed, and let a person accept it."""

import asyncio
import contextlib
import sys
from functools import partial

import click

from mcptoolforge._cli import stores
from mcptoolforge._cli.offer import offer_of
from mcptoolforge._cli.target import ChosenServer, with_target_from
from mcptoolforge._cli.terminal import echo
from mcptoolforge._gateway import pins
from mcptoolforge._gateway.gateway import Gateway
from mcptoolforge._gateway.summary import summary
from mcptoolforge._protect import finding
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import one_line
from mcptoolforge._server import dispatcher_of
from mcptoolforge._store.store import Store
from mcptoolforge.errors import StoreError


@click.command("review")
@with_target_from("file", "root", "mcp", "mcp_arg", "mcp_config", "header", "store")
def command(target: ChosenServer) -> None:
    """Show how a server behind the gateway has changed, and accept or refuse its update.

    With no options it shows what every gateway on this machine has seen. With --mcp or
    --mcp-config it first asks those servers what they offer now. Without a terminal it only shows.
    """
    waiting = 0
    fresh = _fresh_offers(target) if target.upstreams else None
    for store in _stores(target):
        with contextlib.closing(store):
            try:
                if stores.exists(store):
                    waiting += asyncio.run(_review(store, fresh))
            except StoreError as error:
                if "store" in target.options:
                    raise
                echo(f"Skipped a store. {error}", err=True)
    if waiting and not sys.stdin.isatty():
        raise click.ClickException("Nothing was accepted: that needs a person at a terminal.")
    echo(f"{waiting} change(s) still await review." if waiting else "Nothing awaits review.")


def _stores(target: ChosenServer) -> list[Store]:
    if "store" in target.options:
        return [stores.named_store(target.options["store"])]
    found = list(stores.likely_stores())
    if target.gateway_project or (target.file and target.file.exists()):
        found += stores.stores_of(target.load_without_serving())
    return list({store.database.location: store for store in found}.values())


def _fresh_offers(target: ChosenServer) -> dict[str, JSON | None]:
    server = target.load()
    offer_of(server, start=True)
    gateway: Gateway = dispatcher_of(server).registry.relay
    assert target.upstreams
    config = target.upstreams.mcp_config
    # A protected entry has a gateway of its own, which has just started and stored what it saw.
    protected = dict.fromkeys(map(str, finding.protected_in(config) if config else ()))
    return gateway.listings() | protected


async def _review(store: Store, fresh: dict[str, JSON | None] | None) -> int:
    """Ask once about each server's update, and return how many changes were not accepted."""
    waiting = 0
    for row in await store.pins.everything():
        # An entry's pins are stored under its name, and `source` names the command that they last
        # saw.
        keys = [
            each for each in (row.upstream, row.seen.get("source", "")) if each in (fresh or ())
        ]
        if fresh is not None and not keys:
            continue
        offer = (fresh and fresh[keys[0]]) or row.seen
        changes = pins.changes(offer, row.accepted)
        is_asked_for = fresh is not None and set(fresh) == {row.upstream}
        if not changes or (pins.has_moved(row.seen, row.accepted) and not is_asked_for):
            continue
        echo(f"{one_line(row.name)} has {len(changes)} change(s).")
        echo("\n".join(summary(changes)))
        if sys.stdin.isatty() and click.confirm("Accept this update?"):
            # Exactly what was shown is accepted, whatever the server has done since.
            await store.pins.accept(row.upstream, partial(_accept_all, changes))
        else:
            waiting += len(changes)
        echo()
    return waiting


def _accept_all(changes: list[pins.PinChange], accepted: JSON) -> None:
    for change in changes:
        pins.accept(change, accepted)
