"""The store in PostgreSQL, shared by any number of replicas."""

import contextlib
import functools
import itertools
import logging
import re
import socket
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from mcptoolforge._store.clock import Clock
from mcptoolforge._store.transactions import DatabaseError, Transaction, named_rows
from mcptoolforge.errors import ConfigurationError

try:
    import psycopg
except ImportError as missing:
    raise ConfigurationError(
        "A PostgreSQL store needs the extra 'postgres'. Install the package again with it."
    ) from missing

T = TypeVar("T")

logger = logging.getLogger("mcptoolforge")

_NOW = "extract(epoch FROM clock_timestamp())::float8"
_WAIT = 4.0
_CONNECT: dict[str, Any] = {
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "autocommit": True,
    "client_encoding": "utf8",  # Otherwise a SQL_ASCII database would return bytes and not text.
}
# A frozen replica must not hold its locks, and a claim must be on disk before its body runs.
_SETTINGS = (
    "SET {scope} statement_timeout = '10s';"
    " SET {scope} idle_in_transaction_session_timeout = '10s';"
    " SELECT set_config('synchronous_commit', 'on', {is_local})"
    " WHERE current_setting('synchronous_commit') = 'off'"
)
_FOR_SESSION = _SETTINGS.format(scope="SESSION", is_local="false")
_FOR_TRANSACTION = _SETTINGS.format(scope="LOCAL", is_local="true")
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# This is far below PostgreSQL's `deadlock_timeout`, so in a deadlock the shared transaction fails
# first.
_GIVE_WAY = "SET LOCAL lock_timeout = '100ms'"
_DOWN = "the database is down or refuses connections. Try again later"


class Postgres:
    readers = 4
    writers = 6
    silence = "the database is down, or does not answer in time. Try again later"

    def __init__(self, url: str, clock: Clock, *, may_be_standby: bool) -> None:
        """`may_be_standby` lets a command read from a standby that is the URL's only host."""
        self.clock = clock
        self.location: str | None = _without_password(url)
        given = psycopg.conninfo.conninfo_to_dict(url)
        has_one_host = "," not in str(given.get("host"))
        self._url = url
        if not (may_be_standby and has_one_host):
            self._url = psycopg.conninfo.make_conninfo(url, target_session_attrs="primary")
        self.patience = _WAIT
        self._listener: psycopg.Connection[Any] | None = None

    def connection(self) -> "_PostgresConnection":
        return _PostgresConnection(self._url, self.clock)

    def wait_for_message(self, seconds: float) -> None:
        try:
            if self._listener is None or self._listener.closed:
                self._listener = psycopg.connect(self._url, **_CONNECT)
                self._listener.execute("LISTEN mcptoolforge")
            else:
                list(self._listener.notifies(timeout=seconds, stop_after=1))
        except psycopg.Error:
            time.sleep(seconds)


class _PostgresTransaction:
    dialect: Literal["postgres"] = "postgres"
    last_event: tuple[str, str, str] | None = None

    def __init__(self, cursor: psycopg.RawCursor[Any], clock: Clock) -> None:
        self._cursor = cursor
        self._now = clock.in_sql(_NOW)

    def _execute(self, sql: str, values: Sequence[Any]) -> psycopg.RawCursor[Any]:
        return self._cursor.execute(_translated(sql, self._now), values)

    def rows(self, sql: str, *values: Any) -> list[Any]:
        cursor = self._execute(sql, values)
        rows, result = cursor.fetchall(), cursor.pgresult
        if not rows or result is None:
            return []
        # This costs far less than `cursor.description`.
        columns = [(result.fname(index) or b"").decode() for index in range(result.nfields)]
        return named_rows(tuple(columns), rows)

    def change(self, sql: str, *values: Any) -> int:
        return self._execute(sql, values).rowcount

    def change_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        if len(rows) == 1:  # Starting a pipeline costs more than one statement does.
            return self.change(sql, *rows[0])
        self._cursor.executemany(_translated(sql, self._now), rows)
        return self._cursor.rowcount

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        return bool(self.rows(sql, name))

    def lock(self, *names: str) -> None:
        numbers = sorted(set(map(_number_of_lock, names)))
        if numbers:
            self.rows("SELECT pg_advisory_xact_lock(n) FROM unnest(?::bigint[]) n", numbers)

    def share_lock(self, name: str) -> None:
        self.change("SELECT pg_advisory_xact_lock_shared(?::bigint)", _number_of_lock(name))

    def wake_listeners(self) -> None:
        # The message itself is in a table, so it may have any size, and a reconnection loses
        # nothing.
        self.change("NOTIFY mcptoolforge")


def _number_of_lock(name: str) -> int:
    return zlib.crc32(f"mcptoolforge {name}".encode())


@functools.lru_cache(maxsize=512)
def _translated(sql: str, now: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).replace(":now", now).encode()


class _LostBeforeCommitError(Exception):
    pass


class _PostgresConnection:
    def __init__(self, url: str, clock: Clock) -> None:
        self._url = url
        self._clock = clock
        # One cursor serves all statements, since it keeps what it has learned of their types.
        self._open: psycopg.RawCursor[Any] | None = None
        # A duplicate of the connection's socket, which stays valid even if libpq closes its own.
        self._socket: socket.socket | None = None
        self._is_behind_pooler = False

    def has_moved(self) -> bool:
        return False

    def transact(
        self, work: Callable[[Transaction], T], writes: bool, is_shared: bool = False
    ) -> T:
        try:
            if self._open:
                # The connection may have broken while it was idle. Work that cannot have committed
                # is tried again on a new one.
                with contextlib.suppress(
                    _LostBeforeCommitError, psycopg.errors.ReadOnlySqlTransaction
                ):
                    return self._run(self._open, work, writes, is_shared)
            return self._run(self._connect(), work, writes, is_shared)
        except _LostBeforeCommitError as error:
            raise DatabaseError(_DOWN, _one_line(error)) from error
        except psycopg.Error as error:
            raise _explained(error) from error

    def _run(
        self,
        cursor: psycopg.RawCursor[Any],
        work: Callable[[Transaction], T],
        writes: bool,
        is_shared: bool,
    ) -> T:
        connection = cursor.connection
        try:
            if writes:
                cursor.execute(self._beginning(is_shared), prepare=False)
            value = work(_PostgresTransaction(cursor, self._clock))
        except BaseException as error:
            if connection.broken and isinstance(error, psycopg.Error):
                raise _LostBeforeCommitError(error) from error
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                # Its database has become a standby. The next connection looks for the primary.
                self.close()
                raise
            with contextlib.suppress(psycopg.Error):  # A lost connection rolls back too.
                connection.rollback()
            raise
        if writes:
            connection.commit()
        return value

    def _beginning(self, is_shared: bool) -> str:
        """The statements that begin a transaction, as one string, so they take one round trip."""
        statements = [_BEGIN]
        if self._is_behind_pooler:
            statements.append(_FOR_TRANSACTION)
        if is_shared:
            statements.append(_GIVE_WAY)
        return "; ".join(statements)

    def _connect(self) -> psycopg.RawCursor[Any]:
        self.close()
        connection = psycopg.connect(self._url, **_CONNECT)
        self._socket = socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        try:
            # A pooler gives its client an invented process id, which differs from the real one.
            [(process,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
            self._is_behind_pooler = process != connection.info.backend_pid
            if self._is_behind_pooler:
                connection.prepare_threshold = None
                _warn_of_pooler()
            else:
                connection.execute(_FOR_SESSION)
        except BaseException:
            connection.close()
            raise
        self._open = psycopg.RawCursor(connection)
        return self._open

    def private_copy(self) -> None:
        return None

    def interrupt(self) -> None:
        own_socket = self._socket
        if own_socket:
            with contextlib.suppress(OSError):
                own_socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._open:
            self._open.connection.close()
        if self._socket:
            self._socket.close()
        self._open = self._socket = None


@functools.cache
def _warn_of_pooler() -> None:
    logger.warning(
        "The store is behind a connection pooler, such as PgBouncer. Writes are safe there. But a "
        "pooler in transaction mode drops LISTEN, so replicas hear each other up to a second "
        "late, and tasks may fail to start. Use session mode, or connect directly."
    )


def _explained(error: psycopg.Error) -> DatabaseError:
    """PostgreSQL's own text names hosts, roles and databases, so only the operator gets it."""
    detail = _one_line(error)
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return DatabaseError("the server's role in the database lacks a right", detail)
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
        return DatabaseError("the database is read-only", detail)
    if isinstance(error, psycopg.errors.DiskFull):
        return DatabaseError("the database's disk is full", detail)
    if not isinstance(error, psycopg.OperationalError):
        return DatabaseError(f"the database reported the error {type(error).__name__}", detail)
    # A refused connection has no error code, only text.
    if re.search(r'authentication failed|no password supplied|role ".*" (does not|is not)', detail):
        return DatabaseError(
            "the database refuses the login: the role or its password is wrong", detail
        )
    if "hot standby" in detail:
        return DatabaseError("only a read-only standby answers. Try again later", detail)
    return DatabaseError(_DOWN, detail)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _without_password(url: str) -> str:
    """The URL without its password.

    A URL that libpq would misread is refused here, since libpq's error would quote the password.
    """
    try:
        parts = urlsplit(url)
        ports = str(psycopg.conninfo.conninfo_to_dict(url).get("port", ""))
        is_clear = url.count("@") == parts.netloc.count("@") <= 1 and not re.search(
            "[^0-9,]", ports
        )
    except (ValueError, psycopg.Error):
        is_clear = False
    if not is_clear:
        raise ConfigurationError(
            "The store's URL is not a valid PostgreSQL URL. Percent-encode any of @ / ? # % "
            "in its password."
        )
    credentials, at, hosts = parts.netloc.rpartition("@")
    query = urlencode([pair for pair in parse_qsl(parts.query) if "password" not in pair[0]])
    user = credentials.partition(":")[0]
    return f"{parts.scheme}://{user}{at}{hosts}{parts.path}{'?' if query else ''}{query}"
