"""The local inbox in the server's process, and the console's way to it.

An answer does not go by MCP, since no host may give one. It must reach the server's process, and
not only its store, because that process runs a write when it has been approved. The page cannot go
there directly: the port changes at each restart, and a tunnel carries only the console's port.
"""

import asyncio
import contextlib
import http.client
from typing import NamedTuple
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._approvals.inbox.local import LocalInbox
from mcptoolforge._cli.dev.records import DEVELOPER
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._server import MCPServer
from mcptoolforge._web.api import error_reply, read_body
from mcptoolforge._web.loopback import HOST
from mcptoolforge._web.pages import security_headers

NOT_RUNNING = "The server is not running."

_LARGEST_BODY = 2**20
_SECONDS_TO_ANSWER = 60


class ServerInbox(NamedTuple):
    port: int
    key: str

    async def forward(self, request: Request) -> Response:
        """Pass a request of the console's page on to the inbox, as the developer."""
        body = await read_body(request, _LARGEST_BODY)
        path = f"{quote(request.scope['path'])}?{request.query_params}"
        try:
            return await asyncio.to_thread(self._exchange, request.method, path, body)
        except (OSError, http.client.HTTPException):
            return error_reply(409, NOT_RUNNING)

    def _exchange(self, method: str, path: str, body: bytes) -> Response:
        connection = http.client.HTTPConnection(HOST, self.port, _SECONDS_TO_ANSWER)
        with contextlib.closing(connection):
            connection.request(method, path, body, {"Authorization": f"Bearer {self.key}"})
            reply = connection.getresponse()
            media_type = reply.getheader("content-type")
            return Response(reply.read(), reply.status, security_headers(), media_type)


def serve_inbox(server: MCPServer, dispatcher: Dispatcher) -> ServerInbox:
    """Serve the inbox on the server's own event loop, from start-up until the process ends."""
    served = dispatcher.approvals.open_inbox_for_development()
    inbox = LocalInbox(dispatcher.run.name, lambda: served.actions)
    # An event loop keeps only weak references to its tasks.
    tasks = []

    async def start() -> None:
        tasks.append(asyncio.create_task(inbox.web_server.serve()))

    server.on_startup(start)
    return ServerInbox(inbox.web_server.port, inbox.key_for(DEVELOPER))
