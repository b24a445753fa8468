"""Reads values from a call's arguments for rules, and refuses values that rules cannot judge."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._signatures.equality import named_parts
from mcptoolforge._signatures.repairs import Place

_MISSING = object()


def check_values(rulebook: Rulebook, values: JSON) -> None:
    """Refuse a call whose arguments would mean one thing to a rule and another to the tool."""
    for rule in rulebook.rules:
        names = rule.names
        for name in [*values, *rule.counted] if names is None else names:
            path = rulebook.path_of(name) if name in rule.counted else [name]
            value = _value_at(values, path)
            if value is not _MISSING and not _is_finite(value):
                raise rulebook.refusal(rule, f"'{name}' must be a finite number.")
            if value is not _MISSING and rulebook.unchecked_schema:
                place = rulebook.unchecked_schema
                for step in path:
                    place = place.child(step)
                if not _has_its_type(value, place):
                    raise rulebook.refusal(
                        rule, f"'{name}' must have the type that its schema gives."
                    )


def needed_value(rulebook: Rulebook, rule: BoundRule, name: str, values: JSON) -> Any:
    value = _value_at(values, rulebook.path_of(name))
    if value is _MISSING:
        raise rulebook.refusal(rule, f"One of its rules needs the argument '{name}'.")
    return value


def _value_at(values: JSON, path: Sequence[str]) -> Any:
    value: Any = values
    for step in path:
        value = _parts_of(value).get(step, _MISSING)
    return value


def _parts_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return dict(enumerate(value))
    return named_parts(value) or {}


def _is_finite(value: Any) -> bool:
    """NaN is neither above nor below any limit, so it would pass them all."""
    if type(value) in (int, str):
        return True
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return value.is_finite()
    return all(map(_is_finite, _parts_of(value).values()))


def _has_its_type(value: Any, place: Place) -> bool:
    """Whether the value has its schema's type.

    An upstream may read the string "true" as true, while a rule would see only a string.
    """
    if not place.takes(value) and not (
        type(value) is float and value.is_integer() and place.takes(0)
    ):
        return False
    return all(_has_its_type(part, place.child(key)) for key, part in _parts_of(value).items())
