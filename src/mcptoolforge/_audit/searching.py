"""Finding the records that hold some text, such as a customer's address."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from mcptoolforge._store.events import ABOUT_THE_STORE, EventKind
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import Transaction
from mcptoolforge.errors import ConfigurationError

# Events of these kinds hold no values of a call, and a verifier needs them whole.
NEVER_ERASED = (*ABOUT_THE_STORE, EventKind.ERASED)
_PAGE = 500
_ESCAPED_LETTERS = re.compile(r"(?:\\u[0-9A-Fa-f]{4})+")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
# Digits, and Latin, Greek and Cyrillic letters. Other scripts may put no spaces between words.
_IN_A_WORD = r"[0-9a-z\u00df-\u00f6\u00f8-\u024f\u0300-\u052f\u1e00-\u1fff]"
# None of these is a country's domain, as "py" and "md" are.
_FILE_EXTENSIONS = (
    "7z|bak|bz2|csv|dat|db|docx?|eml|gif|gz|html?|ics|jpe?g|jsonl?|log|mbox|msg|ndjson|od[st]"
    "|parquet|pdf|pem|png|pptx?|rtf|sql|sqlite|svg|tar|tgz|tmp|toml|tsv|txt|vcf|webp|xlsx?|xml|xz"
    "|ya?ml|zip"
)
_MOST_LONGER_WORDS = 10
# A longer word is named with at most this many characters on each side of the text.
_MOST_AROUND = 64
_VALUES = "caller, arguments, question"


class TextSearch:
    """Matches a text in any case, but never inside a longer word, number or e-mail address.

    An erasure would otherwise take the records of c-12 with those of c-1.
    """

    def __init__(self, text: str) -> None:
        self._wanted = wanted = _folded(text).strip()
        if not wanted:
            raise ConfigurationError(
                "The text to look for is empty. Give a name, an address or an id."
            )
        self._whole = re.compile(_as_a_whole(wanted))
        # An escape may be the next letter of a longer name, as in Ren\u00e9e.
        self._whole_in_raw_text = re.compile(self._whole.pattern + r"(?!\\u[0-9a-f]{4})")
        part = f"{_IN_A_WORD}|[._+'@-]" if "@" in wanted else _IN_A_WORD
        self._rest_of_word = re.compile(f"(?:{part}){{0,{_MOST_AROUND}}}")
        self._longer_words: list[str] = []

    def matches(self, value: str) -> bool:
        return any(
            self._wanted in text and whole.search(text) for text, whole in self._readings(value)
        )

    def _readings(self, value: str) -> Iterator[tuple[str, re.Pattern[str]]]:
        """A result is often JSON itself, in which a name may be written with escapes.

        But in a path such as C:\\tom or CORP\\u1234 the backslash is no escape, so every reading is
        searched.
        """
        readings = {_ESCAPED_LETTERS.sub(_unescaped, value): self._whole}
        readings.setdefault(value, self._whole_in_raw_text)
        for text, whole in readings.items():
            yield _folded(text), whole
            if "\\" in text:
                yield _folded(_ESCAPED_SPACE.sub(_unescaped, text)), whole

    def is_in(self, values: Iterable[Any]) -> bool:
        """Search JSON values. If none matches, note the longer words that hold the text."""
        near = []
        for value in _texts_in(values):
            if reading := self._first_reading_with_it(value):
                if self.matches(value):
                    return True
                near.append(reading)
        for reading in near:
            self._note_longer_words(reading)
        return False

    def _first_reading_with_it(self, value: str) -> str:
        return next((text for text, _ in self._readings(value) if self._wanted in text), "")

    def _note_longer_words(self, text: str) -> None:
        wanted, words = self._wanted, set(self._longer_words)
        for found in re.finditer(re.escape(wanted), text):
            backwards = text[max(found.start() - _MOST_AROUND, 0) : found.start()][::-1]
            before, after = self._word_at(backwards, 0)[::-1], self._word_at(text, found.end())
            words.add(before + wanted + after)

        def likelihood(word: str) -> tuple[bool, int, str]:
            """A form of a name usually begins or ends with that name."""
            return not (word.startswith(wanted) or word.endswith(wanted)), len(word), word

        self._longer_words = sorted(words - {wanted}, key=likelihood)[: _MOST_LONGER_WORDS + 1]

    def _word_at(self, text: str, start: int) -> str:
        found = self._rest_of_word.match(text, start)
        return found[0].rstrip("._+'@-") if found else ""

    def about_longer_words(self) -> str | None:
        """No rule can tell another form of a customer's name from another customer's name."""
        if not self._longer_words:
            return None
        named = ", ".join(self._longer_words[:_MOST_LONGER_WORDS])
        more = ", and more" if self._longer_words[_MOST_LONGER_WORDS:] else ""
        return (
            f"The text is also in longer words or addresses, which do not match: {named}{more}."
            " If one of them is the same customer's, give it to --containing too."
        )

    def ids_in(self, store: Store) -> list[str]:
        """Every event is searched, since a record shows only the last version of its question."""
        found = (
            row.record
            for row in _rows(store)
            if row.kind not in NEVER_ERASED and self.is_in(_values_of(row))
        )
        return list(dict.fromkeys(found))


def _as_a_whole(wanted: str) -> str:
    """A pattern for the text where nothing continues it."""
    text, before, after = re.escape(wanted), f"(?<!{_IN_A_WORD})", f"(?!{_IN_A_WORD})"
    if "@" in wanted:
        # In N'ann@example.com' the apostrophe is a quote, and in o'ann@example.com it is not.
        is_quoted = f"(?<!'{_IN_A_WORD}')(?={text}'(?!{_IN_A_WORD}))"
        before += f"(?<!{_IN_A_WORD}[._+-])(?:(?<!{_IN_A_WORD}')|{is_quoted})"
        ends = [f"(?![.-]{_IN_A_WORD})", rf"(?=\.(?:{_FILE_EXTENSIONS})(?!{_IN_A_WORD}))"]
        if "." in wanted.rpartition("@")[2]:
            ends.append("(?=-[0-9])")
        after += f"(?:{'|'.join(ends)})"
    before = before if re.match(_IN_A_WORD, wanted) else ""
    after = after if re.match(_IN_A_WORD, wanted[-1]) else ""
    return before + text + after


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _rows(store: Store) -> Iterator[Any]:
    of_format_1 = (
        f"SELECT id AS place, id AS record, 'recorded' AS kind, {_VALUES}, '{{}}' AS details"
        " FROM mcptoolforge_audit WHERE server || '' = ? AND id > ? ORDER BY id"
    )
    of_events = (
        f"SELECT number AS place, record, kind, {_VALUES}, details"
        " FROM mcptoolforge_events WHERE server || '' = ? AND number > ? ORDER BY number"
    )

    def page(sql: str, after: object, transaction: Transaction) -> list[Any]:
        return transaction.rows(f"{sql} LIMIT {_PAGE}", store.server, after)

    for sql, after in ((of_format_1, ""), (of_events, -1)):
        while rows := store.database.transact(partial(page, sql, after), writes=False):
            yield from rows
            after = rows[-1].place


def _values_of(row: Any) -> list[Any]:
    details = _decoded(row.details)
    # The keys of `details` are not searched, since they are the same in every record.
    values = list(details.values()) if isinstance(details, dict) else [details]
    return [*values, _decoded(row.caller), _decoded(row.arguments), row.question]


def _texts_in(values: Iterable[Any]) -> Iterator[str]:
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list):
            waiting += value
        elif value is not None:
            yield str(value)


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads(f'"{escapes[0]}"'))


def _decoded(stored: Any) -> Any:
    try:
        return json.loads(stored, parse_float=str)
    except (ValueError, TypeError, RecursionError):
        return stored
