"""`[tool.mcptoolforge.auth]`: a `Login` with no Python, whose secret is in the environment."""

import dataclasses
import inspect
import os
from typing import Any

from mcptoolforge._run.auth_service import AuthService
from mcptoolforge._run.run import Run
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.auth import Login
from mcptoolforge.errors import ConfigurationError

_USUAL_VARIABLE = "MCPTOOLFORGE_CLIENT_SECRET"
_KEYS = [name for name in inspect.signature(Login).parameters if name != "client_secret"]
_KEYS += ["provider", "base_url", "client_secret_env"]


@dataclasses.dataclass(frozen=True)
class AuthTable:
    """It reads the secret only to serve over HTTP, so that other commands need none."""

    table: dict[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.table, dict):
            raise ConfigurationError("auth must be a table. A verifier is set in Python.")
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
