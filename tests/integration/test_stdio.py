"""A server process: what reaches its stdout, how it bears load, and how it ends."""

import contextlib
import json
import signal
import subprocess
import sys
import threading
import time

import pytest
from support import stdio_server
from support.stdio import StdioServer, wait_until

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def server():
    with StdioServer(stdio_server.__file__) as server:
        yield server


def text(result):
    return result["content"][0]["text"]


def test_only_the_protocol_reaches_stdout_and_only_the_server_reads_stdin():
    env = {"PRINT_EARLY": "1", "PYTHONUNBUFFERED": ""}
    with StdioServer(stdio_server.__file__, env=env) as server:
        assert text(server.call("noisy")) == "'' 0"
        assert server.finish() == []
        printed = server.stderr.splitlines()
    assert printed == [
        "before run",
        "by print",
        "by the original stdout",
        "by descriptor",
        "by a C library",
        "by a child",
    ]


def test_a_slow_call_holds_up_no_other(server):
    waiting = [server.start_call("wait") for _ in range(5)]
    wait_until(lambda: server.stderr.count("waiting") == 5)
    assert text(server.call("add", a=1, b=2)) == "3"
    assert server.unclaimed == []
    server.call("release")
    assert [text(server.reply(id)["result"]) for id in waiting] == ["true"] * 5


def test_sixty_four_sync_calls_run_and_the_next_queues(server):
    waiting = [server.start_call("wait") for _ in range(65)]
    wait_until(lambda: server.stderr.count("waiting") >= 64)
    server.call("echo")
    assert server.stderr.count("waiting") == 64
    server.call("release")
    assert all("result" in server.reply(id) for id in waiting)


def test_a_burst_over_the_limit_of_calls_is_served_in_full():
    with StdioServer(stdio_server.__file__, '{"max_calls": 4}') as server:
        ids = [server.start_call("add", a=a, b=1) for a in range(100)]
        assert [int(text(server.reply(id)["result"])) for id in ids] == list(range(1, 101))


def test_a_full_server_refuses_more_calls_and_still_hears_a_cancellation():
    with StdioServer(stdio_server.__file__, '{"max_calls": 2}') as server:
        first, _, third = (server.start_call("sleep", seconds=60) for _ in range(3))
        assert "max_calls" in server.reply(third)["error"]["message"]
        server.notify("notifications/cancelled", {"requestId": first})
        wait_until(lambda: "cancelled" in server.stderr)
        assert text(server.call("echo", value=1)) == "1"


def test_a_slow_reader_gives_back_pressure(server, tmp_path):
    tally, count = tmp_path / "tally", 600
    params = {"name": "big", "arguments": {"size": 50_000, "tally": str(tally)}}
    requests = [server.message("tools/call", params) for _ in range(count)]
    writer = threading.Thread(target=lambda: [server.write(each) for each in requests])
    writer.start()
    wait_until(lambda: tally.exists() and len(tally.read_text()) > 20)
    writer.join(0.5)
    assert len(tally.read_text()) < 150
    assert [len(text(server.reply(each["id"])["result"])) for each in requests] == [50_000] * count
    writer.join()


def test_the_end_of_input_finishes_the_calls_in_flight(server):
    server.start_call("sleep", seconds=0.2)
    server.start_call("big", size=900_000)
    last = server.message("tools/call", {"name": "echo", "arguments": {"value": "No line end."}})
    server.write(json.dumps(last).encode())
    replies = sorted(server.finish(), key=lambda reply: reply["id"])
    assert [text(reply["result"]) for reply in replies] == ["Awake.", "x" * 900_000, "No line end."]
    assert server.process.returncode == 0


@posix_only
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_calls_in_flight(server, number):
    id = server.start_call("sleep", seconds=0.5)
    wait_until(lambda: "sleeping" in server.stderr)
    server.process.send_signal(number)
    assert text(server.reply(id)["result"]) == "Awake."
    assert server.process.wait(30) == 0
    assert "Traceback" not in server.stderr


SIGNALS_A_THREAD = """
import signal, threading
from mcptoolforge import MCPServer

server = MCPServer("idle")

@server.tool
def end_soon() -> None:
    threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()

server.run()
"""


@posix_only
def test_a_signal_that_another_thread_takes_ends_an_idle_server():
    with StdioServer("-c", SIGNALS_A_THREAD) as server:
        server.call("end_soon")
        assert server.process.wait(30) == 0


@posix_only
def test_nothing_that_is_stuck_keeps_the_process_past_five_seconds():
    def close(process):
        process.stdin.close()

    terminate = subprocess.Popen.terminate
    cases = [
        ("wait", close),
        ("wait", terminate),
        ("wait_in_executor", close),
        ("block_the_loop", terminate),
    ]
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(StdioServer(stdio_server.__file__)) for _ in cases]
        for server, (tool, _) in zip(servers, cases, strict=True):
            server.start_call("big", size=900_000)  # And nobody reads the reply.
            server.start_call(tool)
        wait_until(lambda: all("waiting" in server.stderr for server in servers))
        for server, (_, end) in zip(servers, cases, strict=True):
            end(server.process)
        # A process measures the five seconds, so that a busy machine delays both alike.
        subprocess.run([sys.executable, "-c", "import time; time.sleep(5)"], check=True)
        deadline = time.monotonic() + 0.5
        assert [each.process.wait(deadline - time.monotonic()) for each in servers] == [0] * 4


def test_a_call_that_outlasts_the_server_is_told_so(server):
    server.start_call("wait")
    [reply] = server.finish()
    assert "outcome is unknown" in reply["error"]["message"]


def test_a_client_that_stops_listening_ends_the_server(server):
    server.process.stdout.close()
    server.start_call("echo")
    assert server.process.wait(30) == 0
    assert "Traceback" not in server.stderr


@posix_only
def test_a_forked_worker_can_be_terminated(server):
    assert text(server.call("end_a_fork")) == str(-signal.SIGTERM)
    assert text(server.call("echo", value=1)) == "1"


def test_files_will_do_for_pipes(tmp_path):
    """They are read and written by threads, as pipes are on Windows."""
    hello = {"method": "initialize", "params": {"protocolVersion": "2025-06-18"}}
    call = {"method": "tools/call", "params": {"name": "big", "arguments": {"size": 5000}}}
    lines = [{"jsonrpc": "2.0", "id": id, **(call if id else hello)} for id in range(1000)]
    source, sink = tmp_path / "in", tmp_path / "out"
    source.write_text("\n".join(map(json.dumps, lines)))
    with source.open() as stdin, sink.open("w") as stdout:
        command = [sys.executable, stdio_server.__file__]
        subprocess.run(command, stdin=stdin, stdout=stdout, check=True, timeout=60)
    replies = [json.loads(line) for line in sink.read_text().splitlines()]
    assert [reply["id"] for reply in replies if "result" in reply] == list(range(1000))


def test_a_stdio_server_imports_nothing_that_it_does_not_use():
    with StdioServer("-X", "importtime", stdio_server.__file__) as server:
        server.call("add", a=1, b=2)
        imported = {line.rpartition("|")[2].strip() for line in server.stderr.splitlines()}
    assert "pydantic" in imported
    libraries = {"mcp", "starlette", "uvicorn", "sqlite3", "click", "jwt", "dbos", "yaml", "httpx2"}
    libraries |= {"cryptography", "jsonschema_rs", "opentelemetry", "prometheus_client", "apprise"}
    libraries |= {"lark", "re2", "sqlglot", "tomlkit", "platformdirs", "uvloop", "psycopg"}
    assert not imported & libraries
    ours = {name.removeprefix("mcptoolforge.") for name in imported if "mcptoolforge." in name}
    assert "_server" in ours
    features = ("_agents", "_auth", "_cli", "_client", "_compat", "_gateway", "_openapi")
    features += ("_audit", "_outbound", "_protect", "_secrets", "_web")
    features += ("_rules", "_watch", "_transports.http", "_extensions.apps", "_extensions.skills")
    assert not [name for name in ours if name.startswith(features)]
    # Of these packages, it loads only the modules that load the rest when it is needed.
    in_part = ("_approvals.", "_project.", "_store.", "_tasks.", "_writes.")
    assert {name for name in ours if name.startswith(in_part)} <= {
        *("_approvals.service", "_approvals.shared", "_project.ownership", "_project.table"),
        *("_store.clock", "_tasks.extension", "_tasks.jobs", "_writes.target"),
    }


@pytest.mark.parametrize("choice", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_garbage_collector_as_the_program_set_it(choice):
    program = f"""
import gc, weakref
class Node: pass
{choice}
def settings(): return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 1000
before, node = settings(), Node()
node.itself, alive = node, weakref.ref(node)
import mcptoolforge
del node
gc.collect()
assert settings() == before and alive() is None
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
