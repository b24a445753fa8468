"""Defaults that a factory made, such as a new id, held still from one round to the next."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical, input_name
from mcptoolforge._signatures.arguments import Arguments, makes_defaults


def with_made_defaults(arguments: Arguments, sent: JSON, keywords: JSON) -> JSON | None:
    """`sent` with each made default written in, or None if no factory ran."""
    completed: JSON = from_json(to_json(arguments.repair(sent)))
    made = list(_made(arguments.as_sent(keywords), completed))
    made += [
        (completed, sent_name, keywords[name], None, name)
        for name, sent_name in arguments.factories.items()
        if sent_name not in completed
    ]
    for holder, key, value, _, _ in made:
        holder[key] = canonical(value, reveal=True)
    return completed if made else None


def parse_completed(arguments: Arguments, sent: JSON, completed: JSON) -> JSON:
    """Keywords from `completed`, in which `model_fields_set` still holds only what was sent."""
    keywords = arguments.parse(completed)
    for *_, owner, name in _made(arguments.as_sent(keywords), arguments.repair(sent)):
        if isinstance(owner, BaseModel):
            owner.model_fields_set.discard(name)
    return keywords


def _made(value: Any, sent: Any) -> Iterator[tuple[JSON, str, Any, Any, str]]:
    """For each made default: the sent object that lacks it, its key, value, owner and name."""
    if isinstance(value, BaseModel) and type(value).__pydantic_root_model__:
        value = dict(value)["root"]
    if isinstance(sent, list) and isinstance(value, list | tuple):
        for item, sent_item in zip(value, sent, strict=False):
            yield from _made(item, sent_item)
    elif isinstance(sent, dict) and isinstance(value, dict):
        for key, item in value.items():
            yield from _made(item, sent.get(str(canonical(key))))
    elif isinstance(sent, dict):
        for name, field in _fields(type(value)).items():
            key = name if name in sent else input_name(name, field)
            if key in sent:
                yield from _made(getattr(value, name), sent[key])
            elif makes_defaults(field.default_factory):
                yield sent, key, getattr(value, name), value, name


def _fields(kind: type) -> dict[str, FieldInfo]:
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
