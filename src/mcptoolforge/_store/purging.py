"""Deleting what has expired: in small batches, on a thread that no caller waits for."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from mcptoolforge._store import accounts, chain, logins, reservations
from mcptoolforge._store.chain import TrailChain
from mcptoolforge._store.database import Database
from mcptoolforge._store.retention import DAY, IS_FINISHED_IN_FORMAT_1, Retention, about_held_back
from mcptoolforge._store.sealing import Sealer
from mcptoolforge._store.settling import NEEDS_SETTLING
from mcptoolforge._store.transactions import Transaction, now_in
from mcptoolforge.errors import StoreError

logger = logging.getLogger("mcptoolforge")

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
        retention: Retention,
        chain: TrailChain,
        sealer: Sealer,
    ) -> None:
        # Ends the requests whose time is up. A server with writes sets it.
        self.end_lapsed_requests: Callable[[], None] = lambda: None
        self._chain = chain
        self._sealer = sealer
        self._database = database
        self._server = server
        self._retention = retention
        self._thread: threading.Thread | None = None
        self._reported_record: str | None = None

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
        limits = self._retention.limits_to_apply()
        batches: list[Callable[[Transaction], int]] = [
            self._claims,
            self._seal_old_recoveries,
            partial(self._approvals, days=min(limits.days or _HISTORY_DAYS, _HISTORY_DAYS)),
            partial(logins.end_expired, server=self._server, most=_BATCH),
            partial(accounts.disconnect_unused, server=self._server, most=_BATCH),
            self._records,
            self._holds,
            self._grants,
            self._exposures,
            self._mentions,
        ]
        if limits.days or limits.read_days:
            self._chain.catch_up()
        if limits.days:
            batches.append(partial(self._audit_records, days=limits.days))
            batches.append(self._retention.remove_old_events)
        if limits.read_days:
            batches.append(self._retention.erase_old_reads)
        for batch in batches:
            while True:
                began = time.monotonic()
                if self._database.transact(batch) < min(_BATCH, chain.BATCH):
                    break
                self._database.give_way(began)
        if limits.days:
            self._warn_if_held_back()

    def _warn_if_held_back(self) -> None:
        """One forgotten write would otherwise keep the whole trail past its limit, unnoticed."""
        held = self._database.transact(self._retention.held_back_by, writes=False)
        if held and held[0] != self._reported_record:
            self._reported_record = held[0]
            logger.warning("%s", about_held_back(held))

    def _claims(self, transaction: Transaction) -> int:
        transaction.lock("purge")
        is_closed = f"result IS NOT NULL AND {NEEDS_SETTLING} IS NOT TRUE"
        [(count, latest)] = transaction.rows(
            "SELECT count(*), max(expires) FROM (SELECT expires FROM mcptoolforge_claims"
            f" WHERE {is_closed} AND expires < ? ORDER BY expires LIMIT {_BATCH}) oldest",
            now_in(transaction) - KEPT_AFTER_EXPIRY,
        )
        if count:
            # `purged_until` refuses these confirmations from now on, even if the clock is set back.
            sql = "UPDATE mcptoolforge_meta SET purged_until = ? WHERE purged_until < ?"
            transaction.change(sql, latest, latest)
            _delete(transaction, "claims", "id", f"{is_closed} AND expires <= ?", latest)
        return int(count)

    def _seal_old_recoveries(self, transaction: Transaction) -> int:
        """Encrypt the arguments for `reconcile`, which format 2 stored unencrypted."""
        rows = transaction.rows(
            "SELECT id, recovery FROM mcptoolforge_claims WHERE recovery IS NOT NULL"
            f" AND server = ? AND substr(recovery, 1, 1) = ? LIMIT {_BATCH}",
            *(self._server, "{"),
        )
        sql = "UPDATE mcptoolforge_claims SET recovery = ? WHERE id = ? AND recovery = ?"
        for row in rows:
            transaction.change(sql, self._sealer.seal(row.recovery), row.id, row.recovery)
        return len(rows)

    def _approvals(self, transaction: Transaction, days: float) -> int:
        """Delete old requests.

        They hold the same values as the trail, so they must not outlast it.
        """
        before = now_in(transaction) - days * DAY
        condition = "server = ? AND expires <= :now AND coalesce(ended, asked) <= ?"
        return _delete(transaction, "approvals", "binding", condition, self._server, before)

    def _records(self, transaction: Transaction) -> int:
        """Delete expired records, since an expired task may hold secrets."""
        # Both queries check the time, since another process may renew a record between them.
        return transaction.change(
            "DELETE FROM mcptoolforge_records WHERE expires <= :now AND (server, kind, id) IN"
            " (SELECT server, kind, id FROM mcptoolforge_records"
            f" WHERE server = ? AND kind NOT IN (?, ?) AND expires <= :now LIMIT {_BATCH})",
            self._server,
            # The end of a login or an account is recorded, so other batches remove those.
            *(logins.LOGIN_SESSION, accounts.UPSTREAM_ACCOUNT),
        )

    def _audit_records(self, transaction: Transaction, days: float) -> int:
        before = now_in(transaction) - days * DAY
        condition = f"server = ? AND at < ? AND {IS_FINISHED_IN_FORMAT_1}"
        return _delete(transaction, "audit", "id", condition, self._server, before)

    def _holds(self, transaction: Transaction) -> int:
        return reservations.release_lapsed(transaction, now_in(transaction))

    def _grants(self, transaction: Transaction) -> int:
        return _delete(transaction, "grants", "id", "(calls_left = 0 OR expires <= :now)")

    def _exposures(self, transaction: Transaction) -> int:
        return _delete(transaction, "exposures", "reader", "until <= ?", now_in(transaction))

    def _mentions(self, transaction: Transaction) -> int:
        now = now_in(transaction)
        return transaction.change(
            "DELETE FROM mcptoolforge_mentions WHERE until <= ? AND (reader, hash, kind) IN"
            " (SELECT reader, hash, kind FROM mcptoolforge_mentions"
            f" WHERE until <= ? LIMIT {_BATCH})",
            *(now, now),
        )


def _delete(transaction: Transaction, table: str, key: str, condition: str, *values: object) -> int:
    return transaction.change(
        f"DELETE FROM mcptoolforge_{table} WHERE {key} IN"
        f" (SELECT {key} FROM mcptoolforge_{table} WHERE {condition} LIMIT {_BATCH})",
        *values,
    )
