import asyncio
import contextlib
import subprocess
import sys

import pytest

from mcptoolforge import ConfigurationError, Context, MCPServer
from mcptoolforge.testing import MCPTestClient


@pytest.fixture
def events():
    return []


@pytest.fixture
def server(events):
    @contextlib.asynccontextmanager
    async def lifespan(server):
        # A task group must end in the task where it began.
        async with asyncio.TaskGroup():
            events.append("enter")
            yield {"name": server.name}
            events.append("exit")

    server = MCPServer("shop", lifespan=lifespan)
    server.on_startup(lambda: events.append("start 1"))
    server.on_shutdown(lambda: events.append("stop 1"))

    @server.on_startup
    async def start():
        events.append("start 2")

    @server.on_shutdown
    async def stop():
        events.append("stop 2")

    @server.tool
    def state(ctx: Context):
        events.append("call")
        return ctx.lifespan_context

    return server


RUN = ["enter", "start 1", "start 2", "call", "stop 1", "stop 2", "exit"]


def test_each_with_is_one_run(client, events):
    for _ in range(2):
        with client:
            assert client.call_tool("state") == {"name": "shop"}
    assert events == RUN * 2


async def test_so_is_async_with_even_if_its_body_fails(client, events):
    with pytest.raises(KeyError):
        async with client:
            (await client.call_tool_async("state"))["none"]
    assert events == RUN


def test_a_bare_client_runs_no_hook(client, events):
    assert client.call_tool("state") is None
    assert events == ["call"]


def test_what_a_hook_opened_stays_usable(server, client):
    inbox, workers = asyncio.Queue(), []

    async def double():
        while True:
            n, answer = await inbox.get()
            answer.set_result(2 * n)

    server.on_startup(lambda: workers.append(asyncio.create_task(double())))
    server.on_shutdown(lambda: workers[0].cancel() and None)

    @server.tool
    async def ask(n: int):
        inbox.put_nowait((n, answer := asyncio.Future()))
        return await answer

    with client:
        assert [client.call_tool("ask", {"n": n}) for n in (1, 2)] == [2, 4]
        assert asyncio.run(client.call_tool_async("ask", {"n": 3})) == 6


def test_a_failed_start_names_the_hook_and_ends_the_lifespan(server, client, events):
    @server.on_startup
    def connect():
        raise OSError("no database")

    server.on_startup(lambda: events.append("start 3"))
    with pytest.raises(ConfigurationError, match="hook 'connect': OSError: no database"), client:
        pass
    assert events == ["enter", "start 1", "start 2", "exit"]


def test_a_failing_shutdown_hook_is_logged_and_the_rest_run(server, client, events, caplog):
    server.on_shutdown(lambda: 1 / 0)
    server.on_shutdown(lambda: events.append("stop 3"))
    with client:
        pass
    assert events[-2:] == ["stop 3", "exit"]
    assert "ZeroDivisionError" in caplog.text


def test_a_lifespan_may_be_a_bare_generator_or_take_no_server():
    async def lifespan():
        yield 7

    for each in (lifespan, contextlib.asynccontextmanager(lifespan), contextlib.nullcontext(7)):
        server = MCPServer(lifespan=each)

        @server.prompt
        def state(ctx: Context):
            return str(ctx.lifespan_context)

        with MCPTestClient(server) as client:
            assert client.get_prompt("state").messages[0].content == "7"


def test_a_failed_start_ends_the_process():
    program = (
        "import mcptoolforge as m; s = m.MCPServer('shop'); s.on_startup(lambda: 1/0); s.run()"
    )
    done = subprocess.run([sys.executable, "-c", program], input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith("Error: Start-up of 'shop' failed in the hook")
