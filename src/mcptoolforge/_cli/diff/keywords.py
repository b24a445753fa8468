"""Reads what a schema allows, ignoring its prose and following its references and unions."""

import json
from typing import Any

import jsonschema_rs

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.subschemas import MANY, NAMED, ONE, referred_to, subschemas

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_MOST_ALTERNATIVES = 1_000
_ALLOWS_ALL = frozenset(
    {"title", "description", "default", "examples", "example", "deprecated", "$comment"}
    | {"readOnly", "writeOnly", "$schema", "$defs", "definitions"}
)
# The keywords of a group are read together, so they cannot be gathered from two schemas.
_GROUPS = (
    {"properties", "additionalProperties", "patternProperties"},
    {"items", "prefixItems"},
    {"if", "then", "else"},
    {"contains", "minContains", "maxContains"},
)


class UnjudgedError(Exception):
    """Says what changed, and why its effect is not known."""


def is_plain(root: JSON) -> bool:
    """Whether a schema is valid in MCP's dialect, and each reference is a path from its root."""
    for node in subschemas(root):
        if node.keys() & {"$id", "$dynamicRef"} or node.get("$schema", _DIALECT) != _DIALECT:
            return False
        if "$ref" in node and referred_to(node["$ref"], root) is None:
            return False
    try:
        jsonschema_rs.Draft202012Validator(root, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
    return True


def constraints(node: Any) -> JSON:
    """A copy of any schema but `false`, with only the keywords that limit a value."""
    return {} if node is True else {k: v for k, v in node.items() if k not in _ALLOWS_ALL}


def is_same(left: Any, right: Any, left_root: JSON, right_root: JSON) -> bool:
    """Whether two schemas differ only in prose and in the names of their definitions."""
    waiting, seen = [(left, right)], set()
    while waiting:
        left, right = waiting.pop()
        if (id(left), id(right)) in seen or (left is False and right is False):
            continue
        seen.add((id(left), id(right)))
        if left is False or right is False:
            return False
        left, right = constraints(left), constraints(right)
        if left.keys() != right.keys():
            return False
        for key, one in left.items():
            other = right[key]
            if key == "$ref":
                waiting.append((referred_to(one, left_root), referred_to(other, right_root)))
            elif key in ONE:
                waiting.append((one, other))
            elif key in MANY and len(one) == len(other):
                waiting += zip(one, other, strict=True)
            elif key in NAMED and one.keys() == other.keys():
                waiting += [(one[name], other[name]) for name in one]
            elif canonical(one) != canonical(other):
                return False
    return True


def canonical(value: Any) -> str:
    """A value as text that can be compared, since to Python `True` equals `1`."""
    return json.dumps(value, sort_keys=True)


def alternatives(node: Any, root: JSON) -> list[JSON]:
    """Schemas with no reference or union at the top, which together allow all that `node` does."""
    if node is False:
        return []
    own = constraints(node)
    # Each demand is a list of choices, and one choice from each demand must hold.
    demands = [[part] for part in own.pop("allOf", ())]
    demands += [own.pop(key) for key in ("anyOf", "oneOf") if key in own]
    demands += [[referred_to(own.pop("$ref"), root)]] if "$ref" in own else []
    found = [own]
    for choices in demands:
        branches = [branch for choice in choices for branch in alternatives(choice, root)]
        if len(found) * len(branches) > _MOST_ALTERNATIVES:
            raise UnjudgedError("changed, and has too many alternatives to compare")
        found = [_both(one, branch) for one in found for branch in branches]
    return found


def _both(one: JSON, other: JSON) -> JSON:
    """Merge two schemas.

    If both have a keyword, one is dropped. The result then allows more, so no breaking change is
    missed.
    """
    if any(one.keys() & group and other.keys() & group for group in _GROUPS):
        raise UnjudgedError("changed, and is put together from overlapping parts")
    required = [*one.get("required", ()), *other.get("required", ())]
    return other | one | ({"required": list(dict.fromkeys(required))} if required else {})
