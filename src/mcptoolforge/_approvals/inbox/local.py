"""The inbox on this machine, for the local user. Its keys go to a browser and nowhere else."""

import hashlib
import secrets
from collections.abc import Callable
from concurrent.futures import Future

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._approvals.actions import Actions
from mcptoolforge._approvals.config import INBOX_PATH
from mcptoolforge._approvals.forms import InboxRefusedError
from mcptoolforge._approvals.inbox.routes import InboxRoutes
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._store.store import Store
from mcptoolforge._web.api import bearer_token
from mcptoolforge._web.browser import BrowserTickets
from mcptoolforge._web.loopback import BackgroundServer


class _KeyAuthenticator:
    def __init__(self) -> None:
        # Viewers are found by their key's hash, so that the time of a look-up reveals no key.
        self._viewers: dict[bytes, Viewer] = {}

    def make_key(self, viewer: Viewer) -> str:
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
            raise InboxRefusedError(
                401, "This page has no key, or its key has ended.", sign_in="key"
            )
        return viewer

    async def sign_out(self, viewer: Viewer, response: Response) -> None:
        self._viewers = {key: each for key, each in self._viewers.items() if each is not viewer}


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class LocalInbox:
    """It answers nobody until its `web_server` has been started."""

    def __init__(self, server: str, actions: Callable[[], Actions]) -> None:
        self._authenticator = _KeyAuthenticator()
        self._tickets = BrowserTickets()
        routes = InboxRoutes(server, self._authenticator, actions).all
        self.web_server = BackgroundServer(Starlette(routes=[*routes, self._tickets.route]))

    @classmethod
    def in_thread(cls, server: str, store: Store) -> "LocalInbox":
        """Serve the inbox of a store from a thread of its own, until the process ends."""
        inbox = cls(server, lambda: Actions(store))
        inbox.web_server.start_in_thread()
        return inbox

    def key_for(self, viewer: Viewer) -> str:
        return self._authenticator.make_key(viewer)

    def link_for(self, viewer: Viewer) -> str:
        """The link holds a key, so it must never be on a command line."""
        return self.web_server.url + self._path_for(viewer)

    def open_in_browser(self, viewer: Viewer) -> Future[bool]:
        return self._tickets.open_in_browser(self.web_server.url, self._path_for(viewer))

    def _path_for(self, viewer: Viewer) -> str:
        """The key is in the fragment, which a browser sends to nobody."""
        query = f"?request={viewer.only}" if viewer.only else ""
        return f"{INBOX_PATH}{query}#key={self.key_for(viewer)}"
