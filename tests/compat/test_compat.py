"""`mcptoolforge.compat`: code for FastMCP or the official SDK, with only its imports changed."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import threading
from typing import Dict, Optional  # noqa: UP035

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.server import mcpserver as official
from mcp.server.caching import CacheHint
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.resources import TextResource
from mcp.server.mcpserver.tools import Tool
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Mount
from starlette.testclient import TestClient
from support.ports import free_port
from support.stdio import wait_until

from mcptoolforge import ConfigurationError, ToolAlreadyRegisteredError
from mcptoolforge.compat import Context, FastMCP, Image, MCPServer, SDKFastMCP
from mcptoolforge.testing import MCPTestClient

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t"}}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
ACCEPT = {"Accept": "application/json, text/event-stream"}


def returning(kind, value):
    def it():
        if isinstance(value, Exception):
            raise value
        return value

    it.__annotations__ = {} if kind is ... else {"return": kind}
    return it


def result_of(fn, kind=FastMCP, **keywords):
    server = kind("s", **keywords)
    server.add_tool(fn)
    return MCPTestClient(server).request("tools/call", {"name": "it"})


def test_their_keywords_are_taken():
    hints = {"tools/list": CacheHint(ttl_ms=1000)}
    keywords = {"dependencies": ["a"], "cache_hints": hints, "subscriptions": False}
    first = FastMCP[dict]("a", "Use it.", description="A.", stateless_http=True, **keywords)
    second = MCPServer("b", "Title", "B.", "Use it.", auth=None, middleware=[], version="")
    for server in (first, second):
        assert MCPTestClient(server).request("server/discover")["instructions"] == "Use it."
    assert (first.description, second.description) == ("A.", "B.")
    with pytest.raises(ConfigurationError, match="no setting 'prot'"):
        FastMCP(prot=1)


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda: FastMCP(auth=object()), "mcptoolforge.auth"),
        (lambda: MCPServer(token_verifier=object()), "mcptoolforge.auth"),
        (lambda: setattr(FastMCP(), "auth", object()), "mcptoolforge.auth"),
        (lambda: FastMCP(middleware=[object()]), "@server.middleware"),
        (lambda: FastMCP(exclude_tags={"admin"}), "tags="),
        (lambda: setattr(FastMCP().settings, "transport_security", object()), "allowed_hosts"),
        (lambda: FastMCP().run("http", uvicorn_config={"ssl_keyfile": "k"}), "uvicorn"),
        (lambda: FastMCP().tool(print, exclude_args=["user"]), "Depends"),
        (lambda: FastMCP().tool(print, auth=lambda ctx: False), "scopes="),
    ],
)
def test_what_guards_a_server_there_is_never_ignored(attempt, remedy):
    with pytest.raises(ConfigurationError, match=remedy):
        attempt()


def test_auth_from_the_environment_is_not_ignored(monkeypatch):
    monkeypatch.setenv("FASTMCP_SERVER_AUTH", "some.Provider")
    with pytest.raises(ConfigurationError, match="FASTMCP_SERVER_AUTH"):
        FastMCP().http_app()


def test_checks_in_an_overridden_app_are_not_skipped():
    class Guarded(FastMCP):
        def http_app(self, **keywords):
            raise AssertionError

    with pytest.raises(ConfigurationError, match="overrides http_app"):
        Guarded().run("http")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, 3),
        (str, "a"),
        (list[int], [1, 2]),
        (list[str], []),
        (list, ["a", ["b", None]]),
        (Dict, {"a": 1}),  # noqa: UP006
        (Dict[str, int], {"a": 1}),  # noqa: UP006
        (list[int] | None, None),
        (dict[str, int], {"a": 1}),
        (None, None),
        (..., "a"),
        (..., 3),
    ],
)
async def test_results_have_the_shape_that_the_sdk_gives(kind, value):
    theirs = official.MCPServer("s")
    theirs.add_tool(returning(kind, value))
    expected = await theirs.call_tool("it", {})
    result = result_of(returning(kind, value), MCPServer)
    assert result.get("structuredContent") == expected.structured_content
    texts = [block["text"] for block in result["content"]]
    assert texts == ["".join(block.text.split()) for block in expected.content]


def test_version_1_of_the_sdk_wraps_a_bare_dict():
    result = result_of(returning(Dict, {"a": 1}), SDKFastMCP)  # noqa: UP006
    assert result["structuredContent"] == {"result": {"a": 1}}


def test_fastmcp_sends_a_list_whole():
    result = result_of(returning(list[int], [1, 2]))
    assert result["content"] == [{"type": "text", "text": "[1,2]"}]
    assert result["structuredContent"] == {"result": [1, 2]}


async def test_version_1_of_the_sdk_runs_sync_tools_on_the_main_thread():
    server = SDKFastMCP("s")
    server.tool(lambda: threading.get_ident(), name="where")
    assert await MCPTestClient(server).call_tool_async("where") == threading.get_ident()


@pytest.mark.parametrize("kind", [dict, Dict, list, socket.socket])  # noqa: UP006
def test_a_type_that_says_little_is_not_enforced(kind):
    result = result_of(returning(kind, "Error: no such city"))
    assert result["content"][0]["text"] == "Error: no such city" and not result.get("isError")


def test_errors_and_size_follow_their_defaults():
    def text(value, *kind, **keywords):
        return result_of(returning(str, value), *kind, **keywords)["content"][0]["text"]

    assert len(text("a" * 2_000_000)) == 2_000_000
    assert "disk full" in text(OSError("disk full"))
    assert "disk full" not in text(OSError("disk full"), mask_error_details=True)
    assert "disk full" not in text(OSError("disk full"), MCPServer)
    assert text(ToolError("No such city."), MCPServer) == "No such city."


async def test_registering_and_listing():
    child = FastMCP("child", tools=[Tool.from_function(lambda: 1, name="a.b", description="AB")])
    child.tool(name="off", enabled=False)(lambda: 2)
    child.resource("greetings/{name}")(lambda name: f"Hello, {name}")
    child.add_resource(TextResource(uri="notes://a", name="a", text="A"))
    server = FastMCP("parent")
    server.mount(child, namespace="x")
    await server.import_server(FastMCP(tools=[returning(int, 1)]), "y")

    tools = await server.list_tools()
    assert [tool.name for tool in tools] == [tool.name for tool in server.list_tools()]
    assert list(await server.get_tools()) == ["x_a.b", "y_it"]
    assert tools[0].inputSchema == tools[0].input_schema == {"type": "object", "properties": {}}
    async with MCPTestClient(server) as client:
        assert await client.call_tool_async("x_a.b") == 1
        greeting = await client.read_resource_async("greetings/Ann")
        assert (greeting.text, greeting.mime_type) == ("Hello, Ann", "text/plain")
        assert (await client.read_resource_async("notes://a")).text == "A"


def test_a_name_used_twice():
    def kept(server):
        server.add_tool(returning(int, 1))
        server.add_tool(returning(int, 2))
        return MCPTestClient(server).call_tool("it")

    assert (kept(MCPServer()), kept(FastMCP(on_duplicate_tools="replace"))) == (1, 2)
    with pytest.raises(ToolAlreadyRegisteredError):
        kept(FastMCP())


@pytest.mark.parametrize(
    "kind",
    [Context, Context[dict], Context[object, dict], Context | None, Optional[Context]],  # noqa: UP045
)
def test_their_context(kind):
    @contextlib.asynccontextmanager
    async def lifespan(server):
        yield {"rakes": 2}

    async def count(ctx=None):
        await ctx.log("warning", "first")
        await ctx.log("second", level="error")
        await ctx.info("third")
        await ctx.session.send_log_message(level="info", data="fourth")
        assert isinstance(ctx.request_id, str) and ctx.fastmcp is child
        return ctx.request_context.lifespan_context["rakes"]

    count.__annotations__ = {"ctx": kind}
    server, child = FastMCP("shed", lifespan=lifespan), FastMCP("rakes")
    child.tool()(count)
    server.mount(child)
    with MCPTestClient(server) as client:
        assert client.list_tools()[0].input_schema["properties"] == {}
        assert client.call_tool("count") == 2
    logged = [(each["level"], each["data"]) for each in client.logs]
    assert logged == [
        ("warning", "first"),
        ("error", "second"),
        ("info", "third"),
        ("info", "fourth"),
    ]


def test_an_image_as_a_data_uri(tmp_path):
    (tmp_path / "a.svg").write_text("abc")
    assert Image(path=tmp_path / "a.svg").to_data_uri() == "data:image/svg+xml;base64,YWJj"


def test_their_apps():
    server = FastMCP("s", streamable_http_path="/rpc")
    server.custom_route("/ping", ["GET"], include_in_schema=False)(lambda _: PlainTextResponse("!"))
    inner = server.streamable_http_app()
    app = Starlette(routes=[Mount("/v1", inner)], lifespan=lambda _: server.session_manager.run())
    with TestClient(app, base_url="http://127.0.0.1") as client:
        assert '"serverInfo"' in client.post("/v1/rpc", json=INITIALIZE, headers=ACCEPT).text
        assert client.get("/v1/ping").text == "!"

    guard = Middleware(TrustedHostMiddleware, allowed_hosts=["localhost"])
    with TestClient(server.http_app(middleware=[guard]), base_url="http://127.0.0.1") as client:
        assert client.post("/rpc", json=INITIALIZE, headers=ACCEPT).text == "Invalid host header"


SERVER = """
import asyncio, sys, uvicorn
from mcptoolforge.compat import FastMCP
mcp = FastMCP("s", log_level="ERROR")
mcp.settings.host, mcp.settings.port = "127.0.0.1", int(sys.argv[1])
mcp.tool(lambda: "pong", name="ping")
"""


async def test_run_stdio_async():
    program = SERVER + "asyncio.run(mcp.run_stdio_async(show_banner=False))"
    command = StdioServerParameters(command=sys.executable, args=["-c", program, "0"])
    async with Client(command) as client:
        assert (await client.call_tool("ping", {})).content[0].text == "pong"


@pytest.mark.parametrize(
    "start",
    ["mcp.run(transport='sse')", "uvicorn.run(mcp.sse_app(), port=mcp.settings.port)"],
)
async def test_sse_at_the_port_of_the_settings(start):
    from mcp.client.sse import sse_client

    port = free_port()

    def is_up():
        with contextlib.suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with subprocess.Popen([sys.executable, "-c", SERVER + start, str(port)]) as process:
        try:
            await asyncio.to_thread(wait_until, is_up)
            async with Client(sse_client(f"http://127.0.0.1:{port}/sse"), mode="legacy") as client:
                assert (await client.call_tool("ping", {})).content[0].text == "pong"
        finally:
            process.kill()
