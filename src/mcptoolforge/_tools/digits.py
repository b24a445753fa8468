"""Finds the arguments and answers in a message that may have lost digits when it was decoded."""

from typing import Any

from mcptoolforge._protocol.exact_numbers import decode_wrapping, may_be_rounded
from mcptoolforge._signatures.decimals import as_written, with_all_digits
from mcptoolforge._tools.pipeline import ServedTool
from mcptoolforge._tools.toolbox import Toolbox
from mcptoolforge.errors import MCPToolForgeError

# The keys that lead from a message to a tool's arguments.
_Way = tuple[str | int, ...]


def restore_digits(message: Any, source: bytes, toolbox: Toolbox) -> None:
    """Put the exact numbers from `source` back into `message`.

    This must happen before anything reads the message, so that a yes is bound to the exact number.
    """
    if type(message) is dict and _needs_no_digits(message, toolbox):
        return
    if not may_be_rounded(source):
        return
    calls: list[tuple[_Way, ServedTool]] = []
    forms: list[_Way] = []
    for index, each in enumerate(message if type(message) is list else (message,)):
        if found := _call_that_keeps_digits(each, toolbox):
            way, served = found
            calls.append(((index, *way) if type(message) is list else way, served))
        forms += [(index, *way) if type(message) is list else way for way in _forms_in(each)]
    wrapped = written = None
    for way in forms:
        wrapped = wrapped or decode_wrapping(source)
        _at(way, message)["content"] = _at(way, wrapped)["content"]
    for way, served in calls:
        params = _at(way, message)
        if served.spec.takes_plain_json:
            wrapped = wrapped or decode_wrapping(source)
            params["arguments"] = _at(way, wrapped)["arguments"]
        elif served.decimals:
            written = written or as_written(source)
            text = _at(way, written)["arguments"]
            params["arguments"] = with_all_digits(params["arguments"], text, served.decimals)


def _needs_no_digits(message: dict[str, Any], toolbox: Toolbox) -> bool:
    """A quick check that lets most requests skip the search for rounded numbers."""
    params = message.get("params")
    may_have_form = "result" in message or (type(params) is dict and "inputResponses" in params)
    if may_have_form and _forms_in(message):
        return False
    return _call_that_keeps_digits(message, toolbox) is None


def _forms_in(message: Any) -> list[_Way]:
    """The paths to the answers to forms. An answer may go to an upstream, so it must stay exact."""
    match message:
        case {"result": {"action": str(), "content": dict(content)}} if content:
            return [("result",)]
        case {"params": {"inputResponses": dict(answers)}}:
            forms = (key for key, each in answers.items() if _forms_in({"result": each}))
            return [("params", "inputResponses", key) for key in forms]
    return []


def _call_that_keeps_digits(message: Any, toolbox: Toolbox) -> tuple[_Way, ServedTool] | None:
    try:
        if message["method"] != "tools/call":
            return None
        params = message["params"]
        way: _Way = ("params",)
        if toolbox.search and toolbox.search.forwards(params["name"]):
            params, way = params["arguments"], ("params", "arguments")
        served = toolbox.get(params["name"])
    except (KeyError, TypeError, MCPToolForgeError):
        return None  # The call will report what is wrong with it.
    if served and served.keeps_digits and "arguments" in params:
        return way, served
    return None


def _at(way: _Way, value: Any) -> Any:
    for step in way:
        value = value[step]
    return value
