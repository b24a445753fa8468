"""JSON Schemas: generated from types, then made small and portable."""

import math
from typing import TYPE_CHECKING, Any, Literal

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, core_schema, to_json

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import REDACTED
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.docstrings import joined_descriptions
from mcptoolforge._signatures.subschemas import map_children

if TYPE_CHECKING:
    from jsonschema_rs import Validator

# A result may not satisfy these formats (a Python time may lack an offset), so output schemas leave
# them out.
_LOOSE_FORMATS = ("time", "duration", "uri", "email", "regex")
_NULL = {"type": "null"}
_SCALARS = ("string", "integer", "number", "boolean", "null")
_NEED_NO_CHANGE = {"type", "description", "format"}
_DEFS = "#/$defs/"
DECIMAL_PATTERN = r"^-?[0-9]+(\.[0-9]+)?$"
# Definitions that share definitions would grow exponentially if all were written in place.
_MOST_INLINED_NODES = 5_000


class _Methods(dict[Any, Any]):
    """A generator's method for each kind of core schema, looked up when it is first needed."""

    def __init__(self, generator: GenerateJsonSchema) -> None:
        self._generator = generator

    def __missing__(self, kind: str) -> Any:
        method = self[kind] = getattr(self._generator, f"{kind.replace('-', '_')}_schema")
        return method


class Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def build_schema_type_to_method(self) -> _Methods:
        # Looking up every method in advance takes longer than generating a small schema.
        return _Methods(self)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JSON, parent_key: str | None = None) -> JSON:
        return value

    def generate_inner(self, schema: Any) -> JSON:
        generated = super().generate_inner(schema)
        if self._is_output and generated.get("format") in _LOOSE_FORMATS:
            generated = _unformatted(generated)
        owner = schema.get("cls")
        described = self.resolve_ref_schema(generated) if self._is_defined(generated) else generated
        if owner and described.get("title") == owner.__name__:
            del described["title"]
        serializer = schema.get("serialization", {}).get("function")
        if getattr(serializer, "__name__", "") == "_serialize_secret":
            return {"type": "string"} if self._is_output else {**generated, "writeOnly": True}
        return generated

    def _is_defined(self, generated: JSON) -> bool:
        return self.json_to_defs_refs.get(generated.get("$ref", "")) in self.definitions

    @property
    def _is_output(self) -> bool:
        return self.mode == "serialization"

    def bytes_schema(self, schema: core_schema.BytesSchema) -> JSON:
        if self._is_output:
            encoding = {"utf8": "base64", "base64": "base64url", "hex": "base16"}
            return {"type": "string", "contentEncoding": encoding[self._config.ser_json_bytes]}
        return {key: item for key, item in super().bytes_schema(schema).items() if key != "format"}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JSON:
        # `date-time` promises an offset, and some hosts refuse a result that lacks one.
        if self._is_output and schema.get("tz_constraint") in (None, "naive"):
            return _unformatted(super().datetime_schema(schema))
        return super().datetime_schema(schema)

    def ser_schema(self, schema: Any) -> JSON | None:
        generated = super().ser_schema(schema)
        module = getattr(schema.get("function", TypeAdapter), "__module__", None) or ""
        # A user's serializer with no return type may give anything, whatever the field's type.
        return {} if generated is None and module.split(".")[0] != "pydantic" else generated

    def is_subclass_schema(self, schema: core_schema.IsSubclassSchema) -> JSON:
        return self.handle_invalid_for_json_schema(schema, "a class")

    def encode_default(self, dft: Any) -> Any:
        if _is_json_already(dft):
            return dft  # This skips the adapter that pydantic would build to encode the value.
        default = super().encode_default(dft)
        if to_json(default) != to_json(default, inf_nan_mode="null"):
            # This error makes pydantic leave the default out of the schema.
            raise PydanticSerializationError("JSON has no infinity")
        return default

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JSON:
        if self._is_output:
            return {"type": "string"}
        number = super().decimal_schema(schema)["anyOf"][0]
        return {"anyOf": [number, {"type": "string", "pattern": DECIMAL_PATTERN}]}

    def dict_schema(self, schema: core_schema.DictSchema) -> JSON:
        generated = super().dict_schema(schema)
        if schema.get("keys_schema", {}).get("type") == "int" and not self._is_output:
            generated["propertyNames"] = {"pattern": "^-?[0-9]+$"}
        return generated


def _is_json_already(value: Any) -> bool:
    if type(value) is str:
        return value.isascii()  # Other text may hold a lone surrogate.
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int)


def default_keyword(value: Any) -> JSON:
    """What a default adds to a parameter's schema. It is empty if JSON cannot hold the value."""
    if _is_json_already(value):
        return {"default": value}
    anything = core_schema.with_default_schema(core_schema.any_schema(), default=value)
    return Generator().default_schema(anything)


def _unformatted(schema: JSON) -> JSON:
    return {key: value for key, value in schema.items() if key != "format"}


def exact_schema(adapter: TypeAdapter[Any], mode: Literal["validation", "serialization"]) -> JSON:
    """The schema of a type, with its references and nulls."""
    return adapter.json_schema(mode=mode, schema_generator=Generator)


def portable(schema: JSON, *, is_input: bool) -> JSON:
    """`schema` in the form that every host takes. Definitions are read from its `$defs`."""
    definitions = schema.get("$defs", {})
    inlined: dict[str, JSON] = {}
    sizes: dict[str, int] = {}
    entered: list[str] = []
    kept: set[str] = set()
    size = 0

    def define(name: str) -> JSON:
        nonlocal size
        if name in entered:
            kept.add(name)
        elif name not in inlined:
            entered.append(name)
            before = size
            inlined[name] = rewrite(definitions[name])
            sizes[name], size = size - before, before
            entered.pop()
        if sizes.get(name, 0) > _MOST_INLINED_NODES:
            kept.add(name)
        elif name in inlined:
            size += sizes[name]
            return inlined[name]
        return {"$ref": _DEFS + name}

    def rewrite(node: JSON) -> JSON:
        nonlocal size
        size += 1
        if node.keys() <= _NEED_NO_CHANGE and node.get("type") in _SCALARS:
            return {"type": node["type"], **node}
        node = _simplified(map_children(node, rewrite), is_input)
        name = node.get("$ref", "").removeprefix(_DEFS)
        if name in definitions:
            del node["$ref"]
            node = _merged(define(name), node)
        return node

    root = rewrite({key: value for key, value in schema.items() if key != "$defs"})
    if root.get("$ref", "").removeprefix(_DEFS) in inlined:
        root = {**inlined[root.pop("$ref").removeprefix(_DEFS)], **root}
    return {**root, "$defs": {name: inlined[name] for name in sorted(kept)}} if kept else root


def _merged(inner: JSON, outer: JSON) -> JSON:
    """Merge a type's schema with its field's.

    The field's keywords win, but both descriptions stay.
    """
    merged = {**inner, **outer}
    if "description" in inner and "description" in outer:
        merged["description"] = joined_descriptions(outer["description"], inner["description"])
    return merged


def _simplified(node: JSON, is_input: bool) -> JSON:
    if isinstance(node.get("type"), list):
        kinds = node.pop("type")
        node["anyOf"] = [
            {"type": kind} | ({"items": {}} if kind == "array" else {}) for kind in kinds
        ]
    if tag := node.pop("discriminator", None):
        # The discriminator is dropped, since its mapping points into `$defs`. The tag becomes
        # required, since pydantic needs it even where it has a default.
        name = tag["propertyName"] if isinstance(tag, dict) else tag
        if "oneOf" in node:
            node["anyOf"] = [_requiring(branch, name) for branch in node.pop("oneOf")]
    if node.get("type") == "array" and "items" not in node:
        members = node.get("prefixItems", [])
        members = [member for index, member in enumerate(members) if member not in members[:index]]
        node["items"] = {"anyOf": members} if members[1:] else next(iter(members), {})
    if node.get("default") == REDACTED or not is_input:
        node.pop("default", None)
    if is_input and node.get("default", ...) is None:
        node = _without_null(node)
    return node


def _requiring(branch: JSON, name: str) -> JSON:
    required = branch.get("required", [])
    return branch if name in required else {**branch, "required": [*required, name]}


def _without_null(node: JSON) -> JSON:
    del node["default"]
    if None in node.get("enum", ()) and node["enum"][1:]:
        node["enum"] = [choice for choice in node["enum"] if choice is not None]
    if _NULL not in node.get("anyOf", ()):
        return node
    branches = [branch for branch in node.pop("anyOf") if branch != _NULL]
    return _merged(branches[0], node) if len(branches) == 1 else {"anyOf": branches, **node}


def compile_schema(schema: JSON, what: str, check_formats: bool | None = None) -> "Validator":
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, mask="the value", validate_formats=check_formats
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        reason = str(error).partition("\n")[0]
        if path := getattr(error, "instance_path", None):
            reason += f"; correct it at /{'/'.join(map(str, path))}"
        elif str(schema.get("$schema")) in reason:
            reason = "its $schema is an unknown dialect; use 2020-12, 2019-09 or draft 4, 6 or 7"
        else:
            reason += "; a $ref must point inside the schema, since nothing is fetched"
        raise UnservableError(f"{what} is not a usable JSON Schema: {reason}") from None
