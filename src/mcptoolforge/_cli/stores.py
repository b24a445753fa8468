"""Finding stores on this machine, without making any."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click

from mcptoolforge._cli.target import ChosenServer, choose_target
from mcptoolforge._cli.terminal import echo
from mcptoolforge._project.table import find_project
from mcptoolforge._server import MCPServer, configure, dispatcher_of
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.locations import POSTGRES_SCHEMES, state_folders
from mcptoolforge._store.store import Store
from mcptoolforge.errors import MCPToolForgeError

# As `default_url` names them. Other files there, such as the task engine's, are not stores.
_DEFAULT_NAME = re.compile(r"[\w-]*-[0-9a-f]{12}\.db")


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
    """The URL in a server's message has no password, so the environment's is used if it fits."""
    configured = os.environ.get("MCPTOOLFORGE_STORE", "")
    if url.startswith(POSTGRES_SCHEMES) and configured.startswith(POSTGRES_SCHEMES):
        with contextlib.closing(opened(configured)) as store:
            url = configured if store.database.location == url else url
    elif _DEFAULT_NAME.fullmatch(Path(url).name) and not os.path.lexists(url):
        # A server whose writes are redirected gives the path as it sees it.
        url = next(iter(_default_files(Path(url).name)), url)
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
    others = [file for file in _default_files(Path(own).name) if file != own]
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
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(store)) for store in stores]


def _default_files(pattern: str) -> list[str]:
    files = [file for folder in state_folders() for file in sorted(folder.glob(pattern))]
    # One folder may be a link to another.
    distinct: dict[Path, str] = {}
    for file in files:
        if _DEFAULT_NAME.fullmatch(file.name):
            distinct.setdefault(file.resolve(), str(file))
    return list(distinct.values())


def likely_stores() -> Iterator[Store]:
    """The stores to search, the quickest first.

    The last needs an import of the project's server.
    """
    if configured := os.environ.get("MCPTOOLFORGE_STORE"):
        yield opened(configured)
    for file in _default_files("*.db"):
        yield opened(file)
    try:
        if find_project(Path.cwd()):
            yield store_of(choose_target({}).load())
    except MCPToolForgeError as error:
        echo(f"Skipped this project's store: {str(error).splitlines()[0]}", err=True)
