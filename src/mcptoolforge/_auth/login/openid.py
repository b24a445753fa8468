"""An OpenID Connect provider: its discovery document, its ID tokens, and its claims."""

import re
import time
from typing import Any

from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from mcptoolforge._auth.claims import shown
from mcptoolforge._auth.jwts import ALGORITHMS
from mcptoolforge._auth.login.addresses import is_secure
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.identity_provider import (
    IdentityProvider,
    IssuedTokens,
    PersonRefusedError,
    ProviderEndpoints,
    text_in,
)
from mcptoolforge._auth.login.people import Person
from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import GOOGLE, verified_address

_ENTRA = r"https://(login\.[^/]*microsoftonline\.[a-z]+|sts\.windows\.net|[^/]+\.ciamlogin\.com)/.*"
_DISCOVERY_LASTS = 3600
_USUAL_SCOPES = ["email", "profile", "offline_access"]
_LEEWAY = 120
_ABOUT_THE_TOKEN = ("at_hash", "c_hash", "exp", "iat", "jti", "nbf", "nonce")


class OpenID(IdentityProvider):
    def __init__(self, config: LoginConfig, callback_url: str) -> None:
        super().__init__(config, callback_url)
        self._is_entra = bool(re.fullmatch(_ENTRA, config.issuer))
        self._document: JSON = {}
        self._document_expires = 0.0

    async def _discovered(self, afresh: bool = False) -> JSON:
        if self._document and not afresh and time.monotonic() < self._document_expires:
            return self._document
        url = f"{self.config.issuer}/.well-known/openid-configuration"
        document = await self._object_at(url)
        if str(document.get("issuer")).rstrip("/") != self.config.issuer:
            raise NoAnswerError(
                f"{url} names the issuer {shown(document.get('issuer'))}. Give Login that one"
            )
        needed = ["authorization_endpoint", "token_endpoint", "jwks_uri"]
        needed += ["userinfo_endpoint"] if "userinfo_endpoint" in document else []
        for name in needed:
            if not is_secure(document.get(name)):
                raise NoAnswerError(f"{url} has no https:// URL as its {name}")
        self._document, self._document_expires = document, time.monotonic() + _DISCOVERY_LASTS
        return document

    async def _object_at(self, url: str) -> JSON:
        answer = await self.web.ask("GET", url)
        if answer.status != 200 or not isinstance(answer.body, dict):
            raise NoAnswerError(f"{url} gave no JSON object (status {answer.status})")
        return answer.body

    @property
    def identity_scopes(self) -> list[str]:
        return ["openid", *_USUAL_SCOPES, "groups"]

    async def endpoints(self, *, afresh: bool = False) -> ProviderEndpoints:
        document = await self._discovered(afresh)
        offered = _texts(document.get("scopes_supported")) or _USUAL_SCOPES
        scopes = [scope for scope in self.identity_scopes if scope in ("openid", *offered)]
        params = {}
        if self.config.issuer == GOOGLE:
            params = {"access_type": "offline", "prompt": "consent"}
        elif "offline_access" in scopes and not self._is_entra:
            # OpenID Connect gives a refresh token only with `prompt=consent`. Entra is left out,
            # because there that prompt would need an administrator's approval.
            params = {"prompt": "consent"}
        methods = _texts(document.get("token_endpoint_auth_methods_supported"))
        takes_basic = not methods or "client_secret_basic" in methods
        method = "client_secret_basic" if takes_basic else "client_secret_post"
        urls = document["authorization_endpoint"], document["token_endpoint"]
        # Many providers refuse `select_account`, and Google has no `login`.
        has_chooser = self._is_entra or self.config.issuer == GOOGLE
        account_prompt = "select_account" if has_chooser else "login"
        return ProviderEndpoints(*urls, method, scopes, params, account_prompt)

    async def scopes_for_renewal(self) -> list[str]:
        """Entra refuses a refresh that names no scopes, if a granted scope is for the app's API."""
        if not self._is_entra:
            return []
        return list(dict.fromkeys([*(await self.endpoints()).scopes, *self.config.provider_scopes]))

    async def check_response_issuer(self, named: str | None) -> None:
        document = await self._discovered()
        is_promised = document.get("authorization_response_iss_parameter_supported") is True
        if (named or is_promised) and named != document["issuer"]:
            raise PersonRefusedError(f"the response names the issuer {shown(named)}")

    async def identify(self, issued: IssuedTokens, nonce: str) -> Person:
        if issued.id_token is None:
            raise NoAnswerError("the provider sent no ID token")
        claims = await self._claims_in(issued.id_token, nonce)
        return await self._person(claims, await self._profile(issued))

    async def identify_again(self, issued: IssuedTokens, known: Person) -> Person:
        profile = await self._profile(issued)
        # With no refresh token, a missing profile is the only sign that the person was removed.
        if profile is None and known.profile_claims:
            raise PersonRefusedError("the provider no longer gives the person's profile")
        if issued.id_token:
            claims = await self._claims_in(issued.id_token, None)
        else:
            outdated = set(known.profile_claims) - {"sub"}
            claims = {name: value for name, value in known.claims.items() if name not in outdated}
        if claims["sub"] != known.subject:
            raise PersonRefusedError("the new ID token is another person's")
        return await self._person(claims, profile)

    async def _person(self, claims: JSON, profile: JSON | None) -> Person:
        if profile and profile.get("sub") != claims["sub"]:
            raise PersonRefusedError("the profile and the ID token are of different people")
        issuer = (await self._discovered())["issuer"]
        return person_of(issuer, self.config.client_id, claims, profile or {})

    async def _claims_in(self, id_token: str, nonce: str | None) -> JSON:
        document = await self._discovered()
        listed: Any = await self._object_at(document["jwks_uri"])
        issuers = [document["issuer"]]
        if self.config.issuer == GOOGLE:
            issuers.append(GOOGLE.removeprefix("https://"))
        try:
            registry = JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
            token = jwt.decode(id_token, KeySet.import_key_set(listed), registry=registry)
            options: Any = {"iss": {"essential": True, "values": issuers}}
            params = {"client_id": self.config.client_id, "nonce": nonce}
            CodeIDToken(token.claims, token.header, options, params).validate(leeway=_LEEWAY)
        except (JoseError, LookupError, TypeError, ValueError) as error:
            raise NoAnswerError(f"the ID token is not valid: {shown(str(error))}") from None
        if not text_in(token.claims, "sub"):
            raise NoAnswerError("the ID token has no subject")
        return {name: value for name, value in token.claims.items() if name not in _ABOUT_THE_TOKEN}

    async def _profile(self, issued: IssuedTokens) -> JSON | None:
        """Fetch the person's profile from the userinfo endpoint.

        Returns None if the provider has no such endpoint, or if it refuses the access token, as it
        does when the token is meant for another API.
        """
        url = (await self._discovered()).get("userinfo_endpoint")
        if url is None or self._is_entra:  # Entra's profile adds nothing to its ID token.
            return None
        headers = {"Authorization": f"Bearer {issued.tokens.access}"}
        answer = await self.web.ask("GET", url, headers=headers)
        if answer.status in (400, 401, 403):
            return None
        if answer.status != 200 or not isinstance(answer.body, dict):
            raise NoAnswerError(f"{url} gave no JSON object (status {answer.status})")
        return answer.body


def person_of(issuer: str, client_id: str, from_token: JSON, profile: JSON) -> Person:
    claims = from_token | profile
    if profile.get("email", from_token.get("email")) != from_token.get("email"):
        # The token's `email_verified` was about another address.
        claims["email_verified"] = profile.get("email_verified", False)
    address = verified_address(issuer, claims)
    addresses = [address] if address else []
    groups = [
        *_texts(claims.get("groups")),
        *_texts(claims.get("roles")),
        *_texts(claims.get("cognito:groups")),
        *_texts(_inside(claims, "realm_access", "roles")),
        *_texts(_inside(claims, "resource_access", client_id, "roles")),
    ]
    return Person(issuer, claims["sub"], addresses, groups, claims, list(profile))


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, str)]


def _inside(value: object, *names: str) -> object:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value
