"""Python values made fit for JSON, and text made fit for one line."""

import base64
import copy
import dataclasses
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any, get_args

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from mcptoolforge._protocol.hidden_characters import spelled_out
from mcptoolforge._protocol.library_values import converter_for

REDACTED = "**********"
_SECRETS = (Secret, SecretStr, SecretBytes)
_ATOMS = frozenset({int, float, bool, type(None)})
_SURROGATE = "[\ud800-\udfff]"
_AS_TEXT = (None, "utf8")


def sendable(value: Any, encode_bytes: bool = True, convert: bool = True) -> Any:
    """`value` with bytes as standard base64, and lone surrogates as U+FFFD.

    The values are converted before pydantic sees them, since pydantic has only URL-safe base64, and
    each model chooses its own encoding. With `convert`, values of data libraries become built-in.
    """
    kind = type(value)
    if kind in _ATOMS:
        return value
    if isinstance(value, str):
        is_whole = value.isascii() or not re.search(_SURROGATE, value)
        return value if is_whole else re.sub(_SURROGATE, "\ufffd", value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(bytes(value)) if encode_bytes else value
    inner: Callable[[Any], Any] = sendable
    if not (encode_bytes and convert):
        inner = partial(sendable, encode_bytes=encode_bytes, convert=convert)
    if isinstance(value, Mapping):
        return {inner(key): inner(item) for key, item in value.items()}
    if kind in (list, tuple, set, frozenset, deque):
        return kind(map(inner, value))
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(inner, value))
    if isinstance(value, BaseModel):
        as_text = kind.model_config.get("ser_json_bytes") in _AS_TEXT
        changed = _changes(kind, dict(value), as_text, convert)
        return value.model_copy(update=changed) if changed else value
    if isinstance(value, list | Iterator | MappingView | range):
        return list(map(inner, value))  # type: ignore[arg-type]
    if isinstance(value, PurePath):
        return value if (text := sendable(str(value))) == str(value) else kind(text)
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        value = copy.copy(value)
        for name, item in _changes(kind, fields, encode_bytes, convert).items():
            object.__setattr__(value, name, item)
        return value
    converter = converter_for(kind) if convert else None
    return inner(converter(value)) if converter else value


def _changes(
    owner: type, fields: dict[str, Any], encode_bytes: bool, convert: bool
) -> dict[str, Any]:
    own = _with_own_encoding(owner)
    convert = convert and not _has_own_serializer(owner)
    changed = {}
    for name, item in fields.items():
        is_ours = name not in own
        new = sendable(item, encode_bytes and is_ours, convert and is_ours)
        if new is not item:
            changed[name] = new
    return changed


@lru_cache(1024)
def _has_own_serializer(owner: type) -> bool:
    """Whether a serializer of the author's may get any field, so that none may be converted."""
    decorators = getattr(owner, "__pydantic_decorators__", None)
    if decorators is None:
        return False
    if decorators.model_serializers or getattr(owner, "model_config", {}).get("json_encoders"):
        return True
    return any("*" in each.info.fields for each in decorators.field_serializers.values())


@lru_cache(1024)
def _with_own_encoding(owner: type) -> frozenset[str]:
    """The fields that have the author's own serializer, which must get their values unconverted."""
    fields = getattr(owner, "__pydantic_fields__", {})
    decorators = getattr(owner, "__pydantic_decorators__", None)
    serializers = decorators.field_serializers.values() if decorators else ()
    named = {name for serializer in serializers for name in serializer.info.fields}
    return frozenset(
        name
        for name, field in fields.items()
        if name in named or any(map(encodes_itself, [field.annotation, *field.metadata]))
    )


def encodes_itself(annotation: Any) -> bool:
    """Whether this is `Base64Bytes` or its like, which must not be encoded twice."""
    is_encoder = hasattr(annotation, "encoder") or hasattr(annotation, "when_used")
    return is_encoder or any(map(encodes_itself, get_args(annotation)))


def canonical(value: Any, *, reveal: bool = False, mask: Callable[[Any], Any] | None = None) -> Any:
    """`value` as JSON data that is the same in every process.

    A secret such as a `SecretStr` becomes asterisks, unless it is revealed or passed to `mask`.
    """
    kind = type(value)
    if value is None or kind is int or kind is bool or (kind is str and value.isascii()):
        return value
    if kind is dict:
        return {
            str(canonical(key, reveal=reveal, mask=mask)): canonical(item, reveal=reveal, mask=mask)
            for key, item in value.items()
        }
    if isinstance(value, _SECRETS):
        if not (reveal or mask):
            return REDACTED
        revealed = canonical(value.get_secret_value(), reveal=True)
        return mask(revealed) if mask else revealed
    inner = partial(canonical, reveal=reveal, mask=mask)
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        if type(value).__pydantic_root_model__:
            return inner(dict(value)["root"])
        # An extra field may have the same name as a declared field, and must not replace it.
        declared = {input_name(n, fields[n]): v for n, v in vars(value).items() if n in fields}
        extras = {n: v for n, v in (value.model_extra or {}).items() if n not in declared}
        value = declared | extras
    elif dataclasses.is_dataclass(type(value)):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(inner(key)): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque | set | frozenset):
        items = list(map(inner, value))
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    return to_jsonable_python(sendable(value), fallback=lambda item: f"<{type(item).__name__}>")


def input_name(name: str, field: Any) -> str:
    """The key under which a caller sends a pydantic field."""
    alias = getattr(field, "validation_alias", None)
    choices = getattr(alias, "choices", [alias])
    return next((choice for choice in choices if isinstance(choice, str)), name)


def one_line(text: str, keep: str = "") -> str:
    """`text` with line breaks, and whatever else could disguise it, spelled out as escapes."""
    return spelled_out(text, _escape, keep)


def _escape(character: str) -> str:
    return ascii(character)[1:-1]


def clipped(text: str, length: int = 80) -> str:
    return text if len(text) <= length else text[:length] + "…"


def moment(seconds: float) -> str:
    """A time in the form that is shown to people and models."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))
