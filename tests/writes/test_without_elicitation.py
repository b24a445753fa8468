"""Hosts that cannot ask: approve, refuse and allow."""

import asyncio
import contextlib
import time
import uuid

import pytest
from pydantic import Field, SecretStr
from support.rounds import send
from support.spec import HANDSHAKES, STATELESS, each_era, each_revision

import mcptoolforge as forge
from mcptoolforge import Principal
from mcptoolforge.testing import MCPTestClient


def code_for(client, name, **arguments):
    with pytest.raises(forge.ApprovalRequiredError) as waiting:
        client.call_tool(name, arguments)
    return waiting.value.code


def trail(client):
    return [(record["decision"], record["outcome"]) for record in client.audit()]


@each_revision
def test_an_approved_call_runs_once(server, paid, revision):
    client = MCPTestClient(server, revision=revision)
    code = code_for(client, "refund", order=7)
    assert code_for(client, "refund", order=7) == code
    assert (paid, trail(client)) == ([], [("not asked", "awaiting approval")])
    client.approve(code)
    approved_at = time.time()
    client.advance(1)
    assert client.call_tool("refund", {"order": 7}) == "refund 1"
    assert (paid, trail(client)) == ([7], [("approved", "ok")])
    assert client.audit()[0]["at"] > approved_at
    with pytest.raises(forge.ConfigurationError, match="Nothing waits"):
        client.approve(code)


@pytest.mark.parametrize(
    ("revision", "capabilities"),
    [(STATELESS, {"elicitation": {"url": {}}}), ("2025-03-26", {"elicitation": {}})],
)
def test_a_client_that_cannot_show_a_form_is_not_asked(server, revision, capabilities):
    client = MCPTestClient(server, revision=revision, capabilities=capabilities, answers="accept")
    assert code_for(client, "tip")
    assert client.asked == []


async def test_calls_that_race_share_one_approval_and_one_run(server, paid):
    client = MCPTestClient(server)

    async def race():
        calls = (client.call_tool_async("refund", {"order": 7}) for _ in range(20))
        return await asyncio.gather(*calls, return_exceptions=True)

    [code] = {error.code for error in await race()}
    await client.approve_async(code)
    assert all("refund 1" in each for each in await race())
    assert (paid, len(await client.audit_async())) == ([7], 1)


@each_era
def test_a_no_in_the_terminal_is_audited_and_told(server, paid, revision):
    client = MCPTestClient(server, revision=revision)
    client.approve(code_for(client, "tip"), approved=False)
    assert trail(client) == [("declined", "not run")]
    with pytest.raises(forge.ConfirmationDeclinedError):
        client.call_tool("tip")
    assert (paid, trail(client)) == ([], [("declined", "not run")])


def test_an_approval_is_bound_as_a_yes_is(server, paid, tmp_path):
    def connect(key: SecretStr):
        paid.append(key.get_secret_value())

    server.add_write(connect, "connect", confirm="Connect?")
    server.add_write(connect, "twin", confirm="Connect?")
    twin, store = forge.MCPServer("twin"), str(tmp_path / "store.db")
    twin.mount(server)
    client = MCPTestClient(server, store=store)
    client.approve(code_for(client, "connect", key="a"))
    code_for(client, "connect", key="b")
    code_for(client, "twin", key="a")
    code_for(MCPTestClient(twin, store=store), "connect", key="a")
    code_for(MCPTestClient(server, store=store, principal=Principal("two")), "connect", key="a")
    MCPTestClient(server, store=store).call_tool("connect", {"key": "a"})
    assert paid == ["a"]


def test_a_changed_question_needs_a_new_approval(server, paid):
    rows = [3]
    server.add_write(lambda: paid.append(rows[-1]), "wipe", confirm=lambda: f"Wipe {rows[-1]}?")
    client = MCPTestClient(server)
    client.approve(code_for(client, "wipe"))
    rows.append(30)
    stale = code_for(client, "wipe")
    rows.append(300)
    fresh = code_for(client, "wipe")
    with pytest.raises(forge.ConfigurationError, match="Nothing waits"):
        client.approve(stale)
    client.approve(fresh)
    client.call_tool("wipe")
    assert (paid, client.audit()[0]["question"]) == ([300], "Wipe 300?")


def test_a_made_default_is_the_one_that_was_approved(server):
    @server.write(confirm="Make {id}?")
    def make(id: uuid.UUID = Field(default_factory=uuid.uuid4)) -> str:
        return f"Make {id}?"

    client = MCPTestClient(server)
    client.approve(code_for(client, "make"))
    approved = client.audit()[0]["question"]
    assert client.call_tool("make") == approved


def test_approvals_expire(server, paid):
    client = MCPTestClient(server)
    client.approve(code_for(client, "tip", amount=1))
    client.call_tool("tip", {"amount": 1})
    client.approve(code_for(client, "tip", amount=2))
    waiting = code_for(client, "tip", amount=3)
    client.advance("16m")
    with pytest.raises(forge.ConfigurationError, match="Nothing waits"):
        client.approve(waiting)
    for amount, why in ((2, "was not made again in time"), (3, "Nobody confirmed it in time")):
        with pytest.raises(forge.ConfirmationError, match=why):
            client.call_tool("tip", {"amount": amount})
    assert len({code_for(client, "tip", amount=amount) for amount in (1, 2, 3)} - {waiting}) == 3
    assert paid == [1]


def test_waiting_calls_are_bounded(server):
    client = MCPTestClient(server)
    codes = [code_for(client, "tip", amount=amount) for amount in range(100)]
    with pytest.raises(forge.ConfirmationError, match="100 calls already wait"):
        client.call_tool("tip", {"amount": 100})
    assert code_for(client, "tip", amount=0) == codes[0]
    client.approve(codes[0], approved=False)
    assert code_for(client, "tip", amount=100)


@pytest.mark.parametrize("at_once", [False, True])
def test_one_request_uses_one_approval_whatever_middleware_tries(server, paid, at_once):
    amounts = []

    @server.middleware
    async def try_each(context, call_next):
        async def attempt(amount):
            context.arguments["amount"] = amount
            return await call_next()

        if at_once:
            return (await asyncio.gather(*map(attempt, amounts), return_exceptions=True))[0]
        return [await attempt(amount) for amount in amounts][-1]

    client = MCPTestClient(server)
    for amount in (1, 2):
        amounts[:] = [amount]
        client.request("tools/call", {"name": "tip"})
    for request in client.list_approvals():
        client.decide(request["id"])
    amounts[:] = [1, 2]
    client.request("tools/call", {"name": "tip"})
    assert len(paid) == 1
    amounts[:] = [3 - paid[0]]
    client.request("tools/call", {"name": "tip"})
    assert sorted(paid) == [1, 2]


async def test_refuse_names_the_option_and_the_capability(server, paid):
    client = MCPTestClient(server, without_elicitation="refuse")
    error = (await send(client, {"name": "tip"}, capabilities={})).reply["error"]
    assert error["code"] == -32021
    assert error["data"] == {"requiredCapabilities": {"elicitation": {}}}
    assert "without_elicitation" in error["message"]
    assert paid == []


def test_refuse_is_a_result_for_a_handshake_client(server, paid):
    client = MCPTestClient(server, revision=HANDSHAKES[0], without_elicitation="refuse")
    result = client.request("tools/call", {"name": "tip"})
    assert result["isError"]
    assert "without_elicitation" in result["content"][0]["text"]
    assert (paid, trail(client)) == ([], [("not asked", "client cannot ask")])


@each_era
def test_allow_runs_each_call_and_says_so_but_still_asks_who_can_answer(server, paid, revision):
    @server.middleware
    async def twice(context, call_next):
        with contextlib.suppress(forge.ToolError):
            await call_next()
        return await call_next()

    client = MCPTestClient(server, revision=revision, without_elicitation="allow")
    assert [client.call_tool("tip"), client.call_tool("tip")] == ["tip 1", "tip 2"]
    with pytest.raises(forge.ConfirmationDeclinedError):
        client.call_tool("tip", answers="decline")
    assert trail(client) == [("allowed by host", "ok")] * 2 + [("declined", "not run")]


@each_era
def test_an_audit_record_tells_when_who_what_and_how_it_ended(server, revision):
    principal = Principal("clerk", "issuer")
    client = MCPTestClient(server, revision=revision, principal=principal, answers="accept")
    client.call_tool("refund", {"order": 7})
    [record] = client.audit()
    assert record["asked_at"] <= record["decided_at"] <= record["at"]
    assert dict(list(record.items())[:8]) == {
        "at": pytest.approx(time.time(), abs=60),
        "id": record["id"],
        "caller": '["issuer", "clerk"]',
        "tool": "refund",
        "arguments": {"order": 7},
        "question": "Refund order 7?",
        "decision": "accepted",
        "outcome": "ok",
    }
