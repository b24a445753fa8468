"""The stops that have been seen standing, so that one which the store loses is put back.

A stop ends only with an event that says so. If it is gone without one, an older copy of the store
has been restored, or the store was made anew. Beside a SQLite store the stops are also kept in a
file, which servers and commands share.
"""

import contextlib
import logging
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from mcptoolforge._store import events, links, restores
from mcptoolforge._store.disks import replace_file
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction

logger = logging.getLogger("mcptoolforge")

# Claims share this lock. A transaction that adds or ends a stop takes it exclusively.
STOPS_LOCK = "stops"
_COLUMNS = "id, server, caller, tool, pressed_by, note, at, caller_names"
_STOP_WITH_ID = "SELECT 1 FROM mcptoolforge_stops WHERE id = ?"


class _SeenStop(NamedTuple):
    # Distinguishes the store from a new store in the same place.
    store: str
    at: float
    # The values of `_COLUMNS`.
    row: list[Any]
    # The event of the stop, and the servers that have it in their trails.
    event: TrailEvent
    servers: list[str]


class _Look(NamedTuple):
    standing: frozenset[str] = frozenset()
    in_file: bytes = b""


def record_of(kind: EventKind, stop_id: str) -> str:
    return f"{kind.value} {stop_id}"


class SeenStops:
    def __init__(self, sqlite_file: str | None) -> None:
        self._file = Path(f"{sqlite_file}-seen-stops") if sqlite_file else None
        self._seen: dict[str, _SeenStop] = {}
        self._last_look = _Look()

    def have_changed(self, transaction: Transaction) -> bool:
        ids = frozenset(row.id for row in transaction.rows("SELECT id FROM mcptoolforge_stops"))
        return _Look(ids, self._read_file()) != self._last_look

    def catch_up(self, transaction: Transaction, store: str) -> None:
        """Put back each stop that was lost, and note those that stand.

        The transaction must be one that writes. On SQLite, that keeps others away from the file.
        """
        form, seen = TypeAdapter(dict[str, _SeenStop]), self._all_seen()
        if any(_is_lost(transaction, stop_id, stop) for stop_id, stop in seen.items()):
            transaction.lock(STOPS_LOCK)
            for stop_id, stop in seen.items():
                # Another replica may have put the stop back by now.
                if _is_lost(transaction, stop_id, stop):
                    _put_back(transaction, stop, store)
        rows = transaction.rows(f"SELECT {_COLUMNS} FROM mcptoolforge_stops")
        found = {row.id: _with_its_event(transaction, row, store) for row in rows}
        self._seen = standing = {stop_id: stop for stop_id, stop in found.items() if stop}
        self._write_file(form.dump_json(standing) if standing else None)
        self._last_look = _Look(frozenset(found), self._read_file())

    def lost_rows(self, transaction: Transaction) -> list[list[Any]]:
        """The rows that `catch_up` would put back, for a reader that must change nothing."""
        seen = self._all_seen().items()
        return [stop.row for stop_id, stop in seen if _is_lost(transaction, stop_id, stop)]

    def _all_seen(self) -> dict[str, _SeenStop]:
        seen = dict(self._seen)
        with contextlib.suppress(ValueError):
            seen |= TypeAdapter(dict[str, _SeenStop]).validate_json(self._read_file())
        return seen

    def _read_file(self) -> bytes:
        try:
            return self._file.read_bytes() if self._file else b""
        except OSError:
            return b""

    def _write_file(self, content: bytes | None) -> None:
        """A file that cannot be written only means that other processes know less."""
        with contextlib.suppress(OSError):
            if self._file and content:
                replace_file(self._file, content)
            elif self._file:
                self._file.unlink()


def _events_of(transaction: Transaction, kind: EventKind, stop_id: str) -> list[Any]:
    sql = f"SELECT server, {events.COLUMNS} FROM mcptoolforge_events WHERE record = ? AND kind = ?"
    return transaction.rows(sql, record_of(kind, stop_id), kind.value)


def _is_lost(transaction: Transaction, stop_id: str, stop: _SeenStop) -> bool:
    stands = transaction.rows(_STOP_WITH_ID, stop_id)
    if stands or _events_of(transaction, EventKind.RESUMED, stop_id):
        return False
    # A store that has purged events from after the stop is no copy from before the stop. There the
    # stop was resumed, and retention has removed the event that said so.
    heads = (links.read_head(transaction, server).head for server in stop.servers)
    return all(head.purged_until < stop.at for head in heads)


def _with_its_event(transaction: Transaction, row: Any, store: str) -> _SeenStop | None:
    """None if no trail has the stop. Its end would then leave no event, and look like a loss."""
    found = _events_of(transaction, EventKind.STOPPED, row.id)
    if not found:
        return None
    event = events.from_row(found[0])._replace(kind=EventKind.STOPPED)
    return _SeenStop(store, row.at, list(row), event, sorted({each.server for each in found}))


def _put_back(transaction: Transaction, stop: _SeenStop, store: str) -> None:
    if stop.store == store:
        # This also ends the grants that the stop had ended, and that have come back.
        restores.record_unless_known(transaction, stop.servers[0], stop.at, "a stop is missing")
    marks = ", ".join("?" * len(stop.row))
    transaction.change(f"INSERT INTO mcptoolforge_stops ({_COLUMNS}) VALUES ({marks})", *stop.row)
    for server in stop.servers:
        events.append(transaction, server, stop.event)
    logger.error("The store had lost a stop, which now stands again. `resume` ends it.")
