"""`[tool.mcptoolforge.auth]`: a `Login` and fixed tokens, with secrets from the environment."""

import dataclasses
import inspect
import os
import re
from typing import Any

from mcptoolforge._rules.approvers import folded
from mcptoolforge._run.auth_service import AuthService
from mcptoolforge._run.callers import verified_address
from mcptoolforge._run.run import Run
from mcptoolforge._run.settings import is_string_list
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.auth import BearerTokens, Login, Principal
from mcptoolforge.errors import ConfigurationError

_USUAL_VARIABLE = "MCPTOOLFORGE_CLIENT_SECRET"
_KEYS = [name for name in inspect.signature(Login).parameters if name != "client_secret"]
_KEYS += ["provider", "base_url", "client_secret_env"]
_TOKEN_KEYS = ["name", "token_env", "scopes", "owner_subject"]
_TOKEN_ISSUER = "token"


def auth_of(value: Any) -> list[Any]:
    """Read one table, or an array of tables: at most one login, and any number of tokens."""
    tables = value if isinstance(value, list) else [value]
    if not (tables and all(isinstance(table, dict) for table in tables)):
        raise ConfigurationError(
            "auth must be a table, or an array of tables. A verifier is set in Python."
        )
    tokens = [table for table in tables if table.keys() & {"token", "token_env", "name"}]
    logins = [LoginTable(table) for table in tables if table not in tokens]
    if len(logins) > 1:
        raise ConfigurationError("auth can have only one login. A token's table needs token_env.")
    return [*logins, TokenTables(tokens)] if tokens else logins


@dataclasses.dataclass(frozen=True)
class TokenTables:
    """Programs that call with a fixed token. The tokens are read only when serving HTTP."""

    tables: list[dict[str, Any]]

    def __post_init__(self) -> None:
        for table in self.tables:
            _check_token_table(table)
        if len({table["name"] for table in self.tables}) < len(self.tables):
            raise ConfigurationError("each token in auth needs a name of its own.")
        owners = [table["owner_subject"] for table in self.tables if "owner_subject" in table]
        if len({"@" in owner for owner in owners}) > 1:
            raise ConfigurationError(
                "give every owner_subject in auth as an address, or every one as a subject. A "
                "person who is named in both ways would count as two approvers."
            )

    def __verifier__(self) -> BearerTokens:
        tokens: dict[str, Principal] = {}
        for table in self.tables:
            variable, name = table["token_env"], table["name"]
            token = os.environ.get(variable, "").strip()
            if not re.fullmatch(r"[!-~]+", token):
                raise ConfigurationError(f"Set {variable} to a long random token for '{name}'.")
            if token in tokens:
                raise ConfigurationError(
                    f"{variable} holds the token of '{tokens[token].subject}'."
                )
            tokens[token] = Principal(name, _TOKEN_ISSUER, table.get("scopes", ()))
        return BearerTokens(tokens)

    def __identify__(self, principal: Principal) -> str:
        """In the inbox a token counts as its owner, who thus cannot approve its requests."""
        owners = {table["name"]: folded(table.get("owner_subject", "")) for table in self.tables}
        if principal.issuer == _TOKEN_ISSUER:
            owner = owners.get(principal.subject)
            return f"subject:{owner}" if owner else f"token:{principal.subject}"
        # An owner who is named by address has that name too, so that both count as one person.
        address = verified_address(principal.issuer, principal.claims) or ""
        names = map(folded, (address, principal.subject))
        owned = (name for name in names if "@" in name and name in owners.values())
        return f"subject:{next(owned, principal.subject)}"


def _check_token_table(table: dict[str, Any]) -> None:
    if "token" in table:
        raise ConfigurationError(
            "keep tokens out of this file. Put each in a variable, and name that with token_env."
        )
    for key in table:
        if key not in _TOKEN_KEYS:
            hint = suggestion(key, _TOKEN_KEYS) or "."
            raise ConfigurationError(f"a token in auth has no key '{key}'{hint}")
    # The message does not show the value, which may be the token itself.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(table.get("token_env", ""))):
        raise ConfigurationError("a token in auth needs token_env, a variable such as AGENT_TOKEN.")
    texts = table.get("name"), table.get("owner_subject", "nobody")
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise ConfigurationError("a token in auth needs a name. It and owner_subject are strings.")
    if not is_string_list(table.get("scopes", [])):
        raise ConfigurationError("the scopes of a token in auth must be a list of strings.")


@dataclasses.dataclass(frozen=True)
class LoginTable:
    """A login's table. Its secret is read only when serving HTTP, so other commands need none."""

    table: dict[str, Any]

    def __post_init__(self) -> None:
        for key in self.table:
            if key == "client_secret":
                raise ConfigurationError(
                    f"keep the client secret out of this file. Put it in {_USUAL_VARIABLE}, or "
                    "name another variable with auth.client_secret_env."
                )
            if key not in _KEYS:
                raise ConfigurationError(f"auth has no key '{key}'{suggestion(key, _KEYS) or '.'}")
        if not (isinstance(self._variable, str) and self._variable):
            raise ConfigurationError("auth.client_secret_env must be the name of a variable.")
        self._login("not read yet")

    @property
    def _variable(self) -> Any:
        return self.table.get("client_secret_env", _USUAL_VARIABLE)

    def _login(self, secret: str) -> Login:
        settings = {key: value for key, value in self.table.items() if key != "client_secret_env"}
        provider = settings.pop("provider", "openid")
        if provider not in ("openid", "github"):
            raise ConfigurationError("auth.provider must be 'openid' or 'github'.")
        if provider == "github" and "issuer" in settings:
            raise ConfigurationError("auth.issuer is not for GitHub. Use auth.base_url.")
        if provider == "openid" and "base_url" in settings:
            raise ConfigurationError("auth.base_url goes with provider = 'github'.")
        required = ["client_id", "url", "allow"] + (["issuer"] if provider == "openid" else [])
        for key in required:
            if key not in settings:
                raise ConfigurationError(f"the key 'auth.{key}' is required.")
        if provider == "github":
            return Login.github(client_secret=secret, **settings)
        return Login(client_secret=secret, **settings)

    def __attach__(self, run: Run, endpoint_path: str) -> AuthService:
        secret = os.environ.get(self._variable, "").strip()
        if not secret:
            raise ConfigurationError(
                f"Set {self._variable} to this server's client secret at the identity provider."
            )
        return self._login(secret).__attach__(run, endpoint_path)
