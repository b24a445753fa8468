"""The store in PostgreSQL, shared by any number of replicas."""

import re
import time
import zlib
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from mcptoolforge._store.database import Database, Transaction
from mcptoolforge.errors import ConfigurationError

try:
    import psycopg
    from psycopg_pool import ConnectionPool, PoolTimeout
except ImportError as missing:
    raise ConfigurationError(
        "A PostgreSQL store needs the extra 'postgres'. Install the package again with it."
    ) from missing

T = TypeVar("T")
Connection = psycopg.Connection[Any]

_NOW = "extract(epoch FROM clock_timestamp())::float8"
_THREADS = 8
_WAIT = 3
_CONNECT: dict[str, Any] = {
    "connect_timeout": _WAIT,
    "tcp_user_timeout": 10_000,
    "autocommit": True,
}
# A frozen replica must not hold its locks, and a claim must be on disk before its body runs.
_SETTINGS = (
    "SET statement_timeout = '10s'; SET idle_in_transaction_session_timeout = '10s';"
    " SET default_transaction_isolation = 'read committed';"
    " SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'"
)


class _Transaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _execute(self, sql: str, values: tuple[Any, ...]) -> psycopg.Cursor[Any]:
        return self._connection.execute(sql.replace("?", "%s").replace(":now", _NOW), values)

    def rows(self, sql: str, *values: Any) -> list[Any]:
        return self._execute(sql, values).fetchall()

    def change(self, sql: str, *values: Any) -> int:
        return self._execute(sql, values).rowcount

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        return bool(self.rows(sql, name))

    def lock(self, name: str) -> None:
        self.rows("SELECT pg_advisory_xact_lock(?)", zlib.crc32(f"mcptoolforge {name}".encode()))

    def wake_listeners(self) -> None:
        # The message itself is in a table, so its size is free and a reconnection loses nothing.
        self.change("NOTIFY mcptoolforge")


class Postgres(Database):
    def __init__(self, url: str) -> None:
        super().__init__(_THREADS)
        self.url = url
        self.location = _without_password(url)
        self._listener: Connection | None = None
        self._down_until = 0.0
        self._pool = ConnectionPool(
            url,
            kwargs=_CONNECT,
            min_size=1,
            max_size=_THREADS + 2,
            timeout=_WAIT,
            reconnect_timeout=1,
            configure=_configure,
            open=True,
        )

    def transact(self, work: Callable[[Transaction], T], *, writes: bool = True) -> T:
        try:
            if time.monotonic() < self._down_until:
                raise PoolTimeout  # Calls queued behind a dead database must not each wait.
            if not self.is_set_up:
                self.secret, self.is_set_up = self._run(self.set_up, writes=True), True
            return self._run(work, writes)
        except PoolTimeout:
            raise self.failure("the database is down or refuses us. Try again later") from None
        except psycopg.Error as error:
            self.is_set_up = False
            raise self.failure(" ".join(str(error).split())) from error

    def _run(self, work: Callable[[Transaction], T], writes: bool) -> T:
        for _ in range(self._pool.max_size):
            try:
                connection = self._pool.getconn()
            except PoolTimeout:
                self._down_until = time.monotonic() + 0.5
                raise
            committing = False
            try:
                if not writes:
                    return work(_Transaction(connection))
                with connection.transaction():
                    result = work(_Transaction(connection))
                    committing = True
                return result
            except psycopg.OperationalError:
                # The connection died in the pool. Only work that cannot have committed is redone.
                if committing or not connection.broken:
                    raise
            finally:
                self._pool.putconn(connection)
        raise PoolTimeout

    def wait_for_message(self, seconds: float) -> None:
        try:
            if self._listener is None or self._listener.closed:
                self._listener = psycopg.connect(self.url, **_CONNECT)
                self._listener.execute("LISTEN mcptoolforge")
            else:
                list(self._listener.notifies(timeout=seconds, stop_after=1))
        except psycopg.Error:
            time.sleep(seconds)

    def close(self) -> None:
        super().close()
        self._pool.close(timeout=0.5)


def _configure(connection: Connection) -> None:
    connection.execute(_SETTINGS)


def _without_password(url: str) -> str:
    """Also refuses a URL that libpq would misread, since its complaint quotes the password."""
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
