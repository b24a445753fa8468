"""Reading what strangers send to a login's routes, within limits."""

import asyncio
from urllib.parse import parse_qsl

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import InvalidRequestError
from starlette.requests import ClientDisconnect, Request

from mcptoolforge._auth.login.addresses import Site

LARGEST_QUERY = 8 * 1024
LARGEST_BODY = 16 * 1024
_PATIENCE = 10.0


async def body_of(request: Request, largest: int = LARGEST_BODY) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_PATIENCE):
            async for chunk in request.stream():
                body += chunk
                if len(body) > largest:
                    raise InvalidRequestError(f"The body is over {largest} bytes.", status_code=413)
    except (TimeoutError, ClientDisconnect):
        raise InvalidRequestError("The body did not arrive in time.", status_code=408) from None
    return bytes(body)


def query_of(request: Request) -> bytes:
    query: bytes = request.scope["query_string"]
    if len(query) > LARGEST_QUERY:
        raise InvalidRequestError(f"The query is over {LARGEST_QUERY} bytes.", status_code=414)
    return query


def params_in(encoded: bytes) -> dict[str, str]:
    """Parse a form.

    Empty values are dropped. Only `resource` may be repeated, and its values are joined with
    spaces.
    """
    params: dict[str, str] = {}
    for name, value in parse_qsl(encoded.decode(errors="replace")):
        if name == "resource" and name in params:
            params[name] += f" {value}"
        elif params.setdefault(name, value) != value:
            raise InvalidRequestError("A parameter is given twice, with different values.")
    return params


def check_resource(params: dict[str, str], site: Site, redirect_uri: str | None = None) -> None:
    if not all(map(site.is_named_by, params.get("resource", "").split())):
        raise OAuth2Error(
            f"Tokens are issued only for {site.resource}.",
            error="invalid_target",
            redirect_uri=redirect_uri,
        )
