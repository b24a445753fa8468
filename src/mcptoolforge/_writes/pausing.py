"""Pauses a claimed write whose target asks a question, and resumes it with the answers.

No process holds a paused claim. The claim has a deadline instead of a heartbeat. After the deadline
its outcome is unknown, as after a crash. Only one set of answers can claim each round, so the
target never gets two answers to the same questions.
"""

import json
from typing import NamedTuple, Protocol, runtime_checkable

from mcptoolforge import errors
from mcptoolforge._calls.call import Interruption
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._questions.journal import digest
from mcptoolforge._store.claims import Claim, Verdict
from mcptoolforge._writes.subject import Subject


class NeedsInput(Interruption):
    """A target raises this from `run`. `state` is the target's own, and stays in the store."""

    def __init__(self, questions: dict[str, JSON], state: object) -> None:
        self.questions = questions
        self.state = state


@runtime_checkable
class Resumable(Protocol):
    """A prepared call that may raise `NeedsInput`."""

    def resume_with(self, state: object, answers: JSON) -> None:
        """The next `run` carries on the paused call."""


class Pause(NamedTuple):
    # Identifies this round, so that answers from another round are not used.
    mark: str
    questions: dict[str, JSON]
    state: object
    # A digest of the claimed arguments.
    arguments: str


async def pause(subject: Subject, claim: Claim, needs: NeedsInput) -> None:
    """Store the pause and ask its questions. Raises `OutcomeUnknownError` if that fails."""
    call = subject.call
    journal = call.open_journal()
    if call.is_cancelled or call.run.clock.now() >= journal.expires:
        raise _abandoned(subject, "nobody is left to answer")
    paused = Pause(claim.holder, needs.questions, needs.state, _arguments(subject))
    try:
        await call.run.store.ledger.pause(claim, json.dumps(paused), journal.expires)
    except errors.StoreError:
        raise _abandoned(subject, "the store cannot keep the question") from None
    _ask(subject, paused)


def _ask(subject: Subject, paused: Pause) -> None:
    journal = subject.call.open_journal()
    for key, request in paused.questions.items():
        journal.ask(key, paused.mark, request)


async def resume(subject: Subject, claim: Claim, stored: str) -> Verdict | None:
    """Try to claim the next round with this request's answers. If it has none, ask again."""
    journal, paused = subject.call.open_journal(), Pause._make(json.loads(stored))
    if paused.arguments != _arguments(subject):
        raise errors.ToolError(
            f"Tool '{subject.policy.tool}' has begun with other arguments, so the answer was not "
            "used. Middleware must give a call the same arguments in every round."
        )
    answers = {key: each for key in paused.questions for each in journal.answer(key, paused.mark)}
    if not answers:
        _ask(subject, paused)
        return None
    if not await subject.call.run.store.ledger.resume(claim, stored):
        return Verdict.TAKEN
    assert isinstance(subject.prepared, Resumable)
    subject.prepared.resume_with(paused.state, answers)
    return Verdict.WON


def _arguments(subject: Subject) -> str:
    return digest(subject.prepared.sent, subject.call.open_journal().id)


def _abandoned(subject: Subject, reason: str) -> errors.OutcomeUnknownError:
    return errors.OutcomeUnknownError(
        f"Tool '{subject.policy.tool}': outcome unknown. It began and asked a question, but "
        f"{reason}. It will not run again: check whether it took effect before you make a new call."
    )


def held_by_another(tool: str) -> errors.ToolError:
    return errors.ToolError(
        f"Tool '{tool}' did not run: an equal write has begun, and waits for an answer."
    )
