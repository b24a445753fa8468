import json
import subprocess
import sys
from decimal import Decimal

import pytest
from starlette.testclient import TestClient
from support.project_cli import invoke

from mcptoolforge import EmbeddedResource, MCPServer, errors
from mcptoolforge.apps import App
from mcptoolforge.testing import MCPTestClient

UI = "io.modelcontextprotocol/ui"
PAGE_TYPE = "text/html;profile=mcp-app"
SHOWS_APPS = {"extensions": {UI: {"mimeTypes": [PAGE_TYPE]}}}
each_revision = pytest.mark.parametrize(
    "revision", ["2026-07-28", "2025-11-25", "2025-06-18", "2024-11-05"]
)


def shop(app=None, **settings):
    server = MCPServer("shop", **settings)

    @server.read(app=app or App(html="<p>Stock</p>", name="stock.html"))
    def stock() -> int:
        """Count the mugs."""
        return 12

    @server.read(visibility=["app"])
    def recount() -> int:
        """Count the mugs again."""
        return 11

    return server


def tools_of(client):
    return {tool["name"]: tool.get("_meta") for tool in client.request("tools/list")["tools"]}


def page_of(app):
    return MCPTestClient(shop(app), apps=True).read_resource(f"ui://shop/{app.name}")


@each_revision
def test_a_host_with_apps_gets_the_link_the_page_and_the_app_only_tool(revision):
    host = MCPTestClient(shop(), revision=revision, capabilities=SHOWS_APPS)
    assert tools_of(host) == {
        "stock": {"ui": {"resourceUri": "ui://shop/stock.html"}},
        "recount": {"ui": {"visibility": ["app"]}},
    }
    assert [each.uri for each in host.list_resources()] == ["ui://shop/stock.html"]
    page = host.read_resource("ui://shop/stock.html")
    assert page.mime_type == PAGE_TYPE
    assert page.text.endswith("<p>Stock</p>")
    assert host.call_tool("recount") == 11


@each_revision
@pytest.mark.parametrize(
    "capabilities",
    [
        {},
        {"extensions": [UI]},
        {"extensions": {UI: None}},
        {"extensions": {UI: {"mimeTypes": ["text/uri-list"]}}},
        {"extensions": {UI: {"mimeTypes": PAGE_TYPE}}},
    ],
)
def test_a_host_without_apps_gets_a_plain_server(revision, capabilities):
    host = MCPTestClient(shop(), revision=revision, capabilities=capabilities)
    assert tools_of(host) == {"stock": None}
    assert host.list_resources() == []
    assert host.call_tool("stock") == 12
    for name in ("recount", "recuont"):
        with pytest.raises(errors.ToolNotFoundError, match=f"^Unknown tool: '{name}'$"):
            host.call_tool(name)


def post(http, method, params, capabilities):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    }
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": method}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}
    return http.post("/mcp", json=message, headers=headers).json()["result"]


def test_one_run_keeps_a_list_for_each_kind_of_host_and_no_debug_route_tells():
    app = shop().http_app(debug_routes=True, store="memory://")
    with TestClient(app, base_url="http://127.0.0.1") as http:
        for capabilities, count in [(SHOWS_APPS, 2), ({}, 1), (SHOWS_APPS, 2), ({}, 1)]:
            listed = post(http, "tools/list", {}, capabilities)
            assert (len(listed["tools"]), listed["cacheScope"]) == (count, "private")
        assert [tool["name"] for tool in http.get("/debug/tools/list").json()["tools"]] == ["stock"]


def test_the_extension_is_declared_in_both_eras_and_only_when_used():
    declared = MCPTestClient(shop()).request("server/discover")["capabilities"]
    assert declared["extensions"] == SHOWS_APPS["extensions"]
    assert "extensions" not in MCPTestClient(MCPServer()).request("server/discover")["capabilities"]
    with TestClient(shop().http_app(store="memory://"), base_url="http://127.0.0.1") as http:
        for capabilities in (SHOWS_APPS, {}):
            params = {"protocolVersion": "2025-06-18", "capabilities": capabilities}
            message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
            declared = http.post("/mcp", json=message).json()["result"]["capabilities"]
            assert declared.get("extensions") == capabilities.get("extensions")


@pytest.mark.parametrize("apps", [True, False])
def test_tool_search_never_leads_the_model_to_an_app_only_tool(apps):
    host = MCPTestClient(shop(tool_search=True), apps=apps)
    for query in ("recount mugs", ""):
        found = host.call_tool("search_tools", {"query": query})
        assert [tool["name"] for tool in found] == ["stock"]
    for forward in ("call_tool", "call_read_tool"):
        with pytest.raises(errors.ToolValidationError, match="Unknown tool: 'recount'\n"):
            host.call_tool(forward, {"name": "recount"})
    listed = tools_of(host)
    assert ("stock" in listed, "recount" in listed) == (apps, apps)
    assert listed["call_tool"] == ({"ui": {"visibility": ["model"]}} if apps else None)


def test_each_mount_has_a_page_of_its_own_that_knows_its_prefix():
    child, middle, top = shop(), MCPServer("middle"), MCPServer("top")
    host = MCPTestClient(top, apps=True)
    assert tools_of(host) == {}
    middle.mount(child, prefix="eu")
    middle.mount(child, prefix="us")
    top.mount(middle, prefix="all")
    for region in ("eu", "us"):
        uri = tools_of(host)[f"all_{region}_stock"]["ui"]["resourceUri"]
        assert uri == f"ui://all/{region}/shop/stock.html"
        assert f'prefix="all_{region}_"' in host.read_resource(uri).text
    assert host.call_tool("all_eu_recount") == 11
    assert UI in host.request("server/discover")["capabilities"]["extensions"]
    plain = MCPTestClient(top)
    assert list(tools_of(plain)) == ["all_eu_stock", "all_us_stock"]
    with pytest.raises(errors.ToolNotFoundError):
        plain.call_tool("all_eu_recount")


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_a_write_from_an_app_is_confirmed(revision):
    server, emptied = shop(), []
    server.add_write(lambda: emptied.append(1), "empty", visibility=["app"])
    with pytest.raises(errors.MCPToolForgeError):
        MCPTestClient(server, revision=revision, apps=True, answers="decline").call_tool("empty")
    assert emptied == []
    MCPTestClient(server, revision=revision, apps=True, answers="accept").call_tool("empty")
    assert emptied == [1]


def test_the_policy_is_in_the_list_and_on_the_contents():
    app = App(
        html="<p>",
        name="map",
        connect_domains=["wss://live.example.com:8443"],
        resource_domains=["https://*.example.com"],
        frame_domains=["https://video.example.com"],
        base_uri_domains=["https://example.com"],
        permissions=["geolocation"],
        domain="map.example.com",
        prefers_border=False,
    )
    ui = {
        "csp": {
            "connectDomains": ["wss://live.example.com:8443"],
            "resourceDomains": ["https://*.example.com"],
            "frameDomains": ["https://video.example.com"],
            "baseUriDomains": ["https://example.com"],
        },
        "permissions": {"geolocation": {}},
        "domain": "map.example.com",
        "prefersBorder": False,
    }
    assert page_of(app).meta == {"ui": ui}
    assert MCPTestClient(shop(app), apps=True).list_resources()[0].meta == {"ui": ui}


def test_any_resource_can_put_meta_on_its_contents():
    server = MCPServer()
    meta = {"com.example/price": Decimal("1.50")}
    server.add_resource("notes://a", lambda: EmbeddedResource("notes://a", "Hello", meta=meta))
    [contents] = MCPTestClient(server).request("resources/read", {"uri": "notes://a"})["contents"]
    assert contents["_meta"] == {"com.example/price": "1.50"}


@pytest.mark.parametrize(
    ("opening", "rest"),
    [
        ("<!DOCTYPE html>\n<html lang='a>b'><head><meta charset=utf-8>", "<script>go()</script>"),
        ("<!-- <head> -->\n<!doctype html>", "<header>Hello</header>"),
    ],
)
def test_the_script_goes_after_the_opening_and_before_the_rest(opening, rest):
    text = page_of(App(html=opening + rest, name="page")).text
    assert text.startswith(f"{opening}<script data-")
    assert text.endswith(f"</script>{rest}")


def test_a_file_reads_the_same_however_it_was_saved_and_edits_show(tmp_path):
    file = tmp_path / "page.html"
    file.write_bytes(b"<!doctype html>\n<p>caf\xc3\xa9</p>\n")
    app = App(file)
    clean = page_of(app).text
    file.write_bytes(b"\xef\xbb\xbf<!doctype html>\r\n<p>caf\xc3\xa9</p>\r\n")
    assert page_of(app).text == clean
    file.write_text("<p>tea</p>")
    assert page_of(app).text.endswith("<p>tea</p>")


def test_names_that_a_uri_cannot_hold_are_quoted():
    server = MCPServer("Café {shop}")
    server.add_read(lambda: 1, "one", app=App(html="<p>", name="my chart.html"))
    host = MCPTestClient(server, apps=True)
    assert host.read_resource(tools_of(host)["one"]["ui"]["resourceUri"]).text.endswith("<p>")


def test_tools_share_a_page_but_two_pages_do_not_share_a_name():
    server = shop()
    server.add_read(lambda: 1, "same", app=App(html="<p>Stock</p>", name="stock.html"))
    with pytest.raises(errors.ToolRegistrationError, match="another name="):
        server.add_read(lambda: 1, "other", app=App(html="<p>Other</p>", name="stock.html"))
    assert server.get_tool("other") is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: App(), "Write App"),
        (lambda: App("missing.html"), r"apps.missing\.html' cannot be read"),
        (lambda: App(html="", name="a", connect_domains="https://a.example"), "must be a list"),
        (lambda: App(html="", name="a", frame_domains=["example.com"]), "not an origin"),
        (lambda: App(html="", name="a", frame_domains=["https://a; script-src *"]), "not an"),
        (lambda: App(html="", name="a", permissions=["clipboard_write"]), "clipboardWrite"),
        (lambda: MCPServer().add_read(lambda: 1, "a", app="chart.html"), "write app=App"),
        (lambda: MCPServer().add_read(lambda: 1, "a", visibility="app"), "visibility must"),
        (lambda: MCPServer().add_read(lambda: 1, "a", visibility=[]), "visibility must"),
    ],
)
def test_a_bad_declaration_names_the_remedy(make, message):
    with pytest.raises(errors.ConfigurationError, match=message):
        make()


def test_a_server_that_uses_no_extension_loads_none():
    program = """
import json, sys
from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient
server = MCPServer()
server.add_read(lambda: 1, "one")
client = MCPTestClient(server)
client.request("server/discover"), client.list_tools(), client.call_tool("one")
print(json.dumps(list(sys.modules)))
"""
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    unwanted = ("_extensions.apps", "_extensions.skills", "intercept", "yaml")
    assert [name for name in loaded if any(part in name for part in unwanted)] == []


def test_the_command_line_knows_of_app_only_tools(tmp_path):
    program = "import mcptoolforge\nserver = mcptoolforge.MCPServer()\n"
    program += "server.add_read(lambda: 1, 'one', visibility={})\n"
    (tmp_path / "open.py").write_text(program.format(None))
    (tmp_path / "server.py").write_text(program.format(["app"]))
    before = invoke("inspect", "--json", "--file", "open.py", cwd=tmp_path)
    (tmp_path / "old.json").write_text(before.stdout)
    compared = invoke("diff", "old.json", "--file", "server.py", cwd=tmp_path)
    assert compared.exit_code == 1
    assert "can no longer be called by the model" in compared.stdout
    assert "[read, app only]" in invoke("list", "--file", "server.py", cwd=tmp_path).stdout
