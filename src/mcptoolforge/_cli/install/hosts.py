"""Where each host keeps its list of servers."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Host(NamedTuple):
    user_file: Callable[[], Path]
    project_file: str | None
    next_step: str
    section: str = "mcpServers"
    # Its entries carry `"type": "stdio"`.
    is_typed: bool = False
    is_toml: bool = False
    # It waits for a server to start only if the entry has `required = true`.
    needs_required: bool = False
    # It has no elicitation, so a write is confirmed on a page in the browser.
    cannot_ask: bool = False


def _moved(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable, "").strip() or default).expanduser()


def _settings() -> Path:
    """Where an Electron program keeps its settings: on macOS, whatever XDG says."""
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    if sys.platform == "win32":
        return _moved("APPDATA", Path.home() / "AppData/Roaming")
    return _moved("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop() -> Path:
    files = [_settings() / "Claude/claude_desktop_config.json"]
    if sys.platform == "win32":
        # The MSIX build sees a copy of its own, and the plain file only while it has none.
        packages = _moved("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
        private = "LocalCache/Roaming/Claude/claude_desktop_config.json"
        files[:0] = [package / private for package in sorted(packages.glob("Claude_*"))]
    return next(filter(Path.exists, files), files[0])


def _cline() -> Path:
    file = "settings/cline_mcp_settings.json"
    data = _moved("CLINE_DATA_DIR", _moved("CLINE_DIR", Path.home() / ".cline") / "data")
    # Older versions of the extension read only this one. Newer ones import it.
    older = _settings() / "Code/User/globalStorage/saoudrizwan.claude-dev" / file
    is_older = older.exists() and not (data / file).exists()
    return _moved("CLINE_MCP_SETTINGS_PATH", older if is_older else data / file)


HOSTS = {
    "claude-desktop": Host(
        _claude_desktop, None, "Quit Claude Desktop, and start it again.", cannot_ask=True
    ),
    "claude-code": Host(
        lambda: _moved("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json",
        ".mcp.json",
        "Start Claude Code again; /mcp lists its servers.",
        is_typed=True,
    ),
    "cursor": Host(
        lambda: Path.home() / ".cursor/mcp.json", ".cursor/mcp.json", "Start Cursor again."
    ),
    "vscode": Host(
        lambda: _settings() / "Code/User/mcp.json",
        ".vscode/mcp.json",
        "In VS Code, run 'MCP: List Servers' to start it.",
        section="servers",
        is_typed=True,
    ),
    "cline": Host(_cline, None, "Cline lists it under MCP Servers."),
    "gemini-cli": Host(
        lambda: _moved("GEMINI_CLI_HOME", Path.home()) / ".gemini/settings.json",
        ".gemini/settings.json",
        "Start Gemini CLI again; /mcp lists its servers. It starts no server in a folder that is "
        "not trusted: use /permissions there to trust it.",
        cannot_ask=True,
    ),
    "codex": Host(
        lambda: _moved("CODEX_HOME", Path.home() / ".codex") / "config.toml",
        ".codex/config.toml",
        "Start Codex again. It reads a project's file only if the project is trusted.",
        section="mcp_servers",
        is_toml=True,
        needs_required=True,
    ),
}
