"""One connection to a server of any revision: the requests in flight, and the messages from it."""

import asyncio
import codecs
import contextlib
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from mcptoolforge._client.errors import (
    BadReplyError,
    ClientError,
    LostError,
    NotSentError,
    RemoteError,
    remote_error,
)
from mcptoolforge._client.link import Link
from mcptoolforge._protocol import jsonrpc, revisions
from mcptoolforge._protocol.exact_numbers import decode_wrapping, may_be_rounded
from mcptoolforge._protocol.jsonrpc import JSON, RequestId, UnreadableMessageError
from mcptoolforge._protocol.revisions import NEWEST, NEWEST_HANDSHAKE, REVISIONS, Revision
from mcptoolforge._version import __version__

INFO = {"name": "mcptoolforge", "version": __version__}
# An older server may ignore the probe, so after this long it is sent a handshake as well.
_SECONDS_FOR_PROBE = 3.0
_MOST_QUESTIONS = 256


class SessionListener(Protocol):
    """Receives a server's notifications and questions."""

    def on_notification(self, method: str, params: JSON) -> None: ...

    async def ask(self, method: str, params: JSON) -> JSON:
        """The response to a question, or `{"error": ...}`."""


class NoListener:
    """A listener that ignores notifications and refuses questions."""

    def on_notification(self, method: str, params: JSON) -> None:
        pass

    async def ask(self, method: str, params: JSON) -> JSON:
        return refusal("Nobody can be asked this now.")


class Greeting(NamedTuple):
    """What a server says of itself."""

    info: JSON
    capabilities: JSON
    instructions: str | None


class _Pending(NamedTuple):
    reply: asyncio.Future[JSON]
    listener: SessionListener | None


def stateless_meta(revision: Revision, info: JSON, capabilities: JSON) -> JSON:
    return {
        revisions.META_VERSION: revision.version,
        revisions.META_CLIENT: info,
        revisions.META_CAPABILITIES: capabilities,
    }


class ClientSession:
    """`listener` gets whatever cannot be traced to one request."""

    def __init__(
        self, link: Link, listener: SessionListener, capabilities: JSON, info: JSON = INFO
    ) -> None:
        self.revision = NEWEST
        self.greeting = Greeting({}, {}, None)
        # The reason why no new request can be sent, or None while the session works.
        self.failure: ClientError | None = None
        self.ended = asyncio.Event()
        # A gateway sets this, so that numbers keep all their digits. See `exact_numbers`.
        self.wraps_numbers = False
        self._link = link
        self._listener = listener
        self.capabilities = capabilities
        self._info = info
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._pending: dict[RequestId, _Pending] = {}
        self._answering: dict[RequestId, asyncio.Task[None]] = {}

    async def open(self, revision: Revision | None = None) -> None:
        """Connect.

        With no `revision`, find out whether the server is stateless or needs a handshake.
        """
        await self._link.open(self)
        if revision is None:
            await self._probe()
        elif revision.stateless:
            await self._discover()
        else:
            await self._finish_handshake(await self._initialize(revision))

    async def _probe(self) -> None:
        probe = asyncio.create_task(self._discover())
        attempts: list[asyncio.Task[Any]] = [probe]
        try:
            await asyncio.wait(attempts, timeout=_SECONDS_FOR_PROBE)
            if _has_succeeded(probe):
                return
            if self.failure:
                raise self.failure
            handshake = asyncio.create_task(self._initialize(NEWEST_HANDSHAKE))
            attempts.append(handshake)
            while not (handshake.done() or _has_succeeded(probe)):
                running = [each for each in attempts if not each.done()]
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            if not _has_succeeded(handshake):
                await asyncio.wait([probe], timeout=_SECONDS_FOR_PROBE)
            if not _has_succeeded(probe):
                probe.cancel()
                await self._finish_handshake(handshake.result())
        finally:
            for attempt in attempts:
                attempt.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)

    async def _discover(self) -> None:
        try:
            found = await self.request("server/discover", {})
        except RemoteError as error:
            supported = _object(error.data).get("supported")
            if not (isinstance(supported, list) and NEWEST.version in supported):
                raise
            found = await self.request("server/discover", {})
        versions = found.get("supportedVersions")
        if not (isinstance(versions, list) and NEWEST.version in versions):
            raise BadReplyError(f"it does not speak the revision {NEWEST.version}")
        self.greeting = _greeting(found, _object(found.get("_meta")).get(revisions.META_SERVER))
        self._link.agree(NEWEST)

    async def _initialize(self, revision: Revision) -> JSON:
        hello = {
            "protocolVersion": revision.version,
            "capabilities": self.capabilities,
            "clientInfo": self._info,
        }
        return await self.request("initialize", hello)

    async def _finish_handshake(self, reply: JSON) -> None:
        version = str(reply.get("protocolVersion"))
        revision = REVISIONS.get(version)
        if revision is None or revision.stateless:
            raise BadReplyError(f"it speaks the unknown revision {version[:40]!r}")
        self.revision = revision
        self.greeting = _greeting(reply, reply.get("serverInfo"))
        self._link.agree(revision)
        self.notify("notifications/initialized")

    def declares(self, capability: str) -> bool:
        return self.greeting.capabilities.get(capability) is not None

    async def request(
        self,
        method: str,
        params: JSON,
        listener: SessionListener | None = None,
        *,
        wants_progress: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> JSON:
        """Send a request once, and give its result. Cancelling this cancels the request."""
        if self.failure:
            raise NotSentError(str(self.failure))
        request_id = next(self._ids)
        if wants_progress:
            params = {**params, "_meta": {**params.get("_meta", {}), "progressToken": request_id}}
        if self.revision.stateless and method != "initialize":
            meta = stateless_meta(self.revision, self._info, self.capabilities)
            params = {**params, "_meta": meta | params.get("_meta", {})}
        reply = self._loop.create_future()
        self._pending[request_id] = _Pending(reply, listener)
        try:
            message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
            self._link.send(message, headers)
            result: JSON = await reply
        except asyncio.CancelledError:
            if reply.cancelled() and method not in ("initialize", "server/discover"):
                with contextlib.suppress(NotSentError):
                    self._link.cancel(request_id)
            raise
        finally:
            del self._pending[request_id]
        return result

    def notify(self, method: str) -> None:
        with contextlib.suppress(NotSentError):
            self._link.send({"jsonrpc": "2.0", "method": method})

    def receive(self, data: bytes, origin: RequestId | None = None) -> None:
        try:
            decoded = jsonrpc.decode(data)
        except UnreadableMessageError as error:
            request_id = error.request_id if origin is None else origin
            if request_id is not None:
                self.fail(request_id, BadReplyError(f"its reply cannot be read ({error})"))
            return
        if self.wraps_numbers and may_be_rounded(data):
            decoded = decode_wrapping(data.removeprefix(codecs.BOM_UTF8).decode())
        for message in decoded if type(decoded) is list else (decoded,):
            if type(message) is not dict:
                continue
            if "method" not in message:
                self._take_reply(message, origin)
            elif type(message["method"]) is str:
                self._take_other(message, origin)

    def _take_reply(self, message: JSON, origin: RequestId | None) -> None:
        request_id = jsonrpc.as_id(message.get("id"))
        if origin is not None and "error" in message:
            request_id = origin  # A server that has not read the request does not know its id.
        pending = None if request_id is None else self._pending.get(request_id)
        if pending is None or pending.reply.done():
            return
        if message.get("error") is not None:
            pending.reply.set_exception(remote_error(message["error"]))
        elif type(message.get("result")) is dict:
            pending.reply.set_result(message["result"])
        else:
            pending.reply.set_exception(BadReplyError("its reply has no result"))

    def _take_other(self, message: JSON, origin: RequestId | None) -> None:
        method, params = message["method"], _object(message.get("params"))
        if method == "notifications/progress":
            origin = jsonrpc.as_id(params.get("progressToken"))
        elif method == "notifications/subscriptions/acknowledged" and origin is None:
            origin = jsonrpc.as_id(_object(params.get("_meta")).get(revisions.META_SUBSCRIPTION))
        pending = None if origin is None else self._pending.get(origin)
        listener = pending.listener if pending and pending.listener else self._listener
        question_id = jsonrpc.as_id(message.get("id"))
        if question_id is not None:
            is_orphan = origin is not None and listener is self._listener
            self._take_question(question_id, method, params, None if is_orphan else listener)
        elif method == "notifications/cancelled":
            withdrawn = jsonrpc.as_id(params.get("requestId"))
            if withdrawn is not None and withdrawn in self._answering:
                self._answering[withdrawn].cancel()
        else:
            listener.on_notification(method, params)

    def _take_question(
        self, question_id: RequestId, method: str, params: JSON, listener: SessionListener | None
    ) -> None:
        if method == "ping":
            self._respond(question_id, {})
        elif listener is None or len(self._answering) >= _MOST_QUESTIONS:
            self._respond(question_id, refusal("Nobody can be asked this now."))
        elif question_id not in self._answering:
            answering = self._loop.create_task(self._answer(question_id, method, params, listener))
            self._answering[question_id] = answering
            answering.add_done_callback(lambda _: self._answering.pop(question_id, None))

    async def _answer(
        self, question_id: RequestId, method: str, params: JSON, listener: SessionListener
    ) -> None:
        self._respond(question_id, await listener.ask(method, params))

    def _respond(self, question_id: RequestId, response: JSON) -> None:
        body = {"error": response["error"]} if "error" in response else {"result": response}
        with contextlib.suppress(NotSentError):
            self._link.send({"jsonrpc": "2.0", "id": question_id, **body})

    def drop_questions(self) -> None:
        for answering in self._answering.values():
            answering.cancel()

    def awaits(self, request_id: RequestId) -> bool:
        return request_id in self._pending and not self._pending[request_id].reply.done()

    def fail(self, request_id: RequestId, error: ClientError) -> None:
        if self.awaits(request_id):
            self._pending[request_id].reply.set_exception(error)

    def retire(self, error: ClientError) -> None:
        self.failure = self.failure or error
        self.ended.set()

    def lose(self, reason: str) -> None:
        self.retire(LostError(reason))
        self.drop_questions()
        for request_id in self._pending:
            self.fail(request_id, LostError(reason))

    async def idle(self) -> None:
        """Wait for the replies that are still due."""
        due = [each.reply for each in self._pending.values()]
        if due:
            await asyncio.wait(due)

    async def close(self) -> None:
        self.lose("the connection to it was closed")
        await self._link.close()


def refusal(reason: str, code: int = jsonrpc.INTERNAL_ERROR) -> JSON:
    return {"error": {"code": code, "message": reason}}


def _has_succeeded(attempt: asyncio.Task[Any]) -> bool:
    return attempt.done() and attempt.exception() is None


def _object(value: Any) -> JSON:
    return value if type(value) is dict else {}


def _greeting(reply: JSON, info: Any) -> Greeting:
    instructions = reply.get("instructions")
    text = instructions if isinstance(instructions, str) else None
    return Greeting(_object(info), _object(reply.get("capabilities")), text or None)
