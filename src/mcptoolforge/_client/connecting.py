"""Opens a session with a server at a command or a URL, in any transport and protocol revision."""

import contextlib
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mcptoolforge._client.errors import ClientError, LostError, RemoteError, StatusError
from mcptoolforge._client.link import LARGEST_MESSAGE, Link
from mcptoolforge._client.session import ClientSession, SessionListener
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.revisions import NEWEST_HANDSHAKE, Revision
from mcptoolforge.errors import ConfigurationError

_OF_ANOTHER_TRANSPORT = (400, 404, 405)


class ServerAddress(NamedTuple):
    url: str
    headers: Mapping[str, str]
    # An `httpx2.Auth`.
    credentials: Any = None


def require_extra() -> None:
    if importlib.util.find_spec("httpx2") is None:
        raise ConfigurationError(
            "A server at a URL needs the extra 'gateway'. Install the package again with it."
        )


def require_sdk() -> None:
    """The official SDK makes the OAuth requests for people's accounts."""
    if not all(map(importlib.util.find_spec, ("httpx2", "mcp"))):
        raise ConfigurationError(
            "People's own accounts need the extra 'gateway'. Install the package again with it."
        )


async def opened(
    link: Link, listener: SessionListener, capabilities: JSON, revision: Revision | None = None
) -> ClientSession:
    session = ClientSession(link, listener, capabilities)
    try:
        await session.open(revision)
    except BaseException:
        await session.close()
        raise
    return session


async def over_stdio(
    new_link: Callable[[], Link],
    listener: SessionListener,
    capabilities: JSON,
    *,
    needed_handshake: bool = False,
) -> ClientSession:
    """Open a session with a child process.

    If the server needed a handshake last time, it is not sent `server/discover`, because some
    servers log that request as an error.
    """
    if needed_handshake:
        with contextlib.suppress(RemoteError):
            return await opened(new_link(), listener, capabilities, NEWEST_HANDSHAKE)
    try:
        return await opened(new_link(), listener, capabilities)
    except LostError:
        # Some older servers exit when their first request is not a handshake.
        return await opened(new_link(), listener, capabilities, NEWEST_HANDSHAKE)


async def over_http(
    address: ServerAddress,
    listener: SessionListener,
    capabilities: JSON,
    auth: Any = None,
    limit: int = LARGEST_MESSAGE,
    *,
    needed_handshake: bool = False,
) -> ClientSession:
    from mcptoolforge._client.http import SseLink, StreamableLink

    settings = address.url, address.headers, auth, limit
    if needed_handshake:
        try:
            return await opened(StreamableLink(*settings), listener, capabilities, NEWEST_HANDSHAKE)
        except (RemoteError, StatusError) as error:
            if isinstance(error, StatusError) and error.status not in _OF_ANOTHER_TRANSPORT:
                raise
    try:
        return await opened(StreamableLink(*settings), listener, capabilities)
    except StatusError as error:
        if error.status not in _OF_ANOTHER_TRANSPORT:
            raise
        try:
            return await opened(SseLink(*settings), listener, capabilities, NEWEST_HANDSHAKE)
        except ClientError:
            raise error from None
