"""A client in the server's own process. Its messages are bytes, as on any other transport."""

import asyncio
import dataclasses
import inspect
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from mcptoolforge._calls.call import Call
from mcptoolforge._client.conversation import follow_task, through_rounds
from mcptoolforge._client.session import INFO, stateless_meta
from mcptoolforge._engine.connection import Connection
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol import jsonrpc, revisions
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.revisions import Revision
from mcptoolforge._questions.forms import ELICIT
from mcptoolforge._run.callers import Caller
from mcptoolforge.errors import ConfigurationError

_ACTIONS: dict[str | bool, str] = {True: "accept", False: "decline"}


@dataclasses.dataclass(frozen=True)
class Asked:
    """A question as the client got it. A handshake client is not told its `key`."""

    key: str
    method: str
    params: JSON

    @property
    def message(self) -> str:
        """The text that the person would see."""
        return str(self.params.get("message", ""))

    @property
    def schema(self) -> JSON | None:
        """The JSON Schema of the form, if the question has one."""
        return self.params.get("requestedSchema")


class Script:
    """Turns what a test said to answer into the protocol's responses."""

    def __init__(self, answers: Any) -> None:
        self._answers = answers
        self._queue = iter(answers) if isinstance(answers, list | tuple) else None

    async def respond(self, question: Asked) -> JSON:
        answer = self._answers if self._queue is None else next(self._queue, None)
        if callable(answer):
            answer = answer(question)
        if inspect.isawaitable(answer):
            answer = await answer
        if answer is None:
            raise ConfigurationError(f"answers has nothing for: {question.message or question.key}")
        if isinstance(answer, Exception):
            return {"error": {"code": jsonrpc.INTERNAL_ERROR, "message": str(answer)}}
        if question.method == "roots/list" and isinstance(answer, str):
            return {"roots": [{"uri": answer}] if "://" in answer else []}
        if question.method != ELICIT and isinstance(answer, str):
            return {"role": "assistant", "content": {"type": "text", "text": answer}, "model": ""}
        if isinstance(answer, str | bool):
            return {"action": _ACTIONS.get(answer, answer)}
        if question.method == ELICIT and "action" not in answer:
            return {"action": "accept", "content": answer}
        return dict(answer)


class PeerReply(NamedTuple):
    message: JSON
    # None if the request was refused before it became a call.
    call: Call | None


class Peer:
    """One client, posing as one revision."""

    can_send = True
    is_congested = False
    is_connected = True

    def __init__(
        self,
        dispatcher: Dispatcher,
        revision: Revision,
        caller: Caller,
        overhear: Callable[[JSON | Asked], None],
    ) -> None:
        self._revision = revision
        self._caller = caller
        self._overhear = overhear
        self._connection = Connection(dispatcher, self)
        self._ids = itertools.count(1)
        self._capabilities: JSON | None = None

    def send(self, data: bytes) -> None:
        self._overhear(jsonrpc.decode(data))

    async def converse(
        self, method: str, params: JSON, capabilities: JSON, script: Script
    ) -> PeerReply:
        """Send a request, and send it again with answers for as long as the server asks."""
        replies: list[PeerReply] = []

        async def send(method: str, params: JSON) -> JSON:
            replies.append(await self.exchange(method, params, capabilities, script))
            return dict(replies[-1].message.get("result", {}))

        await through_rounds(send, method, params, partial(self._answer, script=script))
        return replies[-1]

    async def follow(self, task: JSON, capabilities: JSON, script: Script) -> PeerReply:
        """Poll a task and answer its questions. The reply is that of the call inside it."""

        async def send(method: str, params: JSON) -> JSON:
            message = (await self.exchange(method, params, capabilities, script)).message
            # A poll that is refused ends the task for us, with that error.
            return dict(message.get("result", message))

        answer = partial(self._answer, script=script)
        return PeerReply(await follow_task(send, task, answer, longest_pause=0.02), None)

    async def _answer(self, key: str, request: JSON, script: Script) -> JSON:
        question = Asked(key, request["method"], request.get("params", {}))
        self._overhear(question)
        return await script.respond(question)

    async def exchange(
        self, method: str, params: JSON, capabilities: JSON, script: Script
    ) -> PeerReply:
        """One request and its reply."""
        request_id = next(self._ids)
        meta: JSON = {"progressToken": request_id}
        if self._revision.stateless:
            meta |= stateless_meta(self._revision, INFO, capabilities)
            meta[revisions.META_LOG_LEVEL] = "debug"
        elif capabilities != self._capabilities and method != "initialize":
            self._capabilities = capabilities
            hello = {"protocolVersion": self._revision.version, "clientInfo": INFO}
            await self.exchange("initialize", hello | {"capabilities": capabilities}, {}, script)
        params = params | {"_meta": meta | params.get("_meta", {})}
        inbox = _Inbox()
        # A number that was wrapped to keep its exact digits stays wrapped, because nothing later on
        # this path could restore the digits.
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        message = jsonrpc.decode(jsonrpc.encode(request))
        call = self._connection.accept(message, self._caller, inbox, inbox.put_nowait)
        # Set the level at once, or a call made in the meantime would lose its logs.
        if method == "initialize":
            self._connection.apply("level", "debug")
        try:
            while "method" in (received := jsonrpc.decode(await inbox.get() or b"{}")):
                if "id" not in received:
                    self._overhear(received)
                    continue
                response = await self._answer(received["id"], received, script)
                body = response if "error" in response else {"result": response}
                self._connection.notice(
                    jsonrpc.decode(jsonrpc.encode({"id": received["id"]} | body))
                )
        except BaseException:
            self._connection.cancel(request_id)
            raise
        return PeerReply(received, call)

    def close(self) -> None:
        self._connection.end_input()


class _Inbox(asyncio.Queue[bytes | None]):
    """What the server sends about one request, ending with its reply."""

    can_send = True
    is_congested = False
    is_connected = True

    def send(self, data: bytes) -> None:
        self.put_nowait(data)
