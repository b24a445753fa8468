"""Ways of putting a server together that must work, or be refused, and never pass silently."""

import contextlib
import importlib
import sqlite3
import threading

import pytest
from mcp.server import mcpserver as official
from pydantic import BaseModel
from support import sdk1

from mcptoolforge import (
    ConfigurationError,
    Context,
    MCPServer,
    ToolRegistrationError,
    compat,
)
from mcptoolforge.testing import MCPTestClient


@pytest.mark.parametrize("base", [MCPServer, compat.FastMCP])
@pytest.mark.parametrize(
    "method", ["list_tools", "call_tool", "read_resource", "get_prompt", "_list_tools_mcp"]
)
def test_an_override_that_requests_would_pass_by_is_refused(base, method):
    hiding = type("Hiding", (base,), {method: lambda self: []})
    parent = MCPServer()
    parent.mount(type("Derived", (hiding,), {})())
    for server in (hiding(), parent):
        with pytest.raises(ConfigurationError, match=f"Hiding overrides {method}.*middleware"):
            MCPTestClient(server)


def test_a_subclass_may_have_methods_of_its_own():
    class Shop(MCPServer):
        def get_tool_count(self):
            return len(self.list_tools())

    assert MCPTestClient(Shop()).list_tools() == []


def test_the_context_of_the_sdk_does_not_become_an_argument():
    def count(ctx: official.Context | None = None): ...

    with pytest.raises(ToolRegistrationError, match="import Context from mcptoolforge"):
        MCPServer().add_tool(count)


def test_the_middleware_of_fastmcp_is_refused():
    base = type("Middleware", (), {"__module__": "fastmcp.server", "__call__": print})
    with pytest.raises(ConfigurationError, match="another framework"):
        MCPServer().add_middleware(type("Guard", (base,), {})())


def test_a_child_s_auth_is_not_dropped_without_a_word(caplog):
    def verify(token): ...

    MCPServer(auth=verify).mount(MCPServer("same", auth=verify))
    assert caplog.text == ""
    MCPServer("office").mount(MCPServer("vault", auth=verify))
    assert "The auth of 'vault' is not used" in caplog.text


def test_a_child_s_setting_holds_though_it_equals_the_default():
    def double(n: int) -> int:
        return 2 * n

    parent = MCPServer(strict=True)
    for name, child in {"lax": MCPServer(strict=False), "silent": MCPServer()}.items():
        child.add_tool(double)
        parent.mount(child, name)
    client = MCPTestClient(parent)
    assert client.call_tool("lax_double", {"n": "2"}) == 4
    sent = {"name": "silent_double", "arguments": {"n": "2"}}
    assert client.request("tools/call", sent)["isError"]


@pytest.mark.parametrize("parent_masks", [True, False])
def test_an_error_is_masked_if_either_server_says_so(parent_masks):
    parent = MCPServer(mask_error_details=parent_masks)
    child = MCPServer(mask_error_details=not parent_masks)
    child.add_tool(lambda: int("hunter2"), "fail")
    parent.mount(child)
    result = MCPTestClient(parent).request("tools/call", {"name": "fail"})
    assert result["isError"] and "hunter2" not in str(result)


def test_a_child_with_no_lifespan_sees_its_parent_s():
    def server(*value):
        made = MCPServer(lifespan=(lambda: contextlib.nullcontext(*value)) if value else None)
        made.add_tool(seen)
        return made

    def seen(ctx: Context):
        return ctx.lifespan_context

    root, middle, other = server("root"), server("middle"), server("not running")
    leaf = server()
    other.mount(leaf, "leaf")
    middle.mount(leaf, "leaf")
    root.mount(middle, "middle")
    root.mount(server(), "plain")
    with MCPTestClient(root) as client:
        names = ["plain_seen", "middle_seen", "middle_leaf_seen"]
        assert [client.call_tool(name) for name in names] == ["root", "middle", "middle"]


def test_a_bad_tool_cannot_join_a_running_server():
    def broken(order: "Missing"): ...  # noqa: F821

    server, child, late = MCPServer(), MCPServer(), MCPServer()
    server.add_tool(lambda: 1, "one")
    server.mount(child)
    late.add_tool(broken)
    with MCPTestClient(server) as client:
        for join in (server.add_tool, child.add_tool, lambda _: server.mount(late)):
            with pytest.raises(ToolRegistrationError, match="'Missing'"):
                join(broken)
        assert [tool.name for tool in client.list_tools()] == ["one"]


def test_a_function_and_its_name_in_one_call():
    def it() -> str:
        return "ran"

    server = MCPServer()
    for kind in ("tool", "read", "write", "prompt"):
        assert getattr(server, kind)(it, name=kind, description="Given.") is it
    client = MCPTestClient(server, answers="accept")
    assert [client.call_tool(name) for name in ("tool", "read", "write")] == ["ran"] * 3
    assert client.get_prompt("prompt").description == "Given."


def test_a_path_for_the_store(tmp_path):
    server = MCPServer(store=tmp_path / "store.db")
    server.add_write(lambda: None, "act")
    MCPTestClient(server, store=None, answers="accept").call_tool("act")
    assert len(MCPTestClient(MCPServer(), store=str(tmp_path / "store.db")).audit()) == 1


@pytest.mark.parametrize("is_mounted", [False, True])
async def test_sync_functions_on_the_main_thread(is_mounted):
    def client_of(**settings):
        server = MCPServer(**settings)
        server.add_tool(lambda: database.execute("select 1").fetchone()[0], "one")
        server.add_tool(lambda: threading.current_thread().name, "apart", run_in_thread=True)
        server.add_resource("db://two", lambda: database.execute("select '2'").fetchone()[0])
        parent = MCPServer()
        parent.mount(server)
        return MCPTestClient(parent if is_mounted else server)

    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        failed = await client_of().request_async("tools/call", {"name": "one"})
        assert "Give the server run_in_thread=False" in failed["content"][0]["text"]
        client = client_of(run_in_thread=False)
        assert await client.call_tool_async("one") == 1
        assert (await client.read_resource_async("db://two")).text == "2"
        assert await client.call_tool_async("apart") != threading.current_thread().name


def test_lines_that_no_schema_carries_stay_in_the_description():
    class Order(BaseModel):
        id: int

    def find(order: Order):
        """Find it.

        Args:
            order: As on the receipt.
        """

    server = MCPServer()
    server.add_tool(find, input_schema=Order)
    server.add_resource("shop://{order}", find)
    client = MCPTestClient(server)
    for [listed] in (client.list_tools(), client.list_resource_templates()):
        assert listed.description == "Find it.\n\nArgs:\n    order: As on the receipt."


@pytest.mark.parametrize("version", [1, 2])
def test_reads_and_prompts_in_the_classes_of_the_sdk(version):
    types = sdk1.load_types() if version == 1 else importlib.import_module("mcp.types")
    text = {"uri": "notes://a", "mimeType": "text/markdown", "text": "A"}
    blob = {"uri": "notes://b", "mimeType": "image/png", "blob": "AAAA"}
    whole = types.ReadResourceResult.model_validate({"contents": [text, blob]})
    server = MCPServer()
    server.add_resource("notes://whole", lambda: whole)
    server.add_resource("notes://parts", lambda: whole.contents)
    server.add_resource("notes://a", lambda: whole.contents[0])
    server.add_resource("notes://view", lambda: memoryview(b"\0\0\0"))
    server.add_prompt(lambda: types.GetPromptResult(description="Own.", messages=[]), "p")
    client = MCPTestClient(server)
    for name, parts in {"whole": [text, blob], "parts": [text, blob], "a": [text]}.items():
        assert client.request("resources/read", {"uri": f"notes://{name}"})["contents"] == parts
    assert client.read_resource("notes://view").blob == "AAAA"
    assert client.get_prompt("p").description == "Own."
