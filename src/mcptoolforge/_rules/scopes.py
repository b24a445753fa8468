"""How far a grant of a rules file reaches, and which folder a grant for some paths can name."""

import enum
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mcptoolforge._rules.meaning.paths import Disk, PathValue
from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

SCOPE_KEYS = ("scope", "covers", "note", "arguments", "relative_to_root")
# A grant with a scope has these terms, unless its rule gives others.
USUAL_TERMS = {"calls": 200, "within": "30m"}


class Reach(enum.StrEnum):
    # The rule's tools of one server, with any arguments.
    SERVER = "server"
    # The rule's tools of one server, for paths inside one folder.
    FOLDER = "folder"
    # One tool, with equal arguments.
    CALL = "call"


class GrantScope(NamedTuple):
    reach: Reach
    # For the offer: what is allowed, such as "edits and writes", and a sentence that follows.
    covers: str
    note: str = ""
    # The arguments that hold the paths. If this is empty, every path in the call counts.
    arguments: tuple[str, ...] = ()
    # True if a relative path starts at the one folder that its server was given.
    relative_to_root: bool = False


def scope_in(table: Mapping[str, Any]) -> GrantScope | None:
    if "scope" not in table:
        for key in table.keys() & SCOPE_KEYS:
            raise ConfigurationError(f"its key '{key}' needs the key 'scope'")
        return None
    if table["scope"] not in list(Reach):
        raise ConfigurationError(f"scope must be one of {', '.join(Reach)}")
    reach, arguments = Reach(table["scope"]), table.get("arguments", [])
    covers, note = table.get("covers"), table.get("note", "")
    if not (type(covers) is str and covers.strip() and type(note) is str):
        raise ConfigurationError('it needs words for its offer, such as covers = "edits"')
    if not is_string_list(arguments) or (arguments and reach is not Reach.FOLDER):
        raise ConfigurationError('arguments is a list such as ["path"], for scope = "folder"')
    relative_to_root = table.get("relative_to_root", False)
    if type(relative_to_root) is not bool:
        raise ConfigurationError("relative_to_root must be true or false")
    return GrantScope(reach, covers, note, tuple(arguments), relative_to_root)


class Folders(NamedTuple):
    offered: Path
    # A grant for any one of these covers the call.
    covering: list[Path]


def folders_for(paths: Sequence[PathValue], disk: Disk) -> Folders | None:
    """None if no grant may cover these paths, or if it is not known where they lead."""
    if not (paths and disk.is_local) or any(path.is_unplaced for path in paths):
        return None
    entries = {Path(entry) for path in paths for entry in path.entries}
    home = Path(disk.real(disk.plain("~")))
    if any(_is_hidden(each, home) for each in entries | {Path(path.tidy) for path in paths}):
        return None
    first = min(entries)
    covering = [
        folder
        for folder in (first, *first.parents)
        if all(entry.is_relative_to(folder) for entry in entries)
        and folder != folder.parent
        and not disk.holds(folder.as_posix(), home.as_posix())
    ]
    # If none of the folders exists here, the server may run in a container, whose links we cannot
    # check.
    if not (covering and (first.is_relative_to(home) or os.path.isdir(covering[-1]))):
        return None
    return Folders(_to_offer(covering, entries), covering)


def _to_offer(covering: list[Path], entries: set[Path]) -> Path:
    """The nearest repository. Without one, the nearest folder that holds all of the paths."""
    for folder in covering:
        if is_repository(folder):
            return folder
    nearest = covering[0]
    may_be_a_file = nearest in entries and not os.path.isdir(nearest)
    return covering[1] if may_be_a_file and covering[1:] else nearest


def is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def _is_hidden(path: Path, home: Path) -> bool:
    if any(name.startswith(".") for name in path.parts):
        return True
    # Windows and macOS also mark system folders as hidden, so only those in the home folder count.
    return any(home in each.parents and _is_marked_hidden(each) for each in (path, *path.parents))


def _is_marked_hidden(path: Path) -> bool:
    """Whether the system marks the path as hidden, like `AppData` or macOS's `Library`."""
    try:
        found = os.lstat(path)
    except (OSError, ValueError):
        return False
    on_windows = getattr(found, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    return bool(on_windows or getattr(found, "st_flags", 0) & stat.UF_HIDDEN)
