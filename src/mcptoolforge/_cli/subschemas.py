"""Every schema inside a JSON Schema, with the path by which a person would find it."""

from collections.abc import Iterator
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON

# The keywords that hold a schema, a list of schemas, or schemas by name.
ONE = frozenset(
    {"items", "contains", "additionalProperties", "propertyNames", "contentSchema"}
    | {"not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
)
MANY = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
NAMED = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})

_STEPS = {"items": "[]", "prefixItems": "[]", "additionalProperties": ".*"}


def subschemas(root: JSON) -> Iterator[tuple[str, JSON]]:
    """In the order written, with paths such as `lines[].price`. References are not followed."""
    waiting: list[tuple[str, Any]] = [("", root)]
    while waiting:
        path, node = waiting.pop()
        if not isinstance(node, dict):
            continue
        yield path.removeprefix("."), node
        for key, value in reversed(node.items()):
            if key in NAMED and isinstance(value, dict):
                waiting += [(f"{path}.{name}", child) for name, child in reversed(value.items())]
            elif key in ONE or key in MANY:
                children = value if isinstance(value, list) else [value]
                waiting += [(path + _STEPS.get(key, ""), child) for child in reversed(children)]
