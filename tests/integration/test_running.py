"""`run` and `run_async`, and what a tool may count on whichever transport serves it."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import textwrap

import pytest
from support.http_server import HttpServer
from support.project_cli import spawn, write
from support.stdio import DEADLINE, StdioServer, wait_until

from mcptoolforge import ConfigurationError, MCPServer

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
each_transport = pytest.mark.parametrize("transport", ["stdio", "http"])

SERVER = """
import asyncio, logging, multiprocessing, os, signal, sys, threading, time
from mcptoolforge import MCPServer

logging.basicConfig(level="INFO")
server = MCPServer("demo", shutdown_timeout=1)
server.on_shutdown(lambda: say("the hook ran"))

def say(*words):
    print(*words, file=sys.stderr, flush=True)

@server.tool
async def sleep(seconds: float) -> str:
    say("sleeping")
    await asyncio.sleep(seconds)
    return "awake"

@server.tool
def end_new_forks() -> list[int]:
    codes = set()
    for _ in range(20):
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[3])
        worker.start()
        worker.terminate()
        worker.join()
        codes.add(worker.exitcode)
    return list(codes)

@server.tool
async def loop_kind() -> str:
    return type(asyncio.get_running_loop()).__module__.partition(".")[0]

@server.tool
async def shout(lines: int) -> None:
    for _ in range(lines):
        print("p" * 999)
        logging.warning("l" * 999)

@server.tool
async def fail() -> None:
    raise RuntimeError("x" * 5000)
"""


def program(ending, transport="stdio"):
    return "-c", SERVER + textwrap.dedent(ending).replace("TRANSPORT", repr(transport))


@contextlib.contextmanager
def started(transport, ending, **options):
    """Gives the process's wrapper, and a client for it."""
    if transport == "stdio":
        with StdioServer(*program(ending), **options) as server:
            yield server, server
    else:
        with HttpServer(*program(ending, transport), **options) as server:
            yield server, server.client()


def text(result):
    return result["content"][0]["text"]


def start_sleeping(server, client):
    """Gives a function that waits for the call's result."""
    call = client.start_call("sleep", seconds=0.4)
    wait_until(lambda: "sleeping" in server.stderr)
    if server is client:
        return lambda: server.reply(call)["result"]
    return lambda: call.result


@posix_only
@each_transport
@pytest.mark.parametrize(
    "ending", ["server.run(TRANSPORT, port=0)", "asyncio.run(server.run_async(TRANSPORT, port=0))"]
)
def test_a_fork_can_be_terminated_and_a_signal_drains_and_is_given_back(transport, ending):
    ending += "\nsay('after', signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)"
    with started(transport, ending) as (server, client):
        assert text(client.call("end_new_forks")) == f"[-{signal.SIGTERM:d}]"
        result = start_sleeping(server, client)
        server.process.terminate()
        assert text(result()) == "awake"
        assert server.process.wait(DEADLINE) == 0
        assert server.stderr.splitlines()[-2:] == ["the hook ran", "after True"]


@posix_only
def test_a_fork_can_be_terminated_under_the_users_own_uvicorn():
    with HttpServer(*program("import uvicorn; uvicorn.run(server.http_app(), port=0)")) as server:
        client = server.client()
        client.url += "/mcp"
        assert text(client.call("end_new_forks")) == f"[-{signal.SIGTERM:d}]"


@each_transport
def test_cancelling_run_async_finishes_calls_and_runs_the_hooks(transport):
    ending = """
    async def main():
        serving = asyncio.create_task(server.run_async(TRANSPORT, port=0))
        server.add_tool(lambda: loop.call_soon_threadsafe(serving.cancel) and None, "stop")
        loop = asyncio.get_running_loop()
        await asyncio.wait([serving])
        say("cancelled", serving.cancelled())

    asyncio.run(main())
    """
    with started(transport, ending) as (server, client):
        result = start_sleeping(server, client)
        client.call("stop")
        assert text(result()) == "awake"
        assert server.process.wait(DEADLINE) == 0
        assert server.stderr.splitlines()[-2:] == ["the hook ran", "cancelled True"]


@posix_only
@pytest.mark.parametrize(("number", "last"), [(signal.SIGTERM, "ended"), (signal.SIGINT, "Keyb")])
def test_one_signal_stops_two_transports(number, last):
    ending = """
    async def main():
        await asyncio.gather(server.run_async(), server.run_async("http", port=0))
        say("ended")

    asyncio.run(main())
    """
    with StdioServer(*program(ending)) as server:
        wait_until(lambda: "Serving" in server.stderr)
        server.process.send_signal(number)
        server.process.wait(DEADLINE)
        assert server.stderr.count("the hook ran") == 2
        assert server.stderr.splitlines()[-1].startswith(last)


async def test_run_in_a_running_loop_names_run_async():
    with pytest.raises(ConfigurationError, match=r"await server\.run_async"):
        MCPServer().run()


async def test_run_async_raises_a_failed_start_and_can_be_cancelled_during_one():
    broken, slow, steps = MCPServer(), MCPServer(), []
    broken.on_startup(lambda: 1 / 0)
    with pytest.raises(ConfigurationError, match="ZeroDivisionError"):
        await broken.run_async("http", port=0)

    @slow.on_startup
    async def wait():
        serving.cancel()
        try:
            await asyncio.sleep(DEADLINE)
        finally:
            steps.append("given up")

    serving = asyncio.create_task(slow.run_async("http", port=0))
    await asyncio.wait([serving])
    assert (serving.cancelled(), steps) == (True, ["given up"])


def test_code_after_run_may_take_its_time_though_a_thread_is_stuck():
    ending = """
    threading.Thread(target=time.sleep, args=[60]).start()
    server.run()
    time.sleep(5)
    threading.Timer(1, say, ["all done"]).start()
    """
    with StdioServer(*program(ending)) as server:
        server.finish()
        assert (server.process.returncode, server.stderr.splitlines()[-1]) == (0, "all done")


def test_a_thread_that_a_hook_leaves_does_not_hold_a_command_or_change_its_exit(tmp_path):
    hook = "server.on_startup(threading.Thread(target=time.sleep, args=[600]).start)"
    write(tmp_path, {"server.py": SERVER + hook})
    assert spawn("inspect", "--start", "nothing", cwd=tmp_path).returncode == 1


def test_a_command_names_a_run_async_at_the_top_of_the_file(tmp_path):
    write(tmp_path, {"server.py": SERVER + "asyncio.run(server.run_async())"})
    assert "__main__" in spawn("list", cwd=tmp_path).stderr


@posix_only
def test_http_gives_up_uvloop_only_where_nest_asyncio_could_be_imported(tmp_path):
    ending, env = "server.run('http', port=0)", {"PYTHONPATH": tmp_path}
    with started("http", ending, env=env) as (_, client):
        assert text(client.call("loop_kind")) == "uvloop"
    write(tmp_path, {"nest_asyncio.py": ""})
    with started("http", ending, env=env) as (_, client):
        assert text(client.call("loop_kind")) == "asyncio"


@pytest.mark.parametrize(
    "change",
    [
        "",
        "del impl.HttpToolsProtocol.send_400_response",
        "rename('pipeline')",
        "rename('more_body')",
        "rename('response_started')",
    ],
)
def test_a_uvicorn_that_differs_inside_still_serves(change):
    ending = f"""
    import inspect
    from uvicorn.protocols.http import httptools_impl as impl

    def rename(name):
        source = inspect.getsource(impl).replace("." + name, ".new_" + name)
        exec(source, vars(impl))

    {change}
    server.run("http", port=0)
    """
    with started("http", ending) as (server, client):
        assert text(client.call("sleep", seconds=0)) == "awake"
        assert ("differs inside" in server.stderr) == bool(change)
        assert "Traceback" not in server.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_host_that_never_reads_stderr_does_not_freeze_the_server(unbuffered):
    env = {"PYTHONUNBUFFERED": unbuffered}
    with StdioServer(*program("server.run()"), env=env, stderr=subprocess.PIPE) as server:
        for _ in range(100):
            assert server.call("fail")["isError"]
        server.call("shout", lines=2000)
        assert (server.finish(), server.process.returncode) == ([], 0)


def test_a_host_that_reads_stderr_late_is_told_what_was_dropped_and_then_loses_nothing():
    with StdioServer(*program("server.run()"), stderr=subprocess.PIPE) as server:
        server.call("shout", lines=2000)
        size = 0
        while b"were dropped" not in (line := server.process.stderr.readline()):
            size += len(line)
        assert 1_000_000 < size < 1_200_000
        server.start_call("shout", lines=2000)
        lines = [server.process.stderr.readline().strip() for _ in range(4000)]
        assert lines == [b"p" * 999, b"WARNING:root:" + b"l" * 999] * 2000
