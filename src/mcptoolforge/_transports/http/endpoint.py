"""The MCP endpoint of one run. It sends each request to the stateless or the handshake handler."""

import asyncio
from typing import Any

from mcptoolforge._engine.connection import is_request
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import begin_stopping
from mcptoolforge._protocol.revisions import META_VERSION, REVISIONS
from mcptoolforge._run.callers import ANONYMOUS, Caller
from mcptoolforge._tools.digits import restore_digits
from mcptoolforge._transports.http.guard import Guard
from mcptoolforge._transports.http.handshakes import Handshakes
from mcptoolforge._transports.http.requests import RefusedError, Request, Traffic, unavailable
from mcptoolforge._transports.http.stateless import Stateless

_STATELESS = {version.encode() for version, each in REVISIONS.items() if each.stateless}
_HANDSHAKE = [version for version, each in REVISIONS.items() if not each.stateless]


class Endpoint:
    def __init__(self, dispatcher: Dispatcher, guard: Guard, serves_sse: bool) -> None:
        self._dispatcher = dispatcher
        self._run = dispatcher.run
        self._guard = guard
        self._serves_sse = serves_sse
        self._traffic = Traffic(dispatcher.run.settings)
        self._stateless = Stateless(dispatcher, guard, self._traffic)
        self._handshakes = Handshakes(dispatcher, guard, self._traffic)

    async def serve(self, request: Request) -> None:
        caller = await self._guard.caller(request) if self._run.settings.auth else ANONYMOUS
        if self._run.deadline is not None:
            raise unavailable("The server is shutting down.")
        if request.scope["method"] != "POST":
            return await self._serve_bodiless(request, caller)
        if not any(request.accepted):
            raise RefusedError(406, "Accept must allow application/json or text/event-stream.")
        self._traffic.add(request)
        try:
            message, source = await self._traffic.read_message(request)
            restore_digits(message, source, self._dispatcher.toolbox)
            del source  # The body may be large, and the call may take long.
            headers, version = request.headers, _version_in(message)
            is_stateless = headers.get(b"mcp-protocol-version") in _STATELESS
            if (
                self._serves_sse
                and not is_stateless
                and b"session_id=" in request.scope["query_string"]
            ):
                await self._handshakes.deliver(request, message, caller)
            elif not (is_stateless and version is not None) and (
                _is_handshake(message, version, is_stateless, b"mcp-session-id" in headers)
            ):
                await self._handshakes.post(request, message, caller)
            elif type(message) is not dict:
                raise RefusedError(400, "Invalid request: send one JSON-RPC message, as an object")
            elif is_request(message):
                await self._stateless.post(request, message, version, caller)
            else:
                await request.respond(202 if "method" in message else 400)
        finally:
            self._traffic.requests.discard(request)

    async def _serve_bodiless(self, request: Request, caller: Caller) -> None:
        method, has_session = request.scope["method"], b"mcp-session-id" in request.headers
        if method == "GET" and has_session:
            await self._handshakes.get(request, caller)
        elif method == "DELETE" and has_session:
            await self._handshakes.delete(request, caller)
        elif method == "GET" and self._serves_sse:
            await self._handshakes.connect(request, caller)
        else:
            reason = "This is an MCP endpoint: use POST. GET and DELETE need an Mcp-Session-Id."
            raise RefusedError(405, reason, [(b"allow", b"POST, GET, DELETE")])

    def begin_stopping(self) -> None:
        if not self._run.is_stopping:
            begin_stopping(self._dispatcher, self._run.settings.shutdown_timeout)
            self._handshakes.begin_stopping()
            asyncio.get_running_loop().call_later(self._run.time_left, self._end_calls)

    def _end_calls(self) -> None:
        """Cancel the calls, so that each replies that it was stopped.

        Otherwise the ASGI server would answer 500, or let them run on.
        """
        for request in self._traffic.requests:
            if request.on_disconnect:
                request.task.cancel()
        for session in self._handshakes.sessions.known.values():
            for _, task in session.calls.values():
                task.cancel()

    async def stop(self) -> None:
        self.begin_stopping()
        await self._handshakes.sessions.stop()


def _version_in(message: Any) -> object:
    try:
        return message["params"]["_meta"][META_VERSION]
    except (KeyError, TypeError):
        return None


def _is_handshake(
    message: Any, version: object, has_stateless_header: bool, has_session: bool
) -> bool:
    if type(message) is dict and message.get("method") == "initialize":
        return True
    if version is None:
        # A proxy trusts the `Mcp-*` headers of a stateless request, so a session must not skip
        # their check.
        return not has_stateless_header
    return has_session and version in _HANDSHAKE
