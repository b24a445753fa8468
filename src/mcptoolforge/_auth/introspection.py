"""Opaque tokens, which only their provider can judge (RFC 7662)."""

import base64
import math
import time
from urllib.parse import quote_plus, urlencode

from mcptoolforge._auth.claims import (
    ExpectedClaims,
    Names,
    VerifiedTokens,
    checked_prefix,
    checked_seconds,
    principal_of,
    require_texts,
)
from mcptoolforge._auth.provider import ProviderURL
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Principal, log_refusal


class IntrospectionVerifier:
    """Asks the provider about each token, and believes a yes for `cache_seconds`."""

    def __init__(
        self,
        url: str,
        *,
        client_id: str,
        client_secret: str,
        issuer: Names,
        audience: Names,
        cache_seconds: float = 30,
        scope_prefix: str = "",
    ) -> None:
        require_texts("IntrospectionVerifier", client_id=client_id, client_secret=client_secret)
        self._expected = ExpectedClaims("IntrospectionVerifier", issuer, audience)
        self.issuer = self._expected.issuers[0]
        self.__issuers__ = self._expected.issuers
        self.audience = audience if isinstance(audience, str) else self._expected.audiences
        self.scope_prefix = checked_prefix(scope_prefix)
        self._cache_seconds = checked_seconds("cache_seconds", cache_seconds)
        pair = f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()
        self._provider = ProviderURL("url", url, f"Basic {base64.b64encode(pair).decode()}")
        self._verified = VerifiedTokens()

    async def __call__(self, token: str) -> Principal | None:
        if principal := self._verified.get(token):
            return principal
        form = urlencode({"token": token, "token_type_hint": "access_token"})
        claims = await self._provider.ask(form.encode())
        if type(claims.get("active")) is not bool:
            raise self._provider.failure("did not say whether the token is active")
        if objection := self._objection(claims):
            log_refusal(objection)
            return None
        if principal := principal_of(claims, claims.get("iss", self.issuer)):
            until = min(claims.get("exp", math.inf), time.time() + self._cache_seconds)
            self._verified.add(token, principal, until)
        return principal

    def _objection(self, claims: JSON) -> str | None:
        if not claims["active"]:
            return "the provider says that it is not active"
        expires = claims.get("exp", math.inf)
        if not (type(expires) in (int, float) and time.time() < expires):
            return "it has expired"
        # A provider may ignore our hint, and report a refresh token as active too.
        if "refresh" in f"{claims.get('token_type')} {claims.get('token_use')}".lower():
            return "it is a refresh token"
        return self._expected.objection({"iss": self.issuer, **claims})
