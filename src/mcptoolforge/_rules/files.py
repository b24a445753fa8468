"""Reads rules from TOML files, which let an operator guard tools without changing their code."""

import functools
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import BoundRule, with_approvers
from mcptoolforge._rules.conditions import Condition
from mcptoolforge._rules.hints import FileHint, hints_in
from mcptoolforge._rules.kinds import (
    Allow,
    Approval,
    Ask,
    Budget,
    Deny,
    Grant,
    NameExpressions,
    Once,
    Read,
    Rule,
    Who,
)
from mcptoolforge._rules.scopes import SCOPE_KEYS, USUAL_TERMS, scope_in
from mcptoolforge._run.settings import SCOPES, RuleSources, ScopeTable, is_string_list
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

_LARGEST_FILE = 1_000_000
_TOP_KEYS = (
    *("rules", "reads", "writes", "secrets", "kinds", "relative_to", "questions", "profile"),
    *("untrusted", "trusted", "outbound", "destinations", "known", "scopes"),
)
# For each kind, the keys that it needs and the keys that it may have.
_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "allow": ((), ("when", "repeats")),
    "ask": ((), ("when", "reason")),
    "read": (("tools", "when"), ()),
    "approval": (("by",), ("when", "count", "within", "escalate_to", "escalate_after")),
    "deny": ((), ("when", "reason")),
    "once": (("within",), ("arguments", "name")),
    "budget": (("limit", "within"), ("argument", "per", "when", "name")),
    "grant": (("calls", "within"), ("when", *SCOPE_KEYS)),
}
_NO_REASON = "The operator does not allow this call."

# The bytes of the rules files, by path. A server passes `run.rules_files`, which has the versions
# in force, because a file on disk may have been broken since. A file that is not in the dict yet is
# read from disk and added.
Contents = dict[Path, bytes] | None


class ReadyFile(bytes):
    """The part of the shared file that applies to one server, already parsed.

    It is a `bytes`, so that it can be kept and compared like the content of any other rules file.
    """

    keys: JSON
    rules: list[BoundRule]
    # While the shared file has a mistake, each question begins with this warning.
    suspension: str | None

    def __new__(cls, keys: JSON, rules: list[BoundRule], suspension: str | None = None) -> Self:
        described = keys, [(each.place, each.tools, each.described()) for each in rules], suspension
        ready = super().__new__(cls, repr(described).encode())
        ready.keys, ready.rules, ready.suspension = keys, rules, suspension
        return ready


def read_rules(sources: RuleSources, contents: Contents = None) -> list[BoundRule]:
    """`sources` is the setting `rules`: a file's path, or a list of paths and tables."""
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    tables = [each for each in listed if isinstance(each, Mapping)]
    rules = bound_rules(tables, getattr(next(iter(tables), None), "file", "the setting 'rules'"))
    for path in listed:
        if isinstance(path, Mapping):
            continue
        if isinstance(ready := (contents or {}).get(Path(path)), ReadyFile):
            rules += ready.rules
        else:
            rules += bound_rules(read_file(Path(path), contents).get("rules", []), Path(path).name)
    return rules


def read_patterns(sources: RuleSources, key: str, contents: Contents = None) -> tuple[str, ...]:
    """The patterns under a key at the top of the files, such as `reads` or `secrets`."""
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    found: list[str] = []
    for path in listed:
        document = {} if isinstance(path, Mapping) else read_file(Path(path), contents)
        patterns = document.get(key, [])
        if not is_string_list(patterns):
            raise ConfigurationError(f'In {path}, {key} must be a list, such as ["get_*"].')
        found += patterns
    return tuple(found)


def read_scopes(sources: RuleSources, contents: Contents = None) -> list[tuple[str, ScopeTable]]:
    """The key `scopes` of each file that has one, with the name of that file."""
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    found = []
    for path in (Path(each) for each in listed if not isinstance(each, Mapping)):
        table = read_file(path, contents).get("scopes", {})
        if not SCOPES.fits(table):
            raise ConfigurationError(f"In {path}, scopes must be {SCOPES.be}.")
        found.append((path.name, table))
    return found


def read_hints(sources: RuleSources, contents: Contents = None) -> list[FileHint]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    files = [Path(each) for each in listed if not isinstance(each, Mapping)]
    return [
        hint._replace(is_shared=isinstance((contents or {}).get(file), ReadyFile))
        for file in files
        for hint in hints_in(read_file(file, contents), file)
    ]


def read_file(path: Path, contents: Contents = None) -> JSON:
    contents = {} if contents is None else contents
    if path not in contents:
        contents[path] = read_bytes(path)
    content = contents[path]
    return content.keys if isinstance(content, ReadyFile) else _parsed(path, content)


def read_bytes(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(_LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"The rules file {path} cannot be read: {error}.") from None


@functools.lru_cache(16)
def _parsed(path: Path, data: bytes) -> JSON:
    try:
        if len(data) > _LARGEST_FILE:
            raise ValueError(f"it is over {_LARGEST_FILE:,} bytes")
        # Floats are kept as text, so that a limit such as 0.1 stays exact.
        document = tomllib.loads(data.decode("utf-8-sig"), parse_float=_digits)
    except UnicodeError:
        raise ConfigurationError(f"The rules file {path} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"The rules file {path} cannot be read: {error}.") from None
    for key in document.keys() - _TOP_KEYS:
        hint = suggestion(key, _TOP_KEYS) or ". Each rule is a table under [[rules]]."
        raise ConfigurationError(f"The rules file {path} has the unknown key '{key}'{hint}")
    return document


class _Digits(str):
    """A TOML float, kept as the text that was written."""


def _digits(text: str) -> _Digits:
    return _Digits(text.replace("_", ""))


def bound_rules(tables: object, source: str) -> list[BoundRule]:
    if not (isinstance(tables, list) and all(isinstance(each, Mapping) for each in tables)):
        raise ConfigurationError(f"In {source}, write each rule as a table under [[rules]].")
    return [bound_rule(table, f"rule {n} in {source}") for n, table in enumerate(tables, 1)]


def bound_rule(table: Mapping[str, Any], place: str) -> BoundRule:
    if "servers" in table:
        raise unusable(place, "servers is only for the file that all protected servers read")
    try:
        rule, tools = _rule(table), _tools(table.get("tools"))
        bound = BoundRule(rule, "file", place, _condition(table.get("when")), tools)
        return _with_details(with_approvers(bound), table)
    except ConfigurationError as error:
        raise unusable(place, error) from None


def _with_details(bound: BoundRule, table: Mapping[str, Any]) -> BoundRule:
    """Add the details that only a file can give: a grant's scope, or the reason for asking."""
    if isinstance(bound.rule, Grant):
        return bound._replace(scope=scope_in(table))
    if isinstance(bound.rule, Ask) and "reason" in table:
        if not (type(table["reason"]) is str and table["reason"].strip()):
            raise ConfigurationError("reason must be a sentence for the person who is asked")
        return bound._replace(reason=table["reason"])
    return bound


def unusable(place: str, reason: object) -> ConfigurationError:
    ending = "" if str(reason).endswith((".", "?")) else "."
    return ConfigurationError(f"The {place} cannot be used: {reason}{ending}")


def _rule(table: Mapping[str, Any]) -> Rule:
    kind = table.get("rule")
    if not (isinstance(kind, str) and kind in _KEYS):
        raise ConfigurationError(f"its key 'rule' must be one of {', '.join(_KEYS)}, not {kind!r}")
    if kind == "grant" and "scope" in table:
        table = {**USUAL_TERMS, **table}
    _check_keys(kind, table)
    within = _duration(table.get("within", ""))
    if kind == "once":
        arguments = table.get("arguments", [])
        if not is_string_list(arguments):
            raise ConfigurationError('arguments must be a list of names, such as ["order_id"]')
        return Once(*arguments, within=within, name=table.get("name"))
    if kind == "budget":
        per, name = table.get("per", "caller"), table.get("name")
        return Budget(table.get("argument"), table["limit"], within, per, name=name)
    if kind == "grant":
        return Grant(table["calls"], within)
    if kind == "approval":
        return _approval(table)
    if kind == "read":
        return Read()
    if kind == "deny":
        return Deny(table.get("reason", _NO_REASON))
    return Allow(repeats=table.get("repeats", False)) if kind == "allow" else Ask()


def _check_keys(kind: str, table: Mapping[str, Any]) -> None:
    needed, optional = _KEYS[kind]
    allowed = ("rule", "tools", *needed, *optional)
    for key in table:
        if key not in allowed:
            hint = suggestion(key, allowed) or f". It takes {', '.join(allowed)}"
            raise ConfigurationError(f"a {kind} rule has no key '{key}'{hint}")
    for key in needed:
        if key not in table:
            raise ConfigurationError(f"a {kind} rule needs the key '{key}'")


def _duration(value: Any) -> Any:
    return float(value) if isinstance(value, _Digits) else value


def _approval(table: Mapping[str, Any]) -> Approval:
    more = {key: _duration(table[key]) for key in ("within", "escalate_after") if key in table}
    if "escalate_to" in table:
        more["escalate_to"] = _who(table, "escalate_to")
    return Approval(_who(table, "by"), table.get("count", 1), **more)


def _who(table: Mapping[str, Any], key: str) -> Who:
    who = table[key]
    # A scope may have dots. But text that begins with `caller.` or `args.` is an expression that
    # should have been written inside a table.
    if type(who) is str and who.split() == [who] and not who.startswith(("caller.", "args.")):
        return who
    is_table = isinstance(who, Mapping) and who and who.keys() <= {"people", "scopes"}
    if is_table and all(type(text) is str and text.strip() for text in who.values()):
        return NameExpressions(**who)
    raise ConfigurationError(
        f'{key} must be the one scope that approvers hold, such as "finance", or a table with an '
        'expression for people or scopes, such as { people = "caller.claims.manager" }'
    )


def _tools(patterns: Any) -> tuple[str, ...] | None:
    if patterns is None:
        return None
    if not (patterns and is_string_list(patterns)):
        raise ConfigurationError('tools must be a list of names or patterns, such as ["refund*"]')
    return tuple(patterns)


def _condition(text: object) -> Condition | None:
    if text is None:
        return None
    if type(text) is not str:
        raise ConfigurationError('when must be text, such as "args.amount > 100"')
    from mcptoolforge._rules.cel import CELCondition

    return CELCondition(text)
