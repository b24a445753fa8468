"""A line on stderr for each call, as text or as JSON."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Protocol

from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._run.events import Event
from mcptoolforge._run.run import logger as package_logger
from mcptoolforge.errors import ConfigurationError

logger = logging.getLogger("mcptoolforge.calls")

# The session id is not logged, since anyone who reads it could send requests in that session.
_LOGGED = (
    "method",
    "request_id",
    "protocol_version",
    "transport",
    "caller",
    "traceparent",
    "error_type",
    "error_code",
)
_LONGEST_VALUE = 200


class Watched(Protocol):
    def on_event(self, subscriber: Callable[[Event], Any], /) -> Any: ...


def log_calls(server: Watched, format: str = "text") -> None:
    """Log the end of each call. With "json", every other record of the package is JSON too."""
    if format not in ("text", "json"):
        raise ConfigurationError(f"The log format must be 'text' or 'json', not {format!r}.")
    handler = logging.StreamHandler()
    if format == "json":
        handler.setFormatter(_JSONFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    for owner in (logger, package_logger) if format == "json" else (logger,):
        owner.handlers = [handler]
        owner.propagate = False
        owner.setLevel(min(owner.getEffectiveLevel(), logging.INFO))
    server.on_event(_log_call)


def _log_call(event: Event) -> None:
    if event.kind != "end" or event.parent_id:
        return
    milliseconds = round((event.duration or 0) * 1000, 3)
    # The client chooses the name and the request's id, so they may be of any length.
    name = clipped(event.name, _LONGEST_VALUE)
    call = {"name": name, "outcome": event.outcome, "duration_ms": milliseconds}
    call["run_id"] = event.run_id
    for key in _LOGGED:
        if (value := event.attributes.get(key)) is not None:
            call[key] = value if type(value) is int else clipped(str(value), _LONGEST_VALUE)
    subject = f"{call['method']} {name}"
    cause = f" ({call['error_type']})" if "error_type" in call else ""
    line = f"{subject}: {event.outcome}{cause} in {milliseconds:.1f} ms, run {event.run_id}"
    logger.info("%s", one_line(line), extra={"call": call})


class _JSONFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "call", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        elif record.exc_text:  # The traceback quoted a secret, so only its masked text is left.
            entry["exception"] = record.exc_text
        return json.dumps(entry)
