"""The schemas that a discriminator lets stand in for their parent."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.files import COMPONENT_NAME
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import UnservableError

_VALUE_KEYS = ("x-discriminator-value", "x-ms-discriminator-value")


class Family(NamedTuple):
    # The property whose value chooses a subtype, and the subtype for each of its values.
    selector: str
    subtypes: dict[str, JSON]


class Inheritance:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._section = ("definitions",) if document.is_swagger else ("components", "schemas")
        self._families: dict[tuple[int, int], Family] = {}

    def family(self, named: JSON, owner: JSON) -> Family:
        """The subtypes of `named`.

        `owner` declares the discriminator, and is `named` itself or an ancestor.
        """
        key = (id(named), id(owner))
        if key not in self._families:
            self._families[key] = self._find(named, owner)
        return self._families[key]

    def _find(self, named: JSON, owner: JSON) -> Family:
        discriminator = owner["discriminator"]
        selector = field(owner, "discriminator", str) or field(discriminator, "propertyName", str)
        heirs = self._descendants(named)
        subtypes = {}
        for value, reference in field(discriminator, "mapping", dict).items():
            schema = self._mapped(str(reference))
            if schema is not None and (named is owner or id(schema) in heirs):
                subtypes[value] = schema
        mapped = set(map(id, subtypes.values()))
        for name, schema in heirs.values():
            if id(schema) not in mapped:
                values = [str(schema[key]) for key in _VALUE_KEYS if key in schema]
                subtypes.setdefault(values[0] if values else name, schema)
        return Family(selector, subtypes if selector else {})

    def _mapped(self, reference: str) -> JSON | None:
        if COMPONENT_NAME.fullmatch(reference):
            reference = "/".join(["#", *self._section, reference])
        return self._followed({"$ref": reference})

    def _followed(self, node: Any) -> JSON | None:
        """The schema behind any references, or None if one is broken.

        A broken subtype is then left out, and its parent is still served.
        """
        try:
            while field(node, "$ref", str) and "properties" not in node:
                node = self._document.target(node["$ref"])
        except UnservableError:
            return None
        return node if isinstance(node, dict) else None

    def _descendants(self, parent: JSON) -> dict[int, tuple[str, JSON]]:
        found: dict[int, tuple[str, JSON]] = {}
        waiting = [parent]
        while waiting:
            for name, child in self._children.get(id(waiting.pop()), ()):
                if id(child) not in found and child is not parent:
                    found[id(child)] = name, child
                    waiting.append(child)
        return found

    @cached_property
    def _children(self) -> dict[int, list[tuple[str, JSON]]]:
        children = defaultdict(list)
        for name, written in self._document.section(*self._section).items():
            schema = self._followed(written)
            if schema is None:
                continue
            for base in [*field(schema, "allOf", list), {"$ref": schema.get("$ref")}]:
                if field(base, "$ref", str):
                    children[id(self._followed({"$ref": base["$ref"]}))].append((name, schema))
        return children
