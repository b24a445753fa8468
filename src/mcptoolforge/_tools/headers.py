"""Parameters that clients mirror into HTTP headers, as `x-mcp-header` asks."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pydantic_core import to_json

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import UnservableError

_MARK = "x-mcp-header"


class HeaderParameter(NamedTuple):
    header: str
    path: tuple[str, ...]


def header_parameters(schema: JSON) -> list[HeaderParameter]:
    """Find the parameters with `x-mcp-header`, and refuse invalid uses of it.

    Clients silently drop a tool that uses this keyword in a way that the protocol forbids.
    """
    text, key = to_json(schema), b'"%b":' % _MARK.encode()
    found = list(_marked(schema, ())) if key in text else []
    if len(found) != text.count(key + b'"'):
        raise UnservableError(f"{_MARK} may stand only on a property, not in a list or a union")
    if len({each.header.lower() for each in found}) < len(found):
        raise UnservableError(f"two parameters have the same {_MARK}; rename one")
    return found


def _marked(schema: JSON, path: tuple[str, ...]) -> Iterator[HeaderParameter]:
    for name, child in schema.get("properties", {}).items():
        if not isinstance(child, dict):
            continue
        if (header := child.get(_MARK)) is not None:
            if not (
                isinstance(header, str) and re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", header)
            ):
                raise UnservableError(f"the {_MARK} of '{name}' is not a valid header name")
            if child.get("type") not in ("string", "integer", "boolean"):
                raise UnservableError(f"with {_MARK}, '{name}' must be a str, an int or a bool")
            yield HeaderParameter(f"Mcp-Param-{header}", (*path, name))
        yield from _marked(child, (*path, name))
