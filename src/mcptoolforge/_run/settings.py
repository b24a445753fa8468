"""A server's settings. They have the same names in Python, as flags and in `pyproject.toml`."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic_core import core_schema

from mcptoolforge._run.declarations import (
    AMOUNT,
    COUNT,
    NOT_BLANK,
    STRING_LIST,
    STRINGS,
    SWITCH,
    TEXT,
    Default,
    Flag,
    Must,
    declarations,
    meeting,
    one_of,
)
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

WithoutElicitation = Literal["approve", "page", "refuse", "allow"]
# A rules file, or a list of files and of tables like those in one.
RuleSources = str | os.PathLike[str] | Sequence[str | os.PathLike[str] | Mapping[str, Any]]
# The scopes of a whole server, or the scopes for each pattern of its tools.
ScopeTable = Collection[str] | Mapping[str, Collection[str]]


class RuleTable(dict[str, Any]):
    """A rule's table, with the name of the file that it was read from."""

    def __init__(self, table: Mapping[str, Any], file: str) -> None:
        super().__init__(table)
        self.file = file


_AGE = Must(
    "0 or a number above it", core_schema.float_schema(strict=True, ge=0, allow_inf_nan=False)
)
_RATE = Must("like '10/s', '100/m', '1000/h' or '5/d'", meeting(lambda text: parse_rate(text)))
_STORE = Must("a string or a path", NOT_BLANK, is_secret=True)
_IMPLICATIONS = Must(
    "a dict from a scope to a list of scopes", core_schema.dict_schema(NOT_BLANK, STRING_LIST)
)
SCOPES = Must(
    'a list of scopes, such as ["sales"], or a table from patterns of tools to such lists. '
    "A scope is an ASCII name without spaces or quotes",
    meeting(lambda table: _is_scope_table(table)),
)
_RULES = Must(
    "a file's path, or a list of tables (objects go on a tool)",
    core_schema.union_schema(
        [
            core_schema.is_instance_schema((str, os.PathLike)),
            core_schema.chain_schema(
                [
                    core_schema.is_instance_schema((list, tuple)),
                    core_schema.list_schema(
                        core_schema.is_instance_schema((str, os.PathLike, Mapping))
                    ),
                ]
            ),
        ]
    ),
)
_AUTH = Must(
    "a Login or a verifier from mcptoolforge.auth, a function, or a list with at most one Login",
    meeting(lambda auth: _is_auth(auth)),
    is_secret=True,
)
_INBOX = Must(
    "an Inbox from mcptoolforge.approvals",
    meeting(lambda inbox: hasattr(inbox, "__inbox_config__")),
    is_secret=True,
)


def auth_entries(auth: Any) -> list[Any]:
    """The value of `auth=`, always as a list."""
    if isinstance(auth, list | tuple):
        return list(auth)
    return [] if auth is None else [auth]


def _is_auth(auth: Any) -> bool:
    """An empty list is refused, because it would leave the server open."""
    entries = auth_entries(auth)
    logins = [each for each in entries if hasattr(each, "__attach__")]
    verifiers = [each for each in entries if callable(each) or hasattr(each, "__verifier__")]
    return len(logins) <= 1 and 0 < len(entries) == len(logins) + len(verifiers)


def are_scopes(scopes: Any) -> bool:
    # Scopes go into a WWW-Authenticate header, which allows just these characters.
    return is_string_list(scopes) and all(re.fullmatch(r"[!#-\[\]-~]+", each) for each in scopes)


def _is_scope_table(table: Any) -> bool:
    if isinstance(table, Mapping):
        return is_string_list(list(table)) and all(map(are_scopes, table.values()))
    return are_scopes(table)


def scope_table(table: ScopeTable | None) -> dict[str, Collection[str]]:
    """The scopes by pattern. A plain list is for the whole server."""
    if table is None:
        return {}
    by_pattern = table if isinstance(table, Mapping) else {"*": table}
    return {pattern: tuple(scopes) for pattern, scopes in by_pattern.items()}


class Options(TypedDict, total=False):
    """The keywords that `MCPServer`, `run` and `http_app` take.

    This is the only list of them. The defaults, the checks, the flags and the keys of
    `[tool.mcptoolforge]` are all read from it.
    """

    strict: Annotated[bool, SWITCH, Default(False)]
    ignore_arguments: Annotated[Collection[str], STRINGS, Default(())]
    max_result_bytes: Annotated[int | None, COUNT, Default(1_000_000)]
    max_message_bytes: Annotated[int, COUNT, Default(16 * 2**20)]
    mask_error_details: Annotated[bool, SWITCH, Default(True)]
    page_size: Annotated[int, COUNT, Default(1000)]
    cache_ttl: Annotated[float, _AGE, Default(0)]
    timeout: Annotated[float | None, AMOUNT]
    max_concurrency: Annotated[int | None, COUNT]
    rate_limit: Annotated[str | None, _RATE]
    max_calls: Annotated[int, COUNT, Default(1024)]
    task_ttl: Annotated[float, AMOUNT, Default(86_400)]

    read_only: Annotated[
        bool, SWITCH, Default(False), Flag("Only tools declared as reads.", is_shared=True)
    ]
    tools: Annotated[Collection[str] | None, STRINGS, Flag("Only these tools.", is_shared=True)]
    tags: Annotated[
        Collection[str] | None, STRINGS, Flag("Only tools with one of these tags.", is_shared=True)
    ]
    tool_search: Annotated[
        bool,
        SWITCH,
        Default(False),
        Flag("List a search tool and two call tools in place of the catalog.", is_shared=True),
    ]

    store: Annotated[
        str | os.PathLike[str] | None,
        _STORE,
        Flag("Where confirmations and the audit trail are kept.", "URL", is_shared=True),
    ]
    without_elicitation: Annotated[
        WithoutElicitation | None,
        one_of(WithoutElicitation),
        Flag("What a confirmed write does when the host cannot ask."),
    ]
    ask_host: Annotated[
        bool,
        SWITCH,
        Default(True),
        Flag("Whether a host that says it can ask is asked to confirm writes. Default: it is."),
    ]
    rules: Annotated[
        RuleSources | None,
        _RULES,
        Flag("A file of rules for its tools.", "FILE", is_repeatable=True, is_shared=True),
    ]
    inbox: Annotated[Any | None, _INBOX]
    confirmation_ttl: Annotated[float, AMOUNT, Default(900)]
    audit_retention_days: Annotated[float | None, AMOUNT]

    auth: Annotated[Any | None, _AUTH]
    scopes: Annotated[ScopeTable | None, SCOPES]
    implied_scopes: Annotated[Mapping[str, Collection[str]], _IMPLICATIONS, Default({})]
    resource_url: Annotated[str | None, TEXT]
    authorization_servers: Annotated[Sequence[str], STRINGS, Default(())]
    scopes_supported: Annotated[Sequence[str] | None, STRINGS]
    allow_anonymous: Annotated[
        bool, SWITCH, Default(False), Flag("Serve writes beyond loopback with no auth.")
    ]

    allowed_origins: Annotated[
        Collection[str],
        STRINGS,
        Default(()),
        Flag("Web origins that may call.", alias="--allowed-origin"),
    ]
    allowed_hosts: Annotated[
        Collection[str],
        STRINGS,
        Default(()),
        Flag("Other Host headers to accept.", alias="--allowed-host"),
    ]
    max_sessions: Annotated[int, COUNT, Default(10_000)]
    max_streams: Annotated[int, COUNT, Default(1024)]
    session_timeout: Annotated[float, AMOUNT, Default(1800)]
    read_timeout: Annotated[float, AMOUNT, Default(30)]
    shutdown_timeout: Annotated[float, AMOUNT, Default(10)]
    metrics: Annotated[bool, SWITCH, Default(False), Flag("Serve Prometheus metrics at /metrics.")]
    debug_routes: Annotated[bool, SWITCH, Default(False), Flag("Serve /debug/... over HTTP.")]


SETTINGS = declarations(Options.__annotations__)
_DEFAULTS = {name: setting.default for name, setting in SETTINGS.items()}


class Settings:
    """Each setting as an attribute. An instance is never changed: `changed` makes another."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        # The settings that were given, even those that equal their default.
        self.given = dict(given or {})
        vars(self).update(_DEFAULTS | self.given)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def changed(self, options: Mapping[str, Any]) -> "Settings":
        if isinstance(options.get("store"), os.PathLike):
            options = {**options, "store": os.path.abspath(options["store"])}
        for name, value in options.items():
            if name not in SETTINGS:
                hint = suggestion(name, SETTINGS) or "."
                raise ConfigurationError(f"There is no setting '{name}'{hint}")
            SETTINGS[name].check(value)
        # Rules and scopes add up, since replacing them could drop a restriction.
        if "scopes" in options:
            options = {**options, "scopes": _added(self.scopes, options["scopes"])}
        if self.rules and "rules" in options:
            options = {**options, "rules": [*_listed(self.rules), *_listed(options["rules"])]}
        return Settings({**self.given, **options})


def _added(first: ScopeTable | None, second: ScopeTable | None) -> ScopeTable:
    total = scope_table(first)
    for pattern, scopes in scope_table(second).items():
        total[pattern] = (*total.get(pattern, ()), *scopes)
    return total


def _listed(rules: RuleSources | None) -> list[Any]:
    return [rules] if isinstance(rules, str | os.PathLike) else list(rules or ())


def nearest_setting(name: str, inside_out: Sequence[Settings]) -> Any:
    """A setting's value, from the innermost of these servers that has set it."""
    deciding = next((each for each in inside_out if name in each.given), inside_out[-1])
    return getattr(deciding, name)


def is_string_list(value: Any) -> bool:
    is_list = isinstance(value, Collection) and not isinstance(value, str | Mapping)
    return is_list and all(isinstance(item, str) and item.strip() for item in value)


_PERIODS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_PERIODS |= {"h": 3600, "hour": 3600, "d": 86_400, "day": 86_400}


def parse_rate(text: Any) -> tuple[int, int] | None:
    """`"10/s"` as calls and seconds."""
    match = re.fullmatch(r"\s*([1-9][0-9]*)\s*/\s*([a-z]+)\s*", str(text))
    return (int(match[1]), _PERIODS[match[2]]) if match and match[2] in _PERIODS else None
