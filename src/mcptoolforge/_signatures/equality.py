"""When two calls have equal arguments, though they were not sent in the same way."""

import dataclasses
from collections import deque
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical, input_name
from mcptoolforge._signatures.arguments import Arguments
from mcptoolforge._signatures.defaults import made_defaults


def comparable_arguments(arguments: Arguments, sent: JSON, keywords: JSON) -> JSON:
    """The validated values, less the defaults that a factory makes anew for each call."""
    chosen = {
        name: value
        for name, value in keywords.items()
        if name not in arguments.factories or arguments.factories[name] in sent
    }
    if all(type(value) in (int, str) for value in chosen.values()):
        return chosen
    found = made_defaults(arguments.as_sent(keywords), arguments.repair(sent))
    made = {(id(owner), name) for *_, owner, name in found}
    return {name: comparable(value, made) for name, value in chosen.items()}


def values_as_sent(arguments: Any) -> JSON:
    """Validated arguments, which may be one model, under the names that the caller knows."""
    if isinstance(arguments, BaseModel):
        fields = type(arguments).model_fields
        return {input_name(name, fields.get(name)): value for name, value in arguments}
    return arguments if isinstance(arguments, dict) else {}


def comparable(value: Any, left_out: Collection[tuple[int, str]] = ()) -> Any:
    """`value` as JSON data in which 20, 20.0 and Decimal("20.00") are the same. Secrets show."""
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return comparable(value.get_secret_value(), left_out)
    if type(value) is float:
        value = Decimal(repr(value))
    if isinstance(value, Decimal):
        return _exact_number(value)
    if isinstance(value, BaseModel):
        value = {name: item for name, item in value if (id(value), name) not in left_out}
    elif dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value)]
        value = {name: getattr(value, name) for name in names if (id(value), name) not in left_out}
    if isinstance(value, Mapping):
        return {str(comparable(key)): comparable(item, left_out) for key, item in value.items()}
    if isinstance(value, list | tuple | deque | set | frozenset):
        items = [comparable(item, left_out) for item in value]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    return canonical(value, reveal=True)


def _exact_number(number: Decimal) -> int | list[object]:
    """Not `normalize`, which rounds to the precision of the current context."""
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return ["number", str(number)]
    if not any(digits):
        return 0
    if abs(number.adjusted()) < 1000 and number == number.to_integral_value():
        return int(number)
    significant = "".join(map(str, digits)).rstrip("0")
    return ["number", sign, significant, exponent + len(digits) - len(significant)]
