"""The store in a SQLite file, or in memory."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from mcptoolforge._store.database import Database, Transaction

T = TypeVar("T")

_NOW = "((julianday('now') - 2440587.5) * 86400.0)"
_LOCK_WAIT = 3.0
_POLL = 0.05


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, sql: str, *values: Any) -> list[Any]:
        return self._connection.execute(sql.replace(":now", _NOW), values).fetchall()

    def change(self, sql: str, *values: Any) -> int:
        return self._connection.execute(sql.replace(":now", _NOW), values).rowcount

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def lock(self, name: str) -> None:
        """BEGIN IMMEDIATE has locked the whole file."""

    def wake_listeners(self) -> None:
        """Listeners poll."""


class SQLite(Database):
    def __init__(self, path: Path | None) -> None:
        super().__init__(threads=1)
        self.location = str(path) if path else None
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def transact(self, work: Callable[[Transaction], T], *, writes: bool = True) -> T:
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                if not self.is_set_up:
                    self.secret = _run(self._connection, self.set_up, writes=True)
                    self.is_set_up = True
                return _run(self._connection, work, writes)
            except (sqlite3.Error, OSError) as error:
                if self._path:
                    self._disconnect()
                raise self.failure(f"{error}. Mend that, or set MCPTOOLFORGE_STORE") from error

    def _connect(self) -> sqlite3.Connection:
        if self._path and not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        connection = sqlite3.connect(
            self._path or ":memory:",
            timeout=_LOCK_WAIT,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            _run(connection, self.check_format, writes=False)
            _use_write_ahead_log(connection)
            # A claim must survive a power cut. macOS needs the second setting for that.
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
        except BaseException:
            connection.close()
            raise
        return connection

    def wait_for_message(self, seconds: float) -> None:
        time.sleep(_POLL)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection, self.is_set_up = None, False

    def close(self) -> None:
        super().close()
        with self._lock:
            self._disconnect()


def _run(connection: sqlite3.Connection, work: Callable[[Transaction], T], writes: bool) -> T:
    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    with connection:
        return work(_Transaction(connection))


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """This pragma does not wait for a lock, and processes that start together all want it."""
    deadline = time.monotonic() + _LOCK_WAIT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
