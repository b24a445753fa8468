"""Sessions across replicas: each is a record in the store, and messages go over the bus."""

import asyncio
import contextlib
import hashlib
import secrets
import time
import weakref
from collections.abc import Coroutine
from typing import Any

from mcptoolforge._engine.connection import Connection
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import JSON, RequestId, as_id, decode, encode
from mcptoolforge._protocol.revisions import REVISIONS
from mcptoolforge._run.run import logger
from mcptoolforge._transports.http.requests import RefusedError, unavailable
from mcptoolforge._transports.http.sessions import HTTPSession, Sessions, not_found, too_many
from mcptoolforge._transports.http.shared_questions import OpenQuestions
from mcptoolforge._transports.http.streams import Stream
from mcptoolforge.errors import StoreError

_KIND = "session"
# The replica that holds a stream has this many seconds to answer a request to resume it.
_PATIENCE = 3.0
_PATIENCE_FOR_KNOWN = 1.0
# A message about a longer id is not passed on, since the id alone could fill the store.
_LONGEST_ID = 1000


class SharedSessions(Sessions):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher)
        self._run = dispatcher.run
        self._records = self._run.store.records
        self._questions = OpenQuestions(self._records, self.settings.confirmation_ttl)
        # A session's record is extended only once in `_slack` seconds, so it lasts that much
        # longer.
        self._slack = self.settings.session_timeout / 4
        self._life = self.settings.session_timeout + self._slack
        self._extended: weakref.WeakKeyDictionary[HTTPSession, float] = weakref.WeakKeyDictionary()
        self._relayed: weakref.WeakValueDictionary[str, Stream] = weakref.WeakValueDictionary()

    async def create(self, owner: str, client: Client | None) -> HTTPSession:
        assert client
        session_id = secrets.token_urlsafe(24)
        described = [client.revision.version, client.capabilities, client.info]
        record = {"owner": owner, "client": described, "level": client.log_level, "uris": []}
        try:
            if await self._records.count(_KIND) >= self.settings.max_sessions:
                raise too_many()
            await self._records.add(_KIND, _key(session_id), record, self._life)
        except StoreError as error:
            raise _store_is_down(error) from None
        return await self._adopt(session_id, record)

    async def find(self, session_id: str, owner: str) -> HTTPSession:
        # A session that this replica knows goes on without a store that is down or slow.
        patience = _PATIENCE_FOR_KNOWN if session_id in self.known else None
        try:
            async with asyncio.timeout(patience):
                record = await self._records.get(_KIND, _key(session_id))
        except TimeoutError:
            return await super().find(session_id, owner)
        except StoreError as error:
            if session_id not in self.known:
                raise _store_is_down(error) from None
            return await super().find(session_id, owner)
        if record is None or record["owner"] != owner:
            raise not_found()
        return await self._adopt(session_id, record)

    async def _adopt(self, session_id: str, record: JSON) -> HTTPSession:
        await self._run.bus.listen("sessions", self._hear)
        version, capabilities, info = record["client"]
        client = Client(REVISIONS[version], capabilities, info, None)
        session = self.known.get(session_id) or self.hold(session_id, record["owner"], client)
        session.apply("level", record["level"])
        session.listener.uris = set(record["uris"])
        self.keep_alive(session)
        return session

    def keep_alive(self, session: HTTPSession) -> None:
        super().keep_alive(session)
        now = time.monotonic()
        if now - self._extended.get(session, -self._life) > self._slack:
            self._extended[session] = now
            self._soon(self._records.extend(_KIND, _key(session.id), self._life))

    async def end(self, session: HTTPSession) -> None:
        try:
            await self._records.remove(_KIND, _key(session.id))
            await self._tell(session, end=True)
        except StoreError as error:
            raise _store_is_down(error) from None
        self.drop(session)

    def record_question(self, session: HTTPSession, request_id: RequestId) -> None:
        self._soon(self._questions.add(session.id, request_id))

    def pass_on(self, session: HTTPSession, message: JSON) -> None:
        is_answer = "method" not in message
        request_id = as_id(message.get("id") if is_answer else message["params"].get("requestId"))
        if request_id is None or len(encode(request_id)) > _LONGEST_ID:
            return
        if is_answer:
            # The answer waits as bytes, which take far less memory than parsed JSON.
            self._soon(self._pass_answer(session, request_id, encode(message)))
        else:
            cancellation = {"method": message["method"], "params": {"requestId": request_id}}
            self._soon(self._tell(session, notice=cancellation))

    async def _pass_answer(
        self, session: HTTPSession, request_id: RequestId, answer: bytes
    ) -> None:
        if await self._questions.take(session.id, request_id, len(answer)):
            await self._tell(session, notice=decode(answer))

    async def record_change(self, session: HTTPSession, what: str, value: str) -> None:
        def change(record: JSON) -> None:
            if what == "level":
                record["level"] = value
            else:
                others = [uri for uri in record["uris"] if uri != value]
                record["uris"] = [*others, value] if what == "subscribe" else others

        await self._records.update(_KIND, _key(session.id), change)
        await self._tell(session, change=[what, value])

    async def begin_listening(self, session: HTTPSession) -> None:
        await self.dispatcher.notices.hear_replicas()
        with contextlib.suppress(StoreError):
            await self._tell(session, listening=time.time())

    async def stream_elsewhere(self, session: HTTPSession, name: str, after: int) -> Stream | None:
        relay = secrets.token_hex(8)
        stream = self._relayed[relay] = Stream(name, last=after)
        news = stream.news()
        try:
            await self._tell(session, resume=[name, after, relay])
        except StoreError as error:
            raise _store_is_down(error) from None
        await asyncio.wait([news], timeout=_PATIENCE)
        return stream if news.done() else None

    async def _relay(self, session: HTTPSession, stream: Stream, after: int, relay: str) -> None:
        await self._tell(session, relayed=[relay, []])
        async with contextlib.aclosing(stream.read(after)) as batches:
            async for _, batch in batches:
                await self._tell(session, relayed=[relay, [data.decode() for data in batch]])
        await self._tell(session, relayed=[relay, None])

    def _hear(self, message: JSON) -> None:
        if (session := self.known.get(message["session"])) is None:
            return
        match message:
            case {"end": True}:
                self.drop(session)
            case {"notice": notice}:
                Connection.notice(session, notice)
            case {"change": [what, value]}:
                session.apply(what, value)
            case {"listening": since} if since > session.listening_since:
                session.stop_listening()
            case {"resume": [name, after, relay]}:
                if (stream := session.streams.get(name)) and stream.holds_all_after(after):
                    self._soon(self._relay(session, stream, after, relay))
            case {"relayed": [relay, batch]} if stream := self._relayed.get(relay):
                for data in batch or ():
                    stream.send(data.encode())
                stream.end() if batch is None else stream.wake()

    async def _tell(self, session: HTTPSession, **what: Any) -> None:
        await self._run.bus.publish("sessions", {"session": session.id, **what})

    def _soon(self, work: Coroutine[Any, Any, Any]) -> None:
        async def attempt() -> None:
            try:
                await work
            except StoreError as error:
                logger.warning("Other replicas were not told of a session. %s", error)

        self._run.spawn(attempt())


def _key(session_id: str) -> str:
    """Hash the id, so that any text from a client gives a key that the database accepts."""
    return hashlib.sha256(encode(session_id)).hexdigest()


def _store_is_down(error: StoreError) -> RefusedError:
    logger.warning("A session could not be served. %s", error)
    return unavailable("Sessions need the store, which is down. Try again shortly.")
