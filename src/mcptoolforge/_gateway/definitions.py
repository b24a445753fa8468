"""Which server an upstream is: from a command, a URL, or an entry of a host's configuration."""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mcptoolforge._client.connecting import ServerAddress, require_extra
from mcptoolforge._client.stdio import Command
from mcptoolforge._gateway.account_settings import AccountSettings, account_settings
from mcptoolforge._protocol.credentials import lasting_headers
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.launch import lasting_part
from mcptoolforge._run.run import logger
from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

SECTIONS = ("mcpServers", "servers", "mcp_servers")
URL_KEYS = ("url", "httpUrl", "serverUrl")
# A company's proxy and certificates. Without them a server reaches nothing from its network.
NETWORK_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "NODE_USE_ENV_PROXY", "UV_NATIVE_TLS"),
)
# What every program may need in order to start.
_BASE = (
    *("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"),
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES"),
    *("SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE"),
    *NETWORK_VARIABLES,
)
_RUNNERS = {"npx", "bunx", "uvx", "uv", "pipx", "node", "deno", "bun", "docker", "cmd", "run"}
_VARIABLE = re.compile(r"\$\{(?P<braced>[^{}]+)\}|\$(?P<bare>[A-Za-z][A-Za-z0-9_]*)")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class UpstreamDefinition(NamedTuple):
    # The name is used in messages and prefixes. Unlike the command or the URL, it holds no secret.
    name: str
    way: Command | ServerAddress
    # The variables that a command only inherits from our own environment.
    inherited: frozenset[str] = frozenset()
    # The only tools to serve, if the entry has such a list.
    tools_on: frozenset[str] | None = None
    tools_off: frozenset[str] = frozenset()
    # True if the name comes from a configuration, and so stays the same when the command changes.
    is_entry: bool = False
    # None if all callers share one connection.
    accounts: AccountSettings | None = None

    def serves(self, tool: str) -> bool:
        return tool not in self.tools_off and (self.tools_on is None or tool in self.tools_on)

    @property
    def key(self) -> str:
        """A key for the upstream's command or URL, whatever its environment."""
        way = self.way
        identity = way.url if isinstance(way, ServerAddress) else list(way.words)
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    def destination(self, *, is_started_by_host: bool) -> JSON:
        """What identifies the place that the upstream's writes go to.

        If a host started us, our folder and variables are meant for the upstream, so they count.
        Otherwise only what is configured for the upstream counts, since replicas differ in both.
        """
        way = self.way
        if isinstance(way, ServerAddress):
            return {"url": way.url, "headers": lasting_headers(way.headers)}
        env = {
            name: value
            for name, value in lasting_part(way.env or {}).items()
            if name not in self.inherited or (is_started_by_host and name not in _BASE)
        }
        folder = os.path.abspath(way.folder or "") if is_started_by_host else way.folder
        return {"command": list(way.words), "folder": folder, "env": env}


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def split_command(text: str) -> list[str]:
    """Quotes group words, as in a shell. Nothing else of a shell applies."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""
    try:
        return list(lexer)
    except ValueError:
        raise ConfigurationError("The server's command has a quote that is not closed.") from None


def from_command(
    words: Sequence[str], env: Mapping[str, str], folder: str | None = None
) -> UpstreamDefinition:
    if not (words and words[0] and all(isinstance(word, str) for word in words)):
        raise ConfigurationError("The server's command is empty, or is not a list of strings.")
    _refuse_leading_variable(words[0])
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("MCPTOOLFORGE_")
    }
    command = Command(list(words), inherited | dict(env), folder)
    return UpstreamDefinition(_name_in(words), command, frozenset(inherited.keys() - env.keys()))


def _refuse_leading_variable(program: str) -> None:
    """Refuses `NAME=value` before a command.

    An error about a missing program would show the value.
    """
    if variable := re.match(r"([A-Za-z_]\w*)=", program):
        raise ConfigurationError(
            f"The server's command begins with {variable[1]}=, but no shell runs it. "
            f"Set {variable[1]} in its environment, and begin the command with the program."
        )


def _name_in(words: Sequence[str]) -> str:
    """A name for the upstream: its program, or the package or script that the program runs."""
    for word in words:
        name = PureWindowsPath(word).name  # A Windows path takes both kinds of slash.
        name = re.sub(r"@[^@]*$|\.(py|[cm]?js|ts|exe|cmd)$", "", name)
        is_runner = name in _RUNNERS or name.startswith("python")
        if re.fullmatch(r"\w[\w.-]+", name) and not is_runner:
            return name[:40]
        if word.startswith("-") and word not in ("-y", "--yes", "-m", "-u", "-P"):
            break  # The next word may be this option's value, which may be a secret.
    return "upstream"


def from_url(url: str, headers: Mapping[str, str], credentials: Any = None) -> UpstreamDefinition:
    require_extra()
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not (host and is_url(url) and url.isprintable()):
        raise ConfigurationError("The server's URL must be like https://mcp.example.com/mcp.")
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ConfigurationError(f"The header {name!r} must be one line of ASCII.")
    headers = {name: text.strip() for name, text in headers.items()}
    return UpstreamDefinition(host, ServerAddress(url, headers, credentials))


def from_config(config: Mapping[str, Any]) -> list[UpstreamDefinition]:
    """The servers that are switched on. One bad entry does not keep the others from starting."""
    section = servers_in(config)
    if section is None:
        raise ConfigurationError(f"The configuration needs one of: {', '.join(SECTIONS)}.")
    definitions, problems = [], []
    for name, entry in section.items():
        try:
            if not is_disabled(entry):
                definitions.append(from_entry(name, entry))
        except ConfigurationError as error:
            problems.append(f"The server {name!r} is left out: {str(error).rstrip('.')}.")
    if not definitions:
        raise ConfigurationError("\n".join(problems) or "The configuration has no server to run.")
    for problem in problems:
        logger.warning("%s", problem)
    return definitions


def servers_in(config: Mapping[str, Any]) -> JSON | None:
    """The entries that the host would have in the current folder. None if there is no section."""
    sections = [config[name] for name in SECTIONS if isinstance(config.get(name), Mapping)]
    project = _claude_project(config)
    if isinstance(project.get("mcpServers"), Mapping):
        sections = [{**next(iter(sections), {}), **project["mcpServers"]}]
    if not sections:
        return None
    servers: Mapping[str, Any] = next(filter(None, sections), {})
    # Gemini CLI and Claude Code switch a server off outside its entry.
    gemini = config["mcp"] if isinstance(config.get("mcp"), Mapping) else {}
    on = _names(gemini, "allowed")
    off = {*(_names(gemini, "excluded") or ()), *(_names(project, "disabledMcpServers") or ())}
    return {
        name: each for name, each in servers.items() if name not in off and name in (on or [name])
    }


def claude_project_folder(folder: Path) -> Path:
    """Claude Code keeps a folder's servers under the root of its git repository, if it has one."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def _claude_project(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """What Claude Code's user file has for the current folder."""
    projects = config.get("projects")
    if not isinstance(projects, Mapping):
        return {}
    root = claude_project_folder(Path.cwd())
    project = projects.get(root.as_posix(), projects.get(str(root)))
    return project if isinstance(project, Mapping) else {}


def _names(table: Mapping[str, Any], *keys: str) -> frozenset[str] | None:
    """The names that are listed under any of these keys. None if none of the keys is there."""
    present = [key for key in keys if table.get(key) is not None]
    for key in present:
        if not is_string_list(table[key]):
            raise ConfigurationError(f"its {key} is not a list of names")
    # Gemini CLI lets a tool's name be followed by arguments in brackets.
    names = (name.partition("(")[0] for key in present for name in table[key])
    return frozenset(names) if present else None


def flattened(entry: Mapping[str, Any]) -> JSON:
    """The entry with its command or URL at the top. Cline keeps those under `transport`."""
    if not isinstance(entry.get("transport"), Mapping):
        return dict(entry)
    return {key: value for key, value in entry.items() if key != "transport"} | dict(
        entry["transport"]
    )


def is_disabled(entry: Any) -> bool:
    if not isinstance(entry, Mapping):
        return False
    return entry.get("disabled") is True or entry.get("enabled") is False


def from_entry(name: str, entry: Any) -> UpstreamDefinition:
    """Read one entry of a host's file. An error's text is a clause, such as "it has no command"."""
    if not isinstance(entry, Mapping):
        raise ConfigurationError("its entry is not a table")
    entry = flattened(entry)
    definition = _connection_in(name, entry)
    per_person = entry.get("accounts", False), entry.get("provider_token", False)
    return definition._replace(
        accounts=account_settings(definition.way, *per_person),
        tools_on=_names(entry, "enabled_tools", "includeTools"),
        tools_off=_names(entry, "disabled_tools", "excludeTools", "disabledTools") or frozenset(),
        is_entry=True,
    )


def _connection_in(name: str, entry: Mapping[str, Any]) -> UpstreamDefinition:
    url = next((entry[key] for key in URL_KEYS if key in entry), None)
    if isinstance(url, str):
        return UpstreamDefinition(name, from_url(_expanded(url), _headers_of(entry)).way)
    command, arguments = entry.get("command"), entry.get("args") or []
    if not (command and isinstance(command, str) and isinstance(arguments, list)):
        raise ConfigurationError("its entry needs a url, or a command and a list of args")
    if "envFile" in entry:
        raise ConfigurationError("it has an envFile, which only its host reads. Use env")
    if not isinstance(entry.get("env_vars") or [], list):
        raise ConfigurationError("its env_vars is not a list of names")
    passed = [each for each in entry.get("env_vars") or () if isinstance(each, str)]
    env = {key: os.environ[key] for key in (*_BASE, *passed) if key in os.environ}
    folder = os.path.expanduser(_expanded(entry["cwd"])) if entry.get("cwd") else None
    own = _table(entry, "env")
    # A program may itself fill in a variable from the entry's `env`. mcp-remote does, to keep a
    # token off its command line. For any other program, such a variable is left unfilled only if
    # our own environment lacks it.
    is_remote = any("mcp-remote" in str(word) for word in (command, *arguments))
    left = {name for name in own if is_remote or name not in os.environ}
    words = [_expanded(word, left) for word in (command, *arguments)]
    inherited = frozenset(env.keys() - own.keys() - set(passed))
    _refuse_leading_variable(words[0])
    return UpstreamDefinition(name, Command(words, env | own, folder), inherited)


def _headers_of(entry: Mapping[str, Any]) -> dict[str, str]:
    headers = _table(entry, "headers") | _table(entry, "http_headers")
    for header, variable in _table(entry, "env_http_headers").items():
        if variable in os.environ:
            headers[header] = os.environ[variable]
    if entry.get("bearer_token_env_var"):
        headers["Authorization"] = _expanded(f"Bearer ${{{entry['bearer_token_env_var']}}}")
    return headers


def _table(entry: Mapping[str, Any], key: str) -> dict[str, str]:
    table = entry.get(key) or {}
    if not isinstance(table, Mapping):
        raise ConfigurationError(f"its {key} is not a table")
    return {name: _expanded(value) for name, value in table.items() if value is not None}


def _expanded(value: Any, left: Collection[str] = ()) -> str:
    """Fill in variables, except those in `left`. A `$NAME` that is not set stays as plain text."""

    def filled(found: re.Match[str]) -> str:
        if (found["bare"] or found["braced"]) in left:
            return found[0]
        if found["bare"]:
            return os.environ.get(found["bare"], found[0])
        return _variable(found["braced"])

    return _VARIABLE.sub(filled, value if isinstance(value, str) else json.dumps(value))


def _variable(reference: str) -> str:
    name, has_default, default = reference.removeprefix("env:").partition(":-")
    known = {"userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}
    if name == "workspaceFolder":
        return os.getcwd()
    if has_default:
        return os.environ.get(name) or default
    if name in known or name in os.environ:
        return known.get(name) or os.environ[name]
    if ":" in name:
        raise ConfigurationError(f"it uses ${{{reference}}}, which only its host can fill in")
    raise ConfigurationError(f"it needs the variable {name}, which is not set")
