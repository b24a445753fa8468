"""A tool's rules, applied to one call: what they decide, and what its claim must then take."""

import enum
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from mcptoolforge._calls.threads import on_loop
from mcptoolforge._outbound.check import OutboundCheck, check_outbound
from mcptoolforge._outbound.memory import Memory
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.values import clipped, moment
from mcptoolforge._questions.journal import digest
from mcptoolforge._rules.approvers import NOBODY
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.conditions import Facts
from mcptoolforge._rules.kinds import (
    Allow,
    Budget,
    Once,
    per_arguments,
    seconds_in,
    spelled_out,
    split_by,
)
from mcptoolforge._rules.naming import ApproverNamer, NamedApproval
from mcptoolforge._rules.reserving import CallArguments, Reserving
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._rules.ruling import Decision, RuleJudge, Ruling
from mcptoolforge._rules.values import check_values
from mcptoolforge._store.claims import CallStanding, EqualWrite, Needs
from mcptoolforge._store.exposure import Exposure
from mcptoolforge._store.reservations import Exceeded, Key, Share, Taken
from mcptoolforge._writes.answers import StoredRequests, Yes
from mcptoolforge._writes.earlier_stores import EarlierSpending
from mcptoolforge._writes.offers import GrantOffer, PossibleGrant, offer_of_a_site, possible_grants
from mcptoolforge._writes.replay import how_to_free
from mcptoolforge._writes.subject import Subject


class Course(enum.Enum):
    ASK = "ask"
    # Other people are asked, and the caller is not.
    SEEK_APPROVAL = "seek approval"
    NO_GATE = "no gate"
    # A rule says that this call of a write only reads, so it runs as a read does.
    READ = "read"
    # With the next three, nobody is asked. Their values are the decisions that the trail records.
    ALLOW = "allowed by rule"
    USE_GRANT = "granted"
    # The tool has no gate, but it has keys or budgets, which only a claim can take.
    CLAIM_UNASKED = "not asked"


class Decided(NamedTuple):
    course: Course
    # The rule that decided this course, if any.
    rule: BoundRule | None = None
    offer: GrantOffer | None = None
    grant: str | None = None
    # The `Approval` rules that match. All of them must be met.
    approvals: Sequence[NamedApproval] = ()
    # The `Once` keys that the write would take. Maps each key's name to its arguments in words.
    once_keys: Mapping[str, str] = {}
    # True if an equal call needs no question after this one has succeeded.
    may_repeat: bool = False
    # Why a person is asked although a rule or a grant covers the call. These sentences come before
    # the question.
    warnings: Sequence[str] = ()
    # Set if only a person's own yes is enough. The text tells the operator how else the call could
    # be allowed.
    remedy: str | None = None

    @property
    def details(self) -> JSON:
        return present(rule=self.rule and self.rule.label, grant=self.grant)


class RuleCheck:
    _reserving: Reserving
    standing = CallStanding()

    def __init__(
        self, subject: Subject, rulebook: Rulebook, requests: StoredRequests | None = None
    ) -> None:
        self._subject = subject
        self._requests = requests
        self._rulebook = rulebook
        self._call = subject.call
        self._launch = subject.call.run.launch_digest
        self._salt = ""
        # The `advice` of the latest ruling.
        self.advice = ""
        self._earlier = EarlierSpending()
        self._grants: list[PossibleGrant] = []
        self._exposure: Exposure | None = None
        self._outbound: OutboundCheck | None = None
        # For a past call: why each of its destinations passed then, or did not.
        self.recorded_destinations: dict[str, str] = {}
        # For a past call: the rules whose approvers depend on something that the trail lacks.
        self.unnamed: Collection[BoundRule] = ()
        self.keys: dict[Key, BoundRule] = {}
        self.shares: dict[Share, BoundRule] = {}

    async def look(self, confirmation_id: str | None = None) -> None:
        """Read what the store has for this call, without reserving anything."""
        subject, ledger = self._subject, self._call.run.store.ledger
        check_values(self._rulebook, subject.prepared.values)
        if not subject.policy.may_be_asked:  # A read with only `Deny` rules needs no store.
            return
        self._salt = (await ledger.keys()).salt
        fingerprint = await subject.fingerprint()
        prepared = subject.prepared
        arguments = prepared.sent, prepared.values, subject.comparable, prepared.undeclared()
        caller = self._call.caller.identity
        reserving = partial(Reserving, self._rulebook, CallArguments(*arguments), caller)
        self._reserving = reserving(self._name)
        for store in self._call.run.earlier_stores if self._rulebook.has_limits else ():
            await self._earlier.add(store, reserving)
        surroundings = [subject.surroundings] if subject.surroundings else []
        self.keys = self._reserving.keys(self._name(fingerprint, self._launch, *surroundings))
        self.shares = await self._earlier.lowered(self._reserving.shares())
        needs = Needs(list(self.keys), list(self.shares))
        self._grants = list(possible_grants(subject, self._rulebook, self._name))
        bindings = [binding for each in self._grants for binding in each.bindings]
        self.standing = await ledger.standing(needs, fingerprint, bindings, confirmation_id)
        if taken := await self._earlier.taken(self.keys):
            self.standing = self.standing._replace(taken=[*taken, *self.standing.taken])

    def _name(self, *parts: object, of_all_servers: bool = False) -> str:
        return digest([None if of_all_servers else self._call.run.name, *parts], self._salt)[:32]

    async def _count_against(self, budgets: Sequence[BoundRule]) -> None:
        """Adds the budgets with conditions, which can be judged only once dependencies are open."""
        lowering = self._earlier.lowered(self._reserving.shares(budgets))
        self.shares = await on_loop(self._call, lowering)
        looking = self._call.run.store.ledger.find_exceeded(list(self.shares))
        self.standing = self.standing._replace(exceeded=await on_loop(self._call, looking))

    @property
    def repeat(self) -> Taken | None:
        """The earlier write whose result answers this call, if there is one."""
        taken = self.standing.taken
        if any(each.outcome == "unknown" for each in taken):
            return None
        return next((each for each in taken if each.is_same_call), None)

    def _facts(self) -> Facts:
        call, prepared = self._call, self._subject.prepared
        about = self._rulebook.tool, call.caller, prepared.values, prepared.invoke
        return Facts(*about, prepared.undeclared(), is_exposed=self._exposure is not None)

    async def judge(self) -> Ruling:
        ruling = await RuleJudge(self._rulebook).ruling(self._facts())
        self.advice = ruling.advice
        return ruling

    async def decide(self, was_asked: bool, equal_requests: Sequence[EqualWrite] = ()) -> Decided:
        """Raises `RuleRefusedError`. If `was_asked`, no rule or grant skips the open question."""
        await on_loop(self._call, self._recall_exposure())
        decided = await self._decide_by_rules(was_asked, equal_requests)
        decided = self._minding_destinations(await self._doubting_restored_limits(decided))
        if self.keys and decided.course in (Course.ASK, Course.SEEK_APPROVAL):
            return decided._replace(once_keys=self._keys_in_words())
        return decided

    def _keys_in_words(self) -> dict[str, str]:
        return {
            name: _arguments_in_words(rule)
            for key, rule in self.keys.items()
            for name in (key.name, *key.earlier_names)
        }

    async def _with_approvers(self, rules: Sequence[BoundRule]) -> list[NamedApproval]:
        person = self._requests.name_for_rules if self._requests else None
        namer = ApproverNamer(self._rulebook, self._facts(), person, self._subject.masker.secrets)
        approvals: list[NamedApproval] = []
        for rule in rules:
            if rule in self.unnamed:
                approvals.append(NamedApproval(rule, NOBODY))
            else:
                approvals += await namer.approvals_of(rule)
        return approvals

    async def _recall_exposure(self) -> None:
        call, subject = self._call, self._subject
        if self._rulebook.setting.labels.outbound:
            self._outbound = await check_outbound(
                call, self._rulebook, subject.prepared.sent, subject.prepared.values, subject.masker
            )
            self._outbound.recorded = self.recorded_destinations
            self._exposure = self._outbound.exposure
            self._subject.destinations = self._outbound.for_the_trail()
        elif self._rulebook.reads_exposure or self.standing.grants:
            memory = await Memory.of(self._call.run, self._call.caller.identity)
            self._exposure = await memory.exposure()

    def _minding_destinations(self, decided: Decided) -> Decided:
        """No `Allow` and no grant covers a call to a new destination, or one with a secret."""
        check = self._outbound
        if not (check and check.warnings):
            return decided
        decided = decided._replace(warnings=[*check.warnings, *decided.warnings])
        if decided.course is Course.SEEK_APPROVAL:
            return decided
        site = check.whole_site()
        return decided._replace(
            course=Course.ASK,
            rule=decided.rule if decided.course is Course.ASK else None,
            offer=offer_of_a_site(site) if site else decided.offer,
            grant=None,
            remedy=check.remedy,
        )

    async def _doubting_restored_limits(self, decided: Decided) -> Decided:
        """Ask a person if the store was restored within the window of a `Once` or a budget.

        The backup may lack the earlier write that would have stopped this call.
        """
        limits = [(key.seconds, rule) for key, rule in self.keys.items()]
        limits += [(share.seconds, rule) for share, rule in self.shares.items()]
        if not (limits and self._subject.policy.is_write) or decided.course is Course.READ:
            return decided
        run = self._call.run
        restored_at = (await run.store.ledger.keys()).restored_at
        window, rule = max(limits, key=lambda each: each[0])
        if restored_at is None or restored_at + window <= run.clock.now():
            return decided
        warning = (
            f"The store was restored from a backup at {moment(restored_at)}, and writes from "
            "before then may be missing. So this one may repeat one of them, or pass a budget."
        )
        decided = decided._replace(warnings=[*decided.warnings, warning])
        if decided.course is Course.SEEK_APPROVAL:
            return decided
        return decided._replace(course=Course.ASK, rule=rule, offer=None, grant=None)

    async def _decide_by_rules(
        self, was_asked: bool, equal_requests: Sequence[EqualWrite]
    ) -> Decided:
        ruling = await self.judge()
        if ruling.decision is Decision.DENY:
            raise self._rulebook.refusal(ruling.rules[0], ruling.reason)
        if ruling.decision is Decision.READ and not (was_asked or self._limits_reads):
            return Decided(Course.READ, ruling.rules[0])
        await self._refuse_if_over_a_limit(ruling)
        rule = ruling.rules[0] if ruling.rules else None
        if ruling.decision is Decision.APPROVAL:
            approvals = await self._with_approvers(ruling.rules)
            return Decided(Course.SEEK_APPROVAL, approvals=approvals, warnings=ruling.must_ask)
        if not (self._subject.policy.is_gated or ruling.decision is Decision.ASK or was_asked):
            return Decided(Course.CLAIM_UNASKED if self._rulebook.has_limits else Course.NO_GATE)
        if ruling.decision is Decision.READ and not was_asked:
            return Decided(Course.CLAIM_UNASKED, rule, may_repeat=True)
        # After an equal write, a person is asked. Otherwise a model's retry could pay twice without
        # anyone noticing.
        needs_person = bool(was_asked or self.standing.equal or equal_requests)
        if ruling.decision is Decision.ALLOW:
            may_repeat = any(isinstance(e.rule, Allow) and e.rule.repeats for e in ruling.rules)
            if needs_person:
                return Decided(Course.ASK, may_repeat=may_repeat)
            return Decided(Course.ALLOW, rule, may_repeat=may_repeat)
        if ruling.must_ask:
            return Decided(Course.ASK, rule, warnings=ruling.must_ask)
        return self._use_grant_or_ask(ruling, needs_person)

    async def _refuse_if_over_a_limit(self, ruling: Ruling) -> None:
        """Raise if a `Once` key of this call is taken, or if it would exceed a budget."""
        if self.standing.taken:
            taken = max(self.standing.taken, key=lambda each: each.outcome == "unknown")
            raise self._rulebook.refusal(self.keys[taken.key], self._why_taken(taken))
        if ruling.budgets:
            await self._count_against(ruling.budgets)
        if self.standing.exceeded:
            budget = self.shares[self.standing.exceeded.share]
            exceeded = self._earlier.with_times(self.standing.exceeded)
            raise self._rulebook.refusal(budget, _why_exceeded(exceeded, budget))

    def _use_grant_or_ask(self, ruling: Ruling, needs_person: bool) -> Decided:
        """A grant replaces the tool's own confirmation, or an `Ask` from the grant's own author."""
        authors = {each.author for each in ruling.rules}
        possible = [
            e for e in self._grants if e.rule in ruling.grants and authors <= {e.rule.author}
        ]
        warnings: list[str] = []
        for granting, offer, bindings in () if needs_person else possible:
            for given in filter(None, map(self.standing.grants.get, bindings)):
                if self._exposure is None or given.given >= self._exposure.since:
                    repeats = offer.grant.repeats
                    return Decided(Course.USE_GRANT, granting, grant=given.id, may_repeat=repeats)
                warnings = [
                    f"You allowed such calls before the agent read {self._exposure.source}, which "
                    "outsiders can write. So you are asked once more."
                ]
        rule = ruling.rules[0] if ruling.rules else None
        return Decided(Course.ASK, rule, possible[0].offer if possible else None, warnings=warnings)

    @property
    def _limits_reads(self) -> bool:
        """Whether a limit applies to reads.

        One in a file that names no tools is only for writes.
        """
        limits = [*self._rulebook.once, *self._rulebook.budgets]
        return any(rule.tools or rule.origin == "code" for rule, _ in limits)

    def needs(self, decided: Decided, yes: Yes) -> Needs:
        outbound = self._outbound if yes.is_by_a_person else None
        return Needs(
            list(self.keys),
            list(self.shares),
            uses_grant=decided.grant,
            gives_grant=decided.offer.grant if decided.offer and yes.is_ticked else None,
            makes_known=outbound.made_known_by_a_yes() if outbound else (),
            no_equal_write=decided.course in (Course.ALLOW, Course.USE_GRANT),
        )

    def _why_taken(self, taken: Taken) -> str:
        same = f"the same {_arguments_in_words(self.keys[taken.key])}"
        began = moment(taken.at)
        if taken.outcome == "unknown":
            return (
                f"A write with {same} began at {began}, and its outcome is unknown. No other can "
                f"be made until that is settled. The tool's `reconcile`, if it has one, may find "
                f"that it took effect. Otherwise a person must run `mcptoolforge settle "
                f"{taken.claim}`."
            )
        states = {
            "running": f"began at {began}, and is still running",
            "ok": f"was already made at {began}",
            "error": f"ran at {began} and failed, and may have changed something",
        }
        return (
            f"A write with {same} {states[taken.outcome]}. One is allowed in "
            f"{spelled_out(taken.key.seconds)}, so the next can be made from {moment(taken.until)}."
        ) + (f" {how_to_free(taken)}" if taken.outcome == "error" else "")


def _arguments_in_words(rule: BoundRule) -> str:
    assert isinstance(rule.rule, Once)
    return " and ".join(rule.rule.arguments) or "arguments"


def _why_exceeded(exceeded: Exceeded, rule: BoundRule) -> str:
    budget, share = rule.rule, exceeded.share
    assert isinstance(budget, Budget)
    text = (
        f"It would pass {budget_in_words(budget)}. It needs {number(share.amount)}, "
        f"and {number(exceeded.left)} is left."
    )
    if share.amount > budget.limit:
        return f"{text} That is more than the whole budget, so waiting will not help."
    if exceeded.more_at is None:
        return f"{text} More comes free when writes that are running or unknown are settled."
    text += f" More comes free at {moment(exceeded.more_at)}"
    if exceeded.enough_at not in (None, exceeded.more_at):
        text += f", and enough for this call at {moment(exceeded.enough_at or 0)}"
    return text + "."


def budget_in_words(budget: Budget) -> str:
    what = f"for '{budget.argument}'" if budget.argument else "calls"
    each = [*(split_by(budget) & {"caller"}), *(f"'{name}'" for name in per_arguments(budget))]
    whose = f"each {' and '.join(each)}" if each else "all callers together"
    within = spelled_out(seconds_in(budget.within))
    return f"the budget of {number(budget.limit)} {what} in {within}, for {whose}"


def number(amount: Decimal) -> str:
    return clipped(str(amount) if abs(amount.adjusted()) > 30 else f"{amount:f}", 60)
