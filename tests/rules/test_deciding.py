"""Allow, Ask, Deny and Grant."""

import asyncio
import itertools
import threading
from decimal import Decimal

import pytest
from pydantic import Field
from support.rounds import YES, begin, send
from support.spec import each_era
from support.stdio import wait_until

import mcptoolforge as forge
from mcptoolforge import Context, Depends, MCPServer, Principal, RuleRefusedError
from mcptoolforge.rules import Allow, Ask, Budget, Deny, Grant, Once
from mcptoolforge.testing import MCPTestClient

TICKED = {"grant": True}


def decisions(client):
    return [each["decision"] for each in client.audit()]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_strictest_rule_wins_in_any_order(shop, paid, order):
    rules = [
        Allow(when=lambda amount: amount != 5),
        Ask(when=lambda amount: amount > 50),
        Deny("Refunds stop at 100.", when=lambda amount: amount > 100),
    ]
    client = shop(*(rules[index] for index in order))
    for amount in (1, 5, 51):
        client.call_tool("refund", {"amount": amount})
    with pytest.raises(RuleRefusedError, match="Refunds stop at 100"):
        client.call_tool("refund", {"amount": 101})
    assert [each.message for each in client.asked] == ["Refund 5 on 1?", "Refund 51 on 1?"]
    assert decisions(client) == ["allowed by rule", "accepted", "accepted"]
    assert [each["rule"] for each in client.audit()] == [
        f"allow (rule {order.index(0) + 1} in the code)",
        None,
        f"ask (rule {order.index(1) + 1} in the code)",
    ]
    assert len(paid) == 3


@pytest.mark.parametrize("condition", [lambda: 1 / 0, lambda: 1, lambda: None, lambda: "yes"])
@pytest.mark.parametrize("kind", [Allow, Ask, lambda when: Deny("No.", when)])
def test_a_condition_that_gives_no_bool_denies_and_is_logged(shop, paid, caplog, condition, kind):
    with pytest.raises(RuleRefusedError, match="could not be judged"):
        shop(Allow(), kind(condition)).call_tool("refund")
    assert "rule 2 in the code" in caplog.text
    assert paid == []


@pytest.mark.parametrize("is_async_tool", [False, True])
@pytest.mark.parametrize("is_async_rule", [False, True])
def test_a_condition_is_called_like_a_validator(is_async_tool, is_async_rule):
    server, limit = MCPServer(), Depends(lambda: 5)

    def small(amount, ctx: Context, limit=limit):
        return ctx.principal is None and amount <= limit

    async def small_async(amount, ctx: Context, limit=limit):
        return small(amount, ctx, limit)

    def pay(amount: int = 5):
        return amount

    async def pay_async(amount: int = 5):
        return amount

    rules = [Allow(small_async if is_async_rule else small)]
    server.add_write(pay_async if is_async_tool else pay, "pay", rules=rules)
    client = MCPTestClient(server, answers="accept")
    assert [client.call_tool("pay", each) for each in ({}, {"amount": "6"})] == [5, 6]
    assert decisions(client) == ["allowed by rule", "accepted"]


async def test_rules_are_judged_again_when_the_yes_comes(shop, paid):
    is_closed = [False]
    client = shop(Deny("Closed.", when=lambda: is_closed[0]))
    yes = (await begin(client, "refund")).answered()
    is_closed[0] = True
    assert "Closed." in (await send(client, yes)).text
    assert paid == []


async def test_a_yes_to_an_ask_makes_one_write_though_the_rule_no_longer_matches(shop, paid):
    matches = iter([True])
    client = shop(Ask(when=lambda: next(matches, False)), confirm=False)
    yes = (await begin(client, "refund")).answered()
    assert [(await send(client, yes)).text for _ in range(2)] == ["refund 1"] * 2


def test_allow_does_not_answer_ctx_confirm_and_limits_forbid_it():
    server = MCPServer()

    def pay(ctx: Context):
        ctx.confirm_sync("Pay?")

    server.add_write(pay, "allowed", confirm=False, rules=[Allow(), Grant(5, "1h")])
    server.add_write(pay, "limited", confirm=False, rules=[Budget(None, 5, "1h")])
    client = MCPTestClient(server, answers=TICKED)
    for _ in range(2):
        client.call_tool("allowed")
    assert [list(each.schema["properties"]) for each in client.asked] == [["note"]] * 2
    with pytest.raises(forge.ConfigurationError, match=r"Ask\(when="):
        client.call_tool("limited")


@pytest.mark.parametrize("amount", ["NaN", "Infinity", "-Infinity"])
def test_a_number_that_passes_every_comparison_is_refused(amount):
    server = MCPServer()

    @server.write(rules=[Deny("Too much.", when=lambda amount: amount > 10)])
    def pay(amount: Decimal = Field(allow_inf_nan=True)):
        raise AssertionError

    with pytest.raises(RuleRefusedError, match="finite"):
        MCPTestClient(server, answers="accept").call_tool("pay", {"amount": amount})


@pytest.mark.parametrize("rule", [Allow(), Grant(calls=50, within="1h")])
async def test_of_equal_calls_at_once_only_one_runs_unasked(shop, paid, store, rule):
    go_on = threading.Event()
    client = shop(rule, during=lambda: go_on.wait(30), settings={"store": store})
    go_on.set()
    await client.call_tool_async("refund", {"order": 0}, answers=TICKED)
    go_on.clear()
    calls = [asyncio.create_task(begin(client, "refund")) for _ in range(10)]
    await asyncio.to_thread(wait_until, lambda: sum(each.done() for each in calls) == 9)
    go_on.set()
    questions = [each.questions for each in await asyncio.gather(*calls) if each.questions]
    assert (len(paid), len(questions)) == (2, 9)
    assert all("still running" in each["confirm"] for each in questions)
    assert "already made" in (await begin(client, "refund")).questions["confirm"]
    await client.advance_async("16m")
    assert (await begin(client, "refund")).text == "refund 3"


def test_allow_turns_into_ask_while_an_equal_write_is_unknown(shop):
    client = shop(Allow())
    client.crash_next_write()
    with pytest.raises(forge.OutcomeUnknownError):
        client.call_tool("refund")
    client.call_tool("refund", {"amount": "10.0"})
    assert "outcome is unknown" in client.asked[0].message


@each_era
def test_a_grant_covers_its_callers_next_calls_until_it_is_used_up_or_ends(shop, store, revision):
    client = shop(Grant(calls=2, within="1h"), settings={"store": store, "revision": revision})
    for order, answer in enumerate(("accept", {"grant": "true"}, TICKED, "decline", "decline")):
        client.call_tool("refund", {"order": order}, answers=answer)
    tick = client.asked[0].schema["properties"]["grant"]
    assert tick["default"] is False
    assert tick["title"] == "Also allow my next 2 calls of 'refund' for 1 hour, with any arguments"
    client.call_tool("refund", answers=TICKED)
    client.as_caller("bo").call_tool("refund")
    client.advance("61m")
    client.call_tool("refund")
    assert decisions(client) == [*["accepted"] * 3, *["granted"] * 2, *["accepted"] * 3]
    grants = [each["grant"] for each in client.audit()]
    assert grants[2] == grants[3] == grants[4] != grants[1]


async def test_a_grant_is_not_overdrawn_by_calls_at_once(shop, paid, store):
    client = shop(Grant(calls=3, within="1h"), settings={"store": store})
    await client.call_tool_async("refund", {"order": 0}, answers=TICKED)
    replies = await asyncio.gather(*(begin(client, "refund", order=n) for n in range(1, 13)))
    assert (len(paid), sum(bool(each.questions) for each in replies)) == (4, 9)


async def test_a_tick_that_was_not_offered_or_comes_with_a_no_grants_nothing(shop):
    file_grant = {"rules": [{"rule": "grant", "calls": 5, "within": "1h"}]}
    for client, action in ((shop(Ask(), settings=file_grant), YES), (shop(Grant(5, "1h")), {})):
        answer = {"action": "decline", **action, "content": TICKED}
        await send(client, (await begin(client, "refund")).answered(answer))
        assert (await begin(client, "refund")).questions


def test_a_grant_belongs_to_its_launch_and_to_one_caller(shop, tmp_path, monkeypatch):
    settings = {"store": str(tmp_path / "store.db")}
    shop(Grant(5, "1h"), settings=settings).call_tool("refund", answers=TICKED)
    shop(Grant(5, "1h"), settings=settings).call_tool("refund", {"order": 20})
    shop(Grant(5, "1h"), settings=settings | {"principal": Principal("bo")}).call_tool("refund")
    monkeypatch.setenv("DATABASE", "production")
    (client := shop(Grant(5, "1h"), settings=settings)).call_tool("refund", {"order": 30})
    assert decisions(client) == ["accepted", "granted", "accepted", "accepted"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Once("ordr", within="1d")], "Did you mean 'order'"),
        (lambda: [Budget("sum", 5, "1d")], "'sum', which is not an argument"),
        (lambda: [Allow(lambda total: True)], "'total'"),
        (lambda: [Once(within="soon")], "length of time"),
        (lambda: [Budget(None, -1, "1d")], "0 or more"),
        (lambda: [Budget(None, 1, "1d", per="team")], "'team', which is not an argument"),
        (lambda: [Grant(0, "1d")], "above 0"),
        (lambda: [Allow("amount < 5")], "must be a function"),
        (lambda: [Deny(lambda: True)], "reason first"),
        (lambda: [Allow], "list of rules"),
    ],
)
def test_a_mistake_is_refused_at_registration(shop, make, message):
    with pytest.raises(forge.ConfigurationError, match=message):
        shop(*make())
