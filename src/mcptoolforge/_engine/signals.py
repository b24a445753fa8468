"""The signals that stop a server. Every transport takes them in the same way."""

import asyncio
import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

if sys.platform == "win32":
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK)
else:
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

# One program may serve on several transports at once, and a signal stops them all.
_stops: list[Callable[[], None]] = []
# For each signal that we have taken, the handler that it had before.
_replaced: dict[int, Any] = {}
# For each signal: the server's handler, and the handler that a forked child gets in its place.
_in_forks: dict[int, tuple[Any, Any]] = {}
_forking = threading.local()


def unhandled_signals() -> list[signal.Signals]:
    """Return the stop signals for which the program has no handler of its own."""
    free = (signal.SIG_DFL, signal.default_int_handler, _stop_all)
    return [number for number in STOP_SIGNALS if signal.getsignal(number) in free]


@contextlib.contextmanager
def stopping_on(numbers: Iterable[int], stop: Callable[[], None]) -> Iterator[None]:
    """`stop` runs in a signal handler. Only the main thread can take signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _stops.append(stop)
    for number in numbers:
        if number not in _replaced:
            _replaced[number] = signal.signal(number, _stop_all) or signal.SIG_DFL
            replace_in_forks(number, _stop_all, _replaced[number])
    wake_on_signals()
    try:
        yield
    finally:
        _stops.remove(stop)
        while _replaced and not _stops:
            number, handler = _replaced.popitem()
            if signal.getsignal(number) is _stop_all:
                signal.signal(number, handler)


def _stop_all(*_: object) -> None:
    for stop in list(_stops):
        stop()


def wake_on_signals() -> None:
    """Make every signal wake the event loop.

    A sleeping loop misses a signal that another thread took, or that came just before it slept.
    Once the loop has a handler of its own for any one signal, all signals wake it.
    """
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        asyncio.get_running_loop().add_signal_handler(signal.SIGURG, lambda: None)


def replace_in_forks(number: int, servers: Any, childs: Any) -> None:
    """Give a forked child the handler `childs` in place of the server's handler `servers`.

    With the server's handler, the workers of a forked pool would survive `terminate()`.
    """
    _in_forks[number] = servers, childs
    _watch_forks()


@functools.cache
def _watch_forks() -> None:
    if sys.platform != "win32":
        # Stop signals are blocked during a fork, because a signal would be lost if it reached the
        # child before the child had its own handlers.
        def hold() -> None:
            _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

        def release() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

        def release_in_child() -> None:
            for number, (servers, childs) in _in_forks.items():
                if signal.getsignal(number) is servers:
                    signal.signal(number, childs)
            _stops.clear()
            _replaced.clear()
            release()

        os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release_in_child)
