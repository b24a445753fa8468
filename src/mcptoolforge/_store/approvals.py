"""Requests for a person's yes that wait in the store, for a host that cannot ask."""

from collections.abc import Sequence
from typing import NamedTuple

from mcptoolforge._store import events
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.events import Kind, TrailEvent
from mcptoolforge._store.trail import read_records
from mcptoolforge._store.transactions import Transaction

MOST_WAITING = 100


class Approval(NamedTuple):
    id: str
    code: str
    server: str
    caller: str
    tool: str
    question: str
    status: str  # waiting, approved, declined or used
    expires: float
    # Shown before the question, and no part of what the yes is bound to.
    warning: str | None = None


class Approvals(Tables):
    """`waiting` and `decide` are for commands too, so they also take a store of format 1."""

    def _select(self, transaction: Transaction, condition: str, *values: object) -> list[Approval]:
        if self.database.format == 0:
            return []
        columns = Approval._fields[:-1] if self.database.format == 1 else Approval._fields
        rows = transaction.rows(
            f"SELECT {', '.join(columns)} FROM mcptoolforge_approvals"
            f" WHERE expires > :now AND {condition} ORDER BY expires",
            *values,
        )
        return [Approval(*row) for row in rows]

    @transactional(writes=False)
    def find(self, transaction: Transaction, bindings: Sequence[str]) -> Approval | None:
        marks = ", ".join("?" * len(bindings))
        return next(iter(self._select(transaction, f"binding IN ({marks})", *bindings)), None)

    @transactional(writes=True)
    def request(
        self, transaction: Transaction, bindings: Sequence[str], wanted: Approval, asked: TrailEvent
    ) -> Approval | None:
        """The approval that stands for this call, or None if too many wait.

        A new one gets the first of `bindings`. A changed question gets a new code, so that nobody
        approves a text that they did not read.
        """
        transaction.lock("approvals")
        for binding in bindings:
            for standing in self._select(transaction, "binding = ?", binding):
                if standing.question == wanted.question or standing.status in ("declined", "used"):
                    return standing
                transaction.change(
                    "UPDATE mcptoolforge_approvals SET code = ?, question = ?, warning = ?,"
                    " status = 'waiting' WHERE binding = ? AND status IN ('waiting', 'approved')",
                    wanted.code,
                    wanted.question,
                    wanted.warning,
                    binding,
                )
                events.append(transaction, self.server, asked._replace(record=standing.id))
                return wanted._replace(id=standing.id, expires=standing.expires)
        [(count,)] = transaction.rows(
            "SELECT count(*) FROM mcptoolforge_approvals"
            " WHERE server = ? AND status = 'waiting' AND expires > :now",
            self.server,
        )
        if count >= MOST_WAITING:
            return None
        transaction.change(
            "DELETE FROM mcptoolforge_approvals WHERE binding = ? OR code = ? AND expires <= :now",
            bindings[0],
            wanted.code,
        )
        transaction.change(
            f"INSERT INTO mcptoolforge_approvals (binding, {', '.join(Approval._fields)})"
            f" VALUES (?{', ?' * len(wanted)})",
            bindings[0],
            *wanted,
        )
        events.append(transaction, self.server, asked)
        return wanted

    @transactional(writes=False)
    def waiting(self, transaction: Transaction) -> list[Approval]:
        """What waits for a person, for every server in this store."""
        return self._select(transaction, "status = 'waiting'")

    @transactional(writes=False)
    def unexpired(self, transaction: Transaction) -> list[Approval]:
        """What waits and what has been answered, for every server in this store."""
        return self._select(transaction, "TRUE")

    @transactional(writes=True)
    def decide(self, transaction: Transaction, code: str, approved: bool) -> bool:
        """Record a person's answer. False if that code no longer waits."""
        transaction.lock("approvals")
        for approval in self._select(transaction, "code = ? AND status = 'waiting'", code):
            sql = "UPDATE mcptoolforge_approvals SET status = ? WHERE code = ?"
            transaction.change(sql, "approved" if approved else "declined", code)
            if not approved:  # The call may never be made again to record it.
                self._record_decline(transaction, approval)
            elif self.database.format > 1:
                event = TrailEvent(Kind.DECIDED, approval.id, "approved")
                events.append(transaction, approval.server, event)
            return True
        return False

    def _record_decline(self, transaction: Transaction, approval: Approval) -> None:
        if self.database.format == 1:
            transaction.change(
                "UPDATE mcptoolforge_audit SET decision = 'declined', outcome = 'not run'"
                " WHERE decision = 'not asked' AND id = ?",
                approval.id,
            )
            return
        records = read_records(transaction, self.database.format, [approval.id], approval.server)
        arguments = records[-1].arguments if records else "{}"
        about = approval.caller, approval.tool, arguments, approval.question
        event = TrailEvent(Kind.DECIDED, approval.id, "not run", *about, "declined")
        events.append(transaction, approval.server, event)
