"""Turns an exception into an error for the client, and into a log entry that is safe to keep."""

import logging
import os
import traceback

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.masking import masker_of
from mcptoolforge._protocol.content import is_from_other_framework
from mcptoolforge._protocol.jsonrpc import INTERNAL_ERROR
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._run.run import logger
from mcptoolforge.errors import (
    MCPToolForgeError,
    MissingCapabilityError,
    ProtocolError,
    ResourceExecutionError,
    ResourceNotFoundError,
    ToolError,
)

_ON_ONE_THREAD = (
    ". Sync functions run in threads, and this sqlite3 connection was opened in another. Give the "
    "server run_in_thread=False to run them on the main thread, or connect inside the function."
)


def _marked(text: str) -> str:
    """`text` with a mark before each later line, and with control characters spelled out."""
    return "\n  | ".join(map(one_line, text.split("\n")))


def _make_safe_to_log(record: logging.LogRecord) -> bool:
    """Mask a log record's secrets, and mark the continuation lines of its exception.

    An exception's text may quote a secret, or an argument that looks like a log entry.
    """
    from mcptoolforge._secrets.masking import Masker
    from mcptoolforge._secrets.tracebacks import remember_secrets_near

    masker = vars(record).pop("masker", None) or Masker()
    values = record.args if isinstance(record.args, tuple) else ()
    raised = record.exc_info[1] if record.exc_info else None
    for error in (raised, *values):
        if isinstance(error, BaseException):
            remember_secrets_near(error, masker)

    def safe(value: object) -> object:
        if isinstance(value, BaseException):
            return _marked(masker.output(str(value)))
        return masker.output(value) if isinstance(value, str) else value

    record.args = tuple(map(safe, values)) or record.args
    if raised:
        text = "".join(traceback.format_exception(raised)).rstrip()
        masked = masker.output(text)
        record.exc_text = _marked(masked)  # A formatter uses this text in place of its own.
        if masked != text:
            record.exc_info = None  # Some handlers would read the unmasked exception.
    return True


logger.addFilter(_make_safe_to_log)


def sole(error: BaseException) -> BaseException:
    """The exception itself, out of the groups that a `TaskGroup` put around it."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def for_client(call: Call, subject: str, error: BaseException) -> ProtocolError | ToolError:
    """The error to send: a result for a tool, which the model reads, or else a JSON-RPC error."""
    error = sole(error)
    is_tool = call.method == "tools/call"
    lacks_code = isinstance(error, MissingCapabilityError) and not call.client.revision.stateless
    is_failed_read = is_tool and isinstance(error, ResourceNotFoundError | ResourceExecutionError)
    if isinstance(error, ProtocolError) and not (lacks_code or is_failed_read):
        code = call.client.revision.code_for(error.code)
        return error if code == error.code else ProtocolError(code, error.message, error.data)
    text = _report(call, subject, error)
    return ToolError(text) if is_tool else ProtocolError(INTERNAL_ERROR, text)


def _report(call: Call, subject: str, error: BaseException) -> str:
    """The text for the client.

    Our own errors are sent as they are. Any other error is logged once, and its details are masked.
    """
    if isinstance(error, MCPToolForgeError) or _is_their_tool_error(error):
        return str(error)
    if call.reported is None or call.reported[0] is not error:
        reference = os.urandom(4).hex()
        subject = one_line(clipped(subject, 200))
        remedy = _ON_ONE_THREAD if _is_bound_to_a_thread(error) else ""
        masker = masker_of(call)
        entry = "%s failed (log reference %s)%s", subject, reference, remedy
        logger.error(*entry, exc_info=error, extra={"masker": masker})
        detail = "" if _is_masked(call) else f": {masker.output(str(error))}"
        text = f"{subject} failed with {type(error).__name__}{detail} (log reference {reference})"
        call.reported = error, text + remedy
    return call.reported[1]


def _is_masked(call: Call) -> bool:
    """Whether error details are hidden.

    A mounted server may hide more than its parent, not less.
    """
    if call.run.settings.mask_error_details:
        return True
    return call.tool is not None and bool(call.tool.setting("mask_error_details"))


def _is_their_tool_error(error: BaseException) -> bool:
    """The `ToolError` of FastMCP and the official SDK is written for the model, as ours is."""
    bases = type(error).__mro__
    return any(base.__name__ == "ToolError" and is_from_other_framework(base) for base in bases)


def _is_bound_to_a_thread(error: BaseException) -> bool:
    is_sqlite = type(error).__module__ == "sqlite3"
    return is_sqlite and str(error).startswith("SQLite objects created in a thread")
