"""The store's database. It is set up at its first use, and every wait for it has a time limit."""

import asyncio
import contextlib
import enum
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from mcptoolforge._store import migrations
from mcptoolforge._store.clock import Clock
from mcptoolforge._store.loop_jobs import JobTerms, LoopJobs
from mcptoolforge._store.schema import FORMAT, Meta
from mcptoolforge._store.sqlite import SQLite
from mcptoolforge._store.transactions import DatabaseConnection, DatabaseError, Transaction
from mcptoolforge._store.witness import Witness
from mcptoolforge._store.workers import Batch, SharedWork, StoreJob, WorkerPool
from mcptoolforge.errors import StoreError

P = ParamSpec("P")
T = TypeVar("T")
TablesT = TypeVar("TablesT", bound="Tables")

logger = logging.getLogger("mcptoolforge")

_LOG_AGAIN_AFTER = 10.0
_SECONDS_FOR_A_COPY = 600.0


class OpenedBy(enum.Enum):
    # A server migrates the store. Its errors reach callers, so they do not say where the store is.
    SERVER = enum.auto()
    # A command does not migrate the store unasked, since that would stop an older server that still
    # runs. Its errors are read by the operator.
    COMMAND = enum.auto()


class Backend(Protocol):
    # The database's path or URL, without a password. None for a database in memory.
    location: str | None
    # How many connections read and how many write. With no readers, the writers do both.
    readers: int
    writers: int
    # The seconds that a transaction may take, and the error's text for one that takes longer.
    patience: float
    silence: str

    clock: Clock

    def connection(self) -> DatabaseConnection: ...

    def wait_for_message(self, seconds: float) -> None:
        """Return when a message may have been published."""


class Database:
    def __init__(self, backend: Backend, opened_by: OpenedBy, server: str) -> None:
        self.backend = backend
        self.location = backend.location
        self.is_for_command = opened_by is OpenedBy.COMMAND
        has_own_file = isinstance(backend, SQLite) and not self.is_for_command
        self.witness = Witness(self.location if has_own_file else None, server)
        # A command reads what the last server saw, and never adds to it.
        self._last_servers_witness: Witness | None = None
        if isinstance(backend, SQLite) and self.is_for_command:
            self._last_servers_witness = Witness(self.location, server)
        # Set for a command that only reads, if it finds a restore that nobody has recorded yet.
        self.unrecorded_loss: str | None = None
        self._patience = backend.patience
        # The format and the keys, as they were last read. None before the first transaction.
        self.meta: Meta | None = None
        self._trusted_meta: Meta | None = None
        self._writing = WorkerPool(backend.writers, backend.connection, self._perform)
        # Reads have a pool of their own, so that they do not queue behind a write that is stuck.
        self._reading = self._writing
        if backend.readers:
            self._reading = WorkerPool(backend.readers, backend.connection, self._perform)
        self._jobs_by_loop: dict[asyncio.AbstractEventLoop, LoopJobs] = {}
        self._logged: tuple[str, float] = "", 0.0
        self.closed = threading.Event()
        self.writes = 0
        # Starts the upkeep that a store needs only once something is written to it.
        self.on_first_write: Callable[[], None] | None = None
        # The code for approval requests sets this hook. It runs first after a restore.
        self.after_restore: Callable[[Transaction], None] | None = None
        self._followed_restore: float | None = None

    def distrust(self) -> None:
        """Have the next transaction check the tables, and read the keys again."""
        self._trusted_meta = None

    async def run(
        self,
        work: Callable[[Transaction], T],
        *,
        writes: bool,
        part: SharedWork | None = None,
        on_doubt: Callable[[StoreError], None] | None = None,
    ) -> T:
        """Run `work` atomically and durably, or raise `StoreError`.

        If that error came during the commit, which may still have succeeded, `on_doubt` is called
        first.
        """
        loop = asyncio.get_running_loop()
        jobs = self._jobs_by_loop.get(loop)
        if jobs is None:
            terms = JobTerms(self._pool_for, self._patience, self.backend.silence)
            forget = partial(self._jobs_by_loop.pop, loop, None)
            jobs = self._jobs_by_loop[loop] = LoopJobs(loop, terms, forget)
        job = StoreJob(work, writes, part)
        value: T
        value, error = await jobs.add(job)
        if error:
            error = self._reported(error)
            if on_doubt and job.has_begun_commit and isinstance(error, StoreError):
                on_doubt(error)
            raise error
        return value

    def run_with_others(
        self,
        do_all: Callable[[Transaction, Sequence[Any]], Sequence[T]],
        item: Any,
        *,
        writes: bool,
    ) -> Coroutine[Any, Any, T]:
        """`run`, in one transaction with the other waiting items that have the same `do_all`."""

        def alone(transaction: Transaction) -> T:
            return do_all(transaction, [item])[0]

        return self.run(alone, writes=writes, part=SharedWork(do_all, item))

    def transact(
        self, work: Callable[[Transaction], T], *, writes: bool = True, is_urgent: bool = False
    ) -> T:
        """`run`, for a thread that must go on while the loop is busy."""
        ended: Future[tuple[T, BaseException | None]] = Future()
        job = StoreJob(work, writes)
        job.deliver = lambda _, value, error: ended.set_result((value, error))
        pool = self._pool_for(job)
        pool.submit(job, is_urgent=is_urgent)
        while not ended.done():
            time_left = self._patience - pool.waited(job)
            if time_left <= 0 and pool.abandon(job):
                raise self._failure(DatabaseError(self.backend.silence))
            with contextlib.suppress(TimeoutError):
                ended.result(max(time_left, 0.01))
        value, error = ended.result()
        if error:
            raise self._reported(error)
        return value

    def _pool_for(self, job: StoreJob) -> WorkerPool:
        return self._writing if job.writes else self._reading

    def _perform(self, batch: Batch) -> Sequence[Any]:
        transactions: list[Transaction] = []

        def work(transaction: Transaction) -> Sequence[Any]:
            transactions.append(transaction)
            return batch.work(transaction)

        try:
            connection = self._prepared(batch.connection, batch.writes)
            since = self.witness.time_of_check
            values = connection.transact(work, batch.writes, batch.is_shared)
        except DatabaseError:
            self.distrust()
            raise
        if batch.writes:
            self.witness.note(transactions[-1], since)
            self.writes += 1
            action, self.on_first_write = self.on_first_write, None
            if action:
                action()
        return values

    def _prepared(self, connection: DatabaseConnection, writes: bool) -> DatabaseConnection:
        has_moved = connection.has_moved()
        if self.is_for_command:
            connection = self._for_command(connection, writes)
            if writes and self.meta:
                self._follow_restore(connection, self.meta)
            return connection
        if has_moved or self._trusted_meta is None:
            meta = connection.transact(migrations.read_meta, False)
            meta = meta or connection.transact(migrations.migrate, True)
            self.witness.restart(meta)
            self.meta = self._trusted_meta = self._follow_restore(connection, meta)
        if self.location and self.witness.is_due:  # Nobody restores a store in memory.
            self.meta = self._follow_restore(connection, self.witness.check(connection))
        elif self.meta:
            self._follow_restore(connection, self.meta)
        return connection

    def _follow_restore(self, connection: DatabaseConnection, meta: Meta) -> Meta:
        """Run `after_restore` before the new secret is used, so that no older yes is claimed."""
        if self.after_restore and meta.restored_at not in (None, self._followed_restore):
            connection.transact(self.after_restore, True)
            self._followed_restore = meta.restored_at
        return meta

    def _for_command(self, connection: DatabaseConnection, writes: bool) -> DatabaseConnection:
        """The connection itself if the store has today's format, or else one to a migrated copy.

        A command checks each time, since a server may migrate the store at any moment.
        """
        if meta := connection.transact(migrations.read_meta, False):
            self.meta = self._noticing_restore(connection, meta, writes)
            return connection
        found = connection.transact(migrations.read_format, False)
        stand_in: DatabaseConnection | None = None
        if not writes and found is None:
            stand_in = SQLite(None, self.backend.clock).connection()
        elif not writes:
            self._patience = _SECONDS_FOR_A_COPY
            stand_in = connection.private_copy()
        if stand_in is None:
            raise DatabaseError(_why_not_ready(found))
        self.meta = stand_in.transact(migrations.migrate, True)
        return stand_in

    def _noticing_restore(self, connection: DatabaseConnection, meta: Meta, writes: bool) -> Meta:
        """A command that writes records a restore, as a server does. A reader only logs it."""
        witness = self._last_servers_witness
        if witness is None:
            return meta
        witness.restart(meta)
        if writes:
            return witness.check(connection)
        loss = witness.unrecorded_loss(connection)
        if loss and not self.unrecorded_loss:
            logger.warning("The store %s has lost events, as after a restore.", self.location)
        self.unrecorded_loss = loss
        return meta._replace(restored_at=self.backend.clock.now()) if loss else meta

    def has_tables(self) -> bool:
        """For a command. False if no server has used the store yet."""
        return self.transact_in_any_format(migrations.read_format, writes=False) is not None

    def transact_in_any_format(self, work: Callable[[Transaction], T], *, writes: bool) -> T:
        """For a command. `work` gets the tables as they are, even if they have an older format."""
        connection = self.backend.connection()
        try:
            return connection.transact(work, writes)
        except DatabaseError as error:
            raise self._failure(error) from None
        finally:
            connection.close()

    def check_can_be_changed(self) -> None:
        """Raise if the store cannot be written, before a command asks a person for input."""
        self.transact(lambda transaction: None, writes=True)

    def _reported(self, error: BaseException) -> BaseException:
        """The error that a job's caller gets."""
        return self._failure(error) if isinstance(error, DatabaseError) else error

    def _failure(self, error: DatabaseError) -> StoreError:
        place = self.location or "in memory"
        whole = f"The store ({place}) cannot be used: {error.cause}. {error.detail}".rstrip()
        if self.is_for_command:
            return StoreError(whole)
        self.tell_operator(whole)
        return StoreError(f"The store cannot be used: {error.cause}. The server's log has more.")

    def tell_operator(self, problem: str) -> None:
        """Log a problem, but not once for each of the calls that meet it."""
        last, logged_at = self._logged
        if problem != last or time.monotonic() > logged_at + _LOG_AGAIN_AFTER:
            self._logged = problem, time.monotonic()
            logger.error("%s", problem)

    def give_way(self, batch_began: float) -> None:
        """Pause between two batches of upkeep, so that calls have the store most of the time."""
        self.closed.wait(max(2 * (time.monotonic() - batch_began), 0.01))

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            for pool in dict.fromkeys((self._reading, self._writing)):
                pool.close()


def _why_not_ready(found_format: int | None) -> str:
    if found_format is None:
        return "no server has used it yet"
    return (
        f"it has format {found_format}, and this command needs format {FORMAT}. Start an upgraded "
        "server first: it upgrades the store when it first uses it"
    )


class Tables:
    """One server's view of some of the tables."""

    def __init__(self, database: Database, server: str) -> None:
        self.database = database
        self.server = server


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
        def run(self: TablesT, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
            def work(transaction: Transaction) -> T:
                return method(self, transaction, *args, **kwargs)

            return self.database.run(work, writes=writes)

        return run

    return decorate
