"""All the rules of one tool, and what they make of one call. No I/O but the conditions' own."""

import enum
import math
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import BoundRule, is_argument
from mcptoolforge._rules.conditions import ConditionFailedError, ConditionTooCostlyError, Facts
from mcptoolforge._rules.files import unusable
from mcptoolforge._rules.kinds import Allow, Approval, Ask, Budget, Deciding, Deny, Grant, Once
from mcptoolforge._run.run import logger
from mcptoolforge._signatures.equality import named_parts
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._signatures.repairs import Place
from mcptoolforge.errors import RuleRefusedError

_MOST_DECIMAL_PLACES = 100
_MISSING = object()


class Decision(enum.Enum):
    DENY = "deny"
    APPROVAL = "approval"
    ASK = "ask"
    ALLOW = "allow"
    # No rule matches, so the tool behaves as it was declared.
    AS_DECLARED = "as declared"


_STRICTEST_FIRST = ((Approval, Decision.APPROVAL), (Ask, Decision.ASK), (Allow, Decision.ALLOW))


class Ruling(NamedTuple):
    decision: Decision
    # The rules of the strictest kind that match.
    rules: Sequence[BoundRule] = ()
    # For a denial.
    reason: str = ""


class Rulebook:
    def __init__(
        self,
        tool: str,
        rules: Sequence[BoundRule],
        arguments: Collection[str],
        unchecked_schema: JSON | None,
    ) -> None:
        """`unchecked_schema` is for a tool whose arguments are passed on without validation."""
        self.tool = tool
        self.rules = rules
        self._arguments = arguments
        self.once = [(each, each.rule) for each in rules if isinstance(each.rule, Once)]
        self.budgets = [(each, each.rule) for each in rules if isinstance(each.rule, Budget)]
        self.grants = [(each, each.rule) for each in rules if isinstance(each.rule, Grant)]
        self.can_ask = any(isinstance(each.rule, Ask) for each in rules)
        self.has_approvals = any(isinstance(each.rule, Approval) for each in rules)
        self.can_gate = self.can_ask or self.has_approvals or self.has_limits
        self._schema = Place([unchecked_schema], unchecked_schema) if unchecked_schema else None
        for each in rules:
            for name in each.required:
                if not is_argument(name, arguments):
                    hint = suggestion(name, arguments)
                    raise unusable(each.place, f"the tool '{tool}' has no argument '{name}'{hint}")

    @property
    def has_limits(self) -> bool:
        return bool(self.once or self.budgets)

    def refusal(self, rule: BoundRule, reason: str) -> RuleRefusedError:
        return RuleRefusedError(f"Tool '{self.tool}' did not run. {reason}", rule.label)

    def check_values(self, values: JSON) -> None:
        """Refuse a call whose arguments would mean one thing to a rule and another to the tool."""
        for rule in self.rules:
            names = rule.names
            for name in values if names is None else names:
                path = [name] if names is None or rule.condition else self._path_of(name)
                value = _value_at(values, path)
                if value is not _MISSING and not _is_finite(value):
                    raise self.refusal(rule, f"'{name}' must be a finite number.")
                if value is not _MISSING and self._schema:
                    place = self._schema
                    for step in path:
                        place = place.child(step)
                    if not _has_its_type(value, place):
                        raise self.refusal(
                            rule, f"'{name}' must have the type that its schema gives."
                        )

    async def judge(self, facts: Facts) -> Ruling:
        """The strictest kind that matches wins, whatever the order."""
        matching = []
        for rule in self.rules:
            if isinstance(rule.rule, Deciding):
                holds = await self._holds(rule, facts)
                if holds is None:
                    reason = "One of its rules could not be judged. The server's log says why."
                    return Ruling(Decision.DENY, [rule], reason)
                if holds:
                    matching.append(rule)
        for rule in matching:
            if isinstance(rule.rule, Deny):
                return Ruling(Decision.DENY, [rule], rule.rule.reason)
        for kind, decision in _STRICTEST_FIRST:
            rules = [rule for rule in matching if isinstance(rule.rule, kind)]
            if rules:
                return Ruling(decision, rules)
        return Ruling(Decision.AS_DECLARED)

    async def _holds(self, rule: BoundRule, facts: Facts) -> bool | None:
        """None if the condition gave no answer."""
        if rule.condition is None:
            return True
        subject = f"The condition of {rule.label} on the tool '{self.tool}'"
        try:
            answer = await rule.condition.evaluate(facts)
        except ConditionTooCostlyError as error:
            logger.error("%s was stopped (%s), so the call is denied", subject, error)
            reason = "Its arguments are too large for one of its rules to judge. Send less."
            raise self.refusal(rule, reason) from None
        except Exception as error:
            if rule.origin == "code":
                logger.exception("%s raised, so the call is denied", subject)
            else:  # Any other error's message may quote an argument, which may be a secret.
                why = error if isinstance(error, ConditionFailedError) else type(error).__name__
                logger.error("%s failed (%s), so the call is denied", subject, why)
            return None
        if type(answer) is not bool:
            kind = type(answer).__name__
            logger.error("%s gave a %s and not a bool, so the call is denied", subject, kind)
            return None
        return answer

    def key_of(self, rule: BoundRule, once: Once, values: JSON) -> list[Any]:
        return [self._needed(rule, name, values) for name in sorted(once.arguments)]

    def amount_of(self, rule: BoundRule, budget: Budget, values: JSON) -> Decimal:
        if budget.argument is None:
            return Decimal(1)
        value = self._needed(rule, budget.argument, values)
        try:
            amount = Decimal(value) if type(value) is int else Decimal(str(value))
        except InvalidOperation:
            amount = Decimal("NaN")
        exponent = amount.as_tuple().exponent
        if not isinstance(exponent, int) or exponent < -_MOST_DECIMAL_PLACES:
            reason = f"It has a budget on '{budget.argument}', which must be an ordinary number."
            raise self.refusal(rule, reason)
        # A negative amount counts as zero, so that it cannot refill a budget.
        return amount if amount > 0 else Decimal(0)

    def _path_of(self, name: str) -> list[str]:
        """Split a dotted name by the tool's declared arguments.

        What was sent must not decide this, since a caller could send a key with dots in it.
        """
        return [name] if name in self._arguments else name.split(".")

    def _needed(self, rule: BoundRule, name: str, values: JSON) -> Any:
        value = _value_at(values, self._path_of(name))
        if value is _MISSING:
            raise self.refusal(rule, f"One of its rules needs the argument '{name}'.")
        return value


def _value_at(values: JSON, path: Sequence[str]) -> Any:
    value: Any = values
    for step in path:
        value = _parts_of(value).get(step, _MISSING)
    return value


def _parts_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return dict(enumerate(value))
    return named_parts(value) or {}


def _is_finite(value: Any) -> bool:
    """NaN is neither above nor below any limit, so it would pass them all."""
    if type(value) in (int, str):
        return True
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return value.is_finite()
    return all(map(_is_finite, _parts_of(value).values()))


def _has_its_type(value: Any, place: Place) -> bool:
    """The server behind such a tool may take "true" for true, where a rule would not."""
    if not place.takes(value) and not (
        type(value) is float and value.is_integer() and place.takes(0)
    ):
        return False
    return all(_has_its_type(part, place.child(key)) for key, part in _parts_of(value).items())
