"""What of an upstream is pinned, and how its listing differs from what was accepted."""

import enum
import json
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON

_PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations")
# The keywords of a schema whose lists are sets, and those that hold a value and not a schema.
_UNORDERED = ("required", "enum", "type")
_DATA = ("default", "const", "examples")


class PinState(enum.Enum):
    ACCEPTED = enum.auto()
    NEW = enum.auto()
    CHANGED = enum.auto()


class PinChange(NamedTuple):
    # None for the instructions.
    tool: str | None
    before: Any
    after: Any


def pinned(tool: JSON) -> JSON:
    pin = {key: tool[key] for key in _PINNED if key in tool}
    # Filters and apps go by these, so they decide who may call the tool.
    meta = {key: value for key, value in tool.get("_meta", {}).items() if key in ("tags", "ui")}
    return pin | {"_meta": meta} if meta else pin


def first_pins(listing: JSON) -> JSON:
    tools = {tool["name"]: pinned(tool) for tool in listing["tools"]}
    return {"instructions": listing["instructions"], "tools": tools}


def state_of(tool: JSON, accepted: JSON) -> PinState:
    if tool["name"] not in accepted["tools"]:
        return PinState.NEW
    is_same = _same(accepted["tools"][tool["name"]], pinned(tool))
    return PinState.ACCEPTED if is_same else PinState.CHANGED


def normalised(value: Any) -> Any:
    """A definition without the orders that mean nothing, which some servers take from a set."""
    if isinstance(value, list):
        return [normalised(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {}
    for key, item in sorted(value.items()):
        if key in _DATA:
            fields[key] = item
        elif key in _UNORDERED and isinstance(item, list):
            fields[key] = sorted(item, key=lambda each: json.dumps(each, sort_keys=True))
        else:
            fields[key] = normalised(item)
    return fields


def _same(one: JSON, other: JSON) -> bool:
    """Compare as JSON does. In Python 1 equals True, but a hint of 1 is not a hint of true."""
    return _as_text(one) == _as_text(other)


def _as_text(pin: JSON) -> str:
    return json.dumps(normalised(pin), sort_keys=True)


def changes(listing: JSON, accepted: JSON) -> list[PinChange]:
    """What differs from the pins.

    A removed tool keeps its pin, so that it cannot come back changed and pass as new.
    """
    found = [
        PinChange(tool["name"], accepted["tools"].get(tool["name"]), pinned(tool))
        for tool in listing["tools"]
        if state_of(tool, accepted) is not PinState.ACCEPTED
    ]
    if listing["instructions"] != accepted["instructions"]:
        found.insert(0, PinChange(None, accepted["instructions"], listing["instructions"]))
    return found


def accept(change: PinChange, accepted: JSON) -> None:
    if change.tool is None:
        accepted["instructions"] = change.after
    else:
        accepted["tools"][change.tool] = change.after
