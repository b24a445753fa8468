"""The settings `accounts` and `provider_token`, by which each person uses their own account."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from mcptoolforge._client.connecting import ServerAddress, require_sdk
from mcptoolforge._client.stdio import Command
from mcptoolforge._run.settings import are_scopes
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

_KEYS = ("client_id", "issuer", "client_secret_env", "scopes")


class AccountSettings(NamedTuple):
    """How each person gets a token of their own for an upstream."""

    # With no `client_id`, we register at the upstream's authorization server.
    client_id: str | None = None
    issuer: str | None = None
    client_secret_env: str | None = None
    scopes: list[str] | None = None
    # True if the upstream accepts the token from the person's login, so that nobody has to connect
    # an account.
    uses_provider_token: bool = False


def account_settings(
    way: Command | ServerAddress, accounts: Any, provider_token: Any
) -> AccountSettings | None:
    """None if all callers share one connection."""
    if accounts is False and provider_token is False:
        return None
    if not isinstance(provider_token, bool):
        raise ConfigurationError("provider_token is true or false.")
    if provider_token and accounts is not False:
        raise ConfigurationError("Give accounts or provider_token, and not both.")
    if not isinstance(way, ServerAddress):
        raise ConfigurationError("accounts and provider_token go with a URL.")
    require_sdk()
    if not _is_secure(way.url):
        raise ConfigurationError(
            "A URL that gets people's tokens must be HTTPS or loopback, with no password in it."
        )
    if way.credentials or "authorization" in map(str.lower, way.headers):
        raise ConfigurationError(
            "A server that gets each person's own token can have no shared credentials, and no "
            "Authorization header."
        )
    return AccountSettings(uses_provider_token=True) if provider_token else _parsed(accounts)


def _parsed(table: Any) -> AccountSettings:
    table = {} if table is True else table
    if not isinstance(table, Mapping):
        raise ConfigurationError(f"accounts takes true, or a table with {', '.join(_KEYS)}.")
    for key, value in table.items():
        if key == "client_secret":
            raise ConfigurationError(
                "Put the client secret of accounts in a variable, and name that with "
                "client_secret_env."
            )
        if key not in _KEYS:
            hint = suggestion(str(key), _KEYS) or f". Its keys are {', '.join(_KEYS)}."
            raise ConfigurationError(f"accounts has no key '{key}'{hint}")
        if key != "scopes" and not (value and isinstance(value, str)):
            raise ConfigurationError(f"In accounts, {key} must be text that is not empty.")
    scopes = table.get("scopes")
    if scopes is not None and not are_scopes(scopes):
        raise ConfigurationError('In accounts, scopes is a list, such as ["read", "write"].')
    settings = AccountSettings(**{**table, "scopes": None if scopes is None else list(scopes)})
    if settings.client_secret_env and not settings.client_id:
        raise ConfigurationError("In accounts, client_secret_env goes with client_id.")
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", settings.client_secret_env or "NONE"):
        raise ConfigurationError("client_secret_env must name a variable, such as CRM_SECRET.")
    if (settings.client_id or settings.issuer) and not _is_secure(settings.issuer):
        raise ConfigurationError(
            "In accounts, issuer must be the HTTPS URL of the upstream's authorization server. "
            "A client_id needs it, so that the client's secret goes nowhere else."
        )
    return settings


def _is_secure(url: str | None) -> bool:
    # This is imported late because it loads the HTTP transport.
    from mcptoolforge._auth.login.addresses import is_secure

    return is_secure(url)
