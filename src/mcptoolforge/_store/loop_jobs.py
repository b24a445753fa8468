"""How an event loop hands its jobs to the store's threads, and takes their results back.

Waking a thread costs more than most jobs do, and so does each contention for the GIL. So the jobs
of one turn of the loop are handed over together, and their results come back together.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from mcptoolforge._store.transactions import DatabaseError
from mcptoolforge._store.workers import StoreJob, WorkerPool
from mcptoolforge.errors import StoreError

JobResult = tuple[Any, BaseException | None]


class JobTerms(NamedTuple):
    """What a loop's jobs need to know of their database."""

    pool_for: Callable[[StoreJob], WorkerPool]
    # The seconds that a job may take, and the error's text for a job that takes longer.
    patience: float
    silence: str


class LoopJobs:
    """The jobs that one loop waits for. Only `_deliver` is called from another thread."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, terms: JobTerms, on_empty: Callable[[], object]
    ) -> None:
        self._loop = loop
        self._terms = terms
        self._on_empty = on_empty
        self._waiters: dict[StoreJob, asyncio.Future[JobResult]] = {}
        self._to_start: list[StoreJob] = []
        self._results: deque[tuple[StoreJob, JobResult]] = deque()
        # True once a thread has asked the loop to take the results, so that no other need ask.
        self._will_collect = False
        self._timer = loop.call_later(terms.patience, self._check_deadlines)

    def add(self, job: StoreJob) -> asyncio.Future[JobResult]:
        job.deliver = self._deliver
        if not self._to_start:
            self._loop.call_soon(self._start_all)
        self._to_start.append(job)
        waiter = self._waiters[job] = self._loop.create_future()
        return waiter

    def _start_all(self) -> None:
        jobs, self._to_start = self._to_start, []
        by_pool: dict[WorkerPool, list[StoreJob]] = {}
        for job in jobs:
            by_pool.setdefault(self._terms.pool_for(job), []).append(job)
        for pool, its_jobs in by_pool.items():
            try:
                pool.submit(*its_jobs)
            except StoreError as error:
                for job in its_jobs:
                    self._settle(job, (None, error))

    def _deliver(self, job: StoreJob, value: Any, error: BaseException | None) -> None:
        self._results.append((job, (value, error)))
        if not self._will_collect:
            self._will_collect = True
            try:
                self._loop.call_soon_threadsafe(self._collect)
            except RuntimeError:  # The loop has closed.
                self._on_empty()

    def _collect(self) -> None:
        self._will_collect = False
        while self._results:
            self._settle(*self._results.popleft())

    def _settle(self, job: StoreJob, result: JobResult) -> None:
        waiter = self._waiters.pop(job)
        if not waiter.done():
            waiter.set_result(result)
        if not self._waiters:
            self._timer.cancel()
            self._on_empty()

    def _check_deadlines(self) -> None:
        next_check = self._terms.patience
        for job in [each for each in self._waiters if each not in self._to_start]:
            pool = self._terms.pool_for(job)
            time_left = self._terms.patience - pool.waited(job)
            if time_left > 0:
                next_check = min(next_check, time_left)
            elif pool.abandon(job):
                self._settle(job, (None, DatabaseError(self._terms.silence)))
        if self._waiters:
            self._timer = self._loop.call_later(next_check, self._check_deadlines)
