"""The `[tool.mcptoolforge]` table of a project's `pyproject.toml`."""

import copy
import functools
import json
import os
import stat
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic_core import core_schema

from mcptoolforge._run.declarations import COUNT, TEXT, Flag, Must, declarations, one_of
from mcptoolforge._run.settings import SETTINGS, RuleTable, Settings
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

_Transport = Literal["stdio", "http", "streamable-http", "sse"]
_PORT = Must("a number from 0 to 65535", core_schema.int_schema(strict=True, ge=0, le=65535))
_SERVERS = Must(
    "a table [tool.mcptoolforge.servers.NAME] for each server",
    core_schema.dict_schema(min_length=1, strict=True),
    is_secret=True,
)

# These are keys of the table and flags of `run`, and not keywords of `MCPServer`.
SERVING = declarations(
    {
        "transport": Annotated[_Transport, one_of(_Transport), Flag("Default: stdio.")],
        "host": Annotated[str, TEXT, Flag("The address to listen on. Default: 127.0.0.1.")],
        "port": Annotated[int, _PORT, Flag("Default: 8000.")],
        "path": Annotated[str, TEXT, Flag("The endpoint's path. Default: /mcp.")],
        "workers": Annotated[int, COUNT, Flag("HTTP processes. Default: 1.")],
    }
)
_OWN_KEYS = SERVING | declarations(
    {
        "name": Annotated[str, TEXT],
        "entrypoint": Annotated[str, TEXT],
        "servers": Annotated[dict[str, Any], _SERVERS],
    }
)
KEYS = _OWN_KEYS | SETTINGS


class Entrypoint(NamedTuple):
    file: Path
    variable: str


def parse_entrypoint(text: str, folder: Path) -> Entrypoint:
    """Read `file.py` or `file.py:variable`. A Windows path has a colon of its own."""
    path, _, variable = text.rpartition(":")
    if not (path and variable.isidentifier()):
        path, variable = text, "server"
    return Entrypoint((folder / Path(path).expanduser()).resolve(), variable)


class Project(NamedTuple):
    root: Path
    name: str
    entrypoint: Entrypoint
    # If it has any upstreams, the project is a gateway to them, and its entrypoint is not used.
    servers: dict[str, Any]
    serving: dict[str, Any]
    options: dict[str, Any]


def find_project(start: Path) -> Project | None:
    """The project of the first folder, from `start` upwards, that has the table."""
    for folder in (start, *start.parents):
        if read_entrypoint(folder):
            require_trusted(folder, start)
            return read_project(folder)
    return None


def require_trusted(root: Path, subject: Path) -> None:
    """Refuse a table that a stranger could have written, as anyone can in a folder such as /tmp.

    `subject` is the server's file, or the folder that a command was run in. A user who can replace
    `subject` gains nothing by writing a table, and so is trusted. The table is refused and not
    ignored, because ignoring it could drop real rules.
    """
    # On Windows the temporary folder is private, and `stat` does not tell a file's owner.
    if sys.platform == "win32":
        return
    file = root / "pyproject.toml"
    around = [each.stat() for each in (subject, *subject.parents) if each.exists()]
    owners = {0, os.geteuid(), *(each.st_uid for each in around)}
    if strangers := {file.lstat().st_uid, file.stat().st_uid} - owners:
        raise ConfigurationError(
            f"{file} has a table [tool.mcptoolforge], but it belongs to another user (id "
            f"{min(strangers)}), who does not own {subject}. If you trust it, give both the same "
            "owner with chown. If not, remove it or move the server."
        )
    if file.stat().st_mode & ~around[0].st_mode & stat.S_IWOTH:
        raise ConfigurationError(
            f"{file} has a table [tool.mcptoolforge], but every user can change it. "
            "Check it, and then run chmod o-w on it."
        )


def read_project(root: Path) -> Project | None:
    file = root / "pyproject.toml"
    table = _read_table(file)
    if table is None:
        return None
    try:
        _check(table)
        if "servers" in table:
            from mcptoolforge._project.servers_table import check_servers

            check_servers(table, root)
        options = {key: table[key] for key in SETTINGS if key in table}
        if "auth" in options:
            from mcptoolforge._project.auth_table import auth_of

            options["auth"] = auth_of(options["auth"])
        if "inbox" in options:
            from mcptoolforge._project.inbox_table import InboxTable

            options["inbox"] = InboxTable(options["inbox"])
        Settings().changed(options)
        if "store" in options:
            options["store"] = absolute_store(options["store"], root)
        if "rules" in options:
            options["rules"] = _placed(options["rules"], file)
    except ConfigurationError as error:
        raise ConfigurationError(f"{file}, [tool.mcptoolforge]: {error}") from None
    serving = {key: table[key] for key in SERVING if key in table}
    served = _entrypoint_in(table, root), table.get("servers", {})
    return Project(root, table["name"], *served, serving, options)


def read_entrypoint(root: Path) -> Entrypoint | None:
    """Read only the entrypoint, so that a wrong setting does not stop another server."""
    table = _read_table(root / "pyproject.toml")
    if table is None:
        return None
    return _entrypoint_in(table, root)


def _entrypoint_in(table: Any, root: Path) -> Entrypoint:
    match table:
        case {"entrypoint": str(text)}:
            return parse_entrypoint(text, root)
    return parse_entrypoint("server.py", root)


def read_login(folder: Path) -> dict[str, Any]:
    """Read the project's settings on who may call, for a server that is defined by flags."""
    table = _read_table(folder / "pyproject.toml")
    names = [name for name in ("auth", "inbox") if isinstance(table, dict) and name in table]
    if names:
        require_trusted(folder, folder)
    project = read_project(folder) if names else None
    if project is None:
        return {}
    if not (project.servers or project.entrypoint.file.exists()):
        # The table has no server of its own, so its limits can only be meant for this one.
        names += [name for name in ("scopes", "implied_scopes", "rules") if name in table]
    return {name: project.options[name] for name in names}


def _placed(rules: Any, file: Path) -> list[Any]:
    """Make each path absolute, and mark each table with the file that it is from."""
    return [
        str(file.parent / each) if isinstance(each, str) else RuleTable(each, file.name)
        for each in (rules if isinstance(rules, list) else [rules])
    ]


def absolute_store(url: str, folder: Path) -> str:
    """The same store, named so that it is found from any folder."""
    from mcptoolforge._store.locations import POSTGRES_SCHEMES, sqlite_path

    if url.startswith(POSTGRES_SCHEMES) or sqlite_path(url) is None:
        return url
    return str(folder / Path(url.removeprefix("sqlite:///")).expanduser())


def _read_table(file: Path) -> Any:
    if not os.path.isfile(file):
        return None
    try:
        data = file.read_bytes()
        encoding = json.detect_encoding(data)
        # A file that does not name this package is not parsed, so a mistake in it stops nothing.
        if "mcptoolforge" not in data.decode(encoding, "replace"):
            return None
        return copy.deepcopy(_table_in(data.decode(encoding)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"{file}, line {line}, is not UTF-8. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"{file} cannot be read: {error}") from None


@functools.lru_cache(maxsize=8)
def _table_in(text: str) -> Any:
    """Parse the table. It is cached, because each test client reads it and parsing is slow."""
    import tomllib

    tools = tomllib.loads(text).get("tool")
    return tools.get("mcptoolforge") if isinstance(tools, dict) else None


def _check(table: Any) -> None:
    if not isinstance(table, dict):
        raise ConfigurationError("this must be a table.")
    for key, value in table.items():
        if key not in KEYS:
            raise ConfigurationError(f"there is no key '{key}'{suggestion(key, KEYS) or '.'}")
        if key in _OWN_KEYS:
            _OWN_KEYS[key].check(value)
    if "name" not in table:
        raise ConfigurationError("the key 'name' is required. It is the name that clients see.")
