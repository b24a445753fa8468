"""Fuzz the sealed state: `python fuzz/sealed_state.py -max_total_time=120`, with atheris installed.

An altered state is refused with -32602. With a sound one, no answer causes an internal error or
reaches a function without fitting its question, and the write runs once, and only on a yes.
"""

import asyncio
import json
import logging
import sys

import atheris

with atheris.instrument_imports(include=["mcptoolforge"]):
    from mcptoolforge import Context, Depends, MCPServer, Question
    from mcptoolforge._client.in_process import Script
    from mcptoolforge._protocol import jsonrpc
    from mcptoolforge._writes import gate  # noqa: F401  (or it is loaded too late to be traced)
    from mcptoolforge.testing import MCPTestClient

CAPABILITIES = {"elicitation": {}, "sampling": {}, "roots": {}}
YES = {"action": "accept"}
FITTING = {
    "count": YES | {"content": {"value": 1}},
    "model": {"role": "assistant", "content": {"type": "text", "text": "a"}},
    "roots": {"roots": [{"uri": "file:///a"}]},
}
# One byte stands for a whole word, or the fuzzer would seldom get past the first lookup.
WORDS = [
    *("action", "accept", "decline", "cancel", "content", "value", "error", "message", "role"),
    *("assistant", "type", "text", "image", "resource", "resource_link", "data", "mimeType"),
    *("uri", "name", "blob", "roots", "", "\x00", "\u202e", "QQ==", "é"),
]
ATOMS = [*WORDS, None, True, False, 0, 1, -1.5, 1e308, 10**400]
PARTS = [
    YES,
    FITTING["model"]["content"],
    {"type": "image", "data": "QQ==", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "a", "text": "b"}},
]

server, runs, failures = MCPServer("fuzzed"), [], []


async def details(ctx: Context):
    count, model, roots = await ctx.ask(
        Question.form("How many?", int, key="count"),
        Question.sample("Hello", key="model"),
        Question.roots(key="roots"),
    )
    assert type(count.data) is (int if count.action == "accept" else type(None))
    assert all(type(root.uri) is str for root in roots.data)
    content = model.data.content
    for part in content if isinstance(content, list) else [content]:
        assert type(part) is str or (type(part.data), type(part.mime_type)) == (bytes, str)


@server.write(confirm="Pay?")
async def pay(_=Depends(details)) -> None:
    runs.append(1)


client, loop = MCPTestClient(server), asyncio.new_event_loop()
logging.getLogger("mcptoolforge").addFilter(failures.append)


async def send(state=None, responses=None):
    params = jsonrpc.present(name="pay", requestState=state, inputResponses=responses)
    reply = await client._connect()[1].exchange("tools/call", params, CAPABILITIES, Script(None))
    assert not failures, failures[0].exc_info
    return reply.message


def value(stream, base=None, depth=0):
    """Any JSON, or `base` with a few changes."""
    kind = next(stream, 0) % 8 if depth < 6 else 0
    if kind == 0 or (kind > 4 and not isinstance(base, dict)):
        return ATOMS[next(stream, 0) % len(ATOMS)] if base is None or kind else base
    if kind == 1:
        return [value(stream, base, depth + 1) for _ in range(next(stream, 0) % 3)]
    if kind == 2:
        return value(stream, PARTS[next(stream, 0) % len(PARTS)], depth + 1)
    if kind == 3:
        return ATOMS[next(stream, 0) % len(ATOMS)]
    changed = dict(base) if kind > 4 else {}
    for _ in range(next(stream, 0) % 4):
        keys = [*changed, *changed, *changed, *WORDS]
        key = keys[next(stream, 0) % len(keys)]
        changed[key] = value(stream, changed.get(key), depth + 1)
    return changed


async def try_bytes(data):
    runs.clear()
    stream = iter(data)
    first = (await send())["result"]["requestState"]
    await send(first, {key: value(stream, fitting) for key, fitting in FITTING.items()})
    state = (await send(first, FITTING))["result"]["requestState"]

    start, length = (next(stream, 0) * 256 + next(stream, 0)) % len(state), next(stream, 0)
    spliced = state[:start] + data[-8:].decode(errors="ignore") + state[start + length :]
    for altered in (spliced, data.decode(errors="ignore"), value(stream)):
        if altered not in (state, None):
            assert (await send(altered, {"confirm": YES}))["error"]["code"] == -32602
    assert not runs

    response = value(stream, YES)
    for each in (response, YES, YES):
        assert "result" in await send(state, {"confirm": each})
    is_yes = isinstance(response, dict) and response.get("action") == "accept"
    assert len(runs) == is_yes, json.dumps(response)


if __name__ == "__main__":
    atheris.Setup(sys.argv, lambda data: loop.run_until_complete(try_bytes(data)))
    atheris.Fuzz()
