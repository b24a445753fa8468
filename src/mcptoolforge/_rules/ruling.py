"""What the rules of a tool decide about one call. Only the conditions do any I/O."""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.conditions import Facts
from mcptoolforge._rules.judging import CallJudge, NotJudgedError
from mcptoolforge._rules.kinds import Allow, Approval, Ask, Deny, Read
from mcptoolforge._rules.meaning.readings import CallMeaning, TooMuchToReadError, shown_name
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge.errors import RuleRefusedError

_MOST_REASONS = 3


class Decision(enum.Enum):
    DENY = "deny"
    APPROVAL = "approval"
    ASK = "ask"
    ALLOW = "allow"
    # The tool is a write, but this call only reads.
    READ = "read"
    # No rule matches, so the tool behaves as it was declared.
    AS_DECLARED = "as declared"


class Ruling(NamedTuple):
    decision: Decision
    # The rules of the strictest kind that match.
    rules: Sequence[BoundRule] = ()
    # The reason, if the call is denied.
    reason: str = ""
    # Reasons why a person must be asked even if a grant covers the call. Each reason is a sentence
    # for the start of the question.
    must_ask: Sequence[str] = ()
    # The budgets with a condition that count this call.
    budgets: Sequence[BoundRule] = ()
    # The grant rules that may cover this call.
    grants: Sequence[BoundRule] = ()
    # For `explain`: why an `Allow` did not match, if that may surprise its author.
    advice: str = ""


class RuleFailedError(RuleRefusedError):
    """A rule's condition has raised, as when its database is down. The call may pass later."""


class _JudgeFromRoot(CallJudge):
    """Judges relative paths from the server's root, and also as they were sent.

    A rule's author may not know about the root, so a pattern such as `^build/` must still restrict.
    """

    def __init__(self, facts: Facts, from_root: CallMeaning, as_sent: CallMeaning) -> None:
        super().__init__(facts, from_root)
        self._as_sent = as_sent
        self._judge_as_sent = CallJudge(facts, as_sent)

    async def may_hold(self, rule: BoundRule) -> bool:
        if await super().may_hold(rule):
            return True
        if rule.condition is None or not _reads_relative_path(rule, self._as_sent):
            return False
        texts = rule.condition.written_values().texts
        has_anchor = any("^" in text.replace("[^", "") for text in texts)
        if not has_anchor and any(map(self._as_sent.disk.is_absolute, texts)):
            return False
        return await self._judge_as_sent.may_hold(rule)


class RuleJudge:
    def __init__(self, rulebook: Rulebook) -> None:
        self._book = rulebook

    async def ruling(self, facts: Facts) -> Ruling:
        """The strictest kind that matches any reading of the call wins, whatever the order."""
        meaning = self._book.meaning_of(facts.values)
        judge = CallJudge(facts, meaning)
        if meaning.disk.folder and not self._book.setting.hints.folder:
            judge = _JudgeFromRoot(facts, meaning, self._book.meaning_from(None, facts.values))
        try:
            ruling = await self._denial(judge, meaning) or await self._strictest(judge, meaning)
            if ruling.decision in (Decision.ALLOW, Decision.AS_DECLARED):
                ruling = await self._doubt_of_words(facts, meaning) or ruling
            if ruling.decision is Decision.DENY:
                return ruling
            limited = [rule for rule, _ in self._book.budgets if rule.condition]
            ruling = ruling._replace(budgets=await _possibly_matching(limited, judge, meaning))
        except NotJudgedError as error:
            if not error.may_pass and (lack := self._what_is_missing(error.rule, facts)):
                raise self._book.refusal(error.rule, lack) from None
            refusal = self._book.refusal(error.rule, str(error))
            if error.may_pass:
                raise RuleFailedError(str(refusal), refusal.rule) from None
            raise refusal from None
        is_unopposed = ruling.decision in (Decision.ALLOW, Decision.AS_DECLARED)
        if is_unopposed and (reads := await self._as_a_read(facts, judge, meaning)):
            return Ruling(Decision.READ, reads, budgets=ruling.budgets)
        grants = [rule for rule, _ in self._book.grants if await _surely_covering([rule], judge)]
        ruling = ruling._replace(grants=grants)
        if self._may_be_asked:
            reasons = [*ruling.must_ask, *self._why_never_unasked(facts, meaning)]
            ruling = ruling._replace(must_ask=list(dict.fromkeys(reasons)))
        if ruling.must_ask and ruling.decision is Decision.ALLOW:
            return ruling._replace(decision=Decision.AS_DECLARED, rules=())
        return ruling

    def _what_is_missing(self, rule: BoundRule, facts: Facts) -> str | None:
        """Say which argument is missing, if that may be why a condition failed.

        An upstream tool's arguments are not validated before its rules read them.
        """
        if self._book.unchecked_schema is None:
            return None
        listed = self._book.setting.schema.get("required")
        required = [e for e in listed if isinstance(e, str)] if isinstance(listed, list) else []
        for names, sentence in (
            (required, "The call lacks the required argument {}."),
            (rule.required, "One of its rules needs the argument {}."),
        ):
            missing = [name for name in names if name not in facts.values]
            if missing:
                text = sentence.format(" and ".join(f"'{shown_name(e)}'" for e in missing[:10]))
                unknown = [f" The tool has no '{shown_name(e)}'." for e in facts.undeclared[:1]]
                return "".join([text, *unknown])
        return None

    async def _as_a_read(
        self, facts: Facts, judge: CallJudge, meaning: CallMeaning
    ) -> list[BoundRule]:
        """The `read` rules that cover this call, unless part of the call is not understood."""
        reads = self._of_kind(Read)
        if (
            not (reads and self._book.setting.is_write)
            or facts.undeclared
            or doubts_for(reads, meaning)
        ):
            return []
        return await _surely_covering(reads, judge)

    @property
    def _may_be_asked(self) -> bool:
        return self._book.setting.is_write or self._book.can_gate

    def _of_kind(self, kind: type) -> list[BoundRule]:
        return [rule for rule in self._book.rules if isinstance(rule.rule, kind)]

    async def _denial(self, judge: CallJudge, meaning: CallMeaning) -> Ruling | None:
        for rule in self._of_kind(Deny):
            assert isinstance(rule.rule, Deny)
            try:
                if await judge.may_hold(rule):
                    return Ruling(Decision.DENY, [rule], rule.rule.reason + _advice(rule, meaning))
            except TooMuchToReadError as error:
                reason = f"The call {error}, which is more than its rules can judge. Send less."
                return Ruling(Decision.DENY, [rule], reason)
            if not self._may_be_asked and (doubts := doubts_for([rule], meaning)):
                return Ruling(Decision.DENY, [rule], f"{doubts[0]} So its rules cannot judge it.")
        return None

    async def _strictest(self, judge: CallJudge, meaning: CallMeaning) -> Ruling:
        if approvals := await _possibly_matching(self._of_kind(Approval), judge, meaning):
            return Ruling(Decision.APPROVAL, approvals, must_ask=doubts_for(approvals, meaning))
        # A `Deny` that cannot tell what an argument does leaves the call to a person.
        asks = await _possibly_matching(self._of_kind(Ask), judge, meaning)
        asks += [rule for rule in self._of_kind(Deny) if doubts_for([rule], meaning)]
        if self._may_be_asked:
            asks += [rule for rule in self._of_kind(Deny) if judge.is_unsure(rule)]
        if asks:
            reasons = [rule.reason for rule in asks if rule.reason]
            return Ruling(Decision.ASK, asks, must_ask=reasons + doubts_for(asks, meaning))
        try:
            placed = [e for e in self._of_kind(Allow) if not _reads_relative_path(e, meaning)]
            allows = await judge.covering(placed)
        except TooMuchToReadError as error:
            return Ruling(Decision.AS_DECLARED, must_ask=[_too_much(error)])
        if allows:
            return Ruling(Decision.ALLOW, allows)
        return Ruling(Decision.AS_DECLARED, advice=_why_not_allowed(self._of_kind(Allow), meaning))

    async def _doubt_of_words(self, facts: Facts, meaning: CallMeaning) -> Ruling | None:
        """Try the restricting rules on the words of commands, as if those words were paths.

        A word may not really be a path, so a match asks the caller, if the tool can ask at all.
        """
        restricting = (
            each for each in self._book.rules if isinstance(each.rule, Deny | Ask | Approval)
        )
        rules = [each for each in restricting if each.condition and each.condition.reads_all_paths]
        try:
            values = meaning.with_words_among_paths() if rules else None
        except TooMuchToReadError:
            # These rules already hit the same limit earlier, and the ruling reflects that.
            return None
        if values is None:
            return None
        wider = self._book.meaning_of(values)
        judge = CallJudge(facts._replace(values=values), wider)
        if not (matching := await _possibly_matching(rules, judge, wider)):
            return None
        reason = f"Its command may name a file that {matching[0].label} is about."
        if self._may_be_asked:
            return Ruling(Decision.ASK, matching, must_ask=[reason])
        return Ruling(Decision.DENY, matching[:1], reason)

    def _why_never_unasked(self, facts: Facts, meaning: CallMeaning) -> Iterator[str]:
        """Why no `Allow` or grant can cover this call."""
        if self._book.setting.suspension:
            yield self._book.setting.suspension
        if facts.undeclared:
            yield f"The tool does not declare the argument '{shown_name(facts.undeclared[0])}'."
        try:
            yield from (doubt.reason for doubt in meaning.doubts[:_MOST_REASONS])
            paths = (
                meaning.paths() + meaning.words_as_paths() if self._book.setting.is_write else []
            )
        except TooMuchToReadError as error:
            yield _too_much(error)
            return
        if what := self._book.setting.controls.reached_by(self._book.tool, paths, meaning.disk):
            yield f"This call may change {what}, which controls what needs your confirmation."


async def _surely_covering(rules: Sequence[BoundRule], judge: CallJudge) -> list[BoundRule]:
    """For rules that only remove a question. If one cannot be judged, none of them applies."""
    try:
        return await judge.covering(rules)
    except (NotJudgedError, TooMuchToReadError):
        return []


async def _possibly_matching(
    rules: Sequence[BoundRule], judge: CallJudge, meaning: CallMeaning
) -> list[BoundRule]:
    """The rules that match, or that read an argument whose effect is not known."""
    matching = []
    for rule in rules:
        try:
            if await judge.may_hold(rule) or judge.is_unsure(rule) or doubts_for([rule], meaning):
                matching.append(rule)
        except TooMuchToReadError:
            matching.append(rule)
    return matching


def doubts_for(rules: Sequence[BoundRule], meaning: CallMeaning) -> list[str]:
    """Why the conditions of these rules may not see all that the call does."""
    conditions = [rule.condition for rule in rules if rule.condition]
    read = {
        name
        for name in meaning.arguments
        if any(each.names is None or name in each.names for each in conditions)
    }
    try:
        doubts = meaning.doubts if read else []
    except TooMuchToReadError as error:
        return [_too_much(error)]
    return [doubt.reason for doubt in doubts if doubt.argument in read][:_MOST_REASONS]


def _too_much(error: TooMuchToReadError) -> str:
    return f"The call {error}, so its rules could not judge it."


def _reads_relative_path(rule: BoundRule, meaning: CallMeaning) -> bool:
    """Whether the rule reads a relative path with no known start, which could lead anywhere."""
    condition = rule.condition
    if condition is None:
        return False
    paths = meaning.paths(None if condition.reads_all_paths else condition.names)
    return any(path.is_unplaced for path in paths)


def _why_not_allowed(allows: Sequence[BoundRule], meaning: CallMeaning) -> str:
    remedy = "or set relative_to in a rules file to the folder where relative paths start."
    for rule in allows:
        if _reads_relative_path(rule, meaning):
            return (
                f"The path is relative and could lead anywhere, so {rule.label} does not cover it. "
                f"Give an absolute path, {remedy}"
            )
        if rule.condition and meaning.disk.folder is None and meaning.paths(rule.condition.names):
            texts = rule.condition.written_values().texts
            names_a_folder = "inside(" in rule.condition.text or any("/" in e for e in texts)
            if texts and names_a_folder and not any(map(meaning.disk.is_absolute, texts)):
                cause = f"The path is absolute, and the folder in {rule.label} is relative."
                return f"{cause} Make that absolute, {remedy}"
    return ""


def _advice(rule: BoundRule, meaning: CallMeaning) -> str:
    """A hint for the caller, if a relative path may be denied only for its unknown start."""
    condition = rule.condition
    if condition is None or not _reads_relative_path(rule, meaning):
        return ""
    if not meaning.disk.folders_in(condition.written_values()).absolute:
        return ""
    return " A relative path may be in any folder. If it is elsewhere, give its absolute path."
