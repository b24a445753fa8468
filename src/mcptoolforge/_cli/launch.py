"""Start a server as a host would, and list its tools."""

import asyncio
import contextlib
import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.revisions import NEWEST_HANDSHAKE
from mcptoolforge._version import __version__
from mcptoolforge.errors import MCPToolForgeError

_SECONDS_TO_ANSWER = 60
_SECONDS_TO_EXIT = 10
_LONGEST_REPLY = 2**28
_STDERR_LINES = 20


class LaunchError(MCPToolForgeError):
    """The server did not start, or did not list its tools."""


class Launch(NamedTuple):
    name: str
    instructions: str
    tools: list[JSON]
    # From the spawn to the answer to `initialize`.
    seconds: float


def launch(command: Sequence[str], env: Mapping[str, str] | None, folder: str | None) -> Launch:
    """`None` stands for this process's environment, or its folder."""
    with tempfile.TemporaryFile() as stderr:
        try:
            return asyncio.run(_visit(command, env, folder, stderr))
        except LaunchError as error:
            stderr.seek(0)
            said = stderr.read().decode(errors="replace").splitlines()[-_STDERR_LINES:]
            raise LaunchError("\n".join([str(error), *(f"  | {line}" for line in said)])) from None


async def _visit(
    command: Sequence[str], env: Mapping[str, str] | None, folder: str | None, stderr: IO[bytes]
) -> Launch:
    started, pipe = time.perf_counter(), asyncio.subprocess.PIPE
    try:
        server = await asyncio.create_subprocess_exec(
            *command,
            env=env,
            cwd=folder,
            stdin=pipe,
            stdout=pipe,
            stderr=stderr,
            limit=_LONGEST_REPLY,
        )
    except OSError as error:
        raise LaunchError(f"The server could not be started: {error}") from None
    assert server.stdin and server.stdout
    try:
        async with asyncio.timeout(_SECONDS_TO_ANSWER):
            return await _converse(server.stdin, server.stdout, started)
    except TimeoutError:
        raise LaunchError(f"The server did not list its tools in {_SECONDS_TO_ANSWER} s.") from None
    finally:
        server.stdin.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(server.wait(), _SECONDS_TO_EXIT)
        if server.returncode is None:
            server.kill()
            # Bounded, since a child of the server can keep its pipes open.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(server.wait(), _SECONDS_TO_EXIT)


async def _converse(
    stdin: asyncio.StreamWriter, stdout: asyncio.StreamReader, started: float
) -> Launch:
    def send(**message: object) -> None:
        stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def ask(request_id: int, method: str, params: JSON) -> JSON:
        send(id=request_id, method=method, params=params)
        async for line in stdout:
            try:
                reply = dict(json.loads(line))
            except (ValueError, TypeError):
                raise LaunchError(
                    f"The server's stdout is not the protocol: {line[:200]!r}"
                ) from None
            if reply.get("id") == request_id and "method" not in reply:
                if "error" in reply:
                    raise LaunchError(f"The server refused {method}: {reply['error']['message']}")
                return dict(reply["result"])
        raise LaunchError("The server ended before it listed its tools.")

    client = {"name": "mcptoolforge", "version": __version__}
    hello = {"protocolVersion": NEWEST_HANDSHAKE.version, "capabilities": {}, "clientInfo": client}
    greeting = await ask(0, "initialize", hello)
    seconds = time.perf_counter() - started
    send(method="notifications/initialized")
    page = await ask(1, "tools/list", {})
    tools = list(page["tools"])
    while cursor := page.get("nextCursor"):
        page = await ask(1 + len(tools), "tools/list", {"cursor": cursor})
        tools += page["tools"]
    return Launch(greeting["serverInfo"]["name"], greeting.get("instructions", ""), tools, seconds)
