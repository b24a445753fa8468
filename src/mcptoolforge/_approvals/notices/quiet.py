"""Keeps the libraries that send a notice out of the log, where they would show its URL."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar

# Apprise, and what its services send with.
_LIBRARIES = {
    "apprise",
    "gntp",
    "oauthlib",
    "paho",
    "pika",
    "requests",
    "requests_oauthlib",
    "slixmpp",
    "smpplib",
    "urllib3",
}
_HTTP_STATUS = r"error=([1-5][0-9][0-9])\b"

_causes: ContextVar[list[str] | None] = ContextVar("causes", default=None)


@contextlib.contextmanager
def quietly() -> Iterator[list[str]]:
    """Drop what those libraries log in this thread, and collect the causes of their warnings."""
    for name, logger in logging.root.manager.loggerDict.copy().items():
        if isinstance(logger, logging.Logger) and name.partition(".")[0] in _LIBRARIES:
            logger.addFilter(_is_shown)
    causes: list[str] = []
    token = _causes.set(causes)
    try:
        yield causes
    finally:
        _causes.reset(token)


def _is_shown(record: logging.LogRecord) -> bool:
    causes = _causes.get()
    if causes is None:
        return True
    if record.levelno >= logging.WARNING:
        # Only an exception's class and a status are sure to hold no secret.
        status = re.search(_HTTP_STATUS, record.getMessage())
        if status:
            causes.append(f"HTTP status {status[1]}")
        elif sys.exception():
            causes.append(type(sys.exception()).__name__)
    return False
