"""Finds a piece of an argument in a text that quotes it, whatever escapes that text has added.

Markdown, JSON and `repr` all escape with backslashes, and one may be applied on top of another. So
the search ignores backslashes, both in the piece and in the text.
"""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mcptoolforge._protocol.hidden_characters import spelled_out
from mcptoolforge._protocol.values import one_line
from mcptoolforge._secrets.configured import spellings_of

# Each piece costs a few searches of the text, so fewer pieces are looked for in a longer text.
_MOST_SEARCHED_CHARACTERS = 200_000_000
_PIECES_IN_ANY_TEXT = 50


class Quote(NamedTuple):
    start: int
    end: int
    piece: str


def find_quotes(text: str, pieces: Iterable[str]) -> Iterator[Quote]:
    """Find each piece in the text.

    One piece's quotes are in order; different pieces may overlap.
    """
    parts = text.split("\\")
    searched = "".join(parts)
    # Where each backslash was, as a position in the text without them.
    backslashes = list(itertools.accumulate(map(len, parts[:-1])))
    most_pieces = _PIECES_IN_ANY_TEXT + _MOST_SEARCHED_CHARACTERS // (len(text) + 1)
    for piece in itertools.islice(pieces, most_pieces):
        for wanted in _spellings(piece):
            start = searched.find(wanted)
            while start >= 0:
                end = start + len(wanted)
                # A backslash before the first character escapes it, unless the character is a
                # letter or a digit.
                before = bisect.bisect_right if wanted[0].isalnum() else bisect.bisect_left
                after = bisect.bisect_right if piece.endswith("\\") else bisect.bisect_left
                yield Quote(
                    start + before(backslashes, start), end + after(backslashes, end), piece
                )
                start = searched.find(wanted, end)


def _spellings(piece: str) -> list[str]:
    in_a_preview = spelled_out(piece, lambda character: f"<U+{ord(character):04X}>")
    spellings = {*spellings_of(piece), one_line(piece), in_a_preview}
    return sorted({each.replace("\\", "") for each in spellings} - {""})


def replace_quotes(text: str, replacements: Iterable[Quote]) -> str:
    """Puts each quote's `piece` in its place. Of two that overlap, the first covers both."""
    parts, position = [], 0
    for start, end, piece in sorted(replacements, key=lambda each: (each.start, -each.end)):
        if start >= position:
            parts += [text[position:start], piece]
        position = max(position, end)
    return "".join([*parts, text[position:]]) if parts else text
