"""The console's HTTP side. It can run writes, so every request passes one guard first."""

import hmac
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from mcptoolforge._approvals.config import INBOX_PATH
from mcptoolforge._approvals.config import STATIC as SHARED_STATIC
from mcptoolforge._cli.dev import digits
from mcptoolforge._cli.dev.console import Console, Pose, Wanted
from mcptoolforge._cli.dev.inbox import NOT_RUNNING
from mcptoolforge._protocol.revisions import REVISIONS
from mcptoolforge._web.api import BodyError, bearer_token, error_reply, json_reply, read_body
from mcptoolforge._web.browser import TICKET_PATH, BrowserTickets
from mcptoolforge._web.pages import OWN_FILES_ONLY, PageFiles, security_headers, simple_page

MOST_BODY_BYTES = 16 * 2**20

_STATIC = Path(__file__).with_name("static")
_HEADERS = security_headers(*OWN_FILES_ONLY, "media-src data:", "frame-src 'self'") | {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # The page's address holds the token, which an app's frame must not get as its referrer.
    "Referrer-Policy": "strict-origin",
}


class _Poll(BaseModel):
    after: int = 0


class _Call(BaseModel):
    item: str = ""
    method: Literal["tools/call", "resources/read", "prompts/get"]
    params: dict[str, Any]
    from_app: bool = False


class _Answer(BaseModel):
    id: int
    response: dict[str, Any]


class _Pose(BaseModel):
    revision: Annotated[str, Field(pattern=f"^({'|'.join(REVISIONS)})$")]
    asks: bool
    apps: bool = True


def create_app(console: Console, token: str, tickets: BrowserTickets) -> ASGIApp:
    # The console shares the inbox's styles and scripts.
    files = PageFiles(SHARED_STATIC, _STATIC, headers=_HEADERS)

    async def static(request: Request) -> Response:
        return files.response(request.path_params.get("name", "index.html"))

    async def app_page(request: Request) -> Response:
        page = console.pages.find(request.path_params["secret"])
        if page is None:
            return error_reply(404, "There is no such app.")
        own = {"Content-Security-Policy": page.policy, "X-Frame-Options": "SAMEORIGIN"}
        return HTMLResponse(page.html, headers=_HEADERS | own)

    async def feed(request: Request) -> Response:
        poll = _Poll.model_validate(dict(request.query_params))
        return Response(await console.feed.after(poll.after), 200, _HEADERS, "application/json")

    async def call(request: Request) -> Response:
        body = await read_body(request, MOST_BODY_BYTES)
        wanted = _Call.model_validate_json(body)
        if refusal := console.why_no_call():
            return error_reply(409, refusal)
        params = digits.loads(body)["params"]
        number = console.start_call(Wanted(wanted.item, wanted.method, params, wanted.from_app))
        return json_reply(number)

    async def answer(request: Request) -> Response:
        body = await read_body(request, MOST_BODY_BYTES)
        given = _Answer.model_validate_json(body)
        is_taken = console.questions.answer(given.id, digits.loads(body)["response"])
        return json_reply({}) if is_taken else error_reply(409, "That question is not open.")

    async def inbox(request: Request) -> Response:
        # This does not wait for a running call, which may itself be waiting for an answer.
        if console.inbox is None:
            return error_reply(409, NOT_RUNNING)
        return await console.inbox.forward(request)

    async def cancel(request: Request) -> Response:
        await console.cancel()
        return json_reply({})

    async def restart(request: Request) -> Response:
        pose = _Pose.model_validate_json(await read_body(request, MOST_BODY_BYTES))
        console.pose_as(Pose(**pose.model_dump()))
        return json_reply({})

    async def invalid(request: Request, error: Exception) -> Response:
        assert isinstance(error, ValidationError)
        problems = (f"{''.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return error_reply(400, "\n".join(problems))

    async def unread(request: Request, error: Exception) -> Response:
        assert isinstance(error, BodyError)
        return error_reply(error.status, str(error))

    async def not_found(request: Request, error: Exception) -> Response:
        return error_reply(404, "There is no such page.")

    actions = (call, answer, cancel, restart)
    routes = [
        Route("/", static),
        Route("/static/{name}", static),
        Route("/app/{secret}", app_page),
        tickets.route,
        Route(INBOX_PATH + "/api/requests", inbox),
        Route(INBOX_PATH + "/api/requests/{id}", inbox, methods=["GET", "POST"]),
        Route("/api/feed", feed),
        *(Route(f"/api/{action.__name__}", action, methods=["POST"]) for action in actions),
    ]
    handlers = {ValidationError: invalid, BodyError: unread, 404: not_found}
    app = Starlette(routes=routes, exception_handlers=handlers)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        await (_refusal(Request(scope), token) or app)(scope, receive, send)

    return guarded


def _refusal(request: Request, token: str) -> Response | None:
    path = request.scope["path"]
    # The page's files are the same for everyone, and a browser adds no token to fetch them.
    # An app's page and a ticket each have a secret of their own in their address.
    if path.startswith(("/static/", "/app/", TICKET_PATH)):
        return None
    given = request.query_params.get("token") if path == "/" else bearer_token(request)
    if hmac.compare_digest((given or "").encode(), token.encode()):
        return None
    advice = "Open the whole address that `mcptoolforge dev` printed: it changes at each start."
    if path == "/":
        return simple_page("The token is missing or wrong", f"<p>{advice}</p>", 403)
    return error_reply(403, f"The token is missing or wrong. {advice}")
