"""Earlier versions of a host's file.

Backups hold the file's tokens, so they are kept in the user's state folder. If they were beside a
project's file, `git add` would add them, even where the file itself is ignored.
"""

import contextlib
import hashlib
import os
import stat
import sys
import tempfile
from pathlib import Path

from mcptoolforge._store.locations import state_folder

_MOST_KEPT = 10


class Backups:
    def __init__(self, file: Path) -> None:
        place = os.path.join(os.path.realpath(file.parent), file.name)
        digest = hashlib.sha256(os.fsencode(place)).hexdigest()[:12]
        self._folder = state_folder() / "backups" / f"{file.name.lstrip('.')}-{digest}"
        # Version 0.2.0 kept one backup here.
        self._beside_file = file.with_name(file.name + ".mcptoolforge.bak")

    def newest_first(self) -> list[Path]:
        if self._beside_file.is_file():
            return [*self._numbered(), self._beside_file]
        return self._numbered()

    def add(self, content: bytes) -> Path:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        earlier = self._numbered()
        number = int(earlier[0].stem) + 1 if earlier else 1
        backup = self._folder / f"{number}.bak"
        replace_file(backup, content)
        for old in earlier[_MOST_KEPT - 1 :]:
            old.unlink(missing_ok=True)
        return backup

    def take_in_old_one(self) -> None:
        """Move the backup that version 0.2.0 left beside the file, if there is one."""
        if self._beside_file.is_file():
            self.add(self._beside_file.read_bytes())
            self._beside_file.unlink()

    def _numbered(self) -> list[Path]:
        files = [file for file in self._folder.glob("*.bak") if file.stem.isdecimal()]
        return sorted(files, key=lambda file: int(file.stem), reverse=True)


def replace_file(path: Path, content: bytes, like: os.stat_result | None = None) -> None:
    """Replace a file in one step. It is private to the user, unless `like` gives its mode."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if like:
            if sys.platform != "win32":
                with contextlib.suppress(PermissionError):
                    os.chown(temporary, like.st_uid, like.st_gid)
            os.chmod(temporary, stat.S_IMODE(like.st_mode))
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
