"""Fuzz framing and dispatch: `python fuzz/stdio_messages.py -max_total_time=120`, with atheris.

However a stream is cut, it gives the same lines. Each line is answered at most once, in JSON, and
a request that any JSON parser can read is answered under its own id. Nothing is logged as a fault.
"""

import asyncio
import json
import logging
import sys
from typing import Any, Literal

import atheris
from pydantic import BaseModel

with atheris.instrument_imports(include=["mcptoolforge"]):
    from mcptoolforge import MCPServer
    from mcptoolforge._engine.connection import Connection
    from mcptoolforge._run.callers import LOCAL
    from mcptoolforge._server import dispatcher_of
    from mcptoolforge._transports.stdio import Lines

LIMIT = 600
KEYS = ["a", "b", "c", "name", "arguments", "uri", "cursor", "_meta", "ref", "argument", "value"]
KEYS += ["type", "context", "level", "requestId", "requestState", "inputResponses", "id", "method"]
KEYS += ["protocolVersion", "capabilities", "progressToken", "taskId"]
WORDS = ["typed", "written", "p", "n://1", "n://{a}", "ref/prompt", "ref/resource", "a", "7", "[1]"]
ATOMS = [*map(json.dumps, WORDS), "null", "true", "1", "7.0", "1e999", r'"\ud800"', '"{\\"a\\":1}"']
METHODS = ["tools/call", "tools/list", "prompts/get", "resources/read", "completion/complete"]
METHODS += ["initialize", "logging/setLevel", "resources/subscribe", "notifications/cancelled"]
METHODS += ["server/discover", "ping"]
HELLO = b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-03-26"}}'
META = (
    '"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",'
    '"io.modelcontextprotocol/clientCapabilities":{}}'
)


class Node(BaseModel):
    a: Literal[1, "a"] | None = None
    b: list["Node"] = []
    c: dict[str, tuple[int, float]] = {}


server = MCPServer("fuzz")
SCHEMA = {"a": {"type": "integer"}, "b": {"type": "array", "items": {"$ref": "#"}}, "c": {}}


@server.tool
async def typed(a: int = 0, b: Node | list[int] | None = None, c: Any = None):
    return [a, b, c]


@server.tool(input_schema={"type": "object", "properties": SCHEMA})
async def written(a, b, c):
    assert a is None or isinstance(a, int | float)
    return [a, b, c]


@server.prompt("p")
@server.resource("n://{a}")
async def text(a: int) -> str:
    return str(a)


class Faults(logging.Handler):
    def emit(self, record):
        if record.levelno >= logging.ERROR:
            faults.append(self.format(record))


class Channel:
    can_send, is_congested = True, False

    def __init__(self):
        self.sent = []
        self.send = self.sent.append


faults = []
logging.getLogger().addHandler(Faults())
loop = asyncio.new_event_loop()
dispatcher = dispatcher_of(server, {"store": "memory://"})


def members(choices, depth):
    count = next(choices, 0) % 4 if depth else 0
    keys = [KEYS[next(choices, 0) % (len(KEYS) if depth > 4 else 3)] for _ in range(count)]
    return [f'"{key}":{value(choices, depth - 1)}' for key in keys]


def value(choices, depth):
    """One byte stands for a whole token, or the fuzzer would seldom get past the parser."""
    choice = next(choices, 0)
    if choice < 160 or not depth:
        return ATOMS[choice % len(ATOMS)]
    if choice < 190:
        return f"[{','.join(value(choices, depth - 1) for _ in range(choice % 3))}]"
    return f"{{{','.join(members(choices, depth))}}}"


def request(data):
    choices = iter(data)
    method, shape = METHODS[next(choices, 0) % len(METHODS)], next(choices, 0)
    params = [META] * (shape & 1) + members(choices, 6)
    if shape & 2:
        arguments = ",".join(members(choices, 4))
        params += [f'"name":"{WORDS[shape % 3]}"', f'"arguments":{{{arguments}}}']
    message = f'{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{{",".join(params)}}}}}'
    return (f"[{message},{value(choices, 6)}]" if shape & 4 else message).encode()


def lines_of(stream, size):
    lines = Lines(LIMIT)
    for start in range(0, len(stream), size):
        lines.feed(stream[start : start + size])
    return [line if isinstance(line, bytes) else line.request_id for line in lines.ready]


def refuse_constant(name):
    raise ValueError(name)


def owed_id(line):
    try:
        pairs = json.loads(line.decode(), object_pairs_hook=tuple, parse_constant=refuse_constant)
    except (ValueError, RecursionError):
        return None
    ids = [item for key, item in pairs if key == "id"] if type(pairs) is tuple else []
    return ids[0] if len(ids) == 1 and type(ids[0]) is int and "method" in dict(pairs) else None


async def try_stream(stream, size):
    lines = lines_of(stream, size)
    assert lines == lines_of(stream, len(stream))
    connection = Connection(dispatcher, channel := Channel())
    for line in (line for line in lines if isinstance(line, bytes)):
        replies = []
        connection.receive(line, LOCAL, replies.append)
        await connection.finish_calls(10)
        [reply] = replies
        for sent in filter(None, [reply, *channel.sent]):
            assert b"\n" not in sent
            json.loads(sent.decode(), parse_constant=refuse_constant)
        if (id := owed_id(line)) is not None:
            assert json.loads(reply)["id"] == id
    connection.end_input()
    assert not faults, faults


def try_bytes(data):
    whole, place = request(data), sum(data[:2])
    damaged = whole[:place] + data[-3:] + whole[place:]
    stream = b"\n".join([data, whole, HELLO, whole, damaged, b""])
    loop.run_until_complete(try_stream(stream, 7 + len(data)))


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
