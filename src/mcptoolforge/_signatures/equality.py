"""Makes arguments comparable, so that equal values match however they were written."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical, input_name
from mcptoolforge._signatures.arguments import Arguments
from mcptoolforge._signatures.defaults import fields_of, made_defaults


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


def named_parts(value: Any) -> Mapping[Any, Any] | None:
    """What a rule can name inside `value`, or None if it has no such parts.

    A field can be named as in the schema or as in Python. If a caller sends an extra field under
    one of those names, the declared field still wins.
    """
    if isinstance(value, Mapping):
        return value
    if not (isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))):
        return None
    own, fields = _own_values(value), fields_of(type(value))
    in_schema = {input_name(name, fields.get(name)): item for name, item in own.items()}
    return {**_extras(value), **own, **in_schema}


def _own_values(value: Any) -> JSON:
    if isinstance(value, BaseModel):
        return {name: vars(value)[name] for name in type(value).model_fields if name in vars(value)}
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _extras(value: Any) -> JSON:
    return (value.model_extra or {}) if isinstance(value, BaseModel) else {}


def comparable(value: Any, left_out: Collection[tuple[int, str]] = ()) -> Any:
    """`value` as JSON data in which 20, 20.0 and Decimal("20.00") are the same.

    Secrets are not masked.
    """
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return comparable(value.get_secret_value(), left_out)
    if type(value) is float:
        value = Decimal(repr(value))
    if isinstance(value, Decimal):
        return _exact_number(value)
    if isinstance(value, datetime) and value.tzinfo:
        with contextlib.suppress(OverflowError):
            value = value.astimezone(UTC)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
        own = {n: v for n, v in _own_values(value).items() if (id(value), n) not in left_out}
        value = own | {f"extra {name}": item for name, item in _extras(value).items()}
    if isinstance(value, Mapping):
        return {str(comparable(key)): comparable(item, left_out) for key, item in value.items()}
    if isinstance(value, list | tuple | deque | set | frozenset):
        items = [comparable(item, left_out) for item in value]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    return canonical(value, reveal=True)


def _exact_number(number: Decimal) -> int | list[object]:
    """A form of the number that is the same for equal values.

    `Decimal.normalize` is not used, because it rounds to the precision of the current context.
    """
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return ["number", str(number)]
    if not any(digits):
        return 0
    if abs(number.adjusted()) < 1000 and number == number.to_integral_value():
        return int(number)
    significant = "".join(map(str, digits)).rstrip("0")
    return ["number", sign, significant, exponent + len(digits) - len(significant)]
