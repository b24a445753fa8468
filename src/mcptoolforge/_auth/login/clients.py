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
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.documents import ClientDocuments, DocumentRemovedError
from mcptoolforge._auth.login.seals import Seals, Use, digest
from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.run import Run, logger
from mcptoolforge.errors import ConfigurationError, StoreError

SECRET_METHODS = ["client_secret_basic", "client_secret_post"]
AUTH_METHODS = ["none", *SECRET_METHODS, "private_key_jwt"]
GRANT_TYPES = ["authorization_code", "refresh_token"]

# Anyone can register, so new clients are limited in number, and expire soon unless somebody signs
# in through them. When the limit is reached, a registration is encrypted into its own client id, so
# that it does not push another one out of the store.
_NEW = "login-new-client"
_MOST_NEW = 10_000
_NEW_LIFE = 86_400
_LONGEST_ID = 4096
_USED = "login-client"
# Hosts keep their registration, and come back with it long after a session has ended.
_KEPT_AFTER_SESSION = 90 * 86_400
# While this record exists, hosts are told to register, and not to name a document.
_DOCUMENTS_BLOCKED = "login-documents", "blocked"
_BLOCKED_FOR = 30 * 86_400
_FETCH_AGAIN_AFTER = 60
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
    def __init__(self, config: LoginConfig, run: Run, seals: Seals) -> None:
        self._config = config
        self._run = run
        self._seals = seals
        self._documents = ClientDocuments(config.private_networks, config.client_documents_proxy)
        self._pinned = {client.id: client for client in map(_pinned, config.clients)}
        # For each client whose stored copy is in use: that copy, and when to fetch again.
        self._copies: dict[str, tuple[KnownClient, float]] = {}

    async def offers_documents(self) -> bool:
        if not self._config.client_documents:
            return False
        try:
            return await self._run.store.records.get(*_DOCUMENTS_BLOCKED) is None
        except StoreError:  # A host that gets an error in place of metadata may drop its tokens.
            return True

    async def stop_offering_documents(self) -> None:
        await self._run.store.records.add(*_DOCUMENTS_BLOCKED, {}, _BLOCKED_FOR)

    async def register(self, metadata: object) -> JSON:
        """Register a client, and return the response that RFC 7591 describes."""
        if not isinstance(metadata, dict):
            raise InvalidClientMetadataError("Send the metadata as a JSON object.")
        method = metadata.get("token_endpoint_auth_method") or "client_secret_basic"
        # Hosts register one way to send their secret, and then use the other.
        methods = SECRET_METHODS if method in SECRET_METHODS else [method]
        client = _described(secrets.token_hex(16), metadata, methods)
        response = present(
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
        return response | {"client_id": await self._id_for(client)}

    async def _id_for(self, client: KnownClient) -> str:
        records = self._run.store.records
        if await records.count(_NEW) < _MOST_NEW:
            await records.add(_NEW, client.id, vars(client), _NEW_LIFE)
            return client.id
        content = {"client": vars(client), "expires": time.time() + _NEW_LIFE}
        sealed = self._seals.seal(Use.CLIENT, content)
        if len(sealed) > _LONGEST_ID:
            raise InvalidClientMetadataError("The server is busy. Send less metadata, or retry.")
        return sealed

    async def find(self, client_id: str | None, status: int = 400) -> KnownClient:
        if client_id and client_id.startswith("https://"):
            return self._pinned.get(client_id) or await self._from_document(client_id)
        if client_id and (client := await self._registered(client_id)):
            return client
        raise InvalidClientError(
            "This client is not registered, or its registration has expired. "
            "Remove the server from the application, and add it again.",
            status_code=status,
        )

    async def _registered(self, client_id: str) -> KnownClient | None:
        for kind in (_NEW, _USED):  # `keep` moves a client in this order, so none is missed.
            if stored := await self._run.store.records.get(kind, _key_of(client_id)):
                return KnownClient(**stored)
        content = self._seals.open(Use.CLIENT, client_id)
        if content and time.time() < content["expires"]:
            return KnownClient(**content["client"] | {"id": client_id})
        return None

    async def keep(self, client: KnownClient) -> None:
        """Store a client through which someone has signed in, for longer than their session."""
        records, key = self._run.store.records, _key_of(client.id)
        seconds = self._config.session_lifetime + _KEPT_AFTER_SESSION
        await records.add(_USED, key, vars(client), seconds)
        await records.extend(_USED, key, seconds)
        await records.remove(_NEW, key)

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
        if not _is_document_url(url):
            raise InvalidClientError("A client_id that is a URL needs a plain path, and no more.")
        records, key = self._run.store.records, _key_of(url)
        if url in self._copies and time.monotonic() < self._copies[url][1]:
            return self._copies[url][0]
        was_cached = self._documents.cached(url) is not None
        try:
            client = _published(url, await self._documents.get(url))
        except (InvalidClientMetadataError, InvalidRedirectURIError) as error:
            self._documents.forget(url)
            raise InvalidClientError(error.description) from None
        except DocumentRemovedError:
            await records.remove(_USED, key)
            raise
        except NoAnswerError as error:
            stored = await records.get(_USED, key)
            if stored is None:
                raise
            logger.warning("The last good copy of a client's metadata is used: %s.", error)
            self._copies[url] = KnownClient(**stored), time.monotonic() + _FETCH_AGAIN_AFTER
            return self._copies[url][0]
        if not was_cached:
            await records.update(_USED, key, lambda stored: stored.update(vars(client)))
        return client


def _key_of(client_id: str) -> str:
    return client_id if re.fullmatch("[0-9a-f]{32}", client_id) else digest(client_id)


def _is_document_url(url: object) -> bool:
    if not (isinstance(url, str) and is_secure(url) and re.fullmatch(_DOCUMENT_URL, url)):
        return False
    return {".", ".."}.isdisjoint(url.split("/"))


def _pinned(metadata: JSON) -> KnownClient:
    url = metadata.get("client_id")
    if not _is_document_url(url):
        raise ConfigurationError(f"In clients, {url!r} is not the https:// URL of a document.")
    try:
        return _published(str(url), metadata)
    except (InvalidClientMetadataError, InvalidRedirectURIError) as error:
        raise ConfigurationError(f"In clients, {url} cannot be used. {error.description}") from None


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
