"""The readings of a whole call.

Trying every reading of one value with every reading of the others would take too long for a long
list. So all values of one kind change together: all paths are taken as sent, then all as tidied,
and so on. A tool treats all its paths in the same way, so one of these readings is what the tool
does.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._rules.meaning.arguments import (
    ArgumentFinder,
    ArgumentKind,
    FoundArgument,
    Steps,
    TwoTyped,
)
from mcptoolforge._rules.meaning.commands import CommandValue
from mcptoolforge._rules.meaning.literals import Literals
from mcptoolforge._rules.meaning.paths import LONGEST_PATH, Disk, PathValue
from mcptoolforge._rules.meaning.sql import SqlValue
from mcptoolforge._rules.meaning.urls import UrlValue

MOST_VALUES = 2000
MOST_READINGS = 1000
MOST_CHARACTERS = 500_000
MOST_WORDS = 10_000
_WORD_OR_SIGN = re.compile(r"""[^\s'"`\\;&|<>(),]+|[^ \t]""")
_LIKE_A_PATH = re.compile(r"(?!-|.*://)(?=.*[/\\.]).{1,4096}")
_DEEPEST_PATH = 100
# A condition reads each value in each reading, so the number of values times the number of readings
# is limited too.
_MOST_WORK = 50_000

Value = PathValue | UrlValue | CommandValue | SqlValue
# The text of each value that has a kind, in the order of `CallMeaning.found`.
Reading = tuple[str, ...]


class TooMuchToReadError(Exception):
    """The error's message completes a sentence that begins with "The call"."""


class Doubt(NamedTuple):
    argument: str
    reason: str


class Spelled(NamedTuple):
    """One reading of a call, as one condition gets it."""

    changes: dict[Steps, Any]
    all_paths: list[str]


class CallMeaning:
    def __init__(self, values: JSON, finder: ArgumentFinder, disk: Disk) -> None:
        self.values = values
        self.disk = disk
        everything = list(finder.find(values))
        self.found = [each for each in everything if isinstance(each, FoundArgument)]
        self._two_typed = [each for each in everything if isinstance(each, TwoTyped)]

    @cached_property
    def arguments(self) -> set[str]:
        """The names of the arguments that hold a value with a kind."""
        return {found.steps[0] for found in self.found}

    @cached_property
    def _values(self) -> list[Value]:
        """Raises `TooMuchToReadError`."""
        _check_size(self.found)
        return [self._value_of(each) for each in self.found]

    def _value_of(self, found: FoundArgument) -> Value:
        if found.kind is ArgumentKind.COMMAND:
            return CommandValue(found.text)
        if found.kind is ArgumentKind.SQL:
            return SqlValue(found.text)
        return self._address_of(found)

    def _address_of(self, found: FoundArgument) -> PathValue | UrlValue:
        if not _is_path(found):
            return UrlValue(found.text)
        return self._path(found.text)

    def _path(self, text: str) -> PathValue:
        if len(text) > LONGEST_PATH or text.count("/") > _DEEPEST_PATH:
            raise TooMuchToReadError(
                f"has a path of over {LONGEST_PATH:,} characters or {_DEEPEST_PATH} folders"
            )
        return self.disk.read(text)

    @cached_property
    def doubts(self) -> list[Doubt]:
        """The values whose effect is not known, each with the reason."""
        doubts = []
        for found, value in zip(self.found, self._values, strict=True):
            if doubt := value.doubt:
                name = found.steps[0]
                doubts.append(Doubt(name, f"The argument '{shown_name(name)}' {doubt}."))
        return doubts

    def paths(self, names: Collection[str] | None = None) -> list[PathValue]:
        chosen = (self._values[index] for index in self._positions(names, False))
        return [value for value in chosen if isinstance(value, PathValue)]

    def words_as_paths(self) -> list[PathValue]:
        """Any word of a shell command may name a file, and so may the value in `--output=FILE`."""
        commands = (value for value in self._values if isinstance(value, CommandValue))
        words = {word.rpartition("=")[2] for command in commands for word in command.words}
        if len(words) > MOST_VALUES:
            raise TooMuchToReadError(f"has over {MOST_VALUES:,} different words in its commands")
        return [self._path(word) for word in sorted(words) if 0 < len(word) <= LONGEST_PATH]

    def with_words_among_paths(self) -> JSON | None:
        """The arguments, plus a list of the words in commands that look like paths."""
        commands = (value for value in self._values if isinstance(value, CommandValue))
        words = {word.rpartition("=")[2] for command in commands for word in command.words}
        paths = sorted(word for word in words if _LIKE_A_PATH.fullmatch(word))
        return self.values | {"command word paths": paths} if paths else None

    def _positions(self, names: Collection[str] | None, with_paths: bool) -> list[int]:
        return [
            index
            for index, found in enumerate(self.found)
            if names is None or found.steps[0] in names or (with_paths and _is_path(found))
        ]

    def readings(self, names: Collection[str] | None, with_paths: bool) -> list[Reading]:
        """The readings that differ in these arguments, or with `with_paths` in any path."""
        by_kind: dict[type, list[int]] = {}
        for index in self._positions(names, with_paths):
            by_kind.setdefault(type(self._values[index]), []).append(index)
        choices = [
            [
                dict(zip(indexes, texts, strict=True))
                for texts in _in_step([self._values[index].readings for index in indexes])
            ]
            for indexes in by_kind.values()
        ]
        readings = []
        for chosen in itertools.product(*choices):
            texts = {index: text for part in chosen for index, text in part.items()}
            readings.append(tuple(texts.get(i, each.text) for i, each in enumerate(self.found)))
            _check_work(len(readings), len(self.found))
        return readings

    def speller(
        self, names: Collection[str] | None, with_paths: bool, literals: Callable[[], Literals]
    ) -> "Speller":
        positions = self._positions(names, with_paths)
        values = [(self.found[index], self._values[index]) for index in positions]
        two_typed = [each for each in self._two_typed if names is None or each.steps[0] in names]
        needed = literals() if values or two_typed else Literals()
        return Speller(positions, values, two_typed, needed)

    def in_one_type(self, *, as_text: bool) -> dict[Steps, Any]:
        """The replacements that make every two-typed value a number, or make each one text."""
        exact = (each for each in self._two_typed if each.is_exact)
        return {each.steps: each.text if as_text else each.value for each in exact}

    def usual_forms(self, names: Collection[str] | None) -> dict[Steps, Any]:
        """The replacements that make two spellings of one value equal in these arguments."""
        changes = self.in_one_type(as_text=False)
        named = (self.found[index] for index in self._positions(names, False))
        addresses = [each for each in named if each.kind in (ArgumentKind.PATH, ArgumentKind.URL)]
        _check_size(addresses)
        return changes | {each.steps: self._address_of(each).key for each in addresses}


class Speller:
    """Writes the readings of a call in the way that one condition spells things."""

    def __init__(
        self,
        positions: list[int],
        values: list[tuple[FoundArgument, Value]],
        two_typed: list[TwoTyped],
        literals: Literals,
    ) -> None:
        self._positions = positions
        self._values = values
        self._literals = literals
        self._two_typed = two_typed
        self._count = 0

    def part_of(self, reading: Reading) -> Reading:
        """The texts that this condition reads."""
        return tuple(reading[index] for index in self._positions)

    def spellings(self, part: Reading) -> Iterator[Spelled]:
        spellings = [
            value.spellings(text, self._literals)
            for (_, value), text in zip(self._values, part, strict=True)
        ]
        for texts in _in_step(spellings):
            self._count += 1
            _check_work(self._count, len(texts))
            pairs = list(zip((found for found, _ in self._values), texts, strict=True))
            changes = {found.steps: text for found, text in pairs if text != found.text}
            yield Spelled(changes, [text for found, text in pairs if _is_path(found)])

    @cached_property
    def typings(self) -> list[dict[Steps, Any]]:
        """The values that have two types: all as numbers, and all as text."""
        forms = [(each, self._forms_of(each)) for each in self._two_typed]
        changing = {each.steps: both for each, both in forms if both != [each.sent]}
        return [{steps: both[end] for steps, both in changing.items()} for end in (0, -1)]

    def _forms_of(self, both: TwoTyped) -> list[Any]:
        """If the condition has this value as a literal, try only the type of that literal."""
        is_text = both.text in self._literals.texts
        if type(both.value) is bool:
            is_number = both.is_declared
        else:
            is_number = Decimal(str(both.value)) in self._literals.numbers
        if both.is_exact and is_text:
            return [both.text]
        if both.is_exact and is_number:
            return [both.value]
        return [both.value, both.text] if both.is_declared or is_number else [both.sent]


def _is_path(found: FoundArgument) -> bool:
    is_file_url = found.kind is ArgumentKind.URL and found.text[:5].lower() == "file:"
    return found.kind is ArgumentKind.PATH or is_file_url


def _in_step(lists: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """The first item of every list, then the second, and so on. A short list repeats its last."""
    rows: dict[tuple[Any, ...], None] = {}
    for position in range(max(map(len, lists), default=1)):
        rows[tuple(each[min(position, len(each) - 1)] for each in lists)] = None
        _check_work(len(rows), len(lists))
    return list(rows)


def _check_size(found: Sequence[FoundArgument]) -> None:
    if len(found) > MOST_VALUES:
        raise TooMuchToReadError(f"has over {MOST_VALUES:,} paths, URLs and commands")
    if sum(len(each.text) for each in found) > MOST_CHARACTERS:
        raise TooMuchToReadError(
            f"has over {MOST_CHARACTERS:,} characters of paths, URLs, commands and SQL"
        )
    # Parsing takes far longer for a word than for a character, and no other call runs meanwhile.
    parsed = (each for each in found if each.kind in (ArgumentKind.COMMAND, ArgumentKind.SQL))
    words = (word for each in parsed for word in _words_to_parse(each))
    if next(itertools.islice(words, MOST_WORDS, None), None):
        raise TooMuchToReadError(f"has over {MOST_WORDS:,} words and signs in its commands and SQL")


def _words_to_parse(found: FoundArgument) -> Iterator[re.Match[str]]:
    """The words that count towards the limit. Long SQL counts less, as it is never parsed."""
    most = MOST_WORDS // 2 if found.kind is ArgumentKind.SQL else None
    return itertools.islice(_WORD_OR_SIGN.finditer(found.text), most)


def _check_work(readings: int, values: int) -> None:
    if readings > MOST_READINGS or readings * values > _MOST_WORK:
        raise TooMuchToReadError("has too many commands, statements or paths")


def shown_name(name: str) -> str:
    """Clip a name and keep it on one line, so that a caller cannot forge text with it."""
    return one_line(clipped(name, 60))
