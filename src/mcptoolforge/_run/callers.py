"""Who is calling, and what they may do."""

import contextlib
import json
import logging
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical
from mcptoolforge.errors import InsufficientScopeError

GOOGLE = "https://accounts.google.com"


@dataclass(frozen=True)
class Principal:
    """Who is calling, as the server's `auth` established it."""

    subject: str
    issuer: str = ""
    scopes: Collection[str] = ()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", frozenset(scopes))


def verified_address(issuer: str, claims: Mapping[str, Any]) -> str | None:
    """The e-mail address in these claims, if the provider vouches for it."""
    address, verified = claims.get("email"), claims.get("email_verified")
    if not (isinstance(address, str) and (verified is True or verified == "true")):
        return None
    # A private Google account keeps a company's address after its owner has left the company.
    is_of_its_company = "hd" in claims and address.lower().endswith(f"@{claims['hd']}".lower())
    return address if issuer != GOOGLE or is_of_its_company else None


class Caller:
    """A principal, with all that its scopes imply."""

    __slots__ = ("principal", "scopes")

    def __init__(self, principal: Principal | None, scopes: frozenset[str] | None) -> None:
        self.principal = principal
        # The scopes are None for the local user of stdio, who may do everything.
        self.scopes = scopes

    @classmethod
    def of(cls, principal: Principal, implied: Mapping[str, Collection[str]]) -> "Caller":
        scopes = set(principal.scopes)
        while more := {each for scope in scopes for each in implied.get(scope, ())} - scopes:
            scopes |= more
        return cls(principal, frozenset(scopes))

    def stored(self) -> JSON:
        """The caller as JSON, for work that is done for them later, perhaps by another process."""
        return {
            "principal": self.principal and canonical(vars(self.principal)),
            "scopes": None if self.scopes is None else sorted(self.scopes),
        }

    @classmethod
    def restored(cls, stored: JSON) -> "Caller":
        principal = Principal(**stored["principal"]) if stored["principal"] else None
        return cls(principal, None if stored["scopes"] is None else frozenset(stored["scopes"]))

    @property
    def identity(self) -> str:
        """What confirmations, sessions, tasks and rate limits belong to."""
        if self.principal:
            return json.dumps([self.principal.issuer, self.principal.subject])
        return "local" if self.scopes is None else "anonymous"

    @property
    def is_anonymous(self) -> bool:
        return self.principal is None and self.scopes is not None

    @property
    def name(self) -> str:
        """A name to show to people. No decision depends on it."""
        if self.principal is None:
            return self.identity
        return next(iter(self.names), self.principal.subject)

    @property
    def names(self) -> list[str]:
        """What the caller's token calls them, beside its subject."""
        claims = self.principal.claims if self.principal else {}
        names = (claims.get(key) for key in ("email", "preferred_username", "login", "name"))
        return [each for each in names if isinstance(each, str)]

    def may(self, scopes: Collection[str]) -> bool:
        return self.scopes is None or self.scopes.issuperset(scopes)

    def require(self, scopes: Collection[str]) -> None:
        if not self.may(scopes):
            raise InsufficientScopeError(list(scopes))


_REFUSALS: ContextVar[list[str] | None] = ContextVar("refusals", default=None)


def log_refusal(reason: str) -> None:
    if (collected := _REFUSALS.get()) is not None:
        collected.append(reason)
    else:
        logging.getLogger("mcptoolforge").info("A token was refused: %s.", reason)


@contextlib.contextmanager
def collected_refusals() -> Iterator[list[str]]:
    """Keep the reasons for refusing a token out of the log, where a refusal is expected."""
    reasons: list[str] = []
    before = _REFUSALS.set(reasons)
    try:
        yield reasons
    finally:
        _REFUSALS.reset(before)


LOCAL = Caller(None, None)
ANONYMOUS = Caller(None, frozenset())
