"""Keeps the server from blocking on stderr, when the host does not read it and the pipe is full."""

import atexit
import contextlib
import os
import stat
import sys
import threading
from queue import SimpleQueue

# A write waits this many seconds for a full pipe. After that, it and later writes wait in memory.
_PATIENCE = 0.5
_MOST_HELD = 1_000_000


def unblock_stderr() -> None:
    """Send what Python writes to stderr, and to the old stdout, through a thread.

    The streams are changed in place, because log handlers already hold them. The descriptor is left
    alone, so that the output of a crash still reaches the host.
    """
    mode = os.fstat(2).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return
    relay = _Relay()
    for stream in filter(None, (sys.__stderr__, sys.__stdout__)):
        file = getattr(stream.buffer, "raw", stream.buffer)  # With `python -u` there is no buffer.
        file.write = relay.write  # type: ignore[method-assign]
    atexit.register(relay.flush)


class _Relay:
    """While the host reads, each write is done before it returns, so nothing is late or lost."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._inbox: SimpleQueue[tuple[bytes, threading.Event]] = SimpleQueue()
        self._counting = threading.RLock()  # A signal handler may write too.
        self._held = 0
        self._dropped = 0
        self._is_stalled = False
        threading.Thread(target=self._pass_on, name="mcptoolforge-stderr", daemon=True).start()

    def write(self, data: bytes) -> int:
        data = bytes(data)
        if os.getpid() != self._pid or sys.is_finalizing():  # The thread is gone.
            if not self._is_stalled:
                _write_all(data)
        elif not self._is_stalled:
            self._wait_for(self._put(data))
        elif self._held + len(data) <= _MOST_HELD:
            self._put(data)
        else:
            with self._counting:
                self._dropped += len(data)
        return len(data)

    def flush(self) -> None:
        if self._is_stalled:
            self._wait_for(self._put(b""))

    def _put(self, data: bytes) -> threading.Event:
        written = threading.Event()
        with self._counting:
            self._held += len(data)
        self._inbox.put((data, written))
        return written

    def _wait_for(self, written: threading.Event) -> None:
        if not written.wait(_PATIENCE):
            with self._counting:
                self._is_stalled = self._held > 0

    def _pass_on(self) -> None:
        while True:
            data, written = self._inbox.get()
            _write_all(data)
            with self._counting:
                self._held -= len(data)
                # The stall ends before the notice of dropped bytes is sent, because nothing may be
                # dropped once the host has read that notice.
                if not self._held:
                    self._is_stalled = False
                if not self._held and self._dropped:
                    self._put(b"\n[%d bytes were dropped: stderr was not read]\n" % self._dropped)
                    self._dropped = 0
            written.set()


def _write_all(data: bytes) -> None:
    rest = memoryview(data)
    with contextlib.suppress(OSError):  # The host has closed its end.
        while rest:
            rest = rest[os.write(2, rest) :]
