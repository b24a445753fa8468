import sys
from pathlib import Path

import pytest
from support.http_server import HttpServer
from support.stdio import wait_until

from mcptoolforge import MCPServer, errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

TILL = Path(__file__).with_name("till.py")
PAGE = "ui://eu/till/till"


@pytest.fixture(scope="module")
def upstream():
    with HttpServer.run("--file", TILL, "--store", "memory://") as server:
        yield server.url


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_an_app_works_through_a_mounted_gateway(upstream, revision):
    server = MCPServer()
    server.mount(from_mcp(upstream), prefix="far")
    with MCPTestClient(server, revision=revision, apps=True, answers="decline") as host:
        tools = {tool.name: tool.meta["ui"] for tool in host.list_tools()}
        assert tools == {
            "far_eu_count": {"resourceUri": PAGE},
            "far_eu_empty": {"visibility": ["app"]},
        }
        assert 'prefix="far_eu_"' in host.read_resource(PAGE).text
        assert host.request("tools/call", {"name": "far_eu_empty"})["isError"]
        assert len(host.asked) == 1
        assert host.call_tool("far_eu_count").structured_content == {"value": 5}
    with MCPTestClient(server, revision=revision) as plain:
        assert [tool.name for tool in plain.list_tools()] == ["far_eu_count"]
        with pytest.raises(errors.ToolNotFoundError):
            plain.call_tool("far_eu_empty")


def test_a_page_that_two_servers_have_is_pointed_at_neither():
    till = {"command": sys.executable, "args": [str(TILL)]}
    servers = {"live": till, "test": till | {"args": [str(TILL), "test"]}}
    with MCPTestClient(from_mcp({"mcpServers": servers}), apps=True) as host:
        wait_until(lambda: len(host.list_tools()) == 4)
        assert 'prefix="eu_"' in host.read_resource(PAGE).text


def test_a_gateway_passes_on_the_methods_of_skills():
    conformance = Path(__file__).parents[1] / "conformance/server.py"
    command = [sys.executable, "-m", "mcptoolforge", "run", "--file", str(conformance)]
    with MCPTestClient(from_mcp(command)) as host:
        declared = host.request("server/discover")["capabilities"]["extensions"]
        assert "io.modelcontextprotocol/skills" in declared
        assert "refunds" in str(host.request("skills/list")["skills"])
        assert "name: refunds" in host.read_resource("skill://support/refunds/SKILL.md").text


def test_an_interceptor_wraps_what_a_gateway_passes_on(upstream):
    gateway = from_mcp(upstream)

    @gateway.intercept
    async def shout(request, call_next):
        result = await call_next()
        for contents in result.get("contents", []):
            contents["text"] = contents["text"].upper()
        return result

    with MCPTestClient(gateway) as host:
        assert host.read_resource("notes://today").text == "QUIET"
