"""Server-sent events, read from bytes, with a limit on the size of one."""

from collections.abc import Iterator
from typing import NamedTuple

from mcptoolforge._client.stdio import too_large


class Event(NamedTuple):
    kind: str
    data: bytes


class EventReader:
    def __init__(self, limit: int) -> None:
        # What a new request needs in order to carry the stream on.
        self.last_id: str | None = None
        self.retry = 1.0
        self._limit = limit
        self.begin_stream()

    def begin_stream(self) -> None:
        self._partial = bytearray()
        self._data = bytearray()
        self._kind = "message"
        self._id = self.last_id
        self._ended_in_return = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        if self._ended_in_return:
            chunk = chunk.removeprefix(b"\n")
        self._ended_in_return = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            self._partial += piece
            if len(self._partial) + len(self._data) > self._limit:
                raise too_large(self._limit)
            if not piece.endswith((b"\n", b"\r")):
                continue
            line, self._partial = bytes(self._partial).rstrip(b"\r\n"), bytearray()
            if line:
                self._take_field(line.removeprefix(b"\xef\xbb\xbf"))
                continue
            event = Event(self._kind, bytes(self._data).strip())
            self._kind, self._data, self.last_id = "message", bytearray(), self._id
            if event.data:
                yield event

    def _take_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data += value + b"\n"
        elif name == b"event":
            self._kind = value.decode(errors="replace") or "message"
        elif name == b"id" and value.isascii():
            self._id = value.decode() or None
        elif name == b"retry" and value.isdigit() and len(value) < 7:
            self.retry = int(value) / 1000
