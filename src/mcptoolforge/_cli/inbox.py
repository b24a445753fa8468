"""`mcptoolforge inbox`: a server's requests, unknown outcomes and grants, in the browser."""

import contextlib
import sys
import time
from collections.abc import Iterator

import click

from mcptoolforge._approvals.actions import Actions
from mcptoolforge._approvals.inbox.combined import CombinedActions
from mcptoolforge._approvals.inbox.local import LocalInbox
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._cli.stop_reach import StopReach
from mcptoolforge._cli.stores import (
    exists,
    make_changeable,
    name_option,
    reachable_stores,
    where_it_looked,
)
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import echo, one_line, person_at_terminal, printable
from mcptoolforge._store.store import Store
from mcptoolforge.errors import StoreError


@click.command()
@with_store_target
@name_option
def command(target: ChosenServer, name: str | None) -> None:
    """Open the inbox of a server in your browser. Outside a project, that of all servers.

    You can confirm or decline the writes that wait for their caller, settle unknown outcomes, and
    revoke grants. A request for other people's approval is decided in the server's own inbox.
    """
    if not sys.stdin.isatty():
        raise click.ClickException(
            "inbox needs a terminal, since its answers must be a person's. Run it in one."
        )
    with _actions_of(target, name) as (actions, names), contextlib.suppress(KeyboardInterrupt):
        title = names[0] if len(names) == 1 else f"{len(names)} servers"
        viewer = Viewer(ViewerRole.LOCAL_USER, "inbox", person_at_terminal(), can_settle=True)
        inbox = LocalInbox(title, lambda: actions)
        inbox.web_server.start_in_thread()
        echo(f"Opening the inbox of {one_line(title)}. Press Ctrl+C to close it.")
        opened = inbox.open_in_browser(viewer)
        while not opened.done():  # On Windows, Ctrl+C ends a sleep but not a wait.
            time.sleep(0.1)
        if not opened.result():
            _echo_link(inbox.link_for(viewer))
        while True:
            time.sleep(60)


@contextlib.contextmanager
def _actions_of(target: ChosenServer, name: str | None) -> Iterator[tuple[Actions, list[str]]]:
    """What the inbox can do, and the names of its servers."""
    with StopReach(target, name) as reach:
        if not (target.is_outside_project and reach.covers_protected):
            stores = _usable(reach.enter_context(reachable_stores(target, name)))
            yield CombinedActions(stores) if stores[1:] else Actions(stores[0]), _names_of(stores)
            return

        def look_again() -> tuple[list[Store], list[str]]:
            usable, problems = _changeable(reach.look(makes_stores=True))
            return usable, reach.problems + [f"NOT stopped: {each}" for each in problems]

        reach.look(makes_stores=False)
        for problem in reach.problems:
            echo(problem, err=True)
        stores = _usable(reach.stores)
        yield CombinedActions(stores, look_again), _names_of(stores)


def _names_of(stores: list[Store]) -> list[str]:
    return list(dict.fromkeys(store.server for store in stores if store.server))


def _changeable(stores: list[Store]) -> tuple[list[Store], list[str]]:
    """The stores that can be changed, and what is wrong with each of the others."""
    usable, problems = [], []
    for store in filter(exists, stores):
        try:
            make_changeable(store)
            usable.append(store)
        except StoreError as error:
            problems.append(str(error))
    return usable, problems


def _usable(stores: list[Store]) -> list[Store]:
    """One store that cannot be changed must not keep the others from being shown."""
    usable, problems = _changeable(stores)
    if not usable:
        nothing = f"There is no store yet {where_it_looked(stores)} For another, give --store."
        raise click.ClickException(printable("\n".join(problems) or nothing))
    for problem in problems:
        echo(f"Skipped: {problem}", err=True)
    return usable


def _echo_link(link: str) -> None:
    if not sys.stdout.isatty():
        raise click.ClickException(
            "No browser was found, and the page's key is shown only in a terminal. Set BROWSER."
        )
    echo(f"No browser was found. Open this address yourself, and show it to nobody:\n\n{link}")
