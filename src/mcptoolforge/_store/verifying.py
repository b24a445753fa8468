"""Checking a server's chain of events, from its oldest link to its newest."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from mcptoolforge._secrets.keys import VARIABLE
from mcptoolforge._store.chain import CONTENT, Ends, Signer, link_of, read_ends
from mcptoolforge._store.database import Tables
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.transactions import Transaction

_PAGE = 500
_UNKNOWN_KEY = (
    f"a key that is not among the keys here. {VARIABLE} must also have each older key, and that "
    "of the key file if one was used."
)


class Checkpoint(NamedTuple):
    link: int
    hash: str


class Census(NamedTuple):
    ends: tuple[Ends, str] | None
    chained: int
    unchained: int
    of_format_1: int

    @property
    def is_empty(self) -> bool:
        return not any(self)


class Verifier(Tables):
    def census(self) -> Census:
        return self.database.transact(self._census, writes=False)

    def _census(self, transaction: Transaction) -> Census:
        sql = "SELECT count(*) FROM mcptoolforge_audit WHERE server = ?"
        [(of_format_1,)] = transaction.rows(sql, self.server)
        while True:
            ends = read_ends(transaction, self.server)
            sql = "SELECT count(*) FROM mcptoolforge_events WHERE server = ? AND link IS NULL"
            [(unchained,)] = transaction.rows(sql, self.server)
            sql = "SELECT max(link) FROM mcptoolforge_events WHERE server = ? AND link IS NOT NULL"
            [(newest,)] = transaction.rows(sql, self.server)
            # Try again if a server added to the chain while we counted.
            if read_ends(transaction, self.server) == ends:
                return Census(ends, newest or 0, unchained, of_format_1)

    def first_fault(
        self, census: Census, signer: Signer, checkpoints: Sequence[Checkpoint]
    ) -> str | None:
        """What is wrong with the first event that was changed, removed or moved, if one was."""
        if census.ends is None:
            return "The record of the chain's ends was removed."
        ends, signature = census.ends
        if not signer.has_key_of(signature):
            return f"The chain was made with {_UNKNOWN_KEY}"
        if not signer.has_signed(["ends", self.server, *ends], signature):
            return "The record of the chain's ends was changed."
        last, previous = ends.purged_link, ends.purged_hash
        if not isinstance(census.chained, int):  # SQLite takes any value in any column.
            return f"An event was moved, to the place {census.chained!r}."
        kept: dict[int, set[str]] = {}
        for checkpoint in checkpoints:
            kept.setdefault(checkpoint.link, set()).add(checkpoint.hash)
        if kept.get(last, set()) - {previous}:
            return _not_in_checkpoint(last)
        newest = max(ends.last_link, census.chained)
        for link, signature, *content in self._links():
            if link > newest:
                break
            if link != last + 1:
                last, previous = self._after_purge(last, previous, signer)
            fault = _fault_of(signer, last, previous, link, signature, content)
            if fault:
                return fault
            if kept.get(link, set()) - {signature}:
                return _not_in_checkpoint(link)
            last, previous = link, signature
        last, previous = self._after_purge(last, previous, signer)
        if last < ends.last_link:
            return f"Event {last + 1} was removed, with all after it up to {ends.last_link}."
        if newest > ends.last_link or (last == ends.last_link and previous != ends.last_hash):
            return f"The record of the chain's ends was put back to event {ends.last_link}."
        if max(kept, default=0) > last:
            return f"The end was cut off: event {last + 1} is missing, up to {max(kept)}."
        return None

    def oldest_moment(self) -> str | None:
        """When the first event that retention has left took place."""
        sql = (
            "SELECT at FROM mcptoolforge_events WHERE server = ? AND link IS NOT NULL"
            " ORDER BY link LIMIT 1"
        )
        rows = self.database.transact(lambda each: each.rows(sql, self.server), writes=False)
        return _moment(rows[0][0]) if rows else None

    def _after_purge(self, last: int, previous: str, signer: Signer) -> tuple[int, str]:
        """Retention may have removed more events while these were being read."""
        found = self.database.transact(lambda each: read_ends(each, self.server), writes=False)
        if found and signer.has_signed(["ends", self.server, *found[0]], found[1]):
            return max((last, previous), (found[0].purged_link, found[0].purged_hash))
        return last, previous

    def _links(self) -> Iterator[Any]:
        after = (-(2**62), 0)

        def page(transaction: Transaction) -> list[Any]:
            return transaction.rows(
                f"SELECT link, hash, {CONTENT} FROM mcptoolforge_events WHERE server = ?"
                " AND link IS NOT NULL AND link >= ? AND (link, number) > (?, ?)"
                f" ORDER BY link, number LIMIT {_PAGE}",
                *(self.server, after[0], *after),
            )

        while rows := self.database.transact(page, writes=False):
            yield from rows
            after = rows[-1][0], rows[-1][2]


def _not_in_checkpoint(link: int) -> str:
    return f"Event {link} is not the one in the checkpoint: the chain was made anew."


def _fault_of(
    signer: Signer, last: int, previous: str, link: int, signature: str, content: list[Any]
) -> str | None:
    _, _, at, kind, record, *_, details = content
    event = f"{link} ({kind}, record {record}, {_moment(at)})"
    if link > last + 1:
        return f"Event {last + 1} was removed or moved. The next one that is there is {event}."
    if not signer.has_key_of(signature):
        return f"Event {event} was changed, or chained with {_UNKNOWN_KEY}"
    if link <= last or not signer.has_signed(link_of(previous, link, content), signature):
        return f"Event {event} was changed or moved."
    if kind == EventKind.BROKEN:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return f"Event {event} says that {json.loads(details)['result']}."
        return f"Event {event} says that the chain was broken."
    return None


def _moment(at: Any) -> str:
    try:
        return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
    except (TypeError, ValueError, OverflowError, OSError):  # It may have been changed to anything.
        return str(at)
