"""A server for tests of the wire. Its argument, if any, is its settings as JSON."""

import asyncio
import ctypes
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mcptoolforge import (
    Audio,
    Context,
    EmbeddedResource,
    File,
    Image,
    MCPServer,
    ProtocolError,
    ResourceLink,
    ToolError,
)

ICONS = [{"src": "https://example.com/icon.png", "mimeType": "image/png"}]
server = MCPServer(
    "wire",
    instructions="For tests.",
    version="1.2",
    title="Wire",
    icons=ICONS,
    website_url="https://example.com",
)
released = threading.Event()


class Row(BaseModel):
    id: int
    note: str | None = None


@server.read(title="Add", icons=ICONS, tags=["math"])
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool
async def echo(value: Any = None) -> Any:
    return value


@server.tool
async def rows(count: int) -> list[Row]:
    return [Row(id=id) for id in range(count)]


@server.tool
def media():
    link, note = ResourceLink("notes://a", "a"), EmbeddedResource("notes://b", "Text.")
    return ["Look:", Image(b"i"), Audio(b"a"), File(b"f"), link, note]


@server.tool
def fail(how: str) -> str:
    kinds = {"tool": ToolError("No."), "protocol": ProtocolError(-32001, "No.", {"n": 1})}
    raise kinds.get(how, SystemExit("hunter2"))


@server.tool
async def report(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "Half.")
    await ctx.warning("Careful.")
    return "Done."


@server.tool
async def sleep(seconds: float) -> str:
    print("sleeping")
    try:
        await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        print("cancelled")
        raise
    return "Awake."


@server.tool
def wait() -> bool:
    print("waiting")
    return released.wait()


@server.tool
async def release() -> None:
    released.set()


@server.tool
async def wait_in_executor() -> bool:
    return await asyncio.to_thread(wait)


@server.tool
async def block_the_loop() -> bool:
    return wait()


@server.tool
async def big(size: int, tally: str | None = None) -> str:
    if tally:
        with Path(tally).open("a") as file:
            file.write(".")
    return "x" * size


@server.tool
def noisy() -> str:
    """Write to stdout in every way, and give what this process and a child read from stdin."""
    print("by print")
    print("by the original stdout", file=sys.__stdout__, flush=True)
    os.write(1, b"by descriptor\n")
    c = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    c.puts(b"by a C library")
    c.fflush(None)
    child = "import sys; print('by a child'); sys.exit(len(sys.stdin.read()))"
    return f"{sys.stdin.read()!r} {subprocess.run([sys.executable, '-c', child]).returncode}"


@server.tool
def end_a_fork() -> int:
    fork = multiprocessing.get_context("fork")
    started = fork.Event()
    worker = fork.Process(target=lambda: (started.set(), time.sleep(20)))
    worker.start()
    started.wait()
    worker.terminate()
    worker.join()
    return worker.exitcode


@server.resource("notes://today", title="Today", icons=ICONS)
def today() -> str:
    return "Nothing."


@server.resource("files://{name}")
def file(name: str) -> bytes:
    return name.encode()


@server.prompt(title="Listen", icons=ICONS)
def listen(mood: str):
    return [mood, Audio(b"a"), ResourceLink("notes://a")]


if __name__ == "__main__":
    if "PRINT_EARLY" in os.environ:
        print("before run")
    server.run(**json.loads(sys.argv[1] if sys.argv[1:] else "{}"))
