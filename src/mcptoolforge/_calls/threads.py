"""Threads for sync functions. A call holds one from its first sync step to its last."""

import asyncio
import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable, Coroutine
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from mcptoolforge._calls.call import Call
from mcptoolforge.errors import ConfigurationError

T = TypeVar("T")
_Result = tuple[Any, BaseException | None]

# Going back to the loop and being woken again costs about as many seconds as this.
_QUICK = 0.0002
# If a function that was quick the last time is slow now, the loop waits only this many seconds.
_LONGEST_WAIT_IN_PLACE = 0.001

# The inboxes of idle threads. They are daemons, so that a stuck one cannot keep the process alive.
_idle: "list[SimpleQueue[_Step]]" = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class Pace:
    """Whether a function was quick the last time. If so, the loop waits for it in place.

    Then the two threads never want the interpreter's lock at once, which costs more than most
    validators, conditions and questions do.
    """

    is_quick = False


class _Step:
    """One piece of work for a lease's thread."""

    def __init__(self, lease: "Lease", work: Callable[[], Any], pace: Pace) -> None:
        self._lease = lease
        self._work = work
        self._pace = pace
        self._results: SimpleQueue[_Result] | None = SimpleQueue() if pace.is_quick else None
        # The thread takes this lock when the work ends, and the loop takes it when it gives up.
        # If the thread is first, the result goes to `_results`, and otherwise to the lease.
        self._first = threading.Lock()

    def perform(self) -> None:
        result: _Result
        began = time.perf_counter()
        try:
            result = self._lease.context.run(self._work), None
        except BaseException as error:
            result = None, error
        self._pace.is_quick = time.perf_counter() - began < _QUICK
        if self._results and self._first.acquire(blocking=False):
            self._results.put(result)
        else:
            self._lease.deliver(result)

    def result_in_place(self) -> _Result | None:
        """None if the lease will be given the result later."""
        if self._results is None:
            return None
        try:
            return self._results.get(timeout=_LONGEST_WAIT_IN_PLACE)
        except Empty:
            return None if self._first.acquire(blocking=False) else self._results.get()


def _work(inbox: SimpleQueue[_Step]) -> None:
    while True:
        inbox.get().perform()


class Lease:
    """One thread, and one set of context variables, for as long as a call needs them."""

    _waiter: asyncio.Future[_Result]

    def __init__(self, call: Call, is_counted: bool) -> None:
        self._call = call
        self._is_counted = is_counted
        self.context = contextvars.copy_context()
        self._is_busy = False
        try:
            self._inbox = _idle.pop()
        except IndexError:
            self._inbox = SimpleQueue()
            name = "mcptoolforge-tool"
            threading.Thread(target=_work, args=(self._inbox,), name=name, daemon=True).start()

    @classmethod
    async def take(cls, call: Call, is_write: bool = False) -> "Lease":
        # A call that holds a thread skips the queue for its second. Otherwise such calls could
        # deadlock.
        is_counted = not call.threads_held
        if is_counted:
            # A write gives up on a stuck pool, so that it does not run long after its caller has
            # left.
            await call.run.threads.acquire(call, gives_up=is_write and call.task is None)
        call.threads_held += 1
        return cls(call, is_counted)

    async def run(self, work: Callable[[], T], pace: Pace) -> T:
        if self._is_busy:  # A cancellation left its last step running.
            await self.idle()
        step = _Step(self, work, pace)
        self._inbox.put(step)
        value, error = step.result_in_place() or await self._result_later()
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    async def _result_later(self) -> _Result:
        call = self._call
        self._waiter = call.loop.create_future()
        self._is_busy = True
        try:
            return await self._waiter
        except asyncio.CancelledError:
            if self._is_busy:
                self._waiter = call.loop.create_future()
                call.lingering += (self._waiter,)
            raise

    def deliver(self, result: _Result) -> None:
        """The lease's thread calls this, to pass a result to the loop."""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._call.loop.call_soon_threadsafe(self._settle, result)

    def _settle(self, result: _Result) -> None:
        self._is_busy = False
        if not self._waiter.done():
            self._waiter.set_result(result)

    async def idle(self) -> None:
        """Wait for work that went on after its call was cancelled."""
        if self._is_busy:
            await asyncio.shield(self._waiter)

    def release(self, _: object = None) -> None:
        if self._is_busy:
            self._waiter.add_done_callback(self.release)
            return
        _idle.append(self._inbox)
        self._call.threads_held -= 1
        if self._is_counted:
            self._call.run.threads.release()


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Run, with no loop, a coroutine that never waits: the pipeline inside sync middleware."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    work.close()
    raise ConfigurationError(
        "Sync middleware cannot wrap async code. Use an async def that awaits next_callable()."
    )


def is_on_loop(call: Call) -> bool:
    """False in a tool's thread."""
    return asyncio._get_running_loop() is call.loop


def on_loop(call: Call, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Await the store even from inside sync middleware. Its threads are not the tools' threads."""
    return work if asyncio._get_running_loop() is call.loop else _from_a_thread(call, work)


async def _from_a_thread(call: Call, work: Coroutine[Any, Any, T]) -> T:
    return wait_on_loop(call, work)


def wait_on_loop(call: Call, work: Coroutine[Any, Any, T]) -> T:
    """For a tool's thread: run `work` on the call's loop, and block until it ends."""
    value, error = asyncio.run_coroutine_threadsafe(_contained(work), call.loop).result()
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


async def _contained(work: Coroutine[Any, Any, Any]) -> _Result:
    try:
        return await work, None
    except BaseException as error:  # SystemExit in a task would stop the loop.
        return None, error


async def detached(
    call: Call, work: Coroutine[Any, Any, T], may_cancel: Callable[[], bool] = lambda: True
) -> T:
    """Run `work` in a task of its own, so that a cancelled call need not wait for it to end."""
    ended: asyncio.Future[_Result] = call.loop.create_future()

    async def run() -> _Result:
        result = await _contained(work)
        if not ended.done():
            ended.set_result(result)
        return result  # The console shows it, if the call was cancelled meanwhile.

    def clean_up(task: object) -> None:
        work.close()  # A task that is cancelled before its first step never starts its work.
        ended.cancel()

    task = call.run.spawn(run())
    task.add_done_callback(clean_up)
    try:
        value, error = await ended
    except asyncio.CancelledError:
        call.lingering += (task,)
        if may_cancel():
            task.cancel()
        raise
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]
