"""`ctx.confirm`: the user's code asks for the yes itself, and goes on once the claim is won."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from mcptoolforge import errors
from mcptoolforge._calls.context import AFTER_CLAIM
from mcptoolforge._writes import states
from mcptoolforge._writes.answers import StoredRequests
from mcptoolforge._writes.progress import PassProgress, UnwindBody
from mcptoolforge._writes.states import GateEvent, State
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.wording import authored

_NOT_AWAITED = "ctx.confirm was not awaited, so it did not ask."


class ConfirmFromCode:
    """The gate, as the user's code sees it."""

    def __init__(
        self,
        progress: PassProgress,
        subject: Subject,
        requests: StoredRequests,
        next_step: Callable[[], Awaitable[GateEvent] | None],
    ) -> None:
        """`next_step` starts the gate's next step towards the claim, or returns None at the end."""
        self._progress = progress
        self._subject = subject
        self._requests = requests
        self._next_step = next_step

    @property
    def has_outlived_cancellation(self) -> bool:
        return self._progress.has_outlived_cancellation

    @property
    def has_claimed(self) -> bool:
        return self._progress.has_claimed

    def raise_if_stopped(self) -> None:
        self._progress.raise_if_stopped()

    def confirm(self, message: str, misuse: str | None) -> Coroutine[Any, Any, None]:
        """This is not `async`, so that it stops the user's code even if that forgets to await."""
        progress, subject = self._progress, self._subject
        misuse = self._why_it_cannot_be_used() or misuse
        if misuse is None and self.has_claimed:
            misuse = AFTER_CLAIM
        if misuse:
            progress.confirm_error = errors.ConfigurationError(misuse)
        elif progress.has_outlived_cancellation:
            progress.confirm_error = asyncio.CancelledError()
        if subject.call.interruption:
            raise subject.call.interruption
        progress.raise_if_stopped()
        # From here until the claim is won, every concurrent branch of the body is stopped.
        progress.feed(GateEvent.CONFIRM_CALLED)
        progress.confirm_error = errors.ConfigurationError(_NOT_AWAITED)
        return self._ask(authored.from_author(str(message), subject.comparable, subject.masker))

    def _why_it_cannot_be_used(self) -> str | None:
        policy = self._subject.policy
        instead = "so it cannot call ctx.confirm. Give it the rule Ask(when=...) instead."
        if policy.is_gated or not policy.is_write:
            return "ctx.confirm is for a write with confirm=False."
        if policy.rulebook and policy.rulebook.has_limits:
            return f"A write with a Once or a Budget is claimed before its body, {instead}"
        if self._requests.is_approved_run:
            return f"An approved write is claimed before its body, {instead}"
        if policy.rulebook and self._progress.state in states.BEFORE_THE_YES:
            return "ctx.confirm cannot come before a tool's rules. Call it in the body."
        return None

    async def _ask(self, question: str) -> None:
        progress = self._progress
        if progress.state is not State.CONFIRMING:
            raise UnwindBody
        progress.confirm_error, self._subject.question = None, question
        try:
            while step := self._next_step():
                began_in = progress.state
                event = await step
                # The body has ended while this branch was still waiting.
                if progress.state is not began_in:
                    raise UnwindBody
                progress.feed(event)
            # The branch that has won the claim goes on, even if another has misused `ctx.confirm`.
            if not progress.has_won_claim:
                progress.raise_unless_in_the_body()
        except Exception as error:
            progress.confirm_error = error
            progress.feed_if_possible(GateEvent.CONFIRM_FAILED)
            raise UnwindBody from None
