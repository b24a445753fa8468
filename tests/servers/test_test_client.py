import asyncio
import datetime

import pytest
from pydantic import BaseModel
from support import spec

from mcptoolforge import (
    ConfigurationError,
    Context,
    MCPServer,
    MCPToolForgeError,
    PromptExecutionError,
    ProtocolError,
    ResourceExecutionError,
    ToolError,
    ToolExecutionError,
    ToolNotFoundError,
    ToolValidationError,
)
from mcptoolforge.testing import MCPTestClient


class Order(BaseModel):
    due: datetime.date


def add(a: int, b: int) -> int:
    return a + b


@spec.each_revision
def test_it_gives_the_value_and_shows_the_wire_of_its_revision(server, client, revision):
    server.add_tool(add)
    assert client.call_tool("add", {"a": 10, "b": 20}) == 30
    assert client.last_result["content"] == [{"type": "text", "text": "30"}]
    assert ("structuredContent" in client.last_result) == (revision >= "2025-06-18")
    assert ("resultType" in client.last_result) == (revision == spec.STATELESS)


def test_an_unknown_revision_is_refused(server):
    with pytest.raises(ConfigurationError, match="2025-06-18"):
        MCPTestClient(server, revision="latest")


def test_arguments_go_through_json_and_the_value_is_the_functions_own(server, client):
    order, seen = Order(due="2024-01-02"), []

    @server.tool
    def keep(typed: Order, untyped) -> Order:
        seen.extend([typed, untyped])
        return order

    assert client.call_tool("keep", {"typed": order, "untyped": (order,)}) is order
    assert seen == [order, [{"due": "2024-01-02"}]]
    assert seen[0] is not order


def test_output_is_checked(server, client):
    @server.tool
    def wrong() -> int:
        return "three"

    with pytest.raises(ToolExecutionError, match="cannot be sent"):
        client.call_tool("wrong")


def test_unknown_tools_and_bad_arguments(server, client):
    server.add_tool(add)
    with pytest.raises(ToolNotFoundError, match="Did you mean 'add'"):
        client.call_tool("ad")
    with pytest.raises(ToolValidationError, match="'b'"):
        client.call_tool("add", {"a": 1})
    assert client.last_result["isError"]
    assert client.request("tools/call", {"name": "add"})["isError"]
    with pytest.raises(ProtocolError) as caught:
        client.request("no/such")
    assert caught.value.code == -32601


@pytest.mark.parametrize("error", [KeyError("gone"), ToolError("gone"), SystemExit("gone")])
def test_a_failure_has_its_cause(server, client, error):
    @server.tool
    @server.prompt
    @server.resource("x://fail")
    def fail():
        raise error

    for use, name, kind in [
        (client.call_tool, "fail", ToolExecutionError),
        (client.get_prompt, "fail", PromptExecutionError),
        (client.read_resource, "x://fail", ResourceExecutionError),
    ]:
        with pytest.raises(kind, match="gone") as caught:
            use(name)
        assert isinstance(caught.value, MCPToolForgeError)
        assert caught.value.__cause__ is error


async def test_each_call_has_an_async_twin(server, client):
    @server.tool
    @server.prompt
    @server.resource("x://a")
    async def here():
        return str(id(asyncio.get_running_loop()))

    loop = await here()
    async with client:
        assert await client.call_tool_async("here") == loop
        assert (await client.read_resource_async("x://a")).text == loop
        assert (await client.get_prompt_async("here")).messages[0].content == loop
        assert await client.list_tools_async() == client.list_tools()
        assert (await client.list_resources_async())[0].uri == "x://a"
        assert (await client.list_prompts_async())[0].name == "here"


def test_lists_follow_every_page(server, revision):
    names = [f"p{n}" for n in range(5)]
    for name in names:
        server.add_prompt(add, name)
    client = MCPTestClient(server, revision=revision, page_size=2)
    assert [each.name for each in client.list_prompts()] == names


async def test_first_calls_made_together_lose_no_log(server, client):
    @server.tool
    async def note(ctx: Context):
        ctx.debug("here")

    await asyncio.gather(*(client.call_tool_async("note") for _ in range(3)))
    assert len(client.logs) == 3


def test_a_notice_is_heard_once_after_bare_use(server):
    server.add_tool(lambda: server.add_prompt(add), "grow")
    client = MCPTestClient(server, revision="2025-11-25")
    client.list_tools()
    with client:
        client.call_tool("grow")
        client.list_tools()
    assert [each["method"] for each in client.notifications] == [
        "notifications/prompts/list_changed"
    ]


def test_a_sync_call_from_an_async_tool_is_an_error_and_not_a_hang(server, client):
    inner = MCPTestClient(MCPServer("inner"))

    @server.tool
    async def nested():
        return inner.list_tools()

    server.add_tool(lambda: inner.list_tools(), "in_thread")
    assert client.call_tool("in_thread") == []
    with pytest.raises(ConfigurationError, match="_async"):
        client.call_tool("nested")


def test_with_does_not_nest(client):
    with client, pytest.raises(ConfigurationError, match="already inside"), client:
        pass
