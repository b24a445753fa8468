"""Finds the base64 of a private key by its header or footer, in a key file or in source code.

A path can be written with the characters of base64, and a caller may put a key's header before it
in order to hide it. So a word that reads like a path is never counted as a part of a key.
"""

import itertools
import re
from collections.abc import Iterator

Place = tuple[int, int]

PRIVATE_KEY_HEADER = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
# A key's lines may be indented, be in a diff, or be in a string of JSON.
_BREAK = r"(?:[\s-]|\\{1,2}[rn]){1,200}+"
_PRIVATE_KEY = re.compile(
    PRIVATE_KEY_HEADER.pattern
    + rf"(?:{_BREAK}\+?(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{{0,100}}+){{0,3}}"
    + rf"{_BREAK}((?:(?:{_BREAK})?(?=[a-z0-9+/]{{0,60}}[A-Z])[A-Za-z0-9+/]{{40,}}+={{0,2}})++"
    # The last line is shorter. It must have a capital or padding, so that it is not a command.
    + rf"(?:{_BREAK}(?=[a-z0-9+/]{{0,39}}[A-Z=])[A-Za-z0-9+/]{{1,39}}+={{0,2}}"
    + r"(?=(?:[\s+]|\\{1,2}[rn]){0,200}+(?:-{5,6}END|=)))?)"
)
# In source code, quotes, comment signs or calls stand between a key's lines. So there each line is
# found by itself, and what is between the lines stays visible.
START_OF_LINE = r"(?:(?<=\\[rn])|(?<![A-Za-z0-9+/\\]))"
_LABEL_OR_LINE = re.compile(
    r"-----(?P<edge>BEGIN|END) (?P<label>[A-Z0-9 ]{1,50}+)-----"
    rf"|{START_OF_LINE}(?=[a-z0-9+/]{{0,59}}[A-Z])(?=[A-Z0-9+/]{{0,59}}[a-z])"
    r"[A-Za-z0-9+/]{60,}+={0,2}"
)
# The last line is shorter, so it could be a word of a command. `_last_line` tells them apart.
_SHORT_LINE = re.compile(rf"{START_OF_LINE}[A-Za-z0-9+/]{{2,}}+={{0,2}}(?![^\\\"'\r\n])")
_SHORTEST_RANDOM_WORD = 16
_LONGEST_GAP = 250
# The letter of an escape such as `\n` does not belong to the word that follows it.
_WORD = re.compile(r"(?<!\\)[A-Za-z0-9+/]++=*+")


def find_private_keys(text: str) -> Iterator[Place]:
    """The places are in no order, and may overlap."""
    if "PRIVATE KEY" not in text:
        return
    # JSON may escape a slash. This replacement keeps each line in one piece, and at its place.
    text = text.replace("\\/", "+/")
    whole_keys = (match.span(1) for match in _PRIVATE_KEY.finditer(text))
    for place in itertools.chain(whole_keys, _lines_in_code(text)):
        yield from _without_paths(text, *place)


def _lines_in_code(text: str) -> Iterator[Place]:
    """Each line of base64 in a series that follows a private key's header or ends at its footer."""
    series: list[Place] = []
    follows_header, end = False, 0
    for match in _LABEL_OR_LINE.finditer(text):
        if match.start() > end + _LONGEST_GAP:
            yield from _last_line_without_footer(text, end) if follows_header and series else ()
            series, follows_header = [], False
        is_private = "PRIVATE KEY" in (match["label"] or "")
        if match["edge"] is None:
            series.append(match.span())
            if follows_header:
                yield match.span()
        else:
            if is_private and match["edge"] == "END" and series:
                yield from () if follows_header else series
                yield from _last_line(text, end, match.start())
            series, follows_header = [], is_private and match["edge"] == "BEGIN"
        end = match.end()
    if follows_header and series:
        yield from _last_line_without_footer(text, end)


def _last_line(text: str, start: int, end: int) -> Iterator[Place]:
    """The first word that has padding, is a whole line in a string, or is long and random."""
    for word in _SHORT_LINE.finditer(text, start, end):
        is_in_string = text[word.start() - 1] in "\"'" and text[word.end()] == "\\"
        if word[0].endswith("=") or is_in_string or _is_long_and_random(word[0]):
            yield word.span()
            return


def _last_line_without_footer(text: str, start: int) -> Iterator[Place]:
    """Any command may follow a key that is cut off, so only a long and random word counts."""
    words = _SHORT_LINE.finditer(text, start, start + _LONGEST_GAP)
    return itertools.islice((word.span() for word in words if _is_long_and_random(word[0])), 1)


def _is_long_and_random(word: str) -> bool:
    return len(word) >= _SHORTEST_RANDOM_WORD and not word.isupper() and _may_be_random(word)


def _without_paths(text: str, start: int, end: int) -> Iterator[Place]:
    words = _WORD.finditer(text, start, end)
    for is_path, group in itertools.groupby(words, lambda word: _reads_like_a_path(word[0])):
        if not is_path:
            neighbours = list(group)
            yield neighbours[0].start(), neighbours[-1].end()


def _reads_like_a_path(word: str) -> bool:
    return "/" in word and not word.endswith("=") and not _may_be_random(word)


def _may_be_random(word: str) -> bool:
    """In random base64, over half of the characters are capitals or digits, and few are slashes."""
    capitals_and_digits = sum(each.isupper() or each.isdigit() for each in word)
    return capitals_and_digits >= len(word) / 4 and word.count("/") <= len(word) / 8
