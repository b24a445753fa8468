"""What a resend gets: the reply of the first run, marked as a repeat."""

import json
from typing import Any

from mcptoolforge import errors
from mcptoolforge._protocol.content import ToolResult, text_block
from mcptoolforge._protocol.jsonrpc import JSON, encode
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._writes import refusals
from mcptoolforge._writes.outcomes import unknown_outcome

REPEAT = "mcptoolforge/repeat"
_IS_A_REPEAT = "This is a repeat:"
AFTER_APPROVAL = (
    f"{_IS_A_REPEAT} the call was approved and made once, and has not run again. "
    "For a new write, change an argument, or wait until that approval has expired."
)
UNDER_ONCE = _IS_A_REPEAT + " an equal write began at {}, and it has not run again."
# With any of these at its root, an output schema may refuse a key that it does not name.
_LIMITS_KEYS = {
    *("additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames"),
    *("maxProperties", "const", "enum", "$ref", "anyOf", "oneOf", "allOf", "not", "if"),
    *("dependencies", "dependentSchemas"),
}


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


def repeated(result: JSON, note: str | None, output_schema: JSON | None) -> Outcome:
    """Mark a stored result as a repeat.

    `note` tells a model that made a new call that nothing ran again.
    """
    fields = result | {"_meta": {**result.get("_meta", {}), REPEAT: True}}
    structured: Any = fields.pop("structuredContent", None)
    if note and text_block(note) not in fields["content"]:
        fields["content"] = [*fields["content"], text_block(note)]
    # Some clients show a model the structured content alone.
    if note and structured is not None:
        if _takes_another_key(output_schema):
            structured = {**structured, REPEAT: note}
        else:
            # Only an error may lack the structured content that the schema promises. Its text has
            # the result.
            structured, fields["isError"] = None, True
    return Outcome(fields, None if structured is None else encode(structured))


def _takes_another_key(schema: JSON | None) -> bool:
    said = {key for key, value in (schema or {}).items() if value not in (True, {})}
    return said.isdisjoint(_LIMITS_KEYS)


def without_mark(result: JSON) -> JSON:
    """A repeat as the first run gave it, as far as its value goes."""
    match result:
        case {"_meta": meta, "content": [*content, {"text": str(last)}]} if REPEAT in meta:
            if last.startswith(_IS_A_REPEAT):
                result = result | {"content": content}
    structured = result.get("structuredContent")
    if not (isinstance(structured, dict) and REPEAT in structured):
        return result
    return result | {"structuredContent": {k: v for k, v in structured.items() if k != REPEAT}}
