"""The count of threads that one run's sync functions may hold at once."""

import asyncio
import contextlib
import logging
import time

from mcptoolforge.errors import ToolError

logger = logging.getLogger("mcptoolforge")

MOST_THREADS = 64
FULL = f"All {MOST_THREADS} threads of the pool for sync functions are in use"
# A pool in which no thread has come free for this long is stuck, not just busy.
_STUCK_AFTER = 5.0
_WARN_EVERY = 60.0


class ThreadPool:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(MOST_THREADS)
        self._releases = 0
        self._next_warning = 0.0
        # The calls that wait for a thread.
        self.waiting: set[object] = set()

    @property
    def is_full(self) -> bool:
        return self._free.locked()

    async def acquire(self, call: object, *, gives_up: bool) -> None:
        """Wait for a thread. With `gives_up`, raise if no thread has come free for too long."""
        if not self._free.locked():
            await self._free.acquire()
            return
        if time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + _WARN_EVERY
            logger.warning("%s, so calls wait. Look for a function that does not return.", FULL)
        self.waiting.add(call)
        try:
            if gives_up:
                await self._acquire_unless_stuck()
            else:
                await self._free.acquire()
        finally:
            self.waiting.discard(call)

    async def _acquire_unless_stuck(self) -> None:
        releases = None
        while releases != self._releases:
            releases = self._releases
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STUCK_AFTER):
                    await self._free.acquire()
                return
        raise ToolError(
            f"The write did not run. {FULL}, and none has come free in {_STUCK_AFTER:g} s. "
            "Try again later."
        )

    def release(self) -> None:
        self._releases += 1
        self._free.release()
