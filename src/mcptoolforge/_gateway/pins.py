"""What of an upstream is pinned, and how its listing differs from what was accepted."""

import hashlib
import json
from typing import Any, NamedTuple

from mcptoolforge._protocol.exact_numbers import unwrapped
from mcptoolforge._protocol.jsonrpc import JSON

_PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations")
# The keywords of a schema whose lists are sets, and those that hold a value and not a schema.
_UNORDERED = ("required", "enum", "type")
_DATA = ("default", "const", "examples")
# A server could invent names without end. Past this number, only listed tools keep a new pin.
_MOST_NEW_PINS = 1000
# Where each person has their own lists, a tool may differ between people. Under this key, the pins
# then keep the digests of each tool's other accepted versions.
VERSIONS = "versions"


class PinChange(NamedTuple):
    # None for the instructions.
    tool: str | None
    before: Any
    after: Any


def pinned(tool: JSON) -> JSON:
    pin = {key: tool[key] for key in _PINNED if key in tool}
    # `tags` and `ui` are pinned too, since filters and apps use them to decide who may call the
    # tool.
    meta = {key: value for key, value in tool.get("_meta", {}).items() if key in ("tags", "ui")}
    return pin | {"_meta": meta} if meta else pin


def first_pins(listing: JSON) -> JSON:
    tools = {tool["name"]: pinned(tool) for tool in listing["tools"]}
    return {"instructions": listing["instructions"], "tools": tools}


def has_unpinned_tools(listing: JSON, accepted: JSON) -> bool:
    return any(_pin_of(tool["name"], accepted) is None for tool in listing["tools"])


def pin_new_tools(listing: JSON, accepted: JSON) -> None:
    """A new tool is pinned as it was first seen, though it still awaits review."""
    new = accepted.setdefault("new", {})
    if len(new) > _MOST_NEW_PINS:
        listed = {tool["name"] for tool in listing["tools"]}
        new = accepted["new"] = {name: pin for name, pin in new.items() if name in listed}
    for tool in listing["tools"]:
        if _pin_of(tool["name"], accepted) is None:
            new[tool["name"]] = pinned(tool)


def changed_pin(tool: JSON, accepted: JSON) -> JSON | None:
    """The tool's pin, if the tool differs from it."""
    pin = _pin_of(tool["name"], accepted)
    if pin is None or _same(pin, pinned(tool)):
        return None
    if _version_of(pinned(tool)) in accepted.get(VERSIONS, {}).get(tool["name"], ()):
        return None
    # Release 0.2 pinned a long number as the float nearest to it.
    return None if _same(pin, unwrapped(pinned(tool), float)) else pin


def _pin_of(name: str, accepted: JSON) -> JSON | None:
    pin: JSON | None = accepted["tools"].get(name) or accepted.get("new", {}).get(name)
    return pin


def normalised(value: Any) -> Any:
    """Sort the parts of a definition whose order means nothing, since some servers vary it."""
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


def _version_of(pin: JSON) -> str:
    return hashlib.sha256(_as_text(pin).encode()).hexdigest()


def changes(listing: JSON, accepted: JSON) -> list[PinChange]:
    """What differs from the pins.

    A removed tool keeps its pin, so that it cannot come back changed and pass as new.
    """
    found = [
        PinChange(tool["name"], accepted["tools"].get(tool["name"]), pinned(tool))
        for tool in listing["tools"]
        if tool["name"] not in accepted["tools"] or changed_pin(tool, accepted)
    ]
    if listing["instructions"] != accepted["instructions"]:
        found.insert(0, PinChange(None, accepted["instructions"], listing["instructions"]))
    return found


def accept(change: PinChange, accepted: JSON) -> None:
    if change.tool is None:
        accepted["instructions"] = change.after
    else:
        if VERSIONS in accepted and (earlier := accepted["tools"].get(change.tool)):
            accepted[VERSIONS].setdefault(change.tool, []).append(_version_of(earlier))
        accepted["tools"][change.tool] = change.after
        accepted.get("new", {}).pop(change.tool, None)


def mark_moved(listing: JSON, accepted: JSON) -> None:
    """Notes that the pins were copied to a protected entry, and which listing was seen last."""
    accepted["moved_at"] = _digest(listing)


def has_moved(listing: JSON, accepted: JSON) -> bool:
    """Whether the pins were moved.

    False again once a gateway that still uses them sees a new listing.
    """
    return bool(accepted.get("moved_at") == _digest(listing))


def _digest(listing: JSON) -> str:
    return hashlib.sha256(json.dumps(listing, sort_keys=True).encode()).hexdigest()
