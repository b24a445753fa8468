"""Checking a server's chain of events, from its oldest link to its newest."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mcptoolforge._secrets.keys import place_of_keys
from mcptoolforge._store import links
from mcptoolforge._store.chain import LATE_AFTER
from mcptoolforge._store.database import Tables
from mcptoolforge._store.erasures import ErasureCheck, iso_time
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.links import ChainLink, FoundHead, Head, SignatureState
from mcptoolforge._store.transactions import Transaction

if TYPE_CHECKING:
    from mcptoolforge._secrets.signatures import KeyRing

_PAGE = 500
_BEFORE_ALL = -(2**62), 0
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
    """What a chain that verifies shows about its own history."""

    def __init__(self) -> None:
        self.oldest: str | None = None
        # How many reads and refusals retention has erased the values of.
        self.erased = 0
        # The newest link that was checked.
        self.until = 0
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

    def verify(
        self, census: Census, ring: "KeyRing", kept: Sequence[Checkpoint], erasures: ErasureCheck
    ) -> Findings:
        """Check the whole chain. `erasures` is filled, so that the caller can list the erasures."""
        state, head, *_ = census.found
        if state is SignatureState.MISSING:
            raise TrailFaultError("The chain's head was removed.")
        if state is SignatureState.KEY_UNKNOWN:
            place = place_of_keys(self.database.location)
            raise TrailFaultError(f"The chain is signed with {_UNKNOWN_KEY} Add it to {place}.")
        if state is SignatureState.CHANGED:
            raise TrailFaultError("The chain's head was changed.")
        if not isinstance(census.chained, int):  # SQLite takes any value in any column.
            raise TrailFaultError(f"An event was moved, to the place {census.chained!r}.")
        walk, after = _Walk(head, ring, kept, erasures), _BEFORE_ALL
        while True:
            for row in self._events(after):
                if row.link > head.newest_number:
                    break
                if row.link != walk.last.number + 1:
                    walk.follow_retention(self._signed_head(ring))
                walk.step(row)
                after = row.link, row.number
            newer = self._signed_head(ring)
            walk.follow_retention(newer)
            if newer is None or newer.last_erasure <= head.last_erasure:
                break
            # A record was erased during the walk, and only the newer head covers that event.
            head = walk.head = newer
        walk.finish(census.chained)
        return walk.findings

    def _signed_head(self, ring: "KeyRing") -> Head | None:
        state, head, *_ = self.database.transact(
            lambda each: links.read_head(each, self.server, ring), writes=False
        )
        return head if state is SignatureState.SIGNED else None

    def _events(self, after: tuple[int, int]) -> Iterator[Any]:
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

    def __init__(
        self, head: Head, ring: "KeyRing", checkpoints: Sequence[Checkpoint], erasures: ErasureCheck
    ) -> None:
        self.head = head
        self._erasures = erasures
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

    def step(self, row: Any) -> None:
        expected = self.last.number + 1
        if row.link > expected:
            raise TrailFaultError(
                f"Event {expected} was removed or moved. The next one there is {named(row)}."
            )
        link = links.link_after(self.last, row)
        is_covered_by_head = row.link <= self.head.last.number
        is_changed = is_covered_by_head and link.hash != row.link_hash
        is_written_over = row.erased_digest is not None and not links.is_blank(row)
        if row.link < expected or is_changed or is_written_over:
            raise TrailFaultError(f"Event {named(row)} was changed or moved.")
        if row.link <= self.head.format_2_until:
            self._check_keyed_hash(row, is_covered_by_head)
        self._compare(link)
        self._note(row)
        self._erasures.note(row, named(row))
        self.last = link

    def _check_keyed_hash(self, row: Any, is_covered_by_head: bool) -> None:
        """Check a hash of format 2.

        Once the head covers the event, this matters only for a checkpoint of format 2.
        """
        state = links.check_format_2_link(self._keys, self.last, row)
        if is_covered_by_head and (state is SignatureState.KEY_UNKNOWN or row.erased_digest):
            self.findings.unchecked_from = self.findings.unchecked_from or row.link
        elif state is SignatureState.KEY_UNKNOWN:
            raise TrailFaultError(
                f"Event {named(row)} was changed, or chained with {_UNKNOWN_KEY} Add it to them."
            )
        elif state is SignatureState.CHANGED:
            raise TrailFaultError(f"Event {named(row)} was changed or moved.")

    def _compare(self, link: ChainLink) -> None:
        if link.number == self.head.last.number and link.hash != self.head.last.hash:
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
        findings.oldest = findings.oldest or iso_time(row.at)
        is_older = isinstance(row.at, float) and row.at < self.head.began_at - LATE_AFTER
        findings.late += is_older and row.hash is None
        if row.kind == EventKind.RESTORED:
            findings.restores.append(
                f"At {iso_time(row.at)} a restore was recorded: {reason_in(row)}."
            )
        elif row.kind == EventKind.BROKEN:
            findings.breaks[row.link] = f"Event {named(row)} says that {reason_in(row)}."

    def finish(self, newest_stored: int) -> None:
        last, newest = self.last.number, self.head.newest_number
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
        self._erasures.conclude(self.head.last_erasure, self._erased_until)
        if name := self._erasures.first_unexplained():
            raise TrailFaultError(
                f"Event {name} was changed: no signed erasure explains its blanks."
            )
        self.findings.until = newest
        self.findings.erased = self._erasures.by_retention
        broken = self.head.last_break
        is_kept = broken is not None and broken.link >= self.head.purged.number
        if broken and is_kept and max(self.findings.breaks, default=0) <= broken.link:
            told = f"At {iso_time(broken.at)} a server found that {broken.reason}."
            self.findings.breaks[broken.link + 1] = told


def named(row: Any) -> str:
    return f"{row.link} ({row.kind}, record {row.record}, {iso_time(row.at)})"


def reason_in(row: Any) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return str(json.loads(row.details)["result"])
    return "something was wrong"
