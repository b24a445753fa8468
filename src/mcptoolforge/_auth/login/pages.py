"""What a login's routes read and send: forms within limits, cookies, and the page of a failure."""

from collections.abc import Callable
from html import escape
from typing import Self
from urllib.parse import parse_qsl

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import InvalidRequestError
from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._auth.login.addresses import Site
from mcptoolforge._auth.login.seals import digest
from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._run.run import logger
from mcptoolforge._web.api import BodyError, read_body
from mcptoolforge._web.pages import simple_page

LARGEST_QUERY = 8 * 1024
LARGEST_BODY = 16 * 1024


class SignInStoppedError(Exception):
    """Ends a browser's request with a page that says why, and what the person can do next."""

    def __init__(self, status: int, title: str, advice: str, way_back: str | None = None) -> None:
        super().__init__(title)
        self._status, self._title, self._advice = status, title, advice
        self._links = {"Return to the application": way_back} if way_back else {}
        self._add_cookie: Callable[[Response], None] | None = None

    def offer(
        self, label: str, url: str, add_cookie: Callable[[Response], None] | None = None
    ) -> Self:
        """Put a link first on the page. An empty `url` loads the same page again."""
        self._links = {label: url} | self._links
        self._add_cookie = add_cookie
        return self

    def page(self) -> Response:
        body = f"<p>{escape(self._advice)}</p>"
        for label, url in self._links.items():
            body += f'<p><a href="{escape(url)}">{escape(label)}</a></p>'
        response = simple_page(self._title, body, self._status)
        if self._add_cookie:
            self._add_cookie(response)
        return response


def provider_unavailable(error: NoAnswerError, way_back: str | None = None) -> SignInStoppedError:
    logger.error("The identity provider failed: %s.", error)
    advice = (
        "It is down or slow, or its answer cannot be used, so nobody can sign in now. "
        "The server's log has more."
    )
    return SignInStoppedError(503, "The identity provider is unavailable", advice, way_back)


class Cookies:
    def __init__(self, site: Site) -> None:
        self._is_secure = site.url.startswith("https://")
        # `__Host-` stops other hosts of the domain from setting our cookies. The digest keeps apart
        # the cookies of servers that share a host.
        self._prefix = f"{'__Host-' if self._is_secure else ''}login-{digest(site.url)[:8]}-"

    def get(self, request: Request, name: str) -> str:
        return request.cookies.get(self._prefix + name, "")

    def set(self, response: Response, name: str, value: str, seconds: float) -> None:
        response.set_cookie(
            self._prefix + name, value, int(seconds), secure=self._is_secure, httponly=True
        )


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
