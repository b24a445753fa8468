"""Deleting what has expired: in small batches, on a thread that no caller waits for."""

import contextlib
import threading
import time
from collections.abc import Callable

from mcptoolforge._store import chain, reservations
from mcptoolforge._store.chain import TrailChain
from mcptoolforge._store.database import Database
from mcptoolforge._store.transactions import Transaction
from mcptoolforge.errors import StoreError

# How long after its confirmation expires a result can still be fetched by a resend.
KEPT_AFTER_EXPIRY = 86_400.0
_HISTORY_DAYS = 30
_BATCH = 1000
_EVERY = 600.0


class Purge:
    def __init__(
        self,
        database: Database,
        server: str,
        audit_days: float | None,
        chain: TrailChain,
    ) -> None:
        # Ends the requests whose time is up. A server with writes sets it.
        self.end_lapsed_requests: Callable[[], None] = lambda: None
        self._chain = chain
        self._database = database
        self._server = server
        self._audit_days = audit_days
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Purge now, and again from time to time, until the store is closed."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._repeat, daemon=True)
            self._thread.start()

    def _repeat(self) -> None:
        while not self._database.closed.is_set():
            with contextlib.suppress(StoreError):
                self.run()
            self._database.closed.wait(_EVERY)

    def run(self) -> None:
        self.end_lapsed_requests()
        batches: list[Callable[[Transaction], int]] = [
            self._claims,
            self._approvals,
            self._records,
            self._holds,
            self._grants,
        ]
        if self._audit_days is not None:
            self._chain.catch_up()
            batches += [self._audit_records, self._events]
        for batch in batches:
            while True:
                began = time.monotonic()
                if self._database.transact(batch) < min(_BATCH, chain.BATCH):
                    break
                # Pause between batches, so that calls in any process have the store most of the
                # time.
                self._database.closed.wait(max(2 * (time.monotonic() - began), 0.01))

    def _claims(self, transaction: Transaction) -> int:
        transaction.lock("purge")
        has_known_outcome = "result IS NOT NULL AND (outcome IS NULL OR outcome <> 'unknown')"
        [(count, latest)] = transaction.rows(
            "SELECT count(*), max(expires) FROM (SELECT expires FROM mcptoolforge_claims"
            f" WHERE {has_known_outcome} AND expires < ? ORDER BY expires LIMIT {_BATCH}) oldest",
            _now(transaction) - KEPT_AFTER_EXPIRY,
        )
        if count:
            # The mark refuses these confirmations from now on, even if the clock is set back.
            sql = "UPDATE mcptoolforge_meta SET purged_until = ? WHERE purged_until < ?"
            transaction.change(sql, latest, latest)
            _delete(transaction, "claims", "id", f"{has_known_outcome} AND expires <= ?", latest)
        return int(count)

    def _approvals(self, transaction: Transaction) -> int:
        """They are the inbox's history, and hold what the trail does, so they never outlast it."""
        days = min(self._audit_days or _HISTORY_DAYS, _HISTORY_DAYS)
        before = _now(transaction) - days * 86_400
        condition = "server = ? AND expires <= :now AND coalesce(ended, asked) <= ?"
        return _delete(transaction, "approvals", "binding", condition, self._server, before)

    def _records(self, transaction: Transaction) -> int:
        """Delete expired records, since an expired task may hold secrets."""
        # Both queries check the time, since another process may renew a record between them.
        return transaction.change(
            "DELETE FROM mcptoolforge_records WHERE expires <= :now AND (server, kind, id) IN"
            " (SELECT server, kind, id FROM mcptoolforge_records"
            f" WHERE server = ? AND expires <= :now LIMIT {_BATCH})",
            self._server,
        )

    def _audit_records(self, transaction: Transaction) -> int:
        return _delete(transaction, "audit", "id", *self._past_retention(transaction))

    def _events(self, transaction: Transaction) -> int:
        return self._chain.purge(transaction, self._past_retention(transaction)[-1])

    def _holds(self, transaction: Transaction) -> int:
        return reservations.release_lapsed(transaction, _now(transaction))

    def _grants(self, transaction: Transaction) -> int:
        return _delete(transaction, "grants", "id", "(calls_left = 0 OR expires <= :now)")

    def _past_retention(self, transaction: Transaction) -> tuple[str, str, float]:
        assert self._audit_days is not None
        return "server = ? AND at < ?", self._server, _now(transaction) - self._audit_days * 86_400


def _now(transaction: Transaction) -> float:
    """As a value, since PostgreSQL uses no index for a comparison with its running clock."""
    return float(transaction.rows("SELECT :now")[0][0])


def _delete(transaction: Transaction, table: str, key: str, condition: str, *values: object) -> int:
    return transaction.change(
        f"DELETE FROM mcptoolforge_{table} WHERE {key} IN"
        f" (SELECT {key} FROM mcptoolforge_{table} WHERE {condition} LIMIT {_BATCH})",
        *values,
    )
