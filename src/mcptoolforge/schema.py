"""JSON Schemas of types and functions, from the compiler that describes tools."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, TypeAdapter

from mcptoolforge._calls.functions import Function
from mcptoolforge._signatures.arguments import require_json_form
from mcptoolforge._signatures.callables import UnservableError, name_of
from mcptoolforge._signatures.schemas import exact_schema, portable
from mcptoolforge._signatures.subschemas import map_children
from mcptoolforge.errors import ConfigurationError

__all__ = ["generate_json_schema", "python_type_to_json_schema"]


def python_type_to_json_schema(tp: Any) -> dict[str, Any]:
    """The schema of a type. A pydantic model gives its own `model_json_schema()`."""
    try:
        require_json_form(tp, "it")
    except UnservableError as error:
        raise ConfigurationError(f"There is no schema for {tp!r}: {error}") from None
    if isinstance(tp, type) and issubclass(tp, BaseModel):
        return tp.model_json_schema()
    return _plain(exact_schema(TypeAdapter(tp), "validation"))


def generate_json_schema(func: Callable[..., Any]) -> dict[str, Any]:
    """The schema of a function's parameters, with their descriptions and without defaults."""
    try:
        arguments = Function(func).own_arguments()
    except UnservableError as error:
        raise ConfigurationError(f"There is no schema for '{name_of(func)}': {error}") from None
    schema = _plain(arguments._exact)
    for name, served in arguments.schema["properties"].items():
        if "description" in served:
            schema["properties"][name]["description"] = served["description"]
    keys = ("type", "properties", "required", "$defs")
    return {key: schema[key] for key in keys if key in schema}


def _plain(exact: dict[str, Any]) -> dict[str, Any]:
    """The schema with definitions inlined, defaults removed, and `X | None` as a list of types."""
    return _with_type_lists(portable(exact, is_input=False))


def _with_type_lists(node: dict[str, Any]) -> dict[str, Any]:
    node = map_children(node, _with_type_lists)
    match node.get("anyOf"):
        # An `enum` or `const` would refuse null whatever `type` says, so such a schema keeps
        # `anyOf`.
        case [{"type": kind} as branch, {"type": "null"}] if not {"enum", "const"} & branch.keys():
            del node["anyOf"]
            return {**branch, **node, "type": [kind, "null"]}
    return node
