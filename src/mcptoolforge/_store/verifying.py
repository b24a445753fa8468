"""Checking a server's chain of events, from its oldest link to its newest."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from mcptoolforge._secrets.keys import place_of_keys
from mcptoolforge._store import links
from mcptoolforge._store.chain import LATE_AFTER
from mcptoolforge._store.database import Tables
from mcptoolforge._store.events import READS_AND_REFUSALS, EventKind
from mcptoolforge._store.links import ChainLink, FoundHead, Head, SignatureState
from mcptoolforge._store.transactions import Transaction

if TYPE_CHECKING:
    from mcptoolforge._secrets.signatures import KeyRing

_PAGE = 500
_UNKNOWN_KEY = "a key that is not among the keys here."


class TrailFaultError(Exception):
    """Says what is wrong with the first event that was changed, removed or moved."""


class Checkpoint(NamedTuple):
    link: int
    hash: str

    @property
    def is_of_format_2(self) -> bool:
        """Such a hash begins with the name of its key."""
        return ":" in self.hash


class Census(NamedTuple):
    found: FoundHead
    # The number of the newest link that is stored.
    chained: int
    unchained: int
    of_format_1: int

    @property
    def has_head(self) -> bool:
        return self.found.state is not SignatureState.MISSING

    @property
    def is_empty(self) -> bool:
        return not (self.has_head or self.chained or self.unchained or self.of_format_1)


class Findings:
    """What a sound chain says about itself."""

    def __init__(self) -> None:
        self.oldest: str | None = None
        self.erased = 0
        # How many events were much older than the chain when it began.
        self.late = 0
        self.restores: list[str] = []
        # The breaks that servers have recorded, by the first link after each.
        self.breaks: dict[int, str] = {}
        # The first link of format 2 whose keyed hash could not be checked.
        self.unchecked_from: int | None = None


class Verifier(Tables):
    def census(self, ring: "KeyRing | None") -> Census:
        return self.database.transact(lambda each: self._census(each, ring), writes=False)

    def _census(self, transaction: Transaction, ring: "KeyRing | None") -> Census:
        def number(sql: str) -> Any:
            return transaction.rows(sql, self.server)[0][0] or 0

        of_format_1 = number("SELECT count(*) FROM mcptoolforge_audit WHERE server = ?")
        of_server = "FROM mcptoolforge_events WHERE server = ?"
        unchained = number(f"SELECT count(*) {of_server} AND link IS NULL")
        # The head is read last, so that it covers this link even while a server adds more.
        chained = number(f"SELECT max(link) {of_server} AND link IS NOT NULL")
        found = links.read_head(transaction, self.server, ring)
        return Census(found, chained, unchained, of_format_1)

    def checkpoint(self, head: Head) -> Checkpoint:
        if head.last.number >= head.format_2_until and head.last.hash:
            return Checkpoint(head.last.number, head.last.hash)
        sql = "SELECT last_link, last_hash FROM mcptoolforge_chains WHERE server = ?"
        rows = self.database.transact(lambda each: each.rows(sql, self.server), writes=False)
        return Checkpoint(*rows[0]) if rows else Checkpoint(0, "")

    def verify(self, census: Census, ring: "KeyRing", kept: Sequence[Checkpoint]) -> Findings:
        state, head = census.found
        if state is SignatureState.MISSING:
            raise TrailFaultError("The chain's head was removed.")
        if state is SignatureState.KEY_UNKNOWN:
            place = place_of_keys(self.database.location)
            raise TrailFaultError(f"The chain is signed with {_UNKNOWN_KEY} Add it to {place}.")
        if state is SignatureState.CHANGED:
            raise TrailFaultError("The chain's head was changed.")
        if not isinstance(census.chained, int):  # SQLite takes any value in any column.
            raise TrailFaultError(f"An event was moved, to the place {census.chained!r}.")
        walk = _Walk(head, ring, kept)
        for row in self._events():
            if row.link > head.newest_number:
                break
            if row.link != walk.last.number + 1 or walk.is_erased_without_leave(row):
                walk.follow_retention(self._signed_head(ring))
            walk.step(row)
        walk.follow_retention(self._signed_head(ring))
        walk.finish(census.chained)
        return walk.findings

    def _signed_head(self, ring: "KeyRing") -> Head | None:
        state, head = self.database.transact(
            lambda each: links.read_head(each, self.server, ring), writes=False
        )
        return head if state is SignatureState.SIGNED else None

    def _events(self) -> Iterator[Any]:
        after = (-(2**62), 0)

        def page(transaction: Transaction) -> list[Any]:
            return transaction.rows(
                f"{links.SELECT_EVENTS} WHERE server = ?"
                " AND link IS NOT NULL AND link >= ? AND (link, number) > (?, ?)"
                f" ORDER BY link, number LIMIT {_PAGE}",
                *(self.server, after[0], *after),
            )

        while rows := self.database.transact(page, writes=False):
            yield from rows
            after = rows[-1].link, rows[-1].number


class _Walk:
    """One pass along the chain."""

    def __init__(self, head: Head, ring: "KeyRing", checkpoints: Sequence[Checkpoint]) -> None:
        self._head = head
        self._keys = ring.keys
        self._erased_until = head.erased_until
        self._kept: dict[int, set[str]] = {}
        for checkpoint in checkpoints:
            self._kept.setdefault(checkpoint.link, set()).add(checkpoint.hash)
        self.findings = Findings()
        self.last = head.purged
        self._compare(self.last)

    def follow_retention(self, newer: Head | None) -> None:
        """Retention may have removed or erased more events while these were being read."""
        if newer:
            self._erased_until = newer.erased_until
            if newer.purged.number > self.last.number:
                self.last = newer.purged

    def is_erased_without_leave(self, row: Any) -> bool:
        if row.erased_digest is None:
            return False
        is_allowed = row.kind in READS_AND_REFUSALS and row.link <= self._erased_until
        return not (is_allowed and links.is_blank(row))

    def step(self, row: Any) -> None:
        expected = self.last.number + 1
        if row.link > expected:
            raise TrailFaultError(
                f"Event {expected} was removed or moved. The next one there is {_named(row)}."
            )
        link = links.link_after(self.last, row)
        is_covered_by_head = row.link <= self._head.last.number
        is_changed = is_covered_by_head and link.hash != row.link_hash
        if row.link < expected or is_changed or self.is_erased_without_leave(row):
            raise TrailFaultError(f"Event {_named(row)} was changed or moved.")
        if row.link <= self._head.format_2_until:
            self._check_keyed_hash(row, is_covered_by_head)
        self._compare(link)
        self._note(row)
        self.last = link

    def _check_keyed_hash(self, row: Any, is_covered_by_head: bool) -> None:
        """Once the head covers the event, only a checkpoint of format 2 needs this."""
        state = links.check_format_2_link(self._keys, self.last, row)
        if is_covered_by_head and (state is SignatureState.KEY_UNKNOWN or row.erased_digest):
            self.findings.unchecked_from = self.findings.unchecked_from or row.link
        elif state is SignatureState.KEY_UNKNOWN:
            raise TrailFaultError(
                f"Event {_named(row)} was changed, or chained with {_UNKNOWN_KEY} Add it to them."
            )
        elif state is SignatureState.CHANGED:
            raise TrailFaultError(f"Event {_named(row)} was changed or moved.")

    def _compare(self, link: ChainLink) -> None:
        if link.number == self._head.last.number and link.hash != self._head.last.hash:
            raise TrailFaultError(
                f"An event up to {link.number} was changed, and the hashes after it were made anew."
            )
        if self._kept.get(link.number, set()) - {link.hash, link.hash_of_format_2}:
            raise TrailFaultError(
                f"Event {link.number} is not the one in the checkpoint: the chain was made anew, "
                "or the store was restored."
            )

    def _note(self, row: Any) -> None:
        findings = self.findings
        findings.oldest = findings.oldest or moment(row.at)
        findings.erased += row.erased_digest is not None
        is_older = isinstance(row.at, float) and row.at < self._head.began_at - LATE_AFTER
        findings.late += is_older and row.hash is None
        if row.kind == EventKind.RESTORED:
            findings.restores.append(f"At {moment(row.at)} a restore was recorded: {_reason(row)}.")
        elif row.kind == EventKind.BROKEN:
            findings.breaks[row.link] = f"Event {_named(row)} says that {_reason(row)}."

    def finish(self, newest_stored: int) -> None:
        last, newest = self.last.number, self._head.newest_number
        if last < newest:
            raise TrailFaultError(
                f"Event {last + 1} was removed, with all after it up to {newest}."
            )
        if newest_stored > newest:
            raise TrailFaultError(f"The chain's head was put back to event {newest}.")
        if max(self._kept, default=0) > last:
            raise TrailFaultError(
                f"The end was cut off: event {last + 1} is missing, up to {max(self._kept)}."
            )
        broken = self._head.last_break
        is_kept = broken is not None and broken.link >= self._head.purged.number
        if broken and is_kept and max(self.findings.breaks, default=0) <= broken.link:
            told = f"At {moment(broken.at)} a server found that {broken.reason}."
            self.findings.breaks[broken.link + 1] = told


def _named(row: Any) -> str:
    return f"{row.link} ({row.kind}, record {row.record}, {moment(row.at)})"


def _reason(row: Any) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return str(json.loads(row.details)["result"])
    return "something was wrong"


def moment(at: Any) -> str:
    try:
        return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
    except (TypeError, ValueError, OverflowError, OSError):  # It may have been changed to anything.
        return str(at)
