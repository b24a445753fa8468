"""`Context`, with the members that code for the other frameworks reads."""

from typing import Any, Generic

from typing_extensions import TypeVar

from mcptoolforge._calls import context
from mcptoolforge._calls.context import Sent
from mcptoolforge._calls.functions import Depends
from mcptoolforge._protocol.revisions import LOG_LEVELS

SessionT = TypeVar("SessionT", default=Any)
LifespanT = TypeVar("LifespanT", default=Any)
RequestT = TypeVar("RequestT", default=Any)


class Context(context.Context[Any], Generic[SessionT, LifespanT, RequestT]):
    """A `Context` with the members that code for FastMCP or the official SDK reads.

    It takes up to three type arguments, whose meaning differs between the frameworks.
    """

    @staticmethod
    def _of_the_same_call(plain: context.Context[Any]) -> "Context[Any, Any, Any]":
        return Context(plain._invocation)

    __mcptoolforge_supplier__ = Depends(_of_the_same_call)

    @property
    def request_id(self) -> str:
        """The request's id as a string, as the other frameworks give it."""
        return str(super().request_id)

    @property
    def client_id(self) -> str | None:
        """The `client_id` in the request's `_meta`. The client chooses it, so do not trust it."""
        return self.meta.get("client_id")

    @property
    def fastmcp(self) -> Any:
        """The server that declared the function."""
        return self._owner.server

    mcp_server = fastmcp

    @property
    def session(self) -> "SDKSession":
        """The part of the official SDK's session that sends logs and change notices."""
        return SDKSession(self)

    def log(
        self,
        *arguments: Any,
        level: str | None = None,
        message: Any = None,
        data: Any = None,
        logger_name: str | None = None,
        extra: Any = None,
    ) -> Sent:
        """Send the client a log message. The level and the message may come in either order."""
        message = data if message is None else message
        match arguments:
            case (first, second) if first in LOG_LEVELS:
                level, message = first, second
            case (first, second):
                message, level = first, second
            case (first,) if message is None:
                message = first
            case (first,):
                level = first
        return super().log(level or "info", message, logger_name=logger_name, extra=extra)

    async def notify_resource_updated(self, uri: Any) -> None:
        """Tell the clients that subscribed to `uri` that it has changed."""
        self.fastmcp.notify_resource_updated(uri)


class SDKSession:
    """The part of the SDK's session that tools use to tell a client something."""

    def __init__(self, ctx: Context[Any, Any, Any]) -> None:
        self._ctx = ctx

    async def send_log_message(self, level: str, data: Any, logger: str | None = None) -> None:
        self._ctx.log(level=level, data=data, logger_name=logger)

    async def send_resource_updated(self, uri: Any) -> None:
        await self._ctx.notify_resource_updated(uri)

    async def send_tool_list_changed(self) -> None:
        """Does nothing, since clients are already told whenever an entry is added or removed."""

    send_prompt_list_changed = send_resource_list_changed = send_tool_list_changed
