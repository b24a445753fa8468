"""Claims, approvals and the audit trail: the tables behind "at most once".

A claim is a row whose insertion permits one run of a body. Nothing frees it: it is deleted only
when it has a result and its confirmation can no longer be claimed.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from mcptoolforge._store.database import Database, Tables, Transaction, transactional
from mcptoolforge.errors import StoreError

HEARTBEAT = 1.0
# A run that is silent for this long has an unknown outcome.
LAPSE = 5.0
# How long after its confirmation expires a result can still be fetched by a resend.
KEPT_AFTER_EXPIRY = 86_400.0
MOST_WAITING = 100
_PURGE_EVERY = 600.0


class AuditEntry(NamedTuple):
    id: str
    caller: str
    tool: str
    arguments: str
    question: str | None
    decision: str
    outcome: str


class Claim(NamedTuple):
    result: str | None
    is_running: bool


class Approval(NamedTuple):
    id: str
    code: str
    server: str
    caller: str
    tool: str
    question: str
    status: str  # waiting, approved, declined or used
    expires: float


_APPROVALS = (
    f"SELECT {', '.join(Approval._fields)} FROM mcptoolforge_approvals WHERE expires > :now"
)

# In both directions, or a clock that is set back would keep a dead run alive.
_IS_ALIVE = "abs(:now - heartbeat) < ?"


class _ExpiredError(Exception):
    """Rolls back a claim that came too late."""


class Ledger(Tables):
    def __init__(self, database: Database, server: str, audit_days: float | None) -> None:
        super().__init__(database, server)
        self._audit_days = audit_days
        self._next_purge = 0.0
        # The claims that this process runs, each with the end that could not be stored yet.
        self._running: dict[str, Callable[[Transaction], None] | None] = {}
        self._heart: threading.Thread | None = None
        self._stopped = threading.Event()

    async def secret(self) -> str:
        if self._database.secret is None:
            await self.ping()
        return str(self._database.secret)

    @transactional(writes=False)
    def ping(self, transaction: Transaction) -> None:
        transaction.rows("SELECT format FROM mcptoolforge_meta")

    async def claim(
        self, entry: AuditEntry, expires: float, secret: str, result: str | None = None
    ) -> Literal["won", "taken", "expired"]:
        """Spend a confirmation: on a run, or with `result`, on a refusal."""
        try:
            if not await self._claim(entry, expires, secret, result):
                return "taken"
        except _ExpiredError:
            self._database.is_set_up = False  # If the store was emptied, it has a new secret.
            return "expired"
        if result is None:
            self._running[entry.id] = None
            if self._heart is None:
                # A thread, since an async body that blocks the loop is still alive.
                self._heart = threading.Thread(target=self._beat, daemon=True)
                self._heart.start()
        return "won"

    @transactional(writes=True)
    def _claim(
        self,
        transaction: Transaction,
        entry: AuditEntry,
        expires: float,
        secret: str,
        result: str | None,
    ) -> bool:
        if not transaction.change(
            "INSERT INTO mcptoolforge_claims VALUES (?, ?, :now, ?) ON CONFLICT DO NOTHING",
            entry.id,
            expires,
            result,
        ):
            return False
        # Checked after the insertion, so that it sees any purge that made room for it. The mark
        # holds when the clock is set back, and the secret when the store was emptied.
        if not transaction.rows(
            "SELECT 1 FROM mcptoolforge_meta WHERE :now < ? AND purged_until < ? AND secret = ?",
            expires,
            expires,
            secret,
        ):
            raise _ExpiredError
        self._write_audit(transaction, entry)
        if entry.decision == "approved":
            transaction.change(
                "UPDATE mcptoolforge_approvals SET status = 'used' WHERE id = ?", entry.id
            )
        return True

    @transactional(writes=False)
    def find_claim(self, transaction: Transaction, claim_id: str) -> Claim | None:
        sql = f"SELECT result, result IS NULL AND {_IS_ALIVE} FROM mcptoolforge_claims WHERE id = ?"
        return next(map(Claim._make, transaction.rows(sql, LAPSE, claim_id)), None)

    async def finish(self, claim_id: str, result: str, outcome: str) -> None:
        """Store how a run ended. If the store is down, the heartbeat keeps trying."""

        def end(transaction: Transaction) -> None:
            transaction.change(
                "UPDATE mcptoolforge_claims SET result = ? WHERE id = ?", result, claim_id
            )
            transaction.change(
                "UPDATE mcptoolforge_audit SET outcome = ? WHERE id = ?", outcome, claim_id
            )

        self._running[claim_id] = end
        await self._apply(end)
        self._running.pop(claim_id, None)

    @transactional(writes=True)
    def _apply(self, transaction: Transaction, work: Callable[[Transaction], None]) -> None:
        work(transaction)

    def _beat(self) -> None:
        def beat(transaction: Transaction) -> None:
            for claim_id, end in running:
                if end:
                    end(transaction)
                else:
                    transaction.change(
                        "UPDATE mcptoolforge_claims SET heartbeat = :now WHERE id = ?", claim_id
                    )

        while not self._stopped.wait(HEARTBEAT):
            if running := list(self._running.copy().items()):
                with contextlib.suppress(StoreError):
                    self._database.transact(beat)
                    for claim_id in (claim_id for claim_id, end in running if end):
                        self._running.pop(claim_id, None)

    def stop(self) -> None:
        self._stopped.set()

    @transactional(writes=True)
    def audit(self, transaction: Transaction, entry: AuditEntry) -> None:
        self._write_audit(transaction, entry)

    def _write_audit(self, transaction: Transaction, entry: AuditEntry) -> None:
        # One record for all rounds of a call. A resent round cannot rewrite a decision.
        transaction.change(
            "INSERT INTO mcptoolforge_audit VALUES (?, ?, :now, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET arguments = excluded.arguments,"
            " question = excluded.question, decision = excluded.decision, at = CASE"
            " excluded.outcome WHEN 'running' THEN excluded.at ELSE mcptoolforge_audit.at END,"
            " outcome = excluded.outcome WHERE mcptoolforge_audit.decision = 'not asked'",
            entry.id,
            self._server,
            *entry[1:],
        )
        if time.monotonic() > self._next_purge:
            self._next_purge = time.monotonic() + _PURGE_EVERY
            self._purge(transaction)

    @transactional(writes=True)
    def purge(self, transaction: Transaction) -> None:
        self._purge(transaction)

    def _purge(self, transaction: Transaction) -> None:
        transaction.lock("purge")
        [(latest,)] = transaction.rows(
            "SELECT max(expires) FROM mcptoolforge_claims"
            " WHERE result IS NOT NULL AND expires < :now - ?",
            KEPT_AFTER_EXPIRY,
        )
        if latest is not None:
            transaction.change(
                "UPDATE mcptoolforge_meta SET purged_until = ? WHERE purged_until < ?",
                latest,
                latest,
            )
            transaction.change(
                "DELETE FROM mcptoolforge_claims WHERE result IS NOT NULL AND expires <= ?", latest
            )
        if self._audit_days is not None:
            transaction.change(
                "DELETE FROM mcptoolforge_audit WHERE server = ? AND at < :now - ?",
                self._server,
                self._audit_days * 86_400.0,
            )

    @transactional(writes=False)
    def audit_trail(self, transaction: Transaction, limit: int) -> list[tuple[float, AuditEntry]]:
        """The newest records with their times, oldest first."""
        rows = transaction.rows(
            "SELECT at, a.id, caller, tool, arguments, question, decision,"
            f" CASE WHEN outcome = 'running' AND NOT {_IS_ALIVE} THEN 'unknown' ELSE outcome END"
            " FROM mcptoolforge_audit a LEFT JOIN mcptoolforge_claims c ON c.id = a.id"
            " WHERE server = ? ORDER BY at DESC LIMIT ?",
            LAPSE,
            self._server,
            limit,
        )
        return [(row[0], AuditEntry._make(row[1:])) for row in reversed(rows)]

    @transactional(writes=False)
    def find_approval(self, transaction: Transaction, binding: str) -> Approval | None:
        rows = transaction.rows(_APPROVALS + " AND binding = ?", binding)
        return next(map(Approval._make, rows), None)

    @transactional(writes=True)
    def request_approval(
        self, transaction: Transaction, binding: str, wanted: Approval
    ) -> Approval | None:
        """The approval that stands for this call, or None if too many wait.

        A changed question gets a new code, so that nobody approves a text they did not read.
        """
        transaction.lock("approvals")
        transaction.change("DELETE FROM mcptoolforge_approvals WHERE expires <= :now")
        transaction.change(
            "UPDATE mcptoolforge_approvals SET code = ?, question = ?, status = 'waiting'"
            " WHERE binding = ? AND question <> ? AND status IN ('waiting', 'approved')",
            wanted.code,
            wanted.question,
            binding,
            wanted.question,
        )
        transaction.change(
            "INSERT INTO mcptoolforge_approvals SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?"
            " WHERE (SELECT count(*) FROM mcptoolforge_approvals"
            " WHERE server = ? AND status = 'waiting') < ? ON CONFLICT DO NOTHING",
            binding,
            *wanted,
            self._server,
            MOST_WAITING,
        )
        rows = transaction.rows(_APPROVALS + " AND binding = ?", binding)
        return next(map(Approval._make, rows), None)

    @transactional(writes=False)
    def waiting(self, transaction: Transaction) -> list[Approval]:
        """What waits for a person, for every server in this store."""
        rows = transaction.rows(_APPROVALS + " AND status = 'waiting' ORDER BY expires")
        return list(map(Approval._make, rows))

    @transactional(writes=True)
    def decide(self, transaction: Transaction, code: str, approved: bool) -> bool:
        """Record a person's answer. False if that code no longer waits."""
        was_waiting = transaction.change(
            "UPDATE mcptoolforge_approvals SET status = ?"
            " WHERE code = ? AND status = 'waiting' AND expires > :now",
            "approved" if approved else "declined",
            code,
        )
        if was_waiting and not approved:  # The call may never be made again to record it.
            transaction.change(
                "UPDATE mcptoolforge_audit SET decision = 'declined', outcome = 'not run'"
                " WHERE decision = 'not asked'"
                " AND id IN (SELECT id FROM mcptoolforge_approvals WHERE code = ?)",
                code,
            )
        return bool(was_waiting)
