"""A rule together with the place where it was written and its compiled condition."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from mcptoolforge._calls.functions import Function
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._rules.approvers import PythonNames
from mcptoolforge._rules.conditions import Condition, PythonCondition
from mcptoolforge._rules.kinds import (
    Allow,
    Approval,
    Budget,
    Deciding,
    Deny,
    Grant,
    NameExpressions,
    Once,
    Rule,
    Who,
    per_arguments,
    seconds_in,
    seconds_to_escalation,
)
from mcptoolforge._rules.scopes import GrantScope
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.problems import suggestion

Origin = Literal["code", "file", "profile"]


class BoundRule(NamedTuple):
    rule: Rule
    origin: Origin
    # The place as messages name it, such as "rule 2 in rules.toml".
    place: str
    condition: Condition | None = None
    # For a rule from a file, the patterns of its tools. All these tools share one budget.
    tools: tuple[str, ...] | None = None
    # The name of the mounted server whose rules file has this rule.
    mounted: str | None = None
    # True if the rule is in the file that all protected servers read.
    is_shared: bool = False
    # How far a grant from a file reaches. None means one tool, with any arguments.
    scope: GrantScope | None = None
    # For an `Ask` from a file, the text that begins the question. No grant can skip a question that
    # has a reason.
    reason: str | None = None
    # For an `Approval`, the expressions that name its approvers for each call. Each is None if the
    # approvers are one fixed scope.
    by: Condition | None = None
    escalate_to: Condition | None = None

    @property
    def expressions(self) -> list[Condition]:
        """All the expressions that the rule evaluates for a call."""
        return [each for each in (self.condition, self.by, self.escalate_to) if each]

    @property
    def author(self) -> str:
        """Where the rule was written.

        Rules from one place may replace each other and share a budget.
        """
        return self.origin if self.mounted is None else f"{self.origin} of {self.mounted}"

    @property
    def kind(self) -> str:
        return type(self.rule).__name__.lower()

    @property
    def label(self) -> str:
        """The rule's name in the audit trail and in messages."""
        return f"{self.kind} ({self.place})"

    @property
    def counted(self) -> Sequence[str]:
        """The arguments that a `Once` or a `Budget` counts by. Their names may have dots."""
        if isinstance(self.rule, Once):
            return self.rule.arguments
        if isinstance(self.rule, Budget):
            return [*filter(None, [self.rule.argument]), *per_arguments(self.rule)]
        return []

    @property
    def names(self) -> Collection[str] | None:
        """The arguments that the rule reads. None if it may read all of them."""
        if isinstance(self.rule, Once):
            return self.rule.arguments or None
        names = [*self.counted]
        for expression in self.expressions:
            if expression.names is None:
                return None
            names += expression.names
        return names

    @property
    def required(self) -> Collection[str]:
        """The arguments that a tool must have for this rule to apply to it."""
        in_scope = self.scope.arguments if self.scope else ()
        in_expressions = (name for each in self.expressions for name in each.required)
        return [*self.counted, *in_scope, *in_expressions]

    def described(self) -> JSON:
        """The rule as JSON, with the keys that a rules file uses, and times in seconds."""
        rule = self.rule
        fields = present(rule=self.kind, source=self.origin)
        fields |= present(when=self.condition.text if self.condition else None, reason=self.reason)
        if self.scope:
            fields |= {"scope": self.scope.reach.value, "covers": self.scope.covers}
            fields |= present(arguments=list(self.scope.arguments) or None)
        if isinstance(rule, Allow) and rule.repeats:
            fields["repeats"] = True
        elif isinstance(rule, Deny):
            fields["reason"] = rule.reason
        elif isinstance(rule, Once):
            fields |= present(arguments=list(rule.arguments), name=rule.name)
        elif isinstance(rule, Budget):
            per = rule.per if isinstance(rule.per, str) else list(rule.per)
            limit = f"{rule.limit:f}"
            fields |= present(argument=rule.argument, limit=limit, per=per, name=rule.name)
        elif isinstance(rule, Grant):
            fields["calls"] = rule.calls
        elif isinstance(rule, Approval):
            fields |= {"by": _described(rule.by, self.by), "count": rule.count}
            if rule.escalate_to:
                fields["escalate_to"] = _described(rule.escalate_to, self.escalate_to)
                fields["escalate_after"] = seconds_to_escalation(rule, seconds_in(rule.within))
        if isinstance(rule, Once | Budget | Grant | Approval):
            fields["within"] = seconds_in(rule.within)
        return fields


def _described(who: Who, names: Condition | None) -> str | JSON:
    if isinstance(who, NameExpressions):
        return present(people=who.people, scopes=who.scopes)
    return {"function": names.text} if names else str(who)


def with_approvers(bound: BoundRule) -> BoundRule:
    rule = bound.rule
    if not isinstance(rule, Approval):
        return bound
    return bound._replace(by=_compiled(rule.by), escalate_to=_compiled(rule.escalate_to))


def _compiled(who: Who | None) -> Condition | None:
    if isinstance(who, NameExpressions):
        from mcptoolforge._rules.cel import CELNames

        return CELNames(who)
    return PythonNames(who) if callable(who) else None


def from_code(rules: object, arguments: Collection[str]) -> list[BoundRule]:
    is_list = isinstance(rules, Sequence) and all(isinstance(each, Rule) for each in rules)
    if not (is_list and isinstance(rules, Sequence)):
        raise UnservableError("rules must be a list of rules from mcptoolforge.rules")
    bound = []
    for number, rule in enumerate(rules, 1):
        when = rule.when if isinstance(rule, Deciding | Budget) else None
        condition = PythonCondition(when) if when else None
        place = f"rule {number} in the code"
        bound.append(with_approvers(BoundRule(rule, "code", place, condition)))
        for name in bound[-1].counted:
            if not is_argument(name, arguments):
                hint = suggestion(name, arguments)
                raise UnservableError(
                    f"its rule {number} names '{name}', which is not an argument{hint}"
                )
    return bound


def is_argument(name: str, arguments: Collection[str]) -> bool:
    """A name with dots reaches inside an argument, as in `body.amount`."""
    return name in arguments or name.partition(".")[0] in arguments


def functions_of(rules: Sequence[BoundRule]) -> list[Function]:
    expressions = [each for rule in rules for each in rule.expressions]
    return [each.function for each in expressions if isinstance(each, PythonCondition)]
