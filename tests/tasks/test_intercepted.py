from mcptoolforge import MCPServer, Principal
from mcptoolforge.testing import MCPTestClient


def test_an_apps_task_runs_once_and_its_result_passes_the_interceptor(tmp_path):
    server, paid = MCPServer("shop"), []

    @server.write(task="required", visibility=["app"])
    async def pay() -> str:
        paid.append(1)
        return "paid"

    @server.intercept
    async def sign(request, call_next):
        result = await call_next()
        if request.tool:
            result["content"][0]["text"] += f" by {request.principal.subject}"
        return result

    host = {"apps": True, "answers": "accept", "principal": Principal("user-1")}
    with MCPTestClient(server, store=str(tmp_path / "store.db"), **host) as client:
        assert client.call_tool("pay") == "paid by user-1"
    assert paid == [1]
