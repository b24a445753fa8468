"""Recording whether a write whose outcome was not known took effect.

It never runs a body, and never makes the old yes usable again.
"""

import enum
import json
from typing import Any, NamedTuple

from mcptoolforge._store import events, heartbeat, requests, reservations
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.trail import RECONCILE, Record, read_records
from mcptoolforge._store.transactions import Transaction


def _is_unknown() -> str:
    return f"(outcome = 'unknown' OR (outcome IS NULL AND NOT {heartbeat.is_alive()}))"


class Settlement(NamedTuple):
    happened: bool
    # A person's name, or RECONCILE.
    by: str
    # What a resend gets from now on.
    result: str
    note: str | None = None
    # The start of the result, for the trail.
    excerpt: str | None = None


class Refusal(enum.Enum):
    NOT_FOUND = "there is no such write"
    ALIVE = "it is still running"
    KNOWN = "its outcome is known"
    FORMAT_1 = "its store is of format 1. A server of this version upgrades that at its next write"


class Unsettled(NamedTuple):
    id: str
    # What its tool's `reconcile` needs.
    recovery: dict[str, Any]
    tries: int


class Settling(Tables):
    @transactional(writes=False)
    def due(self, transaction: Transaction, only: str | None = None) -> list[Unsettled]:
        """The unknown writes that `reconcile` is to be tried for."""
        of_one, values = ("AND id = ?", [self.server, only]) if only else ("", [self.server])
        rows = transaction.rows(
            "SELECT id, recovery, tries FROM mcptoolforge_claims WHERE recovery IS NOT NULL"
            f" AND server = ? {of_one} AND {_is_unknown()} AND coalesce(next_try, 0) <= :now"
            " ORDER BY coalesce(next_try, 0) LIMIT 1000",
            *values,
        )
        return [Unsettled(id, json.loads(recovery), tries or 0) for id, recovery, tries in rows]

    @transactional(writes=False)
    def unknown(self, transaction: Transaction, most: int) -> list[Record]:
        """The oldest writes that wait for a person's word."""
        if self.database.format < 2:
            return []
        rows = transaction.rows(
            "SELECT record FROM mcptoolforge_claims"
            f" WHERE server = ? AND {_is_unknown()} ORDER BY expires LIMIT {most:d}",
            self.server,
        )
        ids = [record for (record,) in rows]
        records = read_records(transaction, ids, self.server)
        return sorted((each for each in records if each.can_be_settled), key=lambda r: r.place)

    @transactional(writes=True)
    def take_turn(self, transaction: Transaction, write: Unsettled, pause: float) -> bool:
        """False if another replica has this try. The next one is due after `pause`."""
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
        format = self.database.format
        records = read_records(transaction, [record_id], self.server) if format else []
        if not records:  # An unsettled claim is kept after retention has removed its record.
            sql = (
                f"SELECT 1 FROM mcptoolforge_claims WHERE id = ? AND server = ? AND {_is_unknown()}"
            )
            is_open = format > 1 and transaction.rows(sql, record_id, self.server)
            return None, None if is_open else Refusal.NOT_FOUND
        record = records[-1]
        if record.outcome in ("running", "started"):
            return record, Refusal.ALIVE
        if not record.can_be_settled:
            return record, Refusal.KNOWN
        return record, Refusal.FORMAT_1 if format == 1 else None

    @transactional(writes=True)
    def settle_record(
        self, transaction: Transaction, record_id: str, settlement: Settlement
    ) -> Refusal | None:
        """Settle a write as a person says.

        That may also close an error, which can have changed something.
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
        for (record,) in transaction.rows(
            "SELECT record FROM mcptoolforge_claims"
            f" WHERE id = ? AND recovery IS NOT NULL AND {_is_unknown()}",
            claim,
        ):
            self._settle(transaction, claim, record, settlement)

    def _settle(
        self, transaction: Transaction, claim: str, record: str, settlement: Settlement
    ) -> None:
        outcome = "ok" if settlement.happened else "error"
        # A frozen process may still finish. So only a person's "no" frees what the claim holds.
        stays_open = not settlement.happened and settlement.by == RECONCILE
        transaction.change(
            "UPDATE mcptoolforge_claims SET outcome = ?, result = ?, settled = ?, reply = NULL,"
            " recovery = NULL, fingerprint = CASE WHEN ? = 1 THEN fingerprint END WHERE id = ?",
            "unknown" if stays_open else outcome,
            settlement.result,
            outcome,
            int(settlement.happened or stays_open),
            claim,
        )
        if not (settlement.happened or stays_open):
            reservations.free(transaction, claim)
            # Otherwise an equal call would be answered as a repeat of this write.
            requests.retire(transaction, "id = ?", claim)
        details = {
            "settled": {"by": settlement.by, "note": settlement.note},
            "effect": None if settlement.happened else "not done",
            "result": settlement.excerpt,
        }
        event = TrailEvent(EventKind.SETTLED, record, outcome, details=details)
        events.append(transaction, self.server, event)


def _lock_row(transaction: Transaction, claim: str) -> None:
    """The run may be storing its end just now."""
    transaction.change("UPDATE mcptoolforge_claims SET tries = tries WHERE id = ?", claim)
