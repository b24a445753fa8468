"""The `Once` keys and the shares of budgets that a call takes, and their names in the store.

A name in the store is a keyed digest of whatever makes two writes count together. For a rule with
`name=`, the digest uses that name. For any other rule, it uses the rule's tools and terms. A call
is also checked against the names that its rule may have had before, so that neither an upgrade nor
naming a rule resets a key or a sum.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.conditions import PythonCondition
from mcptoolforge._rules.kinds import Budget, Once, per_arguments, seconds_in, split_by
from mcptoolforge._rules.meaning.arguments import Steps, with_replaced
from mcptoolforge._rules.meaning.readings import CallMeaning, TooMuchToReadError
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._rules.values import needed_value
from mcptoolforge._signatures.equality import comparable
from mcptoolforge._store.reservations import Key, Share

_MOST_DECIMAL_PLACES = 100


class CallArguments(NamedTuple):
    """One call's arguments, in the forms that its target gives."""

    sent: JSON
    values: JSON
    comparable: JSON
    undeclared: Collection[str]


class Reserving:
    """Names a call's keys and sums.

    Raises `RuleRefusedError` if the call lacks what a rule needs.
    """

    def __init__(
        self, rulebook: Rulebook, arguments: CallArguments, caller: str, name: Callable[..., str]
    ) -> None:
        """`name` makes the keyed digest of its arguments."""
        self._rulebook = rulebook
        self._arguments = arguments
        self._caller = caller
        self._name = name

    @cached_property
    def _meaning(self) -> CallMeaning:
        return self._rulebook.meaning_of(self._arguments.values)

    def keys(self, call: str) -> dict[Key, BoundRule]:
        """The call's `Once` keys. `call` identifies the caller and the exact arguments."""
        longest: dict[str, tuple[Key, BoundRule]] = {}
        for rule, once in self._rulebook.once:
            spellings = [self._keyed(rule, sorted(once.arguments)), *self._as_sent(rule, once)]
            terms = self._rulebook.tool, sorted(once.arguments)
            names = [self._name("once", *terms, each) for each in spellings]
            if once.name:
                names.insert(0, self._named("named once", rule, spellings[0]))
            name, *earlier = dict.fromkeys(names)
            key = Key(name, seconds_in(once.within), call, tuple(earlier))
            # Rules on the same arguments share one key, for the longest of their windows.
            if name not in longest or key.seconds > longest[name][0].seconds:
                longest[name] = key, rule
        return dict(longest.values())

    def _keyed(self, rule: BoundRule, names: Sequence[str]) -> Any:
        """The named arguments, or all if none is named, in one form for every spelling."""
        read = {self._rulebook.path_of(name)[0] for name in names} or None
        try:
            return self._chosen(rule, names, self._meaning.usual_forms(read))
        except TooMuchToReadError as error:
            reason = f"The call {error}, which is more than its rules can judge. Send less."
            raise self._rulebook.refusal(rule, reason) from None

    def _chosen(self, rule: BoundRule, names: Sequence[str], changes: dict[Steps, Any]) -> Any:
        undeclared = set(self._arguments.undeclared)
        if not names:
            changes = {steps: comparable(value) for steps, value in changes.items()}
            return _without(with_replaced(self._arguments.comparable, changes), undeclared)
        values = _without(with_replaced(self._arguments.values, changes), undeclared)
        return comparable([needed_value(self._rulebook, rule, name, values) for name in names])

    def _as_sent(self, rule: BoundRule, once: Once) -> Iterator[Any]:
        """Release 0.2 keyed a value as it was sent, and did not fill in a schema's defaults."""
        names = sorted(once.arguments)
        yield self._chosen(rule, names, {})
        for as_text in (False, True):
            if changes := self._meaning.in_one_type(as_text=as_text):
                yield self._chosen(rule, names, changes)
        if not names:
            yield comparable(self._arguments.sent)

    def shares(self, matching: Collection[BoundRule] = ()) -> dict[Share, BoundRule]:
        """The call's share of each budget. A budget with a condition must be in `matching`."""
        shares: dict[Share, BoundRule] = {}
        for rule, budget in self._rulebook.budgets:
            if rule.condition is None or any(rule is each for each in matching):
                name, *others = dict.fromkeys(self._sums_of(rule, budget))
                amount, seconds = self._amount(rule, budget), seconds_in(budget.within)
                overlapping = tuple(self._overlapping_sums(rule, budget))
                share = Share(name, seconds, amount, budget.limit, tuple(others), overlapping)
                shares.setdefault(share, rule)
        return shares

    def _sums_of(self, rule: BoundRule, budget: Budget) -> Iterator[str]:
        """The sum that this call adds to, and then the other sums that count against its limit.

        Under an unnamed budget in the code, each tool adds to a sum of its own. So giving that
        budget to one more tool keeps what the other tools have spent. Under a budget in a file,
        each pattern has a sum of its own, for the same reason.
        """
        whose, each = self._split(rule, budget)
        if budget.name:
            yield self._named("named budget", rule, whose, *each)
        if rule.origin == "file":
            for tools in self._patterns_with_sums(rule, budget):
                yield self._sum_in_file(rule, budget, tools)
            return
        users = {self._rulebook.tool: self._rulebook.rules, **self._rulebook.others_with(budget)}
        for tool, rules in users.items():
            own = next(other for other in rules if other.rule is budget)
            terms = _terms(own, tool, rules)
            # A named budget takes over what was spent before it had a name. If a budget with no
            # name still adds to that sum, each write would count twice.
            unnamed = (o for o in rules if isinstance(o.rule, Budget) and not o.rule.name)
            alike = (other for other in unnamed if _terms(other, tool, rules) == terms)
            if not (budget.name and any(alike)):
                yield self._name("budget", *terms[0], whose, *terms[1], *each)

    def _split(self, rule: BoundRule, budget: Budget) -> tuple[str | None, list[Any]]:
        """The caller and the values, if the budget has a sum for each of them."""
        whose = self._caller if "caller" in split_by(budget) else None
        return whose, [self._keyed(rule, per_arguments(budget))] if per_arguments(budget) else []

    def _sum_in_file(self, rule: BoundRule, budget: Budget, tools: tuple[str, ...]) -> str:
        whose, each = self._split(rule, budget)
        older, newer = _terms(rule._replace(tools=tools), "", ())
        return self._name("budget", *older, whose, *newer, *each)

    def _overlapping_sums(self, rule: BoundRule, budget: Budget) -> Iterator[str]:
        """The sums of a file's budget that may count a write which another sum counts too."""
        patterns = tuple(sorted(rule.tools or ()))
        if rule.origin != "file" or len(patterns) < 2:
            return
        # Release 0.2 added a write to this sum, and to that of each other budget that matched.
        yield self._sum_in_file(rule, budget, patterns)
        if budget.name:
            return
        # Two other budgets may record the same write under two different patterns of this budget.
        uses = _patterns_of_alike(rule, self._rulebook.setting.file_rules())
        shared = {pattern for pattern in patterns if uses[pattern] > 1}
        for pattern in sorted(shared):
            if any(_may_match_one_tool(pattern, other) for other in shared - {pattern}):
                yield self._sum_in_file(rule, budget, (pattern,))

    def _patterns_with_sums(self, rule: BoundRule, budget: Budget) -> list[tuple[str, ...]]:
        """The groups of patterns that have a sum under this budget.

        This tool's pattern comes first, then the others, then all patterns together, which is how
        release 0.2 named the sum.
        """
        patterns = tuple(sorted(rule.tools or "*"))
        groups = [*((pattern,) for pattern in patterns), patterns]
        if budget.name:
            # A named budget takes over what was spent before it had a name. It skips a sum to which
            # an unnamed budget still adds, or each write would count twice.
            growing = _patterns_of_alike(rule, self._rulebook.setting.file_rules())
            return [group for group in groups if group[1:] or group[0] not in growing]
        # If two budgets chose different patterns for one write, one of them could count it twice.
        uses = _patterns_of_alike(rule, self._rulebook.rules)
        names = self._rulebook.setting.names
        matching = [p for p in patterns if any(fnmatchcase(name, p) for name in names)]
        return [(max(matching, key=uses.__getitem__),) if matching else patterns, *groups]

    def _named(self, kind: str, rule: BoundRule, *parts: object) -> str:
        """The name in the store for a rule that has `name=`.

        It is private to the code or the files of one server, so no other server can use the same
        sum. A name in the shared file is the exception: all protected servers that its rule covers
        share it.
        """
        assert isinstance(rule.rule, Once | Budget)
        mounted = self._rulebook.setting.mounted if rule.origin == "code" else rule.mounted
        own_name = [rule.origin, mounted, rule.rule.name]
        return self._name(kind, own_name, *parts, of_all_servers=rule.is_shared)

    def _amount(self, rule: BoundRule, budget: Budget) -> Decimal:
        if budget.argument is None:
            return Decimal(1)
        value = needed_value(self._rulebook, rule, budget.argument, self._arguments.values)
        try:
            amount = Decimal(value) if type(value) is int else Decimal(str(value))
        except InvalidOperation:
            amount = Decimal("NaN")
        exponent = amount.as_tuple().exponent
        if not isinstance(exponent, int) or exponent < -_MOST_DECIMAL_PLACES:
            reason = f"It has a budget on '{budget.argument}', which must be an ordinary number."
            raise self._rulebook.refusal(rule, reason)
        # A negative amount moves as much as a positive one, only in the other direction.
        return amount.copy_abs()


def _terms(rule: BoundRule, tool: str, rules: Sequence[BoundRule]) -> tuple[list[Any], list[Any]]:
    """The terms that identify an unnamed budget: those of release 0.2, and those added since."""
    budget = rule.rule
    assert isinstance(budget, Budget)
    tools = sorted(rule.tools or "*") if rule.origin == "file" else [tool]
    newer: list[Any] = [per_arguments(budget)] if per_arguments(budget) else []
    if isinstance(rule.condition, PythonCondition):
        # Functions that one loop made have the same text, so their order tells them apart.
        text = rule.condition.text
        earlier = itertools.takewhile(lambda each: each is not rule, rules)
        conditions = (each.condition for each in earlier if isinstance(each.rule, Budget))
        newer += [text, sum(each.text == text for each in conditions if each)]
    elif rule.condition:
        newer.append(rule.condition.text)
    return [rule.mounted, tools, budget.argument, seconds_in(budget.within)], newer


def _patterns_of_alike(rule: BoundRule, rules: Iterable[BoundRule]) -> Counter[str]:
    """The patterns of the files' unnamed budgets that differ from `rule` only in tools or limit."""

    def terms(each: BoundRule) -> object:
        assert isinstance(each.rule, Budget)
        return "caller" in split_by(each.rule), _terms(each._replace(tools=None), "", ())

    unnamed = (each for each in rules if isinstance(each.rule, Budget) and not each.rule.name)
    alike = (each for each in unnamed if each.origin == "file" and terms(each) == terms(rule))
    return Counter(pattern for each in alike for pattern in each.tools or "*")


def _may_match_one_tool(pattern: str, other: str) -> bool:
    """False if the patterns' plain beginnings or endings show that no name can match both."""
    ours, theirs = (re.split(r"[*?\[\]]", each) for each in (pattern, other))
    starts_agree = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return starts_agree and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))


def _without(value: Any, undeclared: set[str], prefix: str = "") -> Any:
    """`value` without the parts that have these dotted names."""
    if not undeclared:
        return value
    if isinstance(value, list):
        return [_without(part, undeclared, f"{prefix}{n}.") for n, part in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    return {
        key: _without(part, undeclared, f"{prefix}{key}.")
        for key, part in value.items()
        if f"{prefix}{key}" not in undeclared
    }
