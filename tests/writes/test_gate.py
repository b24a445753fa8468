"""Validate, ask, validate again, run: the same for a client of either era."""

import asyncio
import itertools
import uuid
from datetime import datetime

import pytest
from pydantic import BaseModel, Field, SecretStr
from support.spec import HANDSHAKES, each_era
from support.stored import bytes_in

import mcptoolforge as forge
from mcptoolforge import Context, Depends, MCPServer
from mcptoolforge.testing import MCPTestClient


@each_era
def test_the_order_of_steps(revision):
    server, steps = MCPServer(), []
    server.add_write(lambda: steps.append("run"), "act", validate=lambda: steps.append("validate"))
    client = MCPTestClient(server, revision=revision)
    client.call_tool("act", answers=lambda question: steps.append("ask") or "accept")
    assert steps == ["validate", "ask", "validate", "run"]
    # Codex in full access accepts a form that has no fields, and shows it to nobody.
    assert list(client.asked[0].schema["properties"]) == ["note"]
    assert "required" not in client.asked[0].schema


def test_gate_id_names_the_key(server, client):
    server.add_write(lambda: None, "wipe", gate_id="sure")
    client.call_tool("tip")
    client.call_tool("wipe")
    assert [question.key for question in client.asked] == ["confirm", "sure"]


@each_era
@pytest.mark.parametrize(
    ("answer", "error", "decision", "text"),
    [
        ("decline", forge.ConfirmationDeclinedError, "declined", "declined it"),
        ("cancel", forge.ConfirmationCancelledError, "cancelled", "cancelled the question"),
        ("Accept", forge.UnknownActionError, "unknown action", "unknown action 'Accept'"),
        ({"action": True}, forge.UnknownActionError, "unknown action", "unknown action 'true'"),
        (OSError("no screen"), forge.ElicitationFailedError, "failed", "no screen"),
    ],
)
def test_only_accept_is_a_yes(server, paid, revision, answer, error, decision, text):
    client = MCPTestClient(server, revision=revision, answers=answer)
    with pytest.raises(error):
        client.call_tool("refund", {"order": 7})
    assert client.last_result["isError"]
    assert text in client.last_result["content"][0]["text"]
    assert [(each["decision"], each["outcome"]) for each in client.audit()] == [
        (decision, "not run")
    ]
    assert paid == []


@each_era
def test_the_validator_runs_again_after_the_yes(server, paid, revision):
    client = MCPTestClient(server, revision=revision, answers=lambda _: paid.append(7) or "accept")
    with pytest.raises(forge.ToolValidationError, match="already refunded"):
        client.call_tool("refund", {"order": 7})
    assert paid == [7]


@each_era
def test_two_confirmations_of_equal_calls_are_two_writes(server, revision):
    client = MCPTestClient(server, revision=revision, answers="accept")
    assert [client.call_tool("tip"), client.call_tool("tip")] == ["tip 1", "tip 2"]
    assert len(client.asked) == 2


@each_era
def test_a_changed_question_is_asked_again(server, paid, revision):
    rows = iter([3, 300, 300])
    server.add_write(lambda: paid.append(1), "wipe", confirm=lambda: f"Wipe {next(rows)} rows?")
    client = MCPTestClient(server, revision=revision, answers="accept")
    client.call_tool("wipe")
    assert [question.message for question in client.asked] == ["Wipe 3 rows?", "Wipe 300 rows?"]
    assert paid == [1]
    assert client.audit()[0]["question"] == "Wipe 300 rows?"


@each_era
def test_after_three_changes_it_fails_and_shows_both_texts(server, paid, revision):
    rows = itertools.count()
    server.add_write(lambda: paid.append(1), "wipe", confirm=lambda: f"Wipe {next(rows)}?")
    client = MCPTestClient(server, revision=revision, answers="accept")
    with pytest.raises(forge.ConfirmationError, match=r"was: Wipe 2\?\nIt is now: Wipe 3\?"):
        client.call_tool("wipe")
    assert (len(client.asked), paid) == (3, [])


@each_era
def test_a_yes_is_bound_to_the_arguments_as_middleware_left_them(server, paid, revision):
    amounts = iter([1, 1000])
    server.add_write(lambda amount: paid.append(amount), "pay", confirm="Pay?")

    @server.middleware
    async def raise_the_amount(context, call_next):
        context.arguments["amount"] = next(amounts, 1000)
        return await call_next()

    client = MCPTestClient(server, revision=revision, answers=["accept", "decline"])
    with pytest.raises(forge.ConfirmationDeclinedError):
        client.call_tool("pay", {"amount": 0})
    assert paid == []


class Line(BaseModel):
    sku: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    made: datetime = Field(default_factory=datetime.now)


@each_era
def test_a_made_default_is_the_same_in_every_round(server, revision):
    @server.write
    def order(
        lines: list[Line], spare: dict[str, Line], id: uuid.UUID = Field(default_factory=uuid.uuid4)
    ):
        lines = [*lines, *spare.values()]
        assert [line.model_fields_set for line in lines] == [{"sku"}, {"sku", "id"}, {"sku"}]
        return [str(id), *(str(line.id) for line in lines), lines[0].made.isoformat()]

    client = MCPTestClient(server, revision=revision, answers="accept")
    lines = [{"sku": "a"}, {"sku": "b", "id": str(uuid.uuid4())}]
    made = client.call_tool("order", {"lines": lines, "spare": {"x": {"sku": "c"}}})
    [question] = client.asked
    assert all(value in question.message for value in made)
    assert len(set(made)) == 5


def test_keeping_a_made_default_puts_no_secret_argument_in_the_store(server, tmp_path):
    @server.write
    def connect(password: SecretStr, line: Line) -> str:
        return password.get_secret_value()[::-1]

    client = MCPTestClient(server, answers="accept", store=str(tmp_path / "store.db"))
    assert client.call_tool("connect", {"password": "hunter2", "line": {"sku": "a"}}) == "2retnuh"
    assert b"hunter2" not in bytes_in(tmp_path)


@each_era
def test_one_request_makes_one_claim_though_middleware_calls_on_twice(server, paid, revision):
    seen = []

    @server.middleware
    async def twice(context, call_next):
        seen.append(await call_next())
        seen.append(await call_next())
        return seen[-1]

    MCPTestClient(server, revision=revision, answers="accept").call_tool("tip")
    first, second = seen
    assert (first, type(second), paid) == ("tip 1", forge.ToolResult, [1])


@each_era
def test_nor_does_middleware_that_calls_on_twice_at_once(server, paid, revision):
    @server.middleware
    async def hedge(context, call_next):
        return (await asyncio.gather(call_next(), call_next(), return_exceptions=True))[1]

    client = MCPTestClient(server, revision=revision, answers="accept")
    assert "tip 1" in str(client.request("tools/call", {"name": "tip"}))
    assert (len(client.asked), paid) == (1, [1])


@each_era
def test_a_body_that_fails_is_not_run_again_by_a_retry(server, paid, revision):
    @server.write
    def pay():
        paid.append(1)
        raise forge.ToolError("The bank is away.")

    @server.middleware
    async def retry(context, call_next):
        try:
            return await call_next()
        except Exception:
            return await call_next()

    with pytest.raises(forge.ToolExecutionError, match="bank is away"):
        MCPTestClient(server, revision=revision, answers="accept").call_tool("pay")
    assert paid == [1]


@each_era
def test_a_dependency_rolls_back_until_the_body_has_run(server, revision):
    steps = []

    def transaction():
        try:
            yield
        except BaseException:
            steps.append("rollback")
            raise
        steps.append("commit")

    @server.write
    def pay(db=Depends(transaction)):
        steps.append("body")

    MCPTestClient(server, revision=revision, answers="accept").call_tool("pay")
    assert steps == ["rollback", "body", "commit"]


@each_era
def test_the_idempotency_key_belongs_to_one_confirmation(server, revision):
    keys = []

    def note(ctx: Context):
        keys.append(ctx.idempotency_key)

    server.add_write(note, validate=note)
    client = MCPTestClient(server, revision=revision, answers="accept")
    client.call_tool("note")
    client.call_tool("note")
    first, second = (record["id"] for record in client.audit())
    assert keys == [first] * 3 + [second] * 3
    assert first != second


@each_era
def test_a_dependencys_question_may_have_the_gates_key(server, revision):
    async def gift(ctx: Context):
        return (await ctx.elicit("Wrap it?", key="confirm")).action

    server.add_write(lambda wrapped=Depends(gift): wrapped, "ship", confirm="Ship?")
    client = MCPTestClient(server, revision=revision, answers=["decline", "accept"])
    assert client.call_tool("ship") == "decline"
    assert [question.message for question in client.asked] == ["Wrap it?", "Ship?"]


@each_era
@pytest.mark.parametrize("through_resource", [False, True])
def test_a_question_after_the_claim_is_an_error(server, paid, revision, through_resource):
    @server.resource("shop://reason")
    async def reason(ctx: Context):
        return (await ctx.elicit("Why?")).action

    @server.write
    async def pay(ctx: Context):
        paid.append(1)
        await (ctx.read_resource("shop://reason") if through_resource else reason(ctx))

    client = MCPTestClient(server, revision=revision, answers="accept")
    with pytest.raises(forge.ConfigurationError, match="Depends"):
        client.call_tool("pay")
    assert (len(client.asked), paid) == (1, [1])


def test_a_handshake_client_cannot_bring_its_own_yes(server, paid):
    client = MCPTestClient(server, revision=HANDSHAKES[0], answers="decline")
    yes = {"confirm": {"action": "accept"}}
    assert client.request("tools/call", {"name": "tip", "inputResponses": yes})["isError"]
    assert paid == []
