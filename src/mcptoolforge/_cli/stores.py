"""Finding stores on this machine, without making any."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click

from mcptoolforge._cli.target import ChosenServer, choose_target
from mcptoolforge._cli.terminal import echo
from mcptoolforge._project.table import find_project
from mcptoolforge._protect import entries, finding
from mcptoolforge._run.protected import ProtectedEntry
from mcptoolforge._server import MCPServer, configure, dispatcher_of
from mcptoolforge._store import schema
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.entry_notes import read_notes
from mcptoolforge._store.locations import DEFAULT_NAME, POSTGRES_SCHEMES, default_files, shared_url
from mcptoolforge._store.store import Store
from mcptoolforge.errors import MCPToolForgeError, StoreError


def opened(url: str, server: str = "") -> Store:
    """Open a store without upgrading its format, which a running server may still need."""
    return Store(url, server, OpenedBy.COMMAND)


def store_of(server: MCPServer) -> Store:
    return opened(dispatcher_of(server).run.where_store_is(), server.name)


def exists(store: Store) -> bool:
    location = store.database.location
    if location is None:
        return False
    return location.startswith(POSTGRES_SCHEMES) or os.path.lexists(location)


def named_store(url: str) -> Store:
    """Open the store that `--store` names.

    A server's message gives the URL without its password, so MCPTOOLFORGE_STORE is used if it names
    the same store.
    """
    configured = os.environ.get("MCPTOOLFORGE_STORE", "")
    if url.startswith(POSTGRES_SCHEMES) and configured.startswith(POSTGRES_SCHEMES):
        with contextlib.closing(opened(configured)) as store:
            url = configured if store.database.location == url else url
    elif DEFAULT_NAME.fullmatch(Path(url).name) and not os.path.lexists(url):
        # A host may redirect a server's files, so this file is looked for in other folders.
        url = next(iter(default_files(Path(url).name)), url)
    return opened(url)


def stores_of(server: MCPServer) -> list[Store]:
    """The server's store.

    If that is a default store, also the default stores that it would use when a host starts it with
    another environment.
    """
    run = dispatcher_of(server).run
    if run.store_url:
        return [store_of(server)]
    own = run.where_store_is()
    others = [file for file in default_files(Path(own).name) if file != own]
    return [opened(file, run.name) for file in (own, *others)]


name_option = click.option(
    "--name", help="The name that the server runs under. With --store, no server file is needed."
)


@contextlib.contextmanager
def stores_for(target: ChosenServer, name: str | None) -> Iterator[list[Store]]:
    """The stores that hold one server's trail."""
    if name is not None and "store" in target.options:
        stores = [opened(target.options["store"], name)]
    else:
        server = target.load_without_serving()
        configure(server, name)
        stores = stores_of(server)
    with closing_all(stores):
        yield stores


def _say_skipped(error: StoreError) -> None:
    echo(f"Skipped: {error}", err=True)


@contextlib.contextmanager
def stores_in_view(target: ChosenServer, name: str | None) -> Iterator[list[Store]]:
    """Like `reachable_stores`, but the command fails at its end if a store was skipped.

    A script would otherwise take a part of a report, a check or an erasure for the whole.
    """
    skipped: list[StoreError] = []

    def skip(error: StoreError) -> None:
        _say_skipped(error)
        skipped.append(error)

    with reachable_stores(target, name, skip) as stores:
        yield stores
    if skipped:
        raise click.ClickException(
            f"This did NOT cover the {len(skipped)} skipped store(s). Mend or remove them and run "
            "it again, or choose one store with --store."
        )


@contextlib.contextmanager
def reachable_stores(
    target: ChosenServer, name: str | None, skip: Callable[[StoreError], None] = _say_skipped
) -> Iterator[list[Store]]:
    """One `Store` for each server that a command is about, and for each place where it has rows.

    Outside a project that is every server of this user. For `--mcp` and `--mcp-config` it includes
    the protected entries that run those servers.
    """
    with contextlib.ExitStack() as stack:
        url = target.options.get("store")
        if target.is_outside_project and not (url and name):
            stores = stack.enter_context(closing_all(every_server([url] if url else None, skip)))
            stores = [each for each in stores if name is None or _is_called(each, name)]
            if name and not stores:
                raise click.ClickException(
                    f"No server called {name!r} has a store. `mcptoolforge status` lists servers."
                )
            yield stores or [stack.enter_context(contextlib.closing(opened(url or shared_url())))]
            return
        stores = stack.enter_context(stores_for(target, name))
        if not url and (target.upstreams or name):
            others = stack.enter_context(closing_all(every_server(skip=skip)))
            wanted = _entries_running(target) if target.upstreams else []
            known = {(each.database.location, each.server) for each in stores}
            stores = stores + [
                each
                for each in others
                if (each.database.location, each.server) not in known
                and (_is_called(each, name) if name else any(is_of_entry(each, e) for e in wanted))
            ]
        yield stores


def _is_called(store: Store, name: str) -> bool:
    return name in (store.server, server_and_host(store)[0])


def is_of_entry(store: Store, entry: ProtectedEntry) -> bool:
    """Outside the shared store, a server is known only by its name."""
    return store.server in (str(entry), entry.name, entry.former_name)


def _entries_running(target: ChosenServer) -> list[ProtectedEntry]:
    assert target.upstreams
    if config := target.upstreams.mcp_config:
        return finding.protected_in(config)
    return finding.protected_running(target.upstreams.words, target.root)


def server_and_host(store: Store) -> tuple[str, str | None]:
    """Only the shared store knows a server's host."""
    entry = ProtectedEntry.parse(store.server) if _is_shared(store) else None
    return (entry.name, entry.place) if entry else (store.server, None)


def _is_shared(store: Store) -> bool:
    return store.database.location == shared_url()


def spans_servers(stores: Sequence[Store]) -> bool:
    """Whether a table must say which server each row is about."""
    return any(map(_is_shared, stores)) or len({store.server for store in stores}) > 1


def where_it_looked(stores: Sequence[Store]) -> str:
    """The end of a sentence which says that nothing was found. It names what was left out."""
    places = list(dict.fromkeys(each.database.location or "a memory store" for each in stores))
    text = f"in {places[0]}" + (f" or {len(places) - 1} other store(s)." if places[1:] else ".")
    if os.path.exists(shared_url()) and not any(map(_is_shared, stores)):
        text += " Protected servers have another store: run this with no flags, outside a project."
    return text


def make_changeable(store: Store) -> None:
    """Raise unless the store can be changed.

    A store that a protected entry no longer uses is upgraded first, since no server will ever do
    that.
    """
    location = store.database.location or ""
    protected = filter(None, map(ProtectedEntry.parse, read_notes()))
    is_left = any(is_of_entry(store, entry) for entry in protected)
    if is_left and DEFAULT_NAME.fullmatch(Path(location).name):
        with contextlib.closing(Store(location, store.server, OpenedBy.SERVER)) as upgrading:
            upgrading.database.transact(lambda transaction: None, writes=False)
    store.database.check_can_be_changed()


@contextlib.contextmanager
def closing_all(stores: list[Store]) -> Iterator[list[Store]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(store)) for store in stores]


def every_server(
    urls: Sequence[str] | None = None, skip: Callable[[StoreError], None] = _say_skipped
) -> list[Store]:
    """One `Store` for each server in these stores, or else in all of this user's. Close each."""
    stores = []
    for url in urls or users_stores():
        with contextlib.closing(opened(url)) as store:
            try:
                names = (
                    store.database.transact(schema.servers, writes=False) if exists(store) else []
                )
            except StoreError as error:
                if urls or _is_shared(store):
                    raise
                skip(error)
                continue
            # A protected server may store its first row while a page is open.
            if _is_shared(store):
                names = sorted({*names, *read_notes()})
        stores += [opened(url, name) for name in names]
    return stores


def hosts_entries() -> list[finding.FoundEntry]:
    try:
        return finding.all_entries(Path.cwd())
    except FileNotFoundError:  # The current folder has been deleted.
        return []


def users_stores() -> list[str]:
    """The URLs of this user's stores. Those that are quickest to search come first."""
    urls = [os.environ.get("MCPTOOLFORGE_STORE"), shared_url(), *default_files("*.db")]
    urls += [entries.store_of(each.entry) for each in hosts_entries()]
    return list(dict.fromkeys(filter(None, urls)))


def likely_stores() -> Iterator[Store]:
    """The stores to search. The project's comes last, since finding it imports the server."""
    yield from map(opened, users_stores())
    try:
        if find_project(Path.cwd()):
            yield store_of(choose_target({}).load_without_serving())
    except MCPToolForgeError as error:
        echo(f"Skipped this project's store: {str(error).splitlines()[0]}", err=True)
