"""What a login gives to a person's browser: a page that says why it stopped, and cookies."""

from html import escape

from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._auth.login.addresses import Site
from mcptoolforge._auth.login.seals import digest
from mcptoolforge._web.pages import simple_page


class StoppedError(Exception):
    """Ends a browser's request with a page that says why."""

    def __init__(self, status: int, title: str, advice: str, way_back: str | None = None) -> None:
        super().__init__(title)
        body = f"<p>{escape(advice)}</p>"
        if way_back:
            body += f'<p><a href="{escape(way_back)}">Return to the application</a></p>'
        self.page = simple_page(title, body, status)


class Cookies:
    def __init__(self, site: Site) -> None:
        self._is_secure = site.url.startswith("https://")
        # The prefix keeps other hosts of the domain from setting them. Servers may share a host.
        self._prefix = f"{'__Host-' if self._is_secure else ''}login-{digest(site.url)[:8]}-"

    def get(self, request: Request, name: str) -> str:
        return request.cookies.get(self._prefix + name, "")

    def set(self, response: Response, name: str, value: str, seconds: float) -> None:
        response.set_cookie(
            self._prefix + name, value, int(seconds), secure=self._is_secure, httponly=True
        )
