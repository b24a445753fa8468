"""The routes that a client calls itself: metadata, registration, tokens and revocation."""

import contextlib
import secrets
import time

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import InvalidClientError, InvalidRequestError
from starlette.requests import Request

from mcptoolforge._auth.jwts import ALGORITHMS
from mcptoolforge._auth.login import checks
from mcptoolforge._auth.login.addresses import Site
from mcptoolforge._auth.login.clients import AUTH_METHODS, GRANT_TYPES, KnownClient, KnownClients
from mcptoolforge._auth.login.consent import AUTHORIZE_PATH
from mcptoolforge._auth.login.pages import body_of, check_resource, params_in
from mcptoolforge._auth.login.seals import digest
from mcptoolforge._auth.login.sessions import SessionEndedError
from mcptoolforge._auth.login.tokens import TokenIssuer
from mcptoolforge._auth.login.web import parsed
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.run import Run

REGISTER_PATH = "/oauth/register"
TOKEN_PATH = "/oauth/token"
REVOKE_PATH = "/oauth/revoke"
_ASSERTION = "login-assertion"
_MOST_ASSERTIONS = 50_000
# A client's assertion may last an hour, plus five minutes for clocks that differ.
_ASSERTION_LIFE = 3900


class ClientEndpoints:
    def __init__(self, run: Run, site: Site, clients: KnownClients, tokens: TokenIssuer) -> None:
        self._run = run
        self._site = site
        self._clients = clients
        self._tokens = tokens

    async def metadata(self, request: Request) -> JSON:
        url = self._site.url
        return {
            "issuer": url,
            "authorization_endpoint": url + AUTHORIZE_PATH,
            "token_endpoint": url + TOKEN_PATH,
            "registration_endpoint": url + REGISTER_PATH,
            "revocation_endpoint": url + REVOKE_PATH,
            "scopes_supported": [*self._tokens.every_scope, "offline_access"],
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "token_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
            "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
            "revocation_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
            "authorization_response_iss_parameter_supported": True,
            "client_id_metadata_document_supported": await self._clients.offers_documents(),
        }

    async def register(self, request: Request) -> JSON:
        return await self._clients.register(parsed(await body_of(request)))

    async def token(self, request: Request) -> JSON:
        asked = await self._read(request)
        grant_type = _required(asked, "grant_type")
        if grant_type not in GRANT_TYPES:
            raise OAuth2Error(
                f"Use one of: {', '.join(GRANT_TYPES)}.", error="unsupported_grant_type"
            )
        client = await self._authenticated(asked)
        check_resource(dict(asked.form), self._site)
        address = _address_of(request)
        if grant_type == "refresh_token":
            _required(asked, "refresh_token")
            return await self._tokens.refresh(asked, client, address)
        _required(asked, "code")
        return await self._tokens.redeem(asked, client, address)

    async def revoke(self, request: Request) -> JSON:
        asked = await self._read(request)
        client = await self._authenticated(asked)
        with contextlib.suppress(SessionEndedError):
            await self._tokens.revoke(_required(asked, "token"), client)
        return {}

    async def _read(self, request: Request) -> checks.ClientRequest:
        params = params_in(await body_of(request))
        return checks.ClientRequest(
            self._site.url, params, request.headers.get("authorization", "")
        )

    async def _authenticated(self, asked: checks.ClientRequest) -> KnownClient:
        client = await self._clients.find(checks.claimed_client(asked), status=401)
        audiences = [self._site.url + path for path in ("", TOKEN_PATH, REVOKE_PATH)]
        if "client_assertion" in asked.form:
            client = await self._clients.with_keys(client, checks.named_key(asked))
        assertion = checks.authenticate(asked, client, audiences)
        if assertion:
            await self._spend(assertion, client)
        return client

    async def _spend(self, assertion: JSON, client: KnownClient) -> None:
        if not assertion["exp"] < time.time() + _ASSERTION_LIFE:
            raise InvalidClientError("The client_assertion must expire within an hour.")
        key, mine = digest(f"{client.id} {assertion['jti']}"), {"by": secrets.token_hex(8)}
        stands = await self._run.store.records.add_within(
            _MOST_ASSERTIONS, _ASSERTION, key, mine, 2 * _ASSERTION_LIFE
        )
        if stands != mine:
            raise InvalidClientError("The client_assertion has been used before.")


def _address_of(request: Request) -> str:
    """Return the sender's IP address.

    The sender can forge the address, so it is used only as a sign of theft, and proves nothing.
    """
    forwarded = request.headers.get("x-forwarded-for", "").partition(",")[0].strip()
    if forwarded.count(":") == 1:  # Some proxies add the port to an IPv4 address.
        return forwarded.partition(":")[0]
    return forwarded or (request.client.host if request.client else "")


def _required(asked: checks.ClientRequest, name: str) -> str:
    if name not in asked.form:
        raise InvalidRequestError(f"Send '{name}', in a body of type x-www-form-urlencoded.")
    return asked.form[name]
