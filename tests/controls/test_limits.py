"""Time-outs, concurrency and rate limits. Tools wait on events, so nothing depends on speed."""

import asyncio
import contextlib
import re
import threading

import pytest
from starlette.testclient import TestClient
from support.stdio import until

from mcptoolforge import ConfigurationError, Context, MCPServer, Principal, ToolExecutionError
from mcptoolforge.testing import MCPTestClient

# Never waited for: the tests move the loop's clock.
TIMEOUT = 60


def let_a_timeout_pass():
    loop = asyncio.get_running_loop()
    clock = loop.time
    loop.time = lambda: clock() + TIMEOUT


class Held:
    """Work that goes on until the test lets it end."""

    def __init__(self):
        self.release = threading.Event()
        self.begun = self.ended = 0

    def in_thread(self) -> str:
        self.begun += 1
        self.release.wait(30)
        self.ended += 1
        return "done"

    async def on_loop(self) -> str:
        self.begun += 1
        await until(self.release.is_set)
        self.ended += 1
        return "done"


@pytest.fixture
def held():
    work = Held()
    yield work
    work.release.set()


@pytest.fixture(params=["in_thread", "on_loop"])
def work(request, held):
    return getattr(held, request.param)


@pytest.fixture
def server():
    return MCPServer("shop")


async def refused(attempt, message):
    with pytest.raises(ToolExecutionError, match=message) as failure:
        await attempt
    return str(failure.value)


async def timed_out(attempt, message, held):
    """Once the held work has begun, let time pass until `attempt` is answered."""
    answer = asyncio.create_task(refused(attempt, f"timed out after {TIMEOUT} s.*{message}"))
    await until(lambda: held.begun)
    while not (await asyncio.wait([answer], timeout=0.05))[0]:
        let_a_timeout_pass()
    return answer.result()


async def test_a_timed_out_tool_is_answered_while_it_still_runs(server, held, work):
    server.add_read(work, name="work", timeout=0.05)
    async with MCPTestClient(server) as client:
        await refused(client.call_tool_async("work"), r"'work' timed out after 0\.05 s")
        assert held.ended == 0
        held.release.set()


async def test_a_tool_that_ignores_its_cancellation_is_answered_too(server, held):
    @server.read(timeout=TIMEOUT)
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await held.on_loop()
        await held.on_loop()

    async with MCPTestClient(server) as client:
        await timed_out(client.call_tool_async("stubborn"), "", held)
        await until(lambda: held.begun == 2)
        held.release.set()


async def test_a_sync_tool_can_see_that_it_timed_out(server, held):
    seen = []

    @server.read(timeout=TIMEOUT)
    def scan(ctx: Context):
        held.in_thread()
        seen.append(ctx.cancelled)

    async with MCPTestClient(server) as client:
        await timed_out(client.call_tool_async("scan"), "", held)
        held.release.set()
        await until(lambda: seen)
    assert seen == [True]


async def test_a_tools_own_timeout_error_is_not_taken_for_the_limit(server):
    @server.read(timeout=60)
    async def fetch():
        raise TimeoutError

    await refused(MCPTestClient(server).call_tool_async("fetch"), "failed with TimeoutError")


async def test_the_time_that_a_person_takes_is_not_counted(server):
    async def slowly(question):
        let_a_timeout_pass()
        await asyncio.sleep(0.01)
        return "accept"

    server.add_write(lambda: "paid", name="pay", timeout=TIMEOUT, max_concurrency=1)
    async with MCPTestClient(server, answers=slowly, revision="2025-11-25") as client:
        assert await client.call_tool_async("pay") == "paid"


async def test_a_timed_out_write_keeps_its_slot_and_stores_its_result(server, held, work):
    server.add_write(work, name="pay", timeout=TIMEOUT, max_concurrency=1)
    async with MCPTestClient(server, answers="accept") as client:
        await timed_out(client.call_tool_async("pay"), "The write may still complete", held)
        # It is the same write, so this must not say that it did not run.
        told = await timed_out(client.resend_async(), "its turn.*may still complete", held)
        assert "did not run" not in told
        held.release.set()
        await until(lambda: held.ended)
        assert await client.resend_async() == "done"
        assert [entry["outcome"] for entry in await client.audit_async()] == ["ok"]
    assert held.begun == 1


async def test_a_timed_out_write_with_no_gate_completes_and_is_audited(server, held, work):
    server.add_write(work, name="tag", confirm=False, timeout=TIMEOUT, max_concurrency=1)
    async with MCPTestClient(server) as client:
        await timed_out(client.call_tool_async("tag"), "The write may still complete", held)
        await timed_out(client.call_tool_async("tag"), "waiting for its turn", held)
        held.release.set()
    assert (held.begun, held.ended) == (1, 1)
    assert [entry["outcome"] for entry in await client.audit_async()] == ["ok"]


async def test_a_timed_out_thread_keeps_its_slot_until_it_ends(server, held):
    server.add_read(held.in_thread, name="work", timeout=TIMEOUT, max_concurrency=1)
    async with MCPTestClient(server) as client:
        await timed_out(client.call_tool_async("work"), "Try a smaller request", held)
        await timed_out(client.call_tool_async("work"), "for its turn, and did not run", held)
        held.release.set()
        assert await client.call_tool_async("work") == "done"
    assert held.begun == 2


async def test_calls_beyond_the_concurrency_wait_in_a_bounded_queue(server, held, work):
    server.add_read(work, name="work", max_concurrency=2)
    server.add_read(lambda: "free", name="other")
    async with MCPTestClient(server) as client:
        calls = [asyncio.create_task(client.call_tool_async("work")) for _ in range(102)]
        await until(lambda: held.begun == 2)
        await refused(client.call_tool_async("work"), "busy, and its queue is full")
        assert await client.call_tool_async("other") == "free"
        assert held.begun == 2
        held.release.set()
        assert await asyncio.gather(*calls) == ["done"] * 102


async def test_a_cancelled_call_gives_up_its_slot_or_its_place(server, held):
    server.add_read(held.on_loop, name="work", max_concurrency=1)
    async with MCPTestClient(server) as client:
        running, queued, last = (asyncio.create_task(client.call_tool_async("work")) for _ in "123")
        await until(lambda: held.begun)
        queued.cancel()
        running.cancel()
        await until(lambda: held.begun == 2)
        held.release.set()
        assert await last == "done"
    assert (held.begun, held.ended) == (2, 1)


async def test_a_failure_frees_its_slot(server):
    server.add_read(lambda: 1 / 0, name="fail", max_concurrency=1)
    async with MCPTestClient(server) as client:
        for _ in range(2):
            await refused(client.call_tool_async("fail"), "ZeroDivisionError")


async def test_a_rate_limit_allows_a_burst_and_says_when_to_retry(server):
    server.add_read(lambda: 1, name="find", rate_limit="3/h")
    async with MCPTestClient(server) as client:
        assert [await client.call_tool_async("find") for _ in range(3)] == [1, 1, 1]
        for _ in range(2):  # A refused call costs nothing.
            told = await refused(client.call_tool_async("find"), "over its rate limit of 3/h")
            assert 1100 < float(re.search(r"Retry in ([\d.]+) s", told)[1]) <= 1200


async def test_a_call_at_the_time_that_was_given_succeeds(server):
    server.add_read(lambda: 1, name="find", rate_limit="5/s")
    async with MCPTestClient(server) as client:
        with pytest.raises(ToolExecutionError) as failure:
            while True:
                await client.call_tool_async("find")
        wait = float(re.search(r"Retry in ([\d.]+) s", str(failure.value))[1])
        await client.advance_async(wait)
        assert await client.call_tool_async("find") == 1


def test_each_caller_has_an_allowance_whatever_its_token_or_session(server):
    server.add_read(lambda: 1, name="find", rate_limit="1/h")
    app = server.http_app(auth=lambda token: Principal(token.rstrip("12")))
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test"}}

    def is_refused(token):
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}

        def post(method, params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return web.post("/mcp", json=request, headers=headers)

        headers["Mcp-Session-Id"] = post("initialize", hello).headers["Mcp-Session-Id"]
        return post("tools/call", {"name": "find"}).json()["result"].get("isError", False)

    with TestClient(app, base_url="http://127.0.0.1") as web:
        assert [is_refused(token) for token in ("clerk1", "clerk2", "boss")] == [False, True, False]


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
async def test_a_confirmed_write_counts_once(server, revision):
    server.add_write(lambda: "paid", name="pay", rate_limit="1/h")
    async with MCPTestClient(server, answers="accept", revision=revision) as client:
        assert await client.call_tool_async("pay") == "paid"
        await refused(client.call_tool_async("pay"), "rate limit")
        assert len(client.asked) == 1


async def test_the_servers_limits_are_defaults_for_each_tool(held):
    server = MCPServer("shop", rate_limit="1/h", timeout=0.05, max_concurrency=1)
    server.add_read(held.on_loop, name="plain")
    server.add_read(held.on_loop, name="roomy", rate_limit="2/h", timeout=60, max_concurrency=2)
    async with MCPTestClient(server) as client:
        roomy = asyncio.gather(*(client.call_tool_async("roomy") for _ in range(2)))
        await until(lambda: held.begun == 2)
        await refused(client.call_tool_async("plain"), "timed out")
        await refused(client.call_tool_async("plain"), "rate limit")
        held.release.set()
        assert await roomy == ["done", "done"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "timeout must be a number above 0"),
        ({"timeout": "5s"}, "timeout must be a number above 0"),
        ({"max_concurrency": 0}, "max_concurrency must be a whole number above 0"),
        ({"max_concurrency": 1.5}, "max_concurrency must be a whole number above 0"),
        ({"rate_limit": 10}, "rate_limit must be like '10/s'"),
        ({"rate_limit": "0/s"}, "rate_limit must be like '10/s'"),
        ({"rate_limit": "10/week"}, "rate_limit must be like '10/s'"),
    ],
)
def test_a_bad_limit_is_refused_where_it_is_given(server, options, message):
    with pytest.raises(ConfigurationError, match=message):
        MCPServer("shop", **options)
    with pytest.raises(ConfigurationError, match=f"'find'.*{message}"):
        server.add_read(lambda: 1, name="find", **options)
