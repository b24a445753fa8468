"""Parameters that ask for a credential, which the operator has already given in another way."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.operations import Described
from mcptoolforge._signatures.callables import UnservableError

_TOKEN_NAME = re.compile(r"(x-)?((access|o?auth|api|private)[_-]?)?token", re.IGNORECASE)
_SIGNS_IN = re.compile(
    r"\b(auth|authentication|authori[sz]ation|oauth[ 0-9.]*|bearer|api)( access)? token",
    re.IGNORECASE,
)


class Credentials:
    def __init__(
        self, document: Document, operations: list[Described], fixed: Collection[tuple[str, str]]
    ) -> None:
        """`fixed` has the locations and names of what the server itself supplies."""
        self._document = document
        self._operations = operations
        self._keys = set(_api_keys(document))
        self._are_given = any(each in fixed for each in [("header", "authorization"), *self._keys])

    def covers(self, location: str, name: str, description: str) -> bool:
        if not self._are_given or location == "path":
            return False
        if _key(location, name) in self._keys:
            return True
        if not _TOKEN_NAME.fullmatch(name):
            return False
        # A token counts as a credential only with more evidence. Other tokens are ordinary data,
        # such as one that confirms an e-mail address.
        if location == "header" or _SIGNS_IN.search(description):
            return True
        return 2 * self._counts[location, name] > len(self._operations)

    @cached_property
    def _counts(self) -> Counter[tuple[str, str]]:
        """How many operations require each parameter."""
        counts: Counter[tuple[str, str]] = Counter()
        for described in self._operations:
            try:
                parameters, _ = described.request(self._document)
            except UnservableError:
                continue
            required = [each for each in parameters if each.get("required") is True]
            counts.update((field(each, "in", str), field(each, "name", str)) for each in required)
        return counts


def _key(location: str, name: str) -> tuple[str, str]:
    return location, name.lower() if location == "header" else name


def _api_keys(document: Document) -> Iterable[tuple[str, str]]:
    schemes = document.section("securityDefinitions")
    for scheme in (schemes or document.section("components", "securitySchemes")).values():
        if field(scheme, "type", str) == "apiKey":
            yield _key(field(scheme, "in", str), field(scheme, "name", str))
