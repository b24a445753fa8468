"""Objects from both versions of the official SDK's `mcp.types`."""

import importlib
from typing import Any, Literal

import pytest
from pydantic import BaseModel
from support import sdk1

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient

TEXT = {"type": "text", "text": "Hello", "annotations": {"audience": ["user"]}, "_meta": {"a": 1}}
BLOCKS = {
    "TextContent": TEXT,
    "ImageContent": {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    "AudioContent": {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
    "ResourceLink": {"type": "resource_link", "uri": "notes://a", "name": "a"},
    "EmbeddedResource": {
        "type": "resource",
        "resource": {"uri": "notes://a", "mimeType": "text/plain", "text": "Hello"},
    },
}


@pytest.fixture(params=["version 1", "version 2"])
def types(request):
    if request.param == "version 1":
        return sdk1.load_types()
    return importlib.import_module("mcp.types")


@pytest.mark.parametrize("name", BLOCKS)
def test_content_is_sent_as_content(types, giving, name):
    kind = getattr(types, name)
    block = kind.model_validate(BLOCKS[name])
    for declared, value in [(kind, block), (Any, block), (list[types.ContentBlock], [block])]:
        served = giving(declared, value)
        result = served.call()
        assert result["content"] == [BLOCKS[name]]
        assert served.tool.output_schema is None and "structuredContent" not in result


def test_a_failure_stays_a_failure(types, giving):
    failed = types.CallToolResult.model_validate({"content": [TEXT], "isError": True})
    assert giving(types.CallToolResult, failed).error() == "Hello"
    assert giving(Any, failed).error() == "Hello"
    assert giving(dict[str, int], failed).error() == "Hello"


def test_a_whole_result_keeps_its_parts(types, giving):
    wire = {"content": [TEXT], "structuredContent": {"n": None}, "_meta": {"b": 2}}
    result = giving(types.CallToolResult, types.CallToolResult.model_validate(wire)).call()
    assert (result["content"], result["structuredContent"]) == ([TEXT], {"n": None})
    assert result["_meta"]["b"] == 2 and not result.get("isError")


def test_annotations_and_icons(types):
    icon = {"src": "https://example.org/a.png", "mimeType": "image/png", "sizes": ["48x48"]}
    icons = [types.Icon.model_validate(icon)]
    hints = types.ToolAnnotations.model_validate({"readOnlyHint": True})
    server = MCPServer(icons=icons)
    server.add_tool(lambda: 1, "one", annotations=hints, icons=icons)
    server.add_resource("notes://a", lambda: "", annotations=types.Annotations(priority=0.5))
    client = MCPTestClient(server)
    [tool] = client.request("tools/list")["tools"]
    assert (tool["annotations"], tool["icons"]) == ({"readOnlyHint": True}, [icon])
    assert client.request("resources/list")["resources"][0]["annotations"] == {"priority": 0.5}


def test_prompt_messages(types):
    wire = [{"role": "assistant", "content": block} for block in BLOCKS.values()]
    messages = [types.PromptMessage.model_validate(message) for message in wire]
    server = MCPServer()
    server.add_prompt(lambda: messages, "listed")
    server.add_prompt(lambda: types.GetPromptResult(messages=messages), "whole")
    for name in ("listed", "whole"):
        assert MCPTestClient(server).request("prompts/get", {"name": name})["messages"] == wire


def test_the_image_of_the_sdk(giving):
    from mcp.server.mcpserver import Image

    result = giving(Image, Image(data=b"\0\0\0", format="png")).call()
    assert result["content"] == [BLOCKS["ImageContent"]]


def test_a_model_that_only_looks_alike_is_data(giving):
    class Reply(BaseModel):
        type: Literal["text"]
        text: str
        content: str
        isError: bool

    fields = {"type": "text", "text": "a", "content": "b", "isError": True}
    result = giving(Reply, Reply(**fields)).call()
    assert result["structuredContent"] == fields and not result.get("isError")
