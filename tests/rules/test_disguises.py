"""A rule judges what the body gets, however the call spells it."""

from datetime import datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr
from pydantic.dataclasses import dataclass

import mcptoolforge as forge
from mcptoolforge import MCPServer, RuleRefusedError
from mcptoolforge.rules import Ask, Budget, Once
from mcptoolforge.testing import MCPTestClient

BUDGET = {"rule": "budget", "limit": 100, "within": "1d"}


class Payment(BaseModel):
    model_config = ConfigDict(extra="allow")
    amount_cents: int = Field(alias="amountCents")


@dataclass
class PlainPayment:
    amount_cents: int = Field(alias="amountCents")


def client_of(fn, rules=(), settings=None, **options):
    server = MCPServer("shop")
    server.add_write(fn, "pay", rules=rules, **options)
    return MCPTestClient(server, **{"answers": "accept"} | (settings or {}))


def test_a_key_with_dots_does_not_stand_in_for_a_path():
    def pay(body: dict[str, int], **labels: int): ...

    client = client_of(pay, [Budget("body.amount", 100, "1d")])
    with pytest.raises(RuleRefusedError, match="needs 9999"):
        client.call_tool("pay", {"body": {"amount": 9999}, "body.amount": 0})


@pytest.mark.parametrize("kind", [Payment, PlainPayment])
@pytest.mark.parametrize("name", ["amountCents", "amount_cents"])
@pytest.mark.parametrize("is_budget", [True, False])
def test_a_field_goes_by_both_its_names_and_no_extra_hides_it(kind, name, is_budget):
    def pay(body: kind): ...

    deny = {"rule": "deny", "when": f"has(args.body.{name}) && args.body.{name} > 100"}
    rule = BUDGET | {"argument": f"body.{name}"} if is_budget else deny
    client = client_of(pay, settings={"rules": [rule]})
    client.call_tool("pay", {"body": {"amountCents": 5}})
    extra = {"amount_cents": 1} if kind is Payment else {}
    with pytest.raises(RuleRefusedError):
        client.call_tool("pay", {"body": {"amountCents": 9999, **extra}})


def test_no_extra_field_hides_an_amount_in_the_question():
    def pay(body: Payment): ...

    client = client_of(pay)
    client.call_tool("pay", {"body": {"amountCents": 9999, "amount_cents": 1}})
    assert '"amountCents": 9999' in client.asked[0].message


def test_keys_and_budgets_follow_what_the_validator_made_of_a_model():
    class Refund(BaseModel):
        order: str
        amount: Decimal = Decimal(0)

    def complete(refund):
        refund.order, refund.amount = refund.order.upper(), refund.amount or Decimal(900)

    def pay(refund: Refund):
        paid.append(refund.order)

    paid, rules = [], [Once("refund.order", within="1d"), Budget("refund.amount", 100, "1d")]
    client = client_of(pay, rules, validate=complete)
    with pytest.raises(RuleRefusedError, match="needs 900"):
        client.call_tool("pay", {"refund": {"order": "a1"}})
    for order in ("a1", "A1", "a1"):
        client.call_tool("pay", {"refund": {"order": order, "amount": 5}})
    assert paid == ["A1"]


def test_one_moment_is_one_key_in_any_time_zone():
    def book(at: datetime, who: str): ...

    client = client_of(book, [Once("at", within="1d")])
    client.call_tool("pay", {"at": "2026-01-01T12:00Z", "who": "a"})
    with pytest.raises(RuleRefusedError):
        client.call_tool("pay", {"at": "2026-01-01T13:00+01:00", "who": "b"})


def test_the_rules_of_a_run_add_to_the_servers():
    server = MCPServer(rules=[{"rule": "deny"}])
    server.add_write(lambda: "paid", "pay")
    with pytest.raises(RuleRefusedError):
        MCPTestClient(server, rules=[{"rule": "allow"}]).call_tool("pay")


def test_a_mounted_server_has_its_own_budget_and_its_own_questions():
    parent = MCPServer("parent", rules=[{"rule": "grant", "calls": 5, "within": "1h"}])
    for name in "ab":
        child = MCPServer(name, rules=[BUDGET | {"argument": "amount"}, {"rule": "ask"}])
        child.add_write(lambda amount: "paid", "pay")
        parent.mount(child, name)
    client = MCPTestClient(parent, answers="accept")
    assert [client.call_tool(f"{name}_pay", {"amount": 100}) for name in "ab"] == ["paid"] * 2
    assert "grant" not in client.asked[0].schema["properties"]


def test_a_secret_that_reconcile_never_saw_stays_out_of_the_trail():
    def pay(pin: SecretStr): ...

    client = client_of(pay, reconcile=lambda: "paid with hunter2")
    client.crash_next_write()
    with pytest.raises(forge.OutcomeUnknownError):
        client.call_tool("pay", {"pin": "hunter2"})
    client.resend()
    assert client.audit()[0]["outcome"] == "ok"
    assert "hunter2" not in str(client.audit())


def approved(client):
    with pytest.raises(forge.ApprovalRequiredError) as waiting:
        client.call_tool("pay")
    client.approve(waiting.value.code)


IN_A_TERMINAL = {"answers": None, "without_elicitation": "approve"}


def test_an_approved_write_that_did_not_happen_can_be_asked_for_again(paid):
    client = client_of(lambda: paid.append(1), settings=IN_A_TERMINAL)
    approved(client)
    client.crash_next_write("before body")
    with pytest.raises(forge.OutcomeUnknownError):
        client.call_tool("pay")
    client.settle(client.audit()[0]["id"], happened=False)
    with pytest.raises(forge.ToolError, match="did not take effect"):
        client.call_tool("pay")
    approved(client)
    client.call_tool("pay")
    assert paid == [1]


def test_an_approval_is_spent_though_its_rule_no_longer_matches(paid):
    is_busy = True
    rules = [Ask(lambda: is_busy)]
    client = client_of(lambda: paid.append(1), rules, IN_A_TERMINAL, confirm=False)
    approved(client)
    is_busy = False
    client.call_tool("pay")
    is_busy = True
    with pytest.raises(forge.ApprovalRequiredError):
        client.call_tool("pay")
    assert (paid, client.audit()[0]["decision"]) == ([1], "approved")
