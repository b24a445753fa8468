"""Fills in defaults and finds undeclared names in JSON arguments, without validating them."""

import copy
from collections.abc import Iterator
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.repairs import Place, child_schema, repaired
from mcptoolforge._signatures.subschemas import referred_to


def with_defaults(arguments: JSON, schema: JSON) -> JSON:
    """`arguments` with the default of each property that was left out, at any depth."""
    completed: JSON = _completed(arguments, [schema], schema, is_default=False)
    return completed


def _completed(value: Any, schemas: list[Any], root: JSON, *, is_default: bool) -> Any:
    if type(value) not in (dict, list) or not schemas:
        return value
    nodes = _applying(schemas, value, root)
    if type(value) is list:
        return [
            _completed(item, _schemas_of(index, nodes), root, is_default=is_default)
            for index, item in enumerate(value)
        ]
    completed = {
        name: _completed(item, _schemas_of(name, nodes), root, is_default=is_default)
        for name, item in value.items()
    }
    for name in _declared(nodes):
        if name in value:
            continue
        own = _schemas_of(name, nodes)
        for default in _default_in(own, root):
            # Defaults are filled in only one level inside another default, since a recursive schema
            # would never end.
            if not is_default:
                default = _completed(default, own, root, is_default=True)
            completed[name] = default
    return completed


def _default_in(schemas: list[Any], root: JSON) -> list[Any]:
    """A list of the one default, or an empty list if none is given or the schemas disagree."""
    defaults = [node["default"] for node in _applying(schemas, None, root) if "default" in node]
    if not defaults or any(other != defaults[0] for other in defaults):
        return []
    # Some schemas write "true" for true, or null for a string that has no default.
    place = Place(schemas, root)
    default = repaired(copy.deepcopy(defaults[0]), place)
    return [default] if place.takes(default) else []


def undeclared_names(arguments: JSON, schema: JSON) -> list[str]:
    """The dotted names that were sent where the schema lists properties, and that it omits."""
    return list(_undeclared(arguments, [schema], schema, ""))


def _undeclared(value: Any, schemas: list[Any], root: JSON, prefix: str) -> Iterator[str]:
    if type(value) not in (dict, list) or not schemas:
        return
    nodes = _applying(schemas, value, root)
    declared = _declared(nodes)
    # An empty `properties` at the root means a tool with no arguments. Deeper, it means any object.
    is_listed = bool(declared) or (not prefix and any("properties" in node for node in nodes))
    is_closed = is_listed and not any(map(_describes_other_names, nodes))
    for key, item in value.items() if type(value) is dict else enumerate(value):
        if is_closed and isinstance(key, str) and key not in declared:
            yield f"{prefix}{key}"
        else:
            yield from _undeclared(item, _schemas_of(key, nodes), root, f"{prefix}{key}.")


def _describes_other_names(node: JSON) -> bool:
    """Whether the schema describes properties that it does not list.

    `true` and `{}` do not count: they allow other names, but say nothing about their meaning.
    """
    keywords = ("additionalProperties", "patternProperties", "unevaluatedProperties")
    return any(isinstance(node.get(keyword), dict) and node[keyword] for keyword in keywords)


def _declared(nodes: list[JSON]) -> dict[str, None]:
    return {name: None for node in nodes for name in _member(node, "properties", dict)}


def _schemas_of(key: str | int, nodes: list[JSON]) -> list[Any]:
    found = (child_schema(node, key) for node in nodes)
    return [schema for schema in found if schema is not None]


def _applying(schemas: list[Any], value: Any, root: JSON) -> list[JSON]:
    """The schemas that describe `value`. For a union, only the members that `value` may fit."""
    waiting, found = list(reversed(schemas)), dict[int, JSON]()
    while waiting:
        node = waiting.pop()
        if not isinstance(node, dict) or id(node) in found:
            continue
        found[id(node)] = node
        members = [*_member(node, "anyOf", list), *_member(node, "oneOf", list)]
        fitting = [member for member in members if _may_fit(value, member, root)]
        waiting += reversed([*_member(node, "allOf", list), *(fitting or members)])
        if "$ref" in node:
            waiting.append(referred_to(node["$ref"], root))
    return list(found.values())


def _may_fit(value: Any, schema: Any, root: JSON) -> bool:
    """Tells the members of a union apart by their required names and their constant properties."""
    if isinstance(schema, dict) and "$ref" in schema:
        schema = referred_to(schema["$ref"], root)
    if type(value) is not dict or not isinstance(schema, dict):
        return True
    if any(name not in value for name in _member(schema, "required", list)):
        return False
    for name, described in _member(schema, "properties", dict).items():
        if name in value and isinstance(described, dict):
            choices = [described["const"]] if "const" in described else described.get("enum")
            if isinstance(choices, list) and value[name] not in choices:
                return False
    return True


def _member(node: JSON, keyword: str, kind: type) -> Any:
    """The value of a keyword, or an empty `kind` if it has another type.

    Another server wrote the schema, so it may be malformed.
    """
    found = node.get(keyword)
    return found if isinstance(found, kind) else kind()
