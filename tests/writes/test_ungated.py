"""`confirm=False`, with and without `ctx.confirm` in the body."""

import asyncio
import contextlib

import pytest
from support.rounds import begin, send
from support.spec import each_era

import mcptoolforge as forge
from mcptoolforge import Context, Depends
from mcptoolforge.testing import MCPTestClient


@pytest.fixture(autouse=True)
def pay(server, paid):
    @server.write(confirm=False)
    async def pay(amount: int, ctx: Context) -> int:
        if amount > 100:
            await ctx.confirm(f"Pay {amount}?")
        paid.append(amount)
        return len(paid)


def trail(client):
    return [(each["question"], each["decision"], each["outcome"]) for each in client.audit()]


@each_era
@pytest.mark.parametrize("middleware", [None, forge.sync_timing_middleware])
def test_a_write_with_no_gate_runs_and_is_audited(revision, middleware):
    server = forge.MCPServer()
    server.add_write(lambda count: 6 // count, "share", confirm=False)
    if middleware:
        server.add_middleware(middleware)
    client = MCPTestClient(server, revision=revision)
    assert client.call_tool("share", {"count": 2}) == 3
    with pytest.raises(forge.ToolExecutionError):
        client.call_tool("share", {"count": 0})
    assert trail(client) == [(None, "not asked", "ok"), (None, "not asked", "error")]


@each_era
def test_the_code_after_ctx_confirm_needs_a_yes(server, paid, revision):
    client = MCPTestClient(server, revision=revision, answers=["accept", "decline"])
    client.call_tool("pay", {"amount": 5})
    client.call_tool("pay", {"amount": 500})
    with pytest.raises(forge.ConfirmationDeclinedError):
        client.call_tool("pay", {"amount": 600})
    assert paid == [5, 500]
    assert trail(client) == [
        (None, "not asked", "ok"),
        ("Pay 500?", "accepted", "ok"),
        ("Pay 600?", "declined", "not run"),
    ]


async def test_it_runs_once_however_the_yes_is_resent(client, paid):
    yes = (await begin(client, "pay", amount=500)).answered()
    replies = await asyncio.gather(*(send(client, yes) for _ in range(10)))
    assert {reply.text for reply in [*replies, await send(client, yes)]} == {"1"}
    assert paid == [500]
    assert [record["outcome"] for record in await client.audit_async()] == ["ok"]


@each_era
def test_it_can_be_approved_in_a_terminal(server, paid, revision):
    client = MCPTestClient(server, revision=revision)
    with pytest.raises(forge.ApprovalRequiredError) as waiting:
        client.call_tool("pay", {"amount": 500})
    client.approve(waiting.value.code)
    assert client.call_tool("pay", {"amount": 500}) == 1
    assert trail(client) == [("Pay 500?", "approved", "ok")]


@each_era
@pytest.mark.parametrize("options", [{"answers": "decline"}, {}, {"without_elicitation": "refuse"}])
def test_except_exception_cannot_turn_a_no_into_a_yes(server, paid, revision, options):
    @server.write(confirm=False)
    async def careless(ctx: Context):
        with contextlib.suppress(Exception):
            await ctx.confirm("Pay?")
        paid.append(1)

    with pytest.raises((forge.ConfirmationError, forge.MissingCapabilityError)):
        MCPTestClient(server, revision=revision, **options).call_tool("careless")
    assert paid == []


@each_era
@pytest.mark.parametrize("at_once", [False, True])
def test_one_yes_lets_one_ctx_confirm_through(server, paid, revision, at_once):
    @server.write(confirm=False)
    async def both(ctx: Context):
        async def pay():
            await ctx.confirm("Pay?")
            paid.append(1)

        if at_once:
            await asyncio.gather(pay(), pay(), return_exceptions=True)
        else:
            await pay()
            await pay()

    MCPTestClient(server, revision=revision, answers="accept").request(
        "tools/call", {"name": "both"}
    )
    assert paid == [1]


@pytest.mark.parametrize("run_in_thread", [True, False])
def test_a_def_cannot_slip_past_ctx_confirm_by_not_awaiting_it(server, client, paid, run_in_thread):
    @server.write(confirm=False, run_in_thread=run_in_thread)
    def careless(ctx: Context):
        ctx.confirm("Pay?")
        paid.append(1)

    with pytest.raises(forge.ConfigurationError, match="async def"):
        client.call_tool("careless")
    assert paid == []


def test_an_async_def_that_forgets_to_await_it_fails_and_rolls_back(server, client, paid):
    def transaction():
        yield
        paid.append(1)

    @server.write(confirm=False)
    async def careless(ctx: Context, db=Depends(transaction)):
        ctx.confirm("Pay?").close()

    with pytest.raises(forge.ConfigurationError, match="await"):
        client.call_tool("careless")
    assert paid == []


@pytest.mark.parametrize("kind", ["tool", "read", "write"])
def test_ctx_confirm_elsewhere_names_the_remedy(server, client, kind):
    async def misplaced(ctx: Context):
        await ctx.confirm("Pay?")

    getattr(server, f"add_{kind}")(misplaced)
    with pytest.raises(forge.ConfigurationError, match="confirm=False"):
        client.call_tool("misplaced")
