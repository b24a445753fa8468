"""Finding the sealed values in a store, and sealing them again, so that a key can be retired."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from mcptoolforge._secrets.ciphers import Resealer
from mcptoolforge._store import schema
from mcptoolforge._store.clock import Clock
from mcptoolforge._store.database import Database, Tables
from mcptoolforge._store.sqlite import SQLite
from mcptoolforge._store.transactions import Transaction

_PAGE = 100
# The trail is never rewritten, so nothing in it may be sealed.
_OF_THE_TRAIL = ("mcptoolforge_events", "mcptoolforge_audit", "mcptoolforge_heads")


class _Table(NamedTuple):
    name: str
    primary_key: list[str]
    text_columns: list[str]

    @property
    def has_server(self) -> bool:
        return "server" in (*self.primary_key, *self.text_columns)


def servers_in(transaction: Transaction) -> list[str]:
    """Every server that has a chain, or a row that could hold a sealed value."""
    tables = ["mcptoolforge_heads", *(table.name for table in _tables() if table.has_server)]
    sql = " UNION ".join(f"SELECT DISTINCT server FROM {table}" for table in tables)
    return sorted(server for (server,) in transaction.rows(sql))


class SealedValues(Tables):
    """The sealed values of one server, in whichever column they are."""

    def __init__(self, database: Database, server: str, *, with_shared_tables: bool) -> None:
        """The rows of a shared table name no server."""
        super().__init__(database, server)
        self._tables = [table for table in _tables() if table.has_server or with_shared_tables]

    def count_by_key(self, resealer: Resealer) -> Counter[str]:
        counts: Counter[str] = Counter()
        for table in self._tables:
            for page in self._pages(table):
                for _, _, text in _texts(table, page):
                    counts.update(resealer.key_names_in(text))
        return counts

    def seal_again(self, resealer: Resealer) -> None:
        """A value that a server changes meanwhile is left alone, so count again afterwards."""
        for table in self._tables:
            for page in self._pages(table):
                changes = [
                    (column, resealed, text, primary_key)
                    for primary_key, column, text in _texts(table, page)
                    if (resealed := resealer.resealed(text)) != text
                ]
                if changes:
                    self.database.transact(functools.partial(_replace, table, changes))

    def _pages(self, table: _Table) -> Iterator[list[Any]]:
        key = ", ".join(table.primary_key)
        columns = ", ".join([*table.primary_key, *table.text_columns])
        after: list[Any] = []

        def read(transaction: Transaction) -> list[Any]:
            conditions = ["server = ?" if table.has_server else "TRUE"]
            values = [self.server] if table.has_server else []
            if after:
                conditions.append(f"({key}) > ({', '.join('?' * len(after))})")
            return transaction.rows(
                f"SELECT {columns} FROM {table.name} WHERE {' AND '.join(conditions)}"
                f" ORDER BY {key} LIMIT {_PAGE}",
                *(*values, *after),
            )

        while rows := self.database.transact(read, writes=False):
            yield rows
            after = list(rows[-1][: len(table.primary_key)])


def _texts(table: _Table, rows: list[Any]) -> Iterator[tuple[Any, str, str]]:
    width = len(table.primary_key)
    for row in rows:
        for column, text in zip(table.text_columns, row[width:], strict=True):
            if isinstance(text, str):
                yield row[:width], column, text


def _replace(
    table: _Table, changes: list[tuple[str, str, str, Any]], transaction: Transaction
) -> None:
    is_the_row = " AND ".join(f"{name} = ?" for name in table.primary_key)
    for column, resealed, text, primary_key in changes:
        sql = f"UPDATE {table.name} SET {column} = ? WHERE {column} = ? AND {is_the_row}"
        transaction.change(sql, resealed, text, *primary_key)


@functools.cache
def _tables() -> list[_Table]:
    """The tables and columns are read from an empty store, so that a new column is never missed."""

    def describe(transaction: Transaction) -> list[_Table]:
        schema.create(transaction)
        tables = []
        for row in transaction.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
            columns = transaction.rows("SELECT name, type, pk FROM pragma_table_info(?)", row.name)
            primary_key = [each.name for each in sorted(columns, key=lambda c: c.pk) if each.pk]
            texts = [each.name for each in columns if each.type == "TEXT" and not each.pk]
            if primary_key and row.name not in _OF_THE_TRAIL:
                tables.append(_Table(row.name, primary_key, texts))
        return tables

    with contextlib.closing(SQLite(None, Clock()).connection()) as connection:
        return connection.transact(describe, True)
