import re

import pytest

from mcptoolforge import Context, Depends, MCPServer, ToolError
from mcptoolforge.testing import MCPTestClient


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
