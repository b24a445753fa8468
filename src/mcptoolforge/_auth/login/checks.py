"""OAuth's rules for a request, as Authlib judges them.

Authlib's server is synchronous, and the store is not. So the client and the code are fetched first,
Authlib judges the request against those, and the caller acts on the verdict.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from authlib.oauth2 import AuthorizationServer, ClientAuthentication, OAuth2Request
from authlib.oauth2.rfc6749 import (
    AuthorizationCodeGrant,
    InvalidClientError,
    InvalidRequestError,
    UnsupportedResponseTypeError,
)
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload
from authlib.oauth2.rfc6749.util import extract_basic_authorization
from authlib.oauth2.rfc7523 import JWTBearerClientAssertion
from authlib.oauth2.rfc7636 import CodeChallenge
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from mcptoolforge._auth.jwts import ALGORITHMS
from mcptoolforge._auth.login.clients import AUTH_METHODS, KnownClient
from mcptoolforge._protocol.jsonrpc import JSON


class ClientRequest(OAuth2Request[KnownClient, Any]):
    def __init__(self, url: str, params: Mapping[str, str], authorization: str = "") -> None:
        super().__init__("POST", url, headers={"Authorization": authorization})
        self.payload = BasicOAuth2Payload(params)

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data


class CodeBinding(NamedTuple):
    """What an authorization code is bound to."""

    code_challenge: str
    # This is None if the client sent no redirect URI. It then need not send one with the code.
    redirect_uri: str | None
    code_challenge_method: str = "S256"

    def get_redirect_uri(self) -> str | None:
        return self.redirect_uri


class _OneClientServer(AuthorizationServer[KnownClient, Any, Any]):
    def __init__(self, client: KnownClient) -> None:
        super().__init__()
        self._client = client

    def query_client(self, client_id: str) -> KnownClient | None:
        return self._client if client_id == self._client.id else None


class _OnlyS256(CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]  # noqa: RUF012

    def is_code_challenge_required(self, request: OAuth2Request[Any, Any]) -> bool:
        return True


class _CodeGrant(AuthorizationCodeGrant[KnownClient, Any, Any]):
    def __init__(
        self, asked: ClientRequest, client: KnownClient, code: CodeBinding | None = None
    ) -> None:
        super().__init__(asked, _OneClientServer(client))
        self._authenticated, self._code = client, code
        _OnlyS256()(self)

    def authenticate_token_endpoint_client(self) -> KnownClient:
        return self._authenticated

    def query_authorization_code(self, code: str, client: KnownClient) -> CodeBinding | None:
        return self._code


class _Assertion(JWTBearerClientAssertion[KnownClient]):
    CLIENT_AUTH_METHOD = "private_key_jwt"
    ALGORITHMS = list(ALGORITHMS)  # noqa: RUF012

    def __init__(self, audiences: list[str]) -> None:
        super().__init__()
        self._audiences = audiences
        self.claims: JSON | None = None

    def get_audiences(self) -> list[str]:
        return self._audiences

    def resolve_client_jwks(self, client: KnownClient) -> KeySet:
        return KeySet.import_key_set(client.jwks)

    def validate_jti(self, claims: JSON, jti: str) -> bool:
        self.claims = claims  # The caller checks in the store that the assertion is new.
        return True


def check_authorization(asked: ClientRequest, client: KnownClient) -> str:
    """Check the request, and return its redirect URI.

    An error carries that URI only if the client has registered it.
    """
    grant = _CodeGrant(asked, client)
    redirect_uri = grant.validate_authorization_redirect_uri(asked, client)
    if asked.payload.response_type != "code":
        raise UnsupportedResponseTypeError("other than code", redirect_uri=redirect_uri)
    return grant.validate_authorization_request()


def check_code(asked: ClientRequest, client: KnownClient, code: CodeBinding) -> None:
    _CodeGrant(asked, client, code).validate_token_request()


def claimed_client(asked: ClientRequest) -> str | None:
    """Return the id that the client has sent. It is not authenticated yet."""
    named = {asked.payload.client_id, extract_basic_authorization(asked.headers)[0]}
    if "client_assertion" in asked.form:
        _, claims = _unverified_assertion(asked)
        named.add(str(claims.get("sub")))
    named -= {None, ""}
    if len(named) > 1:
        raise InvalidRequestError("The request names more than one client.")
    return next(iter(named), None)


def named_key(asked: ClientRequest) -> object:
    header, _ = _unverified_assertion(asked)
    return header.get("kid")


def _unverified_assertion(asked: ClientRequest) -> tuple[JSON, JSON]:
    try:
        header, claims = _Assertion([]).extract_assertion(asked.form["client_assertion"])
        return dict(header), claims
    except (TypeError, ValueError, RecursionError):
        raise InvalidClientError("The client_assertion is not a JWT.") from None


def authenticate(asked: ClientRequest, client: KnownClient, audiences: list[str]) -> JSON | None:
    """Authenticate the client, and return the claims of its assertion if it sent one."""
    asked.payload = BasicOAuth2Payload({**asked.form, "client_id": client.id})
    assertion = _Assertion(audiences)
    authentication = ClientAuthentication(_OneClientServer(client).query_client)
    authentication.register(assertion.CLIENT_AUTH_METHOD, assertion)
    has_assertion = "client_assertion" in asked.form
    try:
        authentication(asked, [assertion.CLIENT_AUTH_METHOD] if has_assertion else AUTH_METHODS)
    except (JoseError, AttributeError, LookupError, TypeError, ValueError):
        raise InvalidClientError(
            "The assertion cannot be checked with the client's keys."
        ) from None
    return assertion.claims
