"""The connection of one client: its calls in flight, and its handshake if it made one."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from mcptoolforge._calls.call import NO_HEADERS, Call, CallStage, Channel, Cutoff
from mcptoolforge._catalog.subscriptions import LISTS, Listener
from mcptoolforge._engine import bridge
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import INVALID_REQUEST, JSON, RequestId, UnreadableMessageError
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import logger
from mcptoolforge._tools.digits import restore_digits
from mcptoolforge.errors import ProtocolError

LARGEST_BATCH = 100

# This function is called once for each message: with its reply, or with None if it has none.
Respond = Callable[[bytes | None], None]


class Connection:
    id: str | None = None

    def __init__(self, dispatcher: Dispatcher, channel: Channel) -> None:
        self._dispatcher = dispatcher
        self.client: Client | None = None
        self.listener = Listener(channel, list(LISTS))
        self.calls: dict[RequestId, tuple[Call, asyncio.Task[None]]] = {}
        self.awaited: dict[RequestId, asyncio.Future[Any]] = {}
        self._can_answer = True

    def receive(self, data: bytes, caller: Caller, respond: Respond) -> Call | None:
        try:
            message = jsonrpc.decode(data)
        except UnreadableMessageError as error:
            self.refuse(error.request_id, error, respond)
            return None
        restore_digits(message, data, self._dispatcher.toolbox)
        return self.accept(message, caller, self.listener.channel, respond)

    def accept(
        self,
        message: Any,
        caller: Caller,
        channel: Channel,
        respond: Respond,
        headers: Mapping[str, str] = NO_HEADERS,
    ) -> Call | None:
        """Begin whatever a message asks for. If it is a valid request, return its call."""
        if type(message) is list:
            self._accept_batch(
                message, partial(self.accept, headers=headers), caller, channel, respond
            )
            return None
        if type(message) is dict and not is_request(message):
            self.notice(message)
            respond(None)
            return None
        request_id = jsonrpc.as_id(message.get("id")) if type(message) is dict else None
        try:
            if request_id is None:
                reason = "Invalid request: it must be an object, with a string or an integer for id"
                raise ProtocolError(INVALID_REQUEST, reason)
            if request_id in self.calls:
                raise ProtocolError(INVALID_REQUEST, "Invalid request: that id is still in use")
            is_full = len(self.calls) >= self._dispatcher.run.settings.max_calls
            if is_full and message.get("method") != "ping":
                raise busy()
            call = self._dispatcher.admit(request_id, message, caller, channel, self.client)
        except ProtocolError as error:
            self.refuse(request_id, error, respond)
            return None
        call.session, call.headers = self, headers
        self.listener.caller = caller
        if call.method == "initialize":
            # Note the handshake at once, since the next message may have come in the same read.
            self.shake_hands(call.client)
        self.calls[request_id] = call, call.loop.create_task(self._serve(call, respond))
        return call

    async def _serve(self, call: Call, respond: Respond) -> None:
        reply = None
        try:
            if not call.is_cancelled:
                call.stage = CallStage.BEGUN
                reply = await self._dispatcher.answer(call)
        except asyncio.CancelledError:
            if not call.is_cancelled:
                reply = jsonrpc.error_reply(call.id, stopped())
        finally:
            del self.calls[call.id]
            respond(None if call.is_cancelled else reply)

    def _accept_batch(
        self,
        messages: list[Any],
        accept: Callable[..., Any],
        caller: Caller,
        channel: Channel,
        respond: Respond,
    ) -> None:
        replies: list[bytes | None] = []

        def collect(reply: bytes | None) -> None:
            replies.append(reply)
            if len(replies) == len(messages):
                joined = b",".join(filter(None, replies))
                respond(b"[%b]" % joined if joined else None)

        if not (self.client and self.client.revision.batches):
            reason = "Invalid request: this revision has no batches. Send one message at a time."
        elif not 0 < len(messages) <= LARGEST_BATCH:
            reason = f"Invalid request: a batch holds 1 to {LARGEST_BATCH} messages"
        else:
            for message in messages:
                if type(message) is dict and message.get("method") == "initialize":
                    error = ProtocolError(INVALID_REQUEST, "initialize cannot be in a batch")
                    self.refuse(jsonrpc.as_id(message.get("id")), error, collect)
                else:
                    accept(message if type(message) is dict else None, caller, channel, collect)
            return
        error = ProtocolError(INVALID_REQUEST, reason)
        requests = (each for each in messages if type(each) is dict and is_request(each))
        ids = [found for each in requests if (found := jsonrpc.as_id(each.get("id"))) is not None]
        for request_id in ids[:-1] if channel.can_send else ():
            channel.send(jsonrpc.error_reply(request_id, error))
        self.refuse(ids[-1] if ids else None, error, respond)

    def refuse(self, request_id: RequestId | None, error: ProtocolError, respond: Respond) -> None:
        if request_id is None and self.client and not self.client.revision.anonymous_errors:
            logger.warning("A message was dropped. %s", error)
            respond(None)
        else:
            respond(jsonrpc.error_reply(request_id, error))

    def notice(self, message: JSON) -> bool:
        """Act on a notification or an answer. False if it is about a call that is not here."""
        if "method" not in message:
            answer = self.awaited.pop(jsonrpc.as_id(message.get("id")), None)  # type: ignore[arg-type]
            if answer:
                is_error = "error" in message or "result" not in message
                answer.set_result(
                    {"error": message.get("error")} if is_error else message["result"]
                )
            return answer is not None
        params = message.get("params")
        if message["method"] == "notifications/cancelled" and type(params) is dict:
            if reason := params.get("reason"):
                logger.debug("A client cancelled a request: %s", one_line(clipped(str(reason))))
            return self.cancel(jsonrpc.as_id(params.get("requestId")))
        changed = self.client.on_roots_changed if self.client else None
        if changed and message["method"] == "notifications/roots/list_changed":
            changed()
        return True

    def cancel(self, request_id: RequestId | None) -> bool:
        if request_id is None or request_id not in self.calls:
            return False
        call, task = self.calls[request_id]
        if not call.is_cancelled and call.method != "initialize":
            call.cutoff = Cutoff.CANCELLED
            # A call that has not begun is only marked, because a task that is cancelled before its
            # first step would skip the `finally` in `_serve`.
            if call.stage is not CallStage.ADMITTED:
                task.cancel()
        return True

    def shake_hands(self, client: Client) -> None:
        self.client = client
        self._dispatcher.notices.loop = asyncio.get_running_loop()
        self._dispatcher.notices.listeners.add(self.listener)

    @property
    def subscribed(self) -> set[str]:
        return self.listener.uris

    async def change(self, what: str, value: str) -> None:
        self.apply(what, value)

    def apply(self, what: str, value: str) -> None:
        if what == "subscribe":
            self.listener.uris.add(value)
        elif what == "unsubscribe":
            self.listener.uris.discard(value)
        elif self.client:
            self.client.log_level = value

    def expect(self, request_id: RequestId, answer: asyncio.Future[Any]) -> bool:
        if self._can_answer:
            self.awaited[request_id] = answer
        else:
            answer.set_result(bridge.failed("it has gone away"))
        return self._can_answer

    def stop_expecting(self, request_id: RequestId) -> None:
        self.awaited.pop(request_id, None)

    def end_input(self) -> None:
        """Note that the client will send nothing more, and fail the questions that are open."""
        self._can_answer = False
        self._dispatcher.notices.listeners.discard(self.listener)
        while self.awaited:
            self.expect(*self.awaited.popitem())

    async def finish_calls(self, seconds: float) -> None:
        if tasks := [task for _, task in self.calls.values()]:
            _, late = await asyncio.wait(tasks, timeout=seconds)
            for task in late:
                task.cancel()
            if late:
                await asyncio.wait(late, timeout=0.2)


def is_request(message: JSON) -> bool:
    """Whether a message is owed a reply, even if only a refusal."""
    is_answer = "method" not in message and ("result" in message or "error" in message)
    return ("id" in message and not is_answer) or not ("method" in message or is_answer)


def busy() -> ProtocolError:
    message = "The server is busy with too many calls (max_calls). Try again shortly."
    return ProtocolError(jsonrpc.INTERNAL_ERROR, message)


def stopped() -> ProtocolError:
    message = "The server stopped before the call ended. Its outcome is unknown."
    return ProtocolError(jsonrpc.INTERNAL_ERROR, message)
