"""Handshake clients: sessions, the GET stream, resumption, and the older HTTP+SSE transport."""

import re

import pytest
from support.http_server import Response
from support.spec import HANDSHAKES, STATELESS

NEWEST = HANDSHAKES[0]
YES = {"action": "accept", "content": {}}
CAN_ASK = {"elicitation": {}}


def test_a_session_lasts_until_it_is_deleted(server, key):
    client, other = server.client(NEWEST), server.client(NEWEST)
    assert re.fullmatch(r"[!-~]{22,}", client.headers["Mcp-Session-Id"])
    stream, call = client.listen(), client.start_call("hold", key=key)
    assert stream.is_stream
    server.wait_for(key, "started")
    assert client.send("DELETE").status == 200
    server.wait_for(key, "cancelled")
    assert stream.messages == call.messages == []
    after = client.request("ping"), client.listen(), client.send("DELETE")
    assert [each.status for each in after] == [404] * 3
    assert other.result("ping") == {}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Mcp-Session-Id": None}, 400),
        ({"Mcp-Session-Id": "unknown"}, 404),
        ({"MCP-Protocol-Version": "1999-01-01"}, 400),
        ({"MCP-Protocol-Version": STATELESS, "Mcp-Method": "ping"}, 400),
        ({"MCP-Protocol-Version": None}, 200),
    ],
)
def test_the_session_and_version_headers(server, headers, status):
    assert server.client(NEWEST).request("tools/list", headers=headers).status == status


def test_a_client_that_names_the_stream_first_gets_one(server):
    client = server.client(NEWEST, headers={"Accept": "text/event-stream, application/json"})
    response = client.request("ping")
    assert response.is_stream and response.result == {}


def test_a_question_comes_on_the_calls_own_stream(server):
    client = server.client(NEWEST, capabilities=CAN_ASK)
    # Other files pay on this server too, and an equal write would add a warning to the question.
    call = client.start_call("pay", amount=51)
    question = call.message()
    assert question["params"]["message"] == "Pay 51?"
    assert server.client(NEWEST).answer(question, {"action": "decline"}).status == 202
    answered = client.answer(question, YES)
    assert (answered.status, answered.text) == (202, "")
    assert call.result["content"][0]["text"] == "paid 51"


@pytest.mark.parametrize("loud", [False, True])
def test_only_a_notification_cancels(server, key, loud):
    client = server.client(NEWEST)
    with client.start_call("hold", key=key, loud=loud):
        server.wait_for(key, "started")
    client.call("hold", key="pause", seconds=0.3)
    server.release(key)
    server.wait_for(key, "finished")

    arguments = {"key": key + "2", "loud": loud}
    call = client.request("tools/call", {"name": "hold", "arguments": arguments}, id="it")
    server.wait_for(key + "2", "started")
    assert client.notify("notifications/cancelled", {"requestId": "it"}).status == 202
    server.wait_for(key + "2", "cancelled")
    assert call.messages == []


@pytest.mark.parametrize("revision", HANDSHAKES[:2])
@pytest.mark.parametrize("ends_first", [False, True])
def test_a_calls_stream_is_resumed_after_the_last_event_seen(server, key, revision, ends_first):
    client = server.client(revision)
    with client.start_call("hold", key=key, loud=True) as call:
        if revision == NEWEST:
            priming = call.event()
            assert priming.id and not priming.data
        assert '"progress":1' in call.event().data
    client.call("hold", key="another", loud=True, seconds=0)
    if ends_first:
        server.release(key)
        server.wait_for(key, "finished")
    resumed = client.listen(call.last_event_id)
    assert resumed.is_stream
    server.release(key)
    progress, reply = resumed.messages
    assert (progress["params"]["progress"], reply["result"]["content"][0]["text"]) == (2, key)
    assert client.listen(resumed.last_event_id).status == 204
    assert server.client(revision).listen(call.last_event_id).status == 410


def test_what_is_kept_for_resuming_is_bounded(server, key):
    client = server.client(NEWEST)
    with client.start_call("flood", key=key, count=400) as call:
        start = call.event().id
    server.wait_for(key, "finished")
    resumed = client.listen(start)
    assert resumed.result["content"][0]["text"] == key
    assert len(resumed.messages) < 20


def test_notices_come_on_the_newest_get_stream_and_are_resumed(server, key):
    client, uris = server.client(NEWEST), [f"open://{key}{n}" for n in range(3)]
    for uri in uris:
        client.result("resources/subscribe", {"uri": uri})
    replaced = client.listen()
    assert replaced.is_stream
    with client.listen() as stream:
        assert replaced.messages == []
        client.call("touch", uri=uris[0])
        assert stream.message()["params"]["uri"] == uris[0]
    client.call("touch", uri=uris[1])
    with client.listen(stream.last_event_id) as resumed:
        assert resumed.message()["params"]["uri"] == uris[1]
        client.call("touch", uri=uris[2])
        assert resumed.message()["params"]["uri"] == uris[2]
    assert client.send("GET", headers={"Accept": "application/json"}).status == 406


def test_batches_are_for_the_revision_that_has_them(server):
    old, new = server.client("2025-03-26"), server.client(NEWEST)
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    batch = [old.message("ping", id="a"), notice, old.message("ping", id="b")]
    assert [each["id"] for each in old.send("POST", batch).json()] == ["a", "b"]
    assert old.send("POST", [notice]).status == 202
    assert old.send("POST", [7]).status == 400
    assert new.send("POST", batch).status == 400


def test_the_older_transport(sse, server, key):
    assert sse.url.endswith("/sse")
    assert Response("GET", server.url, headers={"Accept": "text/event-stream"}).status == 405
    with Response("GET", sse.url) as stream:
        endpoint = stream.event()
        assert endpoint.kind == "endpoint"

        def post(id, method, **params):
            message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            headers = {"Content-Type": "application/json"}
            return Response("POST", sse.root + endpoint.data, message, headers).status

        assert post(1, "initialize", protocolVersion="2024-11-05", capabilities={}) == 202
        assert stream.message()["result"]["protocolVersion"] == "2024-11-05"
        assert post(2, "tools/call", name="hold", arguments={"key": key}) == 202
        sse.wait_for(key, "started")
    sse.wait_for(key, "cancelled")
    assert post(3, "ping") == 404
    assert sse.client().call("add", a=1, b=2)["content"][0]["text"] == "3"
