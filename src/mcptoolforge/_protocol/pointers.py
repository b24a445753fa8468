"""JSON Pointers (RFC 6901), as a `$ref` writes them after its `#`."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote


def pointed_at(pointer: str, root: Any, enter: Callable[[Any, str], Any] | None = None) -> Any:
    """The value in `root` at `pointer`. Raises `LookupError` if there is none.

    Before each step, `enter` gets the value and the step, and gives the value to look in.
    """
    anchor, *steps = unquote(pointer).split("/")
    if anchor:
        raise LookupError(pointer)
    node = root
    for escaped in steps:
        step = escaped.replace("~1", "/").replace("~0", "~")
        if enter:
            node = enter(node, step)
        if isinstance(node, dict):
            node = node[step]
        elif isinstance(node, list) and step.isdecimal() and len(step) < 10:
            node = node[int(step)]
        else:
            raise LookupError(pointer)
    return node
