"""Rewriting a SQLite file: a small one with `VACUUM`, and a large one table by table.

A table is copied in batches, while triggers apply each change by a server to the copy too. The copy
then takes the original's name. The original stays in use until then, so the work can be cut off at
any point.
"""

import contextlib
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence

from mcptoolforge._audit.old_copies.batches import rows_in_batch
from mcptoolforge._store.transactions import DatabaseError

_MOST_ROWS = 5000
# A writer that waits for the lock tries again every tenth of a second.
_LONGEST_PAUSE = 0.12
_MOST_FILLED_PAGES = 5000
# An index cannot be renamed, and the original's index still has the name. So a copy's indexes get
# this suffix, and a second copy gives them their usual names back.
_OTHER_NAME = "_of_copy"
_SPARE = "mcptoolforge_spare_"


def rewrite(path: str, tables: Sequence[str], small: int, patience: float) -> None:
    try:
        with contextlib.closing(sqlite3.connect(path, patience, isolation_level=None)) as opened:
            file = _SQLiteFile(opened)
            file.discard_spare_tables()
            if file.pragma("page_count") * file.pragma("page_size") <= small:
                opened.execute("VACUUM")
            else:
                for table in tables:
                    file.replace_with_copy(table)
                    while file.has_other_index_names(table):
                        file.replace_with_copy(table)
                file.clear_free_pages()
            file.empty_log(patience)
    except sqlite3.Error as error:
        raise DatabaseError(str(error)) from error


class _SQLiteFile:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._run = connection.execute
        self._run("PRAGMA secure_delete = ON")  # A page that becomes free is filled with zeros.
        # With this setting, renaming a table does not change an operator's views of it.
        self._run("PRAGMA legacy_alter_table = ON")
        self._run("PRAGMA fullfsync = ON")

    def pragma(self, name: str) -> int:
        return int(self._run(f"PRAGMA {name}").fetchone()[0])

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        """Run one transaction, and then pause so that servers can write."""
        self._run("BEGIN IMMEDIATE")
        began = time.monotonic()
        with self._connection:
            yield
        time.sleep(min(10 * (time.monotonic() - began), _LONGEST_PAUSE))

    def _definitions(self, kind: str, table: str) -> dict[str, str]:
        sql = "SELECT name, sql FROM sqlite_master WHERE type = ? AND tbl_name = ? AND sql NOT NULL"
        return dict(self._run(sql, [kind, table]).fetchall())

    def _names_like(self, kind: str, start: str) -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = ? AND name GLOB ?"
        return [name for (name,) in self._run(sql, [kind, f"{start}*"]).fetchall()]

    def _key_of(self, table: str) -> list[str]:
        sql = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        return [name for (name,) in self._run(sql, [table]).fetchall()]

    def has_other_index_names(self, table: str) -> bool:
        return any(name.endswith(_OTHER_NAME) for name in self._definitions("index", table))

    def replace_with_copy(self, table: str) -> None:
        copy = _SPARE + secrets.token_hex(8)
        with self._step():
            self._make_empty_copy(table, copy)
        self._copy_rows(table, copy)
        with self._step():
            # If another erasure has removed the triggers, the copy may lack rows. Dropping them
            # then fails, so the copy is not used.
            for change in ("INSERT", "UPDATE", "DELETE"):
                self._run(f"DROP TRIGGER {copy}_{change}")
            operators_triggers = self._definitions("trigger", table)
            for name in operators_triggers:
                self._run(f'DROP TRIGGER "{name}"')
            self._run(f"ALTER TABLE {table} RENAME TO {copy}_original")
            self._run(f"ALTER TABLE {copy} RENAME TO {table}")
            for name, definition in operators_triggers.items():
                if not name.startswith(_SPARE):
                    self._run(definition)
        self._discard(f"{copy}_original")

    def _make_empty_copy(self, table: str, copy: str) -> None:
        columns = self._definitions("table", table)[table].partition("(")[2]
        self._run(f"CREATE TABLE {copy} ({columns}")
        for name, definition in self._definitions("index", table).items():
            other = name.removesuffix(_OTHER_NAME) if _OTHER_NAME in name else name + _OTHER_NAME
            unique = "UNIQUE " if definition.startswith("CREATE UNIQUE") else ""
            self._run(f'CREATE {unique}INDEX "{other}" ON {copy} ({definition.partition("(")[2]}')
        key = self._key_of(table)
        is_old, is_new = (" AND ".join(f"{e} = {row}.{e}" for e in key) for row in ("OLD", "NEW"))
        remove = f"DELETE FROM {copy} WHERE {is_old};"
        add = f"INSERT INTO {copy} SELECT * FROM {table} WHERE {is_new};"
        for change, body in {"INSERT": add, "UPDATE": remove + add, "DELETE": remove}.items():
            self._run(f"CREATE TRIGGER {copy}_{change} AFTER {change} ON {table} BEGIN {body} END")

    def _rows_for_a_batch(self, table: str, remaining: str, values: Sequence[object] = ()) -> int:
        """How many of the `remaining` rows the next step may take. Writers do not wait for this."""
        columns = self._run("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
        size = " + ".join(f'ifnull(length(CAST("{name}" AS BLOB)), 0)' for (name,) in columns)
        sql = f"SELECT {size} {remaining} LIMIT {_MOST_ROWS}"
        with contextlib.closing(self._run(sql, values)) as sizes:
            return rows_in_batch((size for (size,) in sizes), _MOST_ROWS)

    def _copy_rows(self, table: str, copy: str) -> None:
        key = ", ".join(self._key_of(table))
        last: Sequence[object] = ()
        while True:
            after = f"({key}) > ({', '.join('?' * len(last))})" if last else "TRUE"
            remaining = f"FROM {table} WHERE {after} ORDER BY {key}"
            count = self._rows_for_a_batch(table, remaining, last)
            batch = f"{remaining} LIMIT {count}"
            with self._step():
                self._run(f"INSERT OR IGNORE INTO {copy} SELECT * {batch}", last)
                keys = self._run(f"SELECT {key} {batch}", last).fetchall()
            if len(keys) < count:
                return
            last = keys[-1]

    def _discard(self, table: str) -> None:
        key = ", ".join(self._key_of(table))
        remaining = f"FROM {table} ORDER BY {key}"
        while True:
            count = self._rows_for_a_batch(table, remaining)
            batch = f"SELECT {key} {remaining} LIMIT {count}"
            with self._step():
                if self._run(f"DELETE FROM {table} WHERE ({key}) IN ({batch})").rowcount < count:
                    self._run(f"DROP TABLE {table}")
                    return

    def discard_spare_tables(self) -> None:
        """Remove the tables and triggers that an interrupted erasure has left behind."""
        with self._step():
            for trigger in self._names_like("trigger", _SPARE):
                self._run(f"DROP TRIGGER {trigger}")
            tables = self._names_like("table", _SPARE)
        for table in tables:
            self._discard(table)

    def clear_free_pages(self) -> None:
        """Clear the pages that servers have freed, by filling them with a table and deleting it."""
        filler, size = _SPARE + secrets.token_hex(8), self.pragma("page_size")
        self._run(f"CREATE TABLE {filler} (number INTEGER PRIMARY KEY, zeros BLOB)")
        is_done = False
        while not is_done:
            with self._step():
                free = self.pragma("freelist_count")
                is_done = free <= _MOST_FILLED_PAGES
                rows = [[size]] * min(free, _MOST_FILLED_PAGES)
                self._connection.executemany(
                    f"INSERT INTO {filler} VALUES (NULL, zeroblob(?))", rows
                )
        self._discard(filler)

    def empty_log(self, patience: float) -> None:
        """A checkpoint keeps writers out while it waits for readers, so each try is short."""
        self._run("PRAGMA busy_timeout = 250")
        deadline = time.monotonic() + patience
        while self.pragma("wal_checkpoint(TRUNCATE)"):
            if time.monotonic() > deadline:
                raise DatabaseError("another program is reading it")
            time.sleep(2 * _LONGEST_PAUSE)
