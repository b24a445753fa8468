"""What the gate would decide about a call, with nothing asked, claimed or recorded."""

import contextlib
from collections.abc import Iterator, Sequence
from decimal import Decimal

from mcptoolforge._calls.call import Call, Interruption
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import moment
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.kinds import Budget, seconds_in, seconds_to_escalation, spelled_out
from mcptoolforge._rules.naming import NamedApproval
from mcptoolforge._store.reservations import EXACT
from mcptoolforge._writes.policy import Policy
from mcptoolforge._writes.rule_check import Course, Decided, RuleCheck, budget_in_words, number
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.target import Prepared, Target
from mcptoolforge.errors import RuleRefusedError

_DECISIONS = {
    Course.ALLOW: ("allow", "It runs with no question."),
    Course.USE_GRANT: ("allow", "It runs with no question, under a grant."),
    Course.CLAIM_UNASKED: ("allow", "It has no gate, and is claimed for its keys and budgets."),
    Course.NO_GATE: ("allow", "It has no gate, and no rule asks about this call."),
    Course.READ: ("allow", "This call only reads, so it runs with no question."),
    Course.SEEK_APPROVAL: (
        "approval",
        "Other people must approve it, in the inbox, unless an equal request already stands. "
        "On stdio it is refused.",
    ),
    Course.ASK: ("ask", "The caller must confirm."),
}


class _Judged(Interruption):
    """Raised after judging, so that the conditions' dependencies roll back and do not commit."""


async def explain(call: Call, policy: Policy, target: Target, sent: JSON) -> JSON:
    subject = Subject(call, policy, target, sent)
    if policy.rulebook is None:
        verdict = _verdict(Decided(Course.ASK if policy.is_gated else Course.NO_GATE))
        return verdict | {"budgets": [], "destinations": None}
    check = RuleCheck(subject, policy.rulebook)
    try:
        await check.look()
        verdict = await _judge(check, subject.prepared)
    except RuleRefusedError as refusal:
        rules = (rule for rule in policy.rulebook.rules if rule.label == refusal.rule)
        why = str(refusal).removeprefix(f"Tool '{policy.tool}' did not run. ")
        verdict = {"decision": "deny", "rule": rule_in_words(next(rules)), "why": why}
    budgets = []
    for share, rule in check.shares.items():
        assert isinstance(rule.rule, Budget)
        left = EXACT.subtract(share.limit, await call.run.store.ledger.spent(share))
        budgets.append(
            {"budget": budget_in_words(rule.rule), "left": number(max(left, Decimal(0)))}
        )
    return verdict | {"budgets": budgets, "destinations": subject.destinations}


async def runs_freely(call: Call, policy: Policy, target: Target, sent: JSON) -> bool:
    """Whether this call only reads, needs no question, and would use up no key, budget or grant."""
    if policy.rulebook is None:
        return not policy.is_write
    free = Course.READ if policy.is_write else Course.NO_GATE
    subject = Subject(call, policy, target, sent)
    check = RuleCheck(subject, policy.rulebook)
    try:
        await check.look()
        return (await decided_by(check, subject.prepared)).course is free
    except RuleRefusedError:
        return False


async def _judge(check: RuleCheck, prepared: Prepared) -> JSON:
    if check.repeat:
        why = f"An equal write began at {moment(check.repeat.at)}. The caller gets its result."
        return {
            "decision": "repeat",
            "rule": rule_in_words(check.keys[check.repeat.key]),
            "why": why,
        }
    decided = await decided_by(check, prepared)
    verdict = _verdict(decided)
    if decided.course in (Course.ASK, Course.SEEK_APPROVAL):
        verdict["why"] = " ".join(filter(None, [verdict["why"], *decided.warnings, check.advice]))
    return verdict


async def decided_by(check: RuleCheck, prepared: Prepared) -> Decided:
    with contextlib.suppress(_Judged):
        async with prepared.opened(None):
            decided = await check.decide(was_asked=False)
            raise _Judged
    return decided


def decision_of(decided: Decided) -> tuple[str, str | None]:
    """One word for the decision, and the rules behind it."""
    rules = [decided.rule] if decided.rule else [each.rule for each in decided.approvals]
    words = "; ".join(dict.fromkeys(map(rule_in_words, rules)))
    return _DECISIONS[decided.course][0], words or None


def _verdict(decided: Decided) -> JSON:
    decision, rule = decision_of(decided)
    why = _DECISIONS[decided.course][1]
    if decided.course is Course.ASK and decided.rule is None:
        why = "The caller must confirm, as the tool declares."
    if decided.approvals:
        why = " ".join([why, *_who_must_approve(decided.approvals)])
    if decided.remedy:
        why = " ".join(["The caller must confirm.", *decided.warnings, decided.remedy])
    elif decided.warnings:
        why = " ".join([why, *decided.warnings])
    return {"decision": decision, "rule": rule, "why": why}


def _who_must_approve(approvals: Sequence[NamedApproval]) -> Iterator[str]:
    within = min(seconds_in(each.terms.within) for each in approvals)
    for each in approvals:
        yield f"It needs {each.terms.count} of {each.by.in_words}."
        after = seconds_to_escalation(each.terms, within)
        if each.escalate_to and after < within:
            yield f"After {spelled_out(after)}, {each.escalate_to.in_words} may answer too."


def rule_in_words(rule: BoundRule) -> str:
    return f"{rule.label}, when {rule.condition.text}" if rule.condition else rule.label
