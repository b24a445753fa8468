"""Documents that expire, such as sessions and tasks, and messages between replicas."""

import json
from collections.abc import Callable
from typing import Any

from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.transactions import Transaction

Document = dict[str, Any]

_ONE = "server = ? AND kind = ? AND id = ?"
_MESSAGE_LIFE = 60.0


class Records(Tables):
    def _read(self, transaction: Transaction, kind: str, key: str) -> Document | None:
        sql = f"SELECT body FROM mcptoolforge_records WHERE {_ONE} AND expires > :now"
        rows = transaction.rows(sql, self.server, kind, key)
        return json.loads(rows[0].body) if rows else None

    @transactional(writes=False)
    def get(self, transaction: Transaction, kind: str, key: str) -> Document | None:
        return self._read(transaction, kind, key)

    @transactional(writes=True)
    def add(
        self, transaction: Transaction, kind: str, key: str, body: Document, seconds: float
    ) -> Document:
        """Store `body` unless the key already has a document, and return the stored document."""
        return self._add_and_read(transaction, kind, key, body, seconds)

    @transactional(writes=True)
    def add_within(
        self,
        transaction: Transaction,
        most: int,
        kind: str,
        key: str,
        body: Document,
        seconds: float,
    ) -> Document:
        """Like `add`, but keep at most `most` of this kind. Those that expire first are removed."""
        transaction.lock(kind)
        of_kind = "FROM mcptoolforge_records WHERE server = ? AND kind = ?"
        first_extra = f"SELECT expires {of_kind} ORDER BY expires DESC LIMIT 1 OFFSET ?"
        values = self.server, kind
        transaction.change(
            f"DELETE {of_kind} AND expires <= ({first_extra})", *values, *values, most - 1
        )
        return self._add_and_read(transaction, kind, key, body, seconds)

    def _add_and_read(
        self, transaction: Transaction, kind: str, key: str, body: Document, seconds: float
    ) -> Document:
        self._add(transaction, kind, key, body, seconds)
        # This read ignores expiry, since the document that kept `body` out may have just expired.
        sql = f"SELECT body FROM mcptoolforge_records WHERE {_ONE}"
        [row] = transaction.rows(sql, self.server, kind, key)
        document: Document = json.loads(row.body)
        return document

    def add_within_transaction(
        self, transaction: Transaction, kind: str, key: str, body: Document, seconds: float
    ) -> None:
        self._add(transaction, kind, key, body, seconds)

    def _add(
        self, transaction: Transaction, kind: str, key: str, body: Document, seconds: float
    ) -> None:
        transaction.change(
            "INSERT INTO mcptoolforge_records (server, kind, id, body, expires)"
            " VALUES (?, ?, ?, ?, :now + ?) ON CONFLICT (server, kind, id)"
            " DO UPDATE SET body = excluded.body, expires = excluded.expires"
            " WHERE mcptoolforge_records.expires <= :now",
            self.server,
            kind,
            key,
            json.dumps(body),
            float(seconds),
        )

    @transactional(writes=True)
    def update(
        self, transaction: Transaction, kind: str, key: str, change: Callable[[Document], object]
    ) -> Document | None:
        """Let `change` edit a document in place, with no other writer in between."""
        return self._update(transaction, kind, key, change)

    def _update(
        self, transaction: Transaction, kind: str, key: str, change: Callable[[Document], object]
    ) -> Document | None:
        transaction.lock(f"{kind} {key}")
        if (body := self._read(transaction, kind, key)) is not None:
            change(body)
            sql = f"UPDATE mcptoolforge_records SET body = ? WHERE {_ONE}"
            transaction.change(sql, json.dumps(body), self.server, kind, key)
        return body

    @transactional(writes=True)
    def extend(self, transaction: Transaction, kind: str, key: str, seconds: float) -> bool:
        """Keep a document for `seconds` from now. False if it is gone."""
        return self._extend(transaction, kind, key, seconds)

    def _extend(self, transaction: Transaction, kind: str, key: str, seconds: float) -> bool:
        sql = f"UPDATE mcptoolforge_records SET expires = :now + ? WHERE {_ONE} AND expires > :now"
        return bool(transaction.change(sql, float(seconds), self.server, kind, key))

    @transactional(writes=True)
    def keep_at_least(self, transaction: Transaction, kind: str, key: str, seconds: float) -> None:
        sql = (
            "UPDATE mcptoolforge_records SET expires = :now + ?"
            f" WHERE {_ONE} AND expires > :now AND expires < :now + ?"
        )
        transaction.change(sql, float(seconds), self.server, kind, key, float(seconds))

    @transactional(writes=True)
    def remove(self, transaction: Transaction, kind: str, key: str) -> None:
        self._remove(transaction, kind, key)

    @transactional(writes=True)
    def remove_if_equal(
        self, transaction: Transaction, kind: str, key: str, body: Document
    ) -> None:
        sql = f"DELETE FROM mcptoolforge_records WHERE {_ONE} AND body = ?"
        transaction.change(sql, self.server, kind, key, json.dumps(body))

    @transactional(writes=True)
    def take(self, transaction: Transaction, kind: str, key: str) -> Document | None:
        """Remove a document and return it. If several callers try, only one gets it."""
        transaction.lock(f"{kind} {key}")
        body = self._read(transaction, kind, key)
        self._remove(transaction, kind, key)
        return body

    @transactional(writes=False)
    def every(self, transaction: Transaction, kind: str) -> list[Document]:
        sql = "SELECT body FROM mcptoolforge_records WHERE server = ? AND kind = ?"
        rows = transaction.rows(sql + " AND expires > :now", self.server, kind)
        return [json.loads(row.body) for row in rows]

    def _remove(self, transaction: Transaction, kind: str, key: str) -> None:
        transaction.change(f"DELETE FROM mcptoolforge_records WHERE {_ONE}", self.server, kind, key)

    @transactional(writes=False)
    def count(self, transaction: Transaction, kind: str) -> int:
        return self._count(transaction, kind)

    def _count(self, transaction: Transaction, kind: str) -> int:
        sql = "SELECT count(*) FROM mcptoolforge_records WHERE server = ? AND kind = ?"
        return int(transaction.rows(sql + " AND expires > :now", self.server, kind)[0][0])

    @transactional(writes=True)
    def publish(self, transaction: Transaction, body: Document) -> None:
        # The counter's row lock makes messages commit in order, so a reader never skips one.
        transaction.change("UPDATE mcptoolforge_meta SET last_message = last_message + 1")
        transaction.change(
            "INSERT INTO mcptoolforge_messages (number, server, at, body)"
            " SELECT last_message, ?, :now, ? FROM mcptoolforge_meta",
            self.server,
            json.dumps(body),
        )
        transaction.change(
            "DELETE FROM mcptoolforge_messages WHERE at < :now - ? AND number IN"
            " (SELECT number FROM mcptoolforge_messages ORDER BY number LIMIT 10)",
            _MESSAGE_LIFE,
        )
        transaction.wake_listeners()

    def receive(self, after: int | None) -> tuple[int, list[Document]]:
        """Block for a moment, then give the newest number and the messages since `after`."""

        def read(transaction: Transaction) -> tuple[int, list[Document]]:
            [(newest,)] = transaction.rows("SELECT last_message FROM mcptoolforge_meta")
            if after is None or newest <= after:
                return newest, []
            rows = transaction.rows(
                "SELECT body FROM mcptoolforge_messages"
                " WHERE server = ? AND number > ? AND number <= ? ORDER BY number",
                self.server,
                after,
                newest,
            )
            return newest, [json.loads(row.body) for row in rows]

        if after is not None:
            self.database.backend.wait_for_message(1.0)
        return self.database.transact(read, writes=False)
