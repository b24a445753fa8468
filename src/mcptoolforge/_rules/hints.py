"""What a rules file says of tools: what their arguments mean, how to ask, and their labels."""

import os
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import is_argument
from mcptoolforge._rules.labels import Labels, labels_in
from mcptoolforge._rules.meaning.arguments import ArgumentKind, Hints
from mcptoolforge._rules.questions import QuestionHint, questions_in
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._signatures.repairs import Place
from mcptoolforge.errors import ConfigurationError


class FileHint(NamedTuple):
    """What one file says of the tools that one pattern matches."""

    pattern: str
    hints: Hints
    file: str
    question: QuestionHint = QuestionHint()
    # True if the hint is in the file that all protected servers read.
    is_shared: bool = False
    labels: Labels = Labels()

    def applies(self, names: Collection[str]) -> bool:
        return any(fnmatchcase(name, self.pattern) for name in names)

    def check(self, schemas: list[JSON]) -> None:
        """Check the hint against its tools' `schemas`. A typo would leave a tool unguarded."""
        if self.is_shared:  # The shared file is checked against all the protected servers together.
            return
        if not schemas and self.pattern != "*":
            raise ConfigurationError(f"In {self.file}, no tool matches '{self.pattern}'.")
        named = [("kinds", name) for name in self.hints.kinds]
        named += [("questions", name) for name in self.question.named_arguments()]
        named += [("destinations", name) for name in self.labels.destinations]
        places = [Place([schema], schema) for schema in schemas] if named else []
        arguments = {name for place in places for name in place.declared}
        for key, name in named:
            if not is_argument(name, arguments):
                raise ConfigurationError(
                    f"In {self.file}, {key} names the argument '{name}', which '{self.pattern}' "
                    f"does not have{suggestion(name, arguments) or '.'}"
                )


def hints_in(document: JSON, file: Path) -> list[FileHint]:
    kinds, folders = document.get("kinds", {}), document.get("relative_to", {})
    folders = {"*": folders} if isinstance(folders, str) else folders
    if not _is_table_of(kinds, dict):
        raise ConfigurationError(
            f"In {file}, kinds must have a table for each tool, such as: "
            'kinds.run = { script = "command" }'
        )
    if not (_is_table_of(folders, str) and all(folders.values())):
        raise ConfigurationError(
            f"In {file}, relative_to must be a folder, or a table from tools' patterns to folders."
        )
    found = [(each, Hints(_kinds(table, "", file))) for each, table in kinds.items()]
    found += [(each, Hints(folder=_placed(folder, file))) for each, folder in folders.items()]
    meanings = [FileHint(pattern, hints, file.name) for pattern, hints in found]
    questions = questions_in(document, file).items()
    wordings = [FileHint(each, Hints(), file.name, hint) for each, hint in questions]
    said = labels_in(document, file)
    labels = [FileHint(each, Hints(), file.name, labels=labels) for each, labels in said]
    return meanings + wordings + labels


def _is_table_of(value: object, kind: type) -> bool:
    return isinstance(value, dict) and all(isinstance(each, kind) for each in value.values())


def _kinds(table: Mapping[str, Any], prefix: str, file: Path) -> dict[str, ArgumentKind]:
    """TOML turns a name with dots, such as `edits.file`, into a table inside a table."""
    kinds: dict[str, ArgumentKind] = {}
    for name, kind in table.items():
        if isinstance(kind, dict):
            kinds |= _kinds(kind, f"{prefix}{name}.", file)
        elif kind in list(ArgumentKind):
            kinds[prefix + name] = ArgumentKind(kind)
        else:
            raise ConfigurationError(
                f"In {file}, the kind of '{prefix}{name}' must be one of "
                f"{', '.join(ArgumentKind)}, not {kind!r}."
            )
    return kinds


def _placed(folder: str, file: Path) -> str:
    """Resolve a relative folder against the folder of the rules file.

    An absolute folder is kept as written, because it may be on another machine.
    """
    if folder.startswith(("/", "~")) or PureWindowsPath(folder).is_absolute():
        return folder
    return os.path.abspath(file.expanduser().parent / folder)


def merged(hints: Iterable[FileHint]) -> Hints:
    """Combine the hints about one tool. Where two hints differ, the later one wins."""
    kinds: dict[str, ArgumentKind] = {}
    folder = None
    for each in hints:
        kinds |= each.hints.kinds
        folder = each.hints.folder or folder
    return Hints(kinds, folder)
