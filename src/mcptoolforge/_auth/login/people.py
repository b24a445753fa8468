"""A person as the provider describes them, and the rights that the operator gives them."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.run import logger
from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

Allow = Collection[str | int] | Callable[[JSON], bool | Awaitable[bool]]
Roles = Mapping[str, Collection[str]] | Mapping[str | int, Collection[str]]

EVERYONE = "*"


@dataclass(frozen=True)
class Person:
    issuer: str
    subject: str
    # These are only the addresses that the provider has verified.
    addresses: list[str]
    groups: list[str]
    claims: JSON
    # Which of the claims came from the provider's profile of the person, and not from a token.
    profile_claims: list[str]

    @property
    def label(self) -> str:
        """A name to show to people. No decision depends on it."""
        for name in ("email", "preferred_username", "login", "name"):
            if isinstance(self.claims.get(name), str):
                return str(self.claims[name])
        return self.subject

    def is_named_by(self, name: str) -> bool:
        """True if this entry of `allow` or `roles` matches the person.

        A name with an @ matches only addresses, so that a group cannot be named to pass as one.
        """
        kind, _, value = name.partition(":")
        if kind == "subject":
            return value == self.subject
        if kind == "group":
            return value in self.groups
        if "@" in name:
            return any(_fits(address, name) for address in self.addresses)
        # A plain name never matches the subject, because at some providers people choose their own
        # subject, and could choose the name of a role.
        return name in (EVERYONE, *self.groups)


def _fits(address: str, pattern: str) -> bool:
    # Compare bytes, because `str.lower` turns some other letters into ASCII, as in the Kelvin sign.
    local, at, domain = address.encode(errors="replace").lower().rpartition(b"@")
    wanted = pattern.replace("[", "[[]").replace("?", "[?]").encode().lower().rpartition(b"@")
    return bool(at) and fnmatchcase(local, wanted[0]) and fnmatchcase(domain, wanted[2])


class Rights:
    """The settings `allow` and `roles`: who may sign in, and which scopes they get."""

    def __init__(self, allow: Allow, roles: Roles, spelled: Callable[[str], str] = str) -> None:
        """`spelled` returns a name in the provider's spelling, or raises if it is not valid."""
        self._function = allow if callable(allow) else None
        self._allowed: list[str] = []
        if not callable(allow):
            self._allowed = [spelled(name) for name in _names("allow", allow)]
            if not self._allowed:
                raise ConfigurationError(
                    'allow must say who may sign in, as in allow=["*@example.com"]. '
                    'To let in anyone with an account at the provider, write allow=["*"].'
                )
        if not (isinstance(roles, Mapping) and all(map(_are_scopes, roles.values()))):
            raise ConfigurationError(
                'roles must give each name a list of scopes, as in {"Finance": ["orders:refund"]}.'
            )
        names = map(spelled, _names("roles", list(roles)))
        self._roles = list(zip(names, map(list, roles.values()), strict=True))

    @property
    def names(self) -> list[str]:
        return [*self._allowed, *(name for name, _ in self._roles)]

    @property
    def admits_by_address(self) -> bool:
        return any("@" in name for name in self._allowed)

    @property
    def every_scope(self) -> set[str]:
        return {scope for _, scopes in self._roles for scope in scopes}

    async def admits(self, person: Person) -> bool:
        if self._function is None:
            return any(map(person.is_named_by, self._allowed))
        try:
            verdict = self._function(dict(person.claims))
            return bool(await verdict if inspect.isawaitable(verdict) else verdict)
        except Exception:
            logger.exception("The function `allow` failed, which counts as a no")
            return False

    def scopes_of(self, person: Person) -> set[str]:
        given = [scopes for name, scopes in self._roles if person.is_named_by(name)]
        return {scope for scopes in given for scope in scopes}


def _names(setting: str, given: object) -> list[str]:
    if isinstance(given, Collection) and not isinstance(given, str | bytes | Mapping):
        names = [f"subject:{name}" if type(name) is int else name for name in given]
        if is_string_list(names):
            for name in names:
                if name.startswith("@"):
                    raise ConfigurationError(f"In {setting}, write '*{name}' for a whole domain.")
            return names
    raise ConfigurationError(f"{setting} must list addresses, subjects or groups, not {given!r}.")


def _are_scopes(scopes: Collection[str]) -> bool:
    return is_string_list(scopes) and all(scope.split() == [scope] for scope in scopes)
