"""Opening an address that holds a secret, without putting the secret on a command line.

Every user of a machine can read a browser's command line. So the browser gets a ticket instead: an
address on a loopback server, which leads to the real address once, and only for our own user.

A private file that redirects would be simpler. But a browser in a snap or a flatpak cannot read
such a file, and neither can a Windows browser that is opened from WSL.
"""

import asyncio
import os
import secrets
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mcptoolforge._web.loopback import BackgroundServer
from mcptoolforge._web.pages import redirect, simple_page
from mcptoolforge._web.peers import is_own_connection

TICKET_PATH = "/open/"

_TICKET_SECONDS = 300
_OPEN_A_BROWSER = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.stdin.read()))"
_INSTEAD = (
    "<p>To confirm a write, run <code>mcptoolforge approve</code> in a terminal. "
    "Otherwise, open the address that the command printed, or run the command again.</p>"
)


class _Ticket(NamedTuple):
    leads_to: str
    expires: float


class BrowserTickets:
    """Add `route` to the app of a loopback server."""

    def __init__(self) -> None:
        self._tickets: dict[str, _Ticket] = {}
        self.route = Route(TICKET_PATH + "{ticket}", self._answer, methods=["GET", "POST"])

    def open_in_browser(self, server_url: str, address: str) -> Future[bool]:
        """Open `address` through a ticket. The future tells whether a browser was found.

        With some browsers, the future ends only when the browser is closed.
        """
        ticket = secrets.token_urlsafe(24)
        self._tickets[ticket] = _Ticket(address, time.monotonic() + _TICKET_SECONDS)
        return _start_browser(server_url + TICKET_PATH + ticket)

    async def _answer(self, request: Request) -> Response:
        if request.method != "POST":
            # A GET does not use up the ticket, because some desktops fetch an address before they
            # open it.
            form = '<form method="post"><button>Continue</button></form>'
            return simple_page("Opening the page", form, script="document.forms[0].submit()")
        ends = request.scope["client"], request.scope["server"]
        if not await asyncio.to_thread(is_own_connection, *ends):
            why = "<p>This browser does not run as the user who started the program.</p>"
            return simple_page("This link is for another user", why + _INSTEAD, 403)
        ticket = self._tickets.pop(request.path_params["ticket"], None)
        if ticket is None or time.monotonic() > ticket.expires:
            why = "<p>It works only once, and for five minutes.</p>"
            return simple_page("This link has been used, or has expired", why + _INSTEAD, 410)
        return redirect(ticket.leads_to, 303)


def open_other_site(url: str) -> Future[bool]:
    """Open an address of another site. A new loopback server is started to serve its ticket."""
    tickets = BrowserTickets()
    server = BackgroundServer(Starlette(routes=[tickets.route]))
    server.start_in_thread()
    return tickets.open_in_browser(server.url, url)


def _start_browser(url: str) -> Future[bool]:
    """Start the browser from a child process, so that it does not inherit the MCP streams."""
    opened: Future[bool] = Future()
    # With TERM set, a text browser would be chosen, which nobody could see.
    environment = {name: value for name, value in os.environ.items() if name != "TERM"}

    def start() -> None:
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

    threading.Thread(target=start, name="browser", daemon=True).start()
    return opened
