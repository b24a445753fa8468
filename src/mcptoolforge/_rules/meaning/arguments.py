"""Which values of a call are paths, URLs, shell commands or SQL, and how to put others there."""

import copy
import dataclasses
import enum
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

import pydantic
from pydantic import BaseModel, SecretStr

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import input_name
from mcptoolforge._signatures.defaults import fields_of
from mcptoolforge._signatures.equality import comparable
from mcptoolforge._signatures.repairs import Place


class ArgumentKind(enum.StrEnum):
    PATH = "path"
    URL = "url"
    COMMAND = "command"
    SQL = "sql"
    # Plain text, which has no other readings.
    TEXT = "text"


_BY_FORMAT = {
    **dict.fromkeys(("path", "file-path", "directory-path"), ArgumentKind.PATH),
    **dict.fromkeys(("uri", "url", "iri", "uri-reference"), ArgumentKind.URL),
    "shell": ArgumentKind.COMMAND,
    "sql": ArgumentKind.SQL,
}
# These are matched against the end of a name that is written in lower case with underscores.
_BY_NAME = {
    ArgumentKind.PATH: re.compile(
        r"(?<!json_)(?<!url_)(?<!api_)(?<!field_)(?<!import_)(?<![a-z])"
        r"(paths?|file_?(path|name)s?|pathname|dirs?|director(y|ies)|cwd|workdir)$"
    ),
    ArgumentKind.URL: re.compile(r"(?<![a-z])(urls?|uris?|href)$"),
    ArgumentKind.COMMAND: re.compile(r"(?<![a-z])(commands?|cmd|command_?line)$"),
    ArgumentKind.SQL: re.compile(r"(?<![a-z])sql(_(query|statements?|text))?$"),
}
# Such a name is a path if the tool is about files, or if the value is an absolute path.
_MAYBE_PATH = re.compile(
    r"(?<![a-z])(files?|folders?|sources?|src|destination|dest|dst|target|from|to|output|root)$"
)
_ABOUT_FILES = re.compile(r"(?<![a-z])(files?|dirs?|director(y|ies)|paths?)(?![a-z])")
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:[\\/]|\\\\")
_NUMBER = re.compile(r"\s*[+-]?[0-9]{1,100}(\.[0-9]{0,100})?([eE][+-]?[0-9]{1,2})?\s*")

# The keys and positions that lead to a value. The first is the name of an argument.
Steps = tuple[Any, ...]


class Hints(NamedTuple):
    """What rules files say of one tool's arguments."""

    # The kind of each argument, by its name. A name with dots reaches inside an argument.
    kinds: Mapping[str, ArgumentKind] = {}
    # The folder against which the tool's relative paths are resolved.
    folder: str | None = None


class FoundArgument(NamedTuple):
    steps: Steps
    kind: ArgumentKind
    text: str


class Leaf(NamedTuple):
    """One key, or one value that is not a container, in a call's arguments, as text."""

    # The argument's name, which may reach inside it with dots.
    name: str
    text: str
    kind: ArgumentKind
    # Whether the schema has its name, and whether the schema calls it a secret.
    is_declared: bool
    is_secret: bool
    is_key: bool = False


class TwoTyped(NamedTuple):
    """A value that its schema takes both as text and as a number or a bool: `"13"` or `13`."""

    steps: Steps
    sent: object
    text: str
    value: int | Decimal | float | bool
    # False for a spelling such as "013", which may be a different id from 13.
    is_exact: bool
    # False if the schema gives no type at all.
    is_declared: bool


@lru_cache(maxsize=4096)
def with_underscores(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()


class ArgumentFinder:
    """Finds the paths, URLs, commands, SQL and two-typed values in the calls of one tool."""

    def __init__(self, tool: str, schema: JSON, hints: Hints) -> None:
        self._place = Place([schema], schema)
        self._kinds = hints.kinds
        self._is_about_files = bool(_ABOUT_FILES.search(with_underscores(tool)))

    @property
    def takes_sql(self) -> bool:
        kinds = (self._kind(name, self._place.child(name), "") for name in self._place.declared)
        return ArgumentKind.SQL in kinds

    @property
    def takes_url(self) -> bool:
        waiting = [(name, self._place.child(name)) for name in self._place.declared]
        seen: set[Place] = set()
        for name, place in waiting:
            if place.takes("") and self._kind(name, place, "") is ArgumentKind.URL:
                return True
            if place not in seen:  # A schema may contain itself.
                seen.add(place)
                waiting += [(f"{name}.{each}", place.child(each)) for each in place.declared]
                waiting += [(name, place.child(0))] if "array" in place.types else []
        return False

    def leaves(self, values: JSON) -> Iterator[Leaf]:
        """Every value however deep, and every key that the caller has chosen."""
        waiting: deque[tuple[str, Any, Place, bool, bool]] = deque()
        waiting.append(("", values, self._place, True, False))
        while waiting:
            name, value, place, is_declared, is_secret = waiting.popleft()
            is_secret = is_secret or place.is_secret
            parts = _parts(value)
            if parts is None and value is not None and type(value) is not bool:
                text = _any_as_text(value)
                kind = ArgumentKind.URL if _is_url(value) else self._kind(name, place, text)
                yield Leaf(name, text, kind, is_declared, is_secret)
            for _, label, part in parts or ():
                child = place if label is None else place.child(label)
                if not isinstance(label, str):
                    waiting.append((name, part, child, is_declared, is_secret))
                    continue
                inner, is_listed = f"{name[:200]}.{label}".lstrip("."), label in place.declared
                if not is_listed:
                    yield Leaf(name or label, label, ArgumentKind.TEXT, False, False, is_key=True)
                waiting.append((inner, part, child, is_listed, is_secret))

    def find(self, values: JSON) -> Iterator[FoundArgument | TwoTyped]:
        waiting: deque[tuple[Steps, str, Any, Place, bool]] = deque(
            ((name,), name, value, self._place.child(name), False) for name, value in values.items()
        )
        while waiting:
            steps, name, value, place, is_listed = waiting.popleft()
            parts = _parts(value)
            if parts is None:
                yield from self._read(steps, name, value, place, is_listed)
            for step, label, part in parts or ():
                if label is None:
                    waiting.append(((*steps, step), name, part, place, is_listed))
                    continue
                child, is_item = place.child(label), isinstance(label, int)
                # A list may hold very many numbers. They matter only if they may also be text.
                if type(part) in (int, float, bool) and "string" not in child.types:
                    continue
                inner = name if is_item else f"{name}.{label}"
                waiting.append(((*steps, step), inner, part, child, is_item))

    def _read(
        self, steps: Steps, name: str, value: Any, place: Place, is_listed: bool
    ) -> Iterator[FoundArgument | TwoTyped]:
        text = _text_of(value)
        kind = ArgumentKind.TEXT if text is None else self._kind(name, place, text)
        if name not in self._kinds and (isinstance(value, PurePath) or _is_url(value)):
            kind = ArgumentKind.PATH if isinstance(value, PurePath) else ArgumentKind.URL
        # A list under `command` holds the words of one command, and no shell reads them.
        is_word = is_listed and kind is ArgumentKind.COMMAND and not name.endswith("s")
        if text and kind is not ArgumentKind.TEXT and (name in self._kinds or not is_word):
            yield FoundArgument(steps, kind, text)
        elif two_typed := _two_typed(steps, value, place):
            yield two_typed

    def _kind(self, name: str, place: Place, text: str) -> ArgumentKind:
        if name in self._kinds:
            return self._kinds[name]
        for node in place.nodes:
            if isinstance(node.get("format"), str) and node["format"] in _BY_FORMAT:
                return _BY_FORMAT[node["format"]]
        last = with_underscores(name.rpartition(".")[2][-64:])
        for kind, pattern in _BY_NAME.items():
            if pattern.search(last):
                return kind
        if _MAYBE_PATH.search(last) and (self._is_about_files or _ABSOLUTE.match(text)):
            return ArgumentKind.PATH
        return ArgumentKind.TEXT


def _is_url(value: Any) -> bool:
    """Tests for a pydantic URL without importing pydantic's URL types, which is slow."""
    return "pydantic.networks" in sys.modules and isinstance(value, pydantic.AnyUrl)


def _text_of(value: Any) -> str | None:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return (
        str(value) if type(value) is str or isinstance(value, PurePath) or _is_url(value) else None
    )


def _any_as_text(value: Any) -> str:
    if isinstance(value, enum.Enum):
        value = value.value
    if hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _two_typed(steps: Steps, sent: Any, place: Place) -> TwoTyped | None:
    is_declared = bool(place.types)
    if type(sent) in (int, float, bool) and place.takes("") and abs(sent) < 10**100:
        return TwoTyped(steps, sent, str(sent).lower(), sent, True, is_declared)
    if type(sent) is not str:
        return None
    if sent in ("true", "false") and place.takes(True):
        return TwoTyped(steps, sent, sent, sent == "true", True, is_declared)
    if not (place.takes(0) and _NUMBER.fullmatch(sent)):
        return None
    number = Decimal(sent.strip())
    plain = int(number) if number == int(number) else number
    return TwoTyped(steps, sent, sent, plain, f"{number:f}" == sent, is_declared)


def _parts(value: Any) -> list[tuple[Any, str | int | None, Any]] | None:
    """For each part of a value: the step to it, its name or position in the schema, the part."""
    if isinstance(value, Mapping):
        return [(key, str(key), part) for key, part in value.items()]
    if isinstance(value, list | tuple | deque):
        return [(position, position, part) for position, part in enumerate(value)]
    if isinstance(value, set | frozenset):  # Sort the items in the same order as `comparable` does.
        return _parts(sorted(value, key=lambda part: repr(comparable(part))))
    if isinstance(value, BaseModel) and type(value).__pydantic_root_model__:
        return [("root", None, vars(value)["root"])]
    if isinstance(value, BaseModel):
        fields = fields_of(type(value))
        return [(name, input_name(name, fields.get(name)), part) for name, part in value]
    if dataclasses.is_dataclass(type(value)):
        fields, names = fields_of(type(value)), [each.name for each in dataclasses.fields(value)]
        return [(name, input_name(name, fields.get(name)), getattr(value, name)) for name in names]
    return None


def with_replaced(value: Any, changes: Mapping[Steps, Any]) -> Any:
    """A copy of `value` with other values at these steps. A `Path` stays a `Path`."""
    if not changes:
        return value
    if () in changes:
        if _is_url(value):
            return pydantic.AnyUrl(changes[()])
        return type(value)(changes[()]) if isinstance(value, PurePath | SecretStr) else changes[()]
    below: dict[Any, dict[Steps, Any]] = {}
    for steps, new in changes.items():
        below.setdefault(steps[0], {})[steps[1:]] = new
    parts = {
        step: with_replaced(part, below.get(step, {})) for step, _, part in _parts(value) or ()
    }
    if isinstance(value, Mapping):
        return parts
    if isinstance(value, BaseModel):
        return value.model_copy(update={step: parts[step] for step in below})
    if dataclasses.is_dataclass(type(value)):
        copied = copy.copy(value)
        for step in below:
            object.__setattr__(copied, step, parts[step])
        return copied
    return getattr(type(value), "_make", type(value))(parts.values())
