"""Whether a rule's condition holds for a call, given all that the call may mean."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Any

from mcptoolforge._rules.approvers import Approvers
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.conditions import (
    Condition,
    ConditionFailedError,
    ConditionTooCostlyError,
    Facts,
    PythonCondition,
)
from mcptoolforge._rules.meaning.arguments import Steps, with_replaced
from mcptoolforge._rules.meaning.paths import JUDGING, Judging
from mcptoolforge._rules.meaning.readings import CallMeaning, Reading, Spelled, Speller
from mcptoolforge._run.run import logger

# This limit is for all the conditions and readings of one call together.
MOST_STEPS_OF_A_CALL = 1_000_000
# The cost of spelling a reading and starting a condition. Each value in the reading adds one step.
_STEPS_OF_A_START = 10
_CHARACTERS_IN_A_STEP = 100
# After this many steps, other calls get a turn.
_STEPS_OF_A_TURN = 5000
CANNOT_NAME = "It needs other people's approval, and its rule cannot tell whose"


# The results of an expression for the spellings of one reading: bools for a condition, or
# approvers. None means that a dependency of the expression could not be given this reading.
_Answers = set[bool | Approvers | None]


class NotJudgedError(Exception):
    """A condition gave no answer. The message is for the caller, and the log has the cause."""

    def __init__(self, rule: BoundRule, reason: str, may_pass: bool = False) -> None:
        super().__init__(reason)
        self.rule = rule
        # True if the cause may go away, as when the condition's database is down.
        self.may_pass = may_pass


class CallJudge:
    """Judges one call. Its methods raise `NotJudgedError` and `TooMuchToReadError`."""

    def __init__(self, facts: Facts, meaning: CallMeaning) -> None:
        self._facts = facts._replace(count_steps=self._count)
        self._steps = self._steps_at_last_turn = 0
        self._meaning = meaning
        self._spellers: dict[Condition, Speller] = {}
        self._answers: dict[tuple[Condition, Reading], _Answers] = {}
        self._unsure: set[Condition] = set()

    async def may_hold(self, rule: BoundRule) -> bool:
        """Whether the rule matches on any reading of the call."""
        for reading in self._readings([rule]):
            if True in await self._on_reading(rule, reading):
                return True
        return False

    def is_unsure(self, rule: BoundRule) -> bool:
        """Whether a dependency of the rule's condition could not be given some reading."""
        return rule.condition in self._unsure

    async def covering(self, rules: Sequence[BoundRule]) -> list[BoundRule]:
        """The matching rules, if some rule matches each reading of the call. Otherwise `[]`."""
        matching: dict[int, BoundRule] = {}
        for reading in self._readings(rules):
            here = {
                position: rule
                for position, rule in enumerate(rules)
                if await self._on_reading(rule, reading) == {True}
            }
            if not here:
                return []
            matching |= here
        return list(matching.values())

    async def named_by(self, rule: BoundRule, names: Condition) -> list[Approvers]:
        """The approvers that `names` gives, for each reading of the call on which they differ."""
        naming = rule._replace(condition=names)
        answers: _Answers = set()
        for reading in self._readings([naming]):
            answers |= await self._on_reading(naming, reading)
        if None in answers:
            reason = f"{CANNOT_NAME}. Write its paths and URLs in their plainest form."
            raise NotJudgedError(rule, reason)
        return sorted(each for each in answers if isinstance(each, Approvers))

    def _readings(self, rules: Sequence[BoundRule]) -> list[Reading]:
        conditions = [rule.condition for rule in rules if rule.condition]
        with_paths = any(each.reads_all_paths for each in conditions)
        return self._meaning.readings(_names_in(conditions), with_paths)

    async def _on_reading(self, rule: BoundRule, reading: Reading) -> _Answers:
        condition = rule.condition
        if condition is None:
            return {True}
        if condition not in self._spellers:
            self._spellers[condition] = self._meaning.speller(
                condition.names, condition.reads_all_paths, condition.written_values
            )
        speller = self._spellers[condition]
        part = speller.part_of(reading)
        if (condition, part) not in self._answers:
            answers: _Answers = set()
            for spelled in speller.spellings(part):
                self._count(len(part) + sum(map(len, part)) // _CHARACTERS_IN_A_STEP)
                answers |= await self._in_each_type(rule, spelled, speller.typings)
            self._answers[condition, part] = answers
        return self._answers[condition, part]

    async def _in_each_type(
        self, rule: BoundRule, spelled: Spelled, typings: list[dict[Steps, Any]]
    ) -> _Answers:
        """Evaluate the condition with two-typed values as numbers, and again as text.

        `order > 5` fails on "13", and `order.startsWith('1')` fails on 13. It is enough that one of
        the types gives an answer.
        """
        answers: _Answers = set()
        try:
            for typing in filter(None, typings):
                try:
                    answers |= await self._evaluate(rule, spelled, typing)
                except ConditionTooCostlyError:
                    raise
                except Exception:
                    continue
            return answers or await self._evaluate(rule, spelled, {})
        except Exception as error:
            raise self._reported(rule, error) from None

    async def _evaluate(
        self, rule: BoundRule, spelled: Spelled, typing: dict[Steps, Any]
    ) -> _Answers:
        assert rule.condition
        changes = spelled.changes | typing
        facts = self._facts._replace(
            values=with_replaced(self._facts.values, changes),
            respelled={steps[0] for steps in changes},
            all_paths=spelled.all_paths,
        )
        answers: _Answers = set()
        if isinstance(rule.condition, PythonCondition) and any(
            steps[0] in rule.condition.read_by_dependencies for steps in spelled.changes
        ):
            self._unsure.add(rule.condition)
            answers.add(None)
        for guess in (False, True):
            await self._before_a_start()
            judging = Judging(self._meaning.disk, guess)
            token = JUDGING.set(judging)
            try:
                answer = await rule.condition.evaluate(facts)
            finally:
                JUDGING.reset(token)
            if not isinstance(answer, bool | Approvers):
                raise ConditionFailedError(f"it gave a {type(answer).__name__} and not a bool")
            answers.add(answer)
            if not judging.has_guessed:
                break
        return answers

    def _count(self, steps: int) -> None:
        self._steps += steps

    async def _before_a_start(self) -> None:
        self._count(_STEPS_OF_A_START)
        if self._steps > MOST_STEPS_OF_A_CALL:
            raise ConditionTooCostlyError(f"the call has taken over {MOST_STEPS_OF_A_CALL:,} steps")
        if self._steps - self._steps_at_last_turn > _STEPS_OF_A_TURN:
            self._steps_at_last_turn = self._steps
            await asyncio.sleep(0)

    def _reported(self, rule: BoundRule, error: Exception) -> NotJudgedError:
        if rule.condition in (rule.by, rule.escalate_to):
            return self._naming_reported(rule, error)
        subject = f"The condition of {rule.label} on the tool '{self._facts.tool}'"
        if isinstance(error, ConditionTooCostlyError):
            logger.error("%s was stopped (%s), so the call is denied", subject, error)
            reason = "Its arguments are too large for one of its rules to judge. Send less."
            return NotJudgedError(rule, reason)
        if isinstance(error, ConditionFailedError):
            logger.error("%s failed (%s), so the call is denied", subject, error)
        elif rule.origin == "code":
            logger.error("%s raised, so the call is denied", subject, exc_info=error)
        else:  # Any other error's message may quote an argument, which may be a secret.
            logger.error("%s failed (%s), so the call is denied", subject, type(error).__name__)
        reason = "One of its rules could not be judged. The server's log says why."
        return NotJudgedError(rule, reason, may_pass=not isinstance(error, ConditionFailedError))

    def _naming_reported(self, rule: BoundRule, error: Exception) -> NotJudgedError:
        keyword = "by" if rule.condition is rule.by else "escalate_to"
        subject = f"The `{keyword}` of {rule.label} on the tool '{self._facts.tool}'"
        if isinstance(error, ConditionFailedError | ConditionTooCostlyError):
            logger.warning("%s names nobody, since %s", subject, error)
            return NotJudgedError(rule, f"{CANNOT_NAME}: {error}.")
        # Any other error's message may quote an argument, so it is logged only for a rule in the
        # author's own code.
        details = error if rule.origin == "code" else None
        logger.error("%s raised %s", subject, type(error).__name__, exc_info=details)
        return NotJudgedError(rule, f"{CANNOT_NAME}. The server's log says why.", may_pass=True)


def _names_in(conditions: Sequence[Condition]) -> Collection[str] | None:
    """The arguments that any of the conditions reads. None if a condition may read all."""
    if any(each.names is None for each in conditions):
        return None
    return {name for each in conditions for name in each.names or ()}
