"""Names and schemas that would be too large for a host."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.http_service import INTEGER, STRING, UNUSED_URL, body, describe, one, record, ref
from support.project_cli import invoke

from mcptoolforge import (
    ConfigurationError,
    ConfirmationDeclinedError,
    MCPServer,
    ToolNotFoundError,
    ToolValidationError,
)
from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

FULL = "deleteCollectionOfNamespacedControllerRevisionsByTheirLabel"
LONG = describe(
    {
        "/a": {"delete": {"operationId": FULL, "tags": ["danger"]}},
        "/b": {"get": {"operationId": "short", "tags": ["safe"]}},
    }
)


def listed_names(client):
    return [tool["name"] for tool in client.request("tools/list", {})["tools"]]


@pytest.fixture
def listed(connect):
    return listed_names(connect(LONG))[0]


def test_both_names_reach_one_tool_with_one_gate_and_one_trail(connect, service, listed):
    assert len(f"mcp__pet-store__{listed}") <= 64 and listed.startswith("deleteCollection")
    client = connect(LONG)
    assert listed_names(client) == [listed, "short"]
    for name in (FULL, listed):
        with pytest.raises(ConfirmationDeclinedError):
            client.call_tool(name, {}, answers="decline")
        client.call_tool(name, {})
        client.resend()
    assert len(service.received) == 2
    assert {row["tool"] for row in client.audit()} == {FULL}


def test_what_guards_a_tool_by_its_full_name_guards_both(service, listed):
    server, seen = from_openapi(LONG, service.url), []
    assert server.get_tool(listed) is server.get_tool(FULL)

    @server.middleware
    async def note(context, next_callable):
        seen.append(context.tool_name)

    with MCPTestClient(server) as client:
        client.call_tool(listed, {})
        server.remove_tool(listed)
        with pytest.raises(ToolNotFoundError):
            client.call_tool(listed, {})
    assert seen == [FULL]


def test_filters_take_either_name_and_hold_for_both(connect, service, listed):
    for name in (FULL, listed):
        for options in ({"tools": [name]}, {"include": [name]}):
            assert listed_names(connect(LONG, **options)) == [listed]
        hiding = [{"tools": ["short"]}, {"tags": ["safe"]}, {"read_only": True}]
        for options in [*hiding, {"exclude": [FULL]}, {"exclude": [listed]}]:
            with pytest.raises(ToolNotFoundError):
                connect(LONG, **options).call_tool(name, {})
        with pytest.raises(ToolValidationError, match="not a read"):
            connect(LONG, tool_search=True).call_tool("call_read_tool", {"name": name})
    assert service.received == []


def test_the_contract_knows_a_tool_by_its_full_name(tmp_path, listed):
    (tmp_path / "api.json").write_text(json.dumps(LONG))
    flags = ["--json", "--openapi", "api.json", "--base-url", UNUSED_URL, "--tools", listed]
    contract = json.loads(invoke("inspect", *flags, cwd=tmp_path).stdout)
    assert [tool["name"] for tool in contract["tools"]] == [FULL]


def test_a_mounted_tool_fits_its_parents_name(service):
    parent = MCPServer("a-parent-with-a-long-name")
    parent.mount(from_openapi(LONG, service.url), prefix="pets")
    with MCPTestClient(parent, answers="accept") as client:
        listed = listed_names(client)[0]
        assert len(f"mcp__{parent.name}__{listed}") <= 64
        client.call_tool(listed, {})
        client.call_tool(f"pets_{FULL}", {})
    assert len(service.received) == 2


def test_a_listed_name_that_another_tool_has_is_refused(listed):
    server = from_openapi(LONG, UNUSED_URL)
    server.add_read(lambda: 1, name=listed)
    with pytest.raises(ConfigurationError, match=FULL), MCPTestClient(server):
        pass


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.sets(st.text("aB_-1", min_size=15, max_size=70), min_size=1, max_size=5), st.integers(1, 40)
)
def test_any_names_fit_and_stay_apart(ids, length):
    paths = {
        f"/{number}": {"get": {"operationId": each}} for number, each in enumerate(sorted(ids))
    }
    with MCPTestClient(from_openapi(describe(paths), UNUSED_URL, name="s" * length)) as client:
        names = listed_names(client)
    assert len(set(names)) == len(ids)
    assert all(len(name) + length <= 57 and name[0] not in "-1" for name in names)


def web():
    """Five levels of twenty fields, with one required path to the bottom."""
    text = {"description": "Some words. " * 30}
    schemas = {"L5": record("size", size=INTEGER, colour={"enum": [f"c{n}" for n in range(900)]})}
    for level in range(5):
        optional = {f"f{n}": ref(f"L{level + 1}") | text for n in range(20)}
        items = {"type": "array", "items": ref(f"L{level + 1}")}
        schemas[f"L{level}"] = record("main", **optional, main=items)
    return one("post", requestBody=body(ref("L0")), schemas=schemas)


def test_what_is_deep_and_optional_is_cut_first_and_still_accepted(connect, service):
    client = connect(web())
    schema = client.list_tools()[0].input_schema
    assert len(json.dumps(schema, separators=(",", ":"), ensure_ascii=False).encode()) <= 5000
    assert len(schema["properties"]) == 21 and "[cut]" in schema["description"]
    assert "[cut" in schema["properties"]["f19"]["description"]
    bottom = schema
    for _ in range(5):
        bottom = bottom["properties"]["main"]["items"]
    assert bottom["properties"]["size"] == INTEGER
    sent = {"size": 1, "colour": "c899"}
    for _ in range(5):
        sent = {"main": [], "f19": sent}
    client.call_tool("op", sent)
    assert json.loads(service.last.body) == sent
    with pytest.raises(ToolValidationError, match=r"f19\.f19\.main"):
        client.call_tool("op", {"main": [], "f19": {"main": [], "f19": {}}})


def test_required_arguments_are_never_cut():
    fields = {f"field_number_{n}": STRING for n in range(300)}
    tool = from_openapi(one("post", requestBody=body(record(*fields, **fields))), UNUSED_URL)
    assert tool.get_tool("op").input_schema["properties"] == fields


def test_under_tool_search_the_model_can_ask_for_what_was_cut(connect):
    client = connect(web(), tool_search=True)
    [found] = client.call_tool("search_tools", {"query": "op"})
    assert "part" in found["note"]
    part = "f19.main[].f3.main[0].f0.colour"
    [found] = client.call_tool("search_tools", {"query": "op", "part": part})
    assert len(found["partSchema"]["enum"]) == 900
    with pytest.raises(ToolValidationError, match=r"f19 has no field 'mian'. Did you mean 'main'"):
        client.call_tool("search_tools", {"query": "op", "part": "f19.mian"})
    hidden = connect(web(), tool_search=True, read_only=True)
    with pytest.raises(ToolValidationError, match="Unknown tool"):
        hidden.call_tool("search_tools", {"query": "op", "part": part})


def test_an_import_passes_check(tmp_path):
    description = web()
    description["paths"] |= LONG["paths"]
    (tmp_path / "api.json").write_text(json.dumps(description))
    flags = ["--openapi", "api.json", "--base-url", UNUSED_URL]
    result = invoke("check", "--strict", "--no-launch", *flags, cwd=tmp_path)
    assert result.exit_code == 0, result.output
