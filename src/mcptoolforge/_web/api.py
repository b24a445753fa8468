"""Reading the requests that a page's script sends, and answering them with JSON."""

import asyncio
import json

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from mcptoolforge._web.pages import security_headers

_SECONDS_FOR_A_BODY = 10.0


class BodyError(Exception):
    """A request's body was not read. The text is for its sender."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


async def read_body(request: Request, most_bytes: int) -> bytes:
    too_large = BodyError(413, f"The body is larger than {most_bytes:,} bytes.")
    stated = request.headers.get("content-length", "")
    if stated.isdecimal() and float(stated) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most_bytes:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise BodyError(408, "The body did not arrive in time.") from None
    return bytes(body)


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    return token.strip() or None


def json_reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    all_headers = security_headers() | (headers or {})
    return Response(json.dumps(body), status, all_headers, "application/json")


def error_reply(status: int, text: str) -> Response:
    return json_reply({"error": text}, status)
