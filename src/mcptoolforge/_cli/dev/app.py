"""The console's HTTP side. It can run writes, so every request passes one guard first."""

import hmac
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcptoolforge._approvals.card.page import STATIC as SHARED_STATIC
from mcptoolforge._approvals.forms import Decision
from mcptoolforge._cli.dev import digits
from mcptoolforge._cli.dev.console import Console, Pose, Wanted
from mcptoolforge._protocol.jsonrpc import encode
from mcptoolforge._protocol.revisions import REVISIONS

MOST_BODY_BYTES = 16 * 2**20

_STATIC = Path(__file__).with_name("static")
# Not from `mimetypes`, which on Windows may call a script plain text.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; media-src data:; frame-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_POLICY_HEADER = "content-security-policy"
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"strict-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
# Any port, so that the console can be reached through a tunnel.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")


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


class _Decision(Decision):
    id: str


class _Pose(BaseModel):
    revision: Annotated[str, Field(pattern=f"^({'|'.join(REVISIONS)})$")]
    asks: bool
    apps: bool = True


def create_app(console: Console, token: str) -> ASGIApp:
    # The console shares the inbox's styles and parts. Of two files with one name, its own wins.
    found = [*SHARED_STATIC.iterdir(), *_STATIC.iterdir()]
    files = {file.name: file for file in found if file.suffix in _TYPES}

    async def static(request: Request) -> Response:
        if file := files.get(request.path_params.get("name", "index.html")):
            return Response(file.read_bytes(), media_type=_TYPES[file.suffix])
        return PlainTextResponse("Not Found", 404)

    async def app_page(request: Request) -> Response:
        page = console.pages.find(request.path_params["secret"])
        if page is None:
            return PlainTextResponse("Not Found", 404)
        return HTMLResponse(page.html, headers={_POLICY_HEADER: page.policy})

    async def feed(request: Request) -> Response:
        poll = _Poll.model_validate(dict(request.query_params))
        return Response(await console.feed.after(poll.after), media_type="application/json")

    async def call(request: Request) -> Response:
        body = await request.body()
        wanted = _Call.model_validate_json(body)
        if refusal := console.why_no_call():
            return PlainTextResponse(refusal, 409)
        params = digits.loads(body)["params"]
        number = console.start_call(Wanted(wanted.item, wanted.method, params, wanted.from_app))
        return JSONResponse(number)

    async def answer(request: Request) -> Response:
        body = await request.body()
        given = _Answer.model_validate_json(body)
        is_taken = console.questions.answer(given.id, digits.loads(body)["response"])
        return Response() if is_taken else PlainTextResponse("That question is not open.", 409)

    async def decide(request: Request) -> Response:
        sent = _Decision.model_validate_json(await request.body())
        reply = await console.decide(sent.model_dump())
        if reply.status == 200:
            return Response(encode(reply.body), media_type="application/json")
        return PlainTextResponse(reply.body["error"], reply.status)

    async def cancel(request: Request) -> Response:
        await console.cancel("The call was cancelled.")
        return Response()

    async def restart(request: Request) -> Response:
        pose = _Pose.model_validate_json(await request.body())
        console.pose_as(Pose(**pose.model_dump()))
        return Response()

    async def invalid(request: Request, error: Exception) -> Response:
        assert isinstance(error, ValidationError)
        problems = (f"{''.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return PlainTextResponse("\n".join(problems), 400)

    actions = (call, answer, decide, cancel, restart)
    routes = [
        Route("/", static),
        Route("/static/{name}", static),
        Route("/app/{secret}", app_page),
        Route("/api/feed", feed),
        *(Route(f"/api/{action.__name__}", action, methods=["POST"]) for action in actions),
    ]
    return _guarded(Starlette(routes=routes, exception_handlers={ValidationError: invalid}), token)


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                # An app's page has a policy of its own.
                MutableHeaders(scope=message).setdefault(_POLICY_HEADER, _POLICY)
            await send(message)

        await (_refusal(Request(scope), token) or app)(scope, receive, send_with_headers)

    return guard


def _refusal(request: Request, token: str) -> Response | None:
    headers, path = request.headers, request.scope["path"]
    host = headers.get("host", "")
    if not _LOOPBACK.fullmatch(host):
        return PlainTextResponse("The console answers only as 127.0.0.1 or localhost.", 403)
    if headers.get("origin") not in (None, f"http://{host}"):
        return PlainTextResponse("The console answers only its own page.", 403)
    # The page's files are the same for everyone, and a browser adds no token to fetch them.
    # An app's page has a secret of its own in its address.
    if path.startswith(("/static/", "/app/")):
        return None
    given = headers.get("authorization", "").removeprefix("Bearer ")
    given = request.query_params.get("token", "") if path == "/" else given
    if not hmac.compare_digest(given.encode(), token.encode()):
        return PlainTextResponse(
            "The token is missing or wrong. Open the whole address that `mcptoolforge dev` "
            "printed: it changes at each start.",
            403,
        )
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MOST_BODY_BYTES:
        return PlainTextResponse("A request must state its length, and be under 16 MiB.", 413)
    return None
