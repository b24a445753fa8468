"""From what a tool returned to a result that agrees with its output schema."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, LiteralString, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, SchemaValidator, from_json, to_json

from mcptoolforge._protocol.content import (
    ToolResult,
    as_tool_result,
    from_block,
    is_content_type,
    is_result_type,
    text_block,
    to_blocks,
)
from mcptoolforge._protocol.jsonrpc import JSON, encode
from mcptoolforge._protocol.library_values import as_builtin, converter_for
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import clipped, encodes_itself, sendable
from mcptoolforge._signatures.arguments import require_json_form
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.hints import awaited, respelled
from mcptoolforge._signatures.known_types import TYPE_ERRORS, known_output
from mcptoolforge._signatures.problems import spelled
from mcptoolforge._signatures.repairs import JSON_TYPES, Path, Place
from mcptoolforge._signatures.schemas import compile_schema, exact_schema, portable
from mcptoolforge._signatures.shapes import shape_validator

if TYPE_CHECKING:
    from jsonschema_rs import Validator

# Marks of a schema whose values may hold bytes: binary fields, and anything untyped.
_MAY_HOLD_BYTES = rb'"contentEncoding"|":\{\}|[\[,]\{\}|"additionalProperties":true|":\{"desc'
OF_THE_ROOT = ("$schema", "$defs", "definitions")
_PREVIEW = 500


class UnsendableError(Exception):
    """Why a value cannot go out as a result."""


class UnreadableValueError(Exception):
    """The user's code raised while the part of a value at this path was read."""


class Results:
    """One tool's output schema, and the encoder that checks results against that schema."""

    def __init__(self, declared: Any) -> None:
        declared = awaited(declared)
        self._adapter: TypeAdapter[Any] | None = None
        self._bare: JSON | None = None
        # A result must be an object, so any other value is wrapped in an object under this key.
        self._key: str | None = None
        self._needs_walk = True
        # Values of this type cannot contradict the schema.
        self._trusted = declared if declared in (int, bool) else None
        self.schema: JSON | None = None
        if isinstance(declared, dict):
            self._bare = declared
            self._validator = compile_schema(declared, "output_schema")
        elif _has_schema(declared):
            self._read_type(declared)
        if self._bare is not None:
            self.schema = self._with_object_root(self._bare)

    def _read_type(self, declared: Any) -> None:
        if known := known_output(declared):
            self._adapter, exact, bare = known.adapter, known.exact, from_json(known.portable)
        else:
            self._adapter, schema = _generated(declared)
            exact, bare = to_json(schema), portable(schema, is_input=False)
        self._bare = bare if bare.keys() - {"description", "title"} else None
        may_hold_bytes = re.search(_MAY_HOLD_BYTES, exact)
        self._needs_walk = bool(may_hold_bytes) and not encodes_itself(respelled(declared))

    def _with_object_root(self, bare: JSON) -> JSON:
        types = Place([bare], bare).types
        if types == {"object"} or (not types and self._adapter is None):
            return {"type": "object", **bare}
        self._key = "items" if types - {"null"} == {"array"} else "value"
        if self._adapter is None and re.search(
            rb'"\$ref":"#(?!/\$defs/|/definitions/|\w)', to_json(bare)
        ):
            raise UnservableError(
                "output_schema is wrapped in an object, where a $ref to its root would point "
                "elsewhere; move what it refers to under $defs"
            )
        inner = {key: value for key, value in bare.items() if key not in OF_THE_ROOT}
        if self._key == "items" and "anyOf" in inner:
            lists = [branch for branch in inner.pop("anyOf") if branch.get("type") != "null"]
            inner |= lists[0] if len(lists) == 1 else {"anyOf": lists}
        root = {"type": "object", "properties": {self._key: inner}, "required": [self._key]}
        return root | {key: bare[key] for key in OF_THE_ROOT if key in bare}

    @cached_property
    def _validator(self) -> "Validator":
        return compile_schema(self._bare or {}, "the return type", check_formats=True)

    def outcome(self, value: Any, limit: int | None) -> Outcome:
        kind = type(value)
        if kind is self._trusted:
            data = to_json(value)
            outcome = Outcome({"content": [text_block(data.decode())]}, b'{"value":%b}' % data)
            if limit is None or len(data) + len('{"value":}') <= limit:
                return outcome
        elif kind is str and self.schema is None:
            outcome = Outcome({"content": [text_block(value)]})
        else:
            try:
                outcome = self._encode(value)
            except (ValueError, TypeError, RecursionError) as error:
                raise UnsendableError(_why_unsendable(value)) from error
        if limit is not None:
            self._check_size(outcome, limit)
        return outcome

    def restored(self, result: JSON) -> Any:
        """Rebuild the returned value from a stored result, as closely as its JSON allows."""
        data = result.get("structuredContent")
        if data is None:
            parts = [from_block(block) for block in result["content"]]
            return parts[0] if len(parts) == 1 else parts
        if self.schema is None and len(data) == 1 and data.keys() <= {"items", "value"}:
            [data] = data.values()
        data = data[self._key] if self._key else data
        with contextlib.suppress(ValidationError):
            return self._adapter.validate_json(to_json(data)) if self._adapter else data
        return data

    def _encode(self, value: Any) -> Outcome:
        if is_result_type(type(value)):
            return self._encode_whole(as_tool_result(value))
        if isinstance(value, Iterator):
            value = list(value)
        elif convert := converter_for(type(value)):
            value = convert(value)
        if self.schema is None and _is_content(value):
            return Outcome({"content": to_blocks(value)})
        if value is None and self._key == "items":
            value = []
        data = self._dump(value)
        # A pydantic model may write these, but JSON lacks them.
        if b"NaN" in data or b"Infinity" in data:
            data = to_json(from_json(data), inf_nan_mode="null")
        key = self._key
        if self.schema is None:
            key = {b"{": None, b"[": "items"}.get(data[:1], "value")
        elif not self._has_its_shape(data):
            self._check(from_json(data, allow_inf_nan=False))
        text = from_json(data) if isinstance(value, str) and data[:1] == b'"' else data.decode()
        structured = b'{"%b":%b}' % (key.encode(), data) if key else data
        return Outcome({"content": [text_block(text)]}, structured)

    def _dump(self, value: Any) -> bytes:
        if self._adapter is None:
            return to_json(sendable(value), inf_nan_mode="null")
        dump = self._adapter.serializer.to_json
        try:
            if not _is_row(value[0] if type(value) is list and value else value):
                ready = sendable(value) if self._needs_walk else value
                return dump(ready, by_alias=True, warnings="error")
        except ValueError:
            for path in _iterators(value):  # The failed attempt may have used up an iterator.
                raise UnsendableError(f"{_result_path(path)} is an iterator; use a list") from None
        return dump(sendable(_fitted(value, self._adapter)), by_alias=True, warnings=False)

    @cached_property
    def _shape(self) -> SchemaValidator | None:
        return shape_validator(self._bare or {})

    def _has_its_shape(self, data: bytes) -> bool:
        if self._shape is None:
            return False
        try:
            self._shape.validate_json(data)
        except ValidationError:
            return False
        return True

    def _check(self, data: Any) -> None:
        if not self._validator.is_valid(data):
            error = next(self._validator.iter_errors(data))
            hint = " (it is None, NaN or infinity)" if error.instance is None else ""
            raise UnsendableError(
                f"{_result_path(error.instance_path)} does not fit the output schema: "
                f"{clipped(error.message, 300)}{hint}"
            )

    def _encode_whole(self, result: ToolResult) -> Outcome:
        fields: JSON = {"content": [] if result.content is None else to_blocks(result.content)}
        structured = None
        if result.structured_content is not None:
            structured = encode(sendable(result.structured_content))
            if not fields["content"]:
                fields["content"] = [text_block(structured.decode())]
            if not structured.startswith(b"{"):
                key = b"items" if structured.startswith(b"[") else b"value"
                structured = b'{"%b":%b}' % (key, structured)
        if result.is_error:
            fields["isError"] = True
        elif self.schema is not None:
            data = from_json(structured or b"null", allow_inf_nan=False)
            if structured is None or (self._key and self._key not in data):
                raise UnsendableError("its ToolResult lacks what the output schema promises")
            self._check(data[self._key] if self._key else data)
        if result.meta:
            fields["_meta"] = dict(result.meta)
        return Outcome(from_json(encode(fields)), structured)

    def _check_size(self, outcome: Outcome, limit: int) -> None:
        text_size = 0
        preview = ""
        for block in outcome.fields["content"]:
            text = block.get("resource", block).get("text", "")
            text_size += len(text) if text.isascii() else len(text.encode(errors="replace"))
            preview = preview or text
        # The text and the structured content are two forms of the same data.
        size = max(text_size, len(outcome.structured or b""))
        if size > limit:
            raise UnsendableError(
                f"it is {size:,} bytes, over the limit of {limit:,} (max_result_bytes). Narrow the "
                f"request, with a filter or a smaller page. It begins: {clipped(preview, _PREVIEW)}"
            )


def _generated(declared: Any) -> tuple[TypeAdapter[Any], JSON]:
    try:
        declared = respelled(declared)
        adapter = TypeAdapter(declared)
        return adapter, exact_schema(adapter, "serialization")
    except TYPE_ERRORS:
        require_json_form(declared, "the return type", is_input=False)
        raise


def _fitted(value: Any, adapter: TypeAdapter[Any]) -> Any:
    """Convert a dict or a database row to the declared model, dropping undeclared fields."""
    value = as_builtin(value)
    try:
        return adapter.validate_python(value, from_attributes=True, by_name=True)
    except ValidationError as failure:
        error = _first_error(failure)
    if error["type"] == "string_unicode":
        return adapter.validate_python(sendable(value), by_name=True)
    try:
        # pandas writes NaN for a missing string or integer too.
        value = as_builtin(value, nan_is_missing=True)
        return adapter.validate_python(value, from_attributes=True, by_name=True)
    except ValidationError as failure:
        error = _first_error(failure)
    hint = " (it is None or NaN)" if error["input"] is None else ""
    raise UnsendableError(
        f"{_result_path(error['loc'])} does not fit the return type: {error['msg']}{hint}"
    )


def _first_error(failure: ValidationError) -> ErrorDetails:
    error = failure.errors(include_url=False)[0]
    if error["type"] in ("get_attribute_error", "iteration_error", "mapping_type"):
        # The error's message quotes an exception of the user's code, which only the log may show.
        raise UnreadableValueError(_result_path(error["loc"])) from failure
    return error


def _has_schema(declared: Any) -> bool:
    bare = get_args(declared)[0] if get_origin(declared) is Annotated else declared
    is_union = get_origin(bare) in (Union, UnionType)
    if bare in (Any, object, str, LiteralString) or (is_union and Any in get_args(bare)):
        return False
    return not _mentions_schemaless(declared)


def _mentions_schemaless(declared: Any) -> bool:
    """Whether the type includes content, an array or a table, which have no output schema.

    Content is not structured data, and the type of an array or a table does not say what is in it.
    """
    if is_content_type(declared) or is_result_type(declared):
        return True
    kind = get_origin(declared) or declared
    if kind is Annotated and any(map(encodes_itself, get_args(declared)[1:])):
        return False
    if isinstance(kind, type) and converter_for(kind):
        return not hasattr(kind, "__get_pydantic_core_schema__")
    return any(map(_mentions_schemaless, get_args(declared)))


def _is_content(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_content_type, set(map(type, value))))
    return isinstance(value, str) or is_content_type(type(value))


def _is_row(value: Any) -> bool:
    """Whether this is a plain object, such as a database row.

    Such an object is validated first, since pydantic would write its `__dict__` and miss its
    properties.
    """
    is_known = isinstance(value, BaseModel | Mapping) or hasattr(value, "__dataclass_fields__")
    return hasattr(value, "__dict__") and not is_known


def _result_path(steps: Any) -> str:
    return f"'{spelled(['result', *steps])}'"


def _why_unsendable(value: Any) -> str:
    """Name the part that has no JSON form, by its path and type. Its `repr` may hold secrets."""
    path: list[str | int] = []
    seen: set[int] = set()
    while len(path) < 100 and id(value) not in seen:
        seen.add(id(value))
        for key, item in _parts(value):
            try:
                encode(item)
            except (ValueError, TypeError, RecursionError):
                path.append(key)
                value = item
                break
        else:
            if type(value) in JSON_TYPES or isinstance(value, BaseModel):
                return f"{_result_path(path)} could not be written as JSON"
            reason = f"{_result_path(path)} has the type {type(value).__name__}, with no JSON form"
            if is_content_type(type(value)):
                reason += f"; return it alone or in a list[str | {type(value).__name__}]"
            elif hasattr(value, "__dict__"):
                reason += "; return a dict, or declare a model with the fields to send"
            return reason
    return f"{_result_path(path[:5])} refers to itself, or is nested too deeply"


def _iterators(value: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(value, Iterator):
        yield path
    for key, item in _parts(value) if type(value) in (dict, list, tuple) else ():
        yield from _iterators(item, (*path, key))


def _parts(value: Any) -> Iterator[tuple[str | int, Any]]:
    if isinstance(value, Mapping):
        yield from ((str(key), item) for key, item in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from enumerate(value)
    elif isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
        yield from getattr(value, "__dict__", {}).items()
