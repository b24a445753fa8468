"""Signed tokens, checked with a fixed key or with the provider's current ones."""

import asyncio
import contextlib
import importlib
import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from mcptoolforge._auth.claims import (
    ExpectedClaims,
    Names,
    VerifiedTokens,
    checked_prefix,
    checked_seconds,
    principal_of,
    shown,
)
from mcptoolforge._auth.provider import ProviderURL
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Principal, log_refusal
from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

# The HS algorithms are left out, because with them anyone who has the public key could sign.
ALGORITHMS = (*(f"{kind}{n}" for kind in ("RS", "PS", "ES") for n in (256, 384, 512)), "EdDSA")
# Fetched keys are trusted for `_KEYS_LAST` seconds. At least `_FETCH_EVERY` seconds pass between
# two fetches, however many tokens with unknown keys arrive.
_KEYS_LAST = 300.0
_FETCH_EVERY = 5.0


class _Key(NamedTuple):
    public: Any
    id: Any = None
    algorithm: Any = None


class JWTVerifier:
    """Checks a JWT's signature, algorithm, issuer, audience and expiry. Needs the extra `auth`."""

    def __init__(
        self,
        *,
        jwks_uri: str | None = None,
        public_key: str | bytes | None = None,
        issuer: Names,
        audience: Names,
        algorithms: Collection[str] = ALGORITHMS,
        leeway: float = 0,
        scope_prefix: str = "",
    ) -> None:
        try:
            importlib.import_module("cryptography")
            self._jwt = importlib.import_module("jwt")
        except ImportError:
            raise ConfigurationError(
                "JWTVerifier needs the extra 'auth'. Install the package again with it."
            ) from None
        self._expected = ExpectedClaims("JWTVerifier", issuer, audience)
        if bool(jwks_uri) == bool(public_key):
            raise ConfigurationError("JWTVerifier needs either jwks_uri or public_key.")
        if not (algorithms and is_string_list(algorithms) and set(algorithms) <= set(ALGORITHMS)):
            raise ConfigurationError(f"algorithms must be a list from: {', '.join(ALGORITHMS)}.")
        self.issuer = self._expected.issuers[0]
        self.__issuers__ = self._expected.issuers
        self.audience = audience if isinstance(audience, str) else self._expected.audiences
        self.scope_prefix = checked_prefix(scope_prefix)
        self._algorithms = list(algorithms)
        self._leeway = checked_seconds("leeway", leeway)
        self._provider = ProviderURL("jwks_uri", jwks_uri) if jwks_uri else None
        self._keys = [_Key(_load_pem(public_key))] if public_key else []
        self._keys_expire = math.inf if public_key else -math.inf
        self._verified = VerifiedTokens()
        self._fetching: asyncio.Task[str | None] | None = None
        self._next_fetch = -math.inf

    async def __call__(self, token: str) -> Principal | None:
        are_keys_fresh = time.monotonic() < self._keys_expire
        if are_keys_fresh and (principal := self._verified.get(token)):
            return principal
        try:
            claims = await self._claims(token, are_keys_fresh)
        except (self._jwt.PyJWTError, ValueError) as error:
            log_refusal(f"it is not a valid JWT ({shown(str(error))})")
            return None
        if objection := self._expected.objection(claims):
            log_refusal(objection)
            return None
        principal = principal_of(claims, claims["iss"])
        if principal:
            self._verified.add(token, principal, int(claims["exp"]) + self._leeway)
        return principal

    async def _claims(self, token: str, are_keys_fresh: bool) -> JSON:
        header = self._jwt.get_unverified_header(token)
        if header.get("alg") not in self._algorithms:
            raise ValueError(f"The algorithm {header.get('alg')} is not allowed")
        claims = self._signed_claims(token, header) if are_keys_fresh else None
        if claims is None and self._provider:  # The key may be a new one.
            await self._refresh(self._provider)
            claims = self._signed_claims(token, header)
        if claims is None:
            raise ValueError(f"No known key signed it (kid: {header.get('kid')})")
        return claims

    def _signed_claims(self, token: str, header: JSON) -> JSON | None:
        """Return None if no known key signed the token. Any other fault raises an error."""
        # A key that does not suit the algorithm raises `InvalidKeyError` or `TypeError`.
        misfits = self._jwt.InvalidSignatureError, self._jwt.InvalidKeyError, TypeError
        for key in self._keys:
            is_named = key.id is None or header.get("kid") in (None, key.id)
            if is_named and key.algorithm in (None, header["alg"]):
                with contextlib.suppress(*misfits):
                    claims: JSON = self._jwt.decode(
                        token,
                        key.public,
                        self._algorithms,
                        # `iat` is not checked, because a provider whose clock is one second fast
                        # would make every new token fail.
                        {"require": ["exp"], "verify_iat": False, "verify_aud": False},
                        leeway=self._leeway,
                    )
                    return claims
        return None

    async def _refresh(self, provider: ProviderURL) -> None:
        """Fetch the keys. Callers share one fetch, and its outcome stands until the next is due."""
        fetching, is_due = self._fetching, time.monotonic() >= self._next_fetch
        if fetching is None or fetching.cancelled() or (fetching.done() and is_due):
            fetching = self._fetching = asyncio.create_task(self._fetch(provider))
        if problem := await asyncio.shield(fetching):
            raise ConnectionError(problem)

    async def _fetch(self, provider: ProviderURL) -> str | None:
        try:
            listed = (await provider.ask()).get("keys")
            if not (keys := self._usable(listed if type(listed) is list else [])):
                raise provider.failure("lists no public key for signatures")
        except ConnectionError as error:
            return str(error)
        finally:
            self._next_fetch = time.monotonic() + _FETCH_EVERY
        if any(key not in keys for key in self._keys):
            self._verified = VerifiedTokens()
        self._keys, self._keys_expire = keys, time.monotonic() + _KEYS_LAST
        return None

    def _usable(self, listed: list[Any]) -> list[_Key]:
        keys = []
        for each in listed:
            with contextlib.suppress(self._jwt.PyJWTError, LookupError, TypeError, ValueError):
                if each["kty"] != "oct" and "d" not in each and each.get("use", "sig") == "sig":
                    keys.append(_Key(self._jwt.PyJWK(each).key, each.get("kid"), each.get("alg")))
        return keys


def _load_pem(pem: str | bytes) -> Any:
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        data = pem.encode() if isinstance(pem, str) else pem
        # An environment variable often holds the newlines as \n.
        return load_pem_public_key(data.replace(b"\\n", b"\n").removeprefix(b"\xef\xbb\xbf"))
    except (AttributeError, ValueError):
        raise ConfigurationError(
            "public_key must be the text of a PEM key, which begins -----BEGIN PUBLIC KEY-----."
        ) from None
