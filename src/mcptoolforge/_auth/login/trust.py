"""Tokens that need no look at their session, for as long as no session has been ended.

Whoever ends one changes a mark in the store. Each process reads that mark once a second, however
many tokens are in use, and forgets them all if it has changed.
"""

import asyncio
import math
import time

from mcptoolforge._auth.claims import Verified
from mcptoolforge._auth.login.listing import last_ending
from mcptoolforge._calls.run import Run

_LOOK_EVERY = 1.0


class Trust:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._verified = Verified()
        self._mark: str | None = None
        self._next_look = -math.inf
        self._looking: asyncio.Task[None] | None = None

    def at_hand(self) -> Verified | None:
        """None if the store must be asked first."""
        return self._verified if time.monotonic() < self._next_look else None

    async def current(self) -> Verified:
        """Callers share one read, and its failure."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
            self._looking.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._looking)
        return self._verified

    async def _look(self) -> None:
        began = time.monotonic()
        mark = await last_ending(self._run.store.records)
        if mark != self._mark:
            self._mark = mark
            self.forget()
        self._next_look = began + _LOOK_EVERY

    def forget(self) -> None:
        # A new one, so that a check that is under way adds its token to the old one.
        self._verified = Verified()
