"""What a resend gets: the reply of the first run, marked as a repeat."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from mcptoolforge import errors
from mcptoolforge._protocol.content import ToolResult, text_block
from mcptoolforge._protocol.exact_numbers import WRAPPER_KEY, with_bare_numbers
from mcptoolforge._protocol.jsonrpc import JSON, encode
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import moment
from mcptoolforge._store.claims import ClaimStage, Stored
from mcptoolforge._store.reservations import Taken
from mcptoolforge._writes import refusals
from mcptoolforge._writes.answers import Spent
from mcptoolforge._writes.outcomes import unknown_outcome
from mcptoolforge._writes.subject import Subject

REPEAT = "mcptoolforge/repeat"
IS_A_REPEAT = "This is a repeat:"
# With any of these keywords at its root, an output schema may refuse a key that it does not name.
_LIMITS_KEYS = {
    *("additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames"),
    *("maxProperties", "const", "enum", "$ref", "anyOf", "oneOf", "allOf", "not", "if"),
    *("dependencies", "dependentSchemas"),
}


class Repeat(NamedTuple):
    spent: Spent
    stored: Stored


def note_under_once(earlier: Taken, is_followed: bool) -> str:
    """`is_followed` is true if another write with the same tool has begun since `earlier`."""
    note = f"{IS_A_REPEAT} an equal write began at {moment(earlier.at)}, and it has not run again."
    if earlier.outcome == "error":
        return f"{note} {how_to_free(earlier)}"
    if is_followed:
        return f"{note} Another write with this tool has run since, so this may no longer hold."
    return note


def how_to_free(failed: Taken) -> str:
    return f"If it changed nothing, a person can free it with `mcptoolforge settle {failed.claim}`."


async def wait_for_holder(
    subject: Subject, claim_id: str, is_reply_ours: Callable[[], bool]
) -> Stored:
    """What the holder of a claim has stored, once it has ended, paused or died."""
    stored = await _once_at_rest(subject, claim_id, is_reply_ours)
    reconciliation = subject.policy.reconciliation
    if stored and stored.outcome != "ok" and not stored.is_paused and reconciliation:
        await reconciliation.for_resend(claim_id)
        stored = await subject.call.run.store.ledger.find(claim_id)
    if stored is None:
        raise unknown_outcome(subject.policy.tool)
    return stored


async def _once_at_rest(
    subject: Subject, claim_id: str, is_reply_ours: Callable[[], bool]
) -> Stored | None:
    pause = 0.005
    while True:
        stored = await subject.call.run.store.ledger.find(claim_id)
        if stored is None or stored.settled or stored.pause or not stored.is_alive:
            return stored
        # If this call's own middleware is making the reply, waiting for that would never end.
        awaits_reply = stored.stage == ClaimStage.REPLYING and not is_reply_ours()
        if stored.result is not None and not awaits_reply:
            return stored
        pause = min(pause * 1.5, 0.25)
        await asyncio.sleep(pause)


def stored_result(stored: str | None, tool: str) -> JSON:
    """A refusal, a protocol error or an unknown outcome is raised."""
    match json.loads(stored or "{}"):
        case {"refusal": [decision, text]}:
            raise refusals.ERRORS[decision](text)
        case {"error": error}:
            raise errors.ProtocolError(**error)
        case {"result": dict(result)}:
            return result
    raise unknown_outcome(tool)


def for_middleware(result: JSON, note: str | None) -> ToolResult:
    return ToolResult(
        result["content"] + ([text_block(note)] if note else []),
        result.get("structuredContent"),
        is_error=result.get("isError", False),
        meta={**result.get("_meta", {}), REPEAT: True},
    )


def repeated(result: JSON, spent: Spent, output_schema: JSON | None) -> Outcome:
    """Mark a stored result as a repeat."""
    fields = result | {"_meta": {**result.get("_meta", {}), REPEAT: True}}
    structured: Any = fields.pop("structuredContent", None)
    note = spent.note
    if spent.note_if_overtaken and not fields.get("isError"):
        quoted = [block for block in fields["content"] if block != text_block(note or "")]
        content = [text_block(spent.note_if_overtaken), *quoted]
        return Outcome(fields | {"content": content, "isError": True})
    if note and text_block(note) not in fields["content"]:
        fields["content"] = [*fields["content"], text_block(note)]
    # Some clients show the model only the structured content, so the note must be there too.
    if note and structured is not None:
        is_object = isinstance(structured, dict) and WRAPPER_KEY not in structured
        if is_object and _takes_another_key(output_schema):
            structured = {**structured, REPEAT: note}
        else:
            # There is no room for the note. Only an error may omit the structured content
            # that a schema promises, so send an error whose text has the result.
            if fields["content"] == [text_block(note)]:
                as_text = with_bare_numbers(encode(structured)).decode()
                fields["content"] = [text_block(as_text), text_block(note)]
            structured, fields["isError"] = None, True
    return Outcome(fields, None if structured is None else encode(structured))


def _takes_another_key(schema: JSON | None) -> bool:
    said = {key for key, value in (schema or {}).items() if value is not True and value != {}}
    return said.isdisjoint(_LIMITS_KEYS)


def without_mark(result: JSON) -> JSON:
    """Remove the repeat's note from a result, so that its value equals that of the first run."""
    match result:
        case {"_meta": meta, "content": [*content, {"text": str(last)}]} if REPEAT in meta:
            if last.startswith(IS_A_REPEAT):
                result = result | {"content": content}
    structured = result.get("structuredContent")
    if not (isinstance(structured, dict) and REPEAT in structured):
        return result
    return result | {"structuredContent": {k: v for k, v in structured.items() if k != REPEAT}}
