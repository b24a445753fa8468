"""A read through the gateway and through other proxies, a protected server's start, and a soak."""

import contextlib
import itertools
import json
import math
import os
import shlex
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench import driver

TURNS = 7
SECONDS = 1
SOAK_SECONDS = int(os.environ.get("BENCH_SECONDS", 60))
UPSTREAM = [sys.executable, str(driver.SERVERS / "trivial.py")]
OURS = [sys.executable, "-m", "mcptoolforge", "run", "--mcp", shlex.join(UPSTREAM)]
FASTMCP = f"""
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
create_proxy(StdioTransport({UPSTREAM[0]!r}, {UPSTREAM[1:]!r})).run(show_banner=False)
"""
FILES = [*UPSTREAM, "files"]
CONDITIONS = [
    ("deny", "write_file", "args.path.startsWith('/etc/')"),
    ("deny", "write_file", "size(args.content) > 1000000"),
    ("deny", "move_file", "args.source.endsWith('.lock') || args.destination.endsWith('.lock')"),
    ("deny", "edit_file", "args.edits.exists(edit, edit.newText.contains('rm -rf'))"),
    ("ask", "read_text_file", r"args.path.matches(r'\.(pem|key)$')"),
    ("ask", "read_multiple_files", "size(args.paths) > 50"),
    ("ask", "search_files", "args.pattern in ['*', '**']"),
    ("allow", "create_directory", "args.path.startsWith('/tmp/')"),
    ("allow", "write_file", "args.path.startsWith('/tmp/') && args.path.endsWith('.md')"),
    ("allow", "edit_file", "args.path.endsWith('.txt') && size(args.edits) <= 3"),
]
# mcp-proxy needs a handshake, so all get one.
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
_ids = itertools.count(1)


def message(method, params):
    return json.dumps({"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params})


INITIALIZED = json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"})
CALL = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hi"}}}'  # noqa: E501


@contextlib.contextmanager
def on_stdio(command, env=None):
    """Gives the process, and a function that makes one call."""
    with driver.over_stdio(command, env) as pipe:
        pipe.ask(message("initialize", HELLO).encode() + b"\n")
        pipe.write(INITIALIZED.encode() + b"\n")
        yield pipe.process, lambda: pipe.ask(CALL % next(_ids) + b"\n")


class HTTPCaller:
    """One connection, made anew after a pause, since a server may close an idle one."""

    def __init__(self, port):
        self.port, self.stream, self.last_used = port, None, -math.inf
        self.head = f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
        self.head += "Content-Type: application/json\r\n"
        self.head += "Accept: application/json, text/event-stream\r\n"

    def post(self, body):
        if time.monotonic() > self.last_used + 2:
            self.close()
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                self.stream = connection.makefile("rwb")
        stream, self.last_used = self.stream, time.monotonic()
        stream.write(f"{self.head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        stream.flush()
        assert stream.readline().startswith(b"HTTP/1.1 20")
        pairs = (line.partition(b":") for line in iter(stream.readline, b"\r\n"))
        headers = {name.lower(): value for name, _, value in pairs}
        if b"content-length" in headers:
            return headers, stream.read(int(headers[b"content-length"]))
        chunks = iter(lambda: stream.read(int(stream.readline(), 16) + 2), b"\r\n")
        return headers, b"".join(chunks)

    def close(self):
        if self.stream:
            self.stream.close()


@contextlib.contextmanager
def on_http(command, after_port=(), env=None):
    port = driver.free_port()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        driver.started([*command, "--port", str(port), *after_port], env, **quiet) as process,
        contextlib.closing(HTTPCaller(port)) as caller,
    ):
        while True:
            assert process.poll() is None, f"{command} did not start"
            with contextlib.suppress(ConnectionRefusedError):
                headers, _ = caller.post(message("initialize", HELLO).encode())
                break
            time.sleep(0.05)
        caller.head += f"Mcp-Session-Id: {headers[b'mcp-session-id'].strip().decode()}\r\n"
        caller.head += "MCP-Protocol-Version: 2025-11-25\r\n"
        caller.post(INITIALIZED.encode())
        yield process, lambda: caller.post(CALL % next(_ids))[1]


def seconds_until_idle(process):
    """The processor time that it takes from now until it has nothing left to do."""
    began = last = driver.processor_seconds(process)
    while True:
        time.sleep(0.6)  # Longer than the gateway waits before it stores or chains a batch.
        now = driver.processor_seconds(process)
        if now - last < 0.005:
            return last - began
        last = now


def turn(process, call, seconds=SECONDS):
    """The number of calls, and their median and mean in microseconds.

    The mean includes what the process does after its last reply, such as recording the reads.
    """
    times, deadline = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < deadline:
        reply = call()
        times.append(time.perf_counter() - began)
        assert b'"hi"' in reply, reply
    mean = (sum(times) + seconds_until_idle(process)) / len(times)
    return len(times), median(times) * 1e6, mean * 1e6


def chained_reads(store):
    with contextlib.closing(sqlite3.connect(store)) as database:
        count = "SELECT count(link) FROM mcptoolforge_events WHERE kind = 'read'"
        return database.execute(count).fetchone()[0]


def spread(ratios):
    """The median of the turns, and their range."""
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def compare(folder):
    proxy = [str(driver.TOOLS / "mcp-proxy/bin/mcp-proxy")]
    stores = {"stdio, ours": folder / "stdio.db", "HTTP, ours": folder / "http.db"}
    env = {name: {"MCPTOOLFORGE_STORE": store} for name, store in stores.items()}
    cases = {
        "stdio, direct": on_stdio(UPSTREAM),
        "stdio, ours": on_stdio(OURS, env["stdio, ours"]),
        "stdio, FastMCP": on_stdio([sys.executable, "-c", FASTMCP]),
        "HTTP, ours": on_http([*OURS, "--transport", "http"], env=env["HTTP, ours"]),
        "HTTP, mcp-proxy": on_http(proxy, ["--", *UPSTREAM]),
    }
    turns = defaultdict(list)
    with contextlib.ExitStack() as stack, driver.pinned(driver.CORES[0]):
        running = {name: stack.enter_context(case) for name, case in cases.items()}
        for _ in range(TURNS + 1):
            for name, (process, call) in running.items():
                turns[name].append(turn(process, call))
        memory = {name: driver.status_of(process)[0] for name, (process, _) in running.items()}
        for name, store in stores.items():
            assert chained_reads(store) == sum(calls for calls, *_ in turns[name]), name
    # For each case, the medians and the means of its turns. The first turn only warms it up.
    figures = {name: list(zip(*each[1:], strict=True))[1:] for name, each in turns.items()}
    rows = [
        [name, *(f"{median(times):,.0f}" for times in each), f"{memory[name]:.1f}"]
        for name, each in figures.items()
    ]
    title = f"One read, all on one core, recorded in SQLite on disk, {TURNS} turns"
    driver.show(title, ["", "Median, µs", "Mean, µs", "Resident MB"], rows)
    rows = []
    for slow, quick in (
        ("stdio, ours", "stdio, direct"),
        ("stdio, FastMCP", "stdio, ours"),
        ("HTTP, mcp-proxy", "HTTP, ours"),
    ):
        pairs = zip(figures[slow], figures[quick], strict=True)
        ratios = ([a / b for a, b in zip(*pair, strict=True)] for pair in pairs)
        rows.append([f"{slow} ÷ {quick}", *map(spread, ratios)])
    driver.show("Their ratios, each within a turn", ["", "Of medians", "Of means"], rows)


def protect(home):
    """Protect a server of files in this home folder. Gives the entry's command and environment."""
    unset = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_STATE_HOME", "MCPTOOLFORGE_STORE"), "")
    env, config = {"HOME": home, **unset}, home / ".cursor/mcp.json"
    config.parent.mkdir(parents=True)
    entry = {"command": FILES[0], "args": FILES[1:]}
    config.write_text(json.dumps({"mcpServers": {"files": entry}}))
    command = [sys.executable, "-m", "mcptoolforge", "protect", "cursor"]
    with driver.started(command, env, stdout=subprocess.PIPE, text=True) as process:
        report = process.communicate()[0]
    assert "10 read(s)" in report, report  # Its tools have no hints, so the profile has applied.
    with (home / ".config/mcptoolforge/rules.toml").open("a") as rules:
        for rule, tool, when in CONDITIONS:
            rules.write(f'[[rules]]\nrule = "{rule}"\ntools = ["{tool}"]\n')
            rules.write('reason = "Not this one."\n' if rule == "deny" else "")
            rules.write(f"when = {json.dumps(when)}\n")
    entry = json.loads(config.read_text())["mcpServers"]["files"]
    return [entry["command"], *entry["args"]], env


def start_of(command, env=None):
    """The milliseconds from the spawn to the first list of tools."""
    began = time.perf_counter()
    with driver.over_stdio(command, env) as pipe:
        pipe.ask(message("initialize", HELLO).encode() + b"\n")
        listing = pipe.ask(f"{INITIALIZED}\n{message('tools/list', {})}\n".encode())
        took = time.perf_counter() - began
        assert json.loads(listing)["result"]["tools"], listing
        if env:
            arguments = {"path": "/etc/bench", "content": "x"}
            denied = message("tools/call", {"name": "write_file", "arguments": arguments})
            assert b"Not this one." in pipe.ask(denied.encode() + b"\n")
        pipe.process.stdin.close()
        pipe.process.wait()
    return took * 1e3


def starts(folder):
    cases = {
        "The upstream alone": [FILES],
        "Protected, with a profile and ten conditions": protect(folder / "home"),
        "The SDK, with 20 tools": [driver.PYTHON_SERVERS["SDK"]],
    }
    with driver.pinned(driver.CORES[0]):
        _warming, *turns = ([start_of(*each) for each in cases.values()] for _ in range(TURNS + 1))
    times = zip(cases, zip(*turns, strict=True), strict=True)
    rows = [[f"{name}, ms", f"{median(each):,.0f}"] for name, each in times]
    added = [(protected - alone) / sdk for alone, protected, sdk in turns]
    rows.append(["What protection adds ÷ the SDK", spread(added)])
    title = f"Spawn to first `tools/list`, all on one core, {TURNS} turns"
    driver.show(title, ["", "Median"], rows)


def kill_upstream(gateway):
    for task in Path(f"/proc/{gateway.pid}/task").iterdir():
        with contextlib.suppress(OSError):  # A thread or a child may just have ended.
            for child in (task / "children").read_text().split():
                if b"trivial.py" in Path(f"/proc/{child}/cmdline").read_bytes():
                    os.kill(int(child), signal.SIGKILL)


def soak(folder):
    rows, calls, failed, kills = [], 0, 0, 0
    with on_stdio(OURS, {"MCPTOOLFORGE_STORE": folder / "soak.db"}) as (process, call):
        began = time.monotonic()
        for quarter in range(1, 5):
            while time.monotonic() < began + SOAK_SECONDS * quarter / 4:
                if time.monotonic() > began + 3 * (kills + 1):
                    kill_upstream(process)
                    kills += 1
                calls += 1
                failed += b'"hi"' not in call()
            while b'"hi"' not in call():
                failed += 1
            memory, *counts = driver.status_of(process)
            rows.append([f"{calls:,}", kills, failed, f"{memory:.1f}", *counts])
    headings = ["Calls", "Kills", "Failed calls", "Resident MB", "Threads", "Descriptors"]
    driver.show(f"{SOAK_SECONDS} s of reads, the upstream killed every 3 s", headings, rows)


def main():
    # Not in the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for part in (compare, starts, soak):
            part(Path(folder).absolute())
