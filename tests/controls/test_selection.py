"""Serving a part of a server, chosen in Python, by flags or in pyproject.toml."""

import json

import pytest
from support.project_cli import invoke, spawn, write
from support.stdio import StdioServer

from mcptoolforge import ConfigurationError, MCPServer, ToolNotFoundError
from mcptoolforge.testing import MCPTestClient

SHOP = """
from mcptoolforge import MCPServer

server = MCPServer("shop")
server.add_read(lambda: "find", name="find", tags=["orders"])
server.add_read(lambda: "stock", name="stock", tags=["depot"])
server.add_write(lambda: "refund", name="refund", tags=["orders"], confirm=False)
server.add_tool(lambda: "hinted", name="hinted", annotations={"readOnlyHint": True})
"""
EVERY = ["find", "stock", "refund", "hinted"]
PARTS = pytest.mark.parametrize(
    ("options", "flags", "served"),
    [
        ({"read_only": True}, "--read-only", ["find", "stock"]),
        ({"tools": ["refund", "find"]}, "--tools refund,find", ["find", "refund"]),
        ({"tags": ["orders", "depot"]}, "--tags orders,depot", ["find", "stock", "refund"]),
        ({"tags": ["orders"], "read_only": True}, "--tags orders --read-only", ["find"]),
    ],
)


@pytest.fixture
def server():
    namespace = {}
    exec(SHOP, namespace)
    return namespace["server"]


def listed(client):
    return [tool.name for tool in client.list_tools()]


def project(folder, options):
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
    table = f'[tool.mcptoolforge]\nname = "shop"\n{keys}'
    write(folder, {"server.py": SHOP, "pyproject.toml": table})


@PARTS
def test_what_is_left_out_can_be_neither_listed_nor_called(server, options, flags, served):
    with MCPTestClient(server, **options) as client:
        assert listed(client) == served
        assert [client.call_tool(name) for name in served] == served
        for name in set(EVERY) - set(served):
            with pytest.raises(ToolNotFoundError):
                client.call_tool(name)
            with pytest.raises(ToolNotFoundError) as failure:
                client.call_tool(name[:-1])
            assert name not in str(failure.value)
    assert listed(MCPTestClient(server)) == EVERY


@PARTS
def test_flags_and_the_project_table_choose_the_same(tmp_path, options, flags, served):
    for table, given in (({}, flags.split()), (options, [])):
        project(tmp_path, table)
        shown = json.loads(invoke("list", "--json", *given, cwd=tmp_path).stdout)
        assert [tool["name"] for tool in shown["tools"]] == sorted(served)


def test_run_serves_only_the_part(tmp_path):
    project(tmp_path, {"tags": ["orders"]})
    with StdioServer("-m", "mcptoolforge", "run", "--read-only", cwd=tmp_path) as running:
        assert [tool["name"] for tool in running.result("tools/list")["tools"]] == ["find"]
        refusal = running.request("tools/call", {"name": "refund"})["error"]
    assert refusal["message"].startswith("Unknown tool: 'refund'")


def test_mounted_tools_and_later_ones_are_held_to_it(server):
    parent = MCPServer("mall", read_only=True)
    parent.mount(server, prefix="shop")
    with MCPTestClient(parent) as client:
        server.add_write(lambda: 1, name="wipe", confirm=False)
        assert listed(client) == ["shop_find", "shop_stock"]
        with pytest.raises(ToolNotFoundError):
            client.call_tool("shop_wipe")


def test_a_mounted_server_keeps_its_own_choice():
    child, parent = MCPServer("shop", read_only=True), MCPServer("mall")
    child.add_read(lambda: 1, name="find")
    child.add_write(lambda: 1, name="wipe", confirm=False)
    parent.mount(child, prefix="shop")
    with MCPTestClient(parent) as client:
        assert listed(client) == ["shop_find"]
        with pytest.raises(ToolNotFoundError):
            client.call_tool("shop_wipe")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"tools": ["find", "refnud"]},
            "lists 'refnud', but there is no such tool. Did you mean 'refund'",
        ),
        ({"tags": ["order"]}, "lists 'order', but there is no such tag. Did you mean 'orders'"),
        ({"tools": "find"}, "tools must be a list of strings"),
    ],
)
def test_an_unknown_name_is_an_error(server, options, message):
    with pytest.raises(ConfigurationError, match=message), MCPTestClient(server, **options):
        pass


def test_run_does_not_start_with_an_unknown_name(tmp_path):
    project(tmp_path, {})
    done = spawn("run", "--tools", "find,refnud", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "lists 'refnud'" in done.stderr
    assert "Traceback" not in done.stderr
