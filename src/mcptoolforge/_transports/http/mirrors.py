"""The headers that mirror a stateless request's body. Gateways act on them, so they must agree."""

import base64
import re
from typing import Any

from mcptoolforge._calls.call import Call
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol.jsonrpc import HEADER_MISMATCH
from mcptoolforge.errors import ProtocolError


def mismatch(header: str, sent: bytes | None) -> ProtocolError:
    problem = "is missing" if sent is None else "does not match the body"
    return ProtocolError(HEADER_MISMATCH, f"Header mismatch: {header} {problem}")


def check_mirrors(call: Call, headers: dict[bytes, bytes], dispatcher: Dispatcher) -> None:
    toolbox = dispatcher.toolbox
    name = call.params.get(dispatcher.named_by.get(call.method, ""))
    if type(name) is not str:
        return  # If the method needs a name, its handler will report that.
    sent = headers.get(b"mcp-name")
    if sent is None or decoded(sent) != name:
        raise mismatch("Mcp-Name", sent)
    served = toolbox.get(name) if call.method == "tools/call" else None
    if served and served.spec.is_app_only and not call.client.shows_apps:
        return  # The call will find no such tool.
    if served and served.mirrored and call.caller.may(served.scopes):
        arguments = toolbox.target(call)[1]
        for header, path in served.mirrored:
            value: Any = served.target.repair(arguments) if path[1:] else arguments
            for step in path:
                value = value.get(step) if type(value) is dict else None
            if not _agree(sent := headers.get(header.lower().encode()), value):
                raise mismatch(header, sent)


def decoded(sent: bytes) -> str | None:
    """None for a value that is not well formed."""
    try:
        if sent.startswith(b"=?base64?") and sent.endswith(b"?=", 9):
            return base64.b64decode(sent[9:-2], validate=True).decode()
        text = sent.decode("ascii")
    except ValueError:
        return None
    return text if text.isprintable() or text.replace("\t", "").isprintable() else None


def _agree(sent: bytes | None, value: Any) -> bool:
    if sent is None or value is None:
        return sent is value
    text = decoded(sent)
    if type(value) is bool:
        return text == str(value).lower()
    if type(value) in (int, float):
        whole = re.fullmatch(r"(-?[0-9]{1,400})(?:\.0*)?", text or "")
        return int(whole[1]) == value if whole else text == str(value)
    return bool(text == value)
