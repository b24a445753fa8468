"""Scopes for a whole server or a pattern of tools: on `mount`, as a setting and in a rules file."""

import json

import pytest
from gateway.harness import REVISIONS, Upstream, tool
from support.http_server import HttpServer
from support.stdio import wait_until

from mcptoolforge import MCPServer, Principal, errors
from mcptoolforge.apps import App
from mcptoolforge.gateway import from_mcp
from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

API = {
    "openapi": "3.1.0",
    "info": {"title": "pets", "version": "1"},
    "paths": {"/pets": {"get": {"operationId": "list_pets", "responses": {}}}},
}


def holding(*scopes):
    return Principal("-".join(scopes) or "guest", scopes=scopes)


def with_tools(name, *tools, **options):
    server = MCPServer(name)
    for each in tools:
        server.add_read(lambda: "done", each, description="Do it.", **options)
    return server


def tools_of(client):
    return sorted(each.name for each in client.list_tools())


def everything_of(client):
    lists = client.list_tools(), client.list_prompts(), client.list_resources()
    return [each for some in (*lists, client.list_resource_templates()) for each in some]


def refused(action, *arguments):
    with pytest.raises(errors.InsufficientScopeError) as refusal:
        action(*arguments)
    return refusal.value.scopes


@pytest.fixture
def two(tmp_path):
    """Two upstreams, of which `crm` is the first and so has the resource that both list."""
    crm, wiki = Upstream(tmp_path / "crm"), Upstream(tmp_path / "wiki")
    crm.offer(tool("find"), tool("touch"), tool("announce"), tool("save", read=False))
    wiki.offer(tool("find"))
    (crm.folder / "instructions.txt").write_text("Prices are secret.")
    return crm, wiki, {"mcpServers": {"crm": crm.entry, "wiki": wiki.entry}}


def test_a_mounts_scopes_cover_all_of_the_child_and_add_to_its_own(tmp_path):
    (tmp_path / "tips").mkdir()
    (tmp_path / "tips" / "SKILL.md").write_text("---\nname: tips\ndescription: Tips.\n---\nHi.\n")
    (tmp_path / "chart.html").write_text("<p>A chart</p>")
    child = with_tools("child", "drop", scopes=["admin"])
    child.add_read(lambda: 1, "chart", description="Draw.", app=App(tmp_path / "chart.html"))
    child.add_resource("db://all", lambda: "all")
    child.add_resource("db://row/{id}", lambda id: id)
    child.add_prompt(lambda topic="": "Hello.", "greet")
    child.add_skills(tmp_path)
    child.add_directory("files://", tmp_path)
    parent = MCPServer("parent")
    parent.mount(child, "db", scopes=["data"])
    child.add_read(lambda: "late", "late", description="Come late.")

    assert parent.get_tool("db_drop").scopes == ("admin", "data")
    assert child.get_tool("drop").scopes == ("admin",)
    with MCPTestClient(parent, principal=holding("admin"), apps=True) as outsider:
        insider = outsider.as_caller(holding("data"))
        assert tools_of(insider) == ["db_chart", "db_late"]
        assert everything_of(outsider) == []
        assert refused(outsider.call_tool, "db_drop") == ["admin", "data"]
        assert refused(outsider.get_prompt, "db_greet") == ["data"]
        uris = [each.uri for each in insider.list_resources()]
        assert {uri.partition(":")[0] for uri in uris} == {"ui", "db", "skill", "files"}
        for uri in [*uris, "db://row/7"]:
            assert refused(outsider.read_resource, uri) == ["data"]
        assert outsider.request("skills/list")["skills"] == []
        assert len(insider.request("skills/list")["skills"]) == 1
        asked = {"ref": {"type": "ref/prompt", "name": "db_greet"}}
        asked["argument"] = {"name": "topic", "value": ""}
        assert insider.request("completion/complete", asked)
        with pytest.raises(errors.ProtocolError, match="Nothing to complete"):
            outsider.request("completion/complete", asked)


@pytest.mark.parametrize("pattern", ["drop*", "db_drop*"])
def test_a_pattern_of_a_mount_holds_for_search_too_and_for_that_mount_alone(pattern):
    child, parent = with_tools("child", "drop_table", "count_table"), MCPServer("parent")
    parent.mount(child, "db", scopes={"*": [], pattern: ["admin"]})
    parent.mount(child, "test", scopes=[])
    with MCPTestClient(parent, principal=holding(), tool_search=True) as guest:
        found = [each["name"] for each in guest.call_tool("search_tools", {"query": "table"})]
        assert sorted(found) == ["db_count_table", "test_count_table", "test_drop_table"]
        assert refused(guest.call_tool, "call_tool", {"name": "db_drop_table"}) == ["admin"]


def test_all_of_an_upstream_needs_its_scopes(two):
    crm, _, config = two
    server = from_mcp(config, scopes={"crm_*": ["sales"], "wiki_*": []})
    with MCPTestClient(server, principal=holding()) as guest:
        seller = guest.as_caller(holding("sales"))
        assert "crm" not in str(everything_of(guest)) and "notes" not in str(everything_of(guest))
        assert len(everything_of(guest)) == 3 and len(everything_of(seller)) == 10
        assert refused(guest.call_tool, "crm_find") == ["sales"]
        assert refused(guest.get_prompt, "crm_greet") == ["sales"]
        for uri in ("notes://today", "crm://x/1"):
            assert refused(guest.read_resource, uri) == ["sales"]
        assert guest.read_resource("linked://page").content == "wiki has linked://page"
        asked = {"ref": {"type": "ref/prompt", "name": "crm_greet"}, "argument": {}}
        with pytest.raises(errors.ProtocolError, match="Nothing to complete"):
            guest.request("completion/complete", asked)
        assert "Prices" not in guest.request("server/discover")["instructions"]
        assert "Prices" in seller.request("server/discover")["instructions"]
        for method in ("tools/call", "prompts/get", "resources/read", "completion/complete"):
            assert crm.got(method) == []
        assert seller.read_resource("crm://x/1").content == "crm has crm://x/1"

        crm.offer(tool("announce"), tool("brand_new"))
        seller.call_tool("crm_announce")
        wait_until(lambda: "crm_brand_new" in tools_of(seller))
        assert tools_of(guest) == ["wiki_find"]
        assert refused(guest.call_tool, "crm_brand_new") == ["sales"]


@pytest.mark.parametrize("first", ["crm", "wiki"])
def test_one_gateways_scopes_do_not_hide_the_resources_of_another(two, first):
    crm, wiki, _ = two
    gateways = {"crm": from_mcp(crm.command, scopes=["sales"]), "wiki": from_mcp(wiki.command)}
    server = MCPServer("both")
    for name in sorted(gateways, key=lambda name: name != first):
        server.mount(gateways[name], name, scopes=[])
    with MCPTestClient(server, principal=holding(), revision="2025-11-25") as guest:
        assert guest.read_resource("wiki://x/1").content == "wiki has wiki://x/1"
        assert guest.request("resources/subscribe", {"uri": "wiki://x/1"}) == {}
        for uri in ("crm://x/1", "linked://page"):
            assert refused(guest.request, "resources/subscribe", {"uri": uri}) == ["sales"]
    assert crm.got("resources/read") == crm.got("resources/subscribe") == []


def test_a_changed_rules_file_reaches_lists_subscriptions_and_approved_writes(two, tmp_path):
    crm, _, config = two
    rules = tmp_path / "rules.toml"
    approval = '[[rules]]\nrule = "approval"\ntools = ["crm_save"]\nby = "finance"\n'
    rules.write_text(f"scopes = []\n{approval}")
    options = {"principal": holding(), "revision": "2025-11-25", "answers": "accept"}
    with MCPTestClient(from_mcp(config, rules=rules), **options) as guest:
        seller = guest.as_caller(holding("sales"))
        for client in (guest, seller):
            client.request("resources/subscribe", {"uri": "notes://today"})
        with pytest.raises(errors.ApprovalPendingError) as pending:
            guest.call_tool("crm_save")
        assert "crm_greet" in str(everything_of(guest))

        rules.write_text(f'{approval}[scopes]\n"*" = []\n"crm_*" = ["sales"]\n')
        wait_until(lambda: "crm" not in str(everything_of(guest)))
        seller.call_tool("crm_touch")
        wait_until(lambda: "resources/updated" in str(seller.notifications))
        assert "resources/updated" not in str(guest.notifications)
        ended = guest.as_caller(holding("finance")).decide(pending.value.request)
        assert "needs the scopes sales" in str(ended)
    assert [each["name"] for each in crm.calls] == ["touch"]


def test_a_rules_file_that_would_open_a_server_by_an_oversight_is_not_used(two, tmp_path, caplog):
    rules = tmp_path / "rules.toml"
    rules.write_text('[scopes]\n"crm_*" = ["sales"]\n"wiki_*" = ["staff"]\n')
    with MCPTestClient(from_mcp(two[2], rules=rules), principal=holding()) as guest:
        rules.write_text('[scopes]\n"crm_*" = ["sales"]\n')
        wait_until(lambda: "every caller could use 'wiki'" in caplog.text)
        assert tools_of(guest) == []


@pytest.mark.parametrize("revision", REVISIONS)
def test_over_http_a_caller_is_told_the_scope_even_of_a_server_that_is_down(
    two, tmp_path, revision
):
    _, wiki, config = two
    (wiki.folder / "down").touch()
    (tmp_path / "servers.json").write_text(json.dumps(config))
    (tmp_path / "rules.toml").write_text('[scopes]\n"crm_*" = ["sales"]\n"wiki_*" = ["staff"]\n')
    (tmp_path / "pyproject.toml").write_text(
        '[tool.mcptoolforge]\nname = "team"\nauth = {name = "agent", token_env = "TOKEN"}\n'
    )
    flags = "--mcp-config", "servers.json", "--rules", "rules.toml"
    with HttpServer.run(*flags, cwd=tmp_path, env={"TOKEN": "secret"}) as server:
        client = server.client(revision, token="secret")
        refusal = client.start_call("crm_find")
        assert refusal.status == 403 and 'scope="sales"' in refusal.headers["www-authenticate"]
        client.url = f"{server.root}/.well-known/oauth-protected-resource/mcp"
        assert client.send("GET").json()["scopes_supported"] == ["sales", "staff"]


def test_a_pattern_that_matches_nothing_stops_the_start(two, tmp_path):
    parent = MCPServer("parent")
    parent.mount(with_tools("child", "drop"), "db", scopes={"*": [], "dorp": ["admin"]})
    rules = tmp_path / "rules.toml"
    rules.write_bytes(b'\xef\xbb\xbf[scopes]\r\n"*" = []\r\n"crn_*" = ["sales"]  # Wrong.\r\n')
    for server, words in (
        (parent, "mount of 'child' cannot be used: no tool matches 'dorp'.*'drop'"),
        (from_mcp(two[2], rules=rules), r"rules.toml cannot be used: no tool matches 'crn_\*'"),
    ):
        with pytest.raises(errors.ConfigurationError, match=words), MCPTestClient(server):
            pass


@pytest.mark.parametrize("scopes", ["sales", ["two words"], {"*": "sales"}, {"": []}, [1]])
def test_malformed_scopes_are_refused(tmp_path, scopes):
    with pytest.raises(errors.ConfigurationError, match="scopes must be a list of scopes"):
        MCPServer("parent").mount(MCPServer("child"), scopes=scopes)
    rules = tmp_path / "rules.toml"
    rules.write_text("scopes = " + json.dumps(scopes).replace(":", " ="))
    client = MCPTestClient(MCPServer("parent"), rules=rules)
    with pytest.raises(errors.ConfigurationError, match=r"rules\.toml, scopes must be"), client:
        pass


def test_the_scopes_of_a_run_add_to_those_of_its_server():
    server = from_openapi(API, "http://127.0.0.1:9", scopes=["pets"])
    with MCPTestClient(server, principal=holding("staff"), scopes=["staff"]) as client:
        assert refused(client.call_tool, "list_pets") == ["pets", "staff"]


@pytest.mark.parametrize("is_mounted_first", [True, False])
@pytest.mark.parametrize("kind", ["python", "openapi", "gateway", "nested"])
def test_beside_tools_with_scopes_a_mount_must_say_who_may_use_it(tmp_path, kind, is_mounted_first):
    def started(**scopes):
        child = with_tools("pets", "list_pets")
        if kind == "openapi":
            child = from_openapi(API, "http://127.0.0.1:9")
        elif kind == "gateway":
            child = from_mcp(Upstream(tmp_path).command, name="pets")
        elif kind == "nested":
            inner, child = child, MCPServer("middle")
            child.mount(inner)
        parent = MCPServer("billing")
        steps = [
            lambda: parent.mount(child, "more", **scopes),
            lambda: parent.add_read(lambda: 1, "invoices", description="List.", scopes=["billing"]),
        ]
        for step in steps if is_mounted_first else reversed(steps):
            step()
        return MCPTestClient(parent, principal=holding())

    remedy = r'every caller could use .* give scopes=\["NAME"\] to mount'
    with pytest.raises(errors.ConfigurationError, match=remedy), started():
        pass
    with started(scopes=[]) as guest:
        assert tools_of(guest) and "invoices" not in tools_of(guest)


def test_a_mount_that_says_nothing_changes_nothing_in_a_running_server():
    parent, child = with_tools("billing", "invoices", scopes=["billing"]), with_tools("pets", "pet")
    with MCPTestClient(parent, principal=holding()) as guest:
        for scopes in (None, {"pet": ["staff"]}):
            with pytest.raises(errors.ConfigurationError, match="every caller could use 'pets'"):
                parent.mount(child, scopes=scopes)
        assert tools_of(guest) == []
        parent.mount(child, scopes=[])
        assert tools_of(guest) == ["pet"]
