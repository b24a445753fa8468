"""Finds the files that a path may refer to. In this module, every path has forward slashes."""

import contextlib
import ntpath
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from mcptoolforge._rules.meaning.literals import Literals

LONGEST_PATH = 4096
_MOST_LINKS = 40
# Matches characters with several Unicode forms. In ASCII, those are only K, ; and the backtick.
_HAS_OTHER_FORMS = re.compile(r"[^\0-\x7f]|[K;`]")
_DRIVE = re.compile(r"[A-Za-z]:")
_FILE_URL = re.compile(r"file:(?://(?:localhost)?(?=/))?(?:/(?=[A-Za-z]:))?", re.IGNORECASE)


class Disk:
    """Resolves a tool's paths. It caches what it finds on disk, so each call needs a new one."""

    def __init__(
        self, folder: str | None = None, *, is_local: bool = True, maybe_from: Sequence[str] = ()
    ) -> None:
        """Relative paths start at `folder`. Links are followed only if the files are local.

        With no `folder`, a relative path's links are followed from this process's own folder, and
        from each of `maybe_from`.
        """
        self._maybe_from = maybe_from if is_local else ()
        self.is_local = is_local
        self.folder = self.plain(folder) if folder else None
        self._real: dict[str, str] = {}
        self._entries: dict[str, dict[str, str]] = {}
        self._folding: dict[str, bool] = {}
        self._paths: dict[str, PathValue] = {}
        self._folders: dict[Literals, _NamedFolders] = {}

    def read(self, path: str) -> "PathValue":
        if path not in self._paths:
            self._paths[path] = PathValue(path, self)
        return self._paths[path]

    def folders_in(self, literals: Literals) -> "_NamedFolders":
        if literals not in self._folders:
            self._folders[literals] = _NamedFolders(literals, self)
        return self._folders[literals]

    def is_windows(self, path: str) -> bool:
        """For a path on another machine, the system is guessed from the path's form."""
        if self.is_local:
            return os.name == "nt"
        return "\\" in path or bool(_DRIVE.match(path))

    def plain(self, path: str) -> str:
        """`path` without `file:`, `~`, or the spellings that only Windows has."""
        if prefix := _FILE_URL.match(path):
            path = unquote(path[prefix.end() :])
        if self.is_local and path.startswith("~") and "\0" not in path:
            with contextlib.suppress(UnicodeError):
                path = os.path.expanduser(path)
        return _without_windows_spellings(path) if self.is_windows(path) else path

    def is_absolute(self, path: str) -> bool:
        return path.startswith(("/", "~")) or (self.is_windows(path) and bool(_DRIVE.match(path)))

    def joined(self, path: str) -> str:
        if self.folder is None or self.is_absolute(path):
            return path
        return f"{self.folder.rstrip('/')}/{path}"

    def tidy(self, path: str) -> str:
        """`path` without `.`, `..` and needless slashes. No link is followed."""
        if self.is_windows(path):
            return ntpath.normpath(path).replace("\\", "/")
        return posixpath.normpath(re.sub("^/+", "/", path))

    def real(self, path: str) -> str:
        """`path` with its links followed. If it is relative, so is the result."""
        if not self.is_local:
            return self.tidy(path)
        if path not in self._real:
            try:
                real = os.path.realpath(path)
                if not self.is_absolute(path):
                    real = os.path.relpath(real, os.path.realpath(os.curdir))
            except (OSError, ValueError, RecursionError):  # No file can have this name.
                real = self.tidy(path)
            self._real[path] = self.plain(real) if os.name == "nt" else real
        return self._real[path]

    def entry(self, path: str) -> str:
        """The directory entry itself, which is what a tool moves or deletes if it is a link."""
        parent, name = os.path.split(path)
        return self.tidy(posixpath.join(self.real(parent), name)) if parent else path

    def links_from(self, entry: str) -> Iterator[str]:
        """Each entry on the way from a link to its file."""
        for _ in range(_MOST_LINKS if self.is_local else 0):
            try:
                target = os.readlink(entry)
            except (OSError, ValueError):
                return
            beside = os.path.join(os.path.dirname(entry), target)
            entry = self.entry(self.plain(beside).rstrip("/") or "/")
            yield entry

    def entries_from_other_folders(self, relative: str) -> Iterator[str]:
        """Resolve a relative path from each folder in `maybe_from`, as relative paths again."""
        for folder in self._maybe_from:
            start = self.real(self.plain(os.path.abspath(self.plain(folder))))
            for entry in self.read(f"{start.rstrip('/')}/{relative}").entries:
                try:
                    yield self.plain(os.path.relpath(entry, start))
                except ValueError:  # The path is on another drive.
                    yield entry

    def look_alike(self, path: str) -> str:
        """The entry that a tool finds if it takes any Unicode form of a name, as macOS does."""
        if not (self.is_local and os.path.isabs(path)) or os.path.lexists(path):
            return self.entry(path)
        drive, rest = os.path.splitdrive(path)
        found, names = f"{drive}/", rest.removeprefix("/").split("/")
        while names:
            parent, name = self.real(found), names.pop(0)
            if not os.path.isdir(parent):
                return self.tidy("/".join([parent, name, *names]))
            found = posixpath.join(parent, name)
            if _HAS_OTHER_FORMS.search(name) and not os.path.lexists(found):
                composed = _composed(name)
                other = posixpath.join(parent, self._unusual_names(parent).get(composed, composed))
                found = other if os.path.lexists(other) else found
        return found

    def _unusual_names(self, folder: str) -> dict[str, str]:
        """The names in a folder that are not ASCII, by their composed form."""
        if folder not in self._entries:
            self._entries[folder] = {}
            with contextlib.suppress(OSError):
                unusual = (name for name in os.listdir(folder) if not name.isascii())
                self._entries[folder] = {_composed(name): name for name in unusual}
        return self._entries[folder]

    def folds_case(self, path: str) -> bool:
        """Whether the file system at `path` ignores the case of names."""
        if self.is_windows(path) or not self.is_local:
            return self.is_windows(path)
        folder = posixpath.dirname(path)
        if folder not in self._folding:
            self._folding[folder] = _folds_case(os.path.abspath(folder))
        return self._folding[folder]

    def names(self, path: str) -> tuple[str, ...]:
        """The parts of a tidy path, in a form that is equal for two spellings of one file."""
        if self.folds_case(path):
            path = path.lower() if self.is_windows(path) else _composed(path.casefold())
        return tuple(path.rstrip("/").split("/")) if path != "." else ()

    def holds(self, folder: str, path: str) -> bool:
        """Whether `path` is `folder` or is below it. Both must be tidy paths."""
        outer, inner = self.names(folder), self.names(path)
        return inner[: len(outer)] == outer and ".." not in inner[len(outer) :]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _folds_case(folder: str) -> bool:
    """Find the nearest existing folder, and test whether its name also works in swapped case."""
    while (name := os.path.basename(folder)) != "":
        if name != name.swapcase() and os.path.exists(folder):
            other = os.path.join(os.path.dirname(folder), name.swapcase())
            return os.path.exists(other) and os.path.samestat(os.lstat(folder), os.lstat(other))
        folder = os.path.dirname(folder)
    return False


def _without_windows_spellings(path: str) -> str:
    """Windows ignores a device prefix, a stream's name, and the dots and spaces that end a name."""
    path = re.sub(r"(?i)^//[?.]/(UNC/)?", lambda m: "//" if m[1] else "", path.replace("\\", "/"))
    drive = path[:2].upper() if _DRIVE.match(path) else ""
    names = path[len(drive) :].split("/")
    return drive + "/".join(
        name if name in (".", "..") else name.partition(":")[0].rstrip(". ") for name in names
    )


class PathValue:
    """One path in a call.

    Its readings come in a fixed order, so that the nth readings of two paths are of the same sort.
    """

    doubt = None

    def __init__(self, sent: str, disk: Disk) -> None:
        self._sent = sent
        self._disk = disk
        self._whole = disk.joined(disk.plain(sent))
        self.tidy = disk.tidy(self._whole)
        # True for a relative path whose starting folder is not known.
        self.is_unplaced = not disk.is_absolute(self.tidy)

    @cached_property
    def entries(self) -> list[str]:
        """Each directory entry that a tool may touch, with no link among the folders above it."""
        disk = self._disk
        entry, look_alike = disk.entry(self.tidy), disk.look_alike(self.tidy)
        # The system follows a link before it applies `..`. Many libraries apply `..` first.
        by_system = disk.entry(self._whole.rstrip("/") or "/")
        starts = [entry, by_system, look_alike]
        between = [link for start in dict.fromkeys(starts) for link in disk.links_from(start)]
        if self.is_unplaced:
            between += disk.entries_from_other_folders(self._whole)
        return [*map(disk.real, starts), *starts, *dict.fromkeys(between)]

    @property
    def readings(self) -> list[str]:
        return [self._disk.joined(self._sent), self.tidy, *self.entries]

    @property
    def key(self) -> str:
        return "/".join(self._disk.names(self._disk.entry(self.tidy)))

    def spellings(self, reading: str, literals: Literals) -> list[str]:
        disk = self._disk
        folders = disk.folders_in(literals)
        spellings = folders.spellings(reading, self._sent.endswith(("/", "\\"))) or [reading]
        is_tidy = reading == self.tidy or reading in self.entries
        if self.is_unplaced and is_tidy and not disk.is_absolute(reading):
            spellings += _in_any_folder(reading, literals, folders)
        if disk.folds_case(self.tidy):
            spellings += [literals.recased(_composed(each)) for each in spellings]
        if disk.is_windows(self._sent) and any("\\" in each for each in literals.fragments):
            spellings = [literals.recased(each.replace("/", "\\")) for each in spellings]
        elif disk.is_windows(self._sent) and literals.fragments:
            spellings = [_with_one_separator(each, literals) for each in spellings]
        return spellings


def _with_one_separator(path: str, literals: Literals) -> str:
    """`path` with forward slashes, except in a starting folder that the condition names."""
    start = max((each for each in literals.texts if path.startswith(each)), key=len, default="")
    return start + path[len(start) :].replace("\\", "/")


def _in_any_folder(path: str, literals: Literals, folders: "_NamedFolders") -> Iterator[str]:
    """Place a relative path in each folder where the condition could match it."""
    below = re.sub(r"^(?:\.\./)+", "", path)
    for folder in folders.absolute:
        yield folder if folder.endswith(f"/{below}") else f"{folder.rstrip('/')}/{below}"
    # A pattern such as `*/.env` or `/\.env$` expects a slash before the first name.
    wanted = (re.sub(r"^[.*]*|\\|[$*]*$", "", each) for each in literals.texts)
    if any(each[1:] and f"/{path}/".lower().startswith(each.lower()) for each in wanted):
        yield f"./{path}"


class _Named(NamedTuple):
    literal: str
    # If this is set, the literal ends in the first letters of a name, as `/logs/app-` does.
    first_letters: str = ""


class _NamedFolders:
    """The folders and files that a condition names, indexed by their real locations."""

    def __init__(self, literals: Literals, disk: Disk) -> None:
        self._disk = disk
        self._by_place: dict[tuple[str, ...], list[_Named]] = {}
        self.absolute: list[str] = []
        for literal in literals.texts:
            if literal in literals.fragments or not literal.strip("/\\.~"):
                continue
            if disk.is_absolute(literal):
                self.absolute.append(literal)
            if len(literal) <= LONGEST_PATH and (disk.is_absolute(literal) or disk.folder):
                self._add(literal)

    def _add(self, literal: str) -> None:
        disk = self._disk
        path = disk.tidy(disk.joined(disk.plain(literal)))
        for place in dict.fromkeys([disk.names(path), disk.names(disk.real(path))]):
            self._by_place.setdefault(place, []).append(_Named(literal))
        parent, name = os.path.split(path)
        if name and "/" in literal and literal.endswith(name):
            beside = disk.names(posixpath.join(disk.real(parent), name))
            self._by_place.setdefault(beside[:-1], []).append(_Named(literal, name))

    def spellings(self, path: str, ends_in_slash: bool) -> list[str]:
        """Respell `path` from each named folder that contains it, as the condition would."""
        disk = self._disk
        if not self._by_place:
            return []
        if disk.is_windows(path):
            path = path.replace("\\", "/")
        names, parts = disk.names(path), path.rstrip("/").split("/")
        found: dict[str, list[str]] = {}
        for depth in range(min(len(names), max(map(len, self._by_place))), 0, -1):
            for literal, first_letters in self._by_place.get(names[:depth], ()):
                rest = parts[depth:]
                separator = "\\" if "\\" in literal and disk.is_windows(literal) else "/"
                if not first_letters:
                    spelled = separator.join([literal.rstrip(separator), *rest])
                    found.setdefault(literal, [spelled] if rest else [literal])
                    if not (rest or ends_in_slash):
                        found[literal].append(spelled)
                elif rest and rest[0].startswith(first_letters):
                    spelled = literal.removesuffix(first_letters) + separator.join(rest)
                    found.setdefault(literal, [spelled])
        # A short literal may equal a folder's name by chance, so absolute literals are preferred.
        chosen = [each for each in found if disk.is_absolute(each)] or list(found)
        return [spelled for literal in chosen for spelled in found[literal]]


class Judging:
    """The state that `inside` needs while a condition is evaluated.

    If `inside` could be either true or false, it returns `guess`. The condition is then evaluated
    again with the opposite guess.
    """

    def __init__(self, disk: Disk, guess: bool) -> None:
        self.disk = disk
        self.guess = guess
        self.has_guessed = False


JUDGING: ContextVar[Judging | None] = ContextVar("judging", default=None)


def inside(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> bool:
    """Whether `path` is `folder` or is below it, once `~`, `..` and links are resolved in both."""
    judging = JUDGING.get() or Judging(Disk(os.getcwd()), guess=False)
    disk = judging.disk
    inner, outer = disk.read(os.fspath(path)), disk.read(os.fspath(folder))
    if inner.is_unplaced != outer.is_unplaced:
        answers = {True, False}
    elif inner.tidy == outer.tidy:
        answers = {True}
    else:
        answers = {disk.holds(disk.real(outer.tidy), entry) for entry in inner.entries}
        if inner.is_unplaced:
            answers.add(disk.holds(outer.tidy, inner.tidy))
    if len(answers) == 1:
        return answers.pop()
    judging.has_guessed = True
    return judging.guess
