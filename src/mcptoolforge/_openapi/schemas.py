"""OpenAPI's schemas as JSON Schema for a tool's input.

Some rules are dropped (`not`, `if`, and that `oneOf` matches only one). That only makes the schema
accept more, and the service still checks the request.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.subtypes import Family, Inheritance
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.schemas import compile_schema
from mcptoolforge._signatures.subschemas import children

_NULL = {"type": "null"}
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_FORMATS = {"date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6"}
_FORMATS |= {"uri", "uri-reference", "uuid", "password"}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_UNIONS = ("anyOf", "oneOf")
_NESTING = {"properties", "additionalProperties", "patternProperties", "items", "prefixItems"}
_NESTING |= {*_UNIONS}
_SHAPING = {"type", "enum", "const", "required", "format", "pattern", "multipleOf", "uniqueItems"}
_SHAPING |= {"contentEncoding", "contentMediaType", *_COUNTS, *_BOUNDS, *_NESTING}
# Hosts cut a description in a schema at 1,024 characters.
MOST_DESCRIPTION_LENGTH = 1000
DEFINITIONS = "#/$defs/"
_LOOKS_AROUND = re.compile(r"\(\?<?[=!]")
_MOST_LISTED_VALUES = 30


@dataclass
class Parts:
    """Every schema that one value must fit, with references and `allOf` followed."""

    nodes: list[JSON]
    # The last step of the first reference followed, if one was.
    name: str | None = None
    is_nullable: bool = False
    # The schema that the first reference leads to.
    named: JSON | None = None

    def all(self, key: str) -> list[Any]:
        return [node[key] for node in self.nodes if key in node]

    def first(self, key: str) -> Any:
        return next(iter(self.all(key)), None)

    @property
    def identity(self) -> frozenset[int]:
        return frozenset(id(node) for node in self.nodes if not _SHAPING.isdisjoint(node))

    @property
    def members(self) -> dict[str, list[Any]]:
        """Each property, with every schema given for it."""
        members: dict[str, list[Any]] = {}
        for node in self.nodes:
            for name, member in field(node, "properties", dict).items():
                members.setdefault(name, []).append(member)
        return members

    @property
    def is_binary(self) -> bool:
        if self.first("format") == "binary" or self.first("type") == "file":
            return True
        media = str(self.first("contentMediaType") or "json")
        return "json" not in media and not self.is_base64

    @property
    def is_base64(self) -> bool:
        """Whether the service itself takes text that stands for bytes."""
        return self.first("format") in ("byte", "base64") or bool(self.first("contentEncoding"))


class Schemas:
    """Converts the schemas of one description. What operations share is converted once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[frozenset[int], str] = {}
        self._name_counts: Counter[str] = Counter()
        self._sources: dict[str, Parts] = {}
        self._converted: dict[str, JSON] = {}
        self._inheritance = Inheritance(document)
        # The names of definitions that have been converted, together with everything that they
        # refer to.
        self._complete: set[str] = set()

    def parts(self, *schemas: Any) -> Parts:
        parts = Parts([])
        waiting, seen = list(reversed(schemas)), set()
        while waiting:
            node = waiting.pop()
            if not isinstance(node, dict) or id(node) in seen:
                continue
            seen.add(id(node))
            parts.nodes.append(node)
            parts.is_nullable |= node.get("nullable") is True or "null" in _listed(node.get("type"))
            parts.is_nullable |= node.get("x-nullable") is True
            parts.is_nullable |= None in field(node, "enum", list)
            waiting += reversed(field(node, "allOf", list))
            for key in _UNIONS:
                branches = _branches(node, key)
                parts.is_nullable |= len(branches) < len(field(node, key, list))
                waiting += branches if len(branches) == 1 else []
            if isinstance(node.get("$ref"), str):
                target = self._document.target(node["$ref"])
                waiting.append(target)
                parts.name = parts.name or node["$ref"].rpartition("/")[2] or "schema"
                is_alias = parts.named is node and "properties" not in node
                if isinstance(target, dict) and (parts.named is None or is_alias):
                    parts.named = target
        return parts

    def convert(self, parts: Parts) -> JSON:
        """Convert a schema. Named schemas become references, which stops a cycle from recursing."""
        is_nested = any(not _NESTING.isdisjoint(node) for node in parts.nodes)
        node = self._reference(parts) if parts.name and is_nested else self.shape(parts)
        if parts.is_nullable and node and node != _NULL:
            node = {"anyOf": [*(node["anyOf"] if node.keys() == {"anyOf"} else [node]), _NULL]}
        if isinstance(description := parts.first("description"), str) and description.strip():
            node["description"] = description.strip()[:MOST_DESCRIPTION_LENGTH]
        node |= {key: True for key in ("deprecated", "writeOnly") if parts.first(key) is True}
        default = parts.first("default")
        if default is not None:
            node["default"] = default
        return node

    def definition(self, name: str) -> JSON:
        if name not in self._converted:
            self._converted[name] = self.shape(self._sources[name])
        return self._converted[name]

    def require_complete(self, schema: JSON) -> None:
        """Convert all that `schema` reaches, so that a fault in it shows at loading."""
        self._complete.update(self._reached(schema, self._complete))

    def definitions_for(self, schema: JSON) -> JSON:
        return self._reached(schema, set())

    def _reached(self, schema: JSON, known: set[str]) -> JSON:
        found: JSON = {}
        waiting = [schema]
        while waiting:
            node = waiting.pop()
            waiting += children(node)
            name = node.get("$ref", "").removeprefix(DEFINITIONS)
            if name and name not in found and name not in known:
                found[name] = self.definition(name)
                waiting.append(found[name])
        return found

    def _reference(self, parts: Parts) -> JSON:
        identity = parts.identity
        if self._family(parts):
            # Keep a parent apart from a subtype that adds no fields, since only the parent has
            # subtypes.
            identity |= {-id(parts.named)}
        if identity not in self._names:
            base = re.sub(r"[^A-Za-z0-9_-]", "_", parts.name or "")
            self._name_counts[base] += 1
            count = self._name_counts[base]
            name = self._names[identity] = base if count == 1 else f"{base}.{count}"
            self._sources[name] = parts
        return {"$ref": DEFINITIONS + self._names[identity]}

    def shape(self, parts: Parts) -> JSON:
        """What `parts` say of a value that is not null, as one schema."""
        types = _types(parts)
        node = ({"type": types[0]} if len(types) == 1 else {}) | _constraints(parts)
        choices = node.get("enum", ())
        if types == ["string"] and choices and not any(isinstance(each, str) for each in choices):
            # No value could fit both the type and the enum. The author probably forgot the quotes,
            # which is easy in YAML.
            node["enum"] = [to_json(each).decode() for each in choices]
        if types and "array" not in types:
            node.pop("uniqueItems", None)  # Kubernetes sets this even on non-arrays.
        if not types or "object" in types:
            node |= self._object(parts)
        items = self._array(parts) if "array" in types else {}
        unions = list(self._unions(parts))
        if len(types) > 1:
            unions.append([{"type": each} | (items if each == "array" else {}) for each in types])
        else:
            node |= items
        if unions:
            node["anyOf"] = unions[0]
        if unions[1:]:
            node["allOf"] = [{"anyOf": branches} for branches in unions[1:]]
        return node

    def _object(self, parts: Parts) -> JSON:
        members = {name: self.parts(*each) for name, each in parts.members.items()}
        hidden = {name for name, member in members.items() if member.first("readOnly") is True}
        listed = (str(name) for node in parts.nodes for name in field(node, "required", list))
        required = dict.fromkeys(name for name in listed if name not in hidden)
        node: JSON = {}
        if members:
            node["properties"] = {
                name: self.convert(member) for name, member in members.items() if name not in hidden
            }
        family = self._family(parts)
        if family:
            node["properties"] = self._with_subtypes(node.get("properties", {}), hidden, family)
        if required:
            node["required"] = list(required)
        others = parts.all("additionalProperties")
        if parts.all("patternProperties"):
            node["additionalProperties"] = True
        elif False in others and required.keys() <= members.keys():
            # With a required field that is not listed, no value could fit a closed object.
            node["additionalProperties"] = False
        elif others and False not in others:
            node["additionalProperties"] = self.convert(self.parts(*others)) or True
        return node

    def _family(self, parts: Parts) -> Family | None:
        """The subtypes that may be sent here, unless the schema lists them itself."""
        owner = next((node for node in parts.nodes if "discriminator" in node), None)
        if owner is None or any(parts.all(key) for key in _UNIONS):
            return None
        family = self._inheritance.family(parts.named or owner, owner)
        return family if family.subtypes else None

    def _with_subtypes(self, own: JSON, hidden: set[str], family: Family) -> JSON:
        """One object with the fields of every subtype, since hosts take no union at the root."""
        forms: dict[str, list[JSON]] = {}
        users: dict[str, list[str]] = {}
        optional = set()
        for value, subtype in family.subtypes.items():
            try:
                added, required = self._added_members(subtype, own.keys() | hidden)
            except UnservableError:
                continue  # The parent and its other subtypes can still be sent.
            for name, form in added.items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
                users.setdefault(name, []).append(value)
            optional |= added.keys() - required
        selector = own.get(family.selector, {"type": "string"})
        choices = f"It chooses the other fields: {_choices(list(family.subtypes))}."
        properties = own | {family.selector: with_note(selector, choices)}
        for name, each in forms.items():
            form = each[0] if len(each) == 1 else {"anyOf": each}
            need = "Only" if name in optional else "Required"
            note = f"{need} if {family.selector} is {_choices(users[name])}."
            properties.setdefault(name, with_note(form, note))
        return properties

    def _added_members(self, subtype: JSON, inherited: set[str]) -> tuple[JSON, set[str]]:
        parts = self.parts(subtype)
        added = {}
        for name, each in parts.members.items():
            if name not in inherited:
                member = self.parts(*each)
                if member.first("readOnly") is not True:
                    added[name] = self.convert(member)
        return added, {str(name) for node in parts.nodes for name in field(node, "required", list)}

    def _array(self, parts: Parts) -> JSON:
        items = self.convert(self.parts(*parts.all("items")))
        leading = parts.first("prefixItems")
        if not isinstance(leading, list) or not leading:
            return {"items": items}
        members = [self.convert(self.parts(member)) for member in leading]
        # A host that does not know `prefixItems` checks every item against `items`, so `items` must
        # allow the leading ones too.
        return {"prefixItems": members, "items": {"anyOf": [*members, items]} if items else {}}

    def _unions(self, parts: Parts) -> Iterator[list[JSON]]:
        for node in parts.nodes:
            for key in _UNIONS:
                branches = [self.parts(branch) for branch in _branches(node, key)]
                # Skip a union that a subtype inherits, such as "a Cat or a Dog" on Cat. It adds
                # nothing.
                identity = parts.identity if branches else frozenset()
                if branches and not any(branch.identity <= identity for branch in branches):
                    yield [self.convert(branch) for branch in branches]


def with_note(schema: JSON, note: str) -> JSON:
    """The note goes first, so that it is kept when the description is shortened."""
    text = f"{note} {schema.get('description', '')}".strip()
    return schema | {"description": text[:MOST_DESCRIPTION_LENGTH]}


def _choices(values: list[str]) -> str:
    listed = " or ".join(f'"{each}"' for each in values[:_MOST_LISTED_VALUES])
    return f"{listed} or another" if values[_MOST_LISTED_VALUES:] else listed


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _branches(node: JSON, key: str) -> list[Any]:
    return [each for each in field(node, key, list) if field(each, "type", str) != "null"]


def _types(parts: Parts) -> list[str]:
    declared = [_listed(each) for each in parts.all("type")]
    if ["null"] in declared:
        return ["null"]
    if ["file"] in declared:
        return ["string"]
    if "int-or-string" in parts.all("format") or parts.first("x-kubernetes-int-or-string"):
        # If the schema also has a union, that union already lists both types.
        return [] if any(parts.all(key) for key in _UNIONS) else ["string", "integer"]
    known = [[kind for kind in _TYPES if kind in each] for each in declared]
    if known := [each for each in known if each]:
        return [
            kind
            for kind in _TYPES
            if any(kind in each for each in known)
            and all(kind in each or (kind == "integer" and "number" in each) for each in known)
        ]
    if parts.all("properties") or parts.all("additionalProperties"):
        return ["object"]
    return ["array"] if parts.all("items") or parts.all("prefixItems") else []


def _constraints(parts: Parts) -> JSON:
    """The keywords that hold no schema. One that is malformed is left out."""
    found: JSON = {}
    for node in parts.nodes:
        for key, value in node.items():
            is_number = type(value) in (int, float)
            if (key in _BOUNDS and is_number) or (
                key in _COUNTS and type(value) is int and value >= 0
            ):
                # In 3.0 `exclusiveMinimum` is a flag on `minimum`.
                key = (
                    f"exclusive{key.title()}"
                    if node.get(f"exclusive{key.title()}") is True
                    else key
                )
                bounds: list[Any] = [value, found.get(key, value)]
                found[key] = max(bounds) if "min" in key.lower() else min(bounds)
            elif key == "const" or (key == "enum" and isinstance(value, list)):
                choices = _distinct(value if key == "enum" else [value])
                shared = [each for each in found.get("enum", ()) if _enum_key(each) in choices]
                found |= {"enum": shared or list(choices.values())} if choices else {}
            elif (
                (key == "multipleOf" and is_number and value > 0)
                or (key == "uniqueItems" and value is True)
                or (key == "format" and str(value) in _FORMATS)
                or (key == "contentEncoding" and isinstance(value, str))
                or (key == "pattern" and isinstance(value, str) and _is_usable(value))
            ):
                found.setdefault(key, value)
    if parts.is_binary or parts.first("format") in ("byte", "base64"):
        found["contentEncoding"] = "base64"
    return found


def _distinct(values: list[Any]) -> dict[Any, Any]:
    """Some hosts refuse an enum that repeats a value."""
    return {_enum_key(each): each for each in values if each is not None}


def _enum_key(value: Any) -> Any:
    # In JSON 1 and 1.0 are equal, and 1 and true are not.
    return to_json(value) if isinstance(value, bool | dict | list) else value


@lru_cache(maxsize=1024)
def _is_usable(pattern: str) -> bool:
    # Some models refuse a whole request for a look-ahead in one tool.
    if _LOOKS_AROUND.search(pattern):
        return False
    try:
        compile_schema({"pattern": pattern}, "pattern")
    except UnservableError:
        return False
    return True
