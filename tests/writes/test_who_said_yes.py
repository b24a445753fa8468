"""A yes counts for the call, the launch and the question that the person saw, and for no other."""

import asyncio
import itertools
import threading
from decimal import Decimal
from uuid import UUID, uuid4

import jsonschema_rs
import pytest
from pydantic import BaseModel, ConfigDict, Field
from support.http_server import HttpServer
from support.jobs import confirmed, text_of
from support.office import ASKS, FILE, Office, question_of
from support.rounds import YES, begin, send
from support.spec import each_era
from support.stdio import until, wait_until

import mcptoolforge as forge
from mcptoolforge import Context, Principal
from mcptoolforge.testing import MCPTestClient


@each_era
@pytest.mark.parametrize("action", ["accept", "decline"])
def test_the_note_goes_in_the_trail(server, revision, action):
    answer = {"action": action, "content": {"note": " ticket 7 "}}
    client = MCPTestClient(server, revision=revision, answers=answer)
    result = client.request("tools/call", {"name": "tip"})
    assert client.audit()[0]["note"] == "ticket 7"
    assert ("Their note: ticket 7" in str(result)) == (action == "decline")


@pytest.mark.parametrize("schema", [None, {"type": "object"}])
def test_no_form_goes_out_without_a_field(server, schema):
    @server.tool
    async def ask(ctx: Context) -> str:
        return (await ctx.elicit("Go on?", schema)).action

    client = MCPTestClient(server, answers={"note": "yes"})
    assert client.call_tool("ask") == "accept"
    assert client.asked[0].schema["properties"]


@each_era
@pytest.mark.parametrize("action", ["decline", "cancel"])
def test_a_host_that_answers_unseen_can_be_left_out(server, paid, revision, action):
    with pytest.raises(forge.ConfirmationError, match=r"person or their host.*--no-ask-host"):
        MCPTestClient(server, revision=revision, answers=action).call_tool("tip")
    client = MCPTestClient(server, revision=revision, answers=action, ask_host=False)
    with pytest.raises(forge.ApprovalRequiredError) as waiting:
        client.call_tool("tip")
    client.approve(waiting.value.code)
    assert (client.call_tool("tip"), client.asked, paid) == ("tip 1", [], [1])
    refusing = MCPTestClient(server, answers="accept", ask_host=False, without_elicitation="refuse")
    with pytest.raises(forge.ConfirmationError, match="ask_host=False"):
        refusing.call_tool("tip")


@pytest.mark.parametrize("differs_in", ["environment", "folder", "flags"])
def test_an_approval_belongs_to_its_launch(tmp_path, differs_in):
    office = Office(tmp_path)
    flags = ["--production"] if differs_in == "flags" else []
    other = {"environment": {"env": {"DATABASE": "production"}}, "folder": {"cwd": tmp_path}}
    with office.start() as staging, office.start(*flags, **other.get(differs_in, {})) as production:
        office.approve(staging.call("pay", what="all"))
        assert "approve" in text_of(production.call("pay", what="all"))
        with office.start(env={"SHLVL": 9, "TERM_SESSION_ID": "new"}) as restarted:
            assert text_of(restarted.call("pay", what="all")) == "all"
        assert "approve" in text_of(production.call("pay", what="all"))
    assert office.done == ["all"]


@pytest.mark.parametrize("tool_search", [False, True])
async def test_an_ignored_argument_may_change_with_each_request(server, paid, tool_search):
    numbers = itertools.count()

    def params():
        arguments = {"amount": 5, "toolCallId": f"call {next(numbers)}"}
        if tool_search:
            return {"name": "call_tool", "arguments": {"name": "tip", "arguments": arguments}}
        return {"name": "tip", "arguments": arguments}

    client = MCPTestClient(server, ignore_arguments=["toolCallId"], tool_search=tool_search)
    with pytest.raises(forge.ApprovalRequiredError) as waiting:
        await client.call_tool_async(**params())
    await client.approve_async(waiting.value.code)
    assert (await send(client, params(), {})).text == "tip 1"
    yes = (await send(client, params())).answered()
    assert [(await send(client, yes | params())).text for _ in range(2)] == ["tip 2"] * 2


@pytest.fixture
def slow(server, paid):
    go_on = threading.Event()

    @server.write(confirm="Pay {amount}?")
    def pay(amount: Decimal, id: UUID = Field(default_factory=uuid4)) -> str:
        paid.append(amount)
        go_on.wait(30)
        return "paid"

    yield go_on
    go_on.set()


async def question(client, **arguments):
    return (await begin(client, "pay", **arguments)).questions["confirm"]


@pytest.mark.parametrize("ending", ["cancelled", "timed out", "delivered"])
async def test_a_question_says_first_that_an_equal_write_may_have_been_made(
    server, paid, slow, ending, tmp_path
):
    options = {"store": str(tmp_path / "store.db"), "timeout": 2 if ending == "timed out" else None}
    client = MCPTestClient(server, **options)
    yes = (await begin(client, "pay", amount=20)).answered()
    first = asyncio.create_task(send(client, yes))
    await asyncio.to_thread(wait_until, lambda: paid)
    second = await begin(client, "pay", amount="20.00")
    assert second.questions["confirm"].startswith("Warning: an equal write is still running")
    assert second.questions["confirm"].endswith("\n\nPay 20.00?")
    assert await question(client, amount=21) == "Pay 21?"
    assert await question(
        MCPTestClient(server, principal=Principal("x"), **options), amount=20
    ) == ("Pay 20?")
    if ending == "cancelled":
        first.cancel()
    if ending != "delivered":
        await asyncio.wait([first])
    slow.set()

    async def has_ended():
        return (await client.audit_async())[0]["outcome"] == "ok"

    await until(has_ended)
    await asyncio.wait([first])
    if ending != "delivered":
        assert "its result was not reported" in await question(client, amount=20)
        assert (await send(client, yes)).text == "paid"  # Now the caller has heard.
    warning = await question(client, amount=20)
    assert "an equal write was already made at" in warning and "not reported" not in warning
    # The warning has changed, and the yes that was given under it still holds.
    assert (await send(client, second.answered())).text == "paid"
    assert "still running" in (await client.audit_async())[1]["warning"]


def test_it_says_so_after_a_kill_and_an_ungated_write_is_then_unknown_too(tmp_path):
    office = Office(tmp_path)
    with office.start(capabilities=ASKS) as server:
        server.send("tools/call", confirmed(server, "pay", what="rent", hold=True))
        office.wait_for("rent")
        server.start_call("log", what="line", hold=True)
        office.wait_for("line")
    wait_until(lambda: office.audit() == [("accepted", "unknown"), ("not asked", "unknown")])
    with office.start(capabilities=ASKS) as server:
        assert "outcome is unknown" in question_of(server.call("pay", what="rent", hold=True))


def test_it_says_so_when_a_handshake_client_lost_its_connection(tmp_path):
    office = Office(tmp_path)
    params = {"name": "pay", "arguments": {"what": "rent", "hold": True}}
    with HttpServer.run("--file", FILE, env=office.env) as server:
        client = server.client("2025-11-25", capabilities=ASKS)
        with client.request("tools/call", params) as response:
            client.answer(response.message(), YES).status  # noqa: B018
            office.wait_for("rent")
        client.call("price")
        office.go_on()
        wait_until(lambda: office.audit() == [("accepted", "ok")])
        again = server.client(capabilities=ASKS).result("tools/call", params)
        assert "lost its connection" in question_of(again)


class Open(BaseModel):
    number: int


class Closed(Open):
    model_config = ConfigDict(extra="forbid")


@pytest.mark.parametrize(
    ("kind", "value", "becomes_an_error"),
    [
        (Open, Open(number=1), False),
        (int, 1, False),
        (list[int], [1], False),
        (object, {"number": 1}, False),
        (Closed, Closed(number=1), True),
        (dict[str, int], {"number": 1}, True),
    ],
)
async def test_a_repeat_shows_in_structured_content(server, kind, value, becomes_an_error):
    tool = server.add_write(lambda: value, "pay", output_schema=kind)
    rules = [{"rule": "allow"}, {"rule": "once", "within": "1h"}]
    client = MCPTestClient(server, rules=rules)
    first, again = [(await send(client, {"name": "pay"}, {})).result for _ in range(2)]
    assert again["content"][0] == first["content"][0]
    assert "This is a repeat" in again["content"][1]["text"]
    if becomes_an_error:
        assert again["isError"] and "structuredContent" not in again
    else:
        shown = again["structuredContent"]
        jsonschema_rs.validate(tool.output_schema or {}, shown)
        assert "This is a repeat" in shown.pop("mcptoolforge/repeat")
        assert shown == first["structuredContent"]
        assert await client.call_tool_async("pay") == value
