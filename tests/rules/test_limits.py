"""Once and Budget."""

import asyncio
import threading
from decimal import Decimal

import pytest
from support.rounds import begin, send
from support.stdio import wait_until

import mcptoolforge as forge
from mcptoolforge import RuleRefusedError
from mcptoolforge.rules import Allow, Budget, Once
from mcptoolforge.testing import MCPTestClient


def refund(client, order=1, amount=10):
    return client.call_tool("refund", {"order": order, "amount": amount})


def raising(*errors):
    coming = iter(errors)

    def during():
        if error := next(coming, None):
            raise error

    return during


def test_once_repeats_for_an_equal_call_and_refuses_the_rest(shop, paid, store):
    def unpaid(order):
        if order in dict(paid):
            raise ValueError("Paid.")

    client = shop(Once("order", within="2d"), settings={"store": store})
    assert [refund(client, 1, amount) for amount in (20, 20.0, "20.00")] == ["refund 1"] * 3
    assert client.last_result["_meta"]["mcptoolforge/repeat"]
    assert "This is a repeat" in client.last_result["content"][1]["text"]
    for who, amount in ((client, 21), (client.as_caller("bo"), 20)):
        with pytest.raises(RuleRefusedError, match=r"same order was already made at 2\d+-") as no:
            refund(who, 1, amount)
        assert "refund 1" not in str(no.value)
    assert len(client.asked) == 1
    restarted = shop(Once("order", within="2d"), validate=unpaid, settings={"store": store})
    restarted.advance("47h")
    restarted._store.purge.run()
    assert refund(restarted, 1, 20) == "refund 1"
    client.advance("49h")
    assert refund(client, 1, 20) == "refund 2"


def test_another_launch_is_refused_and_gets_no_result(shop, tmp_path, monkeypatch):
    settings = {"store": str(tmp_path / "store.db")}
    refund(shop(Once(within="1d"), settings=settings))
    monkeypatch.setenv("DATABASE", "production")
    with pytest.raises(RuleRefusedError, match="already made"):
        refund(shop(Once(within="1d"), settings=settings))


@pytest.mark.parametrize("options", [{}, {"confirm": False}])
async def test_equal_calls_at_once_wait_for_the_one_write(shop, paid, store, options):
    go_on = threading.Event()
    rules = Once("order", within="1d"), Allow()
    clients = [
        shop(*rules, during=lambda: go_on.wait(30), settings={"store": store}, **options)
        for _ in range(2)
    ]
    calls = asyncio.gather(*(begin(client, "refund") for client in clients * 6))
    await asyncio.to_thread(wait_until, lambda: paid)
    assert "still running" in (await begin(clients[0], "refund", amount=5)).text
    go_on.set()
    assert [each.text for each in await calls] == ["refund 1"] * 12


async def test_two_yeses_for_one_key_make_one_write(shop, paid):
    client = shop(Once("order", within="1d"))
    yeses = [(await begin(client, "refund", amount=n)).answered() for n in (1, 1, 2)]
    texts = [(await send(client, yes)).text for yes in yeses]
    assert texts[:2] == ["refund 1"] * 2
    assert "already made" in texts[2]


@pytest.mark.parametrize("per", ["caller", "server"])
@pytest.mark.parametrize("way", ["allowed", "confirmed", "no gate"])
async def test_calls_at_once_on_two_replicas_stay_within_a_budget(shop, paid, store, per, way):
    rules = [Budget("amount", 100, "1d", per), *([Allow()] if way == "allowed" else [])]
    options = {"confirm": False} if way == "no gate" else {}
    replicas = [shop(*rules, settings={"store": store}, **options) for _ in range(2)]
    callers = [replica.as_caller(name) for replica in replicas for name in ("ann", "bo")]
    calls = [
        each.call_tool_async("refund", {"order": order, "amount": 15})
        for order, each in enumerate(callers * 6)
    ]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert len(paid) == (12 if per == "caller" else 6)
    assert sum(isinstance(each, RuleRefusedError) for each in results) == 24 - len(paid)


def test_a_budget_is_exact_and_slides(shop, store):
    client = shop(Budget("amount", 0.3, "1h"), Budget(None, 5, "1d"), settings={"store": store})
    refund(client, amount=0.1)
    client.advance("30m")
    refund(client, amount="-0.20")
    with pytest.raises(RuleRefusedError, match=r"and 0\.00 is left\. More comes free at .*enough"):
        refund(client, amount="0.15")
    assert len(client.asked) == 2
    client.advance("31m")
    with pytest.raises(RuleRefusedError, match=r"and 0\.10 is left"):
        refund(client, amount="0.10000000000000000000000000000000001")
    with pytest.raises(RuleRefusedError, match="waiting will not help"):
        refund(client, amount=1)
    refund(client, amount=0.1)
    refund(client, amount=0)
    refund(client, order=2, amount=0)
    with pytest.raises(RuleRefusedError, match="5 calls in 1 day"):
        refund(client, amount=0)


async def test_waiting_for_a_person_reserves_nothing(shop, paid):
    client = shop(Budget("amount", 10, "1d"))
    first, second = [(await begin(client, "refund", order=n)).answered() for n in range(2)]
    assert (await send(client, second)).text == "refund 1"
    assert "0 is left" in (await send(client, first)).text


@pytest.mark.parametrize("rule", [Once("order", within="1h"), Budget("amount", 15, "1h")])
@pytest.mark.parametrize(
    ("error", "is_free_at_once", "is_free_after_window"),
    [
        (forge.NotDoneError("No funds."), True, True),
        (ValueError(), False, True),
        (forge.OutcomeUnknownError("No reply."), False, False),
    ],
)
def test_what_each_outcome_keeps(shop, store, rule, error, is_free_at_once, is_free_after_window):
    client = shop(rule, during=raising(error), settings={"store": store})

    def is_free(amount):
        arguments = {"amount": amount}
        return not client.request("tools/call", {"name": "refund", "arguments": arguments}).get(
            "isError"
        )

    assert not is_free(10)
    assert is_free(11) == is_free_at_once
    client.advance("3d")
    client._store.purge.run()
    assert is_free(12) == is_free_after_window
    if not is_free_after_window:
        client.settle(client.audit()[0]["id"], happened=False)
        assert is_free(13)


def test_while_a_key_is_unknown_the_equal_call_is_refused_too(shop, paid):
    client = shop(Once("order", within="1d"))
    client.crash_next_write("before body")
    with pytest.raises(forge.OutcomeUnknownError):
        refund(client)
    with pytest.raises(RuleRefusedError, match="outcome is unknown"):
        refund(client)
    assert paid == []


def test_a_rule_can_reach_inside_an_argument():
    server = forge.MCPServer()

    @server.write(confirm=False, rules=[Budget("body.amount", 5, "1d")])
    def pay(body: dict[str, Decimal]):
        pass

    client = MCPTestClient(server)
    client.call_tool("pay", {"body": {"amount": 5}})
    for body, reason in (({"amount": 1}, "0 is left"), ({}, "needs the argument")):
        with pytest.raises(RuleRefusedError, match=reason):
            client.call_tool("pay", {"body": body})
