"""The inbox on this machine, for the local user. Its access keys are given only to a browser."""

import hashlib
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._approvals.actions import Actions
from mcptoolforge._approvals.config import INBOX_PATH
from mcptoolforge._approvals.forms import InboxRefusedError, PresenceForm, parsed
from mcptoolforge._approvals.inbox.routes import InboxRoutes
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.store import Store
from mcptoolforge._web.api import bearer_token, read_body
from mcptoolforge._web.browser import BrowserTickets
from mcptoolforge._web.loopback import BackgroundServer

# For how many seconds the page counts as open after each kind of report. A tab that closes
# may only be reloading.
_OPEN_FOR = {"launched": 45.0, "focused": 6.0, "open": 6.0, "closing": 2.0}
_FOCUSED_FOR = 2.5


class PagePresence:
    """What the page's tabs have reported of themselves. Each reports at least every two seconds."""

    def __init__(self) -> None:
        self.seen_at = 0.0
        # True while the page shows a request that has not ended.
        self.awaits_news = False
        self._open_until = 0.0
        self._focused_until = 0.0

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._open_until

    @property
    def has_focus(self) -> bool:
        return time.monotonic() < self._focused_until

    def note_launch(self) -> None:
        self._open_until = time.monotonic() + _OPEN_FOR["launched"]

    async def note_report(self, request: Request, viewer: Viewer) -> JSON:
        report, now = parsed(PresenceForm, await read_body(request, 1000)), time.monotonic()
        self._open_until = now + _OPEN_FOR[report.tab]
        if report.tab == "closing":
            self.awaits_news, self._focused_until = False, now
            return {}
        self.seen_at, self.awaits_news = now, report.awaits_news
        if report.tab == "focused":
            self._focused_until = now + _FOCUSED_FOR
        return {}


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

    async def sign_out(self, request: Request, response: Response) -> None:
        viewer = await self.viewer(request)
        self._viewers = {key: each for key, each in self._viewers.items() if each is not viewer}


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class LocalInbox:
    """The local inbox. It serves nothing until its `web_server` has been started."""

    def __init__(self, server: str, actions: Callable[[], Actions]) -> None:
        self._authenticator = _KeyAuthenticator()
        self._tickets = BrowserTickets()
        self.presence = PagePresence()
        inbox = InboxRoutes(server, self._authenticator, actions)
        presence = inbox.api_route("presence", self.presence.note_report, "POST")
        routes = [*inbox.all, presence, self._tickets.route]
        self.web_server = BackgroundServer(Starlette(routes=routes))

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
        self.presence.note_launch()
        return self._tickets.open_in_browser(self.web_server.url, self._path_for(viewer))

    def _path_for(self, viewer: Viewer) -> str:
        """The key is in the fragment, which a browser sends to nobody."""
        return f"{INBOX_PATH}#key={self.key_for(viewer)}"
