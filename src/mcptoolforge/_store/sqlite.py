"""The store in a SQLite file, or in memory."""

import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from mcptoolforge._store import disks
from mcptoolforge._store.clock import Clock
from mcptoolforge._store.migrations import read_format
from mcptoolforge._store.transactions import DatabaseError, Transaction, named_rows

T = TypeVar("T")

logger = logging.getLogger("mcptoolforge")

_NOW = "((julianday('now') - 2440587.5) * 86400.0)"
_LOCK_WAIT = 3.0
_POLL = 0.05
_REMEDY = "Correct that, or set MCPTOOLFORGE_STORE"
# A change of the journal's mode does not wait for a lock. And SQLite deletes the log of an empty
# file under a shared lock, so it fails if another connection has just deleted that log.
_LOST_RACES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_IOERR_DELETE_NOENT)


class SQLite:
    writers = 1
    silence = f"its file is locked, or its disk does not answer. {_REMEDY}"

    def __init__(self, path: Path | None, clock: Clock) -> None:
        self._path = path
        self.clock = clock
        self.location = str(path) if path else None
        self.readers = 1 if path else 0  # Only one connection can reach a database in memory.
        self.patience = _LOCK_WAIT if path else 60.0

    def connection(self) -> "_SQLiteConnection":
        return _SQLiteConnection(self._path, self.clock)

    def wait_for_message(self, seconds: float) -> None:
        time.sleep(_POLL)


class _SQLiteTransaction:
    dialect: Literal["sqlite"] = "sqlite"
    last_event: tuple[str, str, str] | None = None

    def __init__(self, connection: sqlite3.Connection, clock: Clock) -> None:
        self._connection = connection
        self._now = clock.in_sql(_NOW)

    def rows(self, sql: str, *values: Any) -> list[Any]:
        cursor = self._connection.execute(sql.replace(":now", self._now), values)
        rows = cursor.fetchall()
        return rows and named_rows(tuple([column[0] for column in cursor.description]), rows)

    def change(self, sql: str, *values: Any) -> int:
        return self._connection.execute(sql.replace(":now", self._now), values).rowcount

    def change_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        return self._connection.executemany(sql.replace(":now", self._now), rows).rowcount

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def lock(self, *names: str) -> None:
        """Do nothing, since BEGIN IMMEDIATE has locked the whole file."""

    def share_lock(self, name: str) -> None:
        """Do nothing, since BEGIN IMMEDIATE has locked the whole file."""

    def wake_listeners(self) -> None:
        """Do nothing, since listeners poll."""


class _SQLiteConnection:
    def __init__(self, path: Path | None, clock: Clock) -> None:
        self._clock = clock
        self._path = os.fspath(path) if path else None
        self._open: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._copy: _SQLiteConnection | None = None

    def has_moved(self) -> bool:
        """Whether the file was deleted or replaced.

        SQLite would go on writing to the old one, and all of that would be lost.
        """
        if self._path is None or (self._open and _identity(self._path) == self._file):
            return False
        if self._open:
            logger.warning("The store's file %s was deleted or replaced.", self._path)
            self.close()
        return True

    def transact(
        self, work: Callable[[Transaction], T], writes: bool, is_shared: bool = False
    ) -> T:
        """`is_shared` is ignored, since every caller waits for the same lock on the whole file."""
        try:
            self._open = self._open or self._connect()
            return self._run(self._open, work, writes)
        except (sqlite3.Error, OSError) as error:
            if self._path:
                self.close()
            # The full message names the path, which callers must not see.
            if isinstance(error, OSError):
                raise DatabaseError(f"{error.strerror}. {_REMEDY}", str(error)) from error
            raise DatabaseError(f"{error}. {_REMEDY}") from error

    def _connect(self) -> sqlite3.Connection:
        if self._path is None:
            return sqlite3.connect(":memory:", isolation_level=None)
        if not os.path.exists(self._path):
            Path(self._path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Never open a file that exists: closing it would drop the locks of our other
            # connections.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600))
        self._file = _identity(self._path)
        connection = sqlite3.connect(self._path, timeout=_LOCK_WAIT, isolation_level=None)
        try:
            _remove_stale_log(connection, self._path)
            self._run(connection, read_format, writes=False)
            # SQLite's write-ahead log needs shared memory, so it is not safe on a network folder.
            is_local = disks.is_local(self._path)
            _execute_in_turn(connection, f"PRAGMA journal_mode = {'WAL' if is_local else 'DELETE'}")
            # A claim must survive a power cut. macOS needs the second setting for that.
            connection.execute(f"PRAGMA synchronous = {'FULL' if is_local else 'EXTRA'}")
            connection.execute("PRAGMA fullfsync = ON")
        except BaseException:
            connection.close()
            raise
        return connection

    def _run(
        self, connection: sqlite3.Connection, work: Callable[[Transaction], T], writes: bool
    ) -> T:
        connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        with connection:
            return work(_SQLiteTransaction(connection, self._clock))

    def private_copy(self) -> "_SQLiteConnection":
        if self._copy is None:
            assert self._open
            copy = _SQLiteConnection(None, self._clock)
            # With an empty name, SQLite makes a private file, and deletes it when it is closed.
            copy._open = sqlite3.connect("", isolation_level=None)
            try:
                self._open.backup(copy._open)
            except sqlite3.Error as error:
                copy.close()
                raise DatabaseError(f"a temporary copy of it cannot be made: {error}") from error
            self._copy = copy
        return self._copy

    def interrupt(self) -> None:
        """Do nothing: a wait for a lock ends by itself, and a wait for the disk cannot be ended."""

    def close(self) -> None:
        if self._copy:
            self._copy.close()
            self._copy = None
        if self._open:
            self._open.close()
            self._open = None


def _identity(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _remove_stale_log(connection: sqlite3.Connection, path: str) -> None:
    """A deleted store leaves its log's files behind, and another process may still use them.

    If the store's file is empty, any log beside it is stale. The lock keeps the file empty while
    that log is removed.
    """
    log_files = [Path(path + suffix) for suffix in ("-wal", "-shm")]
    if os.path.getsize(path) == 0 and any(file.exists() for file in log_files):
        _execute_in_turn(connection, "BEGIN IMMEDIATE")
        if os.path.getsize(path) == 0:
            for file in log_files:
                file.unlink(missing_ok=True)
        connection.execute("ROLLBACK")


def _execute_in_turn(connection: sqlite3.Connection, statement: str) -> None:
    """Try a statement again if it lost a race with another connection that is also opening."""
    deadline = time.monotonic() + _LOCK_WAIT
    while True:
        try:
            connection.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in _LOST_RACES or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
