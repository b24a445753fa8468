"""What each protected server last found out about itself, for the others and for `status`.

The notes are files and not rows, since rules are checked against them while the store may be busy.
"""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from mcptoolforge._store.disks import replace_file
from mcptoolforge._store.locations import shared_folder


class EntryNote(NamedTuple):
    # The entry's name in the shared store.
    entry: str
    # The arguments of each tool. None until the server has listed its tools.
    tools: dict[str, list[str]] | None = None
    # Why the server did not start last time.
    failure: str | None = None
    # The digest of a shared rules file that does not fit this server, and the reason.
    misfit: list[str] | None = None
    # The labels of each tool that has any.
    labels: dict[str, list[str]] | None = None

    def labelled(self, label: str) -> list[str]:
        return [tool for tool, labels in (self.labels or {}).items() if label in labels]


def _file_of(entry: str) -> Path:
    return shared_folder() / f"{hashlib.sha256(ascii(entry).encode()).hexdigest()[:16]}.json"


def read_notes() -> dict[str, EntryNote]:
    notes = {}
    for file in sorted(shared_folder().glob("*.json")):
        # A damaged note is skipped, since its server writes it again.
        with contextlib.suppress(OSError, ValueError, TypeError):
            note = EntryNote(**json.loads(file.read_bytes()))
            notes[note.entry] = note
    return notes


def write_note(note: EntryNote) -> None:
    write_whole(_file_of(note.entry), json.dumps(note._asdict()).encode())


def remove_note(entry: str) -> None:
    _file_of(entry).unlink(missing_ok=True)


def write_whole(file: Path, content: bytes) -> None:
    """Replace a file in a subfolder of the shared folder. Missing folders are made private."""
    file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(mode=0o700, exist_ok=True)
    replace_file(file, content)
