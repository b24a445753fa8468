"""Finds the secrets that the name of an object around them gives away.

In `{"api_keys": {"billing": "..."}}` the field's own name says nothing. Such an object also says
which secret is meant and what is done with it, and the person who decides must see that. So the
further a field is from the telling name, the more its value must look like a key.
"""

import enum
import re
from typing import NamedTuple

from mcptoolforge._secrets.names import SecretNames, looks_like_key

_HOLDS_THE_SECRET = re.compile(r"(?i)value|old|new|current|previous|confirm(?:ation)?|plain_?text")
_IDENTIFIES = re.compile(r"(?i:(?:^|[_-])(?:name|id|ref|version))$|[a-z](?:Name|Id|Ref)$")
_HEXADECIMAL_KEY = re.compile(r"[0-9a-f]{32,}")
_ONE_WORD = re.compile(r"[\w+/=.!#%*~-]{10,}")
# Names and paths are made of words, so they seldom change between these kinds of character.
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z0-9])|[0-9](?=[A-Za-z])|[A-Z](?=[0-9])")


class _Depth(enum.Enum):
    # The object has the name: `{"api_keys": {...}}`.
    OWN = enum.auto()
    # The object is an item of a list that has the name: `{"api_keys": [{...}]}`.
    ITEM = enum.auto()
    DEEPER = enum.auto()


class Enclosure(NamedTuple):
    """The nearest name around an object that may hold secrets, and how far away that name is."""

    name: str
    depth: _Depth
    names: SecretNames

    def makes_secret(self, field: str, value: object) -> bool:
        if isinstance(value, list):
            return any(isinstance(each, str) and self.makes_secret(field, each) for each in value)
        # The `authorization` of a payment is an object that has its amount and its state.
        if not isinstance(value, str) or self.name.lower().endswith("authorization"):
            return False
        if self.depth is not _Depth.DEEPER and _HOLDS_THE_SECRET.fullmatch(field):
            return True
        if not self.name.lower().endswith("s"):
            return False
        if self.depth is _Depth.OWN and self.names.always_means_secret(self.name):
            return looks_like_key(value)
        return _looks_random(value) and not _IDENTIFIES.search(field)


def enclosure_of(
    name: str, is_item: bool, outer: Enclosure | None, names: SecretNames
) -> Enclosure | None:
    """For an object with this name, or an item of a list with it, in an object under `outer`."""
    if names.may_hold_secrets(name):
        return Enclosure(name, _Depth.ITEM if is_item else _Depth.OWN, names)
    return outer and outer._replace(depth=_Depth.DEEPER)


def _looks_random(value: str) -> bool:
    if _HEXADECIMAL_KEY.fullmatch(value):
        return True
    return bool(_ONE_WORD.fullmatch(value)) and len(_CHANGE_OF_KIND.findall(value)) > len(value) / 5
