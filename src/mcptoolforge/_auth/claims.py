"""From a token's claims to its caller, and the tokens that need no second look."""

import math
import time
from typing import Any

from mcptoolforge._calls.callers import Principal
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge.errors import ConfigurationError

_MOST_TOKENS = 4096


def principal_of(claims: JSON, issuer: str) -> Principal | None:
    """None if the claims name nobody: all such tokens would share one caller's sessions."""
    subject = claims.get("sub") or claims.get("client_id")
    if not (isinstance(subject, str) and subject):
        return None
    scopes = claims.get("scope") or claims.get("scp")
    if not isinstance(scopes, str):
        scopes = [each for each in scopes if type(each) is str] if type(scopes) is list else ()
    return Principal(subject, issuer, scopes, claims)


class Verified:
    """Valid tokens, each until its own time. Invalid ones never get in, so cannot flush it."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Principal, float]] = {}

    def get(self, token: str) -> Principal | None:
        found = self._known.get(token)
        return found[0] if found and time.time() < found[1] else None

    def add(self, token: str, principal: Principal, until: float) -> None:
        if len(self._known) >= _MOST_TOKENS:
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
