"""Who may approve a write, and the names by which a rule knows a person. No I/O.

People and scopes are kept apart from the moment that a rule gives them. A plain string always names
a person, so the value of an argument or a claim can never be mistaken for a scope.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from mcptoolforge._rules.conditions import ConditionFailedError, Facts, PythonCondition
from mcptoolforge._rules.kinds import MOST_APPROVERS, Scope
from mcptoolforge._run.callers import Principal, verified_address

# This is the length of the longest possible e-mail address.
_LONGEST_NAME = 320


class Approvers(NamedTuple):
    """Any of these people, and anyone who holds one of these scopes."""

    people: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()

    @classmethod
    def of(cls, people: Iterable[str] = (), scopes: Iterable[str] = ()) -> "Approvers":
        """Sorts the names, so that equal sets of approvers compare as equal."""
        return cls(tuple(sorted(set(people))), tuple(sorted(set(scopes))))

    @classmethod
    def any_of(cls, groups: Collection["Approvers"]) -> "Approvers":
        people = (name for group in groups for name in group.people)
        return cls.of(people, (scope for group in groups for scope in group.scopes))

    def __bool__(self) -> bool:
        return bool(self.people or self.scopes)

    def shared_with(self, other: "Approvers") -> "Approvers":
        return self.of({*self.people} & {*other.people}, {*self.scopes} & {*other.scopes})

    def without(self, names: Collection[str]) -> "Approvers":
        return self._replace(people=tuple(each for each in self.people if each not in names))

    @property
    def in_words(self) -> str:
        """People's names are quoted, so that a reader can tell them from scopes."""
        return " or ".join([*map(repr, self.people), *self.scopes])


NOBODY = Approvers()


def approvers_in(given: object) -> Approvers:
    """Read what a rule's function gave. `None` and an empty string name nobody."""
    items = given if isinstance(given, list | tuple | set | frozenset) else [given]
    if len(items) > MOST_APPROVERS:
        raise ConditionFailedError(f"it gives more than {MOST_APPROVERS} names")
    people, scopes = [], []
    for item in items:
        if isinstance(item, Scope):
            scopes.append(_checked(item.name))
        elif isinstance(item, str):
            people.append(folded(_checked(item)))
        elif item is not None:
            raise ConditionFailedError(f"it gives a {type(item).__name__} and not a name")
    return Approvers.of(filter(None, people), scopes)


def _checked(name: str) -> str:
    name = name.strip()
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise ConditionFailedError(
            f"it gives a name of over {_LONGEST_NAME} characters, or with one that cannot be shown"
        )
    return name


def folded(name: str) -> str:
    """Put an e-mail address in lower case, and leave any other name as it is.

    An address that is not ASCII is left too, because `lower` makes some different letters equal.
    """
    return name.lower() if "@" in name and name.isascii() else name


def names_of(principal: Principal | None, person: str | None) -> frozenset[str]:
    """The names by which a rule may refer to this principal.

    `person` replaces the subject on a server where people can sign in through several providers.
    """
    if principal is None:
        return frozenset()
    names = person or principal.subject, verified_address(principal.issuer, principal.claims)
    return frozenset(map(folded, filter(None, names)))


class PythonNames(PythonCondition):
    """A Python function that returns approvers. It takes the same arguments as a condition."""

    async def evaluate(self, facts: Facts) -> Approvers:
        return approvers_in(await super().evaluate(facts))
