"""A server's settings. They have the same names in Python, as flags and in `pyproject.toml`."""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict

from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

WithoutElicitation = Literal["approve", "refuse", "allow"]
# A rules file, or a list of files and of tables like those in one.
RuleSources = str | os.PathLike[str] | Sequence[str | os.PathLike[str] | Mapping[str, Any]]


class RuleTable(dict[str, Any]):
    """A rule's table, with the name of the file that it was read from."""

    def __init__(self, table: Mapping[str, Any], file: str) -> None:
        super().__init__(table)
        self.file = file


class Options(TypedDict, total=False):
    """The keywords that `MCPServer`, `run` and `http_app` take. `Settings` has the defaults."""

    strict: bool
    ignore_arguments: Collection[str]
    max_result_bytes: int | None
    max_message_bytes: int
    mask_error_details: bool
    page_size: int
    cache_ttl: float
    store: str | os.PathLike[str] | None
    without_elicitation: WithoutElicitation | None
    ask_host: bool
    rules: RuleSources | None
    confirmation_ttl: float
    audit_retention_days: float | None
    task_ttl: float
    timeout: float | None
    max_concurrency: int | None
    rate_limit: str | None
    max_calls: int
    read_only: bool
    tools: Collection[str] | None
    tags: Collection[str] | None
    tool_search: bool
    auth: Any
    implied_scopes: Mapping[str, Collection[str]]
    resource_url: str | None
    authorization_servers: Sequence[str]
    scopes_supported: Sequence[str] | None
    allow_anonymous: bool
    allowed_origins: Collection[str]
    allowed_hosts: Collection[str]
    max_sessions: int
    max_streams: int
    session_timeout: float
    read_timeout: float
    shutdown_timeout: float
    debug_routes: bool


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Settings:
    strict: bool = False
    ignore_arguments: Collection[str] = ()
    max_result_bytes: int | None = 1_000_000
    max_message_bytes: int = 16 * 2**20
    mask_error_details: bool = True
    page_size: int = 1000
    cache_ttl: float = 0
    store: str | None = None
    without_elicitation: WithoutElicitation | None = None
    ask_host: bool = True
    rules: RuleSources | None = None
    confirmation_ttl: float = 900
    audit_retention_days: float | None = 90
    task_ttl: float = 86_400
    timeout: float | None = None
    max_concurrency: int | None = None
    rate_limit: str | None = None
    max_calls: int = 1024
    read_only: bool = False
    tools: Collection[str] | None = None
    tags: Collection[str] | None = None
    tool_search: bool = False
    auth: Any = None
    implied_scopes: Mapping[str, Collection[str]] = dataclasses.field(default_factory=dict)
    resource_url: str | None = None
    authorization_servers: Sequence[str] = ()
    scopes_supported: Sequence[str] | None = None
    allow_anonymous: bool = False
    allowed_origins: Collection[str] = ()
    allowed_hosts: Collection[str] = ()
    max_sessions: int = 10_000
    max_streams: int = 1024
    session_timeout: float = 1800
    read_timeout: float = 30
    shutdown_timeout: float = 10
    debug_routes: bool = False
    # The names of those that were set, even if to the default.
    given: frozenset[str] = frozenset()

    def changed(self, options: Mapping[str, Any]) -> Self:
        if isinstance(options.get("store"), os.PathLike):
            options = {**options, "store": os.path.abspath(options["store"])}
        for name, value in options.items():
            if name not in Options.__annotations__:
                hint = suggestion(name, Options.__annotations__) or "."
                raise ConfigurationError(f"There is no setting '{name}'{hint}")
            if wanted := _misfit(name, value):
                shown = "" if name in ("store", "auth") else f", not {value!r}"
                raise ConfigurationError(f"{name} must be {wanted}{shown}.")
        if self.rules and "rules" in options:  # They add up, since replacing could relax one.
            options = {**options, "rules": [*_listed(self.rules), *_listed(options["rules"])]}
        return dataclasses.replace(self, **options, given=self.given.union(options))


def _listed(rules: RuleSources | None) -> list[Any]:
    return [rules] if isinstance(rules, str | os.PathLike) else list(rules or ())


def nearest_setting(name: str, inside_out: Sequence[Settings]) -> Any:
    """A setting as the first of these servers that has set it has it."""
    deciding = next((each for each in inside_out if name in each.given), inside_out[-1])
    return getattr(deciding, name)


def _misfit(name: str, value: Any) -> str | None:
    """What a setting must be, if `value` is not that."""
    declared = str(Options.__annotations__[name])
    if value is None and (name == "auth" or re.search("None|Optional", declared)):
        return None
    if name == "auth":
        fits = callable(value) or hasattr(value, "__attach__")
        return None if fits else "a Login or a verifier from mcptoolforge.auth, or a function"
    if name == "store":
        return None if isinstance(value, str) and value else "a string or a path"
    if name == "rules":
        listed = value if isinstance(value, list | tuple) else [value]
        fits = not isinstance(value, Mapping) and all(
            isinstance(each, str | os.PathLike | Mapping) for each in listed
        )
        return None if fits else "a file's path, or a list of tables (objects go on a tool)"
    if name == "without_elicitation":
        return None if value in ("approve", "refuse", "allow") else "'approve', 'refuse' or 'allow'"
    if name == "rate_limit":
        return None if parse_rate(value) else "like '10/s', '100/m', '1000/h' or '5/d'"
    if name == "implied_scopes":
        fits = isinstance(value, Mapping) and all(map(is_string_list, value.values()))
        return None if fits else "a dict from a scope to a list of scopes"
    if "[str]" in declared:
        return None if is_string_list(value) else "a list of strings"
    if "bool" in declared:
        return None if isinstance(value, bool) else "true or false"
    if "str" in declared:
        return None if isinstance(value, str) and value else "a string"
    is_whole = "int" in declared
    is_number = type(value) is int or (type(value) is float and not is_whole)
    if is_number and (0 < value < float("inf") or (value == 0 and name == "cache_ttl")):
        return None
    return "a whole number above 0" if is_whole else "a number above 0"


def is_string_list(value: Any) -> bool:
    is_list = isinstance(value, Collection) and not isinstance(value, str | Mapping)
    return is_list and all(isinstance(item, str) and item.strip() for item in value)


_PERIODS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_PERIODS |= {"h": 3600, "hour": 3600, "d": 86_400, "day": 86_400}


def parse_rate(text: Any) -> tuple[int, int] | None:
    """`"10/s"` as calls and seconds."""
    match = re.fullmatch(r"\s*([1-9][0-9]*)\s*/\s*([a-z]+)\s*", str(text))
    return (int(match[1]), _PERIODS[match[2]]) if match and match[2] in _PERIODS else None
