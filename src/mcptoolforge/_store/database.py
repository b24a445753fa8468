"""What the store needs of a database, and the tables that it keeps there."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from mcptoolforge.errors import StoreError

FORMAT = 1

# Times are seconds since 1970. `:now` in a statement is the database's own clock.
_TABLES = (
    "CREATE TABLE mcptoolforge_meta (format INTEGER NOT NULL, secret TEXT NOT NULL,"
    " purged_until DOUBLE PRECISION NOT NULL, last_message BIGINT NOT NULL)",
    "CREATE TABLE mcptoolforge_claims (id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL,"
    " heartbeat DOUBLE PRECISION NOT NULL, result TEXT)",
    "CREATE INDEX mcptoolforge_claims_expires ON mcptoolforge_claims (expires)",
    "CREATE TABLE mcptoolforge_audit (id TEXT PRIMARY KEY, server TEXT NOT NULL,"
    " at DOUBLE PRECISION NOT NULL, caller TEXT NOT NULL, tool TEXT NOT NULL,"
    " arguments TEXT NOT NULL, question TEXT, decision TEXT NOT NULL, outcome TEXT NOT NULL)",
    "CREATE INDEX mcptoolforge_audit_at ON mcptoolforge_audit (server, at)",
    "CREATE TABLE mcptoolforge_approvals (binding TEXT PRIMARY KEY, id TEXT NOT NULL,"
    " code TEXT NOT NULL UNIQUE, server TEXT NOT NULL, caller TEXT NOT NULL, tool TEXT NOT NULL,"
    " question TEXT NOT NULL, status TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL)",
    "CREATE TABLE mcptoolforge_records (server TEXT NOT NULL, kind TEXT NOT NULL,"
    " id TEXT NOT NULL, body TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL,"
    " PRIMARY KEY (server, kind, id))",
    "CREATE INDEX mcptoolforge_records_expires ON mcptoolforge_records (server, kind, expires)",
    "CREATE TABLE mcptoolforge_messages (number BIGINT PRIMARY KEY, server TEXT NOT NULL,"
    " at DOUBLE PRECISION NOT NULL, body TEXT NOT NULL)",
)

P = ParamSpec("P")
T = TypeVar("T")
TablesT = TypeVar("TablesT", bound="Tables")


class Transaction(Protocol):
    def rows(self, sql: str, *values: Any) -> list[Any]: ...

    def change(self, sql: str, *values: Any) -> int:
        """Run a statement, and count the rows that it changed."""

    def has_table(self, name: str) -> bool: ...

    def lock(self, name: str) -> None:
        """Keep out every other transaction that locks `name`, until this one ends."""

    def wake_listeners(self) -> None: ...


class Database:
    # Where it is, without a password: for messages, and for `--store`. None for memory.
    location: str | None
    # The sealing key, known once a transaction has run.
    secret: str | None = None
    # Cleared on any doubt, so that the next transaction checks the tables and reads the key again.
    is_set_up = False

    def __init__(self, threads: int) -> None:
        # Not the tools' threads: a tool that holds one of those may be waiting for the store.
        self.executor = ThreadPoolExecutor(threads, "mcptoolforge-store")

    def transact(self, work: Callable[[Transaction], T], *, writes: bool = True) -> T:
        """Run `work` atomically and durably, or raise `StoreError`."""
        raise NotImplementedError

    def wait_for_message(self, seconds: float) -> None:
        """Return when a message may have been published."""
        raise NotImplementedError

    def close(self) -> None:
        self.executor.shutdown(wait=False, cancel_futures=True)

    def failure(self, cause: str) -> StoreError:
        return StoreError(f"The store ({self.location or 'in memory'}) cannot be used: {cause}.")

    def check_format(self, transaction: Transaction) -> bool:
        """Whether the tables exist. A newer format is refused before anything is written."""
        if not transaction.has_table("mcptoolforge_meta"):
            return False
        [(found,)] = transaction.rows("SELECT max(format) FROM mcptoolforge_meta")
        if not isinstance(found, int):
            raise self.failure("its table mcptoolforge_meta is damaged. Name another store")
        if found > FORMAT:
            raise self.failure(
                f"it has format {found}, and this version reads up to {FORMAT}. "
                "Upgrade mcptoolforge, or name another store"
            )
        return True

    def set_up(self, transaction: Transaction) -> str:
        """Make the tables unless another process has, and give the sealing key."""
        transaction.lock("set up")
        if not self.check_format(transaction):
            for statement in _TABLES:
                transaction.change(statement)
            transaction.change(
                "INSERT INTO mcptoolforge_meta VALUES (?, ?, 0, 0)", FORMAT, secrets.token_hex(32)
            )
        return str(transaction.rows("SELECT secret FROM mcptoolforge_meta")[0][0])


class Tables:
    """One server's view of some of the tables."""

    def __init__(self, database: Database, server: str) -> None:
        self._database = database
        self._server = server


def transactional(
    *, writes: bool
) -> Callable[
    [Callable[Concatenate[TablesT, Transaction, P], T]],
    Callable[Concatenate[TablesT, P], Coroutine[Any, Any, T]],
]:
    """Turns a method that takes a transaction into an async one, run on the store's threads."""

    def decorate(
        method: Callable[Concatenate[TablesT, Transaction, P], T],
    ) -> Callable[Concatenate[TablesT, P], Coroutine[Any, Any, T]]:
        async def run(self: TablesT, /, *args: P.args, **kwargs: P.kwargs) -> T:
            def work(transaction: Transaction) -> T:
                return method(self, transaction, *args, **kwargs)

            database = self._database
            job = database.executor.submit(database.transact, work, writes=writes)
            return await asyncio.wrap_future(job)

        return run

    return decorate
