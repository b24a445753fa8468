"""Keeps every digit of a JSON number that is meant for a `Decimal`.

A message is decoded with floats, which hold about 15 digits. For a tool that takes a `Decimal`, a
message with a longer number is read again, and that number becomes the string of its digits.
"""

import json
import math
import re
from decimal import Decimal
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.repairs import Place
from mcptoolforge._signatures.schemas import DECIMAL_PATTERN
from mcptoolforge._signatures.subschemas import subschemas

_LONG_NUMBER = rb"[0-9][0-9.]{15}|[0-9][eE]-[0-9]{3}"


def place_with_decimals(schema: JSON) -> Place | None:
    """The root of an input schema, or None if nothing in it is a `Decimal`."""
    return Place([schema], schema) if any(map(_is_decimal, subschemas(schema))) else None


def as_written(source: bytes) -> Any:
    """Valid JSON with its numbers as text, or None if a float holds each of them exactly."""
    if not re.search(_LONG_NUMBER, source):
        return None
    return json.loads(source, parse_float=str, parse_int=str)


def with_all_digits(value: Any, written: Any, place: Place) -> Any:
    """`value`, with a string for each rounded `Decimal`. `written` comes from `as_written`."""
    if type(value) is float:
        return written if _takes_only_decimals(place) and _was_rounded(value, written) else value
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


def _takes_only_decimals(place: Place) -> bool:
    """A `Decimal` is listed as a number or a string. No other type here may be one of those."""
    decimals = sum(map(_is_decimal, place.nodes))
    types = [node.get("type") for node in place.nodes]
    return decimals > 0 and types.count("number") == types.count("string") == decimals


def _was_rounded(value: float, written: Any) -> bool:
    if type(written) is not str or not math.isfinite(value):
        return False
    try:
        return Decimal(written) != Decimal(repr(value))
    except ArithmeticError:  # Its exponent is beyond even a `Decimal`, which the tool will report.
        return True
