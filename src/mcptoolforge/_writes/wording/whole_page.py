"""A page that shows a long question in full to a browser on this machine. It takes no answer.

The text is only in this process's memory. The link goes to the host's dialog, not to the model.
"""

import functools
import secrets
import time
from collections import OrderedDict
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from mcptoolforge._web.loopback import BackgroundServer

_MOST_CHARACTERS = 20_000_000
_GONE = "This question is no longer here. In the dialog, tick the box that shows all of it."
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}


class _Page(NamedTuple):
    text: str
    ends: float


class WholeQuestions:
    def __init__(self) -> None:
        """Raises `OSError` if no port can be opened."""
        self._pages: OrderedDict[str, _Page] = OrderedDict()
        self._characters = 0
        self._server = BackgroundServer(Starlette(routes=[Route("/question/{key}", self._show)]))
        self._server.start_in_thread()

    def link_to(self, text: str, seconds: float) -> str:
        now = time.monotonic()
        while self._pages:
            oldest = next(iter(self._pages.values()))
            if oldest.ends > now and self._characters + len(text) <= _MOST_CHARACTERS:
                break
            self._pages.popitem(last=False)
            self._characters -= len(oldest.text)
        key = secrets.token_hex(16)
        self._pages[key] = _Page(text, now + seconds)
        self._characters += len(text)
        return f"{self._server.url}/question/{key}"

    async def _show(self, request: Request) -> PlainTextResponse:
        page = self._pages.get(request.path_params["key"])
        if page is None or page.ends <= time.monotonic():
            return PlainTextResponse(_GONE, 404, _HEADERS)
        return PlainTextResponse(page.text, headers=_HEADERS)


@functools.cache
def pages_of_this_process() -> WholeQuestions:
    return WholeQuestions()
