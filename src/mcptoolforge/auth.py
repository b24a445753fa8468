"""For `MCPServer(auth=...)`: `Login`, which signs people in, and verifiers of others' tokens.

`auth=` also takes a list of these, with at most one `Login`.

A verifier is an async function that takes a token and returns its caller. It returns None for an
invalid token (401), and raises if it cannot check the token (503).
"""

import hashlib
import re
import secrets
from collections.abc import Collection, Mapping

from mcptoolforge._auth.introspection import IntrospectionVerifier
from mcptoolforge._auth.jwts import JWTVerifier
from mcptoolforge._auth.login.settings import Login
from mcptoolforge._run.callers import Principal, log_refusal
from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

__all__ = ["BearerTokens", "IntrospectionVerifier", "JWTVerifier", "Login", "Principal"]


class BearerTokens:
    """Verifies tokens against a fixed dict.

    Each token maps to a `Principal`, or to a list of scopes. A token with only scopes counts as a
    separate caller.

    An empty dict rejects every request.
    """

    def __init__(self, tokens: Mapping[str, Collection[str] | Principal]) -> None:
        if not isinstance(tokens, Mapping):
            raise ConfigurationError('Give a dict of tokens: BearerTokens({token: ["scope"]}).')
        self._key = secrets.token_bytes(32)
        self._principals = {}
        for place, (token, scopes) in enumerate(tokens.items(), 1):
            if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
                raise ConfigurationError(
                    f"Token {place} of BearerTokens must be visible ASCII characters. "
                    "Is it unset, or does it end in a newline?"
                )
            if isinstance(scopes, Principal):
                self._principals[self._blinded(token)] = scopes
                continue
            if not (isinstance(scopes, str) or is_string_list(scopes)):
                raise ConfigurationError(f"The scopes of token {place} must be a list of strings.")
            subject = "token:" + hashlib.sha256(token.encode()).hexdigest()[:16]
            self._principals[self._blinded(token)] = Principal(subject, scopes=scopes)

    @property
    def __scopes__(self) -> set[str]:
        """Every scope that one of the tokens has."""
        return {scope for each in self._principals.values() for scope in each.scopes}

    def _blinded(self, token: str) -> bytes:
        """A digest of the token.

        Only digests are compared, so timing cannot show how close a guess was.
        """
        return hashlib.blake2b(token.encode(errors="surrogatepass"), key=self._key).digest()

    async def __call__(self, token: str) -> Principal | None:
        principal = self._principals.get(self._blinded(token))
        if principal is None:
            log_refusal("it is not one of the BearerTokens")
        return principal
