"""Threads for sync functions. A call holds one from its first sync step to its last."""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any, TypeVar

from mcptoolforge._calls.call import Call
from mcptoolforge.errors import ConfigurationError

T = TypeVar("T")
_Job = tuple["Lease", Callable[[], Any]]
_Result = tuple[Any, BaseException | None]

# The inboxes of idle threads. They are daemons, so that a stuck one cannot keep the process alive.
_idle: list[SimpleQueue[_Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _work(inbox: SimpleQueue[_Job]) -> None:
    while True:
        Lease.perform(*inbox.get())


class Lease:
    """One thread, and one set of context variables, for as long as a call needs them."""

    _waiter: asyncio.Future[_Result]

    def __init__(self, call: Call, is_counted: bool) -> None:
        self._call = call
        self._is_counted = is_counted
        self._context = contextvars.copy_context()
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

    async def run(self, work: Callable[[], T]) -> T:
        call = self._call
        if self._is_busy:  # A cancellation left its last step running.
            await self.idle()
        self._waiter = call.loop.create_future()
        self._is_busy = True
        self._inbox.put((self, work))
        try:
            value, error = await self._waiter
        except asyncio.CancelledError:
            if self._is_busy:
                self._waiter = call.loop.create_future()
                call.lingering += (self._waiter,)
            raise
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    def perform(self, work: Callable[[], Any]) -> None:
        result: _Result
        try:
            result = self._context.run(work), None
        except BaseException as error:
            result = None, error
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


async def on_loop(call: Call, work: Coroutine[Any, Any, T]) -> T:
    """Await the store even from inside sync middleware. Its threads are not the tools' threads."""
    if is_on_loop(call):
        return await work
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
    task = call.run.spawn(_contained(work))
    task.add_done_callback(lambda _: work.close())
    try:
        value, error = await asyncio.shield(task)
    except asyncio.CancelledError:
        call.lingering += (task,)
        if may_cancel():
            task.cancel()
        raise
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]
