"""What can go wrong with a request, sorted by what is known of its effect."""

import re
from typing import Any

from mcptoolforge.errors import MCPToolForgeError

_GAVE_UP = "timed out|timeout|connection closed"


class ClientError(MCPToolForgeError):
    """An error whose text is a clause about the server, such as "it exited with code 1"."""


class NotSentError(ClientError):
    """The server did not get the request, or turned it away unread."""


class CommandNotFoundError(NotSentError):
    """The server's program does not exist."""


class StatusError(NotSentError):
    """An HTTP status came in place of a reply, and says that the request was turned away."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RateLimitedError(StatusError):
    """The server is up, and takes no more requests for now."""

    def __init__(self, message: str, seconds: float | None) -> None:
        super().__init__(message, 429)
        # How long the server asks us to wait, if it has said so in seconds.
        self.seconds = seconds


class LostError(ClientError):
    """The request went out, and no reply came."""


class BadReplyError(LostError):
    """The reply is too large, or is not what the protocol says."""


class RemoteError(ClientError):
    """The server answered with a JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(f"it answered: {message}")
        self.code = code
        self.message = message
        self.data = data

    @property
    def is_from_giving_up(self) -> bool:
        """True if an official SDK sends this error when it loses a request that it forwarded."""
        is_their_code = self.code in (408, -32000, -32001)
        return is_their_code and bool(re.search(_GAVE_UP, self.message, re.IGNORECASE))


def remote_error(error: Any) -> ClientError:
    match error:
        case {"code": int(code), "message": str(message)}:
            return RemoteError(code, message, error.get("data"))
    return BadReplyError("its error has no code or no message")
