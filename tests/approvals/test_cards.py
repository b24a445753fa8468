"""The confirmation card's side of the wire. Chromium has the card itself, in tests/apps."""

import pytest

from mcptoolforge import MCPServer, Principal, errors
from mcptoolforge.apps import App
from mcptoolforge.rules import Ask
from mcptoolforge.testing import MCPTestClient

CARD = "mcptoolforge/card"
ANN = Principal("ann", scopes=["refunds"])


@pytest.fixture
def made():
    return []


@pytest.fixture
def server(made):
    server = MCPServer("shop")
    server.fee = 1

    @server.write(confirm=lambda amount: f"Refund {amount}, less {server.fee}?", scopes=["refunds"])
    def refund(amount: int) -> str:
        made.append(amount)
        return f"Refunded {amount}"

    @server.read
    def total() -> int:
        return sum(made)

    return server


def card_of(client, name="refund", **arguments):
    result = client.request("tools/call", {"name": name, "arguments": arguments or {"amount": 5}})
    assert result["isError"]
    return result["_meta"][CARD]


def press(client, card, action="approve", **more):
    sent = {"ticket": card["ticket"], "action": action, "version": card["request"]["version"]}
    return client.request("tools/call", {"name": "mcptoolforge_card", "arguments": sent | more})


def pages_of(client):
    return {t.name: (t.meta or {}).get("ui", {}).get("resourceUri") for t in client.list_tools()}


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25", "2025-06-18"])
def test_confirm_makes_the_original_call_once_through_middleware(server, made, revision):
    seen = []

    async def watch(context, call_next):
        seen.append(dict(context.arguments))
        return await call_next()

    server.add_middleware(watch)
    client = MCPTestClient(server, apps=True, principal=ANN, revision=revision)
    pages = pages_of(client)
    assert [name for name, page in pages.items() if page] == ["refund"]
    assert "mcptoolforge_card" in client.read_resource(pages["refund"]).content
    card = card_of(client)
    assert card["ticket"] not in str(client.last_result["content"])
    assert "approve" in client.last_result["content"][0]["text"]
    assert (card["request"]["question"], made) == ("Refund 5, less 1?", [])

    result = press(client, card)

    assert result["content"][0]["text"] == "Refunded 5" and seen == [{"amount": 5}] * 2
    for action in ("approve", "decline", "look"):
        assert press(client, card, action)["_meta"][CARD]["request"]["status"] == "ran"
    assert client.call_tool("refund", {"amount": 5}) and made == [5]
    [record] = client.audit()
    assert (record["decision"], record["approvers"][0]["way"]) == ("approved", "card")


def test_a_decline_is_final_and_the_model_hears_its_note(server, made):
    client = MCPTestClient(server, apps=True)
    card = card_of(client)
    press(client, card, "decline", note="Wrong order.")
    assert press(client, card)["_meta"][CARD]["request"]["status"] == "declined"
    with pytest.raises(errors.ConfirmationDeclinedError, match="Wrong order"):
        client.call_tool("refund", {"amount": 5})
    assert made == []


def test_a_ticket_is_good_only_whole_and_for_its_own_caller_and_scopes(server, made):
    client = MCPTestClient(server, apps=True, principal=ANN)
    card, other = card_of(client), card_of(client, amount=6)
    mixed = other["ticket"].partition(".")[0] + "." + card["ticket"].partition(".")[2]
    for ticket in (mixed, card["request"]["id"], "", "é.é"):
        assert "not valid" in press(client, card, ticket=ticket)["content"][0]["text"]
    assert press(client.as_caller(Principal("bob", scopes=["refunds"])), card)["isError"]
    with pytest.raises(errors.InsufficientScopeError):
        press(client.as_caller("ann"), card)
    assert made == []


def test_a_changed_question_needs_another_press(server, made):
    client = MCPTestClient(server, apps=True)
    first = card_of(client)
    server.fee = 4
    second = press(client, first)["_meta"][CARD]
    assert (second["request"]["question"], made) == ("Refund 5, less 4?", [])
    assert press(client, first)["_meta"][CARD]["request"]["status"] == "waiting" and made == []
    press(client, second)
    assert made == [5]


def test_an_old_card_makes_no_write(server, made):
    client = MCPTestClient(server, apps=True)
    unanswered, used = card_of(client), card_of(client, amount=6)
    press(client, used)
    client.advance("1h")
    statuses = [press(client, c)["_meta"][CARD]["request"]["status"] for c in (unanswered, used)]
    assert (statuses, made, client.list_approvals()) == (["expired", "ran"], [6], [])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"apps": True, "answers": "decline"},
        {"apps": True, "without_elicitation": "refuse"},
        {"apps": True, "read_only": True},
    ],
)
def test_other_hosts_and_servers_list_nothing_new(server, options):
    client = MCPTestClient(server, **options)
    pages = pages_of(client)
    assert pages.keys() <= {"refund", "total"} and not any(pages.values())
    assert "extensions" not in client.request("server/discover")["capabilities"]
    with pytest.raises(errors.ToolNotFoundError):
        client.call_tool("mcptoolforge_card", {"ticket": "a.b", "action": "look"})


def test_a_host_whose_dialog_is_not_used_gets_cards(server):
    client = MCPTestClient(server, apps=True, answers="accept", ask_host=False)
    assert client.request("server/discover")["capabilities"]["extensions"]
    assert press(client, card_of(client))["content"][0]["text"] == "Refunded 5"


def test_a_rule_that_asks_gives_a_card_and_an_app_of_its_own_does_not(server, tmp_path):
    (tmp_path / "page.html").write_text("<p>Hello")

    @server.write(confirm=False, rules=[Ask(when=lambda amount: amount > 1)])
    def tip(amount: int) -> None: ...

    @server.write(app=App(tmp_path / "page.html"))
    def book(amount: int) -> None: ...

    client = MCPTestClient(server, apps=True)
    assert pages_of(client)["tip"] == pages_of(client)["refund"] != pages_of(client)["book"]
    assert card_of(client, "tip")["ticket"]
    result = client.request("tools/call", {"name": "book", "arguments": {"amount": 1}})
    assert result["isError"] and CARD not in result["_meta"]


def test_under_tool_search_the_call_tool_has_the_card(server, made):
    client = MCPTestClient(server, apps=True, tool_search=True)
    assert [name for name, page in pages_of(client).items() if page] == ["call_tool"]
    call = {"name": "call_tool", "arguments": {"name": "refund", "arguments": {"amount": 5}}}
    press(client, client.request("tools/call", call)["_meta"][CARD])
    assert made == [5]


def test_the_trail_says_that_a_confirmation_has_expired(server):
    client = MCPTestClient(server, apps=True)
    card_of(client)
    client.decide(card_of(client, amount=6)["request"]["id"])
    client.advance("1h")
    ended = [(each["decision"], each["outcome"]) for each in client.audit()]
    assert ended == [("expired", "not run")] * 2


def test_a_card_gets_the_question_without_the_escapes_that_hosts_need(server):
    server.add_write(lambda what: None, "ship", confirm="Ship {what}?")
    request = card_of(MCPTestClient(server, apps=True), "ship", what="a*b*c")["request"]
    assert (request["question"], request["preview"]["question"]) == (
        r"Ship a\*b\*c?",
        "Ship a*b*c?",
    )
