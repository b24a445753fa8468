"""A resource's contents, as the classes of FastMCP and the official SDK hold them."""

from dataclasses import replace
from typing import Any

from mcptoolforge._protocol.content import (
    EmbeddedResource,
    from_contents,
    is_from_other_framework,
    wire_form,
)

_WHOLE_READS = {"ReadResourceResult", "ResourceResult"}
_WIRE_PARTS = {"TextResourceContents", "BlobResourceContents", "EmbeddedResource"}
# These have `content` and `mime_type`, and no URI.
_PLAIN_PARTS = {"ReadResourceContents", "ResourceContent"}


def _names(kind: Any) -> set[str]:
    if not (isinstance(kind, type) and is_from_other_framework(kind)):
        return set()
    return {base.__name__ for base in kind.__mro__}


def is_foreign_contents(kind: Any) -> bool:
    return bool(_names(kind) & (_WHOLE_READS | _WIRE_PARTS | _PLAIN_PARTS))


def foreign_parts(value: Any) -> list[EmbeddedResource] | None:
    """The parts in another framework's result, or None for any other value.

    A part with an empty URI takes the URI that was requested.
    """
    if _names(type(value)) & _WHOLE_READS:
        return [_part(each) for each in value.contents]
    if is_foreign_contents(type(value)):
        return [replace(_part(value), uri="")]
    is_list = isinstance(value, list | tuple) and len(value) > 0
    if is_list and all(is_foreign_contents(type(each)) for each in value):
        return [_part(each) for each in value]
    return None


def _part(value: Any) -> EmbeddedResource:
    if _names(type(value)) & _PLAIN_PARTS:
        return EmbeddedResource("", value.content, value.mime_type)
    wire = wire_form(value)
    return from_contents(wire.get("resource", wire))
