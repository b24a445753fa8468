"""The offer of a grant, wherever a caller gives their own yes."""

import pytest
from approvals.test_cards import card_of, press

from mcptoolforge import MCPServer, Principal, errors
from mcptoolforge.rules import Approval, Grant
from mcptoolforge.testing import MCPTestClient

OFFER = "Also allow my next 2 calls of 'refund' for 1 hour, with any arguments"


@pytest.fixture
def server():
    server = MCPServer("shop")
    server.fee = 1
    rules = [Grant(calls=2, within="1h"), Approval("finance", when=lambda amount: amount > 100)]

    @server.write(confirm=lambda amount: f"Refund {amount}, less {server.fee}?", rules=rules)
    def refund(amount: int) -> str:
        return f"Refunded {amount}"

    return server


def runs_unasked(client, amount):
    result = client.request("tools/call", {"name": "refund", "arguments": {"amount": amount}})
    return not result.get("isError")


@pytest.mark.parametrize("is_taken", [True, False])
def test_the_card_makes_the_offer(server, is_taken):
    with MCPTestClient(server, apps=True) as client:
        card = card_of(client)
        assert card["request"]["offer"] == OFFER
        assert not press(client, card, grant=is_taken).get("isError")
        assert [runs_unasked(client, amount) for amount in (6, 7, 8)] == [is_taken] * 2 + [False]


def test_a_tick_does_not_carry_over_to_a_changed_question(server):
    with MCPTestClient(server, apps=True) as client:
        card = card_of(client)
        server.fee = 2
        changed = press(client, card, grant=True)["_meta"]["mcptoolforge/card"]
        assert not press(client, changed).get("isError")
        assert not runs_unasked(client, 6)


def test_the_inbox_offers_a_grant_to_the_caller_and_none_to_an_approver(server):
    with MCPTestClient(server, principal=Principal("ann")) as ann:
        assert not runs_unasked(ann, 5)
        [own] = ann.list_approvals()
        ann.decide(own["id"], grant=True)
        assert [runs_unasked(ann, amount) for amount in (5, 6, 900)] == [True, True, False]

        bob = ann.as_caller(Principal("bob", scopes=["finance"]))
        [request] = bob.list_approvals()
        assert request["offer"] is None
        with pytest.raises(errors.ConfirmationError, match="offers no grant"):
            bob.decide(request["id"], grant=True)
