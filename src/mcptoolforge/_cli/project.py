"""The `[tool.mcptoolforge]` table of a project's `pyproject.toml`."""

import codecs
import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic_core import core_schema

from mcptoolforge._run.declarations import COUNT, TEXT, Flag, Must, declarations, one_of
from mcptoolforge._run.settings import SETTINGS, RuleTable, Settings
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._store.locations import POSTGRES_SCHEMES, sqlite_path
from mcptoolforge.errors import ConfigurationError

_Transport = Literal["stdio", "http", "streamable-http", "sse"]
_PORT = Must("a number from 0 to 65535", core_schema.int_schema(strict=True, ge=0, le=65535))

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
    {"name": Annotated[str, TEXT], "entrypoint": Annotated[str, TEXT]}
)
KEYS = _OWN_KEYS | SETTINGS


@dataclasses.dataclass(frozen=True)
class Project:
    root: Path
    name: str
    entrypoint: str
    serving: dict[str, Any]
    options: dict[str, Any]


def find_project(start: Path) -> Project | None:
    """The project of the first folder, from `start` upwards, that has the table."""
    return next(filter(None, map(read_project, (start, *start.parents))), None)


def read_project(root: Path) -> Project | None:
    file = root / "pyproject.toml"
    table = _read_table(file) if file.is_file() else None
    if table is None:
        return None
    try:
        _check(table)
        options = {key: table[key] for key in SETTINGS if key in table}
        if "auth" in options:
            from mcptoolforge._cli.auth_table import AuthTable

            options["auth"] = AuthTable(options["auth"])
        if "inbox" in options:
            from mcptoolforge._cli.inbox_table import InboxTable

            options["inbox"] = InboxTable(options["inbox"])
        Settings().changed(options)
        if "store" in options:
            options["store"] = absolute_store(options["store"], root)
        if "rules" in options:
            options["rules"] = _placed(options["rules"], file)
    except ConfigurationError as error:
        raise ConfigurationError(f"{file}, [tool.mcptoolforge]: {error}") from None
    serving = {key: table[key] for key in SERVING if key in table}
    return Project(root, table["name"], table.get("entrypoint", "server.py"), serving, options)


def read_login(folder: Path) -> dict[str, Any]:
    """Only the tables `auth` and `inbox` of a folder's project, for a server with no Python."""
    file = folder / "pyproject.toml"
    if not file.is_file():
        return {}
    try:
        table = _read_table(file)
    except ConfigurationError:
        # Such a server needs no project, so a broken file stops it only if it may hold a login.
        if not os.access(file, os.R_OK) or b"mcptoolforge" in file.read_bytes():
            raise
        return {}
    names = [name for name in ("auth", "inbox") if isinstance(table, dict) and name in table]
    project = read_project(folder) if names else None
    return {name: project.options[name] for name in names} if project else {}


def _placed(rules: Any, file: Path) -> list[Any]:
    """Make each path absolute, and mark each table with the file that it is from."""
    return [
        str(file.parent / each) if isinstance(each, str) else RuleTable(each, file.name)
        for each in (rules if isinstance(rules, list) else [rules])
    ]


def absolute_store(url: str, folder: Path) -> str:
    """The same store, named so that it is found from any folder."""
    if url.startswith(POSTGRES_SCHEMES) or sqlite_path(url) is None:
        return url
    return str(folder / Path(url.removeprefix("sqlite:///")).expanduser())


def _read_table(file: Path) -> Any:
    import tomllib

    try:
        data = file.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        tools = tomllib.loads(data.decode("utf-16" if is_wide else "utf-8-sig")).get("tool")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"{file}, line {line}, is not UTF-8. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ConfigurationError(f"{file} cannot be read: {error}") from None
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
