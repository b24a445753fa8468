"""A description: checked for its version, and its references followed."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from mcptoolforge._openapi.files import Files, not_fetched
from mcptoolforge._openapi.sources import Loaded, Source, load
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.pointers import pointed_at
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge.errors import ConfigurationError

T = TypeVar("T")

_MOST_REFERENCES_IN_A_ROW = 100


class Document:
    def __init__(self, loaded: Loaded) -> None:
        self.root: JSON = loaded.data
        # The name of the description in error messages.
        self.label = loaded.label
        # The URL that the description was fetched from. Relative server URLs are resolved against
        # it.
        self.url = loaded.url
        self.version = _version(self.root, self.label)
        self._files = Files(loaded.file) if loaded.file else None
        self._targets: dict[str, Any] = {}

    @property
    def is_swagger(self) -> bool:
        return self.version == "2.0"

    def replace_root(self, root: JSON) -> None:
        self.root = root
        self._targets.clear()

    def target(self, reference: Any) -> Any:
        """What a reference points at. The result may be another reference, but a loop raises."""
        return self._checked_target(str(reference), ())

    def _checked_target(self, reference: str, followed: tuple[str, ...]) -> Any:
        if reference in self._targets:
            return self._targets[reference]
        if reference in followed:
            loop = " -> ".join([*followed[followed.index(reference) :], reference])
            raise UnservableError(f"the reference {reference!r} leads only to itself ({loop})")
        if len(followed) > _MOST_REFERENCES_IN_A_ROW:
            raise UnservableError(
                f"the reference {followed[0]!r} leads through over "
                f"{_MOST_REFERENCES_IN_A_ROW} others"
            )
        node = self._pointed_at(reference, (*followed, reference))
        if _is_reference(node):
            self._checked_target(node["$ref"], (*followed, reference))
        self._targets[reference] = node
        return node

    def _pointed_at(self, reference: str, followed: tuple[str, ...]) -> Any:
        address, _, pointer = reference.partition("#")
        content: Any = self.root
        if address and address != self.root.get("$self"):
            if self._files is None:
                raise not_fetched(reference)
            content = self._files.content(address, self.root)

        def enter(node: Any, step: str) -> Any:
            # A whole section, such as `schemas`, may be kept in another file.
            while _is_reference(node) and step not in node:
                node = self._checked_target(node["$ref"], followed)
            return node

        try:
            return pointed_at(pointer, content, enter)
        except LookupError:
            raise UnservableError(f"the reference {reference!r} points at nothing") from None

    def resolved(self, node: Any, what: str) -> JSON:
        """A parameter, body or path item itself, where `node` may be a reference to one."""
        while _is_reference(node):
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = self.target(node["$ref"])
            node = node | beside if isinstance(node, dict) else node
        if not isinstance(node, dict):
            raise UnservableError(f"{what} is not an object")
        return node

    def section(self, *steps: str) -> JSON:
        """An optional part of the description, such as its schemas. Empty if missing or broken."""
        node = self.root
        try:
            for step in steps:
                node = self.resolved(node.get(step), step)
        except UnservableError:
            return {}
        return node


def _is_reference(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("$ref"), str)


def field(node: Any, key: str, kind: type[T]) -> T:
    """`node[key]` if it is of this kind, or else an empty one."""
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, kind) else kind()


def read_document(source: Source, base_url: str, headers: Mapping[str, str]) -> Document:
    return Document(load(source, "The description", base_url, headers))


def _version(root: Any, label: str) -> str:
    if not isinstance(root, dict) or root.keys().isdisjoint({"openapi", "swagger"}):
        raise ConfigurationError(
            f"{label} is not OpenAPI: it has no 'openapi' or 'swagger' version at its top."
        )
    written = f"OpenAPI {root['openapi']}" if "openapi" in root else f"Swagger {root['swagger']}"
    found = re.match(r"(?:OpenAPI (3\.[012])|Swagger (2\.0))(\.|$)", written)
    if not found:
        raise ConfigurationError(
            f"{label} is {written}, and only Swagger 2.0 and OpenAPI 3.0 to 3.2 are served."
        )
    return found[1] or found[2]
