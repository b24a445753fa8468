"""JSON-RPC messages, to and from bytes."""

import re
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from mcptoolforge._protocol.exact_numbers import with_bare_numbers, wrapped
from mcptoolforge._protocol.values import sendable
from mcptoolforge.errors import ProtocolError

JSON = dict[str, Any]
RequestId = str | int

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

# How much of each end of an unreadable message is searched for its id.
ID_WINDOW = 65_536

_ID = rb'"id"\s*:\s*("(?:[^"\\]|\\.){0,1024}"|-?\d{1,64}(?![\d.eE]))'
_TOKEN = _ID + rb'|"(?:[^"\\]|\\.)*+"?|[\[\]{}]'
_LAST_ID = rb"[,{]\s*" + _ID + rb'\s*(?:,\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*)*\}\s*$'
_ESCAPE = (
    rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    rb"|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


class UnreadableMessageError(ProtocolError):
    """A message that was not parsed, with its id if that could still be found."""

    def __init__(self, code: int, message: str, request_id: RequestId | None) -> None:
        super().__init__(code, message)
        self.request_id = request_id


def decode(data: bytes) -> Any:
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError:
        data = data.removeprefix(b"\xef\xbb\xbf")
    # JavaScript hosts cut strings in the middle of a surrogate pair.
    data = re.sub(_ESCAPE, lambda match: rb"\ufffd" if match[1] else match[0], data)
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError as error:
        reason = str(error).replace("recursion limit exceeded", "nested deeper than 200 levels")
        found = _find_id(data[:ID_WINDOW], data[-ID_WINDOW:] if "EOF" not in reason else b"")
        raise UnreadableMessageError(PARSE_ERROR, f"Parse error: {reason}", found) from None


def too_large(head: bytes, tail: bytes, limit: int) -> UnreadableMessageError:
    message = f"The message is over {limit:,} bytes. Send less, or raise max_message_bytes."
    return UnreadableMessageError(INVALID_REQUEST, message, _find_id(head[:ID_WINDOW], tail))


def _find_id(head: bytes, tail: bytes) -> RequestId | None:
    """Find the id of the outermost object, ignoring any "id" inside the arguments."""
    depth = 0
    for token in re.finditer(_TOKEN, head):
        if token[1] and depth == 1:
            break
        depth += (token[0] in b"[{") - (token[0] in b"]}")
    else:
        last = re.search(_LAST_ID, tail[-2048:])
        if last is None:
            return None
        token = last
    try:
        return as_id(from_json(token[1]))
    except ValueError:
        return None


def as_id(value: Any) -> RequestId | None:
    if type(value) is float and value.is_integer():
        return int(value)
    return value if type(value) in (int, str) else None


def encode(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeError):
        return to_json(sendable(value), inf_nan_mode="null")


def encode_message(message: JSON) -> bytes:
    return with_bare_numbers(encode(message))


def encode_exactly(value: Any) -> bytes:
    """JSON in which a `Decimal` is a number, where pydantic would write a string."""
    return with_bare_numbers(encode(wrapped(value)))


def result_reply(request_id: RequestId, result: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (
        to_json(request_id),
        with_bare_numbers(result),
    )


def error_object(error: ProtocolError) -> JSON:
    described = {"code": error.code, "message": error.message}
    try:
        return present(**described, data=from_json(encode(error.data)))
    except (ValueError, RecursionError):
        return described


def error_reply(request_id: RequestId | None, error: ProtocolError) -> bytes:
    return encode_message(present(jsonrpc="2.0", id=request_id, error=error_object(error)))


def notification(method: str, params: JSON) -> bytes:
    return encode_message({"jsonrpc": "2.0", "method": method, "params": params})


def request(request_id: RequestId, method: str, params: JSON) -> bytes:
    return encode_message({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def present(**fields: Any) -> JSON:
    """The fields that have a value: the protocol leaves things out, and never sends null."""
    return {name: value for name, value in fields.items() if value is not None}


def string_param(params: JSON, name: str) -> str:
    value = params.get(name)
    if type(value) is not str:
        raise ProtocolError(INVALID_PARAMS, f"Invalid params: '{name}' must be a string")
    return value


def object_param(params: JSON, name: str) -> JSON:
    value = params.get(name)
    if value is None:
        return {}
    if type(value) is not dict:
        raise ProtocolError(INVALID_PARAMS, f"Invalid params: '{name}' must be an object")
    return value
