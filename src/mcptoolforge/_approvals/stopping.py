"""Pressing stop in several stores, and noticing a stop that may halt nothing."""

import contextlib
import difflib
import json
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from mcptoolforge._approvals import rows
from mcptoolforge._store import logins
from mcptoolforge._store.entry_notes import read_notes
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.locations import shared_url
from mcptoolforge._store.stops import EVERY_SERVER, Stop, names_of_caller, new_stop
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import Transaction
from mcptoolforge.errors import StoreError

# A name that matches none of this many recent events is probably mistyped.
_RECENT_EVENTS = 20_000
_RECENT_REQUESTS = 1000
_MOST_NEAR_MATCHES = 3


class StopPlace(NamedTuple):
    """One store, and those of its servers that a stop is about."""

    store: Store
    servers: Sequence[str]
    # True if the stop also covers the servers that are protected later.
    is_for_every_server: bool = False

    def __str__(self) -> str:
        what = ", ".join(self.servers)
        if self.is_for_every_server:
            what = f"every protected server ({what or 'none yet'})"
        return f"{what} in {self.store.database.location}"

    async def press(self, wanted: Stop) -> int:
        """Store the stop, and return how many grants it has ended."""
        ended = 0
        for owner in [EVERY_SERVER] if self.is_for_every_server else self.servers:
            stop = new_stop(owner, wanted.caller, wanted.tool, wanted.pressed_by, wanted.note)
            servers = self.servers if self.is_for_every_server else [owner]
            ended += await self.store.stops.press(stop, servers)
        return ended


def places_of(stores: Iterable[Store], *, covers_protected: bool) -> list[StopPlace]:
    by_location: dict[str | None, list[Store]] = {}
    for store in stores:
        by_location.setdefault(store.database.location, []).append(store)
    places = [
        StopPlace(
            found[0],
            list(dict.fromkeys(each.server for each in found if each.server)),
            is_for_every_server=covers_protected and location == shared_url(),
        )
        for location, found in by_location.items()
    ]
    return [each for each in places if each.servers or each.is_for_every_server]


class KnownNames:
    """The callers and tools that stores know. Reading them takes time, so press stop first."""

    def __init__(self) -> None:
        self._callers: set[str] = set()
        self.tools: set[str] = set()

    async def read(self, place: StopPlace) -> None:
        """Learn a store's names.

        An error is ignored, or the stored stop would seem to have failed.
        """
        with contextlib.suppress(StoreError):
            await place.store.database.run(lambda each: self._add(each, place), writes=False)
            for pinned in await place.store.pins.everything():
                self.tools.update(pinned.accepted["tools"])
        for note in read_notes().values():
            if note.entry in place.servers:
                self.tools.update(note.tools or ())

    def _add(self, transaction: Transaction, place: StopPlace) -> None:
        for identity, person in logins.signed_in(transaction, place.servers):
            self._callers.update(names_of_caller(identity, person))
        # An ended request may be the only place that has a caller's address.
        ended = rows.select(transaction, f"TRUE ORDER BY asked DESC LIMIT {_RECENT_REQUESTS}")
        for request in [*rows.select(transaction, "status IN ('waiting', 'approved')"), *ended]:
            if request.server in place.servers:
                self._callers.update(request.stoppable.caller_names)
                self.tools.update((request.tool, *request.stoppable.tool_names))
        sql = (
            "SELECT server, caller, tool, kind, outcome, details FROM mcptoolforge_events"
            " ORDER BY number DESC LIMIT ?"
        )
        people = set()
        for event in transaction.rows(sql, _RECENT_EVENTS):
            if event.caller and event.tool and event.server in place.servers:
                people.add((event.caller, json.loads(event.details).get("person")))
                # A stop halts only those reads that are outbound, and only they are recorded as
                # "started".
                if event.kind != EventKind.READ or event.outcome == "started":
                    self.tools.add(event.tool)
        for identity, person in people:
            self._callers.update(names_of_caller(identity, person))

    def note_ended_grants(self, stop: Stop, ended: int) -> None:
        """A stop that ended a grant names a real caller, even if the trail lacks that name."""
        if ended and stop.caller:
            self._callers.add(stop.caller.casefold())

    def has_tool_of(self, stop: Stop) -> bool:
        return stop.tool is None or any(map(stop.covers_tool, self.tools))

    def warnings_about(self, stop: Stop) -> list[str]:
        """Warn of unknown names. The stop still stands, since a caller or a tool may be new."""
        warnings = []
        if stop.caller and stop.caller.casefold() not in self._callers:
            # Each caller also has names that include its issuer, and those are hard to type.
            plain = [each for each in self._callers if not each.endswith(("]", ")"))]
            near = _near_matches(stop.caller, plain)
            warnings.append(f"Check the caller: no login or record has {stop.caller!r}.{near}")
        if stop.tool and not self.has_tool_of(stop):
            near = _near_matches(stop.tool, self.tools)
            warnings.append(
                f"Check the tool: no known write or outbound tool matches {stop.tool!r}.{near}"
            )
        return warnings


def _near_matches(typed: str, known: Collection[str]) -> str:
    part = typed.casefold().strip("*")[:200]
    containing = sorted(each for each in known if part in each.casefold())
    similar = difflib.get_close_matches(part, sorted(known), _MOST_NEAR_MATCHES)
    near = list(dict.fromkeys(containing + similar))[:_MOST_NEAR_MATCHES]
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
