"""The threads that run transactions, the jobs that share one, and the deadline of each job."""

import enum
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

from mcptoolforge._store.transactions import DatabaseConnection, Transaction
from mcptoolforge.errors import StoreError

# SQLite before 3.32 takes at most 999 values in one statement.
_LARGEST_BATCH = 64

DoAll = Callable[[Transaction, Sequence[Any]], Sequence[Any]]


class JobState(enum.Enum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    COMMITTING = enum.auto()
    ENDED = enum.auto()
    ABANDONED = enum.auto()


class AbandonedError(Exception):
    """Rolls back a transaction whose caller has already been told that it failed."""


class SharedWork(NamedTuple):
    """Lets a job share a transaction with the waiting jobs that have the same `do_all`.

    `do_all` takes the item of each job, and gives the value of each. If it raises, nothing is
    committed and each job does its own work alone, so it need handle only the ordinary case.
    """

    do_all: DoAll
    item: Any


class StoreJob:
    """One caller's work. `deliver` gets its value or its error, unless it is abandoned first."""

    deliver: "Callable[[StoreJob, Any, BaseException | None], object]"
    batch: "Batch | None" = None
    # Once the commit has begun, a failure does not prove that the work was rolled back.
    has_begun_commit = False
    # The job's deadline counts from this time.
    waiting_since = 0.0

    def __init__(
        self, work: Callable[[Transaction], Any], writes: bool, part: SharedWork | None = None
    ) -> None:
        self.work = work
        self.writes = writes
        self.part = part
        self.state = JobState.QUEUED


class Batch:
    """The jobs of one transaction, once a thread has taken them."""

    def __init__(
        self, jobs: list[StoreJob], connection: DatabaseConnection, lock: threading.Lock
    ) -> None:
        self.jobs = jobs
        self.connection = connection
        self.writes = jobs[0].writes
        self.is_shared = len(jobs) > 1
        self._lock = lock

    def work(self, transaction: Transaction) -> Sequence[Any]:
        if self.is_shared:
            parts = [job.part for job in self.jobs if job.part]
            values = parts[0].do_all(transaction, [part.item for part in parts])
        else:
            values = [self.jobs[0].work(transaction)]
        with self._lock:
            if any(job.state is JobState.ABANDONED for job in self.jobs):
                raise AbandonedError
            for job in self.jobs:
                job.state = JobState.COMMITTING
                job.has_begun_commit = self.writes
        return values


class WorkerPool:
    """A queue of jobs, and threads with a connection each.

    These threads are separate from the tools' threads, since a tool may block its thread while it
    waits for the store. A job is never delayed to fill a batch: it shares a transaction only with
    jobs that are already in the queue.
    """

    def __init__(
        self,
        most_threads: int,
        connect: Callable[[], DatabaseConnection],
        perform: Callable[[Batch], Sequence[Any]],
    ) -> None:
        self._most_threads = most_threads
        self._connect = connect
        self._perform = perform
        # Each list becomes one transaction.
        self._queue: deque[list[StoreJob]] = deque()
        # The lists in the queue that another job may still join.
        self._joinable: dict[DoAll, list[StoreJob]] = {}
        # This has one True for each list in the queue. A thread that takes a False ends.
        self._tickets: SimpleQueue[bool] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        # This lock guards the queue, and the state of every job.
        self._lock = threading.Lock()
        self._last_success = 0.0
        self._is_closed = False

    def submit(self, *jobs: StoreJob, is_urgent: bool = False) -> None:
        if self._is_closed:
            raise StoreError("The store cannot be used: the server is shutting down.")
        now = time.monotonic()
        with self._lock:
            if not (self._threads or self._start_thread()):
                raise StoreError("The store cannot be used: the system lets it start no thread.")
            for job in jobs:
                job.waiting_since = now
                company = self._joinable.get(job.part.do_all) if job.part else None
                if company and len(company) < _LARGEST_BATCH:
                    company.append(job)
                    continue
                alone = [job]
                if job.part:
                    self._joinable[job.part.do_all] = alone
                self._enqueue(alone, is_urgent)

    def _enqueue(self, jobs: list[StoreJob], is_urgent: bool) -> None:
        if is_urgent:
            self._queue.appendleft(jobs)
        else:
            self._queue.append(jobs)
        self._unfinished += 1
        if len(self._threads) < min(self._unfinished, self._most_threads):
            self._start_thread()
        self._tickets.put(True)

    def _start_thread(self) -> bool:
        """False at the system's limit of threads. Jobs then wait for the existing threads."""
        thread = threading.Thread(target=self._serve, name="mcptoolforge-store", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            return False
        self._threads.append(thread)
        return True

    def waited(self, job: StoreJob) -> float:
        """How long a job has waited.

        Time in a queue that is moving does not count, since a busy store is not a broken one.
        """
        since = job.waiting_since
        if job.state is JobState.QUEUED:
            since = max(since, self._last_success)
        return time.monotonic() - since

    def abandon(self, job: StoreJob) -> bool:
        """Give up waiting. False if it is too late for that, since the job has ended."""
        with self._lock:
            if job.state is JobState.ENDED:
                return False
            job.state = JobState.ABANDONED
            # The connection is left alone for as long as another job still waits for it.
            if job.batch and all(each.state is JobState.ABANDONED for each in job.batch.jobs):
                job.batch.connection.interrupt()
            return True

    def _serve(self) -> None:
        connection = self._connect()
        while self._tickets.get():
            self._run_next(connection)
        connection.close()

    def _run_next(self, connection: DatabaseConnection) -> None:
        batch = self._take_next(connection)
        if batch is None:
            return
        failure = None
        try:
            values = self._perform(batch)
            self._last_success = time.monotonic()
        except BaseException as error:
            values, failure = [None] * len(batch.jobs), error
        # A commit that reported a failure may still have succeeded, so it is never tried again.
        goes_alone = bool(failure) and batch.is_shared and not batch.jobs[0].has_begun_commit
        with self._lock:
            self._unfinished -= 1
            for job in reversed(batch.jobs):
                job.batch = None
                if job.state is JobState.ABANDONED:
                    continue
                if goes_alone:
                    job.state = JobState.QUEUED
                    self._enqueue([job], is_urgent=True)
                else:
                    job.state = JobState.ENDED
        if not goes_alone:
            for job, value in zip(batch.jobs, values, strict=True):
                if job.state is JobState.ENDED:
                    job.deliver(job, value, failure)

    def _take_next(self, connection: DatabaseConnection) -> Batch | None:
        """The next batch. None if all of its jobs were abandoned in the queue."""
        with self._lock:
            queued = self._queue.popleft()
            part = queued[0].part
            if part and self._joinable.get(part.do_all) is queued:
                del self._joinable[part.do_all]
            jobs = [job for job in queued if job.state is JobState.QUEUED]
            if not jobs:
                self._unfinished -= 1
                return None
            batch = Batch(jobs, connection, self._lock)
            for job in jobs:
                job.state, job.batch = JobState.RUNNING, batch
                job.waiting_since = max(job.waiting_since, self._last_success)
            return batch

    def close(self) -> None:
        self._is_closed = True
        for _ in self._threads:
            self._tickets.put(False)
        deadline = time.monotonic() + 0.5
        for thread in self._threads:
            # As Python exits, the garbage collector may close a store from one of these threads.
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))
