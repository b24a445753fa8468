"""The sessions of handshake clients, and the streams that they can resume."""

import asyncio
import secrets
import time
from collections import OrderedDict
from typing import Any

from mcptoolforge._engine.connection import Connection
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import JSON, RequestId
from mcptoolforge._transports.http.requests import RefusedError, unavailable
from mcptoolforge._transports.http.streams import Stream

# Ended streams can be resumed for this long, while all of them together stay under this size.
_KEPT_SECONDS = 300
_KEPT_BYTES = 32 * 2**20
_STREAM_OVERHEAD = 1000


class HTTPSession(Connection):
    """A session sends notices itself, on the stream that its client has opened with GET."""

    id: str

    def __init__(self, sessions: "Sessions", session_id: str, owner: str) -> None:
        super().__init__(sessions.dispatcher, self)
        self._sessions = sessions
        self.id = session_id
        self.owner = owner
        self.last_used = time.monotonic()
        self.standalone: Stream | None = None
        self.listening_since = 0.0
        self.streams: dict[str, Stream] = {}

    @property
    def can_send(self) -> bool:
        stream = self.standalone
        return bool(stream and (stream.has_reader or not stream.is_congested))

    @property
    def is_congested(self) -> bool:
        return bool(self.standalone and self.standalone.is_congested)

    @property
    def is_connected(self) -> bool:
        return bool(self.standalone and self.standalone.has_reader)

    def send(self, data: bytes) -> None:
        if self.standalone:
            self.standalone.send(data)

    @property
    def is_in_use(self) -> bool:
        return bool(self.calls or (self.standalone and self.standalone.has_reader))

    def expect(self, request_id: RequestId, answer: asyncio.Future[Any]) -> bool:
        is_awaited = super().expect(request_id, answer)
        if is_awaited:
            self._sessions.record_question(self, request_id)
        return is_awaited

    def notice(self, message: JSON) -> bool:
        if not super().notice(message):
            self._sessions.pass_on(self, message)
        return True

    async def change(self, what: str, value: str) -> None:
        await self._sessions.record_change(self, what, value)
        self.apply(what, value)

    def stop_listening(self) -> None:
        if self.standalone:
            self.standalone.end()
            self.standalone = None

    def close(self) -> None:
        self.stop_listening()
        for request_id in list(self.calls):
            self.cancel(request_id)
        self.end_input()


class Sessions:
    """The sessions of a server that is one process."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.settings = dispatcher.run.settings
        self.known: dict[str, HTTPSession] = {}
        self._kept: OrderedDict[str, tuple[HTTPSession, float, int]] = OrderedDict()
        self._kept_bytes = 0
        self._sweeping: asyncio.TimerHandle | None = None

    async def create(self, owner: str, client: Client | None) -> HTTPSession:
        if len(self.known) >= self.settings.max_sessions:
            raise too_many()
        return self.hold(secrets.token_urlsafe(24), owner, client)

    def hold(self, session_id: str, owner: str, client: Client | None) -> HTTPSession:
        session = self.known[session_id] = HTTPSession(self, session_id, owner)
        if client:
            session.shake_hands(client)
        if self._sweeping is None:
            self._sweep()
        return session

    async def find(self, session_id: str, owner: str) -> HTTPSession:
        session = self.known.get(session_id)
        if session is None or session.owner != owner or self._has_expired(session):
            raise not_found()
        session.last_used = time.monotonic()
        return session

    async def end(self, session: HTTPSession) -> None:
        self.drop(session)

    def drop(self, session: HTTPSession) -> None:
        self.known.pop(session.id, None)
        session.close()

    def _has_expired(self, session: HTTPSession) -> bool:
        if session.is_in_use:
            self.keep_alive(session)
        timeout: float = self.settings.session_timeout
        return time.monotonic() - session.last_used > timeout

    def keep_alive(self, session: HTTPSession) -> None:
        session.last_used = time.monotonic()

    def _sweep(self) -> None:
        for session in [each for each in self.known.values() if self._has_expired(each)]:
            self.drop(session)
        self._forget_streams()
        pause, loop = min(self.settings.session_timeout / 4, 30), asyncio.get_running_loop()
        self._sweeping = loop.call_later(pause, self._sweep) if self.known else None

    def keep(self, session: HTTPSession, stream: Stream) -> None:
        """Hold an ended stream a while: its client may have lost the connection."""
        size = stream.size + _STREAM_OVERHEAD
        self._kept[str(stream.name)] = session, time.monotonic() + _KEPT_SECONDS, size
        self._kept_bytes += size
        self._forget_streams()

    def _forget_streams(self) -> None:
        while self._kept:
            name, (session, until, size) = next(iter(self._kept.items()))
            if self._kept_bytes <= _KEPT_BYTES and time.monotonic() < until:
                break
            del self._kept[name], session.streams[name]
            self._kept_bytes -= size

    def begin_stopping(self) -> None:
        for session in self.known.values():
            session.stop_listening()
            # With one process, no answer can arrive after this.
            if not self.dispatcher.run.has_replicas:
                session.end_input()

    async def stop(self) -> None:
        seconds = self.dispatcher.run.time_left
        await asyncio.gather(*(e.finish_calls(seconds) for e in self.known.values() if e.calls))
        if self._sweeping:
            self._sweeping.cancel()

    # The next methods do nothing in a single process. `SharedSessions` overrides them for replicas.

    def record_question(self, session: HTTPSession, request_id: RequestId) -> None:
        pass

    def pass_on(self, session: HTTPSession, message: JSON) -> None:
        """Send other replicas an answer or a cancellation that no call here is waiting for."""

    async def record_change(self, session: HTTPSession, what: str, value: str) -> None:
        pass

    async def begin_listening(self, session: HTTPSession) -> None:
        pass

    async def stream_elsewhere(self, session: HTTPSession, name: str, after: int) -> Stream | None:
        return None


def not_found() -> RefusedError:
    return RefusedError(404, "Session not found. Send initialize to begin a new one.")


def too_many() -> RefusedError:
    return unavailable("The server has too many sessions (max_sessions).")
