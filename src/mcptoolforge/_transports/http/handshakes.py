"""What handshake clients send over HTTP: Streamable HTTP with sessions, and the older HTTP+SSE."""

import secrets
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, quote

from starlette.datastructures import Headers

from mcptoolforge._calls.call import Call, Channel
from mcptoolforge._engine.connection import is_request
from mcptoolforge._engine.dispatcher import Dispatcher, unsupported_version
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.revisions import REVISIONS
from mcptoolforge._run.callers import Caller
from mcptoolforge._transports.http.guard import Guard
from mcptoolforge._transports.http.requests import RefusedError, Request, Traffic, unavailable
from mcptoolforge._transports.http.sessions import HTTPSession, Sessions, not_found
from mcptoolforge._transports.http.streams import COMMENT, Stream
from mcptoolforge.errors import ProtocolError

# A handshake is kept for as long as its session, so its size is limited.
_LARGEST_HANDSHAKE = 65_536
# The count of values is limited too, because even `{}` takes up to 200 bytes once it is parsed.
_MOST_HANDSHAKE_VALUES = 500
_STANDALONE = "g"


class Handshakes:
    def __init__(self, dispatcher: Dispatcher, guard: Guard, traffic: Traffic) -> None:
        self._dispatcher = dispatcher
        self._guard = guard
        self._traffic = traffic
        self.sessions = Sessions(dispatcher)
        if dispatcher.run.has_replicas:
            from mcptoolforge._transports.http.shared_sessions import SharedSessions

            self.sessions = SharedSessions(dispatcher)
        # The sessions of the older HTTP+SSE transport, which end with their connections.
        self._connections = Sessions(dispatcher)

    def begin_stopping(self) -> None:
        self.sessions.begin_stopping()
        for session in self._connections.known.values():
            session.end_input()
            self._dispatcher.run.spawn(self._wind_down(session))

    async def _wind_down(self, session: HTTPSession) -> None:
        await session.finish_calls(self._dispatcher.run.time_left)
        session.stop_listening()

    async def _session(self, request: Request, caller: Caller, message: Any = None) -> HTTPSession:
        request_id = _id_of(message)
        version = request.header(b"mcp-protocol-version")
        if version and version not in REVISIONS:
            raise RefusedError(400, unsupported_version(version), (), request_id)
        if not (session_id := request.header(b"mcp-session-id")):
            reason = (
                "This request has no Mcp-Session-Id from initialize, "
                "and no protocol version and capabilities in its _meta."
            )
            raise RefusedError(400, ProtocolError(jsonrpc.INVALID_PARAMS, reason), (), request_id)
        session = await self.sessions.find(session_id, caller.identity)
        session.listener.caller = caller
        return session

    async def _initialize(self, request: Request, message: Any, caller: Caller) -> None:
        stream, request_id = Stream(can_send=False), jsonrpc.as_id(message.get("id"))
        if request_id is None:
            raise RefusedError(400, "initialize needs an id.")
        _require_small(message)
        try:
            call = self._dispatcher.admit(request_id, message, caller, stream)
        except ProtocolError as error:
            raise RefusedError(400, error, (), request_id) from None
        call.headers = Headers(raw=request.scope["headers"])
        stream.end(reply := await self._dispatcher.answer(call))
        headers = []
        if call.refusal is None:
            session = await self.sessions.create(caller.identity, call.client)
            headers.append((b"mcp-session-id", session.id.encode()))
        if request.accepted[0]:
            await request.respond(200, reply, headers)
        else:
            await stream.serve(request, headers=headers)

    def _accept(
        self,
        session: HTTPSession,
        request: Request,
        message: Any,
        caller: Caller,
        channel: Channel,
        respond: Callable[[bytes | None], None],
    ) -> Call | None:
        traffic = self._traffic
        # A full server still accepts answers and cancellations, because they let calls end.
        if count := _count_requests(message):
            traffic.require_room_for_call(_id_of(message), count)
        traffic.calls += count

        def end(reply: bytes | None) -> None:
            traffic.calls -= count
            session.last_used = time.monotonic()
            respond(reply)

        return session.accept(message, caller, channel, end, Headers(raw=request.scope["headers"]))

    async def post(self, request: Request, message: Any, caller: Caller) -> None:
        if _is_initialize(message):
            return await self._initialize(request, message, caller)
        session = await self._session(request, caller, message)
        _, takes_stream = request.accepted
        name = secrets.token_hex(8)
        stream = session.streams[name] = Stream(name, can_send=takes_stream)
        stream.request = request

        def end(reply: bytes | None) -> None:
            stream.end(reply)
            if stream.last:
                self.sessions.keep(session, stream)
            else:
                del session.streams[name]

        try:
            call = self._accept(session, request, message, caller, stream, end)
        except RefusedError:
            end(None)
            raise
        if call is None and stream.has_ended:
            if not _is_owed_reply(message):
                return await request.respond(202)
            if stream.reply is None:
                raise RefusedError(
                    400, "Invalid request: it is no JSON-RPC message of this revision"
                )
            if _id_of(message) is None and not stream.reply.startswith(b"["):
                return await request.respond(400, stream.reply)
        await self._reply(request, session, stream, call)

    async def _reply(
        self, request: Request, session: HTTPSession, stream: Stream, call: Call | None
    ) -> None:
        """Send the reply as JSON if nothing comes before it, and otherwise as a stream."""
        takes_json, takes_stream = request.accepted
        # In a session, a lost connection does not cancel the call.
        if not (stream.has_begun or stream.has_ended):
            if takes_stream:
                request.on_silence = stream.begin
            await stream.news()
        status, headers = self._guard.status_of(call.refusal if call else None, request)
        prefers_stream = request.header(b"accept").startswith("text/event-stream,")
        if stream.reply and (status != 200 or (takes_json and not prefers_stream)):
            if status != 200 or not request.replied_at_once(stream.reply):
                await request.respond(status, stream.reply, headers)
        elif stream.has_begun and takes_stream:
            await stream.serve(request, opening=_priming(session, stream, 0))
        elif takes_stream:
            await stream.serve(request)
        else:
            await request.respond(202)  # The call was cancelled.

    async def get(self, request: Request, caller: Caller) -> None:
        session = await self._session(request, caller)
        self._require_room_for_stream(request)
        name, _, number = request.header(b"last-event-id").partition("-")
        after = int(number) if number.isascii() and number.isdigit() and not number[18:] else 0
        self._traffic.streams += 1
        try:
            if name and not name.startswith(_STANDALONE):
                await self._resume(request, session, name, after)
            else:
                await self._listen(request, session, name, after)
        finally:
            self._traffic.streams -= 1
            session.last_used = time.monotonic()

    def _require_room_for_stream(self, request: Request) -> None:
        if not request.accepted[1]:
            raise RefusedError(406, "GET gives a stream: send Accept: text/event-stream.")
        self._traffic.require_room_for_stream()

    async def _listen(self, request: Request, session: HTTPSession, name: str, after: int) -> None:
        session.listening_since = time.time()
        await self.sessions.begin_listening(session)
        stream = session.standalone
        if stream is None or stream.name != name or after > stream.last:
            session.stop_listening()
            stream = session.standalone = Stream(_STANDALONE + secrets.token_hex(8))
            after = 0
        if self._dispatcher.run.is_stopping:
            session.stop_listening()
        await stream.serve(request, after, _priming(session, stream, after) or COMMENT)

    async def _resume(self, request: Request, session: HTTPSession, name: str, after: int) -> None:
        stream = session.streams.get(name) or await self.sessions.stream_elsewhere(
            session, name, after
        )
        if stream is None or after > stream.last:
            raise RefusedError(410, "That stream is no longer kept, so it cannot be resumed.")
        if stream.has_ended and after == stream.last:
            await request.respond(204)
        else:
            await stream.serve(request, after, COMMENT)

    async def delete(self, request: Request, caller: Caller) -> None:
        await self.sessions.end(await self._session(request, caller))
        await request.respond(200)

    async def connect(self, request: Request, caller: Caller) -> None:
        """The older transport's GET: every message to the client goes on this one stream."""
        self._require_room_for_stream(request)
        session = await self._connections.create(caller.identity, None)
        stream = session.standalone = Stream()
        endpoint = f"{quote(request.scope['path'])}?session_id={session.id}"
        self._traffic.streams += 1
        try:
            await stream.serve(request, opening=f"event: endpoint\ndata: {endpoint}\n\n".encode())
        finally:
            self._traffic.streams -= 1
            self._connections.drop(session)

    async def deliver(self, request: Request, message: Any, caller: Caller) -> None:
        """The older transport's POST."""
        query = parse_qs(request.scope["query_string"].decode("latin-1"))
        if "session_id" not in query:
            raise not_found()
        session = await self._connections.find(query["session_id"][0], caller.identity)
        if session.is_congested:
            raise unavailable("This session's stream is not being read.")
        if _is_initialize(message):
            _require_small(message)

        def respond(reply: bytes | None) -> None:
            if reply:
                session.send(reply)

        self._accept(session, request, message, caller, session, respond)
        await request.respond(202)


def _is_initialize(message: Any) -> bool:
    return type(message) is dict and message.get("method") == "initialize"


def _require_small(handshake: Any) -> None:
    is_long = len(jsonrpc.encode(handshake)) > _LARGEST_HANDSHAKE
    if is_long or _count_values(handshake) > _MOST_HANDSHAKE_VALUES:
        reason = (
            f"initialize may hold {_LARGEST_HANDSHAKE} bytes and {_MOST_HANDSHAKE_VALUES} values "
            "at most. Send smaller capabilities and clientInfo."
        )
        raise RefusedError(400, reason, (), _id_of(handshake))


def _count_values(message: Any) -> int:
    values = [message]
    for value in values:  # The list grows as it is walked.
        if type(value) is dict:
            values.extend(value.values())
        elif type(value) is list:
            values.extend(value)
    return len(values)


def _id_of(message: Any) -> jsonrpc.RequestId | None:
    return jsonrpc.as_id(message.get("id")) if type(message) is dict else None


def _count_requests(message: Any) -> int:
    if type(message) is list:
        return sum(type(each) is dict and is_request(each) for each in message)
    return type(message) is dict and is_request(message)


def _is_owed_reply(message: Any) -> bool:
    messages = message if type(message) is list and message else [message]
    return any(type(each) is not dict or is_request(each) for each in messages)


def _priming(session: HTTPSession, stream: Stream, number: int) -> bytes:
    """An event with only an id, from which the client can resume. Older clients fail on it."""
    if session.client and session.client.revision.primed_streams:
        return f"id: {stream.name}-{number}\nretry: 1000\ndata:\n\n".encode()
    return b""
