"""A 2026-07-28 client holds the yes, so it can send it again, late, altered or elsewhere."""

import asyncio
import base64
import json
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr
from support.rounds import CAN_ASK, NO, YES, begin, send

import mcptoolforge as forge
from mcptoolforge import Context, Depends, MCPServer, Principal
from mcptoolforge.testing import MCPTestClient


async def test_a_resend_gets_the_first_result_though_the_validator_would_refuse(client, paid):
    yes = (await begin(client, "refund", order=7)).answered()
    replies = [await send(client, yes) for _ in range(20)]
    assert {reply.text for reply in replies} == {"refund 1"}
    assert [reply.is_repeat for reply in replies] == [False] + [True] * 19
    assert paid == [7]
    assert len(await client.audit_async()) == 1


async def test_resends_that_race_all_get_the_one_result(client, paid):
    yes = (await begin(client, "refund", order=7)).answered()
    replies = await asyncio.gather(*(send(client, yes) for _ in range(30)))
    assert {reply.text for reply in replies} == {"refund 1"}
    assert sum(not reply.is_repeat for reply in replies) == 1
    assert paid == [7]


class Refund(BaseModel):
    amount: Decimal


def test_the_test_client_resends(server, client, paid):
    @server.write
    def pay() -> Refund:
        paid.append(1)
        return Refund(amount=Decimal("2.50"))

    assert client.call_tool("pay") == client.resend() == Refund(amount=Decimal("2.50"))
    assert paid == [1]


@pytest.mark.parametrize(
    "ending",
    [
        None,
        {"big": 10**30, "text": "nul \x00 and \ud800"},
        [forge.Image(b"\x89PNG", "image/png"), "caption"],
        forge.ToolResult("done", {"n": 1}, meta={"cost": Decimal("1.5")}),
        forge.ToolResult("refused", is_error=True),
        "x" * 2_000_000,
        object(),
        forge.ToolError("The bank said no."),
        KeyError("private"),
        SystemExit(1),
        forge.ProtocolError(-31000, "Away", {"for": Decimal("1.5")}),
    ],
    ids=lambda ending: type(ending).__name__,
)
async def test_however_the_body_ended_a_resend_is_told_the_same(server, client, paid, ending):
    @server.write
    def pay():
        paid.append(1)
        if isinstance(ending, BaseException):
            raise ending
        return ending

    yes = (await begin(client, "pay")).answered()
    first = (await send(client, yes)).reply
    second = (await asyncio.wait_for(send(client, yes), 10)).reply
    second.get("result", {}).get("_meta", {}).pop("mcptoolforge/repeat", None)
    assert second | {"id": 0} == first | {"id": 0}
    assert paid == [1]


async def test_resending_an_earlier_round_makes_no_second_confirmation(server, client, paid):
    async def reason(ctx: Context):
        return (await ctx.elicit("Why?", str)).data

    server.add_write(lambda why=Depends(reason): paid.append(why), "pay")
    asked = await begin(client, "pay")
    branches = [
        await send(client, asked.answered(YES | {"content": {"value": why}})) for why in "ab"
    ]
    replies = [await send(client, branch.answered()) for branch in branches]
    replies.append(await send(client, branches[1].params))
    assert [reply.is_repeat for reply in replies] == [False, True, True]
    assert paid == ["a"]


@pytest.mark.parametrize("response", [NO, {"action": "cancel"}, {"action": 1}, {}, None, "accept"])
async def test_anything_but_a_yes_spends_the_confirmation(client, paid, response):
    asked = await begin(client, "tip")
    refused = await send(client, asked.answered(response))
    assert refused.result["isError"]
    assert (await send(client, asked.answered(YES))).text == refused.text
    assert paid == []


async def test_a_no_after_the_run_does_not_hide_it(client):
    asked = await begin(client, "tip")
    await send(client, asked.answered(YES))
    assert (await send(client, asked.answered(NO))).text == "tip 1"
    assert [record["decision"] for record in await client.audit_async()] == ["accepted"]


async def test_a_missing_answer_is_asked_for_again_in_the_same_confirmation(client, paid):
    asked = await begin(client, "tip")
    again = await send(client, asked.answered(other=YES))
    assert again.questions == asked.questions == {"confirm": "Tip 1?"}
    for each in (again, asked):
        assert (await send(client, each.answered())).text == "tip 1"


@pytest.mark.parametrize("state", [{}, {"requestState": None}])
async def test_a_yes_that_nobody_asked_for_runs_nothing(client, paid, state):
    reply = await send(client, {"name": "tip", "inputResponses": {"confirm": YES}} | state)
    assert reply.questions == {"confirm": "Tip 1?"}
    assert (await send(client, reply.answered(other=YES))).questions == reply.questions
    assert paid == []


async def test_a_yes_sent_ahead_of_its_question_runs_nothing(server, client, paid):
    async def reason(ctx: Context):
        await ctx.elicit("Ready?")

    server.add_write(lambda _=Depends(reason): paid.append(1), "pay", confirm="Pay?")
    asked = await begin(client, "pay")
    reply = await send(client, asked.answered(question=YES, confirm=YES))
    assert (reply.questions, paid) == ({"confirm": "Pay?"}, [])


async def test_altered_state_is_refused(client, paid):
    yes = (await begin(client, "tip")).answered()
    state = yes["requestState"]
    version, payload, signature = state.split(".")
    renamed = json.loads(base64.urlsafe_b64decode(payload)) | {"id": "0" * 32}
    forged = base64.urlsafe_b64encode(json.dumps(renamed).encode()).decode()
    flipped = [
        state[:at] + ("B" if state[at] == "A" else "A") + state[at + 1 :]
        for at in range(0, len(state), 5)
    ]
    others = ["", 7, {}, [state], state + "=", state + ".", state[:-1], state.upper(), state + "é"]
    for altered in [f"{version}.{forged}.{signature}", *flipped, *others]:
        assert (await send(client, yes | {"requestState": altered})).code == -32602
    assert paid == []


async def test_a_yes_is_of_no_use_for_another_tool_or_other_arguments(server, client, paid):
    def connect(key: SecretStr):
        paid.append(key)

    server.add_write(connect, "connect", confirm="Connect?")
    server.add_write(connect, "twin", confirm="Connect?")
    yes = (await begin(client, "connect", key="hunter2")).answered()
    assert b"hunter2" not in base64.urlsafe_b64decode(yes["requestState"].split(".")[1])
    assert (await send(client, yes | {"name": "twin"})).code == -32602
    assert (await send(client, yes | {"arguments": {"key": "hunter3"}})).code == -32602
    assert paid == []


async def test_a_yes_is_of_no_use_to_another_caller_server_or_store(server, paid, tmp_path):
    twin = MCPServer("twin")
    twin.mount(server)
    store, owner = str(tmp_path / "store.db"), Principal("one", "issuer")
    yes = (await begin(MCPTestClient(server, store=store, principal=owner), "tip")).answered()
    for other in (
        MCPTestClient(server, store=store, principal=Principal("two", "issuer")),
        MCPTestClient(server, store=store, principal=Principal("one", "another issuer")),
        MCPTestClient(server, store=store),
        MCPTestClient(twin, store=store, principal=owner),
        MCPTestClient(server, principal=owner),
    ):
        assert (await send(other, yes)).code == -32602
    assert (await send(MCPTestClient(server, store=store, principal=owner), yes)).text == "tip 1"


async def test_after_expiry_an_unused_yes_runs_nothing_and_a_used_one_keeps_its_result(
    server, paid
):
    client = MCPTestClient(server, confirmation_ttl=60)
    used = (await begin(client, "tip")).answered()
    await send(client, used)
    unused = (await begin(client, "tip")).answered()
    await client.advance_async(61)
    assert "expired" in (await send(client, unused)).reply["error"]["message"]
    assert (await send(client, used)).text == "tip 1"
    assert paid == [1]


async def test_a_yes_that_expires_in_the_validator_runs_nothing(server, paid):
    pauses = [1, 60]

    async def slowly():
        await client.advance_async(pauses.pop(0))

    server.add_write(lambda: paid.append(1), "pay", validate=slowly)
    client = MCPTestClient(server, confirmation_ttl=60)
    assert (await send(client, (await begin(client, "pay")).answered())).code == -32602
    assert (paid, pauses) == ([], [])


@pytest.mark.parametrize("mode", ["approve", "refuse", "allow"])
async def test_a_yes_resent_without_the_capability_is_still_one_confirmation(server, paid, mode):
    client = MCPTestClient(server, without_elicitation=mode)
    asked = await begin(client, "tip")
    await send(client, asked.answered(), CAN_ASK)
    # With "approve", this leaves an equal call waiting under an id that nobody has spent.
    await send(client, asked.params, capabilities={})
    before = len(paid)
    assert (await send(client, asked.answered(), capabilities={})).text == "tip 1"
    assert len(paid) == before
