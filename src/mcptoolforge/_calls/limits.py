"""A tool's time-out, concurrency and rate limit, in one process."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from mcptoolforge._calls.call import Call, Cutoff
from mcptoolforge._calls.threads import detached
from mcptoolforge._run.pool import FULL
from mcptoolforge._run.settings import parse_rate
from mcptoolforge.errors import ToolError

MOST_QUEUED = 100
_MOST_REMEMBERED = 10_000


class CallLimits:
    def __init__(
        self,
        tool: str,
        is_write: bool,
        timeout: float | None,
        max_concurrency: int | None,
        rate_limit: str | None,
    ) -> None:
        self._subject = f"Tool '{tool}'"
        self._is_write = is_write
        self._timeout = timeout
        self._slots = asyncio.Semaphore(max_concurrency) if max_concurrency else None
        self._queued = 0
        self._rate_limit = rate_limit
        self._rate = parse_rate(rate_limit)
        # For each caller, the time at which their rate allowance will be full again.
        self._whole_at: dict[str, float] = {}
        self._rounds: dict[tuple[str, int], None] = {}

    async def apply(
        self, call: Call, work: Callable[[], Coroutine[Any, Any, Any]], is_deferred: bool
    ) -> Any:
        """Run `work` within the limits.

        A deferred call takes no slot, since it only creates a task, and that task waits for a slot
        when it runs.
        """
        slots = None if is_deferred else self._slots
        if self._rate and not call.task:
            self._charge(call, *self._rate)
        has_begun = False
        try:
            async with asyncio.timeout(self._timeout) as clock:
                if slots:
                    await self._take_slot(call, slots)
                has_begun = True
                try:
                    # The work runs in its own asyncio task, so that the caller is answered on time
                    # even if the code ignores its cancellation.
                    return await (detached(call, work()) if self._timeout else work())
                finally:
                    if slots:
                        self._free_slot(call, slots)
        except TimeoutError:
            if not clock.expired():
                raise
        call.cutoff = call.cutoff or Cutoff.TIMED_OUT
        if call in call.run.threads.waiting:
            consequence = f"{FULL}. It was still waiting for one, and did not run."
        elif not has_begun and self._is_write:
            # The call may be a resend of the write that has the slot.
            consequence = (
                "It was still waiting for its turn. If you sent it before, that write may still "
                "complete: check before you try it again."
            )
        elif not has_begun:
            consequence = "It was still waiting for its turn, and did not run."
        elif self._is_write:
            consequence = "The write may still complete: check before you try it again."
        else:
            consequence = "Try a smaller request."
        raise ToolError(f"{self._subject} timed out after {self._timeout:g} s. {consequence}")

    async def _take_slot(self, call: Call, slots: asyncio.Semaphore) -> None:
        if self._queued >= MOST_QUEUED and not call.task:
            raise ToolError(f"{self._subject} is busy, and its queue is full. Try again shortly.")
        self._queued += 1
        try:
            await slots.acquire()
        finally:
            self._queued -= 1

    def _free_slot(self, call: Call, slots: asyncio.Semaphore) -> None:
        if call.lingering:
            call.run.spawn(call.settled()).add_done_callback(lambda _: slots.release())
        else:
            slots.release()

    def _charge(self, call: Call, calls: int, seconds: int) -> None:
        journal = call.journal
        if journal and journal.round and (journal.id, journal.round) not in self._rounds:
            # The first round was counted, so an answer to it is free. A resent answer counts.
            _remember(self._rounds, (journal.id, journal.round), None)
            return
        now, caller = time.monotonic() + call.run.clock.ahead, call.caller.identity
        whole_at = max(self._whole_at.get(caller, now), now) + seconds / calls
        if (wait := whole_at - now - seconds) > 1e-6:
            raise ToolError(
                f"{self._subject} is over its rate limit of {self._rate_limit}. "
                f"Retry in {math.ceil(wait * 10) / 10:g} s."
            )
        _remember(self._whole_at, caller, whole_at)


def _remember(recent: dict[Any, Any], key: Any, value: Any) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > _MOST_REMEMBERED:
        del recent[next(iter(recent))]
