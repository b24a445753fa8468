"""Masks the rest of a password in what is kept or sent on: the trail and notices.

The person who decides sees a password from its first space or shell character on, since a command
could begin there. Nobody decides by a record, so there the whole value is masked. A record must
still say what ran, so in a command only what quotes make into one word is masked.
"""

import bisect
import json
import re
from collections.abc import Iterator
from typing import Any

from mcptoolforge._secrets.configured import configured_names
from mcptoolforge._secrets.masking import MASK_PATTERN, Masker
from mcptoolforge._secrets.names import SUBSTITUTION, SecretNames
from mcptoolforge._secrets.shapes import (
    HARMLESS,
    SecretKind,
    SecretSpan,
    merged,
    whole_url_passwords,
)

_NAME_OF_A_COMMAND = re.compile(r"(?i)command|cmd|script|sql|query|code|args|argv")
_QUOTED = re.compile(r"""\\.|('[^']*+'|"(?:[^"\\]++|\\.)*+")|['"].*+""", re.DOTALL)
# By the quote around the text.
_BEGINS_A_COMMAND = {"": re.compile(r"[\s;&|<>`]|\$\("), '"': re.compile(r"`|\$\(")}
_LINE_WITH_WORDS = re.compile(
    r"^[ \t]{0,40}+([\w-]{2,80}+)(?:=|: )(\w[\w!.-]*+(?: \w[\w!.-]*+)++)\r?$", re.MULTILINE
)
_PLAIN = re.compile(rf"(?:{HARMLESS}|[/#])*+")


def arguments_for_record(arguments: str) -> str:
    """`arguments` is JSON in which the masks for a question are already in place."""
    data = json.loads(arguments)
    masked = _walk(data, is_command=False)
    return arguments if masked == data else json.dumps(masked)


def _walk(data: Any, *, is_command: bool) -> Any:
    if isinstance(data, dict):
        return {
            key: _walk(item, is_command=is_command or bool(_NAME_OF_A_COMMAND.search(key)))
            for key, item in data.items()
        }
    if isinstance(data, list):
        return [_walk(item, is_command=is_command) for item in data]
    return text_for_record(data, is_command=is_command) if isinstance(data, str) else data


def text_for_record(text: str, *, is_command: bool = False) -> str:
    # For the search, each mask looks like the start of the password that it stands for.
    searched = MASK_PATTERN.sub(lambda mask: "0" * len(mask[0]), text)
    names = SecretNames(configured_names())
    phrases = () if is_command else _phrases(searched, names)
    found = names.find(searched, is_output=True)
    spans = merged([*found, *whole_url_passwords(searched), *phrases])
    if spans and is_command:
        spans = _single_words(searched, spans)
    parts, position = [], 0
    for start, end, _ in spans:
        # A plain value is either a mask already, or was shown on purpose.
        if not (_PLAIN.fullmatch(searched, start, end) or SUBSTITUTION.search(text, start, end)):
            first = MASK_PATTERN.match(text, start, end)
            parts += [text[position:start], first[0] if first else Masker().mask(text[start:end])]
            position = end
    return "".join([*parts, text[position:]])


def _phrases(text: str, names: SecretNames) -> Iterator[SecretSpan]:
    """A file of settings needs no quotes around several words. A sentence has a capital."""
    for line in _LINE_WITH_WORDS.finditer(text):
        # With a value this short, only a name that leaves no doubt makes a secret.
        if not line[1].istitle() and names.start_of_secret(line[1], "x") is not None:
            yield SecretSpan(*line.span(2), SecretKind.PASSWORD)


def _single_words(command: str, spans: list[SecretSpan]) -> list[SecretSpan]:
    quoted = [match.span() for match in _QUOTED.finditer(command) if match[1]]

    def is_one_word(start: int, end: int) -> bool:
        before = bisect.bisect_left(quoted, (start, 0))
        is_quoted = before and end < quoted[before - 1][1]
        quote = command[quoted[before - 1][0]] if is_quoted else ""
        return quote == "'" or not _BEGINS_A_COMMAND[quote].search(command, start, end)

    return [span for span in spans if is_one_word(span.start, span.end)]
