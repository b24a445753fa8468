"""Whatever comes in on a line, the server answers what it can and goes on."""

import json
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import spec, stdio_server
from support.stdio import StdioServer

LIMIT = 16 * 2**20


@pytest.fixture(scope="module", params=[spec.STATELESS, "2025-03-26"])
def server(request):
    with StdioServer(stdio_server.__file__, revision=request.param) as server:
        yield server


def call_line(server, value, id_last=False):
    """A call of `echo`, with these bytes for its value."""
    message = server.message("tools/call", {"name": "echo", "arguments": {"value": "@"}})
    id = message.pop("id")
    message = message | {"id": id} if id_last else {"id": id} | message
    return id, json.dumps(message).encode().replace(b'"@"', value)


def replies_to(server, data):
    """All that the server sends for these bytes. It must then still answer."""
    server.write(data + b"\n")
    id = server.send("tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}}, id="still there")
    assert server.reply(id)["result"]["content"][0]["text"] == "3"
    replies, server.unclaimed = server.unclaimed, []
    return replies


@pytest.mark.parametrize(
    ("before", "after"), [(b"", b"\r"), (b"\xef\xbb\xbf", b""), (b"\n \r\n\t", b" \n")]
)
def test_crlf_a_byte_order_mark_and_blank_lines(server, before, after):
    id, line = call_line(server, b"1")
    [reply] = replies_to(server, before + line + after)
    assert (reply["id"], reply["result"]["content"][0]["text"]) == (id, "1")


def test_a_message_may_come_a_byte_at_a_time(server):
    id, line = call_line(server, '"é\u2028😀"'.encode())
    for byte in line + b"\n":
        server.write(bytes([byte]))
    assert server.reply(id)["result"]["content"][0]["text"] == "é\u2028😀"


def test_a_lone_surrogate_is_replaced_and_a_pair_is_kept(server):
    [reply] = replies_to(server, call_line(server, rb'"\ud83d \ud83d\ude00 \\ud83d \ude00"')[1])
    assert reply["result"]["content"][0]["text"] == "\ufffd 😀 \\ud83d \ufffd"


def test_a_number_too_large_for_a_float_does_not_pass_for_a_string(server):
    [number], [word] = (
        replies_to(server, call_line(server, v)[1]) for v in (b"1e999", b'"Infinity"')
    )
    assert number["result"]["content"][0]["text"] == "Tool 'echo': a number is too large"
    assert word["result"]["content"][0]["text"] == "Infinity"


@pytest.mark.parametrize("id_last", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        b'"\xff"',
        b"NaN",
        b"{'id': 7}",
        b'{"id": 7,}',
        b'"\x01"',
        b"9" * 5000,
        b"[" * 10**5 + b"]" * 10**5,
    ],
    ids=["not UTF-8", "NaN", "quotes", "inner id", "control", "long number", "deep"],
)
def test_an_unreadable_request_is_refused_under_its_id(server, value, id_last):
    id, line = call_line(server, value, id_last)
    [reply] = replies_to(server, line)
    assert (reply["id"], reply["error"]["code"]) == (id, -32700)


@pytest.mark.parametrize(
    "line",
    [b"hello", b"\xff\x00", b"{", b"[]", b"7", b"null", b"{}", b'{"params": {"id": 7}, "x'],
)
def test_without_an_id_there_is_an_error_only_where_the_revision_allows_one(server, line):
    replies = replies_to(server, line)
    assert len(replies) == (server.revision == spec.STATELESS)
    assert all(reply.keys() == {"jsonrpc", "error"} for reply in replies)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"jsonrpc": "1.0"}, -32600),
        ({"method": 7}, -32600),
        ({"params": []}, -32602),
        ({"method": "notifications/initialized"}, -32601),
    ],
)
def test_an_invalid_request(server, change, code):
    message = server.message("tools/list") | change
    [reply] = replies_to(server, json.dumps(message).encode())
    assert (reply["id"], reply["error"]["code"]) == (message["id"], code)


@pytest.mark.parametrize("id", [0, -1, 2**70, "", "0", 'é"\n'])
def test_an_id_comes_back_as_it_was(server, id):
    assert "result" in server.reply(server.send("tools/list", id=id))


def test_notifications_and_stray_answers_get_no_reply(server):
    lines = [{"method": "notifications/x"}, {"id": 1, "result": {}}, {"id": [], "error": 1}]
    assert replies_to(server, "\n".join(map(json.dumps, lines)).encode()) == []


def test_an_id_that_is_in_use_is_refused_and_its_call_goes_on(server):
    line = json.dumps(server.message("tools/call", {"name": "wait"}, id="twice")).encode()
    [refusal] = replies_to(server, line + b"\n" + line)
    assert refusal["error"]["code"] == -32600
    server.call("release")
    assert "result" in server.reply("twice")


def test_two_hundred_levels_of_nesting(server):
    # Three levels are the message, its params and its arguments.
    [fits], [deep] = (
        replies_to(server, call_line(server, b"[" * depth + b"1" + b"]" * depth)[1])
        for depth in (197, 198)
    )
    assert "result" in fits
    if sys.platform != "win32":  # There pydantic encodes no more than 99 levels.
        assert fits["result"]["content"][0]["text"] == "[" * 197 + "1" + "]" * 197
    assert "deeper than 200 levels" in deep["error"]["message"]


def padded(server, size, id_last=False):
    id, line = call_line(server, b"@1", id_last)
    return id, line.replace(b"@", b" " * (size - len(line) + 1))


def test_sixteen_mebibytes(server):
    [fits] = replies_to(server, padded(server, LIMIT)[1])
    assert "result" in fits
    for id, line in (padded(server, LIMIT + 1), padded(server, LIMIT + 10**6, id_last=True)):
        [reply] = replies_to(server, line)
        assert reply["id"] == id
        assert "over 16,777,216 bytes" in reply["error"]["message"]


def test_the_limit_is_a_setting_and_does_not_count_the_line_end():
    with StdioServer(stdio_server.__file__, '{"max_message_bytes": 1000}') as server:
        for end in (b"", b"\r"):
            assert "result" in replies_to(server, padded(server, 1000)[1] + end)[0]
            assert "error" in replies_to(server, padded(server, 1001)[1] + end)[0]


KEYS = st.sampled_from(["id", "name", "arguments", "_meta", "cursor", "uri", "ref", "value", "a"])
WORDS = st.sampled_from(["echo", "add", "listen", "notes://today", "\ud800"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
METHODS = ["tools/call", "tools/list", "prompts/get", "resources/read", "completion/complete"]


def test_no_input_line_ends_the_server(server):
    @settings(
        max_examples=100,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.sampled_from(METHODS),
        st.dictionaries(KEYS.filter(lambda key: key != "_meta"), VALUES, max_size=3),
        st.binary(max_size=8),
        st.integers(0, 300),
        VALUES,
    )
    def survived(method, params, noise, place, value):
        message = server.message(method, params)
        server.write(message)
        assert server.reply(message["id"]).keys() & {"result", "error"}
        line = json.dumps(server.message(method, params, id=f"damaged {message['id']}")).encode()
        damaged = line[:place] + noise + line[place + 1 :]
        replies_to(server, b"\n".join([damaged, noise, json.dumps(value).encode()]))

    survived()
