"""An update of an upstream, as one summary for the person who reviews it.

Changes of wording come first, since a model reads descriptions as instructions. A change that
several tools share is shown once. Nothing is left out, since one answer accepts all changes.
"""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from mcptoolforge._gateway.pins import PinChange, normalised
from mcptoolforge._protocol.values import one_line

_ABSENT = object()
_WORDS = ("description", "title")
_HEADINGS = ("Wording", "New tools", "Hints", "Arguments and results")

# The keys from a tool's definition down to one value.
_Path = tuple[str, ...]


def summary(changes: Sequence[PinChange]) -> Iterator[str]:
    """Invisible characters are spelled out, since that is where an instruction would hide."""
    # For each heading, each difference with the tools that have it.
    groups: dict[str, dict[str, list[str]]] = {heading: {} for heading in _HEADINGS}
    for change in changes:
        for heading, text in _described(change):
            groups[heading].setdefault(text, []).append(change.tool or "The server")
    for heading, group in groups.items():
        if group:
            yield f"{heading}:"
        for text, tools in group.items():
            first, *others = text.split("\n")
            yield f"  {one_line(', '.join(tools))}: {first}"
            yield from (f"      {line}" for line in others)


def _described(change: PinChange) -> Iterator[tuple[str, str]]:
    if change.tool is None:
        yield "Wording", _reworded("its instructions", change.before or "", change.after or "")
    elif change.before is None:
        rest = {key: value for key, value in change.after.items() if key != "description"}
        yield "New tools", f"{_as_json(change.after.get('description', ''))}\n{_as_json(rest)}"
    else:
        for path, old, new in _differences((), normalised(change.before), normalised(change.after)):
            name = one_line(".".join(path))
            texts = ["" if each is _ABSENT else each for each in (old, new)]
            if path[-1] in _WORDS and all(isinstance(each, str) for each in texts) and any(texts):
                yield "Wording", _reworded(name, str(texts[0]), str(texts[1]))
            else:
                heading = "Hints" if path[0] in ("annotations", "_meta") else _HEADINGS[-1]
                yield heading, f"{name} {_what_became(old, new)}"


def _differences(path: _Path, old: Any, new: Any) -> Iterator[tuple[_Path, Any, Any]]:
    """The values that differ, with their paths.

    An added object is split into its keys only if it has a title or a description, so that those
    texts are shown first.
    """
    is_opened = isinstance(old, dict) or (old is _ABSENT and _has_words(new))
    if isinstance(new, dict) and is_opened:
        before = {} if old is _ABSENT else old
        for key in sorted(before.keys() | new.keys()):
            yield from _differences((*path, key), before.get(key, _ABSENT), new.get(key, _ABSENT))
    elif _ABSENT in (old, new) or _as_json(old) != _as_json(new):
        yield path, old, new


def _has_words(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_own = any(isinstance(value.get(key), str) for key in _WORDS)
    return has_own or any(map(_has_words, value.values()))


def _what_became(old: Any, new: Any) -> str:
    if old is _ABSENT:
        return f"is added: {_as_json(new)}"
    if new is _ABSENT:
        return f"is removed. It was {_as_json(old)}"
    return f"was {_as_json(old)}, and is now {_as_json(new)}"


def _reworded(name: str, old: str, new: str) -> str:
    before, after = (text.split("\n") if text else [] for text in (old, new))
    lines = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
    shown = (f"{line[0]} {one_line(line[1:])}" for line in lines if not line.startswith("@@"))
    return "\n".join([name, *shown])


def _as_json(value: Any) -> str:
    return one_line(json.dumps(value, ensure_ascii=False))
