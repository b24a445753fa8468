"""Reading what strangers send to a login's routes, within limits."""

from urllib.parse import parse_qsl

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import InvalidRequestError
from starlette.requests import Request

from mcptoolforge._auth.login.addresses import Site
from mcptoolforge._web.api import BodyError, read_body

LARGEST_QUERY = 8 * 1024
LARGEST_BODY = 16 * 1024


async def body_of(request: Request, largest: int = LARGEST_BODY) -> bytes:
    try:
        return await read_body(request, largest)
    except BodyError as error:
        raise InvalidRequestError(str(error), status_code=error.status) from None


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
