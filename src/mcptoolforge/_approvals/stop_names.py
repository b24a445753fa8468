"""Noticing that a stop names a caller or a tool that nobody knows, and so may halt nothing."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._store import logins
from mcptoolforge._store.stops import Stop, names_of_caller
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import Transaction
from mcptoolforge.errors import StoreError

# A name that matches none of this many recent events is probably mistyped.
_RECENT_EVENTS = 20_000


class KnownNames:
    def __init__(self, tools: Iterable[str] = ()) -> None:
        self._callers: set[str] = set()
        self._tools = set(tools)

    async def read(self, store: Store, servers: Sequence[str]) -> None:
        """The stop has been stored by now, so a store that fails here must not look like a loss."""

        def add_recent(transaction: Transaction) -> None:
            for identity, person in logins.signed_in(transaction, servers):
                self._callers.update(names_of_caller(identity, person))
            sql = "SELECT caller, tool FROM mcptoolforge_events ORDER BY number DESC LIMIT ?"
            for identity, tool in set(transaction.rows(sql, _RECENT_EVENTS)):
                if identity and tool:
                    self._callers.update(names_of_caller(identity))
                    self._tools.add(tool)

        with contextlib.suppress(StoreError):
            await store.database.run(add_recent, writes=False)
            for pinned in await store.pins.everything():
                self._tools.update(pinned.accepted["tools"])

    def warnings_about(self, stop: Stop) -> Iterator[str]:
        """The stop stands either way, since a caller or a tool may not have written yet."""
        if stop.caller and stop.caller.casefold() not in self._callers:
            close = suggestion(stop.caller.casefold(), sorted(self._callers)) or "."
            yield f"Check the caller: no login or recent record has {stop.caller!r}{close}"
        if stop.tool and not any(map(stop.covers_tool, self._tools)):
            close = suggestion(stop.tool, sorted(self._tools)) or "."
            yield f"Check the tool: no recent record has one like {stop.tool!r}{close}"
