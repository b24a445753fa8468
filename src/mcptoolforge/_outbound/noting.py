"""Remembering a labelled result before its caller gets it."""

from collections.abc import Awaitable, Callable

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._outbound import results
from mcptoolforge._outbound.memory import Memory, page_among
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import clipped
from mcptoolforge._rules.labels import Labels

# These errors are in our own words and replace the tool's result, so they expose nobody.
_REFUSALS = (
    errors.ConfirmationError,
    errors.InsufficientScopeError,
    errors.MissingCapabilityError,
    errors.RuleRefusedError,
    errors.StoreError,
    errors.WritesStoppedError,
)


class Noting:
    """Records the result of one tool call, or of one read of a resource or a prompt."""

    def __init__(self, call: Call, what: str, labels: Labels, sent: JSON, is_write: bool) -> None:
        """`what` names the result for a person, as in "the result of fetch"."""
        self._call = call
        self._labels = labels
        self._sent = sent
        self._is_write = is_write
        self._page = page_among(sent) if labels.outbound else None
        self._source = f"{what} ({clipped(self._page.name, 80)})" if self._page else what

    async def around(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        try:
            outcome = await work()
        except _REFUSALS:
            raise
        except Exception as error:  # An error's message may quote an outsider too.
            if self._labels.untrusted and not self._call.interruption:
                await self._note([str(error)], has_succeeded=False)
            raise
        if outcome.kind != "input_required":
            texts = list(results.texts_of_result(outcome.as_json()))
            await self._note(texts, has_succeeded=not outcome.is_error)
        return outcome

    async def _note(self, texts: list[str], has_succeeded: bool) -> None:
        run, caller = self._call.run, self._call.caller.identity
        try:
            memory = await Memory.of(run, caller)
            if self._labels.untrusted:
                await memory.expose(self._source, texts)
            if self._labels.trusted and has_succeeded:
                await memory.note_trusted(self._source, texts, self._sent)
            if self._page and has_succeeded and not self._is_write:
                await memory.note_links(self._page, texts, self._sent)
        except errors.StoreError as error:
            if not self._labels.untrusted:
                return  # The result is not remembered, which costs at most one more question.
            if not self._is_write:
                subject = self._source[:1].upper() + self._source[1:]
                raise errors.StoreError(
                    f"{subject} is withheld, since outsiders can write it and "
                    f"that could not be recorded. {error}"
                ) from None
            # The write was made, so its result is not withheld. The exposure is stored later.
            run.unstored_exposures[caller] = self._source
