"""The inbox on this machine, for the local user. Its keys go to a browser and nowhere else."""

import hashlib
import os
import secrets
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._approvals.actions import Desk
from mcptoolforge._approvals.forms import RefusedError
from mcptoolforge._approvals.inbox.routes import Routes, bearer_token
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._run.inbox import INBOX_PATH
from mcptoolforge._store.store import Store

_HOST = "127.0.0.1"
_OPEN_A_BROWSER = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.stdin.read()))"


class _Keys:
    def __init__(self) -> None:
        # By the key's hash, so that the time of a look-up says nothing of a key.
        self._viewers: dict[bytes, Viewer] = {}

    def make(self, viewer: Viewer) -> str:
        key = secrets.token_urlsafe(32)
        self._viewers[_hashed(key)] = viewer
        return key

    def way_in(self, request: Request) -> str:
        return "key"

    async def before_page(self, request: Request) -> None:
        """The page is the same for everyone, and shows nothing without a key."""

    async def viewer(self, request: Request) -> Viewer:
        viewer = self._viewers.get(_hashed(bearer_token(request) or ""))
        if viewer is None:
            raise RefusedError(401, "This page has no key, or its key has ended.", sign_in="key")
        return viewer

    async def sign_out(self, viewer: Viewer, response: Response) -> None:
        self._viewers = {key: each for key, each in self._viewers.items() if each is not viewer}


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class LocalInbox:
    """It is served from a thread of its own, until the process ends."""

    def __init__(self, server: str, store: Store) -> None:
        self._keys = _Keys()
        routes = Routes(server, self._keys, lambda: Desk(store)).all
        # A page that reaches this port by DNS rebinding has another name in its Host header.
        only_loopback = Middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])
        app = Starlette(routes=routes, middleware=[only_loopback])
        listener = socket.create_server((_HOST, 0))
        self._url = f"http://{_HOST}:{listener.getsockname()[1]}{INBOX_PATH}"
        config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False)
        serve = uvicorn.Server(config).run
        threading.Thread(target=serve, args=[[listener]], name="local inbox", daemon=True).start()

    def link_for(self, viewer: Viewer) -> str:
        """The key is in the fragment, which a browser sends to nobody."""
        query = f"?request={viewer.only}" if viewer.only else ""
        return f"{self._url}{query}#key={self._keys.make(viewer)}"


def open_in_browser(url: str) -> Future[bool]:
    """Whether a browser was found. Some browsers give that answer only once they are closed.

    Another process does it, since a browser would inherit the streams that carry the protocol.
    """
    opened: Future[bool] = Future()
    # With TERM set, a text browser would be chosen, which nobody could see.
    environment = {name: value for name, value in os.environ.items() if name != "TERM"}

    def launch() -> None:
        try:
            ended = subprocess.run(
                [sys.executable, "-I", "-c", _OPEN_A_BROWSER],
                input=url.encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
            )
        except OSError:
            opened.set_result(False)
        else:
            opened.set_result(ended.returncode == 0)

    threading.Thread(target=launch, name="browser", daemon=True).start()
    return opened
