"""The values of a condition, and how a call's arguments become such values."""

import dataclasses
import decimal
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from mcptoolforge._protocol.values import canonical
from mcptoolforge._rules.conditions import ConditionFailedError
from mcptoolforge._signatures.equality import named_parts

MOST_DIGITS = 400
ARITHMETIC = decimal.Context(prec=MOST_DIGITS)
_NEVER_ROUNDED = decimal.Context(
    prec=MOST_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation]
)


@dataclasses.dataclass(frozen=True, order=True)
class Timestamp:
    # The time since the start of 1970, in UTC.
    nanoseconds: int


@dataclasses.dataclass(frozen=True, order=True)
class TimeSpan:
    """CEL calls this a duration."""

    nanoseconds: int


@dataclasses.dataclass(frozen=True)
class ValueType:
    """What `type()` returns. A whole number is a `double`, an `int` and maybe a `uint`."""

    names: tuple[str, ...]


class Map:
    """A dict in which `true` and `1` are different keys. Its values may not be converted yet."""

    def __init__(self, entries: Mapping[Any, Any]) -> None:
        """The keys of `entries` are strings, or come from `stored_key`."""
        self.entries = entries

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Any]:
        return (key[0] if isinstance(key, tuple) else key for key in self.entries)


def stored_key(key: object) -> object:
    if isinstance(key, bool):
        return (key,)
    if isinstance(key, str | Decimal):
        return key
    raise ConditionFailedError(f"it uses a {type_name(key)} as the key of a map")


TYPE_NAMES: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    Decimal: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    Map: "map",
    Timestamp: "google.protobuf.Timestamp",
    TimeSpan: "google.protobuf.Duration",
    ValueType: "type",
}
TYPES = {name: ValueType((name,)) for name in (*TYPE_NAMES.values(), "int", "uint")}


def type_name(value: object) -> str:
    return TYPE_NAMES[str if isinstance(value, str) else type(value)]


def type_of(value: object) -> ValueType:
    if isinstance(value, Decimal) and is_whole(value):
        return ValueType(("double", "int", "uint") if value >= 0 else ("double", "int"))
    return TYPES[type_name(value)]


def is_whole(number: Decimal) -> bool:
    return number == number.to_integral_value()


def exact_number(value: int | str | Decimal) -> Decimal:
    """Raises `ArithmeticError` unless `value` is finite and can be held with all its digits."""
    number = _NEVER_ROUNDED.create_decimal(value)
    if not number.is_finite():
        raise decimal.InvalidOperation
    return number


def converted(value: Any) -> Any:
    """Convert a Python value to a CEL value.

    The items of a list or a map are converted only when they are read, so a condition does not pay
    for the parts of an argument that it never looks at.
    """
    if isinstance(value, Enum):
        return converted(value.value)
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | float | Decimal):
        try:
            return exact_number(repr(value) if isinstance(value, float) else value)
        except ArithmeticError:
            raise ConditionFailedError(
                f"it reads a number that is not finite, or has over {MOST_DIGITS} digits"
            ) from None
    if isinstance(value, list | tuple | deque | set | frozenset):
        return list(value)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return converted(value.get_secret_value())
    if isinstance(value, BaseModel) and type(value).__pydantic_root_model__:
        return converted(vars(value)["root"])
    parts = named_parts(value)
    if parts is None:
        return converted(canonical(value))  # Dates, UUIDs and their like become text.
    if set(map(type, parts)) <= {str}:
        return Map(parts)
    return Map({str(canonical(key)): item for key, item in parts.items()})


class Computed:
    """Wraps an item of a list or a map that is already a CEL value and needs no conversion."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value
