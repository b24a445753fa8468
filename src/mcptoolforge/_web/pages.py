"""Pages, their files, and the headers that keep other sites away from them."""

import base64
import hashlib
from html import escape
from pathlib import Path

from starlette.responses import HTMLResponse, PlainTextResponse, Response

# These types do not come from `mimetypes`, which on Windows may call a script plain text.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STYLE = """
:root { color-scheme: light dark; background: Canvas; font: 16px/1.5 system-ui, sans-serif; }
main { max-width: 32rem; margin: 10vh auto; padding: 0 1.5rem; overflow-wrap: anywhere; }
h1 { font-size: 1.4rem; line-height: 1.3; }
dt { font-weight: 600; margin-top: .75rem; }
dd { margin: 0; }
.warning { border-left: 4px solid #d97706; padding-left: .75rem; }
form { display: flex; gap: .75rem; margin-top: 1.5rem; }
button { font: inherit; padding: .5rem 1.5rem; cursor: pointer; }
"""


def security_headers(*directives: str) -> dict[str, str]:
    """Headers for a response that is not cached or framed, and loads only what is allowed here."""
    policy = ["default-src 'none'", "base-uri 'none'", "frame-ancestors 'none'", *directives]
    return {
        "Cache-Control": "no-store",
        "Content-Security-Policy": "; ".join(policy),
        # With "no-referrer", a browser would send forms with the Origin "null", which is refused.
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "X-Frame-Options": "DENY",
    }


# What a page may do if it is made of static files and talks to an API of its own server.
OWN_FILES_ONLY = (
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "form-action 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)


class PageFiles:
    """The files of a page, by name. If two files have the same name, the later folder wins."""

    def __init__(self, *folders: Path, headers: dict[str, str]) -> None:
        found = (file for folder in folders for file in folder.iterdir())
        self._files = {file.name: file for file in found if file.suffix in _MEDIA_TYPES}
        self._headers = headers

    def response(self, name: str) -> Response:
        file = self._files.get(name)
        if file is None:
            return PlainTextResponse("There is no such file.", 404, self._headers)
        return Response(file.read_bytes(), 200, self._headers, _MEDIA_TYPES[file.suffix])


def simple_page(title: str, body_html: str, status: int = 200, script: str = "") -> Response:
    """A page that needs no other file. It runs no script but the one that is given."""
    # There is no form-action, since browsers also apply it to the redirects that follow a form.
    directives = [f"style-src {_by_hash(_STYLE)}"]
    if script:
        directives.append(f"script-src {_by_hash(script)}")
        body_html += f"<script>{script}</script>"
    html = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<main><h1>{escape(title)}</h1>{body_html}</main></html>"
    )
    return HTMLResponse(html.encode(errors="replace"), status, security_headers(*directives))


def _by_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def redirect(url: str, status: int = 302) -> Response:
    return Response(status_code=status, headers=security_headers() | {"Location": url})
