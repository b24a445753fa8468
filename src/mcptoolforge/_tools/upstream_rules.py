"""Matches rules from files to an upstream's tools, which the upstream may add or change."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from mcptoolforge._catalog.health import PER_PERSON
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._catalog.unmatched import UnmatchedPattern
from mcptoolforge._rules.bound import BoundRule, is_argument
from mcptoolforge._rules.files import unusable
from mcptoolforge._rules.kinds import Allow, Deny, Grant, Read
from mcptoolforge._rules.matching import NumberedRule, Patterns, RuleIndex, applies, check_patterns
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._tools.spec import TOOLS, ToolSpec
from mcptoolforge.errors import ConfigurationError


def groups_about(tool: ToolSpec, key: str, index: RuleIndex) -> list[list[NumberedRule]]:
    """`key` is the tool's name in the server whose files have these rules."""
    groups = index.groups_for(names_for(tool, key, is_loosening=False))
    return [group for group in groups if _applies_to(group[0][1], tool, key)]


def names_for(tool: ToolSpec, key: str, is_loosening: bool) -> set[str]:
    if not (tool.upstream and is_loosening):
        return tool.names_for_patterns(key)
    # An upstream can give a tool any name. A rule that loosens must therefore match the prefixed
    # name, or one upstream could gain what was allowed to another.
    return {key, key.removesuffix(tool.keys[-1]) + tool.upstream.unshortened_name}


def all_names(tool: ToolSpec) -> set[str]:
    return {name for key in tool.keys for name in names_for(tool, key, is_loosening=False)}


def loosens(rule: BoundRule) -> bool:
    return isinstance(rule.rule, Allow | Grant | Read)


def _applies_to(rule: BoundRule, tool: ToolSpec, key: str) -> bool:
    """Until a new upstream tool is reviewed, `allow` and `read` rules must name it exactly."""
    names = names_for(tool, key, loosens(rule))
    if rule.is_shared and loosens(rule) and tool.upstream and missing_argument([rule], tool):
        return False
    if isinstance(rule.rule, Allow | Read) and tool.upstream and not tool.upstream.is_reviewed:
        return not names.isdisjoint(rule.tools or ())
    return applies(rule, names, tool.declared.category == "write")


class MissingArgument(NamedTuple):
    rule: BoundRule
    name: str

    @property
    def reason(self) -> str:
        return f"It is withheld, since it has no argument '{self.name}' for {self.rule.label}."

    def denial(self) -> BoundRule:
        """A rule that denies every call, used in place of the rule that cannot be evaluated."""
        return self.rule._replace(rule=Deny(self.reason), condition=None)


def missing_argument(rules: Iterable[BoundRule], tool: ToolSpec) -> MissingArgument | None:
    assert tool.upstream
    for rule in rules:
        for name in rule.required:
            if not is_argument(name, tool.upstream.arguments):
                return MissingArgument(rule, name)
    return None


class DownServers(NamedTuple):
    """The upstreams whose tools are not known yet. Only patterns with their prefixes wait."""

    # Maps the prefix of each such upstream's tools to the upstream's name.
    prefixes: dict[str, str]

    def may_own(self, pattern: str) -> bool:
        return pattern.startswith(tuple(self.prefixes))

    def without_theirs(self, rule: BoundRule) -> BoundRule:
        return rule._replace(tools=tuple(p for p in rule.tools or () if not self.may_own(p)))

    @contextlib.contextmanager
    def explaining(self, health: dict[str, str]) -> Iterator[None]:
        try:
            yield
        except ConfigurationError as error:
            for prefix, name in self.prefixes.items():
                is_personal = health.get(name) == PER_PERSON
                state = "lists its tools only to each person" if is_personal else "is down"
                raise ConfigurationError(
                    f"{error} The server '{name}' {state}. If the pattern is for its tools, "
                    f"begin it with '{prefix}'."
                ) from None
            raise


def check_names(rules: Sequence[BoundRule], tools: Collection[ToolSpec], down: DownServers) -> None:
    """Check that each rule's patterns match a tool.

    Rules from the shared file are not checked, because they may be meant for other servers.
    """
    if down.prefixes and not tools:
        return  # No tool can be called yet, and this check runs again before the first call.
    if down.prefixes:
        # A rule that loosens does no harm if it matches nothing, so its check can wait.
        rules = [down.without_theirs(rule) for rule in rules if not loosens(rule)]
    for is_loosening in (True, False):
        alike = [rule for rule in rules if loosens(rule) == is_loosening and not rule.is_shared]
        if alike:
            names = {name for tool in tools for name in names_for(tool, tool.name, is_loosening)}
            check_patterns(alike, names)


def unmatched_in(rules: Sequence[BoundRule], registry: Registry) -> Iterator[UnmatchedPattern]:
    """Every pattern that `check_names` would refuse if all of this server's tools were known."""
    tools = list(TOOLS.of(registry).values())
    for is_loosening in (True, False):
        alike = [rule for rule in rules if loosens(rule) == is_loosening and not rule.is_shared]
        written = [(pattern, rule.place) for rule in alike for pattern in rule.tools or ()]
        patterns = Patterns(pattern for pattern, _ in written)
        names = {name for tool in tools for name in names_for(tool, tool.name, is_loosening)}
        used = {pattern for name in names for pattern in patterns.matching(name)}
        for pattern, place in written:
            if pattern not in used:
                yield UnmatchedPattern(pattern, place, names, registry)


def check_arguments(rules_by_tool: Collection[tuple[ToolSpec, Sequence[BoundRule]]]) -> None:
    """Refuse a rule that needs an argument which none of its tools has, as a likely typo.

    Rules from the shared file are not checked, because they may be meant for other servers.
    """
    fitting = set[str]()
    misfits: dict[str, tuple[ToolSpec, MissingArgument]] = {}
    for tool, rules in rules_by_tool:
        for rule in rules:
            missing = missing_argument([rule], tool) if tool.upstream else None
            if missing is None or rule.is_shared:
                fitting.add(rule.place)
            elif tool.upstream and tool.upstream.is_reviewed:
                misfits.setdefault(rule.place, (tool, missing))
    for place, (tool, missing) in misfits.items():
        if place not in fitting:
            assert tool.upstream
            hint = suggestion(missing.name, tool.upstream.arguments)
            raise unusable(place, f"the tool '{tool.name}' has no argument '{missing.name}'{hint}")
