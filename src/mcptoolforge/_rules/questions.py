"""The key `questions` of a rules file, which says how to ask about another server's tools."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.settings import is_string_list
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

# Splitting by this gives the author's words and the names of arguments in turn.
PLACEHOLDER = re.compile(r"\{([^{}\s]+)\}")
_EXAMPLE = '{ read = "read_file", arguments = { path = "{path}" } }'


class PreviewRead(NamedTuple):
    """A call of a read tool on the write's server. Its result is shown in the question."""

    # The tool that reads, by the name that its own server gives it.
    tool: str
    # A value such as `{path}` stands for that argument of the write.
    arguments: JSON
    # For `replaces`: the argument of the write that holds the new text.
    new_text: str | None = None
    # For `replaces`: texts by which the read's error shows that the file does not exist yet.
    missing: tuple[str, ...] = ()

    def arguments_for(self, values: JSON) -> JSON:
        """An argument that the write was not given is left out of the read too."""
        filled = {}
        for name, value in self.arguments.items():
            source = _argument_named_by(value)
            if source is None:
                filled[name] = value
            elif source in values:
                filled[name] = values[source]
        return filled


class QuestionHint(NamedTuple):
    ask: str | None = None
    replaces: PreviewRead | None = None
    preview: PreviewRead | None = None

    def named_arguments(self) -> Iterator[str]:
        yield from PLACEHOLDER.findall(self.ask or "")
        for read in filter(None, (self.replaces, self.preview)):
            yield from filter(
                None, [read.new_text, *map(_argument_named_by, read.arguments.values())]
            )

    def overruled_by(self, later: "QuestionHint") -> "QuestionHint":
        return QuestionHint(
            later.ask or self.ask, later.replaces or self.replaces, later.preview or self.preview
        )


def _argument_named_by(value: object) -> str | None:
    placeholder = PLACEHOLDER.fullmatch(value) if isinstance(value, str) else None
    return placeholder[1] if placeholder else None


def questions_in(document: JSON, file: Path) -> dict[str, QuestionHint]:
    """The questions of a rules file, by the pattern of the tools that each is for."""
    tables = document.get("questions", {})
    if not isinstance(tables, dict):
        raise ConfigurationError(
            f'In {file}, questions must be a table, such as: questions.save = "Save {{path}}?"'
        )
    hints = {}
    for pattern, table in tables.items():
        try:
            hints[pattern] = _hint(table if isinstance(table, dict) else {"ask": table})
        except ConfigurationError as error:
            raise ConfigurationError(f"In {file}, the question of '{pattern}' {error}") from None
    return hints


def _hint(table: JSON) -> QuestionHint:
    _check_keys(table, QuestionHint._fields)
    ask = table.get("ask")
    if ask is not None and not (type(ask) is str and ask.strip() and "\n" not in ask):
        raise ConfigurationError('must be one line of text, such as "Save {path}?".')
    replaces = _read("replaces", table, ("read", "arguments", "with", "missing"))
    if replaces and not isinstance(replaces.new_text, str):
        raise ConfigurationError(
            'needs the argument with the new text in replaces, such as: with = "content"'
        )
    return QuestionHint(ask, replaces, _read("preview", table, ("read", "arguments")))


def _read(key: str, question: JSON, allowed: tuple[str, ...]) -> PreviewRead | None:
    if key not in question:
        return None
    table = question[key]
    if not (isinstance(table, dict) and isinstance(table.get("read"), str)):
        raise ConfigurationError(f"must name a read in {key}, such as: {key} = {_EXAMPLE}")
    _check_keys(table, allowed)
    arguments, missing = table.get("arguments", {}), table.get("missing", [])
    if not (isinstance(arguments, dict) and all(map(_is_plain, arguments.values()))):
        raise ConfigurationError(
            f"must give its read a table of text, whole numbers or booleans, such as: {_EXAMPLE}"
        )
    if not (is_string_list(missing) and all(missing)):
        raise ConfigurationError('must have a list in missing, such as ["ENOENT"].')
    return PreviewRead(table["read"], arguments, table.get("with"), tuple(missing))


def _is_plain(value: object) -> bool:
    return type(value) in (str, int, bool)


def _check_keys(table: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
    for key in table:
        if key not in allowed:
            hint = suggestion(key, allowed) or f". It takes {', '.join(allowed)}."
            raise ConfigurationError(f"has the unknown key '{key}'{hint}")
