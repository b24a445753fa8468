"""A million mixed calls over each transport: no reply lost or doubled, and nothing left behind."""

import asyncio
import json
import os
import random
import sys
import threading
import time
from collections import Counter

from bench import driver

CALLS = int(os.environ.get("BENCH_CALLS", 1_000_000))
SERVER = [sys.executable, driver.SERVERS / "soaked.py"]
_WINDOW = 200
_CONNECTIONS = 16
# The tool, its arguments, and what its reply must hold.
_KINDS = {
    "good": ("add", {"a": 20, "b": 22}, b'"42"'),
    "sync": ("add_sync", {"a": 20, "b": 22}, b'"42"'),
    "invalid": ("add", {"a": "x"}, b'"isError":true'),
    "unknown": ("ad", {}, b"-32602"),
    "failing": ("fail", {}, b'"isError":true'),
    "asking": ("pay", {"a": 1, "b": 2}, b"input_required"),
    "cancelled": ("hang", {}, None),
    "stream": (None, None, None),
    "handshake": (None, None, b"protocolVersion"),
}
_WEIGHTS = (70, 10, 8, 2, 4, 3, 1, 1, 1)


def plan():
    kinds = random.Random(1).choices(list(_KINDS), _WEIGHTS, k=CALLS)
    return enumerate(kinds, 1)


def message_for(kind, number):
    if kind == "stream":
        wanted = {"toolsListChanged": True}
        return driver.request("subscriptions/listen", number, notifications=wanted)
    if kind == "handshake":
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
        message = {"jsonrpc": "2.0", "id": number, "method": "initialize", "params": hello}
        return json.dumps(message).encode() + b"\n"
    return driver.call(*_KINDS[kind][:2], number, _meta={"progressToken": number})


def cancellation(number):
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
    return json.dumps(notice | {"params": {"requestId": number}}).encode() + b"\n"


class Tally:
    def __init__(self, transport, process):
        self.transport, self.process, self.began = transport, process, time.perf_counter()
        self.awaited, self.faults, self.samples = {}, Counter(), []

    def sent(self, number, kind):
        if expected := _KINDS[kind][2]:
            self.awaited[number] = expected
        if number % (CALLS // 10) == 0:
            self.samples.append(driver.status_of(self.process))

    def heard(self, data):
        """Whether this was an awaited reply."""
        if (number := json.loads(data).get("id")) is None:
            return False
        expected = self.awaited.pop(number, None)
        self.faults["doubled or unasked"] += expected is None
        self.faults["wrong"] += expected is not None and expected not in data
        return expected is not None

    def row(self):
        self.faults["lost"] = len(self.awaited)
        seconds, early, last = time.perf_counter() - self.began, self.samples[1], self.samples[-1]
        changes = [f"{a:.0f} → {b:.0f}" for a, b in zip(early, last, strict=True)]
        return [self.transport, f"{seconds:.0f}", dict(+self.faults) or "none", *changes]


def over_stdio():
    with driver.over_stdio(SERVER) as pipe:
        tally, room = Tally("stdio", pipe.process), threading.Semaphore(_WINDOW)

        def listen():
            for line in iter(pipe.read, b""):
                if tally.heard(line):
                    room.release()

        listener = threading.Thread(target=listen)
        listener.start()
        unwanted = b""
        for number, kind in plan():
            is_answered = _KINDS[kind][2] is not None
            assert not is_answered or room.acquire(timeout=30), "Replies have stopped"
            tally.sent(number, kind)
            pipe.write(unwanted + message_for(kind, number))
            unwanted = b"" if is_answered else cancellation(number)
        pipe.write(unwanted)
        pipe.process.stdin.close()
        listener.join()
        return tally.row()


def _post(path, body, headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n{lines}\r\n"
    return head.encode() + body


async def _body(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    return await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))


async def _stateless_client(port, work, tally):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for number, kind in work:
        headers = driver.http_headers(_KINDS[kind][0])
        if kind == "stream":
            headers["Mcp-Method"] = "subscriptions/listen"
        if kind == "handshake":  # Its session is never used, and never closed.
            headers = {"Content-Type": "application/json"}
        tally.sent(number, kind)
        writer.write(_post("/mcp", message_for(kind, number), headers))
        if _KINDS[kind][2]:
            tally.heard(await _body(reader))
        else:
            await reader.readuntil(b"data: ")
            writer.transport.abort()
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.close()


async def _sse_client(port, work, tally):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    stream = None
    for number, kind in work:
        if stream is None or kind == "handshake":  # The stream before is simply abandoned.
            if stream:
                stream.transport.abort()
            events, stream = await asyncio.open_connection("127.0.0.1", port)
            stream.write(b"GET /sse HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            await events.readuntil(b"data: ")
            path = (await events.readline()).strip().decode()
        tally.sent(number, kind)
        is_answered = _KINDS[kind][2] is not None
        for body in [message_for(kind, number), *([] if is_answered else [cancellation(number)])]:
            writer.write(_post(path, body, {"Content-Type": "application/json"}))
            await _body(reader)
        while is_answered and number in tally.awaited:
            await events.readuntil(b"data: ")
            tally.heard(await events.readline())
    writer.close()
    stream.close()


def over_http(transport, client):
    async def run(port, tally):
        work = plan()
        async with asyncio.timeout(CALLS / 500 + 60):
            await asyncio.gather(*(client(port, work, tally) for _ in range(_CONNECTIONS)))

    with driver.over_http([*SERVER, transport]) as (process, port):
        asyncio.run(run(port, tally := Tally(transport, process)))
        return tally.row()


def main():
    rows = [over_stdio(), over_http("http", _stateless_client), over_http("sse", _sse_client)]
    headings = ["Transport", "Seconds", "Faults", "Memory, MB", "Threads", "Descriptors"]
    driver.show(f"{CALLS:,} calls. Changes are from a fifth of the way to the end.", headings, rows)
    if any(row[2] != "none" for row in rows):
        raise SystemExit(1)
