"""Cards and approvals for another server's writes."""

import pytest
from gateway.harness import ERAS, Upstream, text_of, tool

from mcptoolforge import Principal, errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

CARD, CARD_URI = "mcptoolforge/card", "ui://mcptoolforge/confirmation-card"
SAVE = {"name": "save", "arguments": {"amount": 900}}


def press(client, card):
    sent = {"ticket": card["ticket"], "action": "approve", "version": 1}
    return client.request("tools/call", {"name": "mcptoolforge_card", "arguments": sent})


@pytest.mark.parametrize("era", ERAS)
def test_a_card_confirms_an_upstreams_write_which_never_sees_the_ticket(tmp_path, era):
    upstream = Upstream(tmp_path, era)
    upstream.offer(tool("save", read=False))
    with MCPTestClient(from_mcp(upstream.command), apps=True) as client:
        assert client.list_tools()[0].meta["ui"]["resourceUri"] == CARD_URI
        assert "Confirmation" in client.read_resource(CARD_URI).content
        card = client.request("tools/call", SAVE)["_meta"][CARD]
        assert text_of(press(client, card)) == '{"amount": 900}'
    assert len(upstream.calls) == 1 and card["ticket"] not in str(upstream.calls)


def test_there_is_no_card_while_another_servers_app_is_served(tmp_path):
    upstream = Upstream(tmp_path)
    with MCPTestClient(from_mcp(upstream.command), apps=True) as client:
        assert CARD_URI not in str(client.list_tools())
        assert CARD not in client.request("tools/call", SAVE)["_meta"]
        with pytest.raises(errors.ResourceNotFoundError):
            client.read_resource(CARD_URI)
    assert upstream.got("resources/read") == []


def test_a_page_that_no_tool_links_to_ends_the_cards_too(tmp_path):
    upstream = Upstream(tmp_path)
    upstream.offer(tool("save", read=False))
    with MCPTestClient(from_mcp(upstream.command), apps=True) as client:
        card = client.request("tools/call", SAVE)["_meta"][CARD]
        client.read_resource("ui://page")
        assert CARD not in client.request("tools/call", SAVE)["_meta"]
        with pytest.raises(errors.ToolNotFoundError):
            press(client, card)
    assert upstream.calls == []


@pytest.mark.parametrize("era", ERAS)
def test_an_approved_write_reaches_the_upstream_once(tmp_path, era):
    upstream, rules = Upstream(tmp_path, era), tmp_path / "rules.toml"
    rules.write_text('[[rules]]\nrule = "approval"\ntools = ["save"]\nby = "finance"\n')
    server = from_mcp(upstream.command, rules=[rules])
    with MCPTestClient(server, principal=Principal("ann"), answers="accept") as ann:
        with pytest.raises(errors.ApprovalPendingError) as pending:
            ann.call_tool(**SAVE)
        assert upstream.calls == []
        bob = ann.as_caller(Principal("bob", scopes=["finance"]))
        assert bob.decide(pending.value.request)["outcome"] == "ok"
        assert text_of(ann.request("tools/call", SAVE)) == '{"amount": 900}'
    assert [each["arguments"] for each in upstream.calls] == [SAVE["arguments"]]


def test_a_rules_file_puts_an_upstreams_write_to_the_callers_manager(tmp_path):
    upstream, rules = Upstream(tmp_path), tmp_path / "rules.toml"
    rules.write_text(
        '[[rules]]\nrule = "approval"\ntools = ["save"]\nescalate_after = "1h"\n'
        'by = { people = "caller.claims.manager" }\n'
        "escalate_to = { scopes = \"has(args.amount) ? 'board' : 'finance'\" }\n"
    )
    principal = Principal("ann", claims={"manager": "bob"})
    with MCPTestClient(from_mcp(upstream.command, rules=[rules]), principal=principal) as ann:
        with pytest.raises(errors.RuleRefusedError, match="names nobody"):
            ann.as_caller(Principal("cy")).call_tool(**SAVE)
        with pytest.raises(errors.ApprovalPendingError, match="by 'bob'") as pending:
            ann.call_tool(**SAVE)
        ann.advance("1h")
        dee = ann.as_caller(Principal("dee", scopes=["board"]))
        assert dee.decide(pending.value.request)["outcome"] == "ok"
    assert len(upstream.calls) == 1
