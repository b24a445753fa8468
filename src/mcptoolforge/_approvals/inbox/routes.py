"""The inbox over HTTP: its page, the page's files, and the API."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from mcptoolforge._approvals import forms
from mcptoolforge._approvals.actions import Actions
from mcptoolforge._approvals.config import INBOX_PATH, STATIC
from mcptoolforge._approvals.forms import InboxRefusedError, parsed
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._web.api import BodyError, error_reply, json_reply, read_body
from mcptoolforge._web.pages import OWN_FILES_ONLY, PageFiles, security_headers
from mcptoolforge.errors import StoreError

_LARGEST_BODY = 16 * 1024
_LARGEST_LIST_OF_IDS = 1024 * 1024

_Handler = Callable[[Request, Viewer], Awaitable[JSON]]


class Authenticator(Protocol):
    """Finds out who has sent a request to the inbox."""

    def way_in(self, request: Request) -> str:
        """How this person signed in, in the page's words: "login", "token" or "key"."""

    async def before_page(self, request: Request) -> Response | None:
        """A response to send instead of the page, such as a redirect to an identity provider."""

    async def viewer(self, request: Request) -> Viewer:
        """Raises `InboxRefusedError`."""

    async def sign_out(self, request: Request, response: Response) -> None:
        """End the sign-in, even of somebody who is not allowed to use the inbox."""


class InboxRoutes:
    def __init__(
        self, server: str, authenticator: Authenticator, actions: Callable[[], Actions]
    ) -> None:
        """`actions` is called only for a request, since it opens the store."""
        self._server = server
        self._authenticator = authenticator
        self._actions = actions
        self._files = PageFiles(STATIC, headers=security_headers(*OWN_FILES_ONLY))
        self.all = [
            Route(INBOX_PATH, self._page),
            Route(INBOX_PATH + "/", self._to_page),
            Route(INBOX_PATH + "/static/{name}", self._file),
            Route(INBOX_PATH + "/api/sign-out", self._sign_out, methods=["POST"]),
            self.api_route("me", self._me),
            self.api_route("counts", self._counts),
            self.api_route("requests", self._requests),
            self.api_route("requests/{id}", self._request),
            self.api_route("requests/{id}", self._decide, "POST"),
            self.api_route("unknown", self._unknown),
            self.api_route("unknown/{id}", self._settle, "POST"),
            self.api_route("grants", self._grants),
            self.api_route("grants/{id}", self._revoke, "POST"),
            self.api_route("stops", self._stops),
            self.api_route("stops", self._stop, "POST"),
            self.api_route("stops/{id}", self._resume, "POST"),
        ]

    def api_route(self, path: str, handle: _Handler, method: str = "GET") -> Route:
        async def answer(request: Request) -> Response:
            return json_reply(await handle(request, await self._authenticator.viewer(request)))

        async def endpoint(request: Request) -> Response:
            return await _or_refusal(answer(request))

        return Route(f"{INBOX_PATH}/api/{path}", endpoint, methods=[method])

    async def _page(self, request: Request) -> Response:
        page = self._files.response("index.html")
        return await self._authenticator.before_page(request) or page

    async def _to_page(self, request: Request) -> Response:
        """Drop the final slash, since the page's relative links work only without it."""
        return RedirectResponse(f"..{INBOX_PATH}?{request.query_params}".removesuffix("?"))

    async def _file(self, request: Request) -> Response:
        return self._files.response(request.path_params["name"])

    async def _sign_out(self, request: Request) -> Response:
        async def answer() -> Response:
            response = json_reply({})
            await self._authenticator.sign_out(request, response)
            return response

        return await _or_refusal(answer())

    async def _me(self, request: Request, viewer: Viewer) -> JSON:
        return {
            "name": viewer.name,
            "server": self._server,
            "sign_in": self._authenticator.way_in(request),
            "can_settle": viewer.can_settle,
            "is_local_page": viewer.only is not None,
        }

    async def _counts(self, request: Request, viewer: Viewer) -> JSON:
        return await self._actions().counts(viewer)

    async def _requests(self, request: Request, viewer: Viewer) -> JSON:
        given = {name: value for name, value in request.query_params.items() if value}
        return await self._actions().requests(viewer, parsed(forms.Filters, given))

    async def _request(self, request: Request, viewer: Viewer) -> JSON:
        return await self._actions().request(viewer, request.path_params["id"])

    async def _decide(self, request: Request, viewer: Viewer) -> JSON:
        sent = parsed(forms.DecisionForm, await read_body(request, _LARGEST_BODY))
        return await self._actions().decide(viewer, request.path_params["id"], sent)

    async def _unknown(self, request: Request, viewer: Viewer) -> JSON:
        return await self._actions().unknown(viewer)

    async def _settle(self, request: Request, viewer: Viewer) -> JSON:
        sent = parsed(forms.SettlementForm, await read_body(request, _LARGEST_BODY))
        return await self._actions().settle(viewer, request.path_params["id"], sent)

    async def _grants(self, request: Request, viewer: Viewer) -> JSON:
        return await self._actions().grants(viewer)

    async def _revoke(self, request: Request, viewer: Viewer) -> JSON:
        parsed(forms.RevocationForm, await read_body(request, _LARGEST_BODY))
        return await self._actions().revoke(viewer, request.path_params["id"])

    async def _stops(self, request: Request, viewer: Viewer) -> JSON:
        return await self._actions().stops(viewer)

    async def _stop(self, request: Request, viewer: Viewer) -> JSON:
        sent = parsed(forms.StopForm, await read_body(request, _LARGEST_BODY))
        return await self._actions().stop(viewer, sent)

    async def _resume(self, request: Request, viewer: Viewer) -> JSON:
        sent = parsed(forms.ResumptionForm, await read_body(request, _LARGEST_LIST_OF_IDS))
        return await self._actions().resume(viewer, request.path_params["id"], sent)


async def _or_refusal(answer: Awaitable[Response]) -> Response:
    try:
        return await answer
    except InboxRefusedError as refusal:
        challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
        return json_reply(refusal.body, refusal.status, challenge)
    except BodyError as error:
        return error_reply(error.status, str(error))
    except StoreError:  # The store has logged why.
        return error_reply(503, "The server cannot reach its store. Try again.")
