"""Detects whether middleware has changed a tool's return value in place.

An unchanged value is not encoded again. The tool's dependencies have closed by then, so a database
row in the value could no longer be read.
"""

from typing import Any

from pydantic_core import to_json

_UNCHANGING = (str, int, float, bool, type(None))


def snapshot(value: object) -> object:
    """A value to compare later.

    Two snapshots are equal only if `value` is known to be unchanged.
    """
    if type(value) in _UNCHANGING:
        return None
    try:
        return to_json(value, bytes_mode="hex", inf_nan_mode="strings", fallback=_state_of)
    except Exception:
        return object()


def _state_of(item: Any) -> object:
    if hasattr(type(item), "__setitem__"):
        raise TypeError("A container of another kind can change where this cannot see.")
    slots = {name: getattr(item, name, None) for name in getattr(item, "__slots__", ())}
    attributes = slots | getattr(item, "__dict__", {})
    return [id(item), {name: _mark(each) for name, each in attributes.items()}]


def _mark(attribute: object) -> object:
    return repr(attribute) if type(attribute) in (*_UNCHANGING, dict, list, set) else id(attribute)
