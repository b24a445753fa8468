"""Each limit, from just inside it and just beyond, and the end of the process."""

import contextlib
import json
import signal
import sys
import time

import pytest
from support.http_server import Response
from support.spec import HANDSHAKES, each_era
from support.stdio import DEADLINE, wait_until

NEWEST = HANDSHAKES[0]
HEAD = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
LISTEN = "subscriptions/listen", {"notifications": {"toolsListChanged": True}}

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def tight(serve):
    with serve(max_message_bytes=1000, max_calls=2, max_streams=2, read_timeout=1) as server:
        yield server
        assert "Traceback" not in server.stderr


def until_closed(connection):
    received = b""
    with connection, contextlib.suppress(ConnectionError):
        while data := connection.recv(65_536):
            received += data
    return received


def assert_busy(response, setting):
    assert (response.status, response.headers["retry-after"]) == (503, "1")
    assert setting in response.error["message"]


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("size", "status"), [(1000, 200), (1001, 413)])
def test_the_size_of_a_body(tight, size, status, is_chunked):
    client = tight.client(headers={"Mcp-Method": "tools/list"})
    body = json.dumps(client.message("tools/list")).encode().ljust(size)
    response = client.send("POST", iter([body[:600], body[600:]]) if is_chunked else body)
    assert response.status == status
    assert status == 200 or "max_message_bytes" in response.text


def test_a_large_body_is_refused_before_it_is_sent(tight):
    with tight.connect() as connection:
        connection.sendall(HEAD + b"Content-Length: 5000000000\r\nExpect: 100-continue\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_slow_senders_time_out(tight):
    silent, in_head, in_body, second = (tight.connect() for _ in range(4))
    in_head.sendall(HEAD)
    in_body.sendall(HEAD + b"Content-Length: 100\r\n\r\n{")
    second.sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert second.recv(1000).startswith(b"HTTP/1.1 200")
    second.sendall(HEAD)
    assert until_closed(silent) == until_closed(in_head) == until_closed(second) == b""
    assert until_closed(in_body).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    "start", [b"X-Slow: ", b"Content-Length: 1000\r\n\r\n", b"Content-Length: 5000\r\n\r\n"]
)
def test_a_trickle_does_not_put_off_the_timeout(tight, start):
    with tight.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(HEAD + start)
        for _ in range(900):
            connection.sendall(b"1")
            time.sleep(0.03)


def test_pipelined_calls_are_answered_in_order_and_the_last_may_close(server):
    client = server.client()
    mirrors = f"MCP-Protocol-Version: {client.revision}\r\nMcp-Method: tools/call\r\nMcp-Name: add"

    def request(number, more=""):
        call = {"name": "add", "arguments": {"a": number, "b": 0}}
        body = json.dumps(client.message("tools/call", call))
        return HEAD + f"{mirrors}\r\n{more}Content-Length: {len(body)}\r\n\r\n{body}".encode()

    connection = server.connect()
    connection.sendall(request(1) + request(2) + request(3))
    received = b""
    while b'"value":3' not in received:
        received += connection.recv(65_536)
    connection.sendall(request(4, "Connection: close\r\n"))
    replies = (received + until_closed(connection)).split(b"HTTP/1.1 200 OK\r\n")[1:]
    heads, bodies = zip(*(reply.split(b"\r\n\r\n") for reply in replies), strict=True)
    values = [json.loads(body)["result"]["structuredContent"]["value"] for body in bodies]
    assert values == [1, 2, 3, 4]
    for head, body in zip(heads, bodies, strict=True):
        assert b"date: " in head and b"content-length: %d" % len(body) in head


def test_a_head_cannot_grow_without_end(server):
    with server.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(HEAD + b"X-Long: ")
        for _ in range(500):
            connection.sendall(b"a" * 65_536)


def test_a_slow_call_or_an_idle_connection_is_no_slow_sender(tight, key):
    with tight.connect() as idle:
        for seconds in (1.3, 0):
            idle.sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert idle.recv(1000).startswith(b"HTTP/1.1 200")
            assert tight.client().call("hold", key=key, seconds=seconds)["content"]


@each_era
def test_calls_in_flight_are_capped(tight, revision, key):
    client, keys = tight.client(revision), [key + "1", key + "2"]
    held = [client.start_call("hold", key=each) for each in keys]
    for each in keys:
        tight.wait_for(each, "started")
    assert_busy(client.start_call("add", a=1, b=2), "max_calls")
    assert client.notify("notifications/cancelled", {"requestId": "none"}).status == 202
    for each, call in zip(keys, held, strict=True):
        tight.release(each)
        assert call.result["content"][0]["text"] == each
        assert client.call("add", a=1, b=2)["content"][0]["text"] == "3"


def test_a_batch_counts_as_its_calls(tight):
    client = tight.client("2025-03-26")
    assert len(client.send("POST", [client.message("ping") for _ in range(2)]).json()) == 2
    assert_busy(client.send("POST", [client.message("ping") for _ in range(3)]), "max_calls")


def test_open_streams_are_capped_and_take_no_calls_place(tight):
    stateless, first, second = tight.client(), tight.client(NEWEST), tight.client(NEWEST)
    with stateless.request(*LISTEN) as listening, first.listen() as stream:
        assert listening.is_stream and stream.is_stream
        assert_busy(stateless.request(*LISTEN), "max_streams")
        assert_busy(second.listen(), "max_streams")
        assert stateless.call("add", a=1, b=2)["content"][0]["text"] == "3"
    with wait_until(lambda: (again := second.listen()).is_stream and again):
        wait_until(lambda: stateless.request(*LISTEN).is_stream)


@each_era
def test_a_client_that_is_behind_loses_progress_but_not_its_reply(server, revision, key):
    call = server.client(revision).start_call("flood", key=key, count=2000)
    server.wait_for(key, "finished")
    assert call.result["content"][0]["text"] == key
    assert len(call.messages) < 500


def test_a_client_that_stops_reading_is_dropped(tight, key):
    with tight.client().start_call("flood", key=key, count=1000, stay=True):
        tight.wait_for(key, "cancelled")


def test_sessions_are_validated_capped_and_expire(serve, key):
    with serve(max_sessions=3, session_timeout=2) as server:
        raw = server.client()
        del raw.headers["MCP-Protocol-Version"]

        def initialize(**params):
            message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
            return raw.send("POST", message)

        for params in ({}, {"protocolVersion": 1}, {"protocolVersion": NEWEST, "x": "x" * 70_000}):
            refused = initialize(**params)
            assert (refused.status, refused.headers["mcp-session-id"]) == (400, None)
        listening = server.client(NEWEST)
        stream = listening.listen()
        calling = server.client(NEWEST)
        call = calling.start_call("hold", key=key)
        idle = server.client(NEWEST)
        assert_busy(initialize(protocolVersion=NEWEST), "max_sessions")
        wait_until(lambda: initialize(protocolVersion=NEWEST).status == 200)
        assert listening.result("ping") == calling.result("ping") == {}
        assert idle.request("ping").status == 404
        server.release(key)
        assert stream.is_stream and call.result


@needs_signals
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_closes_idle_streams_and_lets_calls_finish(serve, name):
    with serve(shutdown_timeout=60) as server:
        stateless, session = server.client(), server.client(NEWEST)
        streams, idle = [stateless.request(*LISTEN), session.listen()], server.connect()
        assert all(each.is_stream for each in streams)
        calls = [
            each.start_call("hold", key=each.revision, seconds=1.5) for each in (stateless, session)
        ]
        wait_until(lambda: {stateless.revision, session.revision} <= server.states().keys())
        server.process.send_signal(getattr(signal, name))
        assert streams[0].result and streams[1].messages == [] and until_closed(idle) == b""
        assert [call.result["content"][0]["text"] for call in calls] == [stateless.revision, NEWEST]
        assert server.process.wait(DEADLINE) == 0
        assert server.stderr.splitlines()[1:] == ["The shutdown hook ran"]


@needs_signals
def test_a_call_that_outlasts_the_shutdown_is_told_so(serve):
    with serve(shutdown_timeout=0.3) as server:
        cases = [
            (each, loud) for each in (server.client(), server.client(NEWEST)) for loud in (0, 1)
        ]
        calls = [
            client.start_call("hold", key=str(place), loud=bool(loud))
            for place, (client, loud) in enumerate(cases)
        ]
        for place in range(len(calls)):
            server.wait_for(str(place), "started")
        server.process.terminate()
        assert all("outcome is unknown" in call.error["message"] for call in calls)
        assert server.process.wait(DEADLINE) == 0
        assert "The shutdown hook ran" in server.stderr and "Traceback" not in server.stderr


@needs_signals
def test_a_signal_ends_the_older_transports_streams(serve):
    with serve(transport="sse", shutdown_timeout=60) as server:
        stream = server.client().send("GET")
        assert stream.event().kind == "endpoint"
        server.process.terminate()
        assert stream.messages == []
        assert server.process.wait(DEADLINE) == 0


def test_a_handshake_of_many_small_values_is_refused_on_both_transports(server, sse):
    def hello(count):
        params = {"protocolVersion": NEWEST, "capabilities": {"x": [{}] * count}}
        return {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}

    headers = {"Content-Type": "application/json"}
    with Response("GET", sse.url) as stream:
        older = sse.root + stream.event().data
        for url, accepted in ((server.url, 200), (older, 202)):
            assert Response("POST", url, hello(480), headers).status == accepted
            refused = Response("POST", url, hello(500), headers)
            assert (refused.status, "500 values" in refused.error["message"]) == (400, True)
