"""Which characters could disguise a value, and which are part of ordinary spelling.

Many scripts need characters that cannot be seen, such as the half-space of Persian. Such a
character is left alone only beside the letters that need it. Anywhere else it is spelled out.
"""

import re
import unicodedata
from collections.abc import Callable

# Python counts these characters as printable, but they take no room: selectors, fillers and their
# like.
_INVISIBLE = (
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_SELECTOR = "[\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]"
# The spaces that are wide enough to be seen.
_SPACE = "[\xa0\u2000-\u2009\u202f\u205f\u3000]"
# Python counts these characters as controls, but they are signs that can be seen.
_VISIBLE_SIGN = "[\u0600-\u0605\u06dd\u070f\u0890\u0891\u08e2]"
# The whole of the emoji planes, since a phone may have emoji that this Python does not know.
_EMOJI = "[\u2194-\u21aa\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
# Arabic and its neighbours, the scripts of India, and Mongolian.
_JOINING_SCRIPT = "[\u0600-\u0dff\u1800-\u18af]"
# Thai, Lao, Myanmar and Khmer, which mark the end of a word with a space of no width.
_UNSPACED_SCRIPT = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
_RIGHT_TO_LEFT = "[\u05d0-\u05f2\u0620-\u064a\u066e-\u06d3\u0710-\u08c9\ufb1d-\ufdfc\ufe70-\ufefc]"
_DIRECTION_OF_MARK = {"\u200e": "L", "\u200f": "R", "\u061c": "R"}
# A direction mark is judged by the letters within this many characters of it.
_NEARBY = 30
# With more direction marks than this, judging each would take too long, so every hidden character
# is spelled out.
_MOST_MARKS = 10_000
_BLACK_FLAG = "\U0001f3f4"
# The flags of England, Scotland and Wales. Other tag characters can carry hidden text.
_FLAGS = [
    _BLACK_FLAG + "".join(chr(0xE0000 + ord(letter)) for letter in f"{region}\x7f")
    for region in ("gbeng", "gbsct", "gbwls")
]


def spelled_out(
    text: str, spell: Callable[[str], str], keep: str = "", *, is_code: bool = False
) -> str:
    """`text` with `spell` applied to each character that could disguise it, except those in `keep`.

    `is_code` also spells out unusual spaces beside ASCII text. In code, a space that only looks
    like the plain one changes what the line does.
    """
    if text.isprintable() and (text.isascii() or not re.search(_INVISIBLE, text)):
        return text
    suspects = {char for char in set(text).difference(keep) if _is_suspect(char)}
    if not suspects:
        return text
    if sum(map(text.count, _DIRECTION_OF_MARK)) > _MOST_MARKS:
        return text.translate({ord(char): spell(char) for char in suspects})
    return "".join(
        spell(char) if char in suspects and not _is_ordinary(text, at, is_code) else char
        for at, char in enumerate(text)
    )


def has_right_to_left(text: str) -> bool:
    return not text.isascii() and bool(re.search(_RIGHT_TO_LEFT, text))


def _is_suspect(char: str) -> bool:
    return not char.isprintable() or _is(_INVISIBLE, char)


def _is(pattern: str, char: str) -> bool:
    return not char.isascii() and bool(re.match(pattern, char))


def _is_ordinary(text: str, at: int, is_code: bool) -> bool:
    char = text[at]
    if char.isascii():
        return False
    before, after = text[at - 1 : at] if at else "", text[at + 1 : at + 2]
    if _is(_SPACE, char):
        return not is_code or not (before.isascii() or after.isascii())
    if _is(_EMOJI, char) or _is(_VISIBLE_SIGN, char):
        return True
    if _is(_SELECTOR, char):
        return _takes_selector(before) or (after == "\u20e3" and before in set("0123456789#*"))
    if char == "\u200d" and _is(_EMOJI, after):
        return _is(_EMOJI, text[max(at - 2, 0) : at].removesuffix("\ufe0f")[-1:])
    if char in "\u200c\u200d":
        return _is_letter_of(_JOINING_SCRIPT, before) and not _is_latin_or_digit(after)
    if char == "\u200b":
        return _is_letter_of(_UNSPACED_SCRIPT, before) and _is_letter_of(_UNSPACED_SCRIPT, after)
    if char in _DIRECTION_OF_MARK:
        return _is_harmless_mark(text, at)
    start = text.rfind(_BLACK_FLAG, max(at - 6, 0), at)
    return start >= 0 and text[start : start + 7] in _FLAGS


def _is_letter_of(script: str, char: str) -> bool:
    return _is(script, char) and unicodedata.category(char)[0] in "LM" and not _is_suspect(char)


def _is_latin_or_digit(char: str) -> bool:
    return char.isdigit() or (char.isalpha() and "LATIN" in unicodedata.name(char, ""))


def _takes_selector(char: str) -> bool:
    """Whether a variation selector may follow: after emoji, signs, CJK or Mongolian letters."""
    if char.isascii():
        return False
    is_sign = unicodedata.category(char) in ("So", "Sm") or char in "\u203c\u2049\u2139\u3030\u303d"
    is_ideograph = unicodedata.name(char, "").startswith("CJK")
    return is_sign or is_ideograph or _is(_EMOJI, char) or _is_letter_of("[\u1800-\u18af]", char)


def _is_harmless_mark(text: str, at: int) -> bool:
    """Whether this direction mark agrees with a letter beside it.

    Any other mark could make two numbers appear in the wrong order.
    """
    before = text[max(at - _NEARBY, 0) : at].rpartition("\n")[2]
    after = text[at + 1 : at + _NEARBY].partition("\n")[0]
    if _is_latin_or_digit(before[-1:]) and _is_latin_or_digit(after[:1]):
        return False
    if before[-1:] in _DIRECTION_OF_MARK or not has_right_to_left(before + after):
        return False
    if has_right_to_left(before[-1:] + after[:1]):
        return True
    last_letter = next(filter(str.isalpha, reversed(before)), "")
    direction = "R" if has_right_to_left(last_letter) else "L"
    return direction == _DIRECTION_OF_MARK[text[at]]
