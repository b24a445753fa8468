"""The threads that run transactions, and the deadline of each transaction."""

import enum
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from mcptoolforge._store.transactions import Connection, Transaction


class Stage(enum.Enum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    COMMITTING = enum.auto()
    ENDED = enum.auto()
    ABANDONED = enum.auto()


class AbandonedError(Exception):
    """Rolls back a transaction whose caller has already been told that it failed."""


class Job:
    """One transaction. `deliver` gets its value or its error, unless it is abandoned first."""

    def __init__(
        self,
        work: Callable[[Transaction], Any],
        writes: bool,
        deliver: Callable[[Any, BaseException | None], object],
    ) -> None:
        self.writes = writes
        self.stage = Stage.QUEUED
        self.waiting_since = time.monotonic()
        self.connection: Connection | None = None
        self._work = work
        self._deliver = deliver
        self._lock = threading.Lock()

    def advance(self, stage: Stage) -> bool:
        """False if it is too late, since the job has ended or was abandoned."""
        with self._lock:
            if self.stage in (Stage.ENDED, Stage.ABANDONED):
                return False
            self.stage = stage
            return True

    def work(self, transaction: Transaction) -> Any:
        value = self._work(transaction)
        if not self.advance(Stage.COMMITTING):
            raise AbandonedError
        return value

    def end(self, value: Any, error: BaseException | None) -> None:
        if self.advance(Stage.ENDED):
            self._deliver(value, error)

    def abandon(self) -> Stage:
        """Give up waiting. The result is how far the job had come."""
        with self._lock:
            reached = self.stage
            if reached is not Stage.ENDED:
                self.stage = Stage.ABANDONED
                if self.connection:
                    self.connection.interrupt()
            return reached


class Lane:
    """A queue of jobs, and threads with a connection each.

    They are not the tools' threads, since a tool that holds one of those may wait for the store.
    """

    def __init__(
        self,
        most_threads: int,
        connect: Callable[[], Connection],
        perform: Callable[[Connection, Job], Any],
    ) -> None:
        self._most_threads = most_threads
        self._connect = connect
        self._perform = perform
        self._jobs: deque[Job] = deque()
        # One ticket for each job. A thread that draws False ends.
        self._tickets: SimpleQueue[bool] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._lock = threading.Lock()
        self._last_success = 0.0

    def submit(self, job: Job, is_urgent: bool = False) -> None:
        if is_urgent:
            self._jobs.appendleft(job)
        else:
            self._jobs.append(job)
        with self._lock:
            self._unfinished += 1
            if len(self._threads) < min(self._unfinished, self._most_threads):
                thread = threading.Thread(target=self._serve, name="mcptoolforge-store")
                thread.daemon = True
                thread.start()
                self._threads.append(thread)
        self._tickets.put(True)

    def waited(self, job: Job) -> float:
        """Time in a queue that moves does not count: a busy store is not a broken one."""
        since = job.waiting_since
        if job.stage is Stage.QUEUED:
            since = max(since, self._last_success)
        return time.monotonic() - since

    def _serve(self) -> None:
        connection = self._connect()
        while self._tickets.get():
            self._run(self._jobs.popleft(), connection)
        connection.close()

    def _run(self, job: Job, connection: Connection) -> None:
        value, failure = None, None
        job.waiting_since = max(job.waiting_since, self._last_success)
        if job.advance(Stage.RUNNING):
            job.connection = connection
            try:
                value = self._perform(connection, job)
                self._last_success = time.monotonic()
            except BaseException as error:
                failure = error
        with self._lock:
            self._unfinished -= 1
        job.end(value, failure)

    def close(self) -> None:
        for _ in self._threads:
            self._tickets.put(False)
        deadline = time.monotonic() + 0.5
        for thread in self._threads:
            if thread is not threading.current_thread():  # The collector may close a store.
                thread.join(max(deadline - time.monotonic(), 0))
