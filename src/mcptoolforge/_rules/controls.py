"""The files that control the gate. Changing such a file could allow every later write."""

import contextlib
import os
import re
from pathlib import Path

from mcptoolforge._rules.meaning.arguments import with_underscores
from mcptoolforge._rules.meaning.paths import Disk, PathValue
from mcptoolforge._run.run import Run
from mcptoolforge._store.locations import profiles_folder, sqlite_path, state_folders

# Hosts read these files from a project's or the user's folder to learn which servers to start.
_HOST_FILES = (
    *(".mcp.json", "mcp.json", ".claude.json", "claude_desktop_config.json"),
    *(".claude/settings.json", ".claude/settings.local.json", "cline_mcp_settings.json"),
    *(".gemini/settings.json", ".codex/config.toml"),
)
_HOST_FILE = "a host's list of servers"
# A tool with one of these words in its name affects the files inside a folder that it is given.
_TAKES_WHOLE_FOLDERS = re.compile(
    r"(?<![a-z])(move|mv|rename|copy|cp|delete|remove|rm|rmdir|trash|extract|unzip|link|symlink)"
    r"(?![a-z])"
)


class Controls:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._places: dict[str, str] = {}
        self._rules_files: set[Path] = set()
        self._add("the state folder", *state_folders())
        self._add("a profile", profiles_folder(), Path(__file__).with_name("profiles"))
        if run.store_url and not run.has_remote_store and (file := sqlite_path(run.store_url)):
            self._add("the store", *(f"{file}{end}" for end in ("", "-wal", "-shm", "-journal")))
        with contextlib.suppress(OSError):  # The current folder has been deleted.
            self._add_projects_above(Path.cwd())
        if os.path.isfile(run.entrypoint):
            self._add("the server's own code", run.entrypoint)
            self._add_projects_above(Path(run.entrypoint).absolute().parent)
        self._add(_HOST_FILE, *_host_files_elsewhere(run.launch.flags))
        self._add_rules_files()

    def _add_rules_files(self) -> None:
        """Add any new rules files, since a server that has one may be mounted at any time."""
        for file in self._run.rules_files.keys() - self._rules_files:
            self._rules_files.add(file)
            self._add("a rules file", file.expanduser())
            self._add_projects_above(file.expanduser().absolute().parent)

    def _add_projects_above(self, folder: Path) -> None:
        """Protect `pyproject.toml` in `folder` and above, even where none exists yet.

        A project is found by searching upwards, so a new file in any of these folders could be
        used.
        """
        files = (each / "pyproject.toml" for each in (folder, *folder.parents))
        self._add("the project's pyproject.toml", *files)

    def _add(self, what: str, *paths: str | Path) -> None:
        # Replace the dict instead of changing it, since another thread may be reading it.
        self._places = self._places | {os.path.abspath(path): what for path in paths}

    def reached_by(self, tool: str, paths: list[PathValue], disk: Disk) -> str | None:
        """Describe the control file that a write to these paths may change, or give None."""
        if not (paths and disk.is_local):
            return None
        self._add_rules_files()
        takes_folders = bool(_TAKES_WHOLE_FOLDERS.search(with_underscores(tool)))
        places = {
            disk.names(entry): what
            for place, what in self._places.items()
            for entry in disk.read(place).entries
        }
        for path in paths:
            for entry in dict.fromkeys([path.tidy, *path.entries]):
                if _is_host_file(entry, takes_folders):
                    return _HOST_FILE
                names = disk.names(disk.plain(os.path.abspath(entry)))
                relative = _without_parents(disk.names(entry)) if path.is_unplaced else ()
                for place, what in places.items():
                    if names[: len(place)] == place or _may_lead_to(relative, place):
                        return what
                    is_above = place[: len(names)] == names or (relative and relative[-1] in place)
                    if takes_folders and is_above:
                        return f"a folder that holds {what}"
        return None


def _host_files_elsewhere(flags: list[str]) -> list[str]:
    """The hosts' files that a variable or a flag has moved from their usual place."""
    files = [os.environ.get("CLINE_MCP_SETTINGS_PATH", "")]
    if os.environ.get("CODEX_HOME"):
        files.append(os.path.join(os.environ["CODEX_HOME"], "config.toml"))
    files += re.findall("--mcp-config[=\0]([^\0]+)", "\0".join(flags))
    return [os.path.expanduser(file) for file in files if file]


def _is_host_file(entry: str, takes_folders: bool) -> bool:
    endings = list(_HOST_FILES)
    if takes_folders:
        endings += [".claude", ".codex", ".cursor", ".gemini", ".vscode"]
    return f"/{entry.casefold()}".endswith(tuple(f"/{ending}" for ending in endings))


def _without_parents(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name != "..")


def _may_lead_to(relative: tuple[str, ...], place: tuple[str, ...]) -> bool:
    """Whether a relative path reaches `place` from some folder above it."""
    overlaps = range(1, min(len(relative), len(place)) + 1)
    return any(relative[:length] == place[-length:] for length in overlaps)
