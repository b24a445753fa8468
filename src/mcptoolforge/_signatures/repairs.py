"""Walks a value together with its schema, to repair the value or to find wrong types in it."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic_core import from_json, to_json

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.subschemas import alternatives

JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    Decimal: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
# Above this size, a float cannot hold every integer, so the intended integer is unknown.
_EXACT_FLOATS = 2**53

Path = tuple[str | int, ...]


class Place:
    """All that a schema says about one position in a value."""

    def __init__(self, schemas: list[Any], root: JSON, family: "_Family | None" = None) -> None:
        self._root = root
        # Places with the same schemas are shared, or a recursive schema would make one for each
        # path that a caller ever sent.
        self._family = {} if family is None else family
        self.nodes = [node for schema in schemas for node in alternatives(schema, root)]
        self._children: dict[str | int | None, Place] = {}
        self.declared = {name for node in self.nodes for name in node.get("properties", ())}
        self._tuple_length = max(
            (len(node.get("prefixItems", ())) for node in self.nodes), default=0
        )
        self.types = {kind for node in self.nodes for kind in _types(node)}
        if "number" in self.types:
            self.types.add("integer")
        self.is_secret = any(
            node.get("writeOnly") or node.get("format") == "password" for node in self.nodes
        )
        if any(not node.keys() - {"description", "default"} for node in self.nodes):
            self.types.clear()

    def takes(self, value: Any) -> bool:
        return not self.types or JSON_TYPES.get(type(value)) in self.types

    def child(self, key: str | int) -> "Place":
        """The place of an item.

        The cache is keyed only by names that the schema declares, so a caller cannot make it grow.
        """
        is_index = isinstance(key, int)
        name = min(key, self._tuple_length) if isinstance(key, int) else key
        slot = name if is_index or name in self.declared else None
        if slot not in self._children:
            found = (child_schema(node, name) for node in self.nodes)
            schemas = {id(schema): schema for schema in found if schema is not None}
            identity = tuple(schemas)
            if identity not in self._family:
                self._family[identity] = Place([*schemas.values()], self._root, self._family)
            self._children[slot] = self._family[identity]
        return self._children[slot]

    def is_optional(self, name: str) -> bool:
        required = any(name in node.get("required", ()) for node in self.nodes)
        return name in self.declared and not required

    @property
    def choices(self) -> list[Any]:
        return [choice for node in self.nodes for choice in _choices(node)]


_Family = dict[tuple[int, ...], Place]


def _choices(node: JSON) -> list[Any]:
    return list(node.get("enum", [node["const"]] if "const" in node else []))


def _types(node: JSON) -> list[str]:
    declared = node.get("type") or [JSON_TYPES[type(choice)] for choice in _choices(node)]
    return [declared] if isinstance(declared, str) else list(declared)


def child_schema(node: JSON, key: str | int) -> Any:
    if isinstance(key, str):
        found = node.get("properties", {}).get(key, node.get("additionalProperties"))
    else:
        members = node.get("prefixItems", ())
        found = members[key] if key < len(members) else node.get("items")
    return found if isinstance(found, dict) else None


def repaired(value: Any, place: Place) -> Any:
    """`value` with the known mistakes of hosts corrected, wherever that loses no information."""
    if not place.takes(value):
        candidate = parsed_if_json(value) if isinstance(value, str) else value
        whole = type(candidate) is float and candidate.is_integer()
        if whole and abs(candidate) < _EXACT_FLOATS and not place.takes(candidate):
            candidate = int(candidate)
        if place.takes(candidate):
            value = candidate
    if not place.nodes:
        return value
    if type(value) is list:
        return [repaired(item, place.child(index)) for index, item in enumerate(value)]
    if type(value) is dict:
        return {
            name: repaired(item, place.child(name))
            for name, item in value.items()
            if item is not None or place.child(name).takes(None) or not place.is_optional(name)
        }
    return value


def parsed_if_json(text: str) -> Any:
    try:
        parsed = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return text
    return text if type(parsed) is float and math.isinf(parsed) else parsed


def has_secrets(schema: JSON) -> bool:
    return bool(re.search(b'"writeOnly":true|"format":"password"', to_json(schema)))


def stray_booleans(value: Any, place: Place, path: Path = ()) -> Iterator[Path]:
    """The paths of booleans that the schema does not allow.

    Even in strict mode, pydantic accepts `true` for the choice 1.
    """
    if type(value) is bool:
        if not place.takes(value):
            yield path
    elif place.nodes and type(value) in (list, dict):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from stray_booleans(item, place.child(key), (*path, key))


def mistyped(value: Any, place: Place, path: Path = ()) -> Iterator[Path]:
    """Where a value has a JSON type that no schema for its place takes."""
    if not place.takes(value):
        yield path
    elif place.nodes and type(value) in (list, dict):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from mistyped(item, place.child(key), (*path, key))
