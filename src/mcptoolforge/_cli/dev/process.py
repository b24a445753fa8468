"""The console's end of the server's process."""

import asyncio
import contextlib
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, cast

from mcptoolforge._cli.dev.reports import ReportReader

# A server finishes its calls within five seconds of the end of its input.
_SECONDS_TO_EXIT = 6


class ServerProcess(asyncio.SubprocessProtocol):
    _transport: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport

    def __init__(self, reports: ReportReader) -> None:
        self.on_line: Callable[[bytes], None] = lambda line: None
        self.exited = asyncio.Event()
        self.has_spoken = False
        self._reports = reports
        self._unread = bytearray()
        self._drained = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._reports.feed(data)
            return
        self.has_spoken = True
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self.on_line(bytes(line))

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    @property
    def exit_code(self) -> int | None:
        return self._transport.get_returncode()

    def send(self, line: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(line + b"\n")

    async def stop(self) -> None:
        """End the server, with time for a claimed write to finish if the server had started."""
        self._stdin.close()
        try:
            await _within(_SECONDS_TO_EXIT if self.has_spoken else 0, self.exited)
        finally:
            if self.exit_code is None:
                with contextlib.suppress(ProcessLookupError):
                    self._transport.kill()
            await self.exited.wait()
            # The server's last output may still be in the pipe. The wait is short, since the
            # server's own child may hold the pipe open.
            await _within(0.5, self._drained)
            self._transport.close()


async def _within(seconds: float, event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


@contextlib.asynccontextmanager
async def server_process(
    flags: list[str], on_report: Callable[[str, Any], None]
) -> AsyncIterator[ServerProcess]:
    mark = secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="mcptoolforge-", ignore_cleanup_errors=True) as scratch:
        _, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: ServerProcess(ReportReader(mark, on_report)),
            *(sys.executable, "-P", "-u", "-m", f"{__package__}.child", *flags),
            *("--mark", mark, "--scratch-store", str(Path(scratch, "store.db"))),
            # Ctrl+C is for the console, which then stops the server in good order.
            start_new_session=True,
        )
        try:
            yield process
        finally:
            await process.stop()
