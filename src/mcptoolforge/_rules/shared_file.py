"""The rules file that all protected servers read: its mistakes, and each server's part of it.

Unlike any other rules file, this file covers many servers, and a mistake in it stops none of them.
"""

import codecs
import contextlib
import hashlib
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import BoundRule, is_argument
from mcptoolforge._rules.files import ReadyFile, bound_rule, read_bytes, read_file, unusable
from mcptoolforge._rules.hints import hints_in
from mcptoolforge._rules.kinds import Allow, Approval, Ask, Budget, Deny, Grant, Once, Read
from mcptoolforge._run.protected import ProtectedEntry
from mcptoolforge._run.settings import is_string_list
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._store.entry_notes import EntryNote, write_whole
from mcptoolforge._store.locations import shared_folder
from mcptoolforge.errors import ConfigurationError

# The keys in `_TOOL_LISTS` hold lists of tool patterns. Those in `_TOOL_TABLES` hold tables whose
# keys are tool patterns.
_TOOL_LISTS = ("reads", "writes", "untrusted", "trusted", "outbound")
_TOOL_TABLES = ("kinds", "relative_to", "questions", "destinations")
_OTHER_LISTS = ("secrets", "known")
# These keys let calls pass unasked, so a mistake suspends them as it does allows.
_LOOSENING_KEYS = ("reads", "trusted", "known")

# The arguments of each of one server's tools.
_Tools = Mapping[str, Collection[str]]
# The bytes of the file, or the reason why it cannot be read. None if there is no file.
Content = bytes | str | None


def content_of(path: Path) -> Content:
    try:
        return read_bytes(path) if path.exists() or path.is_symlink() else None
    except (ConfigurationError, OSError) as error:
        return str(error)


def digest_of(content: Content) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def _is_named(entry: ProtectedEntry, pattern: str) -> bool:
    return fnmatchcase(entry.name, pattern) or fnmatchcase(f"{entry.host}/{entry.name}", pattern)


def _unqualified(pattern: str, entry: ProtectedEntry) -> str | None:
    """`sqlite/list_*` is `list_*` for the server `sqlite`, and nothing for any other."""
    server, _, tools = pattern.rpartition("/")
    return tools if not server or _is_named(entry, server) else None


class _SharedRule(NamedTuple):
    bound: BoundRule
    servers: tuple[str, ...] | None

    def is_for(self, entry: ProtectedEntry) -> bool:
        return self.servers is None or any(_is_named(entry, each) for each in self.servers)

    def matching(self, tools: _Tools) -> list[str]:
        patterns = self.bound.tools or "*"
        return [name for name in tools if any(fnmatchcase(name, each) for each in patterns)]

    def lacking(self, arguments: Collection[str]) -> list[str]:
        return [name for name in self.bound.required if not is_argument(name, arguments)]

    def is_about(self, entry: ProtectedEntry, tools: _Tools | None) -> bool:
        """Whether the rule applies to this server.

        A rule about `args.path` is not meant for a server whose tools have no such argument. But if
        the rule names the server or one of its tools, the rule applies, and a tool that lacks the
        argument is withheld.
        """
        if not self.is_for(entry):
            return False
        if tools is None or self.servers or tools.keys() & set(self.bound.tools or ()):
            return True
        matching = self.matching(tools)
        return not matching or not all(self.lacking(tools[name]) for name in matching)


class _Version:
    """One version of the file, as far as it can be understood."""

    def __init__(self, path: Path, content: Content) -> None:
        self.keys: JSON = {}
        self.rules: list[_SharedRule] = []
        self.mistakes: list[str] = [content] if isinstance(content, str) else []
        if isinstance(content, bytes):
            with self._noting_mistake():
                self._read(path, read_file(path, {path: content}))

    @contextlib.contextmanager
    def _noting_mistake(self) -> Iterator[None]:
        try:
            yield
        except ConfigurationError as error:
            self.mistakes.append(str(error))

    def _read(self, path: Path, document: JSON) -> None:
        tables = document.get("rules", [])
        if not (isinstance(tables, list) and all(isinstance(each, dict) for each in tables)):
            raise ConfigurationError(f"In {path}, write each rule as a table under [[rules]].")
        for number, table in enumerate(tables, 1):
            with self._noting_mistake():
                self.rules.append(_shared_rule(table, f"rule {number} in {path.name}"))
        for key in (*_TOOL_LISTS, *_OTHER_LISTS):
            if not is_string_list(document.get(key, [])):
                raise ConfigurationError(f'In {path}, {key} must be a list, such as ["get_*"].')
        if "scopes" in document:
            raise ConfigurationError(
                f"In {path}, remove scopes: a protected server has one caller, who has every scope."
            )
        hints_in(document, path)
        self.keys = {key: value for key, value in document.items() if key != "rules"}

    def keys_for(self, entry: ProtectedEntry) -> JSON:
        keys = dict(self.keys)
        for key in keys.keys() & _TOOL_LISTS:
            keys[key] = [own for each in keys[key] if (own := _unqualified(each, entry))]
        for key in keys.keys() & _TOOL_TABLES:
            if isinstance(keys[key], dict):
                named = ((_unqualified(each, entry), value) for each, value in keys[key].items())
                keys[key] = {own: value for own, value in named if own}
        return keys


def _shared_rule(table: JSON, place: str) -> _SharedRule:
    servers = table.get("servers")
    if servers is not None and not (servers and is_string_list(servers)):
        raise unusable(place, 'servers must be a list of names or patterns, such as ["files"]')
    bound = bound_rule({key: value for key, value in table.items() if key != "servers"}, place)
    if isinstance(bound.rule, Approval):
        raise unusable(place, "a protected server has no inbox for other people. Use ask")
    return _SharedRule(bound._replace(is_shared=True), servers and tuple(servers))


class _AllServers:
    """Finds the mistakes that show only when the file is compared with all servers' tools."""

    def __init__(self, notes: Collection[EntryNote]) -> None:
        parsed = ((ProtectedEntry.parse(note.entry), note.tools) for note in notes)
        self._tools = {entry: tools for entry, tools in parsed if entry}

    def _listed(self, entries: Collection[ProtectedEntry]) -> list[_Tools] | None:
        """The tools of each of these servers, or None if a server has never listed its tools."""
        listed: list[_Tools] = [
            tools for each in entries if (tools := self._tools[each]) is not None
        ]
        return listed if entries and len(listed) == len(entries) else None

    def mistakes_in(self, version: _Version, path: Path) -> Iterator[str]:
        for rule in version.rules if self._tools else ():
            for reason in filter(None, [self._unmatched(rule), self.lacking_argument(rule)]):
                yield str(unusable(rule.bound.place, reason))
        yield from self._names_used_twice(version.rules)
        if self._listed(self._tools):
            yield from self._unmatched_keys(version.keys, path)

    def _unmatched(self, rule: _SharedRule) -> str | None:
        for pattern in rule.servers or ():
            if not any(_is_named(entry, pattern) for entry in self._tools):
                hint = suggestion(pattern, [entry.name for entry in self._tools])
                return f"no protected server is called '{pattern}'{hint}"
        listed = self._listed(list(filter(rule.is_for, self._tools)))
        names = {name for tools in listed or () for name in tools}
        for pattern in rule.bound.tools or () if listed else ():
            if not any(fnmatchcase(name, pattern) for name in names):
                return f"no tool of its servers matches '{pattern}'{suggestion(pattern, names)}"
        return None

    def lacking_argument(self, rule: _SharedRule) -> str | None:
        listed = self._listed(list(filter(rule.is_for, self._tools))) or []
        matching = [tools[name] for tools in listed for name in rule.matching(tools)]
        if not (matching and all(map(rule.lacking, matching))):
            return None
        name = rule.lacking(matching[0])[0]
        return f"none of its tools has the argument '{name}'{suggestion(name, matching[0])}"

    def _names_used_twice(self, rules: list[_SharedRule]) -> Iterator[str]:
        """Rules may share a name in order to share a sum, but not on one tool."""
        first: dict[object, _SharedRule] = {}
        for rule in rules:
            limit = rule.bound.rule
            if not (isinstance(limit, Once | Budget) and limit.name):
                continue
            for entry in filter(rule.is_for, self._tools):
                for tool in rule.matching(self._tools[entry] or {}):
                    other = first.setdefault((entry, tool, rule.bound.kind, limit.name), rule)
                    if other is not rule:
                        reason = f"on the tool '{tool}', {other.bound.label} has the same name"
                        yield str(unusable(rule.bound.place, reason))

    def _unmatched_keys(self, keys: JSON, path: Path) -> Iterator[str]:
        for key in (*_TOOL_LISTS, *_TOOL_TABLES):
            for pattern in keys[key] if isinstance(keys.get(key), list | dict) else ():
                matching = [
                    arguments
                    for entry, tools in self._tools.items()
                    for name, arguments in (tools or {}).items()
                    if fnmatchcase(name, _unqualified(pattern, entry) or "")
                ]
                if not matching:
                    yield f"In {path.name}, no protected tool matches '{pattern}' under {key}."
                declared = {name for arguments in matching for name in arguments}
                for name in keys[key][pattern] if key in ("kinds", "destinations") else ():
                    if not is_argument(name, declared):
                        yield f"In {path.name}, '{pattern}' has no argument '{name}' for {key}."


class SharedFile:
    """The current shared file, together with the last version that had no mistake."""

    def __init__(self, path: Path, content: Content, notes: Collection[EntryNote]) -> None:
        self._path = path
        self._content = content
        self._current = _Version(path, content)
        self._servers = _AllServers(notes)
        self._copy = shared_folder() / f"last-good-{digest_of(str(path))}.toml"
        self._last_good = _Version(path, content_of(self._copy))
        self.mistake = next(self._mistakes(), None)

    @property
    def rule_count(self) -> int:
        return len(self._current.rules)

    def _mistakes(self) -> Iterator[str]:
        yield from self._current.mistakes
        assert not isinstance(self._content, str)
        is_blank = not (self._content or b"").removeprefix(codecs.BOM_UTF8).strip()
        if is_blank and (self._last_good.rules or self._last_good.keys):
            yield f"{self._path} is missing or empty. To have no rules, write `rules = []` in it."
        yield from self._servers.mistakes_in(self._current, self._path)

    def keep_as_last_good(self) -> None:
        if isinstance(self._content, bytes) and self._content != content_of(self._copy):
            write_whole(self._copy, self._content)

    def in_full(self, entry: ProtectedEntry, tools: _Tools | None) -> ReadyFile:
        rules = [each.bound for each in self._current.rules if each.is_about(entry, tools)]
        return ReadyFile(self._current.keys_for(entry), rules)

    def suspended(self, entry: ProtectedEntry, tools: _Tools | None, mistake: str) -> ReadyFile:
        """The rules in force while the file has a mistake.

        They are the restrictions of the last good version, plus the valid denies and asks of the
        current version.
        """
        kept = [
            e for e in self._last_good.rules if not isinstance(e.bound.rule, Allow | Grant | Read)
        ]
        kept += [
            each
            for each in self._current.rules
            if isinstance(each.bound.rule, Deny | Ask) and not self._servers.lacking_argument(each)
        ]
        keys = self._last_good.keys_for(entry)
        keys = {key: value for key, value in keys.items() if key not in _LOOSENING_KEYS}
        for key in ("writes", "untrusted", "outbound"):
            keys[key] = keys.get(key, []) + self._current.keys_for(entry).get(key, [])
        warning = f"Allows and grants are suspended until {self._path} is corrected. {mistake}"
        return ReadyFile(keys, [e.bound for e in kept if e.is_about(entry, tools)], warning)
