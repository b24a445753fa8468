import asyncio
import threading

import pytest
from support.stdio import DEADLINE, wait_until

from mcptoolforge import (
    Context,
    PromptValidationError,
    ResourceNotFoundError,
    ToolValidationError,
)
from mcptoolforge.testing import MCPTestClient


@pytest.mark.parametrize("kind", [Context, Context[dict], Context | None, "Context"])
def test_it_is_supplied_and_hidden_everywhere(server, client, revision, kind):
    @server.tool
    @server.prompt
    @server.resource("x://{a}")
    def show(ctx: kind, a: str):
        return ctx.protocol_version

    assert list(client.list_tools()[0].input_schema["properties"]) == ["a"]
    assert [each["name"] for each in client.list_prompts()[0].arguments] == ["a"]
    assert client.call_tool("show", {"a": ""}) == revision
    assert client.get_prompt("show", {"a": ""}).messages[0].content == revision
    assert client.read_resource("x://a").text == revision
    with pytest.raises(ToolValidationError, match="ctx"):
        client.call_tool("show", {"a": "", "ctx": {}})
    with pytest.raises(PromptValidationError, match="ctx"):
        client.get_prompt("show", {"a": "", "ctx": ""})


def test_it_describes_the_request_and_the_client(server, revision):
    @server.tool
    def about(ctx: Context):
        ctx.report_progress(1)
        return ctx.request_id, ctx.client_info["name"], ctx.client_capabilities, ctx.cancelled

    client = MCPTestClient(server, revision=revision, capabilities={"roots": {}})
    found = client.call_tool("about")
    assert found == (client.progress[0]["progressToken"], "mcptoolforge", {"roots": {}}, False)


def test_progress_and_logs_are_sent_while_a_plain_def_runs(server, client):
    @server.tool
    def work(ctx: Context):
        ctx.report_progress(1, 2, "half")
        ctx.info("going")
        wait_until(lambda: client.progress and client.logs)

    client.call_tool("work")
    [step] = client.progress
    assert (step["progress"], step["total"], step["message"]) == (1, 2, "half")
    assert client.logs == [{"level": "info", "data": "going"}]


def test_they_may_be_awaited_or_not(server, client):
    @server.prompt
    async def work(ctx: Context):
        await ctx.debug("a")
        ctx.info({"b": 1})
        await ctx.warning("c", logger_name="db")
        ctx.error("d")
        for step in (0, 2, 2, 1, float("nan"), 3):
            await ctx.report_progress(step)
        return ""

    client.get_prompt("work")
    assert client.logs == [
        {"level": "debug", "data": "a"},
        {"level": "info", "data": {"b": 1}},
        {"level": "warning", "data": "c", "logger": "db"},
        {"level": "error", "data": "d"},
    ]
    assert [step["progress"] for step in client.progress] == [0, 2, 3]


def test_a_tool_reads_resources(server, client):
    server.add_resource("x://{id}", lambda id: {"a": "found"}.get(id))

    @server.tool
    async def read(uri: str, ctx: Context):
        return (await ctx.read_resource(uri)).text

    assert client.call_tool("read", {"uri": "x://a"}) == "found"
    with pytest.raises(ResourceNotFoundError):
        client.call_tool("read", {"uri": "x://b"})
    assert client.last_result["isError"]


async def test_a_sync_tool_sees_that_it_was_cancelled(server, client):
    began, stopped = threading.Event(), threading.Event()

    @server.tool
    def spin(ctx: Context):
        began.set()
        wait_until(lambda: ctx.cancelled)
        stopped.set()

    call = asyncio.create_task(client.call_tool_async("spin"))
    assert await asyncio.to_thread(began.wait, DEADLINE)
    call.cancel()
    assert await asyncio.to_thread(stopped.wait, DEADLINE)
