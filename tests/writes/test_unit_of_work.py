"""Once claimed, the body, its clean-up and the storing of its outcome are one unit."""

import asyncio
import threading

import pytest
from support.rounds import begin, send
from support.spec import HANDSHAKES, each_era

import mcptoolforge as forge
from mcptoolforge import Context, Depends
from mcptoolforge.testing import MCPTestClient


class Slow:
    """A write whose body waits to be released, as a `def` and as an `async def`."""

    def __init__(self, server, **options):
        self.steps, self.began, self.release = [], threading.Event(), threading.Event()

        def transaction():
            try:
                yield
            except BaseException:
                self.steps += ["rollback"] * self.began.is_set()
                raise
            self.steps.append("commit")

        @server.write(**options)
        def in_thread(ctx: Context, db=Depends(transaction)) -> str:
            self.began.set()
            self.release.wait(30)
            self.steps.append("cancelled" if ctx.cancelled else "body")
            return "done"

        @server.write(**options)
        async def on_loop(ctx: Context, db=Depends(transaction)) -> str:
            return await asyncio.to_thread(in_thread, ctx)

    async def running(self):
        assert await asyncio.to_thread(self.began.wait, 30)


each_body = pytest.mark.parametrize("name", ["in_thread", "on_loop"])


async def outcomes(client):
    return [record["outcome"] for record in await client.audit_async()]


@each_era
@each_body
async def test_a_cancellation_does_not_abort_it(server, revision, name):
    slow = Slow(server)
    async with MCPTestClient(server, revision=revision, answers="accept") as client:
        call = asyncio.create_task(client.call_tool_async(name))
        await slow.running()
        call.cancel()
        await asyncio.wait([call])
        assert await outcomes(client) == ["running"]
        slow.release.set()
    assert slow.steps == ["body", "commit"]
    assert await outcomes(client) == ["ok"]


@pytest.mark.parametrize("cancelled_by", ["caller", "middleware"])
@pytest.mark.parametrize(
    ("then", "has_transaction", "steps", "outcome"),
    [
        ("finishes", True, ["body", "commit"], "ok"),
        ("fails", True, ["rollback"], "error"),
        ("looks", False, ["cancelled"], "ok"),
        ("looks", True, ["cancelled", "rollback"], "unknown"),
        ("confirms", True, ["rollback"], "unknown"),
    ],
)
async def test_a_cancelled_thread_that_needs_no_yes_is_recorded_as_it_ends(
    server, cancelled_by, then, has_transaction, steps, outcome
):
    taken, began, release, passes = [], threading.Event(), threading.Event(), []

    def transaction():
        try:
            yield
        except BaseException:
            taken.append("rollback")
            raise
        taken.append("commit")

    @server.write(confirm=False)
    def save(ctx: Context, db=Depends(transaction if has_transaction else lambda: None)) -> None:
        began.set()
        release.wait(30)
        if then == "fails":
            raise forge.ToolError("The disk is full.")
        if then == "confirms":
            ctx.confirm_sync("Go on?")
        taken.append("cancelled" if then == "looks" and ctx.cancelled else "body")

    async def impatient(call, next_callable):
        passes.append(asyncio.ensure_future(next_callable()))
        await asyncio.wait(passes)
        raise forge.ToolError("It took too long.")

    if cancelled_by == "middleware":
        server.add_middleware(impatient)
    async with MCPTestClient(server, without_elicitation="allow") as client:
        call = asyncio.create_task(client.call_tool_async("save"))
        assert await asyncio.to_thread(began.wait, 30)
        (passes[0] if passes else call).cancel()
        await asyncio.gather(call, return_exceptions=True)
        assert await outcomes(client) == ["started"]
        release.set()
    assert (taken, await outcomes(client)) == (steps, [outcome])


@each_body
async def test_a_resend_after_a_time_out_gets_the_result(server, client, name):
    slow = Slow(server, timeout=0.7)
    yes = (await begin(client, name)).answered()
    assert "may still complete" in (await send(client, yes)).text
    slow.release.set()
    assert (await send(client, yes)).text == "done"
    assert slow.steps == ["body", "commit"]


@each_body
async def test_a_resend_waits_for_a_live_run(server, client, name):
    slow = Slow(server)
    yes = (await begin(client, name)).answered()
    first = asyncio.create_task(send(client, yes))
    await slow.running()
    second = asyncio.create_task(send(client, yes))
    assert not (await asyncio.wait([second], timeout=0.1))[0]
    slow.release.set()
    assert (await first).text == (await second).text == "done"
    assert slow.steps == ["body", "commit"]


async def test_shutdowns_time_limit_aborts_it_and_the_outcome_is_unknown(server):
    slow = Slow(server)
    async with MCPTestClient(server, shutdown_timeout=0.05) as client:
        yes = (await begin(client, "on_loop")).answered()
        call = asyncio.create_task(send(client, yes))
        await slow.running()
    await call
    assert "outcome unknown" in (await send(client, yes)).text
    assert await outcomes(client) == ["unknown"]
    assert slow.steps == ["rollback"]
    slow.release.set()


def test_a_commit_that_fails_is_the_stored_outcome(server, client, paid):
    def transaction():
        yield
        raise forge.ToolError("The commit failed.")

    server.add_write(lambda db=Depends(transaction): paid.append(1), "pay")
    for attempt in (lambda: client.call_tool("pay"), client.resend):
        with pytest.raises(forge.ToolExecutionError, match="commit failed"):
            attempt()
    assert (paid, client.audit()[0]["outcome"]) == ([1], "error")


@pytest.mark.parametrize("turns", range(0, 60, 3))
async def test_a_cancellation_at_any_moment_wastes_no_yes(client, paid, turns):
    yes = (await begin(client, "tip")).answered()
    call = asyncio.create_task(send(client, yes))
    for _ in range(turns // 9):
        await client.audit_async()  # Queued with the call's own steps, on the store's one thread.
    for _ in range(turns % 9):
        await asyncio.sleep(0)
    call.cancel()
    await asyncio.wait([call])
    assert (await send(client, yes)).text == "tip 1"
    assert paid == [1]


async def test_a_handshake_client_that_never_answers_has_not_said_yes(server, paid):
    client = MCPTestClient(server, revision=HANDSHAKES[0], confirmation_ttl=1.5)
    with pytest.raises(forge.ElicitationFailedError, match="no answer came in time"):
        await client.call_tool_async("tip", answers=lambda _: asyncio.sleep(1.5, "accept"))
    assert paid == []
