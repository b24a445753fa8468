"""The official Python client and the Inspector's CLI, over HTTP."""

import json
import os
import shutil
import subprocess

import anyio
import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from support.project_cli import REPOSITORY, missing

NODE_TOOLS = REPOSITORY / ".tools/node_modules/.bin"


async def accept(context, params):
    return types.ElicitResult(action="accept", content={})


@pytest.mark.parametrize("way", ["legacy", "auto", "sse"])
async def test_the_official_client(server, sse, way, key, caplog):
    progress = []

    async def note(done, total, message):
        progress.append(done)

    target, mode = (sse_client(sse.url), "legacy") if way == "sse" else (server.url, way)
    async with Client(target, mode=mode, elicitation_callback=accept) as client:
        assert (client.protocol_version < "2026") == (mode == "legacy")
        assert "route" in [tool.name for tool in (await client.list_tools()).tools]
        routed = await client.call_tool("route", {"region": " 世界", "shard": -7, "dry": True})
        assert routed.content[0].text == " 世界"
        assert (await client.read_resource("open://a")).contents[0].text == "a"
        assert (await client.call_tool("pay", {"amount": 5})).content[0].text == "paid 5"
        held = {"key": key, "loud": True, "seconds": 0.3}
        await client.call_tool("hold", held, progress_callback=note)
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("nothing")
    assert progress == [1, 2]
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_with_a_token_and_giving_up(guarded, mode, key):
    async with httpx2.AsyncClient(headers={"Authorization": "Bearer guest"}) as http:
        transport = streamable_http_client(guarded.url, http_client=http)
        async with Client(transport, mode=mode) as client:
            assert (await client.call_tool("who")).structured_content["subject"] == "guest"
            with pytest.raises(MCPError, match="notes"):
                await client.call_tool("read_notes")
            async with anyio.create_task_group() as group:
                group.start_soon(client.call_tool, "hold", {"key": key})
                await anyio.to_thread.run_sync(guarded.wait_for, key, "started")
                group.cancel_scope.cancel()
            await anyio.to_thread.run_sync(guarded.wait_for, key, "cancelled")


@pytest.mark.parametrize(
    ("transport", "era"), [("http", "legacy"), ("http", "modern"), ("sse", "legacy")]
)
def test_the_inspector(guarded, sse, transport, era):
    if not (inspector := shutil.which("mcp-inspector", path=NODE_TOOLS)):
        missing("the Inspector is not installed: make .tools/ready")
    url = sse.url if transport == "sse" else guarded.url
    flags = "--transport", transport, "--protocol-era", era, "--header", "Authorization: Bearer ann"
    call = "--method", "tools/call", "--tool-name", "route", "--tool-arg", "region=west"
    ended = subprocess.run(
        [inspector, "--cli", url, *flags, *call],
        env=os.environ | {"PATH": f"{NODE_TOOLS}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        encoding="utf-8",
    )
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["content"][0]["text"] == "west"
