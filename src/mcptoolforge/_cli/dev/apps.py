"""The console as a host of MCP Apps: the pages that it serves, and what they may call."""

import base64
import re
import secrets
from typing import Any, NamedTuple

from mcptoolforge._protocol.apps import PAGE_TYPE
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON
from mcptoolforge.errors import ProtocolError

# Any other character in an origin could end a CSP directive and begin another.
_ORIGIN = re.compile(r"(https?|wss?)://[A-Za-z0-9*._:/\[\]-]+")
_FEATURES = {
    "camera": "camera",
    "microphone": "microphone",
    "geolocation": "geolocation",
    "clipboardWrite": "clipboard-write",
}


class AppPage(NamedTuple):
    html: bytes
    policy: str


class AppPages:
    """The newest page of each app. A frame cannot send the token, so its address is a secret."""

    def __init__(self) -> None:
        self._secrets: dict[str, str] = {}
        self._pages: dict[str, AppPage] = {}

    def find(self, secret: str) -> AppPage | None:
        return self._pages.get(secret)

    def add(self, uri: str, read: JSON) -> JSON:
        """Take the result of reading `uri`, and give what a frame for it needs."""
        contents = [each for each in read["contents"] if each.get("mimeType") == PAGE_TYPE]
        if not contents:
            raise ProtocolError(INVALID_PARAMS, f"It has no content of the type {PAGE_TYPE}.")
        content = contents[0]
        html = content["text"].encode() if "text" in content else base64.b64decode(content["blob"])
        wishes = content.get("_meta", {}).get("ui", {})
        secret = self._secrets.setdefault(uri, secrets.token_urlsafe(24))
        self._pages[secret] = AppPage(html, _policy(wishes.get("csp", {})))
        permissions = [name for name in wishes.get("permissions", {}) if name in _FEATURES]
        return {
            "url": f"/app/{secret}",
            "allow": "; ".join(f"{_FEATURES[name]} *" for name in permissions),
            "has_border": wishes.get("prefersBorder", True),
        }


def _policy(declared: JSON) -> str:
    def sources(field: str, *always: str) -> str:
        origins = [each for each in declared.get(field, ()) if _ORIGIN.fullmatch(each)]
        return " ".join([*always, *origins]) or "'none'"

    directives = {
        # The page has no origin, so it shares nothing with the console, even in a tab of its own.
        "sandbox": "allow-scripts allow-forms",
        "default-src": "'none'",
        "script-src": sources("resourceDomains", "'unsafe-inline'"),
        "style-src": sources("resourceDomains", "'unsafe-inline'"),
        "img-src": sources("resourceDomains", "data:"),
        "media-src": sources("resourceDomains", "data:"),
        "font-src": sources("resourceDomains"),
        "connect-src": sources("connectDomains"),
        "frame-src": sources("frameDomains"),
        "base-uri": sources("baseUriDomains"),
        "form-action": "'none'",
        "frame-ancestors": "'self'",
    }
    return "; ".join(f"{name} {value}" for name, value in directives.items())


def _link(tool: JSON) -> JSON:
    link: JSON = tool.get("_meta", {}).get("ui", {})
    return link


def page_uri(tool: JSON) -> str | None:
    return _link(tool).get("resourceUri")


def require_callable_by_app(tool: JSON, name: Any) -> None:
    """Raise unless an app may call the tool. `tool` is its listing, or empty if it has none."""
    if not tool or "app" not in _link(tool).get("visibility", ["app"]):
        raise ProtocolError(INVALID_PARAMS, f"The server offers no tool '{name}' to an app.")
