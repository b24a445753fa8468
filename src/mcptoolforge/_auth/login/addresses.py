"""Which URLs a login trusts, and the login's own URLs."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from mcptoolforge._transports.http.guard import is_loopback

_WEB_URL = re.compile(
    r"(?ai)(?P<scheme>https?)://(?P<host>\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::(?P<port>[0-9]{1,5}))?"
    r"(?P<rest>(?:[/?][!$-;=?-\[\]-~]*)?)"
)
_APP_URL = re.compile(r"(?ai)(?P<scheme>[a-z][a-z0-9+.-]*):/[!$-;=?-\[\]-~]*")
_DEFAULT_PORTS = {"http": 80, "https": 443}
# A browser handles these schemes itself, so a redirect to one reaches no application.
_BROWSER_SCHEMES = {"about", "blob", "data", "file", "filesystem", "ftp", "http", "https"}
_BROWSER_SCHEMES |= {"intent", "jar", "javascript", "vbscript", "view-source", "ws", "wss"}


def is_secure(url: object) -> bool:
    """True for an HTTPS or loopback HTTP URL that has no password and no fragment."""
    parts = _WEB_URL.fullmatch(url) if isinstance(url, str) else None
    if parts is None or int(parts["port"] or 0) >= 2**16:
        return False
    try:
        urlsplit(parts[0])
    except ValueError:  # The text in the brackets is not an IPv6 address.
        return False
    return parts["scheme"].lower() == "https" or is_loopback(parts["host"].lower())


def may_redirect_to(url: object) -> bool:
    parts = _APP_URL.fullmatch(url) if isinstance(url, str) else None
    return is_secure(url) or bool(parts and parts["scheme"].lower() not in _BROWSER_SCHEMES)


def web_host(url: str) -> str | None:
    """Return the host of an HTTP or HTTPS URL, or None for an application's own scheme."""
    parts = _WEB_URL.fullmatch(url)
    return parts["host"].lower() if parts else None


def without_loopback_port(url: str) -> str:
    """Drop the port of a loopback URL, because a local program listens on any free port."""
    parts = _WEB_URL.fullmatch(url)
    if parts and parts["scheme"] == "http" and is_secure(url):
        return f"http://{parts['host']}{parts['rest']}"
    return url


def canonical(url: str) -> str:
    """Drop the query, a last slash and a default port. Lower the case of scheme and host."""
    parts = _WEB_URL.fullmatch(url)
    if parts is None:
        return url
    scheme = parts["scheme"].lower()
    port = int(parts["port"] or _DEFAULT_PORTS[scheme])
    suffix = "" if port == _DEFAULT_PORTS[scheme] else f":{port}"
    path = parts["rest"].partition("?")[0].rstrip("/")
    return f"{scheme}://{parts['host'].lower()}{suffix}{path}"


@dataclass(frozen=True)
class Site:
    """The server as others reach it. Nothing here comes from a request's Host header."""

    url: str
    resource: str

    @classmethod
    def at(cls, url: str, endpoint_path: str, resource_url: str | None) -> "Site":
        """`url` may be given with the endpoint's path, or without."""
        url, path = canonical(url), endpoint_path.rstrip("/")
        if urlsplit(url).path.endswith(path):
            url = url.removesuffix(path)
        return cls(url, resource_url or url + path)

    @property
    def path(self) -> str:
        return urlsplit(self.url).path

    @property
    def origin(self) -> str:
        return self.url.removesuffix(self.path)

    def is_named_by(self, resource: str) -> bool:
        return canonical(resource) in (canonical(self.resource), self.url, self.origin)
