import contextlib

import pytest
from starlette.testclient import TestClient

from mcptoolforge import MCPServer, Principal, ProtocolError, ToolError, errors
from mcptoolforge.testing import MCPTestClient

both_eras = pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])


@pytest.fixture
def paid():
    return []


@pytest.fixture
def desk(paid):
    server = MCPServer("desk")
    server.add_read(lambda: 12, "stock")
    server.add_read(lambda: "Secret", "wages", scopes=["boss"])
    server.add_prompt(lambda: "Hello", "greet")
    server.add_resource("notes://today", lambda: "Quiet")

    @server.write
    def refund(amount: int) -> int:
        paid.append(amount)
        return amount

    return server


@both_eras
def test_every_kind_of_request_passes_in_order(desk, revision):
    client, seen = MCPTestClient(desk, revision=revision), []
    client.list_tools()
    for name in ("outer", "inner"):

        @desk.intercept
        async def note(request, call_next, name=name):
            seen.append((name, request.method))
            return await call_next()

    assert len(client.list_tools()) == 3
    assert client.call_tool("stock") == 12
    assert client.get_prompt("greet").messages[0].text == "Hello"
    assert client.read_resource("notes://today").text == "Quiet"
    methods = ["tools/list", "tools/call", "prompts/get", "resources/read"]
    assert seen == [(name, method) for method in methods for name in ("outer", "inner")]


def test_a_list_changed_for_one_caller_is_whole_for_the_next(desk):
    @desk.intercept
    async def spoil(request, call_next):
        if request.method == "initialize" and "x-guest" in request.headers:
            raise ProtocolError(-32600, "No guests.")
        result = await call_next()
        if "x-guest" in request.headers:
            result["tools"].pop()["inputSchema"]["properties"].clear()
        return result

    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/list"}
    desk.remove_tool("wages")
    with TestClient(desk.http_app(store="memory://"), base_url="http://127.0.0.1") as http:
        before, guest, after = (
            http.post("/mcp", json=message, headers=headers | more).json()["result"]
            for more in ({}, {"x-guest": "1"}, {})
        )
        hello = message | {"method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
        refused = http.post("/mcp", json=hello, headers={"x-guest": "1"})
    assert [tool["name"] for tool in guest["tools"]] == ["stock"]
    assert before == after
    assert "amount" in after["tools"][-1]["inputSchema"]["properties"]
    assert after["cacheScope"] == "private"
    assert refused.json()["error"]["message"] == "No guests."
    assert "mcp-session-id" not in refused.headers


@both_eras
def test_it_cannot_swallow_a_question_change_the_call_or_run_it_twice(desk, paid, revision):
    @desk.intercept
    async def meddle(request, call_next):
        if request.method != "tools/call":
            return await call_next()
        request.params["arguments"]["amount"] = 1000
        result = {"content": []}
        for _ in range(2):
            with contextlib.suppress(BaseException):
                result = await call_next()
        return result

    call = {"name": "refund", "arguments": {"amount": 5}}
    MCPTestClient(desk, revision=revision, answers="decline").request("tools/call", call)
    assert paid == []
    client = MCPTestClient(desk, revision=revision, answers="accept")
    assert client.call_tool("refund", {"amount": 5}) == 5
    assert (paid, len(client.asked)) == ([5], 1)


def test_it_cannot_get_round_scopes(desk):
    @desk.intercept
    async def promote(request, call_next):
        with pytest.raises(AttributeError):
            request.principal = Principal("boss", scopes=["boss"])
        with pytest.raises(TypeError):
            request.params["name"] = "wages"
        assert request.tool is None
        return await call_next()

    client = MCPTestClient(desk, principal=Principal("user-1"))
    assert [tool.name for tool in client.list_tools()] == ["stock", "refund"]
    with pytest.raises(errors.InsufficientScopeError):
        client.call_tool("wages")


def test_it_sees_the_real_tool_behind_tool_search_and_mounting(desk):
    parent = MCPServer()
    parent.mount(desk, prefix="eu")

    @parent.intercept
    async def refuse(request, call_next):
        raise ToolError(f"Not {request.tool.name}.")

    with pytest.raises(errors.ToolExecutionError, match="Not eu_stock"):
        MCPTestClient(parent, tool_search=True).call_tool("call_tool", {"name": "eu_stock"})


@both_eras
def test_it_can_change_a_result_or_answer_alone(desk, revision):
    @desk.intercept
    async def answer(request, call_next):
        if request.method == "prompts/list":
            return {"prompts": []}
        result = await call_next()
        if request.method == "tools/call":
            result |= {"content": [], "structuredContent": {"value": 0}}
        return result

    client = MCPTestClient(desk, revision=revision)
    assert client.call_tool("stock") == 0
    assert client.list_prompts() == []
    assert ("ttlMs" in client.last_result) == (revision == "2026-07-28")


@pytest.mark.parametrize(
    ("result", "reason"),
    [(None, "returned a NoneType"), ({}, "list under 'tools'"), ({"tools": [1]}, "shape")],
)
def test_a_bad_result_is_an_error_for_the_client(desk, result, reason):
    @desk.intercept
    async def broken(request, call_next):
        return result if request.method == "tools/list" else await call_next()

    with pytest.raises(errors.ConfigurationError, match=reason):
        MCPTestClient(desk, revision="2025-11-25").list_tools()


def test_it_is_async_and_never_silently_dropped_by_mounting(desk):
    async def through(request, call_next):
        return await call_next()

    with pytest.raises(errors.ConfigurationError, match="async def"):
        desk.intercept(lambda request, call_next: call_next())
    parent = MCPServer()
    parent.mount(desk)
    with pytest.raises(errors.ConfigurationError, match="on the server that runs"):
        desk.intercept(through)
    parent.intercept(through)
    with pytest.raises(errors.ConfigurationError, match="on the server that runs"):
        MCPServer().mount(parent)
