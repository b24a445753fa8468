"""What this process has seen committed, so that it notices when the store loses any of it.

Beside a SQLite store this is also kept in a file, for the next process.
"""

import contextlib
import hashlib
import json
import math
import threading
import time
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from mcptoolforge._store import links, restores
from mcptoolforge._store.disks import replace_file
from mcptoolforge._store.schema import Meta
from mcptoolforge._store.seen_stops import SeenStops
from mcptoolforge._store.transactions import DatabaseConnection, DatabaseError, Transaction

# A check before every transaction would slow down a busy server, and no restore is this quick.
_CHECK_EVERY = 0.02


class SeenEvent(NamedTuple):
    record: str
    kind: str
    # By the database's clock. The event is no older than this.
    at: float


class SeenLink(NamedTuple):
    number: int
    hash: str
    at: float


class _Saved(NamedTuple):
    # Distinguishes the store from a new store in the same place.
    store: str
    event: SeenEvent | None
    link: SeenLink | None


def _evidence(event: SeenEvent) -> str:
    return f"the event '{event.kind}' of the record {event.record} is missing"


def _mark_of(meta: Meta) -> str:
    return hashlib.sha256(meta.salt.encode()).hexdigest()[:16]


class Witness:
    def __init__(self, sqlite_file: str | None, server: str) -> None:
        self._server = server
        mark = hashlib.sha256(ascii(server).encode()).hexdigest()[:8]
        self._file = Path(f"{sqlite_file}-seen-{mark}") if sqlite_file else None
        self._stops = SeenStops(sqlite_file)
        self._store: str | None = None
        self._saved: _Saved | None = None
        self._starting = threading.Lock()
        # The newest link of the chain. `chain.py` checks that the store still has it.
        self.link: SeenLink | None = None
        self._newest: SeenEvent | None = None
        # The newest event at the last check. It is checked again, since `_newest` may have been
        # written after a restore.
        self._checked: SeenEvent | None = None
        self._checked_meta: Meta | None = None
        self._next_check = -math.inf
        self.time_of_check = 0.0

    def note(self, transaction: Transaction, since: float) -> None:
        """Remember the last event of a committed transaction, which began after `since`."""
        if transaction.last_event and transaction.last_event[0] == self._server:
            self._newest = SeenEvent(*transaction.last_event[1:], since)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_check

    def check_soon(self) -> None:
        self._next_check = -math.inf

    def restart(self, meta: Meta) -> None:
        """Call this whenever the store has been opened, also after a lost connection."""
        store = _mark_of(meta)
        with self._starting:
            if self._store is None and self._file:
                with contextlib.suppress(OSError, ValueError):
                    self._saved = TypeAdapter(_Saved).validate_json(self._file.read_bytes())
                if self._saved and self._saved.store == store:
                    self._newest, self.link = self._saved.event, self._saved.link
            self._store, self._next_check = store, -math.inf

    def check(self, connection: DatabaseConnection) -> Meta:
        """Record a restore if an event or a stop is missing.

        Returns the store's keys, since recording a restore changes the secret.
        """
        began, newest = time.monotonic(), self._newest
        expected = [each for each in (self._checked, newest) if each]
        (meta, now, lost), have_stops_changed = connection.transact(
            lambda each: (self._look(each, expected), self._stops.have_changed(each)), False
        )
        if have_stops_changed:
            connection.transact(lambda each: self._stops.catch_up(each, _mark_of(meta)), True)
            meta, now, lost = connection.transact(lambda each: self._look(each, expected), False)
        if lost:
            connection.transact(lambda each: self._record_loss(each, lost[-1], meta), True)
            meta, now, _ = connection.transact(lambda each: self._look(each, []), False)
            if self._newest is newest:
                self._newest = None
        self._checked, self._checked_meta = None if lost else newest, meta
        self._next_check, self.time_of_check = began + _CHECK_EVERY, now
        return meta

    def _look(
        self, transaction: Transaction, expected: list[SeenEvent]
    ) -> tuple[Meta, float, list[SeenEvent]]:
        is_there = ", EXISTS (SELECT 1 FROM mcptoolforge_events WHERE record = ? AND kind = ?)"
        rows = transaction.rows(
            f"SELECT {', '.join(Meta._fields)}, :now AS checked_at{is_there * len(expected)}"
            " FROM mcptoolforge_meta",
            *(value for event in expected for value in (event.record, event.kind)),
        )
        if not rows:
            raise DatabaseError("its table mcptoolforge_meta is damaged", "Name another store.")
        row, width = rows[0], len(Meta._fields)
        found = zip(expected, row[width + 1 :], strict=True)
        return Meta(*row[:width]), row.checked_at, [event for event, exists in found if not exists]

    def _record_loss(self, transaction: Transaction, event: SeenEvent, meta: Meta) -> None:
        before = self._checked_meta
        if before and before.salt != meta.salt and before.secret != meta.secret:
            restores.record_replacement(transaction, self._server, event.at)
        elif event.at > links.read_head(transaction, self._server).head.purged_until:
            restores.record_unless_known(transaction, self._server, event.at, _evidence(event))

    def unrecorded_loss(self, connection: DatabaseConnection) -> str | None:
        """What `check` would record, for a reader that must leave the store as it is."""

        def look(transaction: Transaction) -> str | None:
            for event in self._look(transaction, [self._newest] if self._newest else [])[2]:
                is_kept = event.at > links.read_head(transaction, self._server).head.purged_until
                if is_kept and not restores.is_recorded(transaction, self._server, event.at):
                    return _evidence(event)
            return None

        return connection.transact(look, False) if self._newest else None

    def save(self) -> None:
        """A file that cannot be written only means that the next process knows less."""
        if not (self._file and self._store):
            return
        saved = _Saved(self._store, self._newest, self.link)
        if saved == self._saved:
            return
        with contextlib.suppress(OSError):
            replace_file(self._file, json.dumps(saved).encode())
            self._saved = saved
