"""The schemas inside a JSON Schema: which keywords hold them, and how to visit them."""

from collections.abc import Callable, Iterator
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.pointers import pointed_at

# The keywords that hold a schema, a list of schemas, or schemas by name.
ONE = frozenset(
    {"items", "contains", "additionalProperties", "propertyNames", "contentSchema"}
    | {"not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
)
MANY = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
NAMED = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
# A definition says nothing of the value, except where a reference points at it.
_APPLIED_BY_NAME = NAMED - {"$defs", "definitions"}

_STEPS = {"items": "[]", "prefixItems": "[]", "additionalProperties": ".*"}


def subschemas(root: JSON) -> Iterator[JSON]:
    """`root` and every schema that is written inside it. References are not followed."""
    return (node for _, node in subschemas_by_path(root))


def subschemas_by_path(root: JSON) -> Iterator[tuple[str, JSON]]:
    """Each subschema in the order written, with a readable path such as `lines[].price`."""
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


def children(node: JSON) -> list[JSON]:
    """The schemas directly inside `node`, apart from its definitions."""
    found: list[Any] = []
    for key, value in node.items():
        if key in ONE:
            found.append(value)
        elif key in MANY and isinstance(value, list):
            found += value
        elif key in _APPLIED_BY_NAME and isinstance(value, dict):
            found += value.values()
    return [child for child in found if isinstance(child, dict)]


def map_children(node: JSON, change: Callable[[JSON], JSON]) -> JSON:
    """A copy of `node`, with `change` applied to each of its `children`."""

    def changed(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    copied = {"type": node["type"], **node} if "type" in node else dict(node)
    for key, value in node.items():
        if key in ONE:
            copied[key] = changed(value)
        elif key in MANY and isinstance(value, list):
            copied[key] = [changed(child) for child in value]
        elif key in _APPLIED_BY_NAME and isinstance(value, dict):
            copied[key] = {name: changed(child) for name, child in value.items()}
    return copied


def referred_to(reference: object, root: JSON) -> Any:
    """The schema in `root` that a `$ref` points at, or None."""
    address, mark, pointer = str(reference).partition("#")
    if address or not mark:
        return None
    try:
        found = pointed_at(pointer, root)
    except LookupError:
        return None
    return found if isinstance(found, dict | bool) else None


def alternatives(schema: Any, root: JSON) -> Iterator[JSON]:
    """`schema` and every schema that it defers to, through references and combinations."""
    waiting, seen = [schema], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            for key in ("anyOf", "oneOf", "allOf"):
                waiting += node.get(key, ())
            if "$ref" in node:
                waiting.append(referred_to(node["$ref"], root))
