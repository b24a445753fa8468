"""All the rules of one tool, and what they make of one call. No I/O but the conditions' own."""

import enum
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import BoundRule, is_argument
from mcptoolforge._rules.conditions import Facts
from mcptoolforge._rules.controls import Controls
from mcptoolforge._rules.files import unusable
from mcptoolforge._rules.judging import CallJudge, NotJudgedError
from mcptoolforge._rules.kinds import Allow, Approval, Ask, Budget, Deny, Grant, Once, Read
from mcptoolforge._rules.labels import Labels
from mcptoolforge._rules.meaning.arguments import ArgumentFinder, Hints
from mcptoolforge._rules.meaning.paths import Disk
from mcptoolforge._rules.meaning.readings import CallMeaning, TooMuchToReadError, shown_name
from mcptoolforge._rules.meaning.sql import NEEDS_EXTRA, can_read_sql
from mcptoolforge._rules.meaning.urls import parse_url
from mcptoolforge._run.run import logger
from mcptoolforge._signatures.equality import named_parts
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._signatures.repairs import Place
from mcptoolforge.errors import RuleRefusedError

_MOST_REASONS = 3
_MISSING = object()

# By the id of each `Budget` in the code: the tools that have it, and the rules in their code.
BudgetUsers = dict[int, dict[str, Sequence[BoundRule]]]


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
    # For a denial.
    reason: str = ""
    # If there are any, a person must be asked whatever grant exists. Each is a sentence that says
    # why, for the start of the question.
    must_ask: Sequence[str] = ()
    # The budgets with a condition that count this call.
    budgets: Sequence[BoundRule] = ()
    # The grant rules that may cover this call.
    grants: Sequence[BoundRule] = ()
    # For `explain`: why an `Allow` may have missed, where its author would not expect that.
    advice: str = ""


class ToolSetting(NamedTuple):
    """What rules need to know of a tool, to tell what its arguments mean."""

    schema: JSON
    hints: Hints
    is_write: bool
    # Where its calls are sent, if that is a URL.
    url: str | None
    controls: Controls
    # The name of the mounted server that declared it.
    mounted: str | None
    budget_users: BudgetUsers
    # Gives the folders at which another server may start a relative path.
    folders: Callable[[], Sequence[str]]
    # The names by which a file's patterns know it.
    names: Collection[str]
    # Gives the rules of every file, whatever tools they are about.
    file_rules: Callable[[], Iterable[BoundRule]]
    # Why no allow or grant counts at present, if that is so.
    suspension: str | None = None
    # Tells its server from the others behind one gateway.
    server: object = None
    # Gives the one folder that its server was given, if there is such a folder.
    find_root: Callable[[], str | None] | None = None
    # True if its server's profile says that relative paths start at that folder.
    starts_at_root: bool = False
    labels: Labels = Labels()


class RuleFailedError(RuleRefusedError):
    """A rule's condition has raised, as when its database is down. The call may pass later."""


class _JudgeFromRoot(CallJudge):
    """A rule's author may not know of the root, so a pattern such as `^build/` still restricts."""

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


class Rulebook:
    def __init__(
        self,
        tool: str,
        rules: Sequence[BoundRule],
        arguments: Collection[str],
        unchecked_schema: JSON | None,
        setting: ToolSetting,
    ) -> None:
        """`unchecked_schema` is for a tool whose arguments are passed on without validation."""
        self.tool = tool
        self.rules = rules
        self._arguments = arguments
        self.setting = setting
        receiver = parse_url(setting.url) if setting.url else None
        self._is_local = receiver is None or receiver.is_this_machine
        self.finder = ArgumentFinder(tool, setting.schema, setting.hints)
        self.once = [(each, each.rule) for each in rules if isinstance(each.rule, Once)]
        self.budgets = [(each, each.rule) for each in rules if isinstance(each.rule, Budget)]
        self.grants = [(each, each.rule) for each in rules if isinstance(each.rule, Grant)]
        # A profile asks about few of a read's calls, so a card beside each would be in the way.
        self.needs_card = any(isinstance(e.rule, Ask) and e.origin != "profile" for e in rules)
        self.needs_card |= setting.labels.outbound
        self.can_ask = setting.labels.outbound or any(isinstance(e.rule, Ask) for e in rules)
        self.reads_exposure = any(e.condition and e.condition.reads_exposure for e in rules)
        self.has_approvals = any(isinstance(each.rule, Approval) for each in rules)
        self.can_gate = self.can_ask or self.has_approvals or self.has_limits
        self._schema = Place([unchecked_schema], unchecked_schema) if unchecked_schema else None
        for each in rules:
            for name in each.required:
                if not is_argument(name, arguments):
                    hint = suggestion(name, arguments)
                    raise unusable(each.place, f"the tool '{tool}' has no argument '{name}'{hint}")
        _check_names_differ(tool, rules)
        if self.finder.takes_sql and not can_read_sql():
            logger.warning(
                "No rule or grant allows a call of '%s' that holds SQL. %s", tool, NEEDS_EXTRA
            )

    @property
    def has_limits(self) -> bool:
        return bool(self.once or self.budgets)

    def refusal(self, rule: BoundRule, reason: str) -> RuleRefusedError:
        return RuleRefusedError(f"Tool '{self.tool}' did not run. {reason}", rule.label)

    def check_values(self, values: JSON) -> None:
        """Refuse a call whose arguments would mean one thing to a rule and another to the tool."""
        for rule in self.rules:
            names = rule.names
            for name in [*values, *rule.counted] if names is None else names:
                path = self.path_of(name) if name in rule.counted else [name]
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

    def meaning_of(self, values: JSON, *, from_root: bool = False) -> CallMeaning:
        """A folder that a rules file names for relative paths counts before the server's root."""
        find_root = self.setting.find_root if from_root or self.setting.starts_at_root else None
        return self._meaning_from(find_root() if find_root else None, values)

    def _meaning_from(self, root: str | None, values: JSON) -> CallMeaning:
        folder, others = self.setting.hints.folder or root, self.setting.folders()
        disk = Disk(folder, is_local=self._is_local, maybe_from=others)
        return CallMeaning(values, self.finder, disk)

    async def judge(self, facts: Facts) -> Ruling:
        """The strictest kind that matches any reading of the call wins, whatever the order."""
        meaning = self.meaning_of(facts.values)
        judge = CallJudge(facts, meaning)
        if meaning.disk.folder and not self.setting.hints.folder:
            judge = _JudgeFromRoot(facts, meaning, self._meaning_from(None, facts.values))
        try:
            ruling = await self._denial(judge, meaning) or await self._ruling(judge, meaning)
            if ruling.decision in (Decision.ALLOW, Decision.AS_DECLARED):
                ruling = await self._doubt_of_words(facts, meaning) or ruling
            if ruling.decision is Decision.DENY:
                return ruling
            limited = [rule for rule, _ in self.budgets if rule.condition]
            ruling = ruling._replace(budgets=await _possibly_matching(limited, judge, meaning))
        except NotJudgedError as error:
            if not error.may_pass and (lack := self._what_is_missing(error.rule, facts)):
                raise self.refusal(error.rule, lack) from None
            refusal = self.refusal(error.rule, str(error))
            if error.may_pass:
                raise RuleFailedError(str(refusal), refusal.rule) from None
            raise refusal from None
        is_unopposed = ruling.decision in (Decision.ALLOW, Decision.AS_DECLARED)
        if is_unopposed and (reads := await self._as_a_read(facts, judge, meaning)):
            return Ruling(Decision.READ, reads, budgets=ruling.budgets)
        grants = [rule for rule, _ in self.grants if await _surely_covering([rule], judge)]
        ruling = ruling._replace(grants=grants)
        if self._may_be_asked:
            reasons = [*ruling.must_ask, *self._why_never_unasked(facts, meaning)]
            ruling = ruling._replace(must_ask=list(dict.fromkeys(reasons)))
        if ruling.must_ask and ruling.decision is Decision.ALLOW:
            return ruling._replace(decision=Decision.AS_DECLARED, rules=())
        return ruling

    def _what_is_missing(self, rule: BoundRule, facts: Facts) -> str | None:
        """Nothing has checked the arguments of another server's tool before its rules read them."""
        if self._schema is None:
            return None
        listed = self.setting.schema.get("required")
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
        """The rules that say that this call only reads, if all that it does is known."""
        reads = self._of_kind(Read)
        if not (reads and self.setting.is_write) or facts.undeclared or _doubts_for(reads, meaning):
            return []
        return await _surely_covering(reads, judge)

    @property
    def _may_be_asked(self) -> bool:
        return self.setting.is_write or self.can_gate

    def _of_kind(self, kind: type) -> list[BoundRule]:
        return [rule for rule in self.rules if isinstance(rule.rule, kind)]

    async def _denial(self, judge: CallJudge, meaning: CallMeaning) -> Ruling | None:
        for rule in self._of_kind(Deny):
            assert isinstance(rule.rule, Deny)
            try:
                if await judge.may_hold(rule):
                    return Ruling(Decision.DENY, [rule], rule.rule.reason + _advice(rule, meaning))
            except TooMuchToReadError as error:
                reason = f"The call {error}, which is more than its rules can judge. Send less."
                return Ruling(Decision.DENY, [rule], reason)
            if not self._may_be_asked and (doubts := _doubts_for([rule], meaning)):
                return Ruling(Decision.DENY, [rule], f"{doubts[0]} So its rules cannot judge it.")
        return None

    async def _ruling(self, judge: CallJudge, meaning: CallMeaning) -> Ruling:
        if approvals := await _possibly_matching(self._of_kind(Approval), judge, meaning):
            return Ruling(Decision.APPROVAL, approvals, must_ask=_doubts_for(approvals, meaning))
        # A `Deny` that cannot tell what an argument does leaves the call to a person.
        asks = await _possibly_matching(self._of_kind(Ask), judge, meaning)
        asks += [rule for rule in self._of_kind(Deny) if _doubts_for([rule], meaning)]
        if self._may_be_asked:
            asks += [rule for rule in self._of_kind(Deny) if judge.is_unsure(rule)]
        if asks:
            reasons = [rule.reason for rule in asks if rule.reason]
            return Ruling(Decision.ASK, asks, must_ask=reasons + _doubts_for(asks, meaning))
        try:
            placed = [e for e in self._of_kind(Allow) if not _reads_relative_path(e, meaning)]
            allows = await judge.covering(placed)
        except TooMuchToReadError as error:
            return Ruling(Decision.AS_DECLARED, must_ask=[_too_much(error)])
        if allows:
            return Ruling(Decision.ALLOW, allows)
        return Ruling(Decision.AS_DECLARED, advice=_why_not_allowed(self._of_kind(Allow), meaning))

    async def _doubt_of_words(self, facts: Facts, meaning: CallMeaning) -> Ruling | None:
        """A word of a command may or may not be a path, so a rule that it matches only asks."""
        restricting = (each for each in self.rules if isinstance(each.rule, Deny | Ask | Approval))
        rules = [each for each in restricting if each.condition and each.condition.reads_all_paths]
        try:
            values = meaning.with_words_among_paths() if rules else None
        except TooMuchToReadError:
            return None  # These rules have met the same limit, and have decided by it.
        if values is None:
            return None
        wider = self.meaning_of(values)
        judge = CallJudge(facts._replace(values=values), wider)
        if not (matching := await _possibly_matching(rules, judge, wider)):
            return None
        reason = f"Its command may name a file that {matching[0].label} is about."
        if self._may_be_asked:
            return Ruling(Decision.ASK, matching, must_ask=[reason])
        return Ruling(Decision.DENY, matching[:1], reason)

    def _why_never_unasked(self, facts: Facts, meaning: CallMeaning) -> Iterator[str]:
        """Why no `Allow` or grant can cover this call."""
        if self.setting.suspension:
            yield self.setting.suspension
        if facts.undeclared:
            yield f"The tool does not declare the argument '{shown_name(facts.undeclared[0])}'."
        try:
            yield from (doubt.reason for doubt in meaning.doubts[:_MOST_REASONS])
            paths = meaning.paths() + meaning.words_as_paths() if self.setting.is_write else []
        except TooMuchToReadError as error:
            yield _too_much(error)
            return
        if what := self.setting.controls.reached_by(self.tool, paths, meaning.disk):
            yield f"This call may change {what}, which controls what needs your confirmation."

    def others_with(self, budget: Budget) -> Mapping[str, Sequence[BoundRule]]:
        """The other tools whose code has this very object, with the rules in their code."""
        users = self.setting.budget_users.get(id(budget), {})
        return {tool: rules for tool, rules in list(users.items()) if tool != self.tool}

    def path_of(self, name: str) -> list[str]:
        """Split a dotted name by the tool's declared arguments.

        What was sent must not decide this, since a caller could send a key with dots in it.
        """
        return [name] if name in self._arguments else name.split(".")

    def needed(self, rule: BoundRule, name: str, values: JSON) -> Any:
        value = _value_at(values, self.path_of(name))
        if value is _MISSING:
            raise self.refusal(rule, f"One of its rules needs the argument '{name}'.")
        return value


def _check_names_differ(tool: str, rules: Sequence[BoundRule]) -> None:
    """One write can add to a sum or take a key only once."""
    seen: dict[tuple[str, str, str], BoundRule] = {}
    for rule in rules:
        if isinstance(rule.rule, Once | Budget) and (name := rule.rule.name):
            first = seen.setdefault((rule.kind, rule.author, name), rule)
            if first.rule != rule.rule or first.condition is not rule.condition:
                reason = f"on the tool '{tool}', {first.label} also has the name '{name}'"
                raise unusable(rule.place, reason)


async def _surely_covering(rules: Sequence[BoundRule], judge: CallJudge) -> list[BoundRule]:
    """These rules only spare a question, so if one cannot be judged, the question is asked."""
    try:
        return await judge.covering(rules)
    except (NotJudgedError, TooMuchToReadError):
        return []


async def _possibly_matching(
    rules: Sequence[BoundRule], judge: CallJudge, meaning: CallMeaning
) -> list[BoundRule]:
    """The rules that match, or that read an argument of which it is not known what it does."""
    matching = []
    for rule in rules:
        try:
            if await judge.may_hold(rule) or judge.is_unsure(rule) or _doubts_for([rule], meaning):
                matching.append(rule)
        except TooMuchToReadError:
            matching.append(rule)
    return matching


def _doubts_for(rules: Sequence[BoundRule], meaning: CallMeaning) -> list[str]:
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
    """Nobody knows where such a path starts, so it may lead anywhere."""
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
    """A relative path may be denied only because it could be in any folder."""
    condition = rule.condition
    if condition is None or not _reads_relative_path(rule, meaning):
        return ""
    if not meaning.disk.folders_in(condition.written_values()).absolute:
        return ""
    return " A relative path may be in any folder. If it is elsewhere, give its absolute path."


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
