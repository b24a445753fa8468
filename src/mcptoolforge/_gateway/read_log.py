"""Records the reads that pass the gateway: in batches, after their callers have their results."""

import asyncio
import json
import secrets
from collections.abc import Callable
from typing import NamedTuple

from mcptoolforge._client.stdio import within
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._writes.recorder import shortened
from mcptoolforge.errors import StoreError

_SECONDS_BETWEEN_BATCHES = 0.5
# Masking is done on the event loop, so a small batch keeps other calls from waiting for it.
_LARGEST_BATCH = 50
# While the store is down, reads beyond this number are only counted.
_MOST_WAITING = 10_000


class FinishedRead(NamedTuple):
    at: float
    caller: str
    client: str | None
    tool: str
    outcome: str
    masked_arguments: Callable[[], JSON]

    def event(self) -> TrailEvent:
        arguments = shortened(json.dumps(self.masked_arguments(), default=str))
        about = self.caller, self.tool, arguments, None, "not asked"
        details = present(client=self.client, asked_at=self.at)
        return TrailEvent(
            EventKind.READ, secrets.token_hex(16), self.outcome, *about, None, details
        )


class ReadLog:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._waiting: list[FinishedRead] = []
        self._dropped = 0
        self._has_work = asyncio.Event()
        self._is_closing = asyncio.Event()
        self._task = asyncio.create_task(self._keep())

    def add(self, read: FinishedRead) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(read)
        else:
            self._dropped += 1
        self._has_work.set()

    async def close(self) -> None:
        """The task is not cancelled, since a batch that is being stored would then be in doubt."""
        self._is_closing.set()
        self._has_work.set()
        await self._task
        if missing := len(self._waiting) + self._dropped:
            logger.error("%d reads are not in the audit trail, since the store was down.", missing)

    async def _keep(self) -> None:
        while True:
            await self._has_work.wait()
            await within(_SECONDS_BETWEEN_BATCHES, self._is_closing)
            is_last = self._is_closing.is_set()
            try:
                await self._store_all()
            except StoreError:  # The store has logged why. The reads wait for the next try.
                self._has_work.set()
            else:
                if not self._is_closing.is_set():
                    self._has_work.clear()
            if is_last:
                return

    async def _store_all(self) -> None:
        while self._waiting:
            store, batch = self._run.store, self._waiting[:_LARGEST_BATCH]
            await store.ledger.keys()  # The arguments are masked with one of these.
            await store.trail.append(*(each.event() for each in batch))
            del self._waiting[: len(batch)]
