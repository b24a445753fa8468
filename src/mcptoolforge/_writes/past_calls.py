"""What today's rules would have decided about the calls in the audit trail. No tool runs.

The run's store must be empty. Keys and sums are worked out here from the records, in order, because
the real store has only the keys and sums that the earlier rules took.
"""

import json
import re
from collections import defaultdict, deque
from decimal import Decimal
from typing import NamedTuple

from mcptoolforge._calls.call import Call
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import REDACTED
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.conditions import CALLER, Condition, PythonCondition
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._run.callers import ANONYMOUS, LOCAL, Caller, Principal
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.reservations import EXACT
from mcptoolforge._store.trail import Record
from mcptoolforge._writes.explaining import decided_by, decision_of, rule_in_words
from mcptoolforge._writes.policy import Policy
from mcptoolforge._writes.rule_check import Course, Decided, RuleCheck
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.target import Target
from mcptoolforge.errors import RuleRefusedError, ToolValidationError

_MASK = re.compile(rf"\[secret [0-9a-f]+\]|\[card [0-9]{{4}}\]|{re.escape(REDACTED)}")
_DECISIONS_OF_RULES = {"refused by rule": "deny", "allowed by rule": "allow", "granted": "grant"}
_STILL_ASKING = ("awaiting approval", "client cannot ask")


class CannotTellError(Exception):
    """The record lacks something that the rules need. The message says what."""


class PastDecision(NamedTuple):
    # One of allow, grant, ask, approval, deny and repeat.
    decision: str
    rule: str | None = None


def has_reached_rules(record: Record) -> bool:
    if record.kind == EventKind.REFUSED:
        # Past a limit, one record counts many refusals and has none of their arguments.
        return record.decision == "refused by rule"
    return record.kind not in (EventKind.RULES_CHANGED, EventKind.REVOKED, EventKind.BROKEN)


def recorded_verdict(record: Record) -> PastDecision:
    rule = record.details.get("rule")
    if record.decision in _DECISIONS_OF_RULES:
        return PastDecision(_DECISIONS_OF_RULES[record.decision], rule)
    if rule and rule.startswith("approval"):
        return PastDecision("approval", rule)
    if record.decision == "not asked" and record.outcome not in _STILL_ASKING:
        return PastDecision("allow", rule)
    return PastDecision("ask", rule)


def recorded_caller(record: Record) -> Caller:
    if not record.caller.startswith("["):
        return LOCAL if record.caller == LOCAL.identity else ANONYMOUS
    issuer, subject = json.loads(record.caller)
    return Caller.of(Principal(subject, issuer), {})


def recorded_arguments(record: Record) -> JSON:
    if "erased" in record.details:
        raise CannotTellError("Its values were erased.")
    if "count" in record.details:
        raise CannotTellError(f"It stands for {record.details['count']:,} refusals.")
    arguments: JSON = json.loads(record.arguments)
    if "(cut short)" in arguments:
        raise CannotTellError("Its arguments were cut short.")
    return arguments


class _Window:
    """The amounts that count towards one budget, oldest first."""

    def __init__(self) -> None:
        self._amounts: deque[tuple[float, Decimal]] = deque()
        self._sum = Decimal(0)

    def add(self, at: float, amount: Decimal) -> None:
        self._amounts.append((at, amount))
        self._sum = EXACT.add(self._sum, amount)

    def sum_after(self, start: float) -> Decimal:
        while self._amounts and self._amounts[0][0] <= start:
            self._sum = EXACT.subtract(self._sum, self._amounts.popleft()[1])
        return self._sum


class PastCalls:
    """Judges recorded calls again. It must be given the oldest record first."""

    def __init__(self, since: float) -> None:
        """Writes from before `since` count towards keys and sums, whatever the rules now say."""
        self._since = since
        # For each key of a `Once`: when it was taken, and by which call.
        self._keys: dict[str, tuple[float, str]] = {}
        self._windows: dict[str, _Window] = defaultdict(_Window)

    async def verdict(
        self, record: Record, call: Call, policy: Policy, target: Target, sent: JSON
    ) -> PastDecision:
        """Raises `CannotTellError`."""
        rulebook = policy.rulebook
        if rulebook is None:
            return _in_its_time(record, Decided(Course.ASK if policy.is_gated else Course.NO_GATE))
        masked = {name for name, value in sent.items() if _MASK.search(json.dumps(value))}
        try:
            subject = Subject(call, policy, target, sent)
        except ToolValidationError:
            why = "are masked" if masked else "have changed"
            raise CannotTellError(f"Its arguments do not fit the tool, since some {why}.") from None
        _check_all_is_known(rulebook, call.caller, subject.prepared.values, masked)

        check = RuleCheck(subject, rulebook)
        check.recorded_destinations = record.details.get("destinations") or {}
        check.unnamed = [rule for rule in rulebook.rules if _needs_more_to_name(rule, call.caller)]
        try:
            await check.look()
            decided = await decided_by(check, subject.prepared)
            _check_approvers_were_found(record, decided)
            verdict = self._limited(check, record.place.at) or _in_its_time(record, decided)
        except RuleRefusedError as refusal:
            rule = next(each for each in rulebook.rules if each.label == refusal.rule)
            verdict = PastDecision("deny", rule_in_words(rule))
        if self._takes_effect(record, verdict):
            self._keys |= {key.name: (record.place.at, key.call) for key in check.keys}
            for share in check.shares:
                self._windows[share.name].add(record.place.at, share.amount)
        return verdict

    def _limited(self, check: RuleCheck, at: float) -> PastDecision | None:
        for key, rule in check.keys.items():
            if key.name in self._keys and at - self._keys[key.name][0] < key.seconds:
                is_same_call = self._keys[key.name][1] == key.call
                return PastDecision("repeat" if is_same_call else "deny", rule_in_words(rule))
        for share, rule in check.shares.items():
            spent = self._windows[share.name].sum_after(at - share.seconds)
            if share.amount and EXACT.add(spent, share.amount) > share.limit:
                return PastDecision("deny", rule_in_words(rule))
        return None

    def _takes_effect(self, record: Record, verdict: PastDecision) -> bool:
        """Whether the write counts. A person is assumed to say yes only to a write that ran."""
        has_run = record.claim is not None and record.details.get("effect") != "not done"
        if record.place.at < self._since:
            return has_run
        if verdict.decision in ("deny", "repeat"):
            return False
        return has_run or (record.claim is None and verdict.decision == "allow")


def _in_its_time(record: Record, decided: Decided) -> PastDecision:
    """Correct a decision for the grants and equal writes that existed when the call was made.

    The store that is used here is empty, so only the record shows them.
    """
    if decided.offer and record.decision == "granted":
        return recorded_verdict(record)
    was_warned = record.details.get("warning") and not decided.may_repeat
    if decided.course is Course.ALLOW and was_warned:
        return PastDecision("ask")
    return PastDecision(*decision_of(decided))


def _check_all_is_known(rulebook: Rulebook, caller: Caller, values: JSON, masked: set[str]) -> None:
    # The meaning of a path or a command may decide whether any `Allow` covers the call.
    meaningful = rulebook.meaning_of(values).arguments if masked else set()
    for rule in rulebook.rules:
        read = masked if rule.names is None else {name.partition(".")[0] for name in rule.names}
        hidden = masked & (read | meaningful)
        if hidden:
            raise CannotTellError(f"'{min(hidden)}' is masked, and {rule.label} depends on it.")
        if missing := _unrecorded_input(rule.condition, caller):
            raise CannotTellError(f"The trail lacks {missing}, which {rule.label} reads.")


def _needs_more_to_name(rule: BoundRule, caller: Caller) -> bool:
    """A function that takes the caller may read their claims, and the trail has none."""
    return any(
        _unrecorded_input(each, caller)
        or (isinstance(each, PythonCondition) and CALLER in each.function.inputs)
        for each in (rule.by, rule.escalate_to)
    )


def _check_approvers_were_found(record: Record, decided: Decided) -> None:
    """Raise `CannotTellError` if the call may have been denied for lack of approvers.

    A rule whose approvers cannot be worked out from the trail is otherwise assumed to name some.
    """
    for approval in decided.approvals:
        label = approval.rule.label
        if not approval.by and recorded_verdict(record) == PastDecision("deny", label):
            raise CannotTellError(f"The trail lacks what {label} reads to name its approvers.")


def _unrecorded_input(condition: Condition | None, caller: Caller) -> str | None:
    if condition is None:
        return None
    if isinstance(condition, PythonCondition):
        function = condition.function
        return "a dependency or the Context" if function.dependencies or function.contexts else None
    from mcptoolforge._rules.cel import CELCondition

    assert isinstance(condition, CELCondition)
    recorded = (
        {"subject", "issuer"} if caller.principal else {"subject", "issuer", "scopes", "claims"}
    )
    missing = condition.caller_fields - recorded
    return f"caller.{min(missing)}" if missing else None
