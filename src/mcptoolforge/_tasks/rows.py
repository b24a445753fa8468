"""Tasks in the store. A task that is due has a second, small record, so that it is found fast."""

import json
from collections.abc import Callable

from mcptoolforge._store.database import transactional
from mcptoolforge._store.records import Document, Records
from mcptoolforge._store.transactions import Transaction
from mcptoolforge._tasks.record import has_ended, is_due

_TASK, _DUE, _EXECUTOR, _CALL = "task", "task due", "task executor", "task request"
_ALIVE = (
    "SELECT id, body FROM mcptoolforge_records WHERE server = ? AND kind = ? AND expires > :now"
)


class TaskRows(Records):
    @transactional(writes=False)
    def find(self, transaction: Transaction, task_id: str) -> Document | None:
        return self._read(transaction, _TASK, task_id)

    @transactional(writes=False)
    def call_of(self, transaction: Transaction, task_id: str) -> Document | None:
        return self._read(transaction, _CALL, task_id)

    @transactional(writes=True)
    def create(
        self,
        transaction: Transaction,
        task: Document,
        call: Document,
        most_due: int,
    ) -> Document | None:
        """Store the task, or return the existing one with its id. None if too many are due."""
        task_id = task["id"]
        transaction.lock(f"{_TASK} {task_id}")
        if found := self._read(transaction, _TASK, task_id):
            return found
        if self._count(transaction, _DUE) >= most_due:
            return None
        self.put(transaction, task, call)
        return task

    @transactional(writes=True)
    def edit(
        self, transaction: Transaction, task_id: str, change: Callable[[Document], object]
    ) -> Document | None:
        return self.change(transaction, task_id, change)

    # The next methods are steps of a larger transaction.

    def put(self, transaction: Transaction, task: Document, call: Document) -> None:
        self._add(transaction, _TASK, task["id"], task, task["ttl"])
        self._add(transaction, _CALL, task["id"], call, task["ttl"])
        self._mark(transaction, task["id"], task)

    def change(
        self,
        transaction: Transaction,
        task_id: str,
        change: Callable[[Document], object],
        seconds: float | None = None,
        call: Document | None = None,
    ) -> Document | None:
        """Change a task. `seconds` sets how long it lasts from now; `call` replaces its call."""

        def changed(task: Document) -> None:
            change(task)
            if seconds is not None:
                task["ttl"] = task["updated"] - task["created"] + seconds

        task = self._update(transaction, _TASK, task_id, changed)
        if task and call:
            self._remove(transaction, _CALL, task_id)
            self._add(transaction, _CALL, task_id, call, task["ttl"])
        if task and seconds is not None:
            self._extend(transaction, _TASK, task_id, seconds)
            self._extend(transaction, _CALL, task_id, seconds)
        self._mark(transaction, task_id, task)
        if task and has_ended(task):
            self._remove(transaction, _CALL, task_id)  # The stored call may hold secrets.
        return task

    def _mark(self, transaction: Transaction, task_id: str, task: Document | None) -> None:
        self._remove(transaction, _DUE, task_id)
        if task and is_due(task):
            due = {"pass": task["pass"], "not_before": task.get("not_before", 0)}
            seconds = task["created"] + task["ttl"] - task["updated"]
            self._add(transaction, _DUE, task_id, task["needs"] | due, seconds)

    # The next methods block, and are for threads that must go on while the loop is busy.

    def due(self) -> tuple[dict[str, Document], set[str]]:
        """Each task that is due, with its needs and its pass, and the executors that are alive."""

        def read(transaction: Transaction) -> tuple[dict[str, Document], set[str]]:
            rows = transaction.rows(_ALIVE + " ORDER BY expires", self.server, _DUE)
            alive = transaction.rows(_ALIVE, self.server, _EXECUTOR) if rows else []
            return {key: json.loads(body) for key, body in rows}, {key for key, _ in alive}

        return self.database.transact(read, writes=False)

    def report_alive(self, executor: str, seconds: float) -> None:
        def write(transaction: Transaction) -> None:
            self._remove(transaction, _EXECUTOR, executor)
            self._add(transaction, _EXECUTOR, executor, {}, seconds)

        self.database.transact(write)
