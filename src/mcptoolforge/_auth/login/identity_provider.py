"""This server as a client of the identity provider: what OpenID Connect and GitHub share."""

import abc
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlencode

from authlib.common.urls import add_params_to_uri
from authlib.oauth2 import ClientAuth
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from mcptoolforge._auth.claims import shown
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.people import Person
from mcptoolforge._auth.login.web import Fetcher, NoAnswerError
from mcptoolforge._protocol.jsonrpc import JSON

# Only these errors mean that the provider refuses the person. Other errors, such as a wrong client
# secret of ours, must not end a session.
_REFUSALS = ("invalid_grant", "access_denied", "interaction_required", "consent_required")
_REFUSALS_AT_GITHUB = ("bad_refresh_token", "bad_verification_code")


class PersonRefusedError(Exception):
    """The provider does not vouch for the person, or no longer does."""


@dataclass(frozen=True)
class ProviderTokens:
    access: str = field(repr=False)
    refresh: str | None = field(repr=False)
    # When the access token expires, if the provider has said.
    expires: float | None

    def last_for(self, seconds: float) -> bool:
        return self.expires is None or time.time() + seconds < self.expires


class IssuedTokens(NamedTuple):
    tokens: ProviderTokens
    id_token: str | None = None


class ProviderEndpoints(NamedTuple):
    authorization: str
    token: str
    auth_method: str
    # The scopes and extra parameters that are sent to the provider's sign-in page.
    scopes: list[str]
    params: dict[str, str]
    # The value of `prompt` that lets a person sign in with another account.
    account_prompt: str


class IdentityProvider(abc.ABC):
    # True if the provider keeps only a few tokens for each person, so that we must `revoke` ours.
    # Other providers may end all of a person's logins when one of their tokens is revoked.
    limits_tokens = False

    def __init__(self, config: LoginConfig, callback_url: str) -> None:
        self.config = config
        self.web = Fetcher(largest=4 * 2**20, uses_environment=True)
        self._callback_url = callback_url

    @property
    @abc.abstractmethod
    def identity_scopes(self) -> list[str]:
        """The scopes that we ask for to learn who a person is, if the provider offers them."""

    @abc.abstractmethod
    async def endpoints(self, *, afresh: bool = False) -> ProviderEndpoints: ...

    @abc.abstractmethod
    async def identify(self, issued: IssuedTokens, nonce: str) -> Person:
        """Return the person who has just signed in."""

    @abc.abstractmethod
    async def identify_again(self, issued: IssuedTokens, known: Person) -> Person:
        """Return a known person, as the provider describes them now."""

    @abc.abstractmethod
    async def check_response_issuer(self, named: str | None) -> None:
        """Refuse a response that another provider has sent (RFC 9207)."""

    async def revoke(self, access_token: str) -> None:
        """Revoke one token. This is called only if `limits_tokens` is set."""
        raise NotImplementedError

    async def scopes_for_renewal(self) -> list[str]:
        """By the standard, a refresh that names no scopes gets those that were granted."""
        return []

    async def sign_in_url(
        self,
        state: str,
        nonce: str,
        verifier: str,
        *,
        left_out: Collection[str],
        other_account: bool,
    ) -> str:
        """Return the URL of the provider's sign-in page.

        The identity scopes in `left_out` are not asked for, even if the provider lists them.
        """
        # Ask the provider now, so that a person is told if it is down, and is not sent there.
        endpoints = await self.endpoints(afresh=True)
        scopes = [scope for scope in endpoints.scopes if scope not in left_out]
        params = {
            **endpoints.params,
            **self.config.provider_params,
            "response_type": "code",
            "client_id": self.config.client_id,
            "redirect_uri": self._callback_url,
            "scope": " ".join(dict.fromkeys([*scopes, *self.config.provider_scopes])),
            "state": state,
            "nonce": nonce,
            "code_challenge": create_s256_code_challenge(verifier),
            "code_challenge_method": "S256",
        }
        if other_account:
            params.pop("login_hint", None)
            prompts = [endpoints.account_prompt, *params.get("prompt", "").split()]
            params["prompt"] = " ".join(each for each in dict.fromkeys(prompts) if each != "none")
        return add_params_to_uri(endpoints.authorization, list(params.items()))

    async def redeem(self, code: str, verifier: str) -> IssuedTokens:
        form = {"code": code, "code_verifier": verifier, "redirect_uri": self._callback_url}
        return await self._ask_for_tokens({"grant_type": "authorization_code", **form})

    async def renew(self, refresh_token: str) -> IssuedTokens:
        form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        if scopes := await self.scopes_for_renewal():
            form["scope"] = " ".join(scopes)
        return await self._ask_for_tokens(form)

    async def _ask_for_tokens(self, form: dict[str, str]) -> IssuedTokens:
        endpoints = await self.endpoints()
        auth = ClientAuth(self.config.client_id, self.config.client_secret, endpoints.auth_method)
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        url, headers, content = auth.prepare("POST", endpoints.token, kind, urlencode(form))
        answer = await self.web.ask("POST", url, headers=headers, content=content)
        body: JSON = answer.body if isinstance(answer.body, dict) else {}
        error = f"{shown(body.get('error'))}, {shown(body.get('error_description'))}"
        # Auth0 sends this when our own client secret is wrong, which says nothing of the person.
        if answer.status == 401 and body.get("error") == "access_denied":
            raise NoAnswerError(f"{url} refused this server ({error}). Check its client secret")
        if answer.status < 500 and body.get("error") in (*_REFUSALS, *_REFUSALS_AT_GITHUB):
            raise PersonRefusedError(f"the provider answered {error}")
        access_token = text_in(body, "access_token")
        if answer.status != 200 or not access_token:
            raise NoAnswerError(f"{url} gave no token (status {answer.status}: {error})")
        life = str(body.get("expires_in")).partition(".")[0]
        expires = time.time() + int(life) if life.isdecimal() else None
        refresh_token = text_in(body, "refresh_token") or form.get("refresh_token")
        return IssuedTokens(
            ProviderTokens(access_token, refresh_token, expires), text_in(body, "id_token")
        )


def text_in(document: JSON, name: str) -> str | None:
    value = document.get(name)
    return value if isinstance(value, str) and value else None
