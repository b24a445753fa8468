"""One HTTP request, and the limits that hold across all of them."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any

from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.jsonrpc import INVALID_REQUEST, RequestId
from mcptoolforge._run.settings import Settings
from mcptoolforge.errors import ProtocolError

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
Header = tuple[bytes, bytes]

# The key in a scope's `state` under which our connection class offers its quick way to reply.
REPLY_AT_ONCE = "mcptoolforge.reply_at_once"

_JSON = (b"content-type", b"application/json")
_SWEEP_EVERY = 0.1
# A call that is quiet for this long becomes a stream. Hosts and proxies give up at about a minute.
LONGEST_SILENCE = 15.0
# At most this many bodies of the largest size may be half read at once.
_BODIES_AT_ONCE = 16


class RefusedError(Exception):
    """Ends a request with an HTTP error, and a JSON-RPC error as its body."""

    def __init__(
        self,
        status: int,
        reason: str | ProtocolError,
        headers: Sequence[Header] = (),
        request_id: RequestId | None = None,
    ) -> None:
        error = ProtocolError(INVALID_REQUEST, reason) if isinstance(reason, str) else reason
        self.status = status
        self.headers = headers
        self.body = jsonrpc.error_reply(request_id, error)


def unavailable(reason: str, request_id: RequestId | None = None) -> RefusedError:
    error = ProtocolError(jsonrpc.INTERNAL_ERROR, reason)
    return RefusedError(503, error, [(b"retry-after", b"1")], request_id)


class Request:
    # This is called if the client goes away. To keep quick requests cheap, the connection is
    # watched only from the first sweep on.
    on_disconnect: Callable[[], None] | None = None
    # This is called once if the request's call is still running after `LONGEST_SILENCE`.
    on_silence: Callable[[], object] | None = None
    silence_ends: float | None = None
    is_reading = False
    has_timed_out = False
    waited = 0.0
    _gone: "asyncio.Task[None] | None" = None

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.task: asyncio.Task[Any] = asyncio.current_task()  # type: ignore[assignment]
        listed = scope["headers"]
        self.headers: dict[bytes, bytes] = dict(listed)
        if len(self.headers) < len(listed):
            # The values of a repeated header are joined, so that a check sees them all. A proxy may
            # have read any one of them.
            values: dict[bytes, dict[bytes, None]] = {name: {} for name in self.headers}
            for name, value in listed:
                values[name][value] = None
            self.headers = {name: b", ".join(each) for name, each in values.items()}
        # Whether the client takes plain JSON, and whether it takes an event stream.
        self.accepted = _accepted(self.headers.get(b"accept") or b"*/*")

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def gone(self) -> "asyncio.Task[None]":
        async def wait() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            if self.on_disconnect:
                self.on_disconnect()

        self._gone = self._gone or asyncio.create_task(wait())
        return self._gone

    def mind_silence(self, now: float) -> None:
        if self.silence_ends is None:
            self.silence_ends = now + LONGEST_SILENCE
        elif self.on_silence and now >= self.silence_ends:
            self.on_silence()
            self.on_silence = None

    @property
    def has_gone(self) -> bool:
        return self._gone is not None and self._gone.done()

    def close(self) -> None:
        if self._gone:
            self._gone.cancel()

    def replied_at_once(self, body: bytes) -> bool:
        """Send this JSON with status 200, if the connection has a quick way to do so."""
        reply = self.scope.get("state", {}).get(REPLY_AT_ONCE)
        return reply is not None and reply(self.send, body)

    async def respond(self, status: int, body: bytes = b"", headers: Sequence[Header] = ()) -> None:
        length = [] if status == 204 else [(b"content-length", b"%d" % len(body))]
        headers = [_JSON, *length, *headers] if body else [*length, *headers]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body", "body": body})


@functools.lru_cache(maxsize=64)
def _accepted(accept: bytes) -> tuple[bool, bool]:
    allowed = {}
    for item in accept.lower().replace(b" ", b"").replace(b"\t", b"").split(b","):
        kind, *parameters = item.split(b";")
        allowed[kind] = not any(each.rstrip(b"0.") == b"q=" for each in parameters)

    def takes(kind: bytes) -> bool:
        wider = allowed.get(kind.partition(b"/")[0] + b"/*", allowed.get(b"*/*", False))
        return allowed.get(kind, wider)

    return takes(b"application/json"), takes(b"text/event-stream")


class Traffic:
    """The requests in flight. One timer looks after them all, so that a quick one needs none."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.requests: set[Request] = set()
        self.calls = 0
        self.streams = 0
        self._half_read = 0
        self._is_sweeping = False

    def require_room_for_call(self, request_id: RequestId | None, count: int = 1) -> None:
        if self.calls + count > self._settings.max_calls:
            raise unavailable("The server has too many calls in flight (max_calls).", request_id)

    def require_room_for_stream(self, request_id: RequestId | None = None) -> None:
        if self.streams >= self._settings.max_streams:
            raise unavailable("The server has too many open streams (max_streams).", request_id)

    def add(self, request: Request) -> None:
        self.requests.add(request)
        if not self._is_sweeping:
            self._is_sweeping = True
            asyncio.get_running_loop().call_later(_SWEEP_EVERY, self._sweep)

    def _sweep(self) -> None:
        loop = asyncio.get_running_loop()
        for request in self.requests:
            if request.on_silence:
                request.mind_silence(loop.time())
            if request.is_reading:
                if request.waited >= self._settings.read_timeout and not request.has_timed_out:
                    request.has_timed_out = True
                    request.task.cancel()
                request.waited += _SWEEP_EVERY
            else:
                request.gone()
        self._is_sweeping = bool(self.requests)
        if self._is_sweeping:
            loop.call_later(_SWEEP_EVERY, self._sweep)

    async def read_message(self, request: Request) -> tuple[Any, bytes]:
        """The message, and the bytes that it was decoded from."""
        kind = request.headers.get(b"content-type", b"")
        if kind != _JSON[1] and kind.partition(b";")[0].strip().lower() != _JSON[1]:
            # Other types are refused, because a web page can post some of them with no CORS
            # preflight.
            raise RefusedError(415, "Send the message with Content-Type: application/json.")
        limit, length = self._settings.max_message_bytes, request.headers.get(b"content-length")
        if length and length.isdigit() and (length[18:] or int(length) > limit):
            raise RefusedError(413, jsonrpc.too_large(b"", b"", limit))
        request.is_reading = True
        try:
            event = await request.receive()
            body = event.get("body", b"")
            if event.get("more_body") or len(body) > limit:
                body = await self._read_rest(request, event, limit)
        except asyncio.CancelledError:
            if not request.has_timed_out or request.task.uncancel():
                raise
            reason = "The body did not arrive in time (read_timeout)."
            raise RefusedError(408, reason, [(b"connection", b"close")]) from None
        finally:
            request.is_reading = False
        try:
            return jsonrpc.decode(body), body
        except jsonrpc.UnreadableMessageError as error:
            if not body and b"upgrade" in request.headers:  # httptools has dropped the body.
                reason = "Send no Upgrade header: set the client to HTTP/1.1."
                raise RefusedError(400, reason, [(b"connection", b"close")]) from None
            raise RefusedError(400, error, (), error.request_id) from None

    async def _read_rest(self, request: Request, event: Scope, limit: int) -> bytes:
        chunks, size = [], 0
        try:
            while event["type"] == "http.request":
                chunks.append(event.get("body", b""))
                size += len(chunks[-1])
                self._half_read += len(chunks[-1])
                if size > limit:
                    raise RefusedError(413, jsonrpc.too_large(b"", b"", limit))
                if not event.get("more_body"):
                    return b"".join(chunks)
                if self._half_read > limit * _BODIES_AT_ONCE:
                    raise unavailable("The server is reading too many large messages.")
                event = await request.receive()
        finally:
            self._half_read -= size
        raise RefusedError(400, "The body was cut off.")
