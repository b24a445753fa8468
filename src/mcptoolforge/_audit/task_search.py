"""Finding the ended tasks that hold some text. A client can fetch a result that no record shows."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from mcptoolforge._audit.feed import keys_of
from mcptoolforge._audit.searching import TextSearch
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.sealing import MissingKeyError
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import ERASED_CALLER, readable_caller
from mcptoolforge._store.transactions import Transaction
from mcptoolforge._tasks.record import has_ended

SELECT_TASKS = (
    "SELECT id, body, expires > :now AS is_kept FROM mcptoolforge_records"
    " WHERE server = ? AND kind = 'task'"
)
# A result can be large.
_PAGE = 20


def ended_tasks_holding(store: Store, search: TextSearch) -> list[str]:
    """Gives their ids. A task's call is deleted when it ends, so only its result is left."""
    found = []
    for row in _tasks(store):
        task = json.loads(row.body)
        if has_ended(task) and task["owner"] != ERASED_CALLER:
            try:
                if search.is_in(_values_of(store, task)):
                    found.append(row.id)
            except MissingKeyError:
                if row.is_kept:  # Otherwise no client can fetch it, and its key may be long gone.
                    raise
    return found


def _tasks(store: Store) -> Iterator[Any]:
    def page(after: str, transaction: Transaction) -> list[Any]:
        return transaction.rows(
            f"{SELECT_TASKS} AND id > ? ORDER BY id LIMIT {_PAGE}", store.server, after
        )

    after = ""
    while rows := store.database.transact(partial(page, after), writes=False):
        yield from rows
        after = rows[-1].id


def _values_of(store: Store, task: JSON) -> Iterator[Any]:
    """The protocol's own words are left out, since they are the same in every task."""
    yield from (readable_caller(task["owner"]), task.get("keys"))
    stored = task.get("result") or task.get("error") or {}
    if "sealed" in stored:
        keys_of(store)  # This raises if there is no key, where a sealer would make one.
    ending = store.sealer("task").open_document(stored)
    for block in ending.get("content", ()):
        yield [value for name, value in block.items() if name != "type"]
    yield [ending.get(name) for name in ("structuredContent", "_meta", "message", "data")]
