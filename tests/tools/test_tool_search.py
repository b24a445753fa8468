"""A catalog behind a search tool and two call tools."""

import pytest
from support.rounds import begin, send

from mcptoolforge import (
    ConfirmationDeclinedError,
    InsufficientScopeError,
    MCPServer,
    Principal,
    ProtocolError,
    ToolError,
    ToolValidationError,
)
from mcptoolforge.testing import MCPTestClient

REFUND = {"name": "refund", "arguments": {"order": 7}}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def server(ran):
    server = MCPServer("shop", tool_search=True)

    @server.read
    def report() -> str:
        """Sum up the year, with every invoice counted."""
        return "fine"

    @server.read(name="listInvoices", tags=["billing"], rate_limit="2/d")
    def list_invoices(year: int = 2000) -> list[int]:
        """Show what was charged."""
        return [year]

    @server.write(confirm="Go ahead with {order}?", tags=["billing"])
    def refund(order: int) -> str:
        """Pay a customer back."""
        ran.append(("refund", order))
        return "paid"

    @server.write(confirm="Go ahead with {order}?")
    def erase(order: int) -> None:
        ran.append(("erase", order))

    @server.tool(annotations={"readOnlyHint": True})
    def restart() -> None:
        ran.append("restart")

    @server.read(scopes=["staff"])
    def salaries() -> int:
        return 1

    return server


@pytest.fixture
def client(server):
    with MCPTestClient(server, answers="accept") as client:
        yield client


def found(client, query, **more):
    return [each["name"] for each in client.call_tool("search_tools", {"query": query, **more})]


def test_three_tools_stand_for_the_catalog(client):
    listed = client.request("tools/list", {})["tools"]
    reads = {tool["name"]: tool.get("annotations", {}).get("readOnlyHint") for tool in listed}
    assert list(reads) == ["search_tools", "call_read_tool", "call_tool"]
    assert reads["search_tools"] and reads["call_read_tool"] and not reads["call_tool"]


def test_search_ranks_names_descriptions_and_tags(client):
    assert found(client, "invoice") == ["listInvoices", "report"]
    assert found(client, "paying customers back")[0] == "refund"
    assert set(found(client, "billing")) == {"listInvoices", "refund"}
    assert found(client, "invoice", limit=1) == ["listInvoices"]
    assert found(client, "zebra") == []


def test_a_long_description_does_not_bury_a_name(server, client):
    server.add_read(lambda: 1, name="ticket_open", description="Opens one. " + "Detail. " * 200)
    server.add_read(lambda: 1, name="ticket_open_hours_report", description="Opens one.")
    assert found(client, "open a ticket")[0] == "ticket_open"


def test_search_gives_what_a_call_needs(server, client):
    [tool] = client.call_tool("search_tools", {"query": "refund"})
    assert tool == {
        "name": "refund",
        "description": "Pay a customer back.",
        "category": "write",
        "inputSchema": server.get_tool("refund").input_schema,
    }


@pytest.mark.parametrize(
    "query",
    ['"refund', "refund*)", "NOT refund", "tags:refund", "refund\x00'; --", "refund " * 9999],
    ids=lambda query: ascii(query[:12]),
)
def test_a_query_is_only_words(client, query):
    assert found(client, query)[0] == "refund"


def test_search_follows_the_catalog(server, client):
    assert found(client, "weather refund") == ["refund"]
    child = MCPServer("sky")
    server.mount(child, prefix="sky", scopes=[])
    child.add_read(lambda: "rain", name="weather")
    server.remove_tool("refund")
    assert found(client, "weather refund") == ["sky_weather"]
    assert client.call_tool("call_read_tool", {"name": "sky_weather"}) == "rain"


@pytest.mark.parametrize("arguments", [{"year": 2024}, '{"year": "2024"}'])
def test_a_call_gives_the_tools_own_result(client, arguments):
    assert client.call_tool("call_read_tool", {"name": "listInvoices", "arguments": arguments}) == [
        2024
    ]


def test_mistakes_are_told_to_the_model(client):
    with pytest.raises(
        ToolValidationError, match="Tool 'refund': missing required parameter 'order'"
    ):
        client.call_tool("call_tool", {"name": "refund"})
    with pytest.raises(ToolValidationError, match=r"(?s)refund.*search_tools"):
        client.call_tool("call_tool", {"name": "refnud"})
    with pytest.raises(ToolValidationError, match="missing required parameter 'name'"):
        client.call_tool("call_tool", {})


@pytest.mark.parametrize(
    "sent", [REFUND, {"name": "restart"}, {"name": "call_tool", "arguments": REFUND}]
)
def test_the_call_tool_for_reads_refuses_anything_else(client, ran, sent):
    with pytest.raises(ToolValidationError):
        client.call_tool("call_read_tool", sent)
    assert (ran, client.asked) == ([], [])


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_a_gate_holds(server, ran, revision):
    with MCPTestClient(server, revision=revision) as client:
        with pytest.raises(ConfirmationDeclinedError):
            client.call_tool("call_tool", REFUND, answers="decline")
        assert ran == []
        assert client.call_tool("call_tool", REFUND, answers="accept") == "paid"
        assert client.asked[0].message == "Go ahead with 7?"
        assert client.asked[1].message.startswith("Warning: an equal write was declined")
        assert [record["tool"] for record in client.audit()] == ["refund"] * 2
    assert ran == [("refund", 7)]


def test_a_resent_yes_runs_nothing_more(client, ran):
    client.call_tool("call_tool", REFUND)
    client.resend()
    assert ran == [("refund", 7)]


async def test_a_yes_is_bound_to_the_tool_that_was_asked_about(server, ran):
    async with MCPTestClient(server) as client:
        yes = (await begin(client, "call_tool", **REFUND)).answered()
        swapped = await send(client, yes | {"arguments": REFUND | {"name": "erase"}})
        assert swapped.code and ran == []
        assert (await send(client, yes)).text == "paid"
    assert ran == [("refund", 7)]


def test_middleware_sees_the_real_tool_once(server):
    seen = []

    @server.middleware
    async def note(context, call_next):
        seen.append((context.tool_name, context.arguments))
        return await call_next()

    with MCPTestClient(server) as client:
        client.call_tool("call_read_tool", {"name": "listInvoices", "arguments": {"year": 1}})
    assert seen == [("listInvoices", {"year": 1})]


def test_scopes_hold(server):
    with MCPTestClient(server, principal=Principal("guest")) as client:
        assert found(client, "salaries") == []
        for door in ("call_read_tool", "call_tool"):
            with pytest.raises(InsufficientScopeError):
                client.call_tool(door, {"name": "salaries"})
        with pytest.raises(ToolValidationError) as refusal:
            client.call_tool("call_tool", {"name": "salarie"})
        assert "salaries" not in str(refusal.value)
    with MCPTestClient(server, principal=Principal("clerk", scopes=["staff"])) as client:
        assert found(client, "salaries") == ["salaries"]
        assert client.call_tool("call_read_tool", {"name": "salaries"}) == 1


def test_a_limit_belongs_to_the_tool_however_it_is_called(client):
    client.call_tool("call_read_tool", {"name": "listInvoices"})
    client.call_tool("listInvoices", {})
    with pytest.raises(ToolError, match="'listInvoices' is over its rate limit"):
        client.call_tool("call_tool", {"name": "listInvoices"})
    assert client.call_tool("call_read_tool", {"name": "report"}) == "fine"


@pytest.mark.parametrize("options", [{"tools": ["report"]}, {"tags": ["billing"]}])
def test_what_a_filter_leaves_out_can_be_neither_found_nor_called(server, ran, options):
    with MCPTestClient(server, answers="accept", **options) as client:
        assert found(client, "erase") == []
        with pytest.raises(ToolValidationError, match="Unknown tool"):
            client.call_tool("call_tool", REFUND | {"name": "erase"})
    assert ran == []


def test_a_read_only_server_has_no_call_tool_for_the_rest(server, ran):
    with MCPTestClient(server, answers="accept", read_only=True) as client:
        assert [tool.name for tool in client.list_tools()] == ["search_tools", "call_read_tool"]
        assert found(client, "refund") == []
        with pytest.raises(ProtocolError):
            client.call_tool("call_tool", REFUND)
    assert ran == []
