"""Puts the gateway in front of a host's entry, and takes it away again.

A protected entry holds everything that is needed to restore the original.
"""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from mcptoolforge._gateway.definitions import (
    NETWORK_VARIABLES,
    URL_KEYS,
    flattened,
    is_disabled,
    split_command,
)
from mcptoolforge._protect.hosts import (
    FOLDER_FLAG,
    HOST_FLAG,
    HOSTS,
    IN_VARIABLE,
    MARK,
    RULES_FLAG,
    WAY_FLAG,
)
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.protected import ProtectedEntry
from mcptoolforge._store.locations import shared_rules_file
from mcptoolforge.errors import ConfigurationError

# A URL and its headers may be secret, so they go here and not into the command line.
_VARIABLE = "MCPTOOLFORGE_UPSTREAM"
_OF_A_URL = (
    *URL_KEYS,
    *("type", "transport", "transportType"),
    *("headers", "http_headers", "env_http_headers", "bearer_token_env_var"),
)
# Codex refuses its whole file if an entry has a command and one of these.
_ONLY_WITH_A_URL = ("oauth_resource", "http_headers_helper", "bearer_token")
_ONLY_FOR_HOSTS = (
    *("oauth", "auth", "authProviderType", "headersHelper", "envFile"),
    *_ONLY_WITH_A_URL,
)
# PYTHONPATH and the current folder are the other server's, so we ignore them with -E and -P.
_RUN = ("-E", "-P", "-m", "mcptoolforge", "run", "--transport", "stdio")
# In the list of added keys, this prefix marks the keys that are inside Cline's `transport` table.
_NESTED = "transport."


def is_protected(entry: Any) -> bool:
    return has_own_gate(entry) and MARK in _words(entry)


def has_own_gate(entry: Any) -> bool:
    """Whether this package runs the entry's server."""
    programs = {word.replace("\\", "/").rpartition("/")[2] for word in _words(entry)}
    return bool(programs & {"mcptoolforge", "mcptoolforge.exe"} and programs & {"run", "serve"})


def _words(entry: Any) -> list[str]:
    match flattened(entry) if isinstance(entry, dict) else None:
        case {"command": command, "args": list(arguments)}:
            return [str(word) for word in (command, *arguments)]
    return []


def run_arguments(entry: JSON) -> list[str]:
    """What the command line of a protected entry gives to this package, from `run` onwards."""
    words = _words(entry)
    return words[next(at for at, word in enumerate(words) if word in ("run", "serve")) :]


def own_flags(entry: JSON) -> dict[str, str]:
    """The word after each flag that comes before the other server's command."""
    words = run_arguments(entry)
    return dict(itertools.pairwise(words[: words.index(MARK) + 1] if MARK in words else []))


def identity_in(entry: Any) -> ProtectedEntry | None:
    """None if the entry is not protected, or if version 0.2.0 wrote it."""
    flags = own_flags(entry) if is_protected(entry) else {}
    if HOST_FLAG not in flags or "--name" not in flags:
        return None
    return ProtectedEntry(flags[HOST_FLAG], flags["--name"], flags.get(FOLDER_FLAG))


def store_of(entry: Any) -> str | None:
    """The store that the user has chosen for an entry that this package runs, if any."""
    if not has_own_gate(entry):
        return None
    words = iter(run_arguments(entry))
    for word in words:
        if word == "--mcp-arg":
            next(words, None)
        elif word == "--store" or word.startswith("--store="):
            return word.partition("=")[2] or next(words, None)
    env = flattened(entry).get("env")
    return env.get("MCPTOOLFORGE_STORE") if isinstance(env, dict) else None


def upstream_words(entry: JSON) -> list[str]:
    """The command that a protected entry puts behind the gateway, or its URL alone."""
    old = flattened(unprotected(entry))
    return [old[key] for key in URL_KEYS if key in old][:1] or [
        old["command"],
        *old.get("args", []),
    ]


def key_that_needs_a_url(entry: JSON) -> str | None:
    """Find a key that is valid only with a URL. Version 0.2.0 left these in protected entries."""
    return next((key for key in _ONLY_WITH_A_URL if key in entry), None)


def _connection_of(entry: JSON) -> tuple[JSON, str]:
    """The table that has the entry's command or URL, and the prefix of that table's keys."""
    if isinstance(entry.get("transport"), dict):
        return entry["transport"], _NESTED
    return entry, ""


def _with_connection(entry: JSON, connection: JSON) -> JSON:
    _, prefix = _connection_of(entry)
    return entry | {"transport": connection} if prefix else connection


def protected(identity: ProtectedEntry, entry: Any, way: str | None) -> JSON:
    """The entry with the gateway in front. Raises, with the reason, if it must be left alone."""
    check_can_be_protected(entry)
    host, name = HOSTS[identity.host], identity.name
    old, prefix = _connection_of(entry)
    if any(key in old for key in URL_KEYS):
        new = _url_in_variable(name, old)
        flags = ["--mcp-config", IN_VARIABLE + _VARIABLE]
        if host.is_typed or prefix:
            new["type"] = "stdio"
    else:
        new = dict(old)
        flags = ["--mcp", _quoted(old["command"])]
        flags += [part for word in old.get("args", []) for part in ("--mcp-arg", word)]
    new |= {"command": sys.executable, "args": []}
    added = ",".join(prefix + key for key in new if key not in old) or "none"
    new["args"] = [*_RUN, "--name", name, MARK, added, *flags]
    return updated(identity, _with_connection(entry, new), way)


def _url_in_variable(name: str, old: JSON) -> JSON:
    new = {key: value for key, value in old.items() if key not in _OF_A_URL}
    moved = {key: value for key, value in old.items() if key in _OF_A_URL}
    new["env"] = old.get("env", {}) | {_VARIABLE: json.dumps({"servers": {name: moved}})}
    needed = [*moved.get("env_http_headers", {}).values(), moved.get("bearer_token_env_var")]
    if any(needed):
        new.setdefault("env_vars", list(filter(None, needed)))
    return new


def updated(identity: ProtectedEntry, entry: JSON, way: str | None) -> JSON:
    """A protected entry with this Python, `way`, and what its host needs. The rest is kept."""
    host = HOSTS[identity.host]
    with _understanding_the_entry():
        connection = dict(_connection_of(entry)[0])
        arguments = connection["args"] = list(connection["args"])
        # If the arguments begin otherwise, the user has chosen how the gateway is started.
        if tuple(arguments[: len(_RUN)]) == _RUN:
            connection["command"] = sys.executable
        if way:
            _set_flag(arguments, WAY_FLAG, way)
        _set_flag(arguments, "--name", identity.name)
        _set_identity(arguments, identity, identity_in(entry))
        _set_flag(arguments, RULES_FLAG, str(shared_rules_file()))
        new = _with_connection(entry, connection)
        at = arguments.index(MARK) + 1
        added = [key for key in arguments[at].split(",") if key != "none"]
        defaults = dict(host.defaults)
        if host.passes_only_named_variables and _VARIABLE in connection.get("env", {}):
            # Before `protect`, the host connected by itself, with the user's proxy and
            # certificates. The gateway needs the same variables.
            defaults["env_vars"] = list(NETWORK_VARIABLES)
            if "env_vars" in added and "env_vars" in new:
                names = new["env_vars"]
                new["env_vars"] = names + [each for each in NETWORK_VARIABLES if each not in names]
        # A key that was added and is now missing was removed by the user.
        missing = [key for key in defaults if key not in new and key not in added]
        arguments[at] = ",".join([*added, *missing]) or "none"
        return new | {key: defaults[key] for key in missing}


def _set_identity(arguments: list[str], new: ProtectedEntry, old: ProtectedEntry | None) -> None:
    """An entry that was copied from another host or project must not share that one's store."""
    _set_flag(arguments, HOST_FLAG, new.host)
    if new.folder and old and old.folder and not os.path.isdir(old.folder):
        return  # The project has moved. Its keys and budgets are kept under its old folder.
    if new.folder:
        _set_flag(arguments, FOLDER_FLAG, new.folder)
    elif old and old.folder:
        at = arguments.index(FOLDER_FLAG)
        del arguments[at : at + 2]


def _set_flag(arguments: list[str], flag: str, value: str) -> None:
    is_set = False
    for at, word in enumerate(arguments):
        if arguments[at - 1] == "--mcp-arg":
            continue
        if word == flag:
            arguments[at + 1], is_set = value, True
        elif word.startswith(f"{flag}="):
            arguments[at], is_set = f"{flag}={value}", True
    if not is_set:
        at = arguments.index(MARK)
        arguments[at:at] = [flag, value]


def check_can_be_protected(entry: Any) -> None:
    if not isinstance(entry, dict):
        raise ConfigurationError("its entry is malformed")
    if is_disabled(entry):
        raise ConfigurationError("it is switched off. Switch it on, and run protect again")
    for key in _ONLY_FOR_HOSTS:
        if key in flattened(entry):
            raise ConfigurationError(f"it uses {key}, which only its host understands")
    connection, _ = _connection_of(entry)
    for key in ("env", "env_http_headers"):
        if not isinstance(connection.get(key, {}), dict):
            raise ConfigurationError(f"its {key} is not a table")
    if any(key in connection for key in URL_KEYS):
        if "command" in connection or "args" in connection:
            raise ConfigurationError("it has both a URL and a command")
        return
    arguments = connection.get("args", [])
    words = [connection.get("command"), *arguments] if isinstance(arguments, list) else [None]
    if not (words[0] and all(isinstance(word, str) for word in words)):
        raise ConfigurationError("its entry needs a url, or a command and a list of strings")
    if any(key.startswith("MCPTOOLFORGE_") for key in connection.get("env", {})):
        raise ConfigurationError("it needs MCPTOOLFORGE_ variables, which are not passed on")


def _quoted(command: str) -> str:
    """Quote a command, also if it has a variable: the host may put a path with spaces there."""
    is_plain = "$" not in command and not {*command} & {*" \t\n'\"\\"}
    return command if is_plain else "'" + command.replace("'", "'\"'\"'") + "'"


def unprotected(entry: JSON) -> JSON:
    """The entry without the gateway. Settings that were added to it since `protect` are kept."""
    with _understanding_the_entry():
        connection, prefix = _connection_of(entry)
        arguments = connection["args"]
        start = arguments.index(MARK)
        added = arguments[start + 1].split(",")
        old = {key: value for key, value in connection.items() if prefix + key not in added}
        if words := _command_in(arguments[start + 2 :]):
            old["command"] = words[0]
            if words[1:] or "args" in old:
                old["args"] = words[1:]
        else:
            env = dict(connection["env"])
            [moved] = json.loads(env.pop(_VARIABLE))["servers"].values()
            if "env" in old:
                old["env"] = env
            old = dict(moved) | {key: value for key, value in old.items() if key not in moved}
    if not prefix:
        return old
    return {key: value for key, value in entry.items() if key not in added} | {"transport": old}


def _command_in(flags: list[str]) -> list[str]:
    words = []
    rest = iter(flags)
    for flag in rest:
        if flag == "--mcp":
            words += split_command(next(rest))
        elif flag == "--mcp-arg":
            words.append(next(rest))
    return words


@contextlib.contextmanager
def _understanding_the_entry() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError):
        raise ConfigurationError("its entry was edited, and is no longer understood") from None
