"""Closing an unknown outcome: by `reconcile`, by a person, or by the run itself."""

import asyncio
import json
import threading
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import Field, SecretStr
from support.project_cli import invoke
from support.rounds import begin, send
from support.stdio import wait_until

import mcptoolforge as forge
from mcptoolforge import Context, Depends, MCPServer, RuleRefusedError, ToolError
from mcptoolforge._tools import reconciling
from mcptoolforge.rules import Budget, Once
from mcptoolforge.testing import MCPTestClient

RULES = Once("order", within="1d"), Budget("amount", 10, "1d")


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(reconciling, "_LOOK_EVERY", 0.02)


def crashed(client, when="after body", **arguments):
    client.crash_next_write(when)
    with pytest.raises(forge.OutcomeUnknownError):
        client.call_tool("refund", arguments)
    return client


def settled(client):
    return wait_until(lambda: client.audit()[0]["settled"] and client.audit()[0])


@pytest.mark.parametrize("confirm", [True, False])
def test_reconcile_finds_the_real_result(store, confirm):
    server, made = MCPServer(), {}

    def find(idempotency_key, amount, reference, rows=Depends(lambda: made)):
        assert (type(amount), rows[idempotency_key]) == (Decimal, reference)
        return {"paid": str(amount), "card": "4111"}

    @server.write(reconcile=find, confirm=confirm)
    def refund(
        amount: Decimal,
        pin: SecretStr,
        ctx: Context,
        reference: UUID = Field(default_factory=uuid4),
    ):
        made[ctx.idempotency_key] = reference

    @server.middleware
    async def without_card(context, call_next):
        result = await call_next()
        return {"paid": result["paid"]} if isinstance(result, dict) else result

    client = MCPTestClient(server, answers="accept", store=store)
    crashed(client, amount="20.00", pin="hunter2")
    claims = client._store.database.transact(lambda t: t.rows("SELECT * FROM mcptoolforge_claims"))
    assert "hunter2" not in str(claims)
    record = settled(client)
    assert (record["outcome"], record["settled"]["by"], len(made)) == ("ok", "reconcile", 1)
    if confirm:
        assert client.resend() == {"paid": "20.00"}


class LazyQuery:
    def __iter__(self):
        return iter(())


class AsyncQuery:
    async def __aiter__(self):
        for row in ():
            yield row


EMPTY = [[], set(), deque(), iter([]), AsyncQuery()]


@pytest.mark.parametrize("answer", [None, False, *EMPTY, forge.NotDoneError("No such refund.")])
def test_its_no_is_recorded_and_only_a_persons_frees_anything(shop, paid, store, answer):
    def find():
        if isinstance(answer, Exception):
            raise answer
        return answer

    client = crashed(shop(*RULES, reconcile=find, settings={"store": store}), "before body")
    record = settled(client)
    assert (record["outcome"], record["effect"]) == ("error", "not done")
    with pytest.raises(forge.ToolExecutionError, match="did not take effect"):
        client.resend()
    client.advance("3d")
    for order in (1, 2):
        with pytest.raises(RuleRefusedError):
            client.call_tool("refund", {"order": order})
    client.settle(record["id"], happened=False, note="Asked the bank.")
    assert client.audit()[0]["settled"]["note"] == "Asked the bank."
    assert (client.call_tool("refund"), len(paid)) == ("refund 1", 1)


@pytest.mark.parametrize(
    "zero",
    [0, 0.0, Decimal(0), "", (0, None), iter([(0,)]), [(False,)], [{"count": 0}], LazyQuery()],
)
def test_a_count_of_zero_is_not_taken_for_the_result(shop, caplog, zero):
    answers = iter([zero, forge.ToolResult(structured_content=0)])
    client = crashed(shop(reconcile=lambda: next(answers)))
    assert settled(client)["result"] == "0"
    assert "reconcile returned 0" in caplog.text


def test_a_found_record_that_can_be_iterated_is_the_result(shop):
    @dataclass
    class Order:
        id: str

        def __iter__(self):
            return iter(())

    record = settled(crashed(shop(reconcile=lambda: Order("o-1"))))
    assert (record["outcome"], "o-1" in record["result"]) == ("ok", True)


def test_it_is_tried_again_with_back_off_until_it_can_tell(shop, caplog):
    answers = [forge.OutcomeUnknownError("The bank is down."), OSError(), "found"]
    tries = []

    def find():
        tries.append(client._store.clock.now())
        if isinstance(answers[len(tries) - 1], Exception):
            raise answers[len(tries) - 1]
        return answers[-1]

    client = shop(reconcile=find)
    crashed(client)
    assert settled(client)["result"] == "found"
    assert (tries[1] - tries[0] > 0.9, tries[2] - tries[1] > 1.9) == (True, True)
    assert "will be tried again" in caplog.text


def test_another_launch_is_believed_only_if_it_finds_the_key(shop, tmp_path, monkeypatch):
    settings, looks = {"store": str(tmp_path / "store.db")}, []

    def cannot_tell(idempotency_key):
        raise forge.OutcomeUnknownError

    def staging(idempotency_key):
        looks.append(idempotency_key)
        return "found" if looks[1:] else None

    with shop(reconcile=cannot_tell, settings=settings) as production:
        crashed(production)
    monkeypatch.setenv("DATABASE", "staging")
    with shop(reconcile=staging, settings=settings) as other:
        other.advance("1h")
        assert settled(other)["result"] == "found"


@pytest.mark.parametrize("happened", [False, True])
async def test_a_run_that_ends_after_it_was_settled_has_the_last_word(shop, paid, store, happened):
    go_on = threading.Event()
    frozen = shop(*RULES, during=lambda: go_on.wait(30), settings={"store": store})
    other = shop(*RULES, settings={"store": store})
    yes = (await begin(frozen, "refund")).answered()
    running = asyncio.create_task(send(frozen, yes))
    await asyncio.to_thread(wait_until, lambda: paid)
    [record] = await other.audit_async()
    with pytest.raises(forge.ConfigurationError, match="still running"):
        await other.settle_async(record["id"], happened)
    await other.advance_async("1m")  # To this replica, the first has been silent for a minute.
    await other.settle_async(record["id"], happened)
    if not happened:
        await other.call_tool_async("refund", {"order": 2})
    go_on.set()
    result = (await running).text
    record = (await other.audit_async())[0]
    assert (record["outcome"], record["conflict"], record["effect"]) == ("ok", not happened, None)
    assert (await send(other, yes)).text == result
    assert "already made" in (await begin(other, "refund", amount=0)).text
    [total] = other._store.database.transact(
        lambda t: t.rows("SELECT total FROM mcptoolforge_budgets")
    )
    assert Decimal(total[0]) == 10 * len(paid)


def test_settling_is_final_and_revives_no_yes(shop, paid):
    client = crashed(shop())
    client.settle(client.audit()[0]["id"], happened=False)
    with pytest.raises(forge.ToolExecutionError, match="did not take effect"):
        client.resend()
    client.call_tool("refund")
    assert ["Warning" in each.message for each in client.asked] == [False, False]
    for record in client.audit():
        with pytest.raises(forge.ConfigurationError, match="outcome is known"):
            client.settle(record["id"], happened=True)


def test_a_failed_write_that_holds_a_budget_can_be_settled_days_later(shop, store, tmp_path):
    def fail():
        raise ToolError("The bank said no.")

    client = shop(Budget("amount", limit=10, within="30d"), during=fail, settings={"store": store})
    with pytest.raises(ToolError, match="The bank"):
        client.call_tool("refund")
    client.advance("2d")
    client._store.purge.run()
    flags = "--store", store, "--name", "shop", "--outcome", "unknown", "--json"
    listed = invoke("audit", *flags, cwd=tmp_path)
    [record] = json.loads(listed.stdout)
    client.settle(record["id"], happened=False)
    with pytest.raises(ToolError, match="The bank"):
        client.call_tool("refund")
