"""For each upstream: what a person has accepted of it, and what it last listed.

A row belongs to the upstream's command, URL or entry, and not to the gateway in front of it.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.transactions import Transaction

Document = dict[str, Any]


class Pinned(NamedTuple):
    upstream: str
    name: str
    accepted: Document
    seen: Document


class Pins(Tables):
    def _rows(self, transaction: Transaction, condition: str, *values: object) -> list[Pinned]:
        sql = f"SELECT upstream, name, accepted, seen FROM mcptoolforge_pins {condition}"
        return [
            Pinned(upstream, name, json.loads(accepted), json.loads(seen))
            for upstream, name, accepted, seen in transaction.rows(sql, *values)
        ]

    def _find(self, transaction: Transaction, upstream: str) -> Pinned | None:
        return next(iter(self._rows(transaction, "WHERE upstream = ?", upstream)), None)

    @transactional(writes=False)
    def find(self, transaction: Transaction, upstream: str) -> Pinned | None:
        return self._find(transaction, upstream)

    @transactional(writes=False)
    def accepted(self, transaction: Transaction, upstream: str) -> Document | None:
        sql = "SELECT accepted FROM mcptoolforge_pins WHERE upstream = ?"
        rows = transaction.rows(sql, upstream)
        return json.loads(rows[0][0]) if rows else None

    @transactional(writes=False)
    def everything(self, transaction: Transaction) -> list[Pinned]:
        return self._rows(transaction, "ORDER BY name")

    @transactional(writes=True)
    def note(
        self, transaction: Transaction, upstream: str, name: str, seen: Document, first: Document
    ) -> Document:
        """Store `seen`, and return what has been accepted.

        For a new server, `first` is accepted.
        """
        transaction.change(
            "INSERT INTO mcptoolforge_pins (upstream, name, accepted, seen) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (upstream) DO UPDATE SET seen = excluded.seen"
            " WHERE mcptoolforge_pins.seen <> excluded.seen",
            upstream,
            name,
            json.dumps(first),
            json.dumps(seen),
        )
        sql = "SELECT accepted FROM mcptoolforge_pins WHERE upstream = ?"
        return dict(json.loads(transaction.rows(sql, upstream)[0][0]))

    @transactional(writes=True)
    def accept(
        self, transaction: Transaction, upstream: str, change: Callable[[Document], object]
    ) -> None:
        """Let `change` edit what is accepted, with no other writer in between."""
        transaction.lock(f"pins {upstream}")
        found = self._find(transaction, upstream)
        if found:
            change(found.accepted)
            sql = "UPDATE mcptoolforge_pins SET accepted = ? WHERE upstream = ?"
            transaction.change(sql, json.dumps(found.accepted), upstream)
