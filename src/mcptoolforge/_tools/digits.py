"""Finds the arguments in a message that may have lost digits when it was decoded."""

from typing import Any

from mcptoolforge._signatures.decimals import as_written, with_all_digits
from mcptoolforge._signatures.repairs import Place
from mcptoolforge._tools.toolbox import Toolbox
from mcptoolforge.errors import MCPToolForgeError


def restore_digits(message: Any, source: bytes, toolbox: Toolbox) -> None:
    """Change `message` before anything reads it, so that a yes is bound to the exact number."""
    if type(message) is list:
        written = as_written(source)
        for each, its_text in zip(message, written or (), strict=False):
            if found := _call_with_decimals(each, toolbox):
                _restore(each, its_text, *found)
    elif found := _call_with_decimals(message, toolbox):
        written = as_written(source)
        if written:
            _restore(message, written, *found)


def _call_with_decimals(message: Any, toolbox: Toolbox) -> tuple[tuple[str, ...], Place] | None:
    """The way to the object that holds the tool's `arguments`, and their place in its schema."""
    try:
        if message["method"] != "tools/call":
            return None
        params = message["params"]
        way: tuple[str, ...] = ("params",)
        if toolbox.search and toolbox.search.forwards(params["name"]):
            params, way = params["arguments"], ("params", "arguments")
        served = toolbox.get(params["name"])
    except (KeyError, TypeError, MCPToolForgeError):
        return None  # The call will report what is wrong with it.
    if served and served.decimals and "arguments" in params:
        return way, served.decimals
    return None


def _restore(container: Any, written: Any, way: tuple[str, ...], place: Place) -> None:
    for step in way:
        container, written = container[step], written[step]
    container["arguments"] = with_all_digits(container["arguments"], written["arguments"], place)
