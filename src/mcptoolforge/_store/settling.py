"""Recording whether a write whose outcome was not known took effect.

Settling never runs a tool's function, and never makes the old yes usable again.
"""

import contextlib
import enum
import json
from typing import Any, NamedTuple

from mcptoolforge._store import events, heartbeat, reservations
from mcptoolforge._store.database import Database, Tables, transactional
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.sealing import MissingKeyError, Sealer
from mcptoolforge._store.trail import Record, read_records
from mcptoolforge._store.transactions import Transaction

_HAS_DIED = f"(outcome IS NULL AND result IS NULL AND NOT {heartbeat.is_alive()})"
_IS_UNKNOWN = f"(outcome = 'unknown' OR {_HAS_DIED})"
_HAS_RESERVATIONS = "id IN (SELECT claim FROM mcptoolforge_holds WHERE until > :now)"
_HAS_FAILED = (
    f"(outcome = 'error' AND settled IS NULL AND (stage = 'ended' OR NOT {heartbeat.is_alive()}))"
)
# An SQL condition on a row of claims. A write that failed may have changed something too. Such a
# write needs settling if it keeps a key or a share of a budget, or if `reconcile` can find out what
# it did.
NEEDS_SETTLING = (
    f"({_IS_UNKNOWN} OR ({_HAS_FAILED} AND (recovery IS NOT NULL OR {_HAS_RESERVATIONS})))"
)
# An SQL condition on a row of claims: the write needs settling, runs, or can still get an answer.
IS_UNFINISHED = (
    f"({NEEDS_SETTLING} OR (stage IN ('running', 'replying', 'paused') AND {heartbeat.is_alive()}"
    " AND settled IS NULL) OR (stage = 'waiting' AND expires > :now))"
)


class Settlement(NamedTuple):
    happened: bool
    # A person's name, or RECONCILE.
    by: str
    # The result that a client gets from now on if it sends the call again.
    result: str
    note: str | None = None
    # The start of the result, for the trail.
    excerpt: str | None = None

    @property
    def outcome(self) -> str:
        return "ok" if self.happened else "error"


class Refusal(enum.Enum):
    NOT_FOUND = "there is no such write"
    ALIVE = "it is still running"
    KNOWN = "its outcome is known"


class Unsettled(NamedTuple):
    id: str
    # What the write's `reconcile` needs.
    recovery: dict[str, Any]
    tries: int


class Settling(Tables):
    def __init__(self, database: Database, server: str, sealer: Sealer) -> None:
        super().__init__(database, server)
        self._sealer = sealer

    @transactional(writes=False)
    def due(self, transaction: Transaction, only: str | None = None) -> list[Unsettled]:
        """The writes that `reconcile` is to be tried for."""
        of_one, values = ("AND id = ?", [self.server, only]) if only else ("", [self.server])
        rows = transaction.rows(
            "SELECT id, recovery, tries FROM mcptoolforge_claims WHERE recovery IS NOT NULL"
            f" AND server = ? {of_one} AND {NEEDS_SETTLING} AND coalesce(next_try, 0) <= :now"
            " ORDER BY coalesce(next_try, 0) LIMIT 1000",
            *values,
        )
        due = []
        for row in rows:
            with contextlib.suppress(MissingKeyError):  # A replica that has the key will try it.
                recovery = json.loads(str(self._sealer.open(row.recovery)))
                due.append(Unsettled(row.id, recovery, row.tries or 0))
        return due

    @transactional(writes=False)
    def unknown(self, transaction: Transaction, most: int) -> list[Record]:
        """The oldest writes that wait for a person to settle them."""
        rows = transaction.rows(
            "SELECT record FROM mcptoolforge_claims"
            f" WHERE server = ? AND {NEEDS_SETTLING} ORDER BY expires LIMIT {most:d}",
            self.server,
        )
        ids = [record for (record,) in rows]
        records = read_records(transaction, ids, self.server)
        return sorted((each for each in records if each.can_be_settled), key=lambda r: r.place)

    @transactional(writes=True)
    def take_turn(self, transaction: Transaction, write: Unsettled, pause: float) -> bool:
        """Reserve this attempt, and put the next one off by `pause`.

        False if another replica has reserved it.
        """
        return bool(
            transaction.change(
                "UPDATE mcptoolforge_claims SET tries = ?, next_try = :now + ?"
                " WHERE id = ? AND coalesce(tries, 0) = ? AND recovery IS NOT NULL",
                *(write.tries + 1, float(pause), write.id, write.tries),
            )
        )

    @transactional(writes=False)
    def look(
        self, transaction: Transaction, record_id: str
    ) -> tuple[Record | None, Refusal | None]:
        """The write, and why a person cannot settle it, if they cannot."""
        return self._look(transaction, record_id)

    def _look(
        self, transaction: Transaction, record_id: str
    ) -> tuple[Record | None, Refusal | None]:
        records = read_records(transaction, [record_id], self.server)
        if not records:  # Retention in release 0.2 kept an unsettled claim, but not its record.
            condition = f"id = ? AND server = ? AND {NEEDS_SETTLING}"
            sql = f"SELECT 1 FROM mcptoolforge_claims WHERE {condition}"
            is_open = transaction.rows(sql, record_id, self.server)
            return None, None if is_open else Refusal.NOT_FOUND
        record = records[-1]
        if record.outcome in ("running", "started"):
            return record, Refusal.ALIVE
        if not record.can_be_settled:
            return record, Refusal.KNOWN
        return record, None

    @transactional(writes=True)
    def settle_record(
        self, transaction: Transaction, record_id: str, settlement: Settlement
    ) -> Refusal | None:
        """Settle a write as a person says.

        A write that failed can be settled too, since it may have changed something.
        """
        record, refusal = self._look(transaction, record_id)
        if refusal:
            return refusal
        claim = record.claim if record and record.claim else record_id
        _lock_row(transaction, claim)
        refusal = self._look(transaction, record_id)[1]
        if refusal is None:
            self._settle(transaction, claim, record_id, settlement)
        return refusal

    @transactional(writes=True)
    def settle_claim(self, transaction: Transaction, claim: str, settlement: Settlement) -> None:
        """Settle a write as `reconcile` found, unless the run or a person has done so meanwhile."""
        _lock_row(transaction, claim)
        for row in transaction.rows(
            "SELECT record, outcome FROM mcptoolforge_claims"
            f" WHERE id = ? AND recovery IS NOT NULL AND {NEEDS_SETTLING}",
            claim,
        ):
            if settlement.happened:
                sealed = settlement._replace(result=str(self._sealer.seal(settlement.result)))
                self._settle(transaction, claim, row.record, sealed)
            elif row.outcome == "error":
                self._free_failed(transaction, claim, row.record, settlement)
            else:
                # A frozen process may still finish, so only a person's "no" frees what it reserved.
                self._store_result(transaction, claim, "unknown", settlement)
                self._record(transaction, row.record, settlement)

    def _settle(
        self, transaction: Transaction, claim: str, record: str, settlement: Settlement
    ) -> None:
        self._store_result(transaction, claim, settlement.outcome, settlement)
        if not settlement.happened:
            sql = "UPDATE mcptoolforge_claims SET warns_until = 0 WHERE id = ?"
            transaction.change(sql, claim)
            reservations.free(transaction, claim)
        self._record(transaction, record, settlement)

    def _free_failed(
        self, transaction: Transaction, claim: str, record: str, settlement: Settlement
    ) -> None:
        """Free what a failed write reserved, since it can no longer take effect.

        A client that sends the call again still gets the write's own error.
        """
        transaction.change("UPDATE mcptoolforge_claims SET recovery = NULL WHERE id = ?", claim)
        reservations.free(transaction, claim)
        self._record(transaction, record, settlement)

    def _store_result(
        self, transaction: Transaction, claim: str, outcome: str, settlement: Settlement
    ) -> None:
        transaction.change(
            "UPDATE mcptoolforge_claims SET outcome = ?, result = ?, settled = ?, reply = NULL,"
            " recovery = NULL WHERE id = ?",
            *(outcome, settlement.result, settlement.outcome, claim),
        )

    def _record(self, transaction: Transaction, record: str, settlement: Settlement) -> None:
        details: dict[str, Any] = {
            "settled": {"by": settlement.by, "note": settlement.note},
            "effect": None if settlement.happened else "not done",
        }
        # A write that failed and changed nothing keeps its error in the trail.
        if settlement.happened:
            details["result"] = settlement.excerpt
        event = TrailEvent(EventKind.SETTLED, record, settlement.outcome, details=details)
        events.append(transaction, self.server, event)


def _lock_row(transaction: Transaction, claim: str) -> None:
    """Lock the claim's row, since the run may be storing its outcome at this moment."""
    transaction.change("UPDATE mcptoolforge_claims SET tries = tries WHERE id = ?", claim)
