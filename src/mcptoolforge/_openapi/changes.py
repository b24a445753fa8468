"""What a user changes about one tool, in an overlay or from the `customize` hook."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, cast

from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

# The key of an operation under which an overlay puts its `ToolChanges`.
EXTENSION = "x-mcptoolforge"

Slashes = Literal["keep", "escape", "refuse"]


class ToolChanges(TypedDict, total=False):
    """How one operation's tool differs from what its description would give."""

    name: str
    description: str
    category: Literal["read", "write"]
    # Which of the body's media types is sent.
    media_type: str
    # Arguments that are never sent, and arguments that always have one value.
    hide: Sequence[str]
    fix: Mapping[str, Any]
    # What becomes of a slash in each of these path arguments.
    slashes: Mapping[str, Slashes]


def checked_changes(given: Any, place: str) -> ToolChanges:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ConfigurationError(
            f"{place} must be a mapping, such as {{'category': 'read'}}, not {given!r}."
        )
    for key, value in given.items():
        if key not in ToolChanges.__annotations__:
            known = list(ToolChanges.__annotations__)
            hint = suggestion(str(key), known) or f". The keys are {', '.join(known)}."
            raise ConfigurationError(f"{place} has the unknown key {key!r}{hint}")
        wanted = _misfit(key, value)
        if wanted:
            shown = "" if key == "fix" else f", not {value!r}"
            raise ConfigurationError(f"{place}: {key} must be {wanted}{shown}.")
    return cast(ToolChanges, dict(given))


def merged(first: ToolChanges, second: ToolChanges) -> ToolChanges:
    """Combine two sets of changes. Where both set the same thing, `second` wins."""
    if not first or not second:
        return first or second
    both = first | second
    both["hide"] = [*first.get("hide", ()), *second.get("hide", ())]
    both["fix"] = {**first.get("fix", {}), **second.get("fix", {})}
    both["slashes"] = {**first.get("slashes", {}), **second.get("slashes", {})}
    return both


def _misfit(key: str, value: Any) -> str | None:
    """None if `value` is valid for `key`. Otherwise, words that say what it must be."""
    match key:
        case "name":
            fits = isinstance(value, str) and bool(re.fullmatch(r"[A-Za-z_][\w-]*", value, re.A))
            wanted = "letters, digits, _ and -, beginning with a letter"
        case "category":
            fits, wanted = value in ("read", "write"), "'read' or 'write'"
        case "hide":
            fits = isinstance(value, list | tuple) and all(isinstance(v, str) for v in value)
            wanted = "a list of argument names"
        case "fix":
            fits, wanted = isinstance(value, Mapping), "a mapping from argument names to values"
        case "slashes":
            choices = ("keep", "escape", "refuse")
            fits = isinstance(value, Mapping) and all(each in choices for each in value.values())
            wanted = "a mapping from argument names to 'keep', 'escape' or 'refuse'"
        case _:
            fits, wanted = isinstance(value, str) and bool(value.strip()), "text"
    return None if fits else wanted
