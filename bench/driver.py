"""Starting servers, and talking to them with as little as possible in between. Linux only."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

SERVERS = Path(__file__).parent / "servers"
TOOLS = Path(__file__).parents[1] / ".tools"
REVISION = "2026-07-28"
CORES = sorted(os.sched_getaffinity(0))
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1"},
}
PYTHON_SERVERS = {
    "ours": [sys.executable, SERVERS / "ours.py"],
    "SDK": [sys.executable, SERVERS / "peer.py", "sdk"],
    "FastMCP": [sys.executable, SERVERS / "peer.py", "fastmcp"],
    "bare": [sys.executable, SERVERS / "bare.py"],
}
OURS = PYTHON_SERVERS["ours"]
_QUIET = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "MCPTOOLFORGE_STORE": "memory://",
    "PYTHONDONTWRITEBYTECODE": "",
}


def typescript_server():
    """Its command, once `make bench` has installed it. It must sit beside its packages."""
    if not (TOOLS / "node_modules/@modelcontextprotocol/server").exists():
        return {}
    script = shutil.copy(SERVERS / "typescript.mjs", TOOLS)
    return {"TypeScript": [TOOLS / "node_modules/.bin/node", script]}


def request(method, number=1, **params):
    params["_meta"] = META | params.get("_meta", {})
    message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"


def call(name, arguments, number=1, **more):
    return request("tools/call", number, name=name, arguments=arguments, **more)


def text_of(reply):
    result = json.loads(reply)["result"]
    assert not result.get("isError"), result
    return "".join(block["text"] for block in result["content"])


@contextlib.contextmanager
def pinned(core):
    """Children inherit the core."""
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


@contextlib.contextmanager
def started(command, env=None, **options):
    env = os.environ | _QUIET | {name: str(value) for name, value in (env or {}).items()}
    with subprocess.Popen(command, env=env, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def status_of(process):
    """Resident megabytes, threads and open descriptors."""
    text = Path(f"/proc/{process.pid}/status").read_text()
    memory, threads = (
        int(re.search(rf"{name}:\s*(\d+)", text)[1]) for name in ("VmRSS", "Threads")
    )
    return memory * 1024 / 1e6, threads, len(os.listdir(f"/proc/{process.pid}/fd"))


def processor_seconds(process):
    """From the process's own clock, which is far more exact than the ticks in /proc."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def thread_switches(process):
    """How often one of its threads has left a core."""
    texts = (each.read_text() for each in Path(f"/proc/{process.pid}/task").glob("*/status"))
    return sum(int(n) for text in texts for n in re.findall(r"ctxt_switches:\s*(\d+)", text))


class Pipe:
    def __init__(self, process):
        self.process = process
        self.read = process.stdout.readline

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def ask(self, data):
        self.write(data)
        return self.read()

    def round_trips(self, data, seconds):
        """The duration of each, in seconds."""
        times, clock = [], time.perf_counter
        deadline = clock() + seconds
        while (began := clock()) < deadline or len(times) < 3:
            self.ask(data)
            times.append(clock() - began)
        return times


@contextlib.contextmanager
def over_stdio(command, env=None):
    with started(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Pipe(process)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def over_http(command, env=None, port=None, log=subprocess.DEVNULL, **options):
    """Gives the process and its port."""
    port = port or free_port()
    with started([*command, str(port)], env, stderr=log, **options) as process:
        while True:
            assert process.poll() is None, f"{command} did not start"
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield process, port


def http_headers(name):
    return {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": REVISION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": name,
    }


def show(title, headings, rows):
    """As a Markdown table."""
    print(f"\n{title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
