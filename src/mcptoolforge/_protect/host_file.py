"""A host's configuration file: read as it is, backed up, and replaced in one step."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mcptoolforge._gateway.definitions import SECTIONS, claude_project_folder, flattened, servers_in
from mcptoolforge._protect import jsonc, toml
from mcptoolforge._protect.backups import Backups, replace_file
from mcptoolforge._protect.hosts import IN_VARIABLE, KnownHost
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.protected import ProtectedEntry
from mcptoolforge.errors import ConfigurationError


class EntryKey(NamedTuple):
    name: str
    # Claude Code's user file also has servers that belong to one folder. This is that folder.
    folder: str | None = None

    def __str__(self) -> str:
        return f"{self.name} (in {self.folder})" if self.folder else self.name


class HostFile:
    def __init__(self, host: KnownHost, path: Path, claude: str | None = None) -> None:
        """`claude` is the path of Claude Code's command. If given, that command edits the file."""
        self.host = host
        self.path = path
        # After a change, this is the path of the backup of the earlier content.
        self.backup: Path | None = None
        self._backups = Backups(path)
        self._syntax = toml if host.is_toml else jsonc
        self._claude = claude
        with self._explained():
            self._text = _read(path)
            self.entries = self._entries_in(self._text or "")

    def identity_of(self, key: EntryKey) -> ProtectedEntry:
        folder = key.folder
        if self.host.project_file and self.path != self.host.user_file().absolute():
            folder = str(self.path.parents[self.host.project_file.count("/")])
        return ProtectedEntry(self.host.name, key.name, folder)

    def put(self, entries: dict[EntryKey, JSON]) -> None:
        with self._explained():
            # Claude Code's command takes an entry on its command line, which other users can see.
            has_secrets = any(entry.get("env") or "url" in entry for entry in entries.values())
            if self._claude and not has_secrets and all(map(_is_in_reach_of_claude, entries)):
                self._change_through_claude(dict(entries))
            else:
                self._save(self._with(self._text or "", entries))

    def restore(self, entries: dict[EntryKey, JSON]) -> None:
        """Put these entries back.

        If a backup differs from the file only in these entries, the backup is restored, so that the
        entries' layout and comments come back too.
        """
        before = self._backup_with(dict(entries))
        if before is None:
            self.put(entries)
            return
        with self._explained():
            self._save(before)

    def remove(self, name: str) -> None:
        # Only a backup can tell whether `install` also added the section around the entry.
        before = self._backup_with({EntryKey(name): None})
        with self._explained():
            if self._claude:
                self._change_through_claude({EntryKey(name): None})
            elif before is not None:
                self._save(before)
            else:
                self._save(self._syntax.remove(self._text or "", self.host.section, name))

    def move_old_backup(self) -> None:
        with self._explained():
            self._backups.take_in_old_one()

    def _entries_in(self, text: str) -> dict[EntryKey, Any]:
        document = self._syntax.load(text, self.host.section)
        servers = document.get(self.host.section, {})
        entries = {EntryKey(name): entry for name, entry in servers.items()}
        projects = document.get("projects") if self.host.has_folder_scope else None
        for folder, project in projects.items() if isinstance(projects, dict) else ():
            match project:
                case {"mcpServers": dict(servers)}:
                    entries |= {EntryKey(name, folder): entry for name, entry in servers.items()}
        return entries

    def _with(self, text: str, entries: dict[EntryKey, JSON]) -> str:
        section = self.host.section
        for (name, folder), entry in entries.items():
            if folder is None:
                text = self._syntax.put(text, section, name, entry)
            else:
                text = jsonc.put(text, section, name, entry, within=("projects", folder))
        return text

    def _backup_with(self, wanted: dict[EntryKey, JSON | None]) -> str | None:
        """The text of a backup that has these entries, and is otherwise the same as the file."""
        if self._claude:
            return None
        current = {key: self.entries[key] for key in wanted}
        for backup in self._backups.newest_first():
            with contextlib.suppress(OSError, ValueError):
                before = _read(backup) or ""
                entries = self._entries_in(before)
                has_them = all(entries.get(key) == entry for key, entry in wanted.items())
                if has_them and self._with(before, current) == self._text:
                    return before
        return None

    def _back_up(self) -> None:
        if self._text is None:
            return
        if not os.access(self.path, os.W_OK):
            raise PermissionError("it is read-only")
        self._backups.take_in_old_one()
        self.backup = self._backups.add(_encoded(self._text))

    def _save(self, text: str) -> None:
        self._back_up()
        # If the file is a symbolic link, its target is replaced, so that the link stays.
        file = Path(os.path.realpath(self.path))
        file.parent.mkdir(parents=True, exist_ok=True)
        if _read(file) != self._text:
            raise ConfigurationError(
                f"{self.path} changed just now, and was left alone. Try again."
            )
        replace_file(file, _encoded(text), like=None if self._text is None else file.stat())

    def _change_through_claude(self, entries: dict[EntryKey, JSON | None]) -> None:
        """Put each entry in, or remove it if it is None."""
        self._back_up()
        for key, entry in entries.items():
            if key in self.entries:
                self._run_claude("remove", key)
            if entry is not None:
                self._run_claude("add-json", key, json.dumps(entry))

    def _run_claude(self, action: str, key: EntryKey, *arguments: str) -> None:
        scope = "local" if key.folder else "user"
        done = subprocess.run(
            [str(self._claude), "mcp", action, "--scope", scope, "--", key.name, *arguments],
            cwd=key.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            kept = f"\nThe file as it was is in {self.backup}." if self.backup else ""
            said = (done.stderr or done.stdout).strip()
            raise ConfigurationError(f"`claude mcp {action}` failed: {said}{kept}")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ConfigurationError:
            raise
        except (OSError, ValueError) as error:
            raise ConfigurationError(
                f"{self.path} was left alone: {error}.\n"
                "Correct that and try again. To edit it yourself, see install --print."
            ) from None


def _is_in_reach_of_claude(key: EntryKey) -> bool:
    """Whether `claude mcp`, run in the entry's folder, would change this entry and not another."""
    if key.folder is None:
        return True
    folder = Path(key.folder)
    # In a linked worktree `.git` is a file, and the servers are those of the main checkout.
    is_root = claude_project_folder(folder.resolve()) == folder and not (folder / ".git").is_file()
    return folder.is_dir() and is_root


def _read(path: Path) -> str | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    encoding = json.detect_encoding(content).upper()
    if not encoding.startswith("UTF-8"):
        raise ValueError(f"it is saved as {encoding}, which hosts do not read. Save it as UTF-8")
    # Bytes that are not UTF-8, as in a comment from an old editor, are written back unchanged.
    return content.decode(errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def read_for_gateway(where: str) -> JSON:
    """The configuration that `--mcp-config` names: a file, or `env:` and a variable."""
    syntax = toml if where.lower().endswith(".toml") else jsonc
    try:
        if where.startswith(IN_VARIABLE):
            text = os.environ[where.removeprefix(IN_VARIABLE)]
        else:
            content = Path(where).read_bytes()
            text = content.decode(json.detect_encoding(content), "surrogateescape")
        document = syntax.load(text, *SECTIONS)
    except KeyError as error:
        raise ConfigurationError(f"The variable {error} is not set.") from None
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"{where} cannot be read: {error}.") from None
    servers = servers_in(document)
    if not servers:
        raise ConfigurationError(f"{where} has no servers under {' or '.join(SECTIONS)}.")
    return {"servers": {name: each for name, each in servers.items() if not _reads(each, where)}}


def _reads(entry: Any, config: str) -> bool:
    """Whether the entry is a gateway for this same file, which would start itself without end."""
    arguments = flattened(entry).get("args") if isinstance(entry, dict) else None
    if not isinstance(arguments, list):
        return False
    words = [word for each in arguments for word in str(each).split("=", 1)]
    names = [os.path.basename(word) for word in words]
    return "--mcp-config" in words and os.path.basename(config) in names
