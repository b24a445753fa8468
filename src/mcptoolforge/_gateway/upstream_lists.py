"""An upstream's lists, with what cannot be served left out, and the names that they get here."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from mcptoolforge._gateway.messages import without_our_meta
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.repairs import Place
from mcptoolforge._tools.headers import header_parameters

# The field that identifies an item of each list.
KEYS = {"tools": "name", "prompts": "name", "resources": "uri", "resourceTemplates": "uriTemplate"}
_TYPES = {"title": str, "description": str, "annotations": dict}
_LONGEST_TOOL_NAME = 128
# Model providers take 64 characters, and hosts put a prefix of their own in front.
_LONGEST_PREFIXED = 48
_LONGEST_PREFIX = 20


def cleaned(listing: JSON, warn: Callable[[str], None]) -> JSON:
    lists = {}
    for field, key in KEYS.items():
        kept: dict[str, JSON] = {}
        for item in listing[field]:
            name = item.get(key) if isinstance(item, dict) else None
            try:
                if not (isinstance(name, str) and name):
                    raise UnservableError(f"it has no {key}")
                if name in kept:
                    raise UnservableError("it is listed twice")
                item = without_our_meta({k: v for k, v in item.items() if v is not None})
                if not isinstance(item.get("outputSchema", {}), dict):
                    raise UnservableError("its outputSchema is not an object")
                kept[name] = _checked_tool(item) if field == "tools" else item
            except UnservableError as error:
                warn(f"'{one_line(clipped(str(name)))}' is left out of its {field}: {error}")
        lists[field] = list(kept.values())
    return listing | lists


def _checked_tool(tool: JSON) -> JSON:
    """Check a tool's shape, since one malformed tool would make a client refuse the whole list."""
    if len(tool["name"]) > _LONGEST_TOOL_NAME or not tool["name"].isprintable():
        raise UnservableError("its name is too long, or has a control character")
    for key, kind in _TYPES.items():
        if key in tool and not isinstance(tool[key], kind):
            raise UnservableError(f"its {key} has the wrong type")
    for hint, value in tool.get("annotations", {}).items():
        if hint.endswith("Hint") and not isinstance(value, bool | None):
            raise UnservableError(f"its {one_line(clipped(hint))} is not true or false")
    schema: Any = tool.get("inputSchema")
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise UnservableError("its inputSchema does not describe an object")
    try:
        if not isinstance(schema.get("required", []), list):
            raise TypeError
        header_parameters(schema)
        _ = Place([schema], schema).declared
    except (AttributeError, TypeError, LookupError, RecursionError):
        raise UnservableError("its inputSchema is malformed") from None
    return tool if "type" in schema else tool | {"inputSchema": {"type": "object", **schema}}


def prefixes(names: list[str]) -> list[str]:
    """A prefix for each upstream's tools. A single upstream gets none."""
    if len(names) == 1:
        return [""]
    wanted = [
        _plain(name if name[:1].isalpha() else f"_{name}")[:_LONGEST_PREFIX] for name in names
    ]
    return [
        prefix if wanted.count(prefix) == 1 else f"{prefix[:-7] or prefix}_{_mark(name)}"
        for prefix, name in zip(wanted, names, strict=True)
    ]


class Naming(NamedTuple):
    """The names that one upstream's tools and prompts get here."""

    prefix: str
    every_prefix: Collection[str]

    def joined(self, name: str) -> str:
        return f"{self.prefix}_{name}" if self.prefix else name

    def served_names(self, names: Collection[str]) -> dict[str, str]:
        """The result depends neither on the order of `names`, nor on other servers' lists."""
        if not self.prefix:
            return {name: name for name in names}
        alike = Counter(map(_plain, names))
        # A name that begins with the longer prefix of another server is reserved for that server.
        kept = tuple(f"{each}_" for each in self.every_prefix if len(each) > len(self.prefix))
        served = {}
        for name in names:
            plain = _plain(name)
            joined = self.joined(plain)
            is_distinct = plain == name or alike[plain] == 1
            if joined.startswith(kept):
                joined, is_distinct = self.joined(f"_{plain}"), False
            if not (is_distinct and len(joined) <= _LONGEST_PREFIXED):
                joined = f"{joined[: _LONGEST_PREFIXED - 7]}_{_mark(name)}"
            served[name] = joined
        return served


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _mark(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
