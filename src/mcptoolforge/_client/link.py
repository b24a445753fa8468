"""What carries a session's messages: a child's pipes, or HTTP."""

from collections.abc import Mapping
from typing import Protocol

from mcptoolforge._client.errors import ClientError
from mcptoolforge._protocol.jsonrpc import JSON, RequestId
from mcptoolforge._protocol.revisions import Revision

LARGEST_MESSAGE = 16 * 2**20


class Receiver(Protocol):
    """The session, as its link sees it."""

    def receive(self, data: bytes, origin: RequestId | None = None) -> None:
        """`origin` is the request on whose stream the message came, if the link can tell."""

    def awaits(self, request_id: RequestId) -> bool:
        """Whether the reply to this request is still due."""

    def fail(self, request_id: RequestId, error: ClientError) -> None:
        """No reply to this request will come."""

    def retire(self, error: ClientError) -> None:
        """No new request can be sent. Requests in flight may still be answered."""

    def lose(self, reason: str) -> None:
        """The connection is gone, so no more messages will come."""


class Link:
    async def open(self, receiver: Receiver) -> None:
        raise NotImplementedError

    def send(self, message: JSON, headers: Mapping[str, str] | None = None) -> None:
        """Send a message.

        A failure is raised as `NotSentError`, or reported to the receiver later.
        """
        raise NotImplementedError

    def agree(self, revision: Revision) -> None:
        """The revision is now known."""

    def cancel(self, request_id: RequestId) -> None:
        params = {"requestId": request_id}
        self.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})

    async def close(self) -> None:
        raise NotImplementedError
