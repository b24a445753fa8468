"""The inbox over HTTP: its page, the page's files, and the API."""

import json
from collections.abc import Awaitable, Callable
from typing import Protocol

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from mcptoolforge._approvals import forms
from mcptoolforge._approvals.actions import Desk
from mcptoolforge._approvals.card.page import STATIC
from mcptoolforge._approvals.forms import RefusedError, parsed
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.inbox import INBOX_PATH
from mcptoolforge.errors import StoreError

_LARGEST_BODY = 16 * 1024
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # With "no-referrer", a browser may leave out the Origin that a login checks.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_Handler = Callable[[Request, Viewer], Awaitable[JSON]]


class Door(Protocol):
    """How people get in."""

    def way_in(self, request: Request) -> str:
        """What the page calls it: "login", "token" or "key"."""

    async def before_page(self, request: Request) -> Response | None:
        """A response in the page's place, such as the way to an identity provider."""

    async def viewer(self, request: Request) -> Viewer:
        """Raises `RefusedError`."""

    async def sign_out(self, viewer: Viewer, response: Response) -> None: ...


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


class Routes:
    def __init__(self, server: str, door: Door, desk: Callable[[], Desk]) -> None:
        """`desk` is called only for a request, since it opens the store."""
        self._server = server
        self._door = door
        self._desk = desk
        self._files = {file.name: file for file in STATIC.iterdir() if file.suffix in _TYPES}
        self.all = [
            Route(INBOX_PATH, self._page),
            Route(INBOX_PATH + "/", self._to_page),
            Route(INBOX_PATH + "/static/{name}", self._file),
            Route(INBOX_PATH + "/api/sign-out", self._sign_out, methods=["POST"]),
            self._api("me", self._me),
            self._api("requests", self._requests),
            self._api("requests/{id}", self._request),
            self._api("requests/{id}", self._decide, "POST"),
            self._api("unknown", self._unknown),
            self._api("unknown/{id}", self._settle, "POST"),
            self._api("grants", self._grants),
            self._api("grants/{id}", self._revoke, "POST"),
        ]

    def _api(self, path: str, handle: _Handler, method: str = "GET") -> Route:
        async def answer(request: Request) -> Response:
            return _json(await handle(request, await self._door.viewer(request)))

        async def endpoint(request: Request) -> Response:
            return await _or_refusal(answer(request))

        return Route(f"{INBOX_PATH}/api/{path}", endpoint, methods=[method])

    async def _page(self, request: Request) -> Response:
        page = Response((STATIC / "index.html").read_bytes(), 200, _HEADERS, "text/html")
        return await self._door.before_page(request) or page

    async def _to_page(self, request: Request) -> Response:
        """The page names its files relative to an address with no slash at its end."""
        return RedirectResponse(f"..{INBOX_PATH}?{request.query_params}".removesuffix("?"))

    async def _file(self, request: Request) -> Response:
        file = self._files.get(request.path_params["name"])
        if file is None:
            return _json({"error": "There is no such file."}, 404)
        return Response(file.read_bytes(), 200, _HEADERS, _TYPES[file.suffix])

    async def _sign_out(self, request: Request) -> Response:
        async def answer() -> Response:
            response = _json({})
            await self._door.sign_out(await self._door.viewer(request), response)
            return response

        return await _or_refusal(answer())

    async def _me(self, request: Request, viewer: Viewer) -> JSON:
        return {
            "name": viewer.name,
            "server": self._server,
            "sign_in": self._door.way_in(request),
            "can_settle": viewer.can_settle,
            "only": viewer.only,
        }

    async def _requests(self, request: Request, viewer: Viewer) -> JSON:
        given = {name: value for name, value in request.query_params.items() if value}
        return await self._desk().requests(viewer, parsed(forms.Filters, given))

    async def _request(self, request: Request, viewer: Viewer) -> JSON:
        return await self._desk().request(viewer, request.path_params["id"])

    async def _decide(self, request: Request, viewer: Viewer) -> JSON:
        sent = parsed(forms.Decision, await _body(request))
        return await self._desk().decide(viewer, request.path_params["id"], sent)

    async def _unknown(self, request: Request, viewer: Viewer) -> JSON:
        return await self._desk().unknown(viewer)

    async def _settle(self, request: Request, viewer: Viewer) -> JSON:
        sent = parsed(forms.Settling, await _body(request))
        return await self._desk().settle(viewer, request.path_params["id"], sent)

    async def _grants(self, request: Request, viewer: Viewer) -> JSON:
        return await self._desk().grants(viewer)

    async def _revoke(self, request: Request, viewer: Viewer) -> JSON:
        parsed(forms.Revoking, await _body(request))
        return await self._desk().revoke(viewer, request.path_params["id"])


async def _body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_BODY:
            raise RefusedError(413, f"The body is larger than {_LARGEST_BODY:,} bytes.")
    return body


async def _or_refusal(answer: Awaitable[Response]) -> Response:
    try:
        return await answer
    except RefusedError as refusal:
        return _json(refusal.body, refusal.status)
    except StoreError:  # The store has logged why.
        return _json({"error": "The server cannot reach its store. Try again."}, 503)


def _json(body: JSON, status: int = 200) -> Response:
    headers = _HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return Response(json.dumps(body), status, headers, "application/json")
