"""What can go wrong with a request, sorted by what is known of its effect."""

from typing import Any

from mcptoolforge.errors import MCPToolForgeError


class ClientError(MCPToolForgeError):
    """Its text is a clause about the server, such as "it exited with code 1"."""


class NotSentError(ClientError):
    """The server did not get the request, or turned it away unread."""


class CommandNotFoundError(NotSentError):
    """The server's program does not exist."""


class StatusError(NotSentError):
    """An HTTP status below 500 came in place of a reply."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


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


def remote_error(error: Any) -> ClientError:
    match error:
        case {"code": int(code), "message": str(message)}:
            return RemoteError(code, message, error.get("data"))
    return BadReplyError("its error has no code or no message")
