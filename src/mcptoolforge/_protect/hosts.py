"""Where each host keeps its list of servers, and what its entries need."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

# `--mcp-config env:NAME` reads a variable, which keeps secrets out of the command line.
IN_VARIABLE = "env:"
# This flag marks an entry that `protect` wrote. Its value is the keys that were added to the entry.
MARK = "--protected"
# These flags say whose entry it is: the host's name, and the folder if it is for one project.
HOST_FLAG = "--protected-in"
FOLDER_FLAG = "--protected-for"
# The shared rules file. A host may drop or change the variables that say where that is.
RULES_FLAG = "--protected-rules"
WAY_FLAG = "--without-elicitation"


class KnownHost(NamedTuple):
    user_file: Callable[[], Path]
    project_file: str | None
    next_step: str
    section: str = "mcpServers"
    # Whether the host's entries carry `"type": "stdio"`.
    is_typed: bool = False
    is_toml: bool = False
    # The keys that an entry gets unless it has them, so that the host waits for the server.
    defaults: Mapping[str, Any] = {}
    # The `without_elicitation` for a host that cannot ask.
    default_way: str | None = None
    # Whether the host's user file also has servers for single folders, under `projects`.
    has_folder_scope: bool = False
    # Whether the host gives a server only a few variables, plus those that `env_vars` names.
    passes_only_named_variables: bool = False
    # Lists the servers that the host starts from extensions or plugins, and not from its files.
    extensions: Callable[[], Iterable[str]] = tuple

    @property
    def name(self) -> str:
        return next(name for name, host in HOSTS.items() if host is self)


def claude_command() -> str | None:
    """Find Claude Code's command, which is the safe way to change its user file.

    A running Claude Code rewrites that file, and could undo a direct edit. A batch file is not
    used, since cmd.exe would read the entry as commands.
    """
    return shutil.which("claude.exe" if sys.platform == "win32" else "claude")


def _moved(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable, "").strip() or default).expanduser()


def _settings() -> Path:
    """The folder where an Electron program keeps its settings. On macOS, XDG is ignored."""
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    if sys.platform == "win32":
        return _moved("APPDATA", Path.home() / "AppData/Roaming")
    return _moved("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop() -> Path:
    files = [_settings() / "Claude/claude_desktop_config.json"]
    if sys.platform == "win32":
        # The MSIX build reads its private copy of the file, and the usual file only if it has no
        # copy.
        packages = _moved("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
        private = "LocalCache/Roaming/Claude/claude_desktop_config.json"
        files[:0] = [package / private for package in sorted(packages.glob("Claude_*"))]
    return next(filter(Path.exists, files), files[0])


def _claude_desktop_extensions() -> list[str]:
    manifests = _claude_desktop().parent.glob("Claude Extensions/*/manifest.json")
    return sorted(manifest.parent.name for manifest in manifests)


def _claude_code_plugins() -> Iterator[str]:
    home = _moved("CLAUDE_CONFIG_DIR", Path.home() / ".claude")
    installed = _json_in(home / "plugins/installed_plugins.json")
    for name, copies in installed.get("plugins", {}).items():
        match copies:
            case [{"installPath": str(folder)}, *_]:
                manifest = _json_in(Path(folder, ".claude-plugin/plugin.json"))
                if "mcpServers" in manifest or Path(folder, ".mcp.json").exists():
                    yield name


def _gemini_folder() -> Path:
    return _moved("GEMINI_CLI_HOME", Path.home()) / ".gemini"


def _gemini_extensions() -> Iterator[str]:
    for manifest in sorted(_gemini_folder().glob("extensions/*/gemini-extension.json")):
        if _json_in(manifest).get("mcpServers"):
            yield manifest.parent.name


def _json_in(file: Path) -> dict[str, Any]:
    """The object in a file. A file that cannot be read is empty here, as it is to its host."""
    try:
        found = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def _cline() -> Path:
    file = "settings/cline_mcp_settings.json"
    data = _moved("CLINE_DATA_DIR", _moved("CLINE_DIR", Path.home() / ".cline") / "data")
    # Older versions of the extension read only this file. Newer versions import it.
    older = _settings() / "Code/User/globalStorage/saoudrizwan.claude-dev" / file
    is_older = older.exists() and not (data / file).exists()
    return _moved("CLINE_MCP_SETTINGS_PATH", older if is_older else data / file)


HOSTS = {
    "claude-desktop": KnownHost(
        _claude_desktop,
        None,
        "Quit Claude Desktop, and start it again.",
        default_way="page",
        extensions=_claude_desktop_extensions,
    ),
    "claude-code": KnownHost(
        lambda: _moved("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json",
        ".mcp.json",
        "Start Claude Code again; /mcp lists its servers.",
        is_typed=True,
        has_folder_scope=True,
        extensions=_claude_code_plugins,
    ),
    "cursor": KnownHost(
        lambda: Path.home() / ".cursor/mcp.json", ".cursor/mcp.json", "Start Cursor again."
    ),
    "vscode": KnownHost(
        lambda: _settings() / "Code/User/mcp.json",
        ".vscode/mcp.json",
        "In VS Code, run 'MCP: List Servers' to start it.",
        section="servers",
        is_typed=True,
    ),
    # Without `timeout`, Cline's command line gives a server three seconds to start.
    "cline": KnownHost(_cline, None, "Cline lists it under MCP Servers.", defaults={"timeout": 60}),
    "gemini-cli": KnownHost(
        lambda: _gemini_folder() / "settings.json",
        ".gemini/settings.json",
        "Start Gemini CLI again; /mcp lists its servers. It starts no server in a folder that is "
        "not trusted: use /permissions there to trust it.",
        default_way="page",
        extensions=_gemini_extensions,
    ),
    "codex": KnownHost(
        lambda: _moved("CODEX_HOME", Path.home() / ".codex") / "config.toml",
        ".codex/config.toml",
        "Start Codex again. It reads a project's file only if the project is trusted.",
        section="mcp_servers",
        is_toml=True,
        defaults={"required": True},
        passes_only_named_variables=True,
    ),
}
