"""How a body ended, in the words of the trail, and what a resend is then told."""

import asyncio
import enum
import json
from typing import NamedTuple

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.failures import for_client, sole
from mcptoolforge._protocol.jsonrpc import JSON, error_object
from mcptoolforge._protocol.outcomes import Outcome, error_outcome
from mcptoolforge._secrets.masking import Masker, masked_note
from mcptoolforge._store.settling import Settlement
from mcptoolforge._writes.target import Result

NO_RESULT = "{}"
_LONGEST_EXCERPT = 200


class Effect(enum.Enum):
    # The body returned and its clean-up finished, even if the result could not be sent.
    OK = "ok"
    # The body said that nothing changed.
    NOT_DONE = "not done"
    # Any other error. Something may have changed.
    FAILED = "failed"
    UNKNOWN = "unknown"

    @property
    def outcome(self) -> str:
        return "error" if self in (Effect.NOT_DONE, Effect.FAILED) else self.value


class Judged(NamedTuple):
    effect: Effect
    # What is stored for a resend.
    result: str


def of_result(call: Call, tool: str, result: Result) -> Judged:
    is_error = isinstance(result.encoded, Outcome) and result.encoded.fields.get("isError")
    return Judged(Effect.FAILED if is_error else Effect.OK, stored_form(call, tool, result.encoded))


def of_error(
    call: Call, tool: str, error: BaseException, from_body: BaseException | None
) -> Judged:
    """`from_body` is what the body raised. If `error` differs, the clean-up raised `error`."""
    if isinstance(error, asyncio.CancelledError):
        return Judged(Effect.UNKNOWN, NO_RESULT)
    if _holds_unknown(error) or _holds_unknown(from_body):
        effect = Effect.UNKNOWN
    elif error is from_body and isinstance(sole(error), errors.NotDoneError):
        effect = Effect.NOT_DONE
    else:
        effect = Effect.FAILED
    return Judged(effect, stored_form(call, tool, error))


def _holds_unknown(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(errors.OutcomeUnknownError) is not None
    return isinstance(error, errors.OutcomeUnknownError)


def stored_form(call: Call, tool: str, reply: Outcome | BaseException) -> str:
    """The reply as the caller gets it, masked in the same way."""
    if isinstance(reply, BaseException):
        failure = for_client(call, f"Tool '{tool}'", reply)
        if isinstance(failure, errors.ProtocolError):
            return json.dumps({"error": error_object(failure)})
        reply = error_outcome(str(failure))
    return json.dumps({"result": reply.as_json()})


def stored_error(text: str) -> str:
    return json.dumps({"result": error_outcome(text).fields})


def by_a_person(name: str, happened: bool, note: str | None) -> Settlement:
    if happened:
        text = "The write took effect, as a person has checked. Its result was lost."
    else:
        text = "The write did not take effect, as a person has checked. A new call can be made."
    return Settlement(happened, name, stored_error(text), masked_note(note))


def excerpt_of(stored: JSON, masker: Masker) -> str:
    """The start of a stored result or error, for the trail."""
    if "error" in stored:
        text = str(stored["error"]["message"])
    else:
        blocks = stored.get("result", {}).get("content", [])
        text = "\n".join(block.get("text", f"[{block.get('type')}]") for block in blocks)
    return masker.excerpt(text, _LONGEST_EXCERPT)


def unknown_outcome(tool: str) -> errors.OutcomeUnknownError:
    return errors.OutcomeUnknownError(
        f"Tool '{tool}': outcome unknown. It began, and was cut off before its end was recorded. "
        "It will not run again: check whether it took effect before you make a new call."
    )
