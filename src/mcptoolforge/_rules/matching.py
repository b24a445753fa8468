"""Finds the rules of a file that are about a tool, without trying each rule on each tool."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.files import unusable
from mcptoolforge._rules.kinds import Budget, Deciding, Once
from mcptoolforge._signatures.problems import suggestion

# A rule with its position among the rules of one server's files.
NumberedRule = tuple[int, BoundRule]


class Patterns:
    """Matches a name against many patterns quickly.

    Each pattern is indexed by its rarest piece of plain text, and is tried only on names that
    contain that piece.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        pieces = {pattern: _plain_pieces(pattern) for pattern in patterns}
        self._exact = {pattern for pattern in pieces if pieces[pattern] == [pattern]}
        uses = Counter(piece for each in pieces.values() for piece in each)
        self._by_piece: dict[str, list[str]] = defaultdict(list)
        for pattern in pieces.keys() - self._exact:
            rarest = min(pieces[pattern], key=uses.__getitem__, default="")
            self._by_piece[rarest].append(pattern)
        self._lengths = set(map(len, self._by_piece))

    def matching(self, name: str) -> set[str]:
        pieces = {
            name[start : start + length]
            for length in self._lengths
            for start in range(len(name) - length + 1)
        }
        likely = (
            each for piece in pieces & self._by_piece.keys() for each in self._by_piece[piece]
        )
        return {each for each in likely if fnmatchcase(name, each)} | ({name} & self._exact)


def _plain_pieces(pattern: str) -> list[str]:
    """Pieces of text that each matching name must hold."""
    return re.findall(r"[^*?]+", pattern.partition("[")[0])


@functools.lru_cache(4096)
def _patterns_of(tools: tuple[str, ...]) -> Patterns:
    return Patterns(tools)


class RuleIndex:
    """Rules of one kind that name the same tools and need the same arguments form a group.

    Whether a rule is about a tool, and whether it fits that tool, is the same for a whole group. So
    start-up looks only at the first rule of each group.
    """

    def __init__(self, rules: Sequence[BoundRule]) -> None:
        self.rules = rules
        groups: dict[object, list[NumberedRule]] = defaultdict(list)
        for number, rule in enumerate(rules):
            alike = rule.kind, rule.tools, frozenset(rule.required), rule.is_shared
            # A named rule gets a group of its own, so that start-up finds a name that is used
            # twice.
            has_name = isinstance(rule.rule, Once | Budget) and rule.rule.name
            groups[number if has_name else alike].append((number, rule))
        # The groups whose rules name no tools are under the key None.
        self._by_pattern: dict[str | None, list[list[NumberedRule]]] = {}
        for group in groups.values():
            for pattern in group[0][1].tools or [None]:
                self._by_pattern.setdefault(pattern, []).append(group)
        self._patterns = Patterns(filter(None, self._by_pattern))

    def groups_for(self, names: Iterable[str]) -> list[list[NumberedRule]]:
        """The rules that name no tools, and those with a pattern for one of these names."""
        patterns = {None, *(each for name in names for each in self._patterns.matching(name))}
        groups = (group for each in patterns for group in self._by_pattern.get(each, ()))
        return list({group[0][0]: group for group in groups}.values())


def applies(rule: BoundRule, names: Collection[str], is_write: bool) -> bool:
    """Whether the rule applies to a tool. `names` are all the names of that tool."""
    if rule.tools is None:
        return is_write or isinstance(rule.rule, Deciding)
    patterns = _patterns_of(rule.tools)
    return any(map(patterns.matching, names))


def check_patterns(rules: Sequence[BoundRule], names: Collection[str]) -> None:
    """A pattern that matches nothing is a typing mistake, and would leave a tool unguarded."""
    patterns = Patterns(pattern for rule in rules for pattern in rule.tools or ())
    used = {pattern for name in names for pattern in patterns.matching(name)}
    for rule in rules:
        for pattern in rule.tools or ():
            if pattern not in used:
                hint = suggestion(pattern, names)
                raise unusable(rule.place, f"no tool matches '{pattern}'{hint}")
