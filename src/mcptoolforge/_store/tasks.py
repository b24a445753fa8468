"""Tasks as records. One that is due to run has a second, small record, so that it is found fast."""

import json
import time
from collections.abc import Callable

from mcptoolforge._store.database import transactional
from mcptoolforge._store.records import Document, Records
from mcptoolforge._store.transactions import Transaction

_TASK, _DUE, _EXECUTOR, _REQUEST = "task", "task due", "task executor", "task request"
_ALIVE = (
    "SELECT id, body FROM mcptoolforge_records WHERE server = ? AND kind = ? AND expires > :now"
)
_WAITS = "It waits for approval, and will run by itself if it is approved."


def is_due(task: Document) -> bool:
    return task["status"] == "working" and not task.get("is_held")


def become(task: Document, status: str, **fields: object) -> None:
    task.update({"status": status, "updated": time.time(), "message": None, **fields})


def end(task: Document, status: str, **fields: object) -> None:
    become(task, status, **fields)
    for name in ("call", "journal", "asking", "answers"):  # They may hold secrets.
        task.pop(name, None)


def hold(task: Document) -> None:
    """Make the task wait for approval. The pass that is under way is abandoned."""
    become(task, "working", is_held=True, message=_WAITS, starts=0, body=None)
    task["pass"] += 1


def release(task: Document, expires: float) -> None:
    """Let the task run. Its write may be claimed until `expires`."""
    become(task, "working", is_held=False)
    task["journal"]["expires"] = expires


def close(task: Document, text: str, status: str) -> None:
    """End the task, since its request has ended with no write."""
    if status == "withdrawn":
        end(task, "cancelled", message=text)
    else:
        content = [{"type": "text", "text": text}]
        result = {"content": content, "isError": True, "resultType": "complete"}
        end(task, "completed", result=result)


class TaskRecords(Records):
    @transactional(writes=False)
    def find(self, transaction: Transaction, task_id: str) -> Document | None:
        return self._read(transaction, _TASK, task_id)

    @transactional(writes=False)
    def request_of(self, transaction: Transaction, task_id: str) -> Document | None:
        return self._read(transaction, _REQUEST, task_id)

    @transactional(writes=True)
    def create(
        self,
        transaction: Transaction,
        task: Document,
        request: Document,
        seconds: float,
        most_due: int,
    ) -> Document | None:
        """The task that stands under this id, or None if too many are due."""
        task_id = task["id"]
        transaction.lock(f"{_TASK} {task_id}")
        if found := self._read(transaction, _TASK, task_id):
            return found
        if self._count(transaction, _DUE) >= most_due:
            return None
        self._add(transaction, _TASK, task_id, task, seconds)
        self._add(transaction, _REQUEST, task_id, request, seconds)
        self._mark(transaction, task_id, task)
        return task

    @transactional(writes=True)
    def edit(
        self, transaction: Transaction, task_id: str, change: Callable[[Document], object]
    ) -> Document | None:
        return self.change(transaction, task_id, change)

    # These are steps of a larger transaction.

    def put_held(
        self, transaction: Transaction, task: Document, request: Document, seconds: float
    ) -> None:
        """A new task, which is not due until it is released."""
        task = task | {"ttl": seconds, "is_held": True, "message": _WAITS}
        self._add(transaction, _TASK, task["id"], task, seconds)
        self._add(transaction, _REQUEST, task["id"], request, seconds)

    def change(
        self,
        transaction: Transaction,
        task_id: str,
        change: Callable[[Document], object],
        seconds: float | None = None,
        request: Document | None = None,
    ) -> Document | None:
        """With `seconds`, the task lasts that long from now. With `request`, it runs that."""

        def changed(task: Document) -> None:
            change(task)
            if seconds is not None:
                task["ttl"] = task["updated"] - task["created"] + seconds

        task = self._update(transaction, _TASK, task_id, changed)
        if task and request:
            self._remove(transaction, _REQUEST, task_id)
            self._add(transaction, _REQUEST, task_id, request, task["ttl"])
        if task and seconds is not None:
            self._extend(transaction, _TASK, task_id, seconds)
            self._extend(transaction, _REQUEST, task_id, seconds)
        self._mark(transaction, task_id, task)
        if task and task["status"] not in ("working", "input_required"):
            self._remove(transaction, _REQUEST, task_id)  # It may hold secrets.
        return task

    def _mark(self, transaction: Transaction, task_id: str, task: Document | None) -> None:
        self._remove(transaction, _DUE, task_id)
        if task and is_due(task):
            seconds = task["created"] + task["ttl"] - task["updated"]
            self._add(transaction, _DUE, task_id, task["needs"] | {"pass": task["pass"]}, seconds)

    # These block, and are for threads that must go on while the loop is busy.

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
