"""uvicorn's HTTP connection, with the limits that it lacks, and one write for a small response."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LARGEST_HEAD = 262_144


class _JoinedWrites:
    """Holds a head that announces a length until its body comes, which saves a packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self.head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.head:
            data, self.head = self.head + data, b""
        elif data[:12] == b"HTTP/1.1 200" and b"\r\ncontent-length: " in data:
            self.head = bytes(data)
            return
        self._transport.write(data)

    def close(self) -> None:
        if self.head and not self.is_closing():
            self.write(b"")
        self._transport.close()


class Protocol(HttpToolsProtocol):
    """It bounds a request's head in size and time, and drops a client that has stopped reading."""

    patience: float
    _head_size = 0
    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._writes = _JoinedWrites(transport)
        self.transport = self._writes  # type: ignore[assignment]
        self._read_timer = self.loop.call_later(self.patience, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._read_timer, self._write_timer):
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        cycle, scope = self.cycle, self.scope
        HttpToolsProtocol.data_received(self, data)
        if self.cycle is not cycle:  # A head has ended.
            self._head_size = 0
            if self._read_timer:
                self._read_timer.cancel()
                self._read_timer = None
            return
        if scope and not (cycle and cycle.scope is scope):
            self._head_size += len(data)
            if self._head_size > _LARGEST_HEAD:
                self.send_400_response("The request's headers are too large.")
        if self._read_timer is None and (cycle is None or cycle.response_complete):
            self._read_timer = self.loop.call_later(self.patience, self.transport.abort)

    def on_response_complete(self) -> None:
        if self._writes.head:  # The answer to HEAD has no body.
            self._writes.write(b"")
        HttpToolsProtocol.on_response_complete(self)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reader(float("inf"))

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def _check_reader(self, unread_before: float) -> None:
        if (unread := self.transport.get_write_buffer_size()) >= unread_before:
            self.transport.abort()
        else:
            self._write_timer = self.loop.call_later(self.patience, self._check_reader, unread)
