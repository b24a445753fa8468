"""`mcptoolforge inbox`: a server's requests, unknown outcomes and grants, in the browser."""

import asyncio
import contextlib
import sys
import time

import click

from mcptoolforge._approvals.inbox.local import LocalInbox
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._cli.stores import exists, name_option, stores_for
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import echo, one_line, person_at_terminal
from mcptoolforge._store.store import Store


@click.command()
@with_store_target
@name_option
def command(target: ChosenServer, name: str | None) -> None:
    """Open the inbox of a server's store in your browser.

    You can confirm or decline the writes that wait for their caller, settle unknown outcomes, and
    revoke grants. A request for other people's approval is decided in the server's own inbox.
    """
    if not sys.stdin.isatty():
        raise click.ClickException(
            "inbox needs a terminal, since its answers must be a person's. Run it in one."
        )
    with stores_for(target, name) as stores, contextlib.suppress(KeyboardInterrupt):
        store = _chosen(stores)
        viewer = Viewer(ViewerRole.LOCAL_USER, "inbox", person_at_terminal(), can_settle=True)
        inbox = LocalInbox.in_thread(store.server, store)
        echo(f"Opening the inbox of {one_line(store.server)}. Press Ctrl+C to close it.")
        opened = inbox.open_in_browser(viewer)
        while not opened.done():  # On Windows, Ctrl+C ends a sleep but not a wait.
            time.sleep(0.1)
        if not opened.result():
            _echo_link(inbox.link_for(viewer))
        while True:
            time.sleep(60)


def _chosen(stores: list[Store]) -> Store:
    """A host may give the server another folder for its store, so one where a call waits wins."""
    existing = [store for store in stores if exists(store)]
    if not existing:
        raise click.ClickException(
            "This server has no store yet, so nothing waits. If it runs with one, give --store."
        )
    store = max(existing, key=lambda each: bool(asyncio.run(Requests(each).to_confirm())))
    store.database.check_can_be_changed()
    return store


def _echo_link(link: str) -> None:
    if not sys.stdout.isatty():
        raise click.ClickException(
            "No browser was found, and the page's key is shown only in a terminal. Set BROWSER."
        )
    echo(f"No browser was found. Open this address yourself, and show it to nobody:\n\n{link}")
