"""Adding a server's events to its chain, and signing the chain's head. `links.py` has the format.

Events are chained in batches, on a separate thread. So writes do not compete for the head's row,
and never wait for more than one batch.
"""

import contextlib
import json
import logging
import math
import secrets
import threading
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcptoolforge._secrets.keys import find_keys, place_of_keys
from mcptoolforge._store import events, links, restores
from mcptoolforge._store.database import Database
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.links import SELECT_EVENTS, Break, ChainLink, Head, SignatureState
from mcptoolforge._store.transactions import Transaction, now_in
from mcptoolforge._store.witness import SeenLink
from mcptoolforge.errors import ConfigurationError, StoreError

if TYPE_CHECKING:
    from mcptoolforge._secrets.signatures import KeyRing

logger = logging.getLogger("mcptoolforge")

BATCH = 250
# A server chains its events at once. So if a new chain finds events that are older than this, they
# were stored with no key, or an earlier chain was removed.
LATE_AFTER = 60.0
_EVERY = 0.4
# While this process writes nothing, it checks the store only once in this many rounds.
_IDLE_TICKS = 10
# For this many seconds, a replica that lacks the chain's key waits for others to chain its events.
_WAIT_FOR_KEY = 3600


class TrailChain:
    def __init__(self, database: Database, server: str) -> None:
        self._database = database
        self._server = server
        self._witness = database.witness
        self._keys: Sequence[str] = ()
        self._thread: threading.Thread | None = None

    @property
    def has_keys(self) -> bool:
        return bool(self._keys)

    @cached_property
    def ring(self) -> "KeyRing":
        from mcptoolforge._secrets.signatures import KeyRing

        return KeyRing(self._keys)

    def use_keys(self, keys: Sequence[str]) -> None:
        self._keys = keys

    def start(self) -> None:
        if self._thread:
            return
        try:
            self.use_keys(find_keys(self._database.location, may_create=True))
        except ConfigurationError as error:
            logger.error("The audit trail is not chained. %s", error)
        if self._keys:
            self._thread = threading.Thread(target=self._repeat, daemon=True)
            self._thread.start()

    def _repeat(self) -> None:
        writes_seen, idle = -1, 0
        while not self._database.closed.wait(_EVERY):
            idle += 1
            if self._database.writes != writes_seen or idle >= _IDLE_TICKS:
                writes_seen, idle = self._database.writes, 0
                self.catch_up()

    def catch_up(self, seconds: float = math.inf) -> None:
        """Chain the events that wait. No new batch begins after `seconds`."""
        if not self._keys:
            return
        deadline = time.monotonic() + seconds
        with contextlib.suppress(StoreError):
            while self._database.transact(self._has_work, writes=False):
                began = time.monotonic()
                seen, has_more = self._database.transact(self._extend)
                self._witness.link = seen or self._witness.link
                if not has_more or time.monotonic() > deadline:
                    break
                self._database.give_way(began)
        self._witness.save()

    def _has_work(self, transaction: Transaction) -> bool:
        """Whether events wait, or the head is not the one that this process saw last."""
        if self._unchained(transaction, 1):
            return True
        state, head, *_ = links.read_head(transaction, self._server, self.ring)
        seen = self._witness.link
        if seen is None or state is not SignatureState.SIGNED:
            return bool(seen) or state is not SignatureState.MISSING
        is_as_seen = (head.newest_number, head.last.hash) == (seen.number, seen.hash)
        return not is_as_seen or self._is_due_for_new_key(head)

    def _unchained(self, transaction: Transaction, most: int = BATCH) -> list[Any]:
        sql = f"{SELECT_EVENTS} WHERE server = ? AND link IS NULL ORDER BY number LIMIT {most:d}"
        return transaction.rows(sql, self._server)

    def links_after(self, transaction: Transaction, number: int, until: int) -> list[Any]:
        """The events of the next batch of links."""
        sql = (
            f"{SELECT_EVENTS} WHERE server = ? AND link > ? AND link <= ?"
            f" ORDER BY link, number LIMIT {BATCH}"
        )
        return transaction.rows(sql, self._server, number, until)

    def _extend(self, transaction: Transaction) -> tuple[SeenLink | None, bool]:
        """Chain one batch. Gives the newest link, and whether more events may wait."""
        head = self.locked_head(transaction)
        if head is None:
            return None, False
        if self._is_due_for_new_key(head):
            head = self.hand_over(transaction, head)
        if head.last.number < head.format_2_until:
            extended = self._take_over_from_format_2(transaction, head)
            head, has_more = extended or head, extended is not None
        else:
            head, has_more = self.link_waiting(transaction, head)
        self.sign(transaction, head)
        return SeenLink(head.last.number, head.last.hash, now_in(transaction)), has_more

    def link_waiting(self, transaction: Transaction, head: Head) -> tuple[Head, bool]:
        """Link one batch. Gives the head, which must then be signed, and whether more may wait."""
        rows = [
            row._replace(link=number, hash=None)
            for number, row in enumerate(self._unchained(transaction), head.last.number + 1)
        ]
        return self._link(transaction, head, rows), len(rows) == BATCH

    def _link(self, transaction: Transaction, head: Head, rows: Sequence[Any]) -> Head:
        last, changes = head.last, []
        # All salts come from one call, since each call releases the GIL, which is slow under load.
        salts = secrets.token_hex(16 * len(rows))
        for position, row in enumerate(rows):
            salt = salts[32 * position : 32 * (position + 1)]
            last = links.link_after(last, row._replace(salt=salt, erased_digest=None))
            changes.append((last.number, last.hash, salt, row.hash, row.number))
        if changes:
            transaction.change_each(
                "UPDATE mcptoolforge_events SET link = ?, link_hash = ?, salt = ?, hash = ?,"
                " erased_digest = NULL WHERE number = ?",
                changes,
            )
        return head._replace(last=last)

    def _take_over_from_format_2(self, transaction: Transaction, head: Head) -> Head | None:
        """Check a batch of links that format 2 made, and link them anew.

        Returns None while a key for them is missing.
        """
        rows = self.links_after(transaction, head.last.number, head.format_2_until)
        rows = [row for row in rows if isinstance(row.link, int)]
        if not rows:
            head = self.record_break(transaction, head, "the last events of format 2 were removed")
            return head._replace(last=head.last._replace(number=head.format_2_until))
        previous, states = head.last, set()
        for row in rows:
            states.add(links.check_format_2_link(self._keys, previous, row))
            previous = ChainLink(row.link, "", row.hash)
        if SignatureState.KEY_UNKNOWN in states and self._waits_for_key(transaction):
            return None
        if states != {SignatureState.SIGNED}:
            reason = f"an event of format 2, from {rows[0].link} to {rows[-1].link}, did not verify"
            head = self.record_break(transaction, head, reason)
        return self._link(transaction, head, rows)

    def locked_head(self, transaction: Transaction) -> Head | None:
        """The head, for a transaction that will sign it. None while this process lacks its key.

        Any fault in the head is recorded first, since a new signature would hide the fault.
        """
        transaction.lock(f"chain {self._server}")
        state, head, *_ = links.read_head(transaction, self._server, self.ring)
        if state is SignatureState.KEY_UNKNOWN and self._waits_for_key(transaction):
            return None
        if not (state is SignatureState.SIGNED and head.public_key):
            key, now = self.ring.first.public, now_in(transaction)
            head = head._replace(public_key=key, began_at=now, limits=links.RetentionLimits())
            if state in (SignatureState.MISSING, SignatureState.SIGNED):
                return self._first_head(transaction, head)
            head = self._after_stored_links(transaction, head)
            reason = "the chain's head was changed, or its key was lost"
            return self.record_break(transaction, head, reason)
        seen = self._witness.link
        if seen and not self._has_link(transaction, head, seen):
            self._record_loss(transaction, head, seen)
        return head

    def _first_head(self, transaction: Transaction, head: Head) -> Head:
        """There is no head: the chain is new, or is of format 2, or its head was removed."""
        moved_on = self._after_stored_links(transaction, head)
        if moved_on != head:
            return self.record_break(transaction, moved_on, "the chain's head was removed")
        oldest = min(
            (row.at for row in self._unchained(transaction) if isinstance(row.at, float)),
            default=math.inf,
        )
        seen = self._witness.link
        if seen and seen.number and oldest <= seen.at:
            return self.record_break(transaction, head, "the chain was removed from its events")
        if seen and seen.number:
            self._record_loss(transaction, head, seen)
        elif oldest < head.began_at - LATE_AFTER:
            logger.warning(
                "The audit trail has old events with no chain: they were stored with no key, "
                "or their chain was removed. They are chained now, and `audit --verify` says so."
            )
        return head

    def _after_stored_links(self, transaction: Transaction, head: Head) -> Head:
        """Go on from the newest link that is stored, so that no number is used twice."""
        sql = (
            "SELECT link, link_hash FROM mcptoolforge_events WHERE server = ? AND link > ?"
            f" AND link < {2**62} ORDER BY link DESC LIMIT 1"
        )
        for row in transaction.rows(sql, self._server, head.newest_number):
            last = ChainLink(int(row.link), str(row.link_hash or ""))
            return head._replace(last=last, last_erasure=self._last_erasure(transaction))
        return head

    def _last_erasure(self, transaction: Transaction) -> int:
        sql = (
            "SELECT max(link) AS link FROM mcptoolforge_events WHERE server = ? AND kind = ?"
            f" AND link < {2**62}"
        )
        return int(transaction.rows(sql, self._server, EventKind.ERASED.value)[0].link or 0)

    def _has_link(self, transaction: Transaction, head: Head, seen: SeenLink) -> bool:
        if seen.number >= head.last.number:
            return (seen.number, seen.hash) == (head.last.number, head.last.hash)
        if seen.number <= head.purged.number:
            return True
        sql = "SELECT 1 FROM mcptoolforge_events WHERE server = ? AND link = ? AND link_hash = ?"
        return bool(transaction.rows(sql, self._server, seen.number, seen.hash))

    def _record_loss(self, transaction: Transaction, head: Head, seen: SeenLink) -> None:
        """Record a restore: the chain verifies, but lacks a link that this process has seen."""
        is_reported = head.last_break is not None and head.last_break.at > seen.at
        if not is_reported:
            evidence = f"event {seen.number} of the chain is missing"
            restores.record_unless_known(transaction, self._server, seen.at, evidence)

    def _waits_for_key(self, transaction: Transaction) -> bool:
        """False once an event has waited so long that the key must count as lost."""
        if self._database.is_for_command:
            return True
        too_old = now_in(transaction) - _WAIT_FOR_KEY
        if any(row.at < too_old for row in self._unchained(transaction, 1)):
            return False
        self._database.tell_operator(
            "The audit trail is chained with a key that this process lacks, so its events wait. "
            f"Give every process the same keys, in {place_of_keys(self._database.location)}."
        )
        return True

    def record_break(self, transaction: Transaction, head: Head, reason: str) -> Head:
        logger.error("The audit trail's chain is broken: %s.", reason)
        event = events.of_store(EventKind.BROKEN, "chain", "server", reason, "chain broken")
        events.append(transaction, self._server, event)
        return head._replace(last_break=Break(reason, now_in(transaction), head.newest_number))

    def _is_due_for_new_key(self, head: Head) -> bool:
        """A former key is never used again, since replicas differ during a change of keys."""
        return self.ring.first.public not in (head.public_key, *head.former_keys)

    def hand_over(self, transaction: Transaction, head: Head) -> Head:
        """Move the chain to the first key. The old key signs for the new one, in an event."""
        old, new = self.ring.by_public_key[head.public_key], self.ring.first
        if old is new:
            return head
        statement = json.dumps(["hand over", self._server, *head.last[:2], old.public, new.public])
        event = events.of_store(EventKind.KEY_CHANGED, "key", "server", "a new key signs the chain")
        details = {**event.details, "statement": statement, "signature": old.sign(statement)}
        events.append(transaction, self._server, event._replace(details=details))
        return head._replace(public_key=new.public, former_keys=(*head.former_keys, old.public))

    def sign(self, transaction: Transaction, head: Head) -> None:
        """Sign and store a head. It must come from `locked_head` in the same transaction."""
        links.write_head(transaction, head, self.ring)

    def head_for_command(self, transaction: Transaction) -> Head:
        head = self.locked_head(transaction)
        if head is None:
            raise ConfigurationError(
                "The audit trail is chained with a key that is not among the keys here. Give this "
                f"command the server's keys, in {place_of_keys(self._database.location)}."
            )
        return head
