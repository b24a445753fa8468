"""The server of these tests. SERVED_OPTIONS holds its settings as JSON."""

import asyncio
import json
import os
import sys
from collections import defaultdict
from typing import Annotated

from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from mcptoolforge import Context, InsufficientScopeError, MCPServer, Principal
from mcptoolforge._transports.http import requests, streams

streams.KEEP_ALIVE = 0.2
SCOPES = {"ann": ["notes"], "bob": ["notes"], "guest": [], "root": ["admin"]}


async def verify(token):
    if token == "down":
        raise ConnectionError("the provider is away")
    if token == "broken":
        return {"sub": "ann"}
    return Principal(token, "test", SCOPES[token]) if token in SCOPES else None


def mirrored(name):
    return Field(json_schema_extra={"x-mcp-header": name})


def build(**options):
    requests.LONGEST_SILENCE = options.pop("longest_silence", requests.LONGEST_SILENCE)
    auth = verify if options.pop("auth", None) else None
    server = MCPServer("served", store="memory://", auth=auth, **options)
    states, gates = {}, defaultdict(asyncio.Event)

    @server.on_startup
    async def start():
        await asyncio.sleep(0.05)
        states["starts"] = states.get("starts", 0) + 1

    server.on_shutdown(lambda: print("The shutdown hook ran", file=sys.stderr, flush=True))

    # Routes, so that they get through to a server that is full.
    @server.custom_route("/states")
    async def show_states(request):
        return JSONResponse(states)

    @server.custom_route("/release/{key}", methods=["POST"])
    async def release(request):
        gates[request.path_params["key"]].set()
        return JSONResponse(request.path_params)

    @server.custom_route("/gone")
    def gone(request):
        raise HTTPException(410)

    @server.read
    async def add(a: int, b: int) -> int:
        return a + b

    @server.read
    async def hold(key: str, ctx: Context, loud: bool = False, seconds: float = 100) -> str:
        states[key] = "started"
        if loud:
            ctx.report_progress(1)
        try:
            await asyncio.wait([asyncio.create_task(gates[key].wait())], timeout=seconds)
        except asyncio.CancelledError:
            states[key] = "cancelled"
            raise
        if loud:
            ctx.report_progress(2)
        states[key] = "finished"
        return key

    @server.read
    async def flood(key: str, count: int, ctx: Context, stay: bool = False) -> str:
        for done in range(count):
            ctx.report_progress(done, message="x" * 50_000)
            await asyncio.sleep(0)
        return await hold(key, ctx, seconds=100 if stay else 0)

    @server.read
    async def who(ctx: Context) -> dict:
        await asyncio.sleep(0.01)
        return {"subject": ctx.principal and ctx.principal.subject, "tag": ctx.headers.get("X-TAG")}

    @server.read
    async def route(
        region: Annotated[str, mirrored("Region")] = "",
        shard: Annotated[int, mirrored("Shard")] = 0,
        dry: Annotated[bool, mirrored("Dry")] = False,
    ) -> str:
        return region

    @server.read
    async def touch(uri: str) -> None:
        server.notify_resource_updated(uri)

    @server.write(confirm="Pay {amount}?")
    async def pay(amount: int) -> str:
        return f"paid {amount}"

    @server.resource("open://{name}")
    def page(name: str) -> str:
        return name

    if auth:

        @server.read
        def open_folder(name: str):
            raise InsufficientScopeError([f"folder:{name}"])

        def refuse():
            raise ValueError("The validator ran")

        server.add_write(lambda: "", "erase_notes", scopes=["notes", "erase"], validate=refuse)
        server.add_read(lambda: "a note", "read_notes", scopes=["notes"])
        server.add_resource("notes://all", lambda: "a note", name="notes", scopes=["notes"])

        @server.prompt(scopes=["notes"], complete={"topic": lambda: ["plans"]})
        def recall(topic: str) -> str:
            return topic

    return server


server = build(**json.loads(os.environ.get("SERVED_OPTIONS", "{}")))

if __name__ == "__main__":
    server.run(sys.argv[1], port=0, path=sys.argv[2])
