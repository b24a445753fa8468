"""What a person's browser gets: pages that run no script and cannot be framed, and cookies."""

import base64
import hashlib
from html import escape

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from mcptoolforge._auth.login.addresses import Site
from mcptoolforge._auth.login.seals import digest

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
main { max-width: 32rem; margin: 10vh auto; padding: 0 1.5rem; overflow-wrap: anywhere; }
h1 { font-size: 1.4rem; line-height: 1.3; }
dt { font-weight: 600; margin-top: .75rem; }
dd { margin: 0; }
.warning { border-left: 4px solid #d97706; padding-left: .75rem; }
form { display: flex; gap: .75rem; margin-top: 1.5rem; }
button { font: inherit; padding: .5rem 1.5rem; cursor: pointer; }
"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Cache-Control": "no-store",
    # No form-action: browsers apply it to the redirects after a form, which lead to other sites.
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    # With no-referrer, a browser would send the form with the Origin "null".
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class StoppedError(Exception):
    """Ends a browser's request with a page that says why."""

    def __init__(self, status: int, title: str, advice: str, way_back: str | None = None) -> None:
        super().__init__(title)
        body = f"<p>{escape(advice)}</p>"
        if way_back:
            body += f'<p><a href="{escape(way_back)}">Return to the application</a></p>'
        self.page = page(title, body, status)


def page(title: str, body_html: str, status: int = 200) -> Response:
    return HTMLResponse(
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<main><h1>{escape(title)}</h1>{body_html}</main></html>".encode(errors="replace"),
        status,
        _HEADERS,
    )


def redirect(url: str) -> Response:
    return Response(status_code=302, headers={**_HEADERS, "Location": url})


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
