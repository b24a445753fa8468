"""The official client against real server processes, in both eras."""

import asyncio
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters
from support import spec, stdio_server

BASIC = Path(__file__).parents[2] / "examples" / "basic_mcp_server.py"
each_era = pytest.mark.parametrize(
    ("mode", "revision"), [("auto", spec.STATELESS), ("legacy", spec.HANDSHAKES[0])]
)


def connect(mode, *args):
    parameters = StdioServerParameters(command=sys.executable, args=list(map(str, args)))
    return Client(parameters, mode=mode)


@each_era
async def test_the_example_is_listed_and_called(mode, revision):
    async with connect(mode, BASIC) as client:
        assert (client.protocol_version, client.server_info.name) == (revision, "basic")
        add, greet = (await client.list_tools()).tools
        assert (add.name, add.description, greet.name) == ("add", "Add two numbers.", "greet")
        assert add.input_schema["required"] == ["a", "b"]

        total = await client.call_tool("add", {"a": 20, "b": 22})
        assert (total.content[0].text, total.structured_content) == ("42", {"value": 42})
        hello = await client.call_tool("greet", {"name": "Zoë"})
        assert (hello.content[0].text, hello.structured_content) == ("Hello, Zoë!", None)


@each_era
async def test_errors_leave_the_server_running(mode, revision):
    async with connect(mode, stdio_server.__file__) as client:
        for name, arguments, text in [
            ("add", {"a": 1}, "Tool 'add': missing required parameter 'b'"),
            ("fail", {"how": "tool"}, "No."),
            ("fail", {"how": "exit"}, "Tool 'fail' failed with SystemExit (log reference"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and result.content[0].text.startswith(text)
        for name, arguments, code in [("nope", {}, -32602), ("fail", {"how": "protocol"}, -32001)]:
            with pytest.raises(MCPError) as refusal:
                await client.call_tool(name, arguments)
            assert refusal.value.code == code
        assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"


@each_era
async def test_rich_noisy_and_concurrent_calls(mode, revision):
    async with connect(mode, stdio_server.__file__) as client:
        assert client.instructions == "For tests."
        waited, rows, media, noisy, _ = await asyncio.gather(
            client.call_tool("wait"),
            client.call_tool("rows", {"count": 1}),
            client.call_tool("media"),
            client.call_tool("noisy"),
            client.call_tool("release"),
        )
    assert waited.structured_content == {"value": True}
    assert rows.structured_content == {"items": [{"id": 0, "note": None}]}
    kinds = ["text", "image", "audio", "resource", "resource_link", "resource"]
    assert [block.type for block in media.content] == kinds
    assert not noisy.is_error
