"""MCP clients: those that register, and those whose id is the URL of their metadata."""

import dataclasses
import hmac
import re
import secrets
import time
from dataclasses import dataclass
from typing import Any

from authlib.oauth2.rfc6749 import ClientMixin, InvalidClientError
from authlib.oauth2.rfc7591 import InvalidClientMetadataError, InvalidRedirectURIError

from mcptoolforge._auth.login.addresses import is_secure, may_redirect_to, without_loopback_port
from mcptoolforge._auth.login.documents import ClientDocuments
from mcptoolforge._auth.login.seals import digest
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.run import Run

SECRET_METHODS = ["client_secret_basic", "client_secret_post"]
AUTH_METHODS = ["none", *SECRET_METHODS, "private_key_jwt"]
GRANT_TYPES = ["authorization_code", "refresh_token"]

# Anyone can register, so these are few and short-lived until somebody signs in through one.
_NEW = "login-new-client"
_MOST_NEW = 10_000
_NEW_LIFE = 86_400
_USED = "login-client"
# Hosts keep their registration, and come back with it long after a session has ended.
_KEPT_AFTER_SESSION = 90 * 86_400
_LONGEST_NAME = 100
_DOCUMENT_URL = r"https://[^/?]+/[^?]+(\?.*)?"


@dataclass(frozen=True)
class KnownClient(ClientMixin):
    """An MCP client as OAuth knows it. Authlib calls the `get_` and `check_` methods."""

    id: str
    name: str
    redirect_uris: list[str]
    auth_methods: list[str]
    secret_digest: str | None = None
    jwks: Any = None
    jwks_uri: str | None = None

    @property
    def has_document(self) -> bool:
        return self.id.startswith("https://")

    def get_client_id(self) -> str:
        return self.id

    def get_default_redirect_uri(self) -> str | None:
        return self.redirect_uris[0] if len(self.redirect_uris) == 1 else None

    def get_allowed_scope(self, scope: str | None) -> str:
        return scope or ""

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return without_loopback_port(redirect_uri) in map(without_loopback_port, self.redirect_uris)

    def check_client_secret(self, client_secret: str) -> bool:
        return hmac.compare_digest(digest(client_secret), self.secret_digest or "")

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return method in self.auth_methods

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in GRANT_TYPES


class KnownClients:
    def __init__(self, run: Run, documents: ClientDocuments) -> None:
        self._run = run
        self._documents = documents

    async def register(self, metadata: object) -> JSON:
        """Register a client, and return the response that RFC 7591 describes."""
        if not isinstance(metadata, dict):
            raise InvalidClientMetadataError("Send the metadata as a JSON object.")
        method = metadata.get("token_endpoint_auth_method") or "client_secret_basic"
        # Hosts register one way to send their secret, and then use the other.
        methods = SECRET_METHODS if method in SECRET_METHODS else [method]
        client = _described(secrets.token_hex(16), metadata, methods)
        response = present(
            client_id=client.id,
            client_id_issued_at=int(time.time()),
            client_name=client.name or None,
            redirect_uris=client.redirect_uris,
            token_endpoint_auth_method=method,
            grant_types=GRANT_TYPES,
            response_types=["code"],
            jwks=client.jwks,
            jwks_uri=client.jwks_uri,
        )
        if method in SECRET_METHODS:
            secret = secrets.token_urlsafe(32)
            client = dataclasses.replace(client, secret_digest=digest(secret))
            response |= {"client_secret": secret, "client_secret_expires_at": 0}
        await self._run.store.records.add_within(
            _MOST_NEW, _NEW, client.id, vars(client), _NEW_LIFE
        )
        return response

    async def find(self, client_id: str | None, status: int = 400) -> KnownClient:
        if client_id and client_id.startswith("https://"):
            return await self._from_document(client_id)
        if client_id and re.fullmatch("[0-9a-f]{32}", client_id):
            for kind in (_NEW, _USED):  # `keep` moves a client in this order, so none is missed.
                if stored := await self._run.store.records.get(kind, client_id):
                    return KnownClient(**stored)
        raise InvalidClientError(
            "This client is not registered, or its registration has expired. "
            "Remove the server from the application, and add it again.",
            status_code=status,
        )

    async def keep(self, client: KnownClient, session_lifetime: float) -> None:
        """Someone has signed in through it, so its registration must outlast that session."""
        if not client.has_document:
            records, seconds = self._run.store.records, session_lifetime + _KEPT_AFTER_SESSION
            await records.add(_USED, client.id, vars(client), seconds)
            await records.extend(_USED, client.id, seconds)
            await records.remove(_NEW, client.id)

    async def with_keys(self, client: KnownClient, key_id: object) -> KnownClient:
        """Return the client with its keys. They are fetched again if `key_id` is not among them."""
        if client.jwks_uri is None:
            return client
        jwks = await self._documents.get(client.jwks_uri)
        keys = jwks["keys"] if isinstance(jwks.get("keys"), list) else []
        if key_id not in [key.get("kid") for key in keys if isinstance(key, dict)]:
            self._documents.forget(client.jwks_uri)
            jwks = await self._documents.get(client.jwks_uri)
        return dataclasses.replace(client, jwks=jwks)

    async def _from_document(self, url: str) -> KnownClient:
        has_dots = not {".", ".."}.isdisjoint(url.split("/"))
        if has_dots or not (is_secure(url) and re.fullmatch(_DOCUMENT_URL, url)):
            raise InvalidClientError("A client_id that is a URL needs a plain path, and no more.")
        metadata = await self._documents.get(url)
        try:
            return _published(url, metadata)
        except (InvalidClientMetadataError, InvalidRedirectURIError) as error:
            self._documents.forget(url)
            raise InvalidClientError(error.description) from None


def _published(url: str, metadata: JSON) -> KnownClient:
    if metadata.get("client_id") != url:
        raise InvalidClientMetadataError("The client_id in the document is not the document's URL.")
    if not metadata.get("client_name"):
        raise InvalidClientMetadataError("The document has no client_name.")
    methods = [metadata.get("token_endpoint_auth_method") or "none"]
    if methods[0] in SECRET_METHODS or "client_secret" in metadata:
        raise InvalidClientMetadataError("A client with a public document cannot have a secret.")
    also = metadata.get("token_endpoint_auth_methods_supported")
    if isinstance(also, list):
        methods += [method for method in ("none", "private_key_jwt") if method in also]
    return _described(url, metadata, methods)


def _described(client_id: str, metadata: JSON, methods: list[str]) -> KnownClient:
    uris, name = metadata.get("redirect_uris"), metadata.get("client_name") or ""
    if not (isinstance(uris, list) and uris and all(map(may_redirect_to, uris))):
        raise InvalidRedirectURIError(
            "redirect_uris must list https:// URLs, http:// URLs on loopback, or URLs with the "
            "application's own scheme. None may have a fragment or a password."
        )
    if not isinstance(name, str):
        raise InvalidClientMetadataError("client_name must be a string.")
    if not all(method in AUTH_METHODS for method in methods):
        raise InvalidClientMetadataError(
            f"token_endpoint_auth_method must be one of: {', '.join(AUTH_METHODS)}."
        )
    # This also removes the invisible marks that change the direction of the text around them.
    name = "".join(filter(str.isprintable, " ".join(name.split())))[:_LONGEST_NAME]
    client = KnownClient(client_id, name, uris, methods)
    if "private_key_jwt" not in methods:
        return client
    jwks, jwks_uri = metadata.get("jwks"), metadata.get("jwks_uri")
    if isinstance(jwks, dict) and isinstance(jwks.get("keys"), list):
        keys = [_plain_fields(key) for key in jwks["keys"] if isinstance(key, dict)]
        return dataclasses.replace(client, jwks={"keys": keys})
    if is_secure(jwks_uri) and str(jwks_uri).startswith("https://"):
        return dataclasses.replace(client, jwks_uri=jwks_uri)
    raise InvalidClientMetadataError("private_key_jwt needs jwks, or an https:// jwks_uri.")


def _plain_fields(key: JSON) -> dict[str, str]:
    """Keep only the ASCII strings of a key. Other values might be impossible to store as JSON."""
    texts = {name: value for name, value in key.items() if isinstance(value, str)}
    return {name: value for name, value in texts.items() if (name + value).isascii()}
