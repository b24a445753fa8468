"""An OpenAPI Overlay, 1.0 or 1.1: actions that change a description without editing its file."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import jsonpath

from mcptoolforge._openapi.changes import EXTENSION, checked_changes
from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.operations import METHODS
from mcptoolforge._openapi.sources import Source, copied, load
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

_ACTION_KEYS = ("target", "description", "update", "copy", "remove")
# Each `copy` can double the description.
_MOST_WRITTEN_VALUES = 1_000_000


def apply_overlay(
    document: Document, source: Source, base_url: str, headers: Mapping[str, str]
) -> None:
    overlay, label, _, _ = load(source, "The overlay", base_url, headers)
    if not isinstance(overlay, dict) or "overlay" not in overlay:
        raise ConfigurationError(
            f"{label} is not an overlay: it needs 'overlay: 1.1.0' at its top."
        )
    if not re.match(r"1\.[01](\.|$)", str(overlay["overlay"])):
        raise ConfigurationError(
            f"{label} is Overlay {overlay['overlay']}, and only 1.0 and 1.1 are applied."
        )
    if not field(overlay, "actions", list):
        raise ConfigurationError(f"{label} needs 'actions', a list of at least one.")
    editor = _Editor(copied(document.root))
    for number, action in enumerate(overlay["actions"], 1):
        try:
            editor.apply(action)
        except (ValueError, ConfigurationError) as error:
            reason = str(error).removesuffix(".")
            ending = "" if reason.endswith("?") else "."
            raise ConfigurationError(f"{label}, action {number}: {reason}{ending}") from None
    document.replace_root(editor.root)


class _Editor:
    def __init__(self, root: JSON) -> None:
        self.root = root
        self._written_values = 0

    def apply(self, action: Any) -> None:
        if not field(action, "target", str):
            raise ValueError("it needs a 'target', such as $.paths['/pets'].get")
        for key in action:
            if key not in _ACTION_KEYS and not key.startswith("x-"):
                raise ValueError(f"there is no key {key!r}{suggestion(key, _ACTION_KEYS)}")
        if not isinstance(action.get("remove", False), bool):
            raise ValueError(f"remove must be true or false, not {action['remove']!r}")
        matches = self._select(action["target"])
        if action.get("remove"):
            _remove(matches)
        elif "update" in action and "copy" in action:
            raise ValueError("give only one of 'update' and 'copy'")
        elif "update" in action:
            self._update(matches, action["update"])
        elif "copy" in action:
            originals = self._select(str(action["copy"]))
            if len(originals) > 1:
                raise ValueError(f"copy must select one node, and selects {len(originals)}")
            self._update(matches, copied(originals[0].obj))
        else:
            raise ValueError("it needs one of 'update', 'copy' and 'remove: true'")

    def _select(self, query: str) -> list[jsonpath.JSONPathMatch]:
        try:
            found = {match.parts: match for match in jsonpath.finditer(query, self.root)}
        except (jsonpath.JSONPathError, re.error, OverflowError) as error:
            raise ValueError(
                f"{query} is not valid JSONPath ({error.args[0]}). "
                "A path goes in brackets and quotes, as in $.paths['/pets'].get"
            ) from None
        # The standard allows an action that matches nothing. We refuse it, since it may have been
        # meant to hide something.
        if not found:
            raise ValueError(f"{query} matches nothing in the description")
        if any(map(_is_a_key, found.values())):
            raise ValueError(f"{query} selects the names of keys, and an action needs their values")
        return list(found.values())

    def _update(self, matches: list[jsonpath.JSONPathMatch], value: Any) -> None:
        for key in value if isinstance(value, dict) else ():
            # Any other `x-` key is ignored, so a misspelt key would silently change nothing.
            if key != EXTENSION and get_close_matches(key.lower(), [EXTENSION], cutoff=0.8):
                raise ValueError(f"{key!r} would change nothing. Did you mean '{EXTENSION}'?")
        if isinstance(value, dict) and EXTENSION in value:
            checked_changes(value[EXTENSION], EXTENSION)
            if not any(_is_operation(match.parts) for match in matches):
                raise ValueError(
                    f"{EXTENSION} goes on an operation, and {matches[0].path} is not one"
                )
        kinds = {_kind(match.obj): match.path for match in matches}
        if len(kinds) > 1:
            found = " and ".join(f"{kind} at {path}" for kind, path in kinds.items())
            raise ValueError(f"its target must select nodes of one kind, and selects {found}")
        self._written_values += _count_values(value) * len(matches)
        if self._written_values > _MOST_WRITTEN_VALUES:
            raise ValueError(f"the overlay writes over {_MOST_WRITTEN_VALUES:,} values")
        for match in matches:
            own = copied(value)
            if isinstance(match.obj, list) and not isinstance(own, list):
                own = [own]
            result = _merged(match.obj, own, match.path)
            if match.parent is not None:
                _holder(match)[match.parts[-1]] = result


def _is_a_key(match: jsonpath.JSONPathMatch) -> bool:
    """Whether the match is a key's name. The library's non-standard `~` operator selects those."""
    parent = match.parent.obj if match.parent else None
    return isinstance(parent, dict) and match.parts[-1] not in parent


def _holder(match: jsonpath.JSONPathMatch) -> Any:
    if match.parent is None:
        raise ValueError("the whole description cannot be removed")
    return match.parent.obj


def _remove(matches: list[jsonpath.JSONPathMatch]) -> None:
    def index(match: jsonpath.JSONPathMatch) -> int:
        return int(match.parts[-1]) if isinstance(_holder(match), list) else 0

    # The last item of a list goes first, so that the others keep their places.
    for match in sorted(matches, key=index, reverse=True):
        del _holder(match)[match.parts[-1]]


def _merged(old: Any, new: Any, path: str) -> Any:
    if _kind(old) != _kind(new) and old is not None:
        raise ValueError(
            f"{path} is {_kind(old)}, so {_kind(new)} cannot be merged into it; remove it first"
        )
    if isinstance(old, dict):
        for key, value in new.items():
            old[key] = _merged(old.get(key), value, f"{path}[{key!r}]")
        return old
    if isinstance(old, list):
        old += new
        return old
    return new


def _kind(value: Any) -> str:
    if isinstance(value, dict):
        return "an object"
    return "an array" if isinstance(value, list) else "a plain value"


def _is_operation(parts: tuple[int | str, ...]) -> bool:
    return len(parts) > 2 and (parts[-1] in METHODS or parts[-2] == "additionalOperations")


def _count_values(value: Any) -> int:
    if isinstance(value, dict):
        return 1 + sum(map(_count_values, value.values()))
    if isinstance(value, list):
        return 1 + sum(map(_count_values, value))
    # Long text takes the room of many values.
    return 1 + (len(value) // 64 if isinstance(value, str) else 0)
