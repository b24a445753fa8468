import re

import pytest
from support.stdio import wait_until

from mcptoolforge import Context, Depends, MCPServer, ToolError
from mcptoolforge.testing import MCPTestClient

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


@pytest.mark.parametrize("confirm", ["Pay?", False])
def test_an_approved_task_runs_once(tmp_path, confirm):
    server, paid = MCPServer("shop"), []

    @server.write(task="required", confirm=confirm)
    async def pay(ctx: Context) -> str:
        if not confirm:
            await ctx.confirm("Pay?")
        paid.append(1)
        return "paid"

    with MCPTestClient(server, store=str(tmp_path / "store.db")) as client:
        with pytest.raises(ToolError, match="must confirm") as waiting:
            client.call_tool("pay")
        client.approve(re.search(r"approve (\w+)", str(waiting.value))[1])
        assert client.call_tool("pay") == "paid"
        with pytest.raises(ToolError, match="must confirm"):
            client.call_tool("pay")
    assert paid == [1]


def test_a_yes_that_a_dependency_has_claimed_runs_inline():
    server = MCPServer("shop")

    async def agreed(ctx: Context) -> None:
        await ctx.confirm("Pay?")

    @server.write(task="required", confirm=False)
    async def pay(_: None = Depends(agreed)) -> str:
        return "paid"

    assert MCPTestClient(server, answers="accept").call_tool("pay") == "paid"


def test_a_task_that_was_confirmed_with_meta_runs_and_keeps_no_credential(tmp_path):
    server, seen = MCPServer("shop"), []

    @server.write(task=True)
    def pay(ctx: Context) -> str:
        seen.append(dict(ctx.meta))
        return "paid"

    meta = {"tenant": "acme", "api_key": "Zq81hunter2hunter2"}
    store = str(tmp_path / "store.db")
    with MCPTestClient(server, store=store, capabilities=TASKS) as client:
        call = {"name": "pay", "_meta": meta}
        refusal = client.request("tools/call", call)["content"][0]["text"]
        client.approve(re.search(r"approve (\w{8})", refusal)[1])
        task = {"taskId": client.request("tools/call", call)["taskId"]}
        wait_until(lambda: client.request("tasks/get", task)["status"] != "working")
        assert client.request("tasks/get", task)["result"]["content"][0]["text"] == "paid"
    [kept] = seen
    assert (kept["tenant"], "api_key" in kept) == ("acme", False)
