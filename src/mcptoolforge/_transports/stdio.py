"""The stdio transport: one message on each line, and nothing else on stdout."""

import asyncio
import contextlib
import functools
import os
import sys
from collections import deque

from mcptoolforge._engine.connection import Connection
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import begin_stopping, running
from mcptoolforge._engine.process import OwnProcess, Process
from mcptoolforge._engine.signals import stopping_on
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.jsonrpc import ID_WINDOW, UnreadableMessageError
from mcptoolforge._run.callers import LOCAL
from mcptoolforge._transports.pipes import Reader, Writer
from mcptoolforge._transports.stderr import unblock_stderr

# Seconds after the end of input: how long calls may go on, and when the process must be gone.
_FOR_CALLS = 3.0
_FOR_EVERYTHING = 4.5
# Lines are taken a few at a time, so that a client who is slow to read replies slows our reading.
_LINES_PER_TURN = 32
# At `max_calls`, reading pauses for this many seconds. Then it goes on, because the next line may
# be a cancellation.
_PATIENCE = 2.0


@functools.cache
def claim_stdio() -> tuple[int, int]:
    """Move the protocol to descriptors of its own, which no print and no child can reach."""
    descriptors = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    if sys.platform == "win32":
        import msvcrt

        for descriptor in descriptors:
            msvcrt.setmode(descriptor, os.O_BINARY)
    unblock_stderr()
    sys.stdout.flush()  # This comes after `dup2`, so that earlier prints go to stderr too.
    sys.stdout = sys.stderr
    return descriptors


class Lines:
    """Cuts a stream into lines. Of a line that is too long it keeps both ends, to find the id."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._is_too_long = False
        self.ready: deque[bytes | UnreadableMessageError] = deque()

    def feed(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n")
        for line in whole:
            if self._partial or len(line) > self._limit:
                self._keep(line)
                line, self._partial = bytes(self._partial), bytearray()
            if self._is_too_long:
                self._is_too_long = False
                self.ready.append(jsonrpc.too_large(line, line[-ID_WINDOW:], self._limit))
            elif line and not line.isspace():
                self.ready.append(line)
        if rest:
            self._keep(rest)

    def _keep(self, data: bytes) -> None:
        self._partial += data
        if self._is_too_long or len(self._partial) - self._partial.endswith(b"\r") > self._limit:
            self._is_too_long = True
            del self._partial[ID_WINDOW:-ID_WINDOW]


class _Stdio:
    can_send = True

    def __init__(self, dispatcher: Dispatcher, process: Process) -> None:
        self._dispatcher = dispatcher
        self._process = process
        self._loop = asyncio.get_running_loop()
        self._most_calls = dispatcher.run.settings.max_calls
        self._connection = Connection(dispatcher, self)
        self._lines = Lines(dispatcher.run.settings.max_message_bytes)
        source, sink = claim_stdio()
        self._writer = Writer(sink, on_drained=self._resume, on_broken=self.stop)
        self._reader = Reader(source, self._feed)
        self._is_held = False
        self._full_since: float | None = None
        self._has_input = True
        self._ended = asyncio.Event()

    @property
    def is_congested(self) -> bool:
        return self._writer.is_congested

    @property
    def is_connected(self) -> bool:
        return self._has_input  # A host that has closed our input is about to exit.

    def send(self, data: bytes) -> None:
        self._writer.write(data + b"\n")

    def _respond(self, reply: bytes | None) -> None:
        if reply:
            self._writer.write(reply + b"\n")
        if self._is_held:
            self._resume()

    def _feed(self, data: bytes) -> None:
        if not data:
            self._has_input = False
            self._process.limit_shutdown(_FOR_EVERYTHING)
            begin_stopping(self._dispatcher, _FOR_CALLS)
        self._lines.feed(data or b"\n")
        self._take_lines()

    def _resume(self) -> None:
        if self._is_held:
            self._is_held = False
            self._loop.call_soon(self._take_lines)

    def _take_lines(self) -> None:
        ready, connection = self._lines.ready, self._connection
        for _ in range(_LINES_PER_TURN):
            if not ready:
                break
            if self._writer.is_congested or self._is_full():
                self._is_held = True
                self._reader.pause()
                return
            line = ready.popleft()
            if isinstance(line, bytes):
                connection.receive(line, LOCAL, self._respond)
            else:
                connection.refuse(line.request_id, line, self._respond)
        if ready:
            self._reader.pause()
            self._loop.call_soon(self._take_lines)
        elif self._has_input:
            self._reader.resume()
        else:
            self._ended.set()

    def _is_full(self) -> bool:
        if len(self._connection.calls) < self._most_calls:
            self._full_since = None
            return False
        if self._full_since is None:
            self._full_since = self._loop.time()
            self._loop.call_later(_PATIENCE + 0.05, self._resume)
        return self._loop.time() < self._full_since + _PATIENCE

    def stop(self) -> None:
        self._process.limit_shutdown(_FOR_EVERYTHING)
        self._has_input = False
        self._ended.set()

    def stop_on_signal(self) -> None:
        self._process.limit_shutdown(_FOR_EVERYTHING)  # Set here, since the loop may be blocked.
        self._loop.call_soon_threadsafe(self.stop)

    async def serve(self) -> None:
        self._reader.resume()
        try:
            await self._ended.wait()
        finally:
            await self._finish()

    async def _finish(self) -> None:
        self._has_input = False
        self._reader.pause()
        self._lines.ready.clear()
        run = self._dispatcher.run
        begin_stopping(self._dispatcher, _FOR_CALLS)
        self._connection.end_input()
        await self._connection.finish_calls(run.time_left)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._writer.flushed(), run.time_left + 0.5)


async def serve_stdio(dispatcher: Dispatcher, process: Process) -> None:
    claim_stdio()
    dispatcher.run.has_one_client = True
    # Our signal handlers are set after the start-up hooks, and stay until the shutdown hooks end.
    with contextlib.ExitStack() as signals:
        async with running(dispatcher):
            stdio = _Stdio(dispatcher, process)
            signals.enter_context(stopping_on(process.stop_signals(), stdio.stop_on_signal))
            await stdio.serve()


def run_stdio(dispatcher: Dispatcher) -> None:
    claim_stdio()  # This must come before the loop opens descriptors of its own.
    process = OwnProcess()
    process.run(serve_stdio(dispatcher, process), asyncio.new_event_loop())
