"""YAML read as the JSON data that OpenAPI and skills mean by it.

PyYAML's loaders follow YAML 1.1, where `NO` is false, `2024-01-01` a date and `010` eight. They
also recurse in C without a limit. So this module uses only PyYAML's parser, and builds the values.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import yaml

_MOST_DEPTH = 200
# Each use of an anchor is walked again later, so a few lines could stand for billions of values.
_MOST_ALIASED_VALUES = 2_000_000
_MOST_VALUES_IN_KEY = 10
_LONGEST_KEY = 1000
_WORDS = {
    spelling: value
    for word, value in {"null": None, "~": None, "": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


@dataclass
class _Open:
    """A collection whose end has not been read. A mapping's keys and values alternate."""

    is_mapping: bool
    anchor: str | None
    items: list[Any]
    size: int = 1


def parse_yaml(text: str) -> Any:
    """The first document in `text`. Raises `ValueError` with the line of a fault."""
    try:
        return _build(text)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        if mark := getattr(error, "problem_mark", None):
            # Show the character, since it may be invisible, as a tab is.
            problem = problem.replace("found character that", f"{text[mark.index :][:1]!r}")
        raise ValueError(problem) from None


def _build(text: str) -> Any:
    stack = [_Open(False, None, [])]
    anchors: dict[str | None, tuple[Any, int]] = {}
    aliased = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        top = stack[-1]
        if isinstance(event, yaml.ScalarEvent):
            is_text = _expects_key(top) or event.style or (event.tag or "").endswith(":str")
            value, size, anchor = event.value if is_text else _scalar(event.value), 1, event.anchor
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _fault(event, f"*{event.anchor} names no anchor that ends before it")
            (value, size), anchor = anchors[event.anchor], None
            if (aliased := aliased + size) > _MOST_ALIASED_VALUES:
                raise _fault(event, f"aliases stand for over {_MOST_ALIASED_VALUES:,} values")
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > _MOST_DEPTH:
                raise _fault(event, f"nesting is over {_MOST_DEPTH} levels deep")
            stack.append(_Open(isinstance(event, yaml.MappingStartEvent), event.anchor, []))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value = _mapping(top.items) if top.is_mapping else top.items
            size, anchor = top.size, stack.pop().anchor
        else:
            continue
        if len(stack) == 1:
            return value
        if isinstance(value, dict | list) and _expects_key(stack[-1]):
            _check_key(event, value, size)
        if anchor:
            anchors[anchor] = value, size
        stack[-1].items.append(value)
        stack[-1].size += size
    return None


def _expects_key(collection: _Open) -> bool:
    return collection.is_mapping and len(collection.items) % 2 == 0


def _check_key(event: yaml.Event, key: object, size: int) -> None:
    """Refuse a large list or mapping that is used as a key.

    Small ones are allowed and become text, since YAML reads a placeholder such as `{{name}}` as a
    mapping that is a key. Each key inside a key doubles the length of that text.
    """
    if size > _MOST_VALUES_IN_KEY or len(str(key)) > _LONGEST_KEY:
        raise _fault(event, "a list or a mapping is used as a key")


def _scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _WORDS.get(text, text)


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping = dict(zip(map(str, items[::2]), items[1::2], strict=True))
    merged = mapping.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if isinstance(other, dict):
            mapping = other | mapping
    return mapping


def _fault(event: yaml.Event, problem: str) -> ValueError:
    return ValueError(f"{problem} at line {event.start_mark.line + 1 if event.start_mark else 1}")
