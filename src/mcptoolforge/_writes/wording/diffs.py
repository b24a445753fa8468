"""The difference between two texts.

`difflib` can take minutes on text that a model chooses. This module matches the lines that occur
once in each text, as git's patience diff does, so its time is nearly linear in the texts' length.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator

_CONTEXT = 3
# How many levels deep the lines between two matches are searched for further matches.
_MOST_PASSES = 4
_NO_LAST_BREAK = "\\ No line break at the end"


def unified(old: str, new: str, *, is_whole_file: bool) -> str:
    """A unified diff. For a piece of a file, it shows every line and no line numbers."""
    changes = list(_changes(_lines(old), _lines(new), _MOST_PASSES))
    if is_whole_file:
        changes = list(_in_hunks(changes))
    # Two pieces usually both end in the middle of a line, which needs no remark.
    notes_ending = old.endswith("\n") != new.endswith("\n") and bool(old and new)
    ending = f"\n{_NO_LAST_BREAK}" if notes_ending else ""
    return "\n".join(line[:-1] if line.endswith("\n") else line + ending for line in changes)


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _changes(old: list[str], new: list[str], passes: int) -> Iterator[str]:
    """Each line of both texts, prefixed with a space, a minus or a plus."""
    start = _equal_lines(old, new)
    end = _equal_lines(old[start:][::-1], new[start:][::-1])
    first, last = old[:start], old[len(old) - end :]
    old, new = old[start : len(old) - end], new[start : len(new) - end]

    yield from (f" {line}" for line in first)
    matches = _matches(old, new) if passes and old and new else []
    old_at = new_at = 0
    for old_match, new_match in matches:
        if (old_at, new_at) != (old_match, new_match):
            yield from _changes(old[old_at:old_match], new[new_at:new_match], passes - 1)
        yield f" {old[old_match]}"
        old_at, new_at = old_match + 1, new_match + 1
    if matches:
        yield from _changes(old[old_at:], new[new_at:], passes - 1)
    else:
        yield from (f"-{line}" for line in old)
        yield from (f"+{line}" for line in new)
    yield from (f" {line}" for line in last)


def _equal_lines(old: list[str], new: list[str]) -> int:
    pairs = zip(old, new, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _matches(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The positions of as many lines as possible that occur once in each, in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    old_position = {line: at for at, line in enumerate(old) if in_old[line] == in_new[line] == 1}
    new_position = {old_position[line]: at for at, line in enumerate(new) if line in old_position}
    # For each length, the smallest position in `old` at which a rising sequence that long ends.
    ends: list[int] = []
    previous: dict[int, int | None] = {}
    for position in new_position:
        length = bisect.bisect(ends, position)
        previous[position] = ends[length - 1] if length else None
        ends[length : length + 1] = [position]
    matches = []
    link = ends[-1] if ends else None
    while link is not None:
        matches.append((link, new_position[link]))
        link = previous[link]
    return matches[::-1]


def _in_hunks(changes: list[str]) -> Iterator[str]:
    is_shown = [False] * len(changes)
    for at, line in enumerate(changes):
        if line[0] != " ":
            for near in range(max(at - _CONTEXT, 0), min(at + _CONTEXT + 1, len(changes))):
                is_shown[near] = True
    old_at = new_at = 1
    for shown, run in itertools.groupby(zip(is_shown, changes, strict=True), lambda each: each[0]):
        lines = [line for _, line in run]
        old_count = sum(line[0] != "+" for line in lines)
        new_count = sum(line[0] != "-" for line in lines)
        if shown:
            yield f"@@ -{_span(old_at, old_count)} +{_span(new_at, new_count)} @@\n"
            yield from lines
        old_at, new_at = old_at + old_count, new_at + new_count


def _span(start: int, count: int) -> str:
    return f"{start if count else start - 1},{count}"
