"""What the verifiers share: checks of claims, making a principal, and a cache of valid tokens."""

import math
import re
import time
from collections.abc import Sequence
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._run.callers import Principal, log_refusal
from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

Names = str | Sequence[str]

_MOST_TOKENS = 4096


def shown(claim: object) -> str:
    """Format an untrusted value as one short line, for the log."""
    return clipped(ascii(claim), 200)


class ExpectedClaims:
    """The issuers and audiences that a verifier accepts."""

    def __init__(self, verifier: str, issuer: Names, audience: Names) -> None:
        self.issuers = _listed(verifier, "issuer", issuer)
        self.audiences = _listed(verifier, "audience", audience)

    def objection(self, claims: JSON) -> str | None:
        if claims.get("iss") not in self.issuers:
            return f"its issuer is {shown(claims.get('iss'))}, and not one of {self.issuers}"
        if claims.get("token_use") == "id":
            return "it is an ID token, and not an access token"
        if claims.get("cnf") or str(claims.get("token_type")).lower() == "dpop":
            return "it is bound to a key (DPoP or mutual TLS), and this server checks no such proof"
        named = claims.get("aud")
        # Cognito's access tokens name the client, and have no audience.
        if named is None and claims.get("token_use") == "access":
            named = claims.get("client_id")
        if not any(each in self.audiences for each in (named if type(named) is list else [named])):
            return f"its audience is {shown(named)}, and not one of {self.audiences}"
        return None


def _listed(verifier: str, name: str, value: Names) -> list[str]:
    values = [value] if isinstance(value, str) else value
    if not (values and is_string_list(values)):
        raise ConfigurationError(
            f"{verifier} needs {name}, as a string or a list of strings that is not empty."
        )
    return list(values)


def checked_prefix(scope_prefix: str) -> str:
    if not (isinstance(scope_prefix, str) and re.fullmatch(r"[!#-\[\]-~]*", scope_prefix)):
        raise ConfigurationError(f"scope_prefix must be like 'api://APP/', not {scope_prefix!r}.")
    return scope_prefix


def principal_of(claims: JSON, issuer: str) -> Principal | None:
    """Return None for a token with no subject, because all such tokens would be one caller."""
    subject = claims.get("sub") or claims.get("client_id")
    if not (isinstance(subject, str) and subject):
        log_refusal("it has no subject, in sub or client_id")
        return None
    scopes = claims.get("scope") or claims.get("scp")
    # Entra lists an application's rights under `roles`. In a person's token, `roles` says what the
    # person may do and not what the client may do, so it is ignored there.
    is_application = claims.get("idtyp") == "app" or claims.get("oid") == subject
    if is_application and not scopes:
        scopes = claims.get("roles")
    if not isinstance(scopes, str):
        scopes = [each for each in scopes if type(each) is str] if type(scopes) is list else ()
    return Principal(subject, issuer, scopes, claims)


class VerifiedTokens:
    """A cache of valid tokens.

    Invalid ones are never stored, so they cannot push valid ones out.
    """

    def __init__(self) -> None:
        self._known: dict[str, tuple[Principal, float]] = {}

    def get(self, token: str) -> Principal | None:
        found = self._known.get(token)
        return found[0] if found and time.time() < found[1] else None

    def add(self, token: str, principal: Principal, until: float) -> None:
        if len(self._known) >= _MOST_TOKENS and token not in self._known:
            del self._known[next(iter(self._known))]
        self._known[token] = principal, until


def require_texts(verifier: str, **values: Any) -> None:
    for name, value in values.items():
        if not (isinstance(value, str) and value.strip()):
            raise ConfigurationError(f"{verifier} needs {name}, as a string that is not empty.")


def checked_seconds(name: str, value: float) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ConfigurationError(f"{name} must be a number of seconds, not {value!r}.")
    return value
