"""Finding the records that hold some text, such as a customer's address."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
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
_VALUES = "caller, arguments, question"


def matcher_for(text: str) -> Callable[[str], bool]:
    """Match `text` in any case, but never inside a longer word, number or e-mail address.

    An erasure would otherwise take the records of c-12 with those of c-1.
    """
    wanted = _folded(text).strip()
    if not wanted:
        raise ConfigurationError("The text to look for is empty. Give a name, an address or an id.")
    before, after = f"(?<!{_IN_A_WORD})", f"(?!{_IN_A_WORD})"
    if "@" in wanted:
        before += f"(?<!{_IN_A_WORD}[._+'-])"
        after += f"(?![.-]{_IN_A_WORD})"
    before = before if re.match(_IN_A_WORD, wanted) else ""
    after = after if re.match(_IN_A_WORD, wanted[-1]) else ""
    pattern = re.compile(before + re.escape(wanted) + after)
    return lambda value: bool(pattern.search(_folded(value)))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def ids_containing(store: Store, text: str) -> list[str]:
    """Every event is searched, since a record shows only the last version of its question."""
    matches = matcher_for(text)
    found = (
        row.record
        for row in _rows(store)
        if row.kind not in NEVER_ERASED and any(map(matches, _texts_of(row)))
    )
    return list(dict.fromkeys(found))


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


def _texts_of(row: Any) -> Iterator[str]:
    details = _decoded(row.details)
    # The keys of `details` are not searched, since they are the same in every record.
    waiting = list(details.values()) if isinstance(details, dict) else [details]
    waiting += [_decoded(row.caller), _decoded(row.arguments), row.question]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list):
            waiting += value
        elif value is not None:
            # A result is often JSON itself, in which a name may be written with escapes.
            yield (text := _ESCAPED_LETTERS.sub(_unescaped, str(value)))
            # In a path such as C:\tom, the backslash is no escape, so both readings are searched.
            if "\\" in text:
                yield _ESCAPED_SPACE.sub(_unescaped, text)


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads(f'"{escapes[0]}"'))


def _decoded(stored: Any) -> Any:
    try:
        return json.loads(stored, parse_float=str)
    except (ValueError, TypeError, RecursionError):
        return stored
