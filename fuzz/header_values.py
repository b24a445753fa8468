"""Fuzz HTTP headers: `python fuzz/header_values.py -max_total_time=120`, with atheris installed.

Whatever they hold, the answer is well formed and no 5xx, and a tool runs only for a known token
and with headers that agree with its body.
"""

import asyncio
import base64
import json
import re
import sys
from typing import Annotated

import atheris
from pydantic import Field

with atheris.instrument_imports(include=["mcptoolforge"]):
    import mcptoolforge._transports.http.app  # noqa: F401
    from mcptoolforge import MCPServer
    from mcptoolforge.auth import BearerTokens

STATELESS = b"2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS.decode(),
    "io.modelcontextprotocol/clientCapabilities": {},
}
USUAL = {
    b"host": b"localhost",
    b"authorization": b"Bearer key",
    b"content-type": b"application/json",
    b"accept": b"application/json, text/event-stream",
    b"mcp-method": b"tools/call",
    b"mcp-name": b"route",
    b"mcp-param-region": b"west",
    b"mcp-param-shard": b"7",
}
NAMES = [
    *USUAL,
    *(b"origin", b"content-length", b"mcp-protocol-version", b"mcp-session-id", b"last-event-id"),
    *(b"x-forwarded-proto", b"access-control-request-method", b"access-control-request-headers"),
]
# One byte stands for a whole token, or the fuzzer would seldom get past the first check.
PIECES = [
    *USUAL.values(),
    *(bytes([byte]) for byte in b' \t"*,-./0179:;=@[]\\g\xb2\xff'),
    *(b"=?base64?", b"?=", b"d2VzdA==", b"cm91dGU=", b"Nw==", b"http://", b"https://", b";q=0"),
    *(b"::1", b"127.0.0.1", b"example.com", b"*/*", b"text/event-stream", b"9" * 5000),
    *(STATELESS, b"2025-11-25", b"Bearer", b"POST"),
]

server = MCPServer(auth=BearerTokens({"key": []}), allowed_origins=["https://*example.com"])
app, loop, runs = server.http_app(store="memory://"), asyncio.new_event_loop(), []


@server.read
async def route(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
    shard: Annotated[int, Field(json_schema_extra={"x-mcp-header": "Shard"})],
) -> None:
    runs.append(region)


def exchange(verb, headers, method, params, address="127.0.0.1", path="/mcp"):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    events, sent, has_begun = [{"type": "http.request", "body": body}], [], asyncio.Event()

    async def receive():
        if not events:
            await has_begun.wait()
        return events.pop() if events else {"type": "http.disconnect"}

    async def send(event):
        sent.append(event)
        has_begun.set()

    scope = {"type": "http", "method": verb, "path": path, "query_string": b""}
    scope |= {"headers": headers, "server": (address, 80)}
    loop.run_until_complete(app(scope, receive, send))
    assert sent[0]["status"] < 500 and not sent[-1].get("more_body")
    answered = dict(sent[0]["headers"])
    assert not any(re.search(rb"[\0\r\n]", value) for value in answered.values())
    if challenge := answered.get(b"www-authenticate"):
        assert re.fullmatch(rb'Bearer (\w+="[ !#-\[\]-~]*"(, |$))+', challenge)
    return answered


def plain(value):
    is_encoded = re.fullmatch(rb"=\?base64\?(.*)\?=", value)
    return base64.b64decode(is_encoded[1]) if is_encoded else value


HELLO = exchange("POST", list(USUAL.items()), "initialize", {"protocolVersion": "2025-11-25"})


def try_bytes(data):
    choice, *changes = (data or b"\0").split(b"\n")
    mode = sum(choice)
    params = {"name": "route", "arguments": {"region": "west", "shard": 7}}
    if mode & 1:
        headers = [*USUAL.items(), (b"mcp-session-id", HELLO[b"mcp-session-id"])]
    else:
        headers = [*USUAL.items(), (b"mcp-protocol-version", STATELESS)]
        params["_meta"] = META
    for change in filter(None, changes):
        name, value = NAMES[change[0] % len(NAMES)], change[1:]
        if change[0] & 0x80:
            value = b"".join(PIECES[byte % len(PIECES)] for byte in value)
        if not change[0] & 0x40:
            headers = [each for each in headers if each[0] != name]
        # An HTTP parser lets no control character through, and trims the ends.
        headers.append((name, re.sub(rb"[\0-\x08\n-\x1f\x7f]", b"", value).strip(b" \t")))
    verb = ("POST", "POST", "GET", "OPTIONS")[mode >> 1 & 3]
    address = "192.0.2.1" if mode & 8 else "127.0.0.1"  # Only a label: there is no socket.
    path = "/.well-known/oauth-protected-resource" if mode & 48 == 48 else "/mcp"
    runs.clear()
    exchange(verb, headers, "tools/call", params, address, path)
    is_mirrored = (b"mcp-protocol-version", STATELESS) in headers
    for name, value in headers if runs else ():
        if name == b"authorization":
            assert re.fullmatch(rb"(?i:bearer)[ \t]+key", value)
        elif is_mirrored and name == b"mcp-param-shard":
            assert float(plain(value)) == 7
        elif is_mirrored and name in USUAL and name.startswith(b"mcp-"):
            assert plain(value) == USUAL[name]


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
