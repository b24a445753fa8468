"""The schemas of numbers, text and choices of text, with their bounds.

Most tools have bounds and choices of their own, so a cache of these schemas would not help. They
are simple, so this module writes them as pydantic would, but much faster.
"""

from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from annotated_types import Ge, Gt, Le, Lt, MaxLen, MinLen

from mcptoolforge._protocol.jsonrpc import JSON

# For each kind of bound: the attribute that holds it and its keyword, in pydantic's order.
_OF_NUMBERS: dict[type, tuple[str, str]] = {
    Le: ("le", "maximum"),
    Ge: ("ge", "minimum"),
    Lt: ("lt", "exclusiveMaximum"),
    Gt: ("gt", "exclusiveMinimum"),
}
_OF_TEXT: dict[type, tuple[str, str]] = {
    MinLen: ("min_length", "minLength"),
    MaxLen: ("max_length", "maxLength"),
}
_LARGEST_BOUND = 2**53


def plain_schema(kind: Any, constraints: Sequence[Any]) -> JSON | None:
    """The schema of a plain type. None for other types or constraints, which pydantic checks."""
    if kind is str:
        return _bounded("string", constraints, _OF_TEXT, (int,), least=0)
    if kind is int:
        return _bounded("integer", constraints, _OF_NUMBERS, (int,))
    if kind is float:
        return _bounded("number", constraints, _OF_NUMBERS, (int, float))
    if kind is bool:
        return None if constraints else {"type": "boolean"}
    origin, members = get_origin(kind), get_args(kind)
    if origin is Literal and not constraints:
        return _choices(members)
    if origin in (Union, UnionType) and members[1:] == (NoneType,):
        inner = plain_schema(members[0], constraints)
        return inner and {"anyOf": [inner, {"type": "null"}]}
    return None


def _bounded(
    name: str,
    constraints: Sequence[Any],
    known: dict[type, tuple[str, str]],
    types: tuple[type, ...],
    least: int = -_LARGEST_BOUND,
) -> JSON | None:
    schema: JSON = {"type": name}
    if not constraints:
        return schema
    for kind, (attribute, keyword) in known.items():
        for constraint in constraints:
            if type(constraint) is kind:
                bound = schema[keyword] = getattr(constraint, attribute)
                if type(bound) not in types or not least <= bound <= _LARGEST_BOUND:
                    return None
    is_each_written = len(schema) == 1 + len(constraints)
    return schema if is_each_written else None


def _choices(members: tuple[Any, ...]) -> JSON | None:
    # Text that is not ASCII may hold a lone surrogate, which JSON cannot.
    if len(members) < 2 or not all(type(each) is str and each.isascii() for each in members):
        return None
    return {"enum": list(members), "type": "string"}
