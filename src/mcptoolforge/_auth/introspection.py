"""Opaque tokens, which only their provider can judge (RFC 7662)."""

import base64
import math
import time
from urllib.parse import quote_plus, urlencode

from mcptoolforge._auth.claims import Verified, checked_seconds, principal_of, require_texts
from mcptoolforge._auth.provider import Provider
from mcptoolforge._calls.callers import Principal
from mcptoolforge._protocol.jsonrpc import JSON


class IntrospectionVerifier:
    """Asks the provider about each token, and believes a yes for `cache_seconds`."""

    def __init__(
        self,
        url: str,
        *,
        client_id: str,
        client_secret: str,
        issuer: str,
        audience: str,
        cache_seconds: float = 30,
    ) -> None:
        require_texts(
            "IntrospectionVerifier",
            client_id=client_id,
            client_secret=client_secret,
            issuer=issuer,
            audience=audience,
        )
        self.issuer = issuer
        self.audience = audience
        self._cache_seconds = checked_seconds("cache_seconds", cache_seconds)
        pair = f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()
        self._provider = Provider("url", url, f"Basic {base64.b64encode(pair).decode()}")
        self._verified = Verified()

    async def __call__(self, token: str) -> Principal | None:
        if principal := self._verified.get(token):
            return principal
        form = urlencode({"token": token, "token_type_hint": "access_token"})
        claims = await self._provider.ask(form.encode())
        if type(claims.get("active")) is not bool:
            raise self._provider.failure("did not say whether the token is active")
        if self._is_for_us(claims) and (principal := principal_of(claims, self.issuer)):
            until = min(claims.get("exp", math.inf), time.time() + self._cache_seconds)
            self._verified.add(token, principal, until)
        return principal

    def _is_for_us(self, claims: JSON) -> bool:
        audiences, expires = claims.get("aud"), claims.get("exp", math.inf)
        # The hint does not bind a provider: it reports a refresh token as active too.
        kind = f"{claims.get('token_type')} {claims.get('token_use')}".lower()
        return (
            claims["active"]
            and self.audience in (audiences if type(audiences) is list else [audiences])
            and claims.get("iss", self.issuer) == self.issuer
            and type(expires) in (int, float)
            and time.time() < expires
            and "refresh" not in kind
        )
