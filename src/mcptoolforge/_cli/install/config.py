"""A host's configuration file: read as it is, backed up, and replaced in one step."""

import codecs
import contextlib
import json
import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from click import ClickException

from mcptoolforge._cli.install.hosts import Host
from mcptoolforge._cli.syntax import jsonc, toml
from mcptoolforge._protocol.jsonrpc import JSON


class ConfigFile:
    def __init__(self, host: Host, path: Path, claude: str | None = None) -> None:
        """With `claude`, the path of Claude Code's command, that makes the changes."""
        self.path = path
        self.backup = path.with_name(path.name + ".mcptoolforge.bak")
        self._section = host.section
        self._syntax = toml if host.is_toml else jsonc
        self._claude = claude
        with self._explained():
            self._text = _read(path)

    @property
    def existed(self) -> bool:
        return self._text is not None

    def entry(self, name: str) -> Any:
        with self._explained():
            return self._syntax.read(self._text or "", self._section, name)

    def names(self) -> list[str]:
        with self._explained():
            return list(self._syntax.names(self._text or "", self._section))

    def put(self, name: str, entry: JSON) -> None:
        self.put_all({name: entry})

    def put_all(self, entries: dict[str, JSON]) -> None:
        with self._explained():
            if not self._claude:
                self._save(self._with(self._text or "", entries))
                return
            self._back_up()
            for name, entry in entries.items():
                if self.entry(name) is not None:
                    self._run_claude("remove", name)
                self._run_claude("add-json", name, json.dumps(entry))

    def _with(self, text: str, entries: dict[str, JSON]) -> str:
        for name, entry in entries.items():
            text = self._syntax.put(text, self._section, name, entry)
        return text

    def restore(self, entries: dict[str, JSON]) -> None:
        """Put these entries back.

        If the backup differs from the file only in them, the backup is restored, so that their
        layout comes back too.
        """
        before = None if self._claude else self._backup_with(entries)
        if before is None:
            self.put_all(entries)
            return
        with self._explained():
            self._save(before)

    def _backup_with(self, entries: dict[str, JSON]) -> str | None:
        with contextlib.suppress(OSError, ValueError):
            before = _read(self.backup) or ""
            had = {name: self._syntax.read(before, self._section, name) for name in entries}
            current = {name: self.entry(name) for name in entries}
            if had == entries and self._with(before, current) == self._text:
                return before
        return None

    def remove(self, name: str) -> None:
        with self._explained():
            if self._claude:
                self._back_up()
                self._run_claude("remove", name)
            elif (before := self._before_install(name)) is not None:
                self._save(before)
            else:
                self._save(self._syntax.remove(self._text or "", self._section, name))

    def _before_install(self, name: str) -> str | None:
        """The backup's text, if it differs from the file only in lacking this entry.

        Only the backup can tell whether `install` also added the section around the entry.
        """
        with contextlib.suppress(OSError, ValueError):
            before = _read(self.backup)
            if before is not None and self._syntax.read(before, self._section, name) is None:
                installed = self._syntax.put(before, self._section, name, self.entry(name))
                return before if installed == self._text else None
        return None

    def _back_up(self) -> None:
        if self._text is None:
            return
        if not os.access(self.path, os.W_OK):
            raise PermissionError("it is read-only")
        _replace(self.backup, self._text, like=self.path.stat())

    def _save(self, text: str) -> None:
        self._back_up()
        # A link, as from a folder of dotfiles, stays a link.
        file = Path(os.path.realpath(self.path))
        file.parent.mkdir(parents=True, exist_ok=True)
        if _read(file) != self._text:
            raise ClickException(f"{self.path} changed just now, and was left alone. Try again.")
        _replace(file, text, like=file.stat() if self.existed else None)

    def _run_claude(self, action: str, *arguments: str) -> None:
        done = subprocess.run(
            [str(self._claude), "mcp", action, "--scope", "user", "--", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            kept = f"\nThe file as it was is in {self.backup}." if self.existed else ""
            said = (done.stderr or done.stdout).strip()
            raise ClickException(f"`claude mcp {action}` failed: {said}{kept}")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise ClickException(
                f"{self.path} was left alone: {error}.\n"
                "Correct that and try again. To edit it yourself, see install --print."
            ) from None


def _read(path: Path) -> str | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("it is saved as UTF-16, and must be UTF-8 (at line 1)")
    # Bytes that are not UTF-8, as in a comment from an old editor, go back as they came.
    return content.decode(errors="surrogateescape")


def _replace(path: Path, text: str, like: os.stat_result | None) -> None:
    """A new file is private to the user, since entries hold secrets."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode(errors="surrogateescape"))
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
