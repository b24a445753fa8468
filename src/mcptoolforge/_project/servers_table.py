"""`[tool.mcptoolforge.servers]`: the upstreams of a project that is a gateway with no Python."""

from pathlib import Path
from typing import Any

from mcptoolforge._run.declarations import STRINGS, TEXT, Must, meeting
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

_WORDS = Must("a list of strings", meeting(lambda words: _has_only_text(words, list)))
_VALUES = Must("a table of strings", meeting(lambda table: _has_only_text(table, dict)))
_OF_ANY = {"enabled_tools": STRINGS, "disabled_tools": STRINGS}
_PER_PERSON = {
    "accounts": Must("true, or a table", meeting(lambda value: isinstance(value, bool | dict))),
    "provider_token": Must("true or false", meeting(lambda value: isinstance(value, bool))),
}
_OF_A_URL = {"url": TEXT, "headers": _VALUES, **_PER_PERSON, **_OF_ANY}
_OF_A_COMMAND = {"command": TEXT, "args": _WORDS, "env": _VALUES, "cwd": TEXT, **_OF_ANY}


def _has_only_text(value: Any, kind: type) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, kind) and all(isinstance(each, str) for each in items)


def check_servers(table: dict[str, Any], root: Path) -> None:
    """Check the table `servers`. Unknown keys are errors here, though not in a host's file."""
    if "entrypoint" in table or (root / "server.py").exists():
        raise ConfigurationError(
            "servers is for a gateway with no Python, and this project has a server's file. "
            "Remove one of them. In Python, mount from_mcp(...)."
        )
    for name, entry in table["servers"].items():
        if not (isinstance(entry, dict) and len(entry.keys() & {"url", "command"}) == 1):
            raise ConfigurationError(f"servers.{name} must be a table with a url or a command.")
        keys = _OF_A_URL if "url" in entry else _OF_A_COMMAND
        for key, value in entry.items():
            if key not in keys:
                hint = suggestion(key, keys) or f". It takes {', '.join(keys)}."
                raise ConfigurationError(f"servers.{name} has no key '{key}'{hint}")
            # The message does not show the value, which may hold a secret.
            if not keys[key].fits(value):
                raise ConfigurationError(f"servers.{name}.{key} must be {keys[key].be}.")
