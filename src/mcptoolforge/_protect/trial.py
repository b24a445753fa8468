"""Start a server as a host would, and list its tools."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mcptoolforge._client.conversation import whole_list
from mcptoolforge._client.errors import ClientError, LostError, NotSentError, RemoteError
from mcptoolforge._client.session import ClientSession, NoListener
from mcptoolforge._client.stdio import Command, StdioLink
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.revisions import NEWEST_HANDSHAKE
from mcptoolforge._secrets.masking import Masker
from mcptoolforge.errors import MCPToolForgeError

_SECONDS_TO_ANSWER = 60
_SECONDS_TO_EXIT = 10
_LONGEST_REPLY = 2**28
_STDERR_LINES = 20


class LaunchError(MCPToolForgeError):
    """The server did not start, or did not list its tools."""


class StartedServer(NamedTuple):
    name: str
    instructions: str
    tools: list[JSON]
    # The time from the start of the process to its answer to `initialize`.
    seconds: float


def launch(
    command: Sequence[str], env: Mapping[str, str] | None, folder: str | None
) -> StartedServer:
    """Start the server and list its tools. If `env` or `folder` is None, ours is inherited."""
    return asyncio.run(_visit(Command(command, env, folder)))


async def _visit(command: Command) -> StartedServer:
    strays: list[bytes] = []

    def refuse_stray(line: bytes) -> None:
        strays[:] = strays or [line[:200]]
        session.lose("its stdout is not the protocol")

    link = StdioLink(
        command, on_stray=refuse_stray, limit=_LONGEST_REPLY, seconds_to_exit=_SECONDS_TO_EXIT
    )
    session = ClientSession(link, NoListener(), {})
    try:
        async with asyncio.timeout(_SECONDS_TO_ANSWER):
            return await _converse(session)
    except TimeoutError:
        problem = f"The server did not list its tools in {_SECONDS_TO_ANSWER} s."
    except RemoteError as error:
        problem = f"The server refused to list its tools: {error.message}"
    except ClientError as error:
        problem = f"The server ended before it listed its tools: {error}."
        if strays:
            problem = f"The server's stdout is not the protocol: {strays[0]!r}"
        elif isinstance(error, NotSentError) and not isinstance(session.failure, LostError):
            problem = f"The server could not be started: {error}."
    finally:
        await session.close()
    said = Masker().output(link.last_output.decode(errors="replace")).splitlines()[-_STDERR_LINES:]
    raise LaunchError("\n".join([problem, *(f"  | {line}" for line in said)]))


async def _converse(session: ClientSession) -> StartedServer:
    started = time.perf_counter()
    await session.open(NEWEST_HANDSHAKE)
    seconds = time.perf_counter() - started
    tools = await whole_list(session.request, "tools")
    greeting = session.greeting
    return StartedServer(
        str(greeting.info.get("name")), greeting.instructions or "", tools, seconds
    )
