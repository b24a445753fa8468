"""Keeps every digit of a JSON number that is meant for a `Decimal`.

A message is decoded with floats, which hold about 15 digits. For a tool that takes a `Decimal`, a
message with a longer number is read again, and that number becomes the string of its digits. Where
a string would mean something else, as for `Decimal | str`, the number is wrapped instead.
"""

import contextlib
import json
import math
from decimal import Decimal
from typing import Any

from mcptoolforge._protocol.exact_numbers import WRAPPER_KEY, is_rounded, may_be_rounded
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.costs import LARGEST_EXPONENT
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge._signatures.repairs import Place
from mcptoolforge._signatures.schemas import DECIMAL_PATTERN
from mcptoolforge._signatures.subschemas import subschemas


def place_with_decimals(schema: JSON) -> Place | None:
    """The root of an input schema, or None if nothing in it is a `Decimal`."""
    return Place([schema], schema) if any(map(_is_decimal, subschemas(schema))) else None


def as_written(source: bytes) -> Any:
    """Valid JSON with its numbers as text, or None if a float holds each of them exactly."""
    if not may_be_rounded(source):
        return None
    return json.loads(source, parse_float=str, parse_int=str)


def with_all_digits(value: Any, written: Any, place: Place) -> Any:
    """`value`, with a string for each rounded `Decimal`. `written` comes from `as_written`."""
    if type(value) is float:
        if not (type(written) is str and math.isfinite(value) and is_rounded(written)):
            return value
        if not _takes_numbers_as_decimals(place):
            return value
        return {WRAPPER_KEY: written} if _takes_other_strings(place) else written
    if not place.nodes or type(written) is not type(value):
        return value
    if type(value) is list:
        pairs = enumerate(zip(value, written, strict=True))
        return [with_all_digits(item, text, place.child(index)) for index, (item, text) in pairs]
    if type(value) is dict:
        return {
            key: with_all_digits(item, written.get(key), place.child(key))
            for key, item in value.items()
        }
    return value


def _is_decimal(node: JSON) -> bool:
    return node.get("pattern") == DECIMAL_PATTERN


def _takes_numbers_as_decimals(place: Place) -> bool:
    """Whether every number that is allowed here is a `Decimal`, and none is a float.

    Each `Decimal` adds one number and one string to the schema, so the two are counted and
    compared.
    """
    decimals = sum(map(_is_decimal, place.nodes))
    return 0 < decimals == [node.get("type") for node in place.nodes].count("number")


def _takes_other_strings(place: Place) -> bool:
    return any(node.get("type") == "string" and not _is_decimal(node) for node in place.nodes)


def bounded_decimal(text: str) -> Decimal:
    """Raises `InvalidArgumentsError` for a number whose arithmetic would take too long."""
    with contextlib.suppress(ArithmeticError):
        number = Decimal(text)
        if len(text) <= LARGEST_EXPONENT and abs(number.adjusted()) <= LARGEST_EXPONENT:
            return number
    raise InvalidArgumentsError(
        [f"a number may have {LARGEST_EXPONENT} digits, and an exponent within ±{LARGEST_EXPONENT}"]
    )
