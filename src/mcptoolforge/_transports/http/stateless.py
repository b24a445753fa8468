"""Serves a stateless request, in the task that the ASGI server made for it."""

import asyncio
from functools import partial

from starlette.datastructures import Headers

from mcptoolforge._calls.call import Call, Cutoff
from mcptoolforge._engine.connection import stopped
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.jsonrpc import JSON, RequestId
from mcptoolforge._protocol.revisions import REVISIONS
from mcptoolforge._run.callers import Caller
from mcptoolforge._transports.http.guard import Guard
from mcptoolforge._transports.http.mirrors import check_mirrors, mismatch
from mcptoolforge._transports.http.requests import RefusedError, Request, Traffic
from mcptoolforge._transports.http.streams import Stream
from mcptoolforge.errors import ProtocolError

_STATUS = {
    jsonrpc.METHOD_NOT_FOUND: 404,
    jsonrpc.MISSING_CAPABILITY: 400,
    jsonrpc.HEADER_MISMATCH: 400,
    jsonrpc.UNSUPPORTED_VERSION: 400,
}


class _Response:
    """Plain JSON, unless something is sent ahead of the reply, or the reply is long in coming."""

    # A lost connection cancels the call.
    is_connected = True
    stream: Stream | None = None
    writing: "asyncio.Task[None]"

    def __init__(self, request: Request, can_send: bool) -> None:
        self._request = request
        self.can_send = can_send

    @property
    def is_congested(self) -> bool:
        return bool(self.stream and self.stream.is_congested)

    def send(self, data: bytes) -> None:
        self.open().send(data)

    def open(self) -> Stream:
        if self.stream is None:
            self.stream = Stream()
            self.writing = asyncio.create_task(self.stream.serve(self._request))
        return self.stream

    def break_silence(self) -> None:
        if self.can_send:
            self.open()

    def cancel(self, call: Call) -> None:
        """Cancel the call.

        It is passed in and not kept, since a reference cycle would leave every call to the garbage
        collector.
        """
        call.cutoff, self.can_send = Cutoff.CANCELLED, False
        self._request.task.cancel()


class Stateless:
    def __init__(self, dispatcher: Dispatcher, guard: Guard, traffic: Traffic) -> None:
        self._dispatcher = dispatcher
        self._guard = guard
        self._traffic = traffic

    async def post(self, request: Request, message: JSON, version: object, caller: Caller) -> None:
        takes_json, takes_stream = request.accepted
        response = _Response(request, takes_stream)
        request_id = jsonrpc.as_id(message.get("id"))
        try:
            call = self._admit(request, request_id, message, version, caller, response)
        except ProtocolError as error:
            raise RefusedError(_STATUS.get(error.code, 400), error, (), request_id) from None
        traffic, is_listening = self._traffic, call.method == "subscriptions/listen"
        if is_listening:
            traffic.require_room_for_stream(request_id)
        else:
            traffic.require_room_for_call(request_id)
        traffic.streams += is_listening
        traffic.calls += not is_listening
        request.on_disconnect = partial(response.cancel, call)
        request.on_silence = response.break_silence
        try:
            reply = await self._dispatcher.answer(call)
        except asyncio.CancelledError:
            if not (call.is_cancelled or call.run.is_stopping):
                if response.stream:
                    response.stream.end()
                raise
            request.task.uncancel()
            reply = jsonrpc.error_reply(call.id, stopped())
        finally:
            request.on_disconnect = request.on_silence = None
            traffic.streams -= is_listening
            traffic.calls -= not is_listening
        status, headers = 200, None
        if call.refusal:
            status, headers = self._guard.status_of(call.refusal, request)
            status = _STATUS.get(call.refusal.code, status)
        if response.stream is None and (takes_json or status != 200):
            if status != 200 or not request.replied_at_once(reply):
                await request.respond(status, reply, headers or ())
        else:
            response.open().end(reply)
            await response.writing

    def _admit(
        self,
        request: Request,
        request_id: RequestId | None,
        message: JSON,
        version: object,
        caller: Caller,
        response: _Response,
    ) -> Call:
        if request_id is None:
            reason = "Invalid request: its id must be a string or an integer"
            raise ProtocolError(jsonrpc.INVALID_REQUEST, reason)
        headers, method = request.headers, message.get("method")
        if type(version) is str:
            sent = headers.get(b"mcp-protocol-version")
            if sent != version.encode():
                raise mismatch("MCP-Protocol-Version", sent)
            sent = headers.get(b"mcp-method")
            is_modern = version in REVISIONS and REVISIONS[version].stateless
            if type(method) is str and sent != method.encode() and is_modern:
                raise mismatch("Mcp-Method", sent)
            if method == "initialize":
                raise _not_in_revision(method)
        call = self._dispatcher.admit(request_id, message, caller, response)
        if not call.client.revision.stateless:
            raise _not_in_revision(call.method)
        check_mirrors(call, headers, self._dispatcher)
        call.headers = Headers(raw=request.scope["headers"])
        return call


def _not_in_revision(method: str) -> ProtocolError:
    return ProtocolError(jsonrpc.METHOD_NOT_FOUND, f"Method not found in this revision: {method}")
