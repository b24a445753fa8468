"""A read through the gateway and through other proxies, and a soak while the upstream is killed."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench import driver

TURNS = 5
SOAK_SECONDS = int(os.environ.get("BENCH_SECONDS", 60))
UPSTREAM = [sys.executable, str(driver.SERVERS / "trivial.py")]
OURS = [sys.executable, "-m", "mcptoolforge", "run", "--mcp", shlex.join(UPSTREAM)]
FASTMCP = f"""
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
create_proxy(StdioTransport({UPSTREAM[0]!r}, {UPSTREAM[1:]!r})).run(show_banner=False)
"""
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
def on_stdio(command):
    """Gives the process, and a function that makes one call."""
    with driver.over_stdio(command) as pipe:
        pipe.ask(message("initialize", HELLO).encode() + b"\n")
        pipe.write(INITIALIZED.encode() + b"\n")
        yield pipe.process, lambda: pipe.ask(CALL % next(_ids) + b"\n")


@contextlib.contextmanager
def on_http(command, after_port=()):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with driver.started([*command, "--port", str(port), *after_port], **quiet) as process:
        while True:
            assert process.poll() is None, f"{command} did not start"
            with contextlib.suppress(ConnectionRefusedError):
                connection = socket.create_connection(("127.0.0.1", port))
                break
            time.sleep(0.05)
        incoming = connection.makefile("rb")
        head = f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
        head += "Accept: application/json, text/event-stream\r\n"

        def post(body):
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            lines = iter(incoming.readline, b"\r\n")
            pairs = (line.partition(b":") for line in lines)
            headers = {name.lower(): value for name, _, value in pairs}
            if b"content-length" in headers:
                return headers, incoming.read(int(headers[b"content-length"]))
            chunks = iter(lambda: incoming.read(int(incoming.readline(), 16) + 2), b"\r\n")
            return headers, b"".join(chunks)

        session = post(message("initialize", HELLO).encode())[0][b"mcp-session-id"].strip()
        head += f"Mcp-Session-Id: {session.decode()}\r\nMCP-Protocol-Version: 2025-11-25\r\n"
        post(INITIALIZED.encode())
        with connection, incoming:
            yield process, lambda: post(CALL % next(_ids))[1]


def round_trip(call, seconds):
    times, deadline = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < deadline:
        reply = call()
        times.append(time.perf_counter() - began)
        assert b'"hi"' in reply, reply
    return median(times) * 1e6


def compare():
    proxy = [str(driver.TOOLS / "mcp-proxy/bin/mcp-proxy")]
    cases = {
        "stdio, direct": on_stdio(UPSTREAM),
        "stdio, ours": on_stdio(OURS),
        "stdio, FastMCP": on_stdio([sys.executable, "-c", FASTMCP]),
        "HTTP, ours": on_http([*OURS, "--transport", "http"]),
        "HTTP, mcp-proxy": on_http(proxy, ["--", *UPSTREAM]),
    }
    times = defaultdict(list)
    with contextlib.ExitStack() as stack, driver.pinned(driver.CORES[0]):
        running = {name: stack.enter_context(case) for name, case in cases.items()}
        for _ in range(TURNS + 1):
            for name, (_, call) in running.items():
                times[name].append(round_trip(call, 0.4))
        rows = [
            [name, f"{median(times[name][1:]):,.0f}", f"{driver.status_of(process)[0]:.1f}"]
            for name, (process, _) in running.items()
        ]
    driver.show("One read, all on one core", ["", "Median, µs", "Resident MB"], rows)


def kill_upstream(gateway):
    for task in Path(f"/proc/{gateway.pid}/task").iterdir():
        with contextlib.suppress(OSError):  # A thread or a child may just have ended.
            for child in (task / "children").read_text().split():
                if b"trivial.py" in Path(f"/proc/{child}/cmdline").read_bytes():
                    os.kill(int(child), signal.SIGKILL)


def soak():
    rows, calls, failed, kills = [], 0, 0, 0
    with on_stdio(OURS) as (process, call):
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
    compare()
    soak()
