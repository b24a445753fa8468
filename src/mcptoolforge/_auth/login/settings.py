"""`Login`: it checks its settings, and imports what serves them only when a server starts."""

import dataclasses
import importlib.util
import ipaddress
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Self

from mcptoolforge._auth.claims import checked_seconds, require_texts
from mcptoolforge._auth.login.addresses import is_secure
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.people import Allow, Rights, Roles
from mcptoolforge._run.run import Run
from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

if TYPE_CHECKING:
    from mcptoolforge._run.auth_service import AuthService

_NEEDED = ("authlib", "cryptography", "httpx2", "joserfc")
_ANY_TENANT = (
    r"(?i)https://login\.[^/]*microsoftonline\.[^/]+/(common|organizations|consumers)(/.*)?"
)
_AT_GITHUB = r"(?i)\*|(subject:)?[0-9]+|[^:]+@.+|org:[\w.-]+|team:[\w.-]+/[\w.-]+"
_PROXY = r"https?://([^/@\s]+@)?([\w.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?"
_OUR_PARAMS = {"client_id", "code_challenge", "code_challenge_method", "nonce", "redirect_uri"}
_OUR_PARAMS |= {"response_mode", "response_type", "scope", "state"}


class Login:
    """Lets any MCP client sign people in at an OpenID Connect provider. Needs the extra `auth`.

    Args:
        issuer: The provider's issuer URL.
        client_id: This server's id at the provider, where its redirect URI is URL/oauth/callback.
        client_secret: Its secret there.
        url: This server's public address.
        allow: Verified addresses, subjects or groups that may sign in, or a function of the claims.
        roles: From a group, role, address or subject to the scopes that it gives here.
        provider_scopes: More scopes to ask the provider for, as `ctx.provider_token()` may need.
        provider_params: More parameters for the provider's sign-in page.
        token_lifetime: The seconds for which an access token is good.
        session_lifetime: The seconds after which a person must sign in again.
        private_networks: Private networks from which a client's metadata may be fetched.
        clients: Client metadata documents that are used as given here, and never fetched.
        client_documents: False tells hosts to register, and not to name a metadata document.
        client_documents_proxy: The HTTP proxy through which clients' metadata is fetched.
    """

    def __init__(
        self,
        issuer: str,
        *,
        client_id: str,
        client_secret: str,
        url: str,
        allow: Allow,
        roles: Roles | None = None,
        provider_scopes: Collection[str] = (),
        provider_params: Mapping[str, str] | None = None,
        token_lifetime: float = 900,
        session_lifetime: float = 30 * 86_400,
        private_networks: Collection[str] = (),
        clients: Collection[Mapping[str, Any]] = (),
        client_documents: bool = True,
        client_documents_proxy: str | None = None,
    ) -> None:
        if not all(map(importlib.util.find_spec, _NEEDED)):
            raise ConfigurationError(
                "Login needs the extra 'auth'. Install the package again with it."
            )
        require_texts("Login", client_id=client_id, client_secret=client_secret)
        if re.fullmatch(_ANY_TENANT, _checked_url("issuer", issuer)):
            raise ConfigurationError(
                "Entra needs a fixed tenant, since anyone can make a tenant with your groups' "
                "names. Write https://login.microsoftonline.com/TENANT_ID/v2.0."
            )
        if not is_string_list(provider_scopes):
            raise ConfigurationError("provider_scopes must be a list of strings.")
        if not isinstance(client_documents, bool):
            raise ConfigurationError("client_documents must be true or false.")
        self._config = LoginConfig(
            provider="openid",
            issuer=issuer.removesuffix("/.well-known/openid-configuration").rstrip("/"),
            client_id=client_id.strip(),
            client_secret=client_secret.strip(),
            url=_checked_url("url", url),
            rights=Rights(allow, roles or {}),
            provider_scopes=list(provider_scopes),
            provider_params=_checked_params(provider_params or {}),
            token_lifetime=_checked_lifetime("token_lifetime", token_lifetime),
            session_lifetime=_checked_lifetime("session_lifetime", session_lifetime),
            private_networks=_checked_networks(private_networks),
            clients=_checked_clients(clients),
            client_documents=client_documents,
            client_documents_proxy=_checked_proxy(client_documents_proxy),
        )

    @classmethod
    def github(
        cls,
        *,
        client_id: str,
        client_secret: str,
        url: str,
        allow: Allow,
        roles: Roles | None = None,
        base_url: str = "https://github.com",
        **options: Any,
    ) -> Self:
        """Sign in at GitHub, or at the GitHub Enterprise that `base_url` names.

        `allow` and `roles` take numeric ids, verified addresses, `org:NAME` and `team:ORG/SLUG`.
        """
        login = cls(
            _checked_url("base_url", base_url),
            client_id=client_id,
            client_secret=client_secret,
            url=url,
            allow=allow,
            **options,
        )
        rights = Rights(allow, roles or {}, _spelled_for_github)
        login._config = dataclasses.replace(login._config, provider="github", rights=rights)
        return login

    def __attach__(self, run: Run, endpoint_path: str) -> "AuthService":
        from mcptoolforge._auth.login.service import LoginService

        return LoginService(self._config, run, endpoint_path)


def _spelled_for_github(name: str) -> str:
    if not re.fullmatch(_AT_GITHUB, name):
        raise ConfigurationError(
            f"{name!r} cannot name someone at GitHub, where a user name can pass to another "
            "person. Give a numeric id, an address, 'org:NAME' or 'team:ORG/SLUG'."
        )
    return f"subject:{name}" if name.isdecimal() else name.lower()


def _checked_url(name: str, url: str) -> str:
    if not is_secure(url) or "?" in url:
        raise ConfigurationError(
            f"{name} must be an https:// URL with no query or password. "
            "http:// is allowed only for localhost."
        )
    return url


def _checked_lifetime(name: str, seconds: float) -> float:
    if checked_seconds(name, seconds) < 1:
        raise ConfigurationError(f"{name} must be one second or more.")
    return seconds


def _checked_params(params: Mapping[str, str]) -> dict[str, str]:
    if not (isinstance(params, Mapping) and is_string_list([*params, *params.values()])):
        raise ConfigurationError("provider_params must be a dict from strings to strings.")
    if taken := sorted(_OUR_PARAMS.intersection(params)):
        raise ConfigurationError(f"provider_params cannot set '{taken[0]}', which Login sets.")
    return dict(params)


def _checked_clients(clients: Collection[Mapping[str, Any]]) -> list[dict[str, Any]]:
    if not (isinstance(clients, list | tuple) and all(isinstance(c, Mapping) for c in clients)):
        raise ConfigurationError(
            "clients must be a list of metadata documents, each with client_id, client_name and "
            "redirect_uris."
        )
    return [dict(client) for client in clients]


def _checked_proxy(url: str | None) -> str | None:
    if not (url is None or (isinstance(url, str) and re.fullmatch(_PROXY, url))):
        raise ConfigurationError("client_documents_proxy must be like http://proxy.internal:3128.")
    return url


def _checked_networks(
    networks: Collection[str],
) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    wanted = 'private_networks must be a list such as ["10.0.0.0/8"]'
    if not is_string_list(networks):
        raise ConfigurationError(f"{wanted}.")
    try:
        return [ipaddress.ip_network(network) for network in networks]
    except ValueError as error:
        raise ConfigurationError(f"{wanted}: {error}.") from None
