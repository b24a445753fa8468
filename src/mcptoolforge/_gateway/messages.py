"""The few changes that the gateway makes to a message. Everything else passes unchanged."""

from typing import Any

from mcptoolforge._calls.call import Call
from mcptoolforge._client.errors import BadReplyError, RemoteError
from mcptoolforge._client.session import refusal
from mcptoolforge._protocol import jsonrpc, revisions
from mcptoolforge._protocol.exact_numbers import WRAPPER_KEY
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge.errors import MissingCapabilityError, ProtocolError, ResourceNotFoundError

_OURS = "mcptoolforge/"
# These keys describe one connection, so they are not passed on to the next.
_OF_ONE_HOP = frozenset(
    {
        *(revisions.META_VERSION, revisions.META_CLIENT, revisions.META_CAPABILITIES),
        *(revisions.META_LOG_LEVEL, revisions.META_SERVER, "progressToken"),
    }
)
# The fields that these kinds of content must have, since we rewrite them for clients that do not
# know the kind.
_BLOCK_FIELDS = {"audio": {"data", "mimeType"}, "resource_link": {"name", "uri"}}
# The results of these methods need `ttlMs` and `cacheScope`, which an older upstream does not give.
_CACHEABLE = ("resources/read", "resources/directory/read", "skills/list", "skills/get")
_LIST_OF = {"tools/call": "content", "prompts/get": "messages", "resources/read": "contents"}


def passed_meta(meta: JSON) -> JSON:
    return {
        key: value
        for key, value in meta.items()
        if key not in _OF_ONE_HOP and not key.startswith(_OURS)
    }


def without_our_meta(item: JSON) -> JSON:
    """Remove `mcptoolforge/*` from `_meta`.

    Those keys carry our secrets and decisions, so an upstream must not set them.
    """
    if "_meta" not in item:
        return item
    meta = passed_meta(item["_meta"]) if isinstance(item["_meta"], dict) else {}
    rest = {key: value for key, value in item.items() if key != "_meta"}
    return rest | {"_meta": meta} if meta else rest


def as_response(answer: Any) -> JSON:
    """A client's answer, in a shape that an upstream can read."""
    if not isinstance(answer, dict):
        return refusal("The client's answer was malformed.")
    match answer.get("error"):
        case None if "error" not in answer:
            return answer
        case {"code": int(), "message": str()}:
            return {"error": answer["error"]}
    return refusal("The client could not put the question.")


def outcome_of(call: Call, method: str, result: JSON) -> Outcome:
    """Turn an upstream's result into an outcome. This may change `result`."""
    fields = without_our_meta(result)
    fields.pop("resultType", None)
    if method in _LIST_OF:
        name = _LIST_OF[method]
        fields[name] = _checked_items(method, fields.get(name) or [])
    if method in _CACHEABLE:
        fields = {"ttlMs": 0, "cacheScope": "private"} | fields
        if call.run.settings.auth:
            fields["cacheScope"] = "private"
    structured = fields.get("structuredContent", {})
    is_object = isinstance(structured, dict) and WRAPPER_KEY not in structured
    if not (is_object or call.client.revision.stateless):
        del fields["structuredContent"]  # A handshake client would refuse the whole result.
    return Outcome(fields)


def _checked_items(method: str, items: Any) -> list[JSON]:
    if not (type(items) is list and set(map(type, items)) <= {dict}):
        raise BadReplyError(f"its {_LIST_OF[method]} is not a list of objects")
    if method != "resources/read":
        for item in items:
            block = item.get("content") if method == "prompts/get" else item
            if not _is_block(block):
                raise BadReplyError("its content is malformed")
    return list(map(without_our_meta, items))


def _is_block(block: Any) -> bool:
    if not (isinstance(block, dict) and isinstance(block.get("type"), str)):
        return False
    has_its_fields = _BLOCK_FIELDS.get(block["type"], set()) <= block.keys()
    return has_its_fields and isinstance(block.get("text", ""), str)


def error_for(call: Call, error: RemoteError) -> ProtocolError:
    data = error.data if isinstance(error.data, dict) else {}
    required = data.get("requiredCapabilities")
    if error.code == jsonrpc.MISSING_CAPABILITY and isinstance(required, dict):
        return MissingCapabilityError(error.message, required)
    is_missing = error.code == -32002 or (error.code == jsonrpc.INVALID_PARAMS and "uri" in data)
    if call.method == "resources/read" and is_missing:
        missing = ResourceNotFoundError(error.message, error.data)
        missing.code = call.client.revision.resource_not_found
        return missing
    if error.code in (jsonrpc.HEADER_MISMATCH, jsonrpc.UNSUPPORTED_VERSION):
        # These errors are about our request. Passed on, they would make the client change its own.
        return ProtocolError(jsonrpc.INTERNAL_ERROR, error.message)
    return ProtocolError(error.code, error.message, error.data)
