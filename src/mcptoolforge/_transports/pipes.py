"""Reading and writing the protocol's descriptors without blocking the loop.

The loop watches a POSIX pipe or socket itself. A file, a terminal or a Windows pipe gets a thread.
"""

import asyncio
import contextlib
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

# Reads stay below the size at which the allocator maps fresh memory for every read.
_CHUNK = 65_536
_CONGESTED = 1_000_000


def _can_watch(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


class Reader:
    """Gives `feed` each chunk, and then empty bytes. It begins paused."""

    def __init__(self, descriptor: int, feed: Callable[[bytes], None]) -> None:
        self._descriptor = descriptor
        self._feed = feed
        self._loop = asyncio.get_running_loop()
        self._is_reading = False
        self._may_read: threading.Event | None = None
        if not _can_watch(descriptor):
            self._may_read = threading.Event()
            threading.Thread(
                target=self._read_in_thread, args=[self._may_read], daemon=True
            ).start()

    def resume(self) -> None:
        if not self._is_reading:
            self._is_reading = True
            if self._may_read:
                self._may_read.set()
            else:
                self._loop.add_reader(self._descriptor, self._read_now)

    def pause(self) -> None:
        if self._is_reading and not self._may_read:
            self._is_reading = False
            self._loop.remove_reader(self._descriptor)

    def _read_now(self) -> None:
        try:
            data = os.read(self._descriptor, _CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.pause()
        self._feed(data)

    def _read_in_thread(self, may_read: threading.Event) -> None:
        """One chunk for each `resume`."""
        data = b"-"
        while data:
            may_read.wait()
            may_read.clear()
            try:
                data = os.read(self._descriptor, _CHUNK)
            except OSError:
                data = b""
            try:
                self._loop.call_soon_threadsafe(self._deliver, data)
            except RuntimeError:  # The loop has closed.
                return

    def _deliver(self, data: bytes) -> None:
        self._is_reading = False
        self._feed(data)


class Writer:
    def __init__(
        self, descriptor: int, on_drained: Callable[[], None], on_broken: Callable[[], None]
    ) -> None:
        self._descriptor = descriptor
        self._on_drained = on_drained
        self._on_broken = on_broken
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[memoryview] = deque()
        self._unwritten = 0
        self._emptied = asyncio.Event()
        self.is_congested = False
        self._inbox: SimpleQueue[bytes] | None = None
        # If stderr shares this pipe, as with `2>&1`, the descriptor must stay blocking, or log
        # lines would fail. A thread then does the writing.
        if _can_watch(descriptor) and not os.path.sameopenfile(descriptor, 2):
            if sys.platform != "win32":
                os.set_blocking(descriptor, False)
        else:
            self._inbox = SimpleQueue()
            threading.Thread(target=self._write_in_thread, args=[self._inbox], daemon=True).start()

    def write(self, data: bytes) -> None:
        if self._inbox:
            self._inbox.put(data)
            self._count(len(data))
            return
        written = 0 if self._waiting else self._try(data)
        if written < len(data):
            if not self._waiting:
                self._loop.add_writer(self._descriptor, self._write_waiting)
            self._waiting.append(memoryview(data)[written:])
            self._count(len(data) - written)

    def _try(self, data: bytes | memoryview) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            self._loop.call_soon_threadsafe(self._on_broken)
            return len(data)

    def _write_waiting(self) -> None:
        while self._waiting:
            data = self._waiting.popleft()
            written = self._try(data)
            self._count(-written)
            if written < len(data):
                self._waiting.appendleft(data[written:])
                return
        self._loop.remove_writer(self._descriptor)

    def _write_in_thread(self, inbox: SimpleQueue[bytes]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            while True:
                data = rest = memoryview(inbox.get())
                while rest:
                    rest = rest[self._try(rest) :]
                self._loop.call_soon_threadsafe(self._count, -len(data))

    def _count(self, change: int) -> None:
        self._unwritten += change
        was_congested, self.is_congested = self.is_congested, self._unwritten > _CONGESTED
        if was_congested and not self.is_congested:
            self._on_drained()
        if not self._unwritten:
            self._emptied.set()

    async def flushed(self) -> None:
        while self._unwritten:
            self._emptied.clear()
            await self._emptied.wait()
