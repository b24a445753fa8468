"""A web server for a browser on this machine."""

import contextlib
import re
import socket
import threading
from collections.abc import Iterator

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mcptoolforge._web.api import error_reply

HOST = "127.0.0.1"
# Any port is accepted, so that a page can be reached through a tunnel.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")


class LoopbackServer(uvicorn.Server):
    """A server that listens from the moment it is made. Port 0 takes a free port."""

    def __init__(self, app: ASGIApp, port: int = 0) -> None:
        config = uvicorn.Config(
            _for_own_pages(app),
            lifespan="off",
            ws="none",
            # A header must not be able to change who seems to be connected.
            proxy_headers=False,
            log_config=None,
            log_level="warning",
            # Requests are not logged, because a URL may hold a secret.
            access_log=False,
        )
        super().__init__(config)
        self._listener = socket.create_server((HOST, port))
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        with self._listener:
            await super().serve([self._listener])


class BackgroundServer(LoopbackServer):
    """A server beside a program's main work. It leaves the signals to that program."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    def start_in_thread(self) -> None:
        threading.Thread(target=self.run, name="loopback server", daemon=True).start()


def _for_own_pages(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        await (_refusal(Request(scope)) or app)(scope, receive, send)

    return guarded


def _refusal(request: Request) -> Response | None:
    host = request.headers.get("host", "")
    # A site that reaches this port by DNS rebinding has its own name in the Host header.
    if not _LOOPBACK.fullmatch(host):
        return error_reply(403, "This server answers only as 127.0.0.1 or localhost.")
    if request.headers.get("origin") not in (None, f"http://{host}"):
        return error_reply(403, "This server answers only its own page.")
    return None
