"""Code as it is written for the official SDK or FastMCP, with only the imports changed."""

from contextlib import asynccontextmanager
from typing import Annotated

import fastapi
import pytest
from mcp import types
from mcp.server import mcpserver as official
from mcp.server.mcpserver.prompts.base import AssistantMessage, UserMessage

from mcptoolforge import Context, MCPServer, Message, ToolRegistrationError
from mcptoolforge.testing import MCPTestClient

TEXT = types.TextResourceContents(uri="x://a", text="words", mime_type="text/markdown")


def test_a_server_in_their_style(revision):
    @asynccontextmanager
    async def open_shed(server):
        yield {"rakes": 2}

    mcp = MCPServer(name="Shed", instructions="Lend tools.", lifespan=open_shed)

    @mcp.resource(uri="shed://rules")
    def rules() -> str:
        return "Bring it back."

    @mcp.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    async def count(ctx: Context[dict]) -> str:
        await ctx.report_progress(progress=1, total=1)
        await ctx.info("Counting")
        [part] = await ctx.read_resource("shed://rules")
        same = (await ctx.read_resource("shed://rules")).contents[0]
        assert part.content == same.content
        return f"{ctx.request_context.lifespan_context['rakes']}. {part.content}"

    @mcp.prompt()
    def borrow(what: str):
        return [UserMessage(f"May I have the {what}?"), AssistantMessage("Yes.")]

    with MCPTestClient(mcp, revision=revision) as client:
        assert client.call_tool("count") == "2. Bring it back."
        assert client.list_tools()[0].annotations == {"readOnlyHint": True}
        assert client.get_prompt("borrow", {"what": "rake"}).messages == [
            Message("May I have the rake?"),
            Message("Yes.", "assistant"),
        ]


@pytest.mark.parametrize(
    "block",
    [
        types.TextContent(text="a"),
        types.ImageContent(data="/w==", mime_type="image/gif"),
        types.AudioContent(data="/w==", mime_type="audio/wav"),
        types.ResourceLink(uri="x://a", name="a"),
        types.EmbeddedResource(resource=TEXT),
    ],
    ids=lambda block: block.type,
)
def test_content_objects_are_taken_by_their_shape(server, client, block):
    wire = block.model_dump(mode="json", by_alias=True, exclude_none=True)
    message = types.PromptMessage(role="assistant", content=block)
    results = [block, [block], types.CallToolResult(content=[block])]
    prompts = [message, [message], types.GetPromptResult(messages=[message])]
    server.add_tool(lambda: results.pop(), "give")
    server.add_prompt(lambda: prompts.pop(), "give")
    for _ in range(3):
        assert client.request("tools/call", {"name": "give"})["content"] == [wire]
        messages = client.request("prompts/get", {"name": "give"})["messages"]
        assert messages == [{"role": "assistant", "content": wire}]


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (TEXT, "words"),
        (types.EmbeddedResource(resource=TEXT), "words"),
        (types.BlobResourceContents(uri="x://a", blob="/w==", mime_type="text/markdown"), b"\xff"),
    ],
)
def test_a_resource_may_return_their_contents(server, client, value, content):
    server.add_resource("x://a", lambda: value)
    read = client.read_resource("x://a")
    assert (read.content, read.mime_type) == (content, "text/markdown")


def test_tags_meta_and_annotations_reach_the_client(server, client):
    labels = {"tags": {"b", "a"}, "meta": {"team": "yard"}}

    @server.prompt(**labels)
    @server.resource("x://a", annotations=types.Annotations(priority=0.5), **labels)
    def it(): ...

    [prompt], [resource] = client.list_prompts(), client.list_resources()
    assert prompt.meta == resource.meta == {"team": "yard", "tags": ["a", "b"]}
    assert resource.annotations == {"priority": 0.5}


def current_user():
    return "clerk"


@pytest.mark.parametrize("make", [fastapi.Depends, official.Resolve])
def test_what_another_framework_would_inject_never_becomes_an_argument(server, make):
    def whoami(user: Annotated[str, make(current_user)]): ...

    with pytest.raises(ToolRegistrationError, match="'user' is supplied by another framework"):
        server.add_tool(whoami)


def test_fastmcps_helpers(server, client):
    pytest.importorskip("fastmcp")
    from fastmcp.dependencies import CurrentContext, Depends
    from fastmcp.prompts import Message as TheirMessage
    from fastmcp.prompts import PromptResult

    their_context, their_user = CurrentContext(), Depends(current_user)

    @server.prompt
    def greet(ctx: Context = their_context):
        return PromptResult([TheirMessage(ctx.client_info["name"], role="assistant")])

    assert client.get_prompt("greet").messages == [Message("mcptoolforge", "assistant")]
    with pytest.raises(ToolRegistrationError, match="another framework"):
        server.add_tool(lambda user=their_user: user, "whoami")
