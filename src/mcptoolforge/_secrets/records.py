"""Masks the rest of a password in what is kept or sent on: the trail and notices.

The person who decides sees a password from its first space or shell character on, since a command
could begin there. Nobody makes a decision from a record, so in a record the whole value is masked.
A record must still say what ran, so inside a command a password is masked only if the shell reads
it as one word.
"""

import bisect
import json
import re
from collections.abc import Callable
from typing import Any

from mcptoolforge._secrets.configured import configured_names
from mcptoolforge._secrets.masking import MASK_PATTERN, NAME_OF_CODE, Masker
from mcptoolforge._secrets.names import SUBSTITUTION, SecretNames
from mcptoolforge._secrets.quotes import Quote, find_quotes, replace_quotes
from mcptoolforge._secrets.shapes import (
    HARMLESS,
    SecretSpan,
    merged,
    passwords_like_ports,
    whole_url_passwords,
)

_QUOTED = re.compile(r"""\\.|('[^']*+'|"(?:[^"\\]++|\\.)*+")|['"].*+""", re.DOTALL)
# What could begin a command, for each kind of quote around the text.
_BEGINS_A_COMMAND = {"": re.compile(r"[\s;&|<>`]|\$\("), '"': re.compile(r"`|\$\(")}
_PLAIN = re.compile(rf"(?:{HARMLESS}|[/#])*+")
_SHORTEST_UNMISTAKABLE = 4
# One of these signs stands between a name and its value, or in a URL with a password.
_SIGN_OF_A_VALUE = re.compile("[=:']|--")


class RecordMasker:
    """Masks one call's arguments for a record, and then the texts that quote them."""

    def __init__(self, arguments: str) -> None:
        """`arguments` is JSON in which the masks for a question are already in place."""
        # This maps each partly shown password, as the arguments show it, to the mask for all of it.
        self._masks: dict[str, str] = {}
        data = json.loads(arguments)
        masked = _walk(data, self._argument)
        self.arguments = arguments if masked == data else json.dumps(masked)

    def _argument(self, text: str, is_command: bool) -> str:
        passwords = _partly_shown(text, is_command)
        for start, end, mask in passwords:
            if end - start >= _SHORTEST_UNMISTAKABLE:
                self._masks[_without_masks(text[start:end])] = mask
        return replace_quotes(text, passwords)

    def quoting(self, data: Any) -> Any:
        """Mask a question or its preview, in which escapes can hide where a password ends."""
        return _walk(data, self._quoting)

    def _quoting(self, text: str, is_command: bool) -> str:
        if self._masks:
            quotes = find_quotes(_without_masks(text), self._masks)
            text = replace_quotes(text, (e._replace(piece=self._masks[e.piece]) for e in quotes))
        return text_for_record(text)


def _walk(data: Any, mask: Callable[[str, bool], str], is_command: bool = False) -> Any:
    if isinstance(data, dict):
        return {
            key: _walk(item, mask, is_command or bool(NAME_OF_CODE.search(key)))
            for key, item in data.items()
        }
    if isinstance(data, list):
        return [_walk(item, mask, is_command) for item in data]
    return mask(data, is_command) if isinstance(data, str) else data


def text_for_record(text: str) -> str:
    return replace_quotes(text, _partly_shown(text, is_command=False))


def _without_masks(text: str) -> str:
    """Replace each mask with zeros, so that a search takes it for the start of a password."""
    return MASK_PATTERN.sub(lambda mask: "0" * len(mask[0]), text)


def _partly_shown(text: str, is_command: bool) -> list[Quote]:
    """Where `text` shows a part of a password, with the mask for the whole of it."""
    if not _SIGN_OF_A_VALUE.search(text):
        return []
    searched = _without_masks(text)
    names = SecretNames(configured_names())
    phrases = () if is_command else names.find_phrases(searched)
    found = names.find(searched, is_output=True)
    like_ports = set(passwords_like_ports(searched))
    spans = merged([*found, *whole_url_passwords(searched), *like_ports, *phrases])
    if spans and is_command:
        spans = _single_words(searched, spans)
    passwords = []
    for span in spans:
        start, end, _ = span
        # Any other plain value is either a mask already, or was shown on purpose.
        is_plain = span not in like_ports and _PLAIN.fullmatch(searched, start, end)
        if not (is_plain or SUBSTITUTION.search(text, start, end)):
            first = MASK_PATTERN.match(text, start, end)
            mask = first[0] if first else Masker().mask(text[start:end])
            passwords.append(Quote(start, end, mask))
    return passwords


def _single_words(command: str, spans: list[SecretSpan]) -> list[SecretSpan]:
    quoted = [match.span() for match in _QUOTED.finditer(command) if match[1]]

    def is_one_word(start: int, end: int) -> bool:
        before = bisect.bisect_left(quoted, (start, 0))
        is_quoted = before and end < quoted[before - 1][1]
        quote = command[quoted[before - 1][0]] if is_quoted else ""
        return quote == "'" or not _BEGINS_A_COMMAND[quote].search(command, start, end)

    return [span for span in spans if is_one_word(span.start, span.end)]
