"""What `run` writes on stderr. `StdioServer` fails on any line of stdout that is not protocol."""

import json
import re
from datetime import datetime

import httpx2
import pytest
from support.stdio import StdioServer, wait_until

SERVER = """
import logging
from mcptoolforge import MCPServer

logging.basicConfig(level=logging.WARNING)
server = MCPServer("shop")
server.add_read(lambda text: text, name="echo")
server.add_read(lambda: 1 / 0, name="fail")
kept = []
server.add_read(lambda: kept.append(bytes(100_000)), name="leak")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    return lambda *flags: StdioServer("-m", "mcptoolforge", "run", *flags, cwd=tmp_path)


def stderr_of_three_calls(server):
    with server:
        server.result("tools/list")
        server.call("echo", text="private")
        server.call("fail")
        server.request("tools/call", {"name": "x\n\x1b[2Jforged" + "x" * 5000})
        server.finish()
        return server.stderr


def test_nothing_is_logged_for_a_call_unless_it_is_asked_for(run):
    assert "tools/call" not in stderr_of_three_calls(run())


def test_verbose_gives_a_line_for_each_call(run):
    stderr = stderr_of_three_calls(run("-v"))
    echo, fail, forged = (line for line in stderr.splitlines() if "tools/call" in line)
    assert re.search(r"tools/call echo: ok in [\d.]+ ms, run [0-9a-f]{16}$", echo)
    assert "tools/call fail: error (ZeroDivisionError) in" in fail
    assert "invalid (ToolNotFoundError)" in forged
    assert len(forged) < 400
    assert "\x1b" not in stderr
    assert "private" not in stderr


def test_in_the_json_format_every_line_is_json(run):
    stderr = stderr_of_three_calls(run("--log-format", "json"))
    echo, failure, fail, forged = map(json.loads, stderr.splitlines())
    expected = {"method": "tools/call", "name": "echo", "outcome": "ok", "transport": "stdio"}
    assert echo.items() >= expected.items()
    assert echo["duration_ms"] > 0
    assert datetime.fromisoformat(echo["time"]).tzinfo
    assert (failure["level"], fail["error_type"]) == ("error", "ZeroDivisionError")
    assert "Traceback" in failure["exception"]
    assert (forged["outcome"], forged["error_code"]) == ("invalid", -32602)
    assert len({each["run_id"] for each in (echo, fail, forged)}) == 3
    assert "private" not in stderr


def test_profile_memory_names_the_leaking_line(run):
    with run("--profile-memory") as server:
        for _ in range(50):
            server.call("leak")
        report = server.stderr.splitlines()
    assert "Memory after 50 calls" in report[0]
    assert re.fullmatch(r"  \+5,0\d\d,\d\d\d B  .*server\.py:10", report[1])


def test_the_flags_reach_the_debug_routes_of_an_http_server(run, tmp_path):
    (tmp_path / "server.py").write_text(SERVER.replace("WARNING", "INFO"))  # To learn the port.
    flags = "--transport http --port 0 --debug-routes --profile-memory"
    with run(*flags.split()) as server:
        url = wait_until(lambda: re.search(r"http://127\.0\.0\.1:[1-9]\d*", server.stderr))[0]
        stats = httpx2.get(f"{url}/debug/memory/stats", trust_env=False, timeout=30).json()
    assert (stats["enabled"], stats["request_count"]) == (True, 0)
