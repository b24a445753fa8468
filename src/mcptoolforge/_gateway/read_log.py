"""Records the reads that pass the gateway, just after their callers have their results.

A host may kill its servers at any moment, so a read is stored at once. Only a long flood of reads
is stored in batches, since a commit costs more than several reads do.
"""

import asyncio
import json
import math
import secrets
import time
from dataclasses import dataclass
from typing import NamedTuple

from mcptoolforge._calls.masking import masker_for
from mcptoolforge._client.stdio import within
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.values import moment
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._tools.json_target import JsonTarget
from mcptoolforge._writes.recorder import shortened
from mcptoolforge.errors import StoreError

_COMMITS_A_SECOND = 20
# After a quiet time, this many commits follow each other with no pause.
_COMMITS_AT_ONCE = 20
_SECONDS_AFTER_A_FAILURE = 0.5
_LARGEST_BATCH = 250
# Masking is done on the event loop, so other calls get a turn after this many reads.
_MASKED_AT_ONCE = 50
# While the store is down, reads beyond this number are only counted.
_MOST_WAITING = 10_000
_as_json = json.JSONEncoder(default=str).encode


class FinishedRead(NamedTuple):
    """The facts of one read. They are masked and encoded later, when their batch is stored."""

    at: float
    caller: Caller
    client: Client
    tool: str
    outcome: str
    arguments: JSON
    target: JsonTarget
    secret_names: tuple[str, ...]

    def event(self, run: Run, record: str) -> TrailEvent:
        caller = self.caller.identity
        masker = masker_for(run, caller, self.secret_names)
        masked = masker.for_record(self.target.masked(self.arguments, masker))
        about = caller, self.tool, shortened(_as_json(masked)), None, "not asked"
        details = present(client=self.client.name, asked_at=self.at)
        return TrailEvent(EventKind.READ, record, self.outcome, *about, None, details)


@dataclass
class _Gap:
    """Reads that found no room to wait. The trail says how many there were, and when."""

    first_at: float
    last_at: float
    reads: int = 1

    def event(self, run: Run, record: str) -> TrailEvent:
        result = (
            f"{self.reads:,} read(s) from {moment(self.first_at)} to {moment(self.last_at)} are "
            f"not recorded, since {_MOST_WAITING:,} others were waiting for the store."
        )
        about = "server", "*", "{}", None, "reads not recorded"
        return TrailEvent(EventKind.READ, record, "error", *about, details={"result": result})


class ReadLog:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._waiting: list[FinishedRead | _Gap] = []
        # The events of the first reads that wait. They stay the same until they are stored.
        self._batch: list[TrailEvent] = []
        # The next commit may begin at this time. Each commit makes it later.
        self._next_commit_at = -math.inf
        self._has_work = asyncio.Event()
        self._is_closing = asyncio.Event()
        self._task = asyncio.create_task(self._keep())

    def add(self, read: FinishedRead) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(read)
        elif isinstance(gap := self._waiting[-1], _Gap):
            gap.last_at, gap.reads = read.at, gap.reads + 1
        else:
            self._waiting.append(_Gap(read.at, read.at))
        self._has_work.set()

    async def close(self) -> None:
        """Store the reads that wait.

        The task is not cancelled, since nobody would then know whether its current batch was
        stored.
        """
        self._is_closing.set()
        self._has_work.set()
        await self._task
        if missing := sum(each.reads if isinstance(each, _Gap) else 1 for each in self._waiting):
            logger.error("%d reads are not in the audit trail, since the store was down.", missing)

    async def _keep(self) -> None:
        while self._waiting or not self._is_closing.is_set():
            if not self._waiting:
                self._has_work.clear()
                await self._has_work.wait()
                continue
            await self._wait_for_turn()
            is_last_try = self._is_closing.is_set()
            try:
                await self._store_batch()
            except StoreError:  # The store has logged why. The reads wait for the next try.
                if is_last_try:
                    return
                await within(_SECONDS_AFTER_A_FAILURE, self._is_closing)

    async def _wait_for_turn(self) -> None:
        if len(self._waiting) >= _LARGEST_BATCH:
            return
        now = time.monotonic()
        turn = max(self._next_commit_at, now - _COMMITS_AT_ONCE / _COMMITS_A_SECOND)
        self._next_commit_at = turn + 1 / _COMMITS_A_SECOND
        if turn > now:
            await within(turn - now, self._is_closing)

    async def _store_batch(self) -> None:
        store = self._run.store
        if not self._batch:
            await store.ledger.keys()  # Masking the arguments needs the store's salt.
            self._batch = await _events_of(self._waiting[:_LARGEST_BATCH], self._run)
        await store.trail.append_once(self._batch)
        del self._waiting[: len(self._batch)]
        self._batch = []


async def _events_of(reads: list[FinishedRead | _Gap], run: Run) -> list[TrailEvent]:
    # All ids come from one call, since each call releases the GIL, which is slow under load.
    ids, events = secrets.token_bytes(16 * len(reads)).hex(" ", 16).split(), []
    for read, record in zip(reads, ids, strict=True):
        events.append(read.event(run, record))
        if len(events) % _MASKED_AT_ONCE == 0:
            await asyncio.sleep(0)
    return events
