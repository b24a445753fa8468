"""Who may reach the server: its Host and Origin checks, and its bearer tokens."""

import contextlib
import functools
import ipaddress
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import quote

from starlette.routing import Route

from mcptoolforge._approvals.config import INBOX_PATH
from mcptoolforge._approvals.inbox.served import ServedInbox
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._run.auth_provider import AuthProvider
from mcptoolforge._run.authenticator import CallerAuthenticator
from mcptoolforge._run.callers import ANONYMOUS, Caller
from mcptoolforge._run.run import logger
from mcptoolforge._run.settings import auth_entries
from mcptoolforge._transports.http.requests import Header, RefusedError, Request, unavailable
from mcptoolforge.errors import ConfigurationError, ProtocolError, StoreError

METADATA_PATH = "/.well-known/oauth-protected-resource"
_AUTHORITY = r"(\[[0-9a-f:.]+\]|[a-z0-9._~-]+)(?::[0-9]*)?"
_URL = rf"(?ai)(?P<site>https?://(?P<authority>{_AUTHORITY}))(?P<path>(?:/[!$-\[\]-~]*)?)"
# What RFC 6750 allows in a scope, besides letters and digits.
_IN_SCOPE = "!#$%&'()*+,/:;<=>?@[]^`{|}"


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host.strip("[]"))
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost"


def _is_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host.strip("[]"))
        return True
    return False


def _hostname(authority: str) -> str:
    match = re.fullmatch(_AUTHORITY, authority)
    return match[1] if match else ""


def _parts(url: str) -> dict[str, str]:
    """Split a URL. `urlsplit` is not used, because it raises for a Host such as [1.2]."""
    match = re.fullmatch(_URL, url)
    assert match
    return match.groupdict()


class Guard:
    def __init__(self, dispatcher: Dispatcher, path: str, listens_on: str | None) -> None:
        self._dispatcher = dispatcher
        self._settings = settings = dispatcher.run.settings
        self._path = path
        self._listens_on = listens_on
        entries = auth_entries(settings.auth)
        logins = [each for each in entries if isinstance(each, AuthProvider)]
        login = logins[0].__attach__(dispatcher.run, path) if logins else None
        self._auth = auth = CallerAuthenticator(
            login, [each for each in entries if each not in logins]
        )
        if entries:
            dispatcher.run.auth, dispatcher.run.authenticator = login, auth
        self._resource = settings.resource_url or _url_among(auth.described("audience"))
        self._issuer = auth.described("issuer")
        # The authorization server puts this before each of our scopes.
        self._scope_prefix = auth.described("scope_prefix")
        self.routes: Sequence[Route] = ()
        if login:
            self._resource, self._issuer, self._scope_prefix = login.resource, login.issuer, ""
            self.routes = login.routes
        self._hosts = [host.lower() for host in settings.allowed_hosts]
        self._origins = [origin.lower().rstrip("/") for origin in settings.allowed_origins]
        for name, values, shape in (
            ("allowed_hosts", self._hosts, r"[^/\s]+"),
            ("allowed_origins", self._origins, r"\*|[a-z][a-z0-9+.-]*://[^/\s]+"),
            ("resource_url", filter(None, [self._resource]), _URL),
        ):
            if wrong := [value for value in values if not re.fullmatch(shape, value)]:
                example = "example.com" if name == "allowed_hosts" else "https://example.com"
                raise ConfigurationError(f"{name} cannot hold {wrong[0]!r}. Write it as {example}.")
        self._own_host = _parts(self._resource)["authority"].lower() if self._resource else ""
        self._service = dispatcher.run.auth
        # A login's own pages post to it, and a proxy may have changed their Host.
        self._login_origin = _parts(self._issuer)["site"] if self.routes else None
        self._inbox: ServedInbox | None = None
        if settings.inbox:
            self._open_inbox()
        self._objection = functools.lru_cache(maxsize=256)(self._judge)
        # Whether the metadata is served at the root of the site, even when this app is not.
        self.has_root = False

    def _open_inbox(self) -> None:
        inbox = self._inbox = self._dispatcher.approvals.open_inbox_over_http(self._path)
        self.routes = [*self.routes, *inbox.routes]
        if inbox.url is None and self._resource:
            site = self._resource.rstrip("/").removesuffix(self._path.rstrip("/"))
            inbox.url = site + INBOX_PATH

    def check_source(self, request: Request, path: str = "") -> None:
        host, origin = request.headers.get(b"host", b""), request.headers.get(b"origin")
        address = self._listens_on or (request.scope.get("server") or ("",))[0]
        if origin and self._is_inbox_page(request, path):
            origin = None
        if objection := self._objection(host, origin, address):
            raise RefusedError(403, objection)
        if self._inbox and self._inbox.url is None:
            self._inbox.url = self._inbox_url_by(request)

    def _is_inbox_page(self, request: Request, path: str) -> bool:
        """True if the inbox's own page sent the request.

        DNS rebinding can fake this, but gains nothing, because it gets neither a cookie nor a
        token.
        """
        if self._inbox is None or not path.startswith(INBOX_PATH + "/api/"):
            return False
        origin = request.header(b"origin").lower()
        is_at_url = (self._inbox.url or "").lower().startswith(origin + "/")
        return is_at_url or origin.partition("://")[2] == request.header(b"host").lower()

    def _inbox_url_by(self, request: Request) -> str | None:
        """Work out the inbox's URL from a request, or return None.

        Approvers follow this link, so it must never be an address that a caller has made up.
        """
        host, path = request.header(b"host").lower(), quote(request.scope.get("root_path", ""))
        address, port = request.scope.get("server") or ("", None)
        if host in self._hosts and _hostname(host) and not is_loopback(_hostname(host)):
            return f"{_scheme_of(request)}://{host}{path}{INBOX_PATH}"
        if port and is_loopback(self._listens_on or address) and not self._hosts:
            name = f"[{address}]" if ":" in address else address
            return f"{request.scope['scheme']}://{name}:{port}{path}{INBOX_PATH}"
        return None

    def check_source_of_scrape(self, request: Request) -> None:
        """Check Host and Origin, unless the request names an IP address and has no Origin.

        A scraper sends such requests, while DNS rebinding needs a name and a web page sends an
        Origin.
        """
        is_by_address = _is_address(_hostname(request.header(b"host").lower()))
        if b"origin" in request.headers or not is_by_address:
            self.check_source(request)

    def _judge(self, sent_host: bytes, sent_origin: bytes | None, address: str) -> str | None:
        is_local, host = is_loopback(address), sent_host.decode("latin-1").lower()
        is_known = self._is_ours(host) or is_loopback(_hostname(host))
        if (is_local or self._hosts) and not (is_known or "*" in self._hosts):
            shown = one_line(clipped(host))
            return f"The Host '{shown}' is not allowed. Behind a proxy, add it to allowed_hosts."
        if sent_origin is None or self.allows_origin(origin := sent_origin.decode("latin-1")):
            return None
        if origin == self._login_origin:
            return None
        # An Origin that equals the Host is not enough, because DNS rebinding makes them equal.
        authority = origin.lower().partition("://")[2]
        is_same_site = authority == host and self._is_ours(host)
        if is_same_site or (is_loopback(_hostname(host)) and is_loopback(_hostname(authority))):
            return None
        return (
            f"The Origin '{one_line(clipped(origin))}' is not allowed. Add it to allowed_origins."
        )

    def _is_ours(self, host: str) -> bool:
        if not (name := _hostname(host)):
            return False
        patterns = [each for each in (*self._hosts, self._own_host) if each != "*"]
        return any(_fits(host, each) or _fits(name, each) for each in patterns)

    def allows_origin(self, origin: str) -> bool:
        return any(_fits(origin.lower(), each) for each in self._origins)

    async def caller(self, request: Request) -> Caller:
        if self._service:
            known = self._service.recall(request.headers.get(b"authorization", b""))
            if known:
                return known
        elif self._settings.auth is None:
            return ANONYMOUS
        scheme, _, token = request.header(b"authorization").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            reason = "This server needs a token, in the header Authorization: Bearer TOKEN."
            raise RefusedError(401, reason, self.challenge(request))
        try:
            principal = await self._auth.verify(token)
        except Exception as error:
            is_ours = isinstance(error, ConnectionError | StoreError)
            logger.error("A token could not be checked: %s", error, exc_info=not is_ours)
            raise unavailable("Tokens cannot be checked at the moment. Try again.") from None
        if not principal:
            challenge = self.challenge(request, error="invalid_token")
            raise RefusedError(401, "The token is not valid for this server.", challenge)
        return Caller.of(principal, self._settings.implied_scopes)

    def challenge(self, request: Request, **more: str) -> list[Header]:
        if self._settings.auth is None:
            return []
        parts = _parts(self._resource_of(request))
        root = request.scope.get("root_path", "")
        path = METADATA_PATH + parts["path"].removesuffix("/")
        is_nested = request.scope.get("app_root_path", root) != root
        if is_nested or (root and not self.has_root):
            path = quote(root) + METADATA_PATH
        more["resource_metadata"] = parts["site"] + path
        listed = ", ".join(f'{name}="{value}"' for name, value in more.items())
        return [(b"www-authenticate", f"Bearer {listed}".encode())]

    def status_of(
        self, refusal: ProtocolError | None, request: Request
    ) -> tuple[int, list[Header]]:
        """The status and headers for a reply that any revision may send."""
        if scopes := getattr(refusal, "scopes", None):
            # Each scope is quoted, because a tool may have built it from an argument.
            listed = " ".join(quote(self._scope_prefix + each, _IN_SCOPE) for each in scopes)
            return 403, self.challenge(request, error="insufficient_scope", scope=listed)
        return 200, []

    def _resource_of(self, request: Request) -> str:
        if self._resource:
            return self._resource
        if not _hostname(host := request.header(b"host").lower()):
            raise RefusedError(400, "The Host header is not valid.")
        path = quote(request.scope.get("root_path", "") + self._path.removesuffix("/"))
        return f"{_scheme_of(request)}://{host}{path}"

    def metadata(self, request: Request) -> JSON:
        issuers = self._settings.authorization_servers or [self._issuer]
        return present(
            resource=self._resource_of(request),
            resource_name=self._dispatcher.run.name,
            authorization_servers=[each for each in issuers if each] or None,
            scopes_supported=self._scopes_supported() or None,
            bearer_methods_supported=["header"],
        )

    def _scopes_supported(self) -> list[str]:
        if self._settings.scopes_supported is not None:
            return list(self._settings.scopes_supported)
        registry = self._dispatcher.registry
        scopes = set(self._service.scopes if self._service else ())
        scopes |= self._dispatcher.toolbox.access.named_scopes()
        for catalog in registry.catalogs.values():
            scopes.update(scope for entry in catalog.values() for scope in entry.scopes)
        for member in registry.family():
            scopes.update(scope for route in member.routes for scope in route.scopes or ())
        return [self._scope_prefix + scope for scope in sorted(scopes)]


def _scheme_of(request: Request) -> str:
    is_secure = "https" in (request.scope.get("scheme"), request.header(b"x-forwarded-proto"))
    return "https" if is_secure else "http"


def _url_among(audience: object) -> str | None:
    for each in audience if isinstance(audience, list) else [audience]:
        if isinstance(each, str) and each.startswith(("https://", "http://")):
            return each
    return None


def _fits(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))
