"""How a server was started. One file may run as both staging and production."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from functools import cached_property

# These variables change from one start to the next, and say nothing of what the server acts on.
_CHANGE_AT_EACH_START = frozenset(
    {
        # Shells and terminals.
        *("_", "SHLVL", "PWD", "OLDPWD", "LINES", "COLUMNS", "GPG_TTY", "WINDOWID", "STY"),
        *("TMUX", "TMUX_PANE", "TERM_SESSION_ID", "ITERM_SESSION_ID", "WT_SESSION"),
        *("KITTY_PID", "KITTY_WINDOW_ID", "GNOME_TERMINAL_SCREEN", "GNOME_TERMINAL_SERVICE"),
        # Logins and service managers.
        *("SSH_AGENT_PID", "SSH_AUTH_SOCK", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY"),
        *("XDG_SESSION_ID", "XDG_ACTIVATION_TOKEN", "DESKTOP_STARTUP_ID"),
        *("GIO_LAUNCHED_DESKTOP_FILE_PID", "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID"),
        *("LaunchInstanceID", "SECURITYSESSIONID", "XPC_SERVICE_NAME"),
        # Hosts.
        *("CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT", "CODEX_THREAD_ID", "CURSOR_TRACE_ID"),
        *("VSCODE_PID", "VSCODE_IPC_HOOK", "VSCODE_IPC_HOOK_CLI", "VSCODE_GIT_IPC_HANDLE"),
        *("TRACEPARENT", "TRACESTATE", "BAGGAGE"),
    }
)


def lasting_part(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in environment.items() if name not in _CHANGE_AT_EACH_START}


class Launch:
    """The server's file, folder, flags and environment, taken before any tool can change them."""

    def __init__(self, entrypoint: str) -> None:
        self._entrypoint = entrypoint
        try:
            self._folder = os.getcwd()
        except OSError:  # The current folder has been deleted.
            self._folder = ""
        # A command that also takes a tool's arguments puts only the server's own flags here.
        self.flags = sys.argv[1:]
        self._environment = os.environ.copy()

    @cached_property
    def digest(self) -> str:
        """A hash of the launch. It covers secrets, so it is stored only inside a keyed digest."""
        lasting = lasting_part(self._environment)
        described = [self._entrypoint, self._folder, self.flags, lasting]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()
