"""The `[tool.mcptoolforge]` table of a project's `pyproject.toml`."""

import codecs
import dataclasses
import os
from pathlib import Path
from typing import Any

from mcptoolforge._calls.settings import Options, RuleTable, Settings
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._store.locations import POSTGRES_SCHEMES, sqlite_path
from mcptoolforge.errors import ConfigurationError

TRANSPORTS = ("stdio", "http", "streamable-http", "sse")
SERVING_KEYS = ("transport", "host", "port", "path", "workers")
_OPTION_KEYS = tuple(Options.__annotations__)
_KEYS = ("name", "entrypoint", *SERVING_KEYS, *_OPTION_KEYS)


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
        options = {key: table[key] for key in _OPTION_KEYS if key in table}
        if "auth" in options:
            from mcptoolforge._cli.auth_table import AuthTable

            options["auth"] = AuthTable(options["auth"])
        Settings().changed(options)
        if "store" in options:
            options["store"] = absolute_store(options["store"], root)
        if "rules" in options:
            options["rules"] = _placed(options["rules"], file)
    except ConfigurationError as error:
        raise ConfigurationError(f"{file}, [tool.mcptoolforge]: {error}") from None
    serving = {key: table[key] for key in SERVING_KEYS if key in table}
    return Project(root, table["name"], table.get("entrypoint", "server.py"), serving, options)


def read_login(folder: Path) -> Any:
    """Only the table `auth` of a folder's project, for a server that has no Python of its own."""
    file = folder / "pyproject.toml"
    if not file.is_file():
        return None
    try:
        table = _read_table(file)
    except ConfigurationError:
        # Such a server needs no project, so a broken file stops it only if it may hold a login.
        if not os.access(file, os.R_OK) or b"mcptoolforge" in file.read_bytes():
            raise
        return None
    if not (isinstance(table, dict) and "auth" in table):
        return None
    project = read_project(folder)
    return project and project.options["auth"]


def _placed(rules: Any, file: Path) -> list[Any]:
    """Each rules file as it is found from any folder, and each table with the file that has it."""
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
        if key not in _KEYS:
            raise ConfigurationError(f"there is no key '{key}'{suggestion(key, _KEYS) or '.'}")
        if wanted := _misfit(key, value):
            raise ConfigurationError(f"{key} must be {wanted}, not {value!r}.")
    if "name" not in table:
        raise ConfigurationError("the key 'name' is required. It is the name that clients see.")


def _misfit(key: str, value: Any) -> str | None:
    if key in ("name", "entrypoint", "host", "path"):
        return None if isinstance(value, str) and value.strip() else "a non-empty string"
    if key == "transport":
        return None if value in TRANSPORTS else f"a supported one ({', '.join(TRANSPORTS)})"
    if key == "port":
        return None if type(value) is int and 0 <= value < 2**16 else "a number from 0 to 65535"
    if key == "workers":
        return None if type(value) is int and value > 0 else "a whole number above 0"
    return None
