"""Tokens that need no look at their session, for as long as no session has been ended.

Whoever ends one changes a mark in the store. Each process reads that mark once a second, however
many tokens are in use, and forgets them all if it has changed.
"""

import asyncio
import math
import time

from mcptoolforge._auth.login.listing import last_ending
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run

_LOOK_EVERY = 1.0
_MOST_TOKENS = 4096
_UNKNOWN = None, -math.inf


class Trust:
    def __init__(self, run: Run) -> None:
        self._run = run
        # By the whole Authorization header, so that a call need not even parse it.
        self._known: dict[bytes, tuple[Caller, float]] = {}
        self._mark: str | None = None
        self._next_look = -math.inf
        self._looking: asyncio.Task[None] | None = None
        # Counts each `forget`, so that a check that began before one is not remembered.
        self.round = 0

    def recall(self, authorization: bytes) -> Caller | None:
        caller, until = self._known.get(authorization, _UNKNOWN)
        now = time.monotonic()
        return caller if now < until and now < self._next_look else None

    def remember(self, authorization: bytes, caller: Caller, seconds: float, round: int) -> None:
        if round == self.round:
            self._known.pop(authorization, None)
            if len(self._known) >= _MOST_TOKENS:
                del self._known[next(iter(self._known))]
            self._known[authorization] = caller, time.monotonic() + seconds

    def forget(self) -> None:
        self._known.clear()
        self.round += 1

    async def catch_up(self) -> None:
        """Read the mark, if that is due. Callers share one read, and its failure."""
        if time.monotonic() < self._next_look:
            return
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
            self._looking.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._looking)

    async def _look(self) -> None:
        began = time.monotonic()
        mark = await last_ending(self._run.store.records)
        if mark != self._mark:
            self._mark = mark
            self.forget()
        self._next_look = began + _LOOK_EVERY
