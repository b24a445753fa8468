"""Whether a server has its own process or shares one, which decides who may end the process."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Collection, Coroutine
from typing import Any, Protocol

from mcptoolforge._engine.signals import STOP_SIGNALS, unhandled_signals

# When the program ends, the idle threads of a pool get this many seconds to end by themselves.
_FOR_IDLE_THREADS = 0.5


class Process(Protocol):
    def stop_signals(self) -> Collection[int]:
        """The signals that the server should take."""

    def limit_shutdown(self, seconds: float) -> None:
        """Shutdown has begun, and should be over in this time. Safe in a signal handler."""


class SharedProcess:
    """For `run_async`: the program keeps its own signal handlers, and is never ended by us."""

    def stop_signals(self) -> Collection[int]:
        return unhandled_signals()

    def limit_shutdown(self, seconds: float) -> None:
        pass


class OwnProcess:
    """For `run`: no stuck thread, hook or loop may keep the process alive after a stop."""

    def __init__(self) -> None:
        self._timer: threading.Timer | None = None
        self._deadline: float | None = None

    def stop_signals(self) -> Collection[int]:
        return STOP_SIGNALS

    def limit_shutdown(self, seconds: float) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + seconds
            self._timer = threading.Timer(seconds, os._exit, [0])
            self._timer.daemon = True
            self._timer.start()

    def run(self, main: Coroutine[Any, Any, None], loop: asyncio.AbstractEventLoop) -> None:
        """Run `main` in `loop`.

        `asyncio.run` is not used, because it waits for tasks and threads that ignore cancellation.
        """
        asyncio.set_event_loop(loop)
        try:
            loop.run_until_complete(main)
            if left := asyncio.all_tasks(loop):
                for task in left:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(left, timeout=0.2))
        finally:
            if self._timer and self._deadline:
                self._timer.cancel()
                abandon_at_exit(threading.enumerate(), self._deadline, status=0)


def abandon_at_exit(threads: Collection[threading.Thread], deadline: float, status: int) -> None:
    """Make sure that `threads` cannot keep the process alive once the program has ended."""
    own = threading.current_thread(), threading.main_thread()
    left = [thread for thread in threads if not thread.daemon and thread not in own]
    if not left:
        return
    exiting = threading.Event()

    def watch() -> None:
        exiting.wait()
        for thread in threading.enumerate():
            if not thread.daemon and thread not in (*left, threading.main_thread()):
                thread.join()
        until = max(deadline, time.monotonic() + _FOR_IDLE_THREADS)
        for thread in left:
            thread.join(until - time.monotonic())
            if thread.is_alive():
                os._exit(status)

    # Both calls below raise RuntimeError if the main thread has already ended.
    try:
        # `atexit` would be too late: its functions run after Python has waited for every thread.
        threading._register_atexit(exiting.set)  # type: ignore[attr-defined]
    except RuntimeError:
        exiting.set()
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=watch, daemon=True).start()
