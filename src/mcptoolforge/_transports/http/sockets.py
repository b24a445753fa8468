"""uvicorn's HTTP connection, with the limits that it lacks, and fewer writes."""

import asyncio
import math
import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mcptoolforge._transports.http.requests import REPLY_AT_ONCE, Send

_LARGEST_HEAD = 262_144
_MOST_HELD = 16_384
_REPLY = b"HTTP/1.1 200 OK\r\n%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class _JoinedWrites:
    """Small writes wait for the end of the loop's turn.

    A head and its body then share a packet, and the turn's requests are handled back to back, with
    no system call in between to empty the processor's caches.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._soon = loop.call_soon
        self.is_closing = transport.is_closing
        self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > _MOST_HELD:
            self._flush()
            self._transport.write(data)
            return
        if not self._held:
            self._soon(self._flush)
        self._held += data

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self._flush()
        self._transport.close()


class Protocol(HttpToolsProtocol):
    """A connection that limits the size and time of a request's head, and drops stalled readers.

    It uses one timer for the connection's whole life, in place of one timer for each request.
    """

    patience: float
    _head_size = 0
    # When the connection is closed, unless a request has arrived by then.
    _due = math.inf
    _unread = math.inf
    _read_at = 0.0
    # uvicorn's default headers, and the same as bytes. uvicorn replaces them each second for the
    # date.
    _default_headers: object = None
    _default_lines = b""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.transport = _JoinedWrites(transport, self.loop)  # type: ignore[assignment]
        self._due = self.loop.time() + self.patience
        self.app_state = {**self.app_state, REPLY_AT_ONCE: self._reply_at_once}
        self._check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        del self.app_state[REPLY_AT_ONCE]
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        cycle, scope = self.cycle, self.scope
        if b"h2c" in data and (cycle is None or not cycle.more_body):
            # Java's client offers an upgrade to h2c by default, and httptools would then drop the
            # body.
            head, blank, body = data.partition(b"\r\n\r\n")
            data = re.sub(rb"(?i)\r\nupgrade: *h2c(?=\r\n|$)", b"", head) + blank + body
        HttpToolsProtocol.data_received(self, data)
        if self.cycle is not cycle:  # A head has ended.
            self._head_size, self._due = 0, math.inf
            return
        if scope and not (cycle and cycle.scope is scope):
            self._head_size += len(data)
            if self._head_size > _LARGEST_HEAD:
                self.send_400_response("The request's headers are too large.")
        if cycle is None or cycle.response_complete:
            self._due = min(self._due, self.loop.time() + self.patience)

    def _reply_at_once(self, send: Send, body: bytes) -> bool:
        """Answer a POST with 200 and this JSON, in much less time than two ASGI messages take.

        False means that nothing was written, and that the caller must use `send`.
        """
        cycle = self.cycle
        if send != cycle.send or not cycle.keep_alive or len(body) > _MOST_HELD:
            return False  # Middleware, or a later request on the connection, changes `send`.
        if cycle.disconnected or cycle.response_started or self.flow.write_paused:
            return False
        if cycle.default_headers is not self._default_headers:
            self._default_headers = cycle.default_headers
            self._default_lines = b"".join(b"%b: %b\r\n" % each for each in cycle.default_headers)
        cycle.response_started = cycle.response_complete = True
        self.transport.write(_REPLY % (self._default_lines, len(body), body))
        cycle.message_event.set()
        self.on_response_complete()
        return True

    def on_response_complete(self) -> None:
        if self.pipeline or self.transport.is_closing():
            return super().on_response_complete()
        self.flow.resume_reading()
        self._due = self.loop.time() + self.timeout_keep_alive

    def _check(self) -> None:
        now, unread = self.loop.time(), self.transport.get_write_buffer_size()
        if not unread or unread != self._unread:
            self._unread, self._read_at = unread, now
        self._timer = self.loop.call_later(self.patience / 4, self._check)
        if now > self._read_at + self.patience:
            self.transport.abort()
        elif now > self._due:
            self.transport.close()
