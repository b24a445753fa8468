"""`server.settings`, which code for the SDK's version 1 reads and assigns to."""

import logging
import os
from collections.abc import Callable
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.run import logger


class FastMCPSettings:
    """Holds the address to listen on.

    Any other setting goes on to the server, so that none is silently ignored.
    """

    host: str
    port: int
    streamable_http_path: str
    sse_path: str
    log_level: str

    def __init__(self, configure: Callable[[JSON], None]) -> None:
        vars(self).update(
            _configure=configure,
            host=os.environ.get("FASTMCP_HOST", "127.0.0.1"),
            port=os.environ.get("FASTMCP_PORT", 8000),
            streamable_http_path="/mcp",
            sse_path="/sse",
            log_level="INFO",
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in FastMCPSettings.__annotations__:
            self._configure({name: value})  # type: ignore[attr-defined]
        elif name == "log_level":
            logger.setLevel(logging.getLevelNamesMapping()[value.upper()])
        vars(self)[name] = value


def take_settings(keywords: JSON, settings: FastMCPSettings) -> JSON:
    """Move the keywords that belong to `settings` into it, and return the others."""
    for name in FastMCPSettings.__annotations__:
        if keywords.get(name) is not None:
            setattr(settings, name, keywords[name])
    return {
        name: value
        for name, value in keywords.items()
        if name not in FastMCPSettings.__annotations__
    }
