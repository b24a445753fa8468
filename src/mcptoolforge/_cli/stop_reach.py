"""Finds the stores that a stop must reach, and makes those that a server has not made yet."""

import contextlib
import os
from collections.abc import Iterator

from mcptoolforge._cli.stores import (
    every_server,
    exists,
    hosts_entries,
    opened,
    reachable_stores,
    users_stores,
)
from mcptoolforge._cli.target import ChosenServer
from mcptoolforge._protect import entries
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.entry_notes import read_notes
from mcptoolforge._store.locations import (
    POSTGRES_SCHEMES,
    shared_url,
    without_state_variable,
)
from mcptoolforge._store.store import Store
from mcptoolforge.errors import MCPToolForgeError, StoreError


class StopReach(contextlib.ExitStack):
    """The stores that `audit` reads. If no flag chooses a server, also those of protected ones.

    A store that cannot be reached is noted in `problems`, and the others are still found.
    """

    def __init__(self, target: ChosenServer, name: str | None) -> None:
        super().__init__()
        self._target = target
        self._name = name
        self.covers_protected = not (name or target.is_chosen_by_flags)
        self._stores: dict[tuple[str | None, str], Store] = {}
        self.problems: list[str] = []
        # The project's stores that were made for this stop.
        self.made: list[Store] = []

    @property
    def stores(self) -> list[Store]:
        """Each place that was searched, whether or not a store is there."""
        return list(self._stores.values())

    def look(self, *, makes_stores: bool) -> list[Store]:
        """The stores that exist, with one `Store` for each of their servers."""
        self.problems = []
        if not self.covers_protected:
            self._add_chosen(makes_stores)
            return list(filter(exists, self.stores))
        if not self._target.is_outside_project:
            with self._noting_failure():
                self._add_chosen(makes_stores)
        has_protected = self._add_protected_with_own_stores(makes_stores) or bool(read_notes())
        for url in users_stores() if self._target.is_outside_project else [shared_url()]:
            with self._noting_failure():
                self._add(*every_server([url]))
        # A server that is protected while the stop stands must find it in the shared store.
        self._add(opened(shared_url()))
        if makes_stores and not os.path.lexists(shared_url()):
            if has_protected:
                with self._noting_failure():
                    _make(shared_url())
            elif any(each.server and exists(each) for each in self.stores):
                with contextlib.suppress(StoreError):  # A container may have no home folder.
                    _make(shared_url())
        return list(filter(exists, self.stores))

    def _add(self, *stores: Store) -> None:
        for store in stores:
            kept = self._stores.setdefault((store.database.location, store.server), store)
            if kept is store:
                self.callback(store.close)
            else:
                store.close()

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except MCPToolForgeError as error:
            self._note_failure(error)

    def _note_failure(self, error: MCPToolForgeError) -> None:
        self.problems.append(f"NOT reached: {error}")

    def _add_chosen(self, makes_stores: bool) -> None:
        target = self._target
        stores = self.enter_context(reachable_stores(target, self._name, self._note_failure))
        self._add(*stores)
        # A store's path, a name or an upstream's command may be mistyped, so no store is made for
        # them.
        is_typed = self._name or target.upstreams or "store" in target.options
        if makes_stores and not (is_typed or target.is_outside_project):
            with self._noting_failure():
                self._make_own(stores)

    def _make_own(self, stores: list[Store]) -> None:
        own = stores[0]
        if own.database.location is None:
            raise StoreError(f"{own.server} keeps its store in memory. End its process instead.")
        # A host may start the server without the variable that moves the state folder.
        other = without_state_variable(own.url)
        if other != own.url and not any(map(exists, stores)):
            self._add(opened(other, own.server))
            _make(other)
        if _make(own.url):
            self.made.append(own)

    def _add_protected_with_own_stores(self, makes_stores: bool) -> bool:
        """Returns whether any host has a protected server."""
        protected = [each for each in hosts_entries() if entries.is_protected(each.entry)]
        for each in protected:
            if url := entries.store_of(each.entry):
                with self._noting_failure():
                    self._add(store := opened(url, each.identity.name))
                    if makes_stores and _is_same_from_any_folder(url):
                        _make(url)
                    elif makes_stores and not exists(store):
                        raise StoreError(f"{each.identity} has its store at {url}, not found here.")
        return bool(protected)


def _is_same_from_any_folder(url: str) -> bool:
    path = os.path.expanduser(url.removeprefix("sqlite:///"))
    return url.startswith(POSTGRES_SCHEMES) or os.path.isabs(path)


def _make(url: str) -> bool:
    """Make a store. If a server has used it already, return False and do not upgrade it."""
    with contextlib.closing(opened(url)) as store:
        if exists(store) and store.database.has_tables():
            return False
    with contextlib.closing(Store(url, "", OpenedBy.SERVER)) as store:
        store.database.transact(lambda transaction: None, writes=False)
    return True
