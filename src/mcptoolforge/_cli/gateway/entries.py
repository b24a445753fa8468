"""A host's entry with the gateway in front, and back again. Nothing else is needed to undo it."""

import json
import sys
from typing import Any

from mcptoolforge._cli.install.asking import way_flags
from mcptoolforge._cli.install.hosts import Host
from mcptoolforge._cli.upstreams import IN_VARIABLE, MARK
from mcptoolforge._gateway.definitions import URL_KEYS, is_disabled, split_command
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge.errors import ConfigurationError

# A URL and its headers may be secret, so they go here and not into the command line.
_VARIABLE = "MCPTOOLFORGE_UPSTREAM"
_OF_A_URL = (
    *URL_KEYS,
    *("type", "headers", "http_headers", "env_http_headers", "bearer_token_env_var"),
)
_ONLY_FOR_HOSTS = ("oauth", "auth", "authProviderType", "headersHelper", "envFile", "transport")
# -E: the entry's PYTHONPATH is for the other server. -P: so is whatever is in its folder.
_RUN = ("-E", "-P", "-m", "mcptoolforge", "run", "--transport", "stdio")


def is_protected(entry: Any) -> bool:
    arguments = entry.get("args") if isinstance(entry, dict) else None
    return isinstance(arguments, list) and MARK in arguments


def protected(host: Host, name: str, entry: Any, way: str | None) -> JSON:
    """The entry with the gateway in front. Raises, with the reason, if it must be left alone."""
    _check(entry)
    if any(key in entry for key in URL_KEYS):
        new = {key: value for key, value in entry.items() if key not in _OF_A_URL}
        moved = {key: value for key, value in entry.items() if key in _OF_A_URL}
        new["env"] = entry.get("env", {}) | {_VARIABLE: json.dumps({"servers": {name: moved}})}
        flags = ["--mcp-config", IN_VARIABLE + _VARIABLE]
        needed = [*moved.get("env_http_headers", {}).values(), moved.get("bearer_token_env_var")]
        if any(needed):
            new.setdefault("env_vars", list(filter(None, needed)))
        if host.is_typed:
            new["type"] = "stdio"
    else:
        new = dict(entry)
        flags = ["--mcp", _quoted(entry["command"])]
        flags += [part for word in entry.get("args", []) for part in ("--mcp-arg", word)]
    if host.needs_required:
        new.setdefault("required", True)
    new |= {"command": sys.executable, "args": []}
    added = ",".join(key for key in new if key not in entry) or "none"
    return new | {"args": [*_RUN, *way_flags(way), "--name", name, MARK, added, *flags]}


def _check(entry: Any) -> None:
    if not isinstance(entry, dict):
        raise ConfigurationError("its entry is malformed")
    for key in ("env", "env_http_headers"):
        if not isinstance(entry.get(key, {}), dict):
            raise ConfigurationError(f"its {key} is not a table")
    if is_disabled(entry):
        raise ConfigurationError("it is switched off")
    for key in _ONLY_FOR_HOSTS:
        if key in entry:
            raise ConfigurationError(f"it uses {key}, which only its host understands")
    if any(key in entry for key in URL_KEYS):
        if "command" in entry or "args" in entry:
            raise ConfigurationError("it has both a URL and a command")
        return
    arguments = entry.get("args", [])
    words = [entry.get("command"), *arguments] if isinstance(arguments, list) else [None]
    if not (words[0] and all(isinstance(word, str) for word in words)):
        raise ConfigurationError("its entry needs a url, or a command and a list of strings")
    programs = {str(word).replace("\\", "/").rpartition("/")[2] for word in words}
    if programs & {"mcptoolforge", "mcptoolforge.exe"} and programs & {"run", "serve"}:
        raise ConfigurationError("it is run by mcptoolforge, so it has a gate already")
    if any(key.startswith("MCPTOOLFORGE_") for key in entry.get("env", {})):
        raise ConfigurationError("it needs MCPTOOLFORGE_ variables, which are not passed on")


def _quoted(command: str) -> str:
    """Quote a command, also if it has a variable: the host may put a path with spaces there."""
    is_plain = "$" not in command and not {*command} & {*" \t\n'\"\\"}
    return command if is_plain else "'" + command.replace("'", "'\"'\"'") + "'"


def unprotected(entry: JSON) -> JSON:
    """The entry without the gateway. Changes made to it since `protect` are kept."""
    arguments = entry["args"]
    start = arguments.index(MARK)
    added, words = arguments[start + 1].split(","), []
    rest = iter(arguments[start + 2 :])
    for flag in rest:
        if flag == "--mcp":
            words += split_command(next(rest))
        elif flag == "--mcp-arg":
            words.append(next(rest))
    old = dict(entry)
    if words:
        old |= {"command": words[0], "args": words[1:]}
        return {k: v for k, v in old.items() if k not in added or (k == "args" and v)}
    env = dict(old["env"])
    [moved] = json.loads(env.pop(_VARIABLE))["servers"].values()
    old = {key: value for key, value in (old | {"env": env}).items() if key not in added}
    return dict(moved) | {key: value for key, value in old.items() if key not in moved}
