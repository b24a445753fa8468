"""Reads a folder of skills.

Files are read only once, since a host checks each file against a digest that it got earlier.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcptoolforge._extensions.skills.frontmatter import frontmatter_of, plain_text
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.run import logger
from mcptoolforge.errors import ResourceRegistrationError

MAIN_FILE = "SKILL.md"
# The most that the specification requires a host to accept for one skill.
MOST_FILES = 512
MOST_BYTES = 16 * 1024 * 1024


class Skill(NamedTuple):
    folder: Path
    frontmatter: JSON
    # The files include those of the skills that are nested in this one.
    files: dict[Path, bytes]
    folders: list[Path]


def read_skills(root: Path) -> list[Skill]:
    if not root.is_dir():
        raise ResourceRegistrationError(f"'{root}' is not a folder. Name the folder of the skills.")
    try:
        skills = [
            _read_skill(root, folder) for folder, names in _walk(root) if _is_skill(folder, names)
        ]
    except OSError as error:
        raise _fault(error.filename, f"it cannot be read ({error.strerror})") from None
    if not skills:
        raise ResourceRegistrationError(
            f"'{root}' holds no skill. Each is a folder with a {MAIN_FILE} in it."
        )
    return skills


def _fault(path: Path, reason: object) -> ResourceRegistrationError:
    return ResourceRegistrationError(f"'{path}' cannot be served: {reason}.")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder, with the names of its files. A link to a folder is not followed."""

    def fail(error: OSError) -> None:
        raise error

    for place, folders, names in os.walk(top, onerror=fail):
        folder = Path(place)
        shown = [name for name in sorted(folders) if not _is_hidden(name)]
        folders[:] = [name for name in shown if _is_real_folder(folder / name)]
        yield folder, [name for name in sorted(names) if not _is_hidden(name)]


def _is_real_folder(folder: Path) -> bool:
    if folder.resolve() != folder:
        logger.warning("'%s' is a link to a folder, and is not served with the skills.", folder)
        return False
    return True


def _is_skill(folder: Path, names: list[str]) -> bool:
    if MAIN_FILE in names:
        return True
    # A name such as skill.md is probably a mistake, unless it is an ordinary file inside another
    # skill.
    if not any((above / MAIN_FILE).exists() for above in folder.parents):
        for name in names:
            if name.lower() == MAIN_FILE.lower():
                raise _fault(folder / name, f"its name must be spelled {MAIN_FILE}")
    return False


def _is_inside(root: Path, file: Path) -> bool:
    """Whether the file is inside `root` and not hidden, after every link is followed."""
    if not file.is_file():
        return False
    real = file.resolve()
    return real.is_relative_to(root) and not any(map(_is_hidden, real.relative_to(root).parts))


def _read_skill(root: Path, top: Path) -> Skill:
    main = top / MAIN_FILE
    files: dict[Path, bytes] = {}
    folders, size = [], 0
    for folder, names in _walk(top):
        folders.append(folder)
        for file in (folder / name for name in names):
            if not _is_inside(root, file):
                if file.name == MAIN_FILE:
                    raise _fault(file, f"it must be a file inside '{root}'")
                logger.warning("'%s' is not a file inside '%s', and is not served.", file, root)
                continue
            size += file.stat().st_size
            if len(files) == MOST_FILES or size > MOST_BYTES:
                limit = f"{MOST_FILES} files and {MOST_BYTES // 2**20} MiB"
                raise _fault(main, f"hosts take at most {limit} for a skill. Move some files out")
            files[file] = _read_file(file)
    try:
        return Skill(top, frontmatter_of(files[main].decode(), top.name), files, folders)
    except ValueError as error:
        raise _fault(main, error) from None


def _read_file(file: Path) -> bytes:
    data = file.read_bytes()
    if file.name != MAIN_FILE:
        return data
    try:
        return plain_text(data).encode()
    except ValueError as error:
        raise _fault(file, error) from None
