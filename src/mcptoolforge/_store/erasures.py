"""Checking that each event without values has an erasure that explains it, in a store or an export.

Whoever can write to the store can append an event, so an event alone proves no erasure. The signed
head names the newest erasure, and each erasure names the one before it. Only the erasures in that
list count, and only a holder of the key can add to it. A change of the key does not affect the
list.
"""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from mcptoolforge._store.events import READS_AND_REFUSALS, EventKind, TrailEvent

_TABLES = """
CREATE TABLE blanks (link INTEGER PRIMARY KEY, record TEXT, is_read INTEGER, name TEXT);
CREATE TABLE erasures (
    link INTEGER PRIMARY KEY, record TEXT, previous INTEGER, words TEXT, is_signed INTEGER DEFAULT 0
);
CREATE INDEX erasures_record ON erasures (record);
"""


def erasure_event(record: str, by: str, reason: str | None, previous: int) -> TrailEvent:
    details = {"reason": reason, "previous_erasure": previous}
    return TrailEvent(EventKind.ERASED, record, "ok", by, details=details)


class ErasureCheck:
    """Keeps blanked events in a temporary file, since their erasure comes later in the chain."""

    def __init__(self) -> None:
        # With an empty name, SQLite makes a private file once its small cache is full.
        self._file = sqlite3.connect("")
        self._file.executescript(_TABLES)
        # How many reads and refusals retention has erased the values of.
        self.by_retention = 0

    def close(self) -> None:
        self._file.close()

    def note(self, row: Any, name: str) -> None:
        """Take the next event of the chain. `name` identifies the event in an error message."""
        if row.erased_digest is not None:
            blank = row.link, ascii(row.record), row.kind in READS_AND_REFUSALS, _storable(name)
            self._file.execute("INSERT INTO blanks VALUES (?, ?, ?, ?)", blank)
        elif row.kind == EventKind.ERASED:
            reason, previous = _details_of(row)
            words = f"At {iso_time(row.at)} {row.caller} erased the record {row.record}"
            words += f": {reason}" if reason else "."
            erasure = row.link, ascii(row.record), previous, _storable(" ".join(words.split()))
            self._file.execute("INSERT INTO erasures VALUES (?, ?, ?, ?, 0)", erasure)

    def conclude(self, last_erasure: int, erased_until: int) -> None:
        """Both numbers are from a head whose signature was checked."""
        self._file.execute(
            "WITH RECURSIVE signed(link) AS (SELECT ? UNION"
            " SELECT previous FROM erasures JOIN signed USING (link) WHERE NOT is_signed)"
            " UPDATE erasures SET is_signed = 1 WHERE link IN signed",
            [min(last_erasure, 2**62)],
        )
        self._file.execute(
            "DELETE FROM blanks WHERE EXISTS (SELECT 1 FROM erasures e"
            " WHERE e.record = blanks.record AND e.link > blanks.link AND is_signed)"
        )
        sql = "DELETE FROM blanks WHERE is_read AND link <= ?"
        self.by_retention += self._file.execute(sql, [min(erased_until, 2**62)]).rowcount

    def first_unexplained(self) -> str | None:
        sql = "SELECT name FROM blanks ORDER BY link LIMIT 1"
        return next((name for (name,) in self._file.execute(sql)), None)

    def in_words(self) -> Iterator[str]:
        sql = "SELECT link, words, is_signed FROM erasures ORDER BY link"
        for link, words, is_signed in self._file.execute(sql):
            if is_signed:
                yield words
            else:
                yield f"Event {link} claims an erasure that is not signed, and so explains nothing."


def _details_of(row: Any) -> tuple[object, int]:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        details = json.loads(row.details)
        if 0 <= details["previous_erasure"] < row.link:
            return details["reason"], int(details["previous_erasure"])
    return None, 0


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def iso_time(at: Any, timespec: str = "seconds") -> str:
    try:
        return datetime.fromtimestamp(at, UTC).isoformat(timespec=timespec)
    # A time that was tampered with may have any type or value.
    except (TypeError, ValueError, OverflowError, OSError):
        return str(at)
