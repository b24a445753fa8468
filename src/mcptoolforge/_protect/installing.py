"""The entry by which a host starts one of the user's own servers."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from mcptoolforge._gateway.definitions import flattened
from mcptoolforge._protect.hosts import KnownHost
from mcptoolforge._protect.trial import LaunchError, StartedServer, launch
from mcptoolforge._protocol.jsonrpc import JSON

# Without these variables Python has no sockets or home folder on Windows, and every host passes
# them on.
_WINDOWS_NEEDS = ("SYSTEMROOT", "USERPROFILE")
_SOURCE_FLAGS = ("--file", "--agents", "--openapi", "--base-url", "--mcp", "--mcp-config")
_SECONDS_TO_LOAD = 60


def new_entry(host: KnownHost, command: Sequence[str], env: JSON, old: Any = None) -> JSON:
    """If `old` ran the same server, the settings and variables that it had are kept."""
    entry: JSON = {"type": "stdio"} if host.is_typed else {}
    entry |= {"command": command[0], "args": list(command[1:])}
    if isinstance(old, dict):
        old = flattened(old)
        if _source_of(old.get("args")) == _source_of(entry["args"]):
            entry = old | entry
            if isinstance(old.get("env"), dict):
                env = old["env"] | env
    if env:
        entry["env"] = env
    return entry | {key: value for key, value in host.defaults.items() if key not in entry}


def _source_of(arguments: Any) -> list[str]:
    """The arguments that say which server is run."""
    pairs = itertools.pairwise(arguments if isinstance(arguments, list) else [])
    return [value for flag, value in pairs if flag in _SOURCE_FLAGS]


def known_variables(entry: JSON) -> dict[str, str]:
    """The entry's variables, without those that only the host can fill in, such as ${input:key}."""
    variables = {key: str(value) for key, value in entry.get("env", {}).items()}
    return {key: text for key, text in variables.items() if "${" not in text}


def try_as_a_host(command: Sequence[str], env: JSON) -> StartedServer:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as elsewhere:
        try:
            return launch(command, _as_a_host_gives(env), elsewhere)
        except LaunchError as error:
            raise LaunchError(
                f"{error}\nNothing was written. A host starts the server from another folder, "
                "without your shell's variables: give those that it needs with --env K=V."
            ) from None


def last_word_of(command: Sequence[str], env: JSON) -> str | None:
    """Run a program as a host would, and give the last word that it prints."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as elsewhere:
        try:
            done = subprocess.run(
                command,
                env=_as_a_host_gives(env),
                cwd=elsewhere,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS_TO_LOAD,
            )
        except subprocess.TimeoutExpired:
            raise LaunchError(
                f"The server did not load in {_SECONDS_TO_LOAD} s. Nothing was written."
            ) from None
    words = done.stdout.decode(errors="replace").split()
    return words[-1] if words else None


def _as_a_host_gives(env: JSON) -> JSON:
    needs = _WINDOWS_NEEDS if sys.platform == "win32" else ()
    return {key: os.environ[key] for key in needs if key in os.environ} | env
