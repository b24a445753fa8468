"""Finds the approvers of a call, from the `Approval` rules that match it."""

from collections.abc import Collection
from functools import reduce
from typing import NamedTuple

from mcptoolforge._rules.approvers import NOBODY, Approvers, folded, names_of
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.conditions import Condition, Facts
from mcptoolforge._rules.judging import CANNOT_NAME, CallJudge, NotJudgedError
from mcptoolforge._rules.kinds import Approval, Who
from mcptoolforge._rules.meaning.readings import TooMuchToReadError
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._rules.ruling import RuleFailedError, doubts_for
from mcptoolforge._run.callers import Caller


class NamedApproval(NamedTuple):
    """An `Approval` rule, with its approvers for one call. The caller is never among them."""

    rule: BoundRule
    by: Approvers
    escalate_to: Approvers = NOBODY

    @property
    def terms(self) -> Approval:
        assert isinstance(self.rule.rule, Approval)
        return self.rule.rule


class ApproverNamer:
    def __init__(
        self, rulebook: Rulebook, facts: Facts, person: str | None, secrets: Collection[str]
    ) -> None:
        """`person` is the caller's name in the inbox, if that is not their subject."""
        self._secrets = {folded(each.strip()) for each in secrets}
        self._rulebook = rulebook
        self._meaning = rulebook.meaning_of(facts.values)
        self._judge = CallJudge(facts, self._meaning)
        self._callers_names = _names_of_caller(facts.caller, person)

    async def approvals_of(self, rule: BoundRule) -> list[NamedApproval]:
        """Raises `RuleRefusedError`. If readings of the call name different people, all count."""
        assert isinstance(rule.rule, Approval)
        try:
            named = await self._named(rule, rule.rule.by, rule.by)
            groups = [self._others_among(each, rule, rule.rule.count) for each in named]
            escalate_to = await self._escalation(rule, rule.rule.escalate_to)
        except NotJudgedError as error:
            refusal = self._rulebook.refusal(rule, str(error))
            if error.may_pass:
                raise RuleFailedError(str(refusal), refusal.rule) from None
            raise refusal from None
        return [NamedApproval(rule, by, escalate_to) for by in groups]

    async def _named(self, rule: BoundRule, who: Who, names: Condition | None) -> list[Approvers]:
        if names is None:
            return [Approvers(scopes=(str(who),))]
        if doubts := doubts_for([rule._replace(condition=names)], self._meaning):
            raise NotJudgedError(rule, f"{CANNOT_NAME}. {doubts[0]}")
        try:
            named = await self._judge.named_by(rule, names)
        except TooMuchToReadError as error:
            raise NotJudgedError(rule, f"{CANNOT_NAME}. The call {error}. Send less.") from None
        # Approvers' names are shown and recorded without masks, so a secret argument must not be
        # used as a name.
        if any(self._secrets & {*each.people, *each.scopes} for each in named):
            raise NotJudgedError(rule, f"{CANNOT_NAME}: it gives a secret and not a name.")
        return named

    def _others_among(self, named: Approvers, rule: BoundRule, count: int) -> Approvers:
        others = named.without(self._callers_names)
        if others.scopes or len(others.people) >= count:
            return others
        if others:
            lack = f"names only {others.in_words}, where {count} people must agree"
        elif named:
            lack = "names only the caller, who cannot approve their own request"
        else:
            lack = "names nobody for this call"
        reason = f"It needs other people's approval, and its rule {lack}. No request was made."
        raise self._rulebook.refusal(rule, reason)

    async def _escalation(self, rule: BoundRule, who: Who | None) -> Approvers:
        """The approvers to escalate to.

        If `escalate_to` names nobody, the call is not refused, since the first approvers can
        answer.
        """
        if who is None:
            return NOBODY
        try:
            named = await self._named(rule, who, rule.escalate_to)
        except NotJudgedError as error:
            # A temporary failure is raised, so that an approved write waits and tries again.
            # Otherwise a yes from an escalation approver would be lost.
            if error.may_pass:
                raise
            return NOBODY
        return reduce(Approvers.shared_with, named).without(self._callers_names)


def _names_of_caller(caller: Caller, person: str | None) -> Collection[str]:
    """The names that may not approve this caller's request.

    An unverified e-mail address counts too. That is safe, because these names only remove rights.
    """
    address = caller.principal.claims.get("email") if caller.principal else None
    claimed = {folded(address)} if isinstance(address, str) else set()
    return names_of(caller.principal, person) | claimed
