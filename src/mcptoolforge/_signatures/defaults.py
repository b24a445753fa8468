"""Keeps defaults that a factory made, such as a new id, the same in every round of a call."""

import dataclasses
import operator
from collections.abc import Iterator
from decimal import Decimal
from functools import reduce
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical, input_name
from mcptoolforge._signatures.arguments import Arguments, makes_defaults

Path = tuple[str | int, ...]

# Nothing inside a value of these types can have a default.
_PLAIN = {str, int, float, bool, Decimal, type(None)}


def with_defaults(sent: Any, validated: Any) -> Any:
    """`sent`, with all that validation filled in. Both are JSON data."""
    if isinstance(sent, list) and isinstance(validated, list) and len(sent) == len(validated):
        return [with_defaults(*pair) for pair in zip(sent, validated, strict=True)]
    if not (isinstance(sent, dict) and isinstance(validated, dict)):
        return sent
    filled = {name: with_defaults(value, validated.get(name)) for name, value in sent.items()}
    return filled | {name: value for name, value in validated.items() if name not in sent}


def with_made_defaults(arguments: Arguments, sent: JSON, keywords: JSON) -> JSON | None:
    """The defaults that factories made for this call, or None if no factory ran.

    The result is stored for `parse_completed`. It leaves out the arguments, which may be secret.
    """
    if not arguments.factories and all(type(each) in _PLAIN for each in keywords.values()):
        return None
    sent = arguments.repair(sent)
    made = [(path, value) for path, value, *_ in made_defaults(arguments.as_sent(keywords), sent)]
    made += [
        ((key,), keywords[name]) for name, key in arguments.factories.items() if key not in sent
    ]
    return {"made": [[path, canonical(each, reveal=True)] for path, each in made]} if made else None


def parse_completed(arguments: Arguments, sent: JSON, kept: JSON) -> JSON:
    """Parse `sent` with the stored defaults in `kept`.

    Each model's `model_fields_set` still holds only the fields that the caller sent.
    """
    sent = arguments.repair(sent)
    completed = from_json(to_json(sent))
    for (*way, key), value in kept["made"]:
        reduce(operator.getitem, way, completed)[key] = value
    keywords = arguments.parse(completed)
    for *_, owner, name in made_defaults(arguments.as_sent(keywords), sent):
        if isinstance(owner, BaseModel):
            owner.model_fields_set.discard(name)
    return keywords


def made_defaults(value: Any, sent: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any, str]]:
    """Yield the path, value, owning object and field name of each default that a factory made."""
    if isinstance(value, BaseModel) and type(value).__pydantic_root_model__:
        value = dict(value)["root"]
    if isinstance(sent, list) and isinstance(value, list | tuple):
        for index, (item, sent_item) in enumerate(zip(value, sent, strict=False)):
            yield from made_defaults(item, sent_item, (*path, index))
    elif isinstance(sent, dict) and isinstance(value, dict):
        for name, item in value.items():
            key = str(canonical(name))
            yield from made_defaults(item, sent.get(key), (*path, key))
    elif isinstance(sent, dict):
        for name, field in fields_of(type(value)).items():
            key = name if name in sent else input_name(name, field)
            if key in sent:
                yield from made_defaults(getattr(value, name), sent[key], (*path, key))
            elif makes_defaults(field.default_factory):
                yield (*path, key), getattr(value, name), value, name


def fields_of(kind: type) -> dict[str, FieldInfo]:
    if hasattr(kind, "__pydantic_fields__") or not dataclasses.is_dataclass(kind):
        return getattr(kind, "__pydantic_fields__", {})
    return {
        field.name: FieldInfo.from_annotated_attribute(
            Any,
            field.default if isinstance(field.default, FieldInfo) else field,
        )
        for field in dataclasses.fields(kind)
        if field.init
    }
