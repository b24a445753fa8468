"""What an upstream at a URL, or a proxy before it, answers in place of a result."""

import itertools
import json

import pytest
from gateway.harness import Upstream, tool
from support.http_service import reply, running_service
from support.stdio import wait_until

from mcptoolforge import errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient


class Remote:
    """A server with sessions and one write. `instead(id)` gives the answer to a call of it."""

    def __init__(self, service):
        self.service, self.url = service, f"{service.url}/mcp"
        self.sessions, self.numbers, self.paid = set(), itertools.count(), 0
        self.instead = self.for_unknown_session = None
        service.routes["/mcp"] = lambda handler: self.answer(handler)(handler)

    def answer(self, handler):
        if handler.command != "POST":
            return reply(status=405)
        [body] = [each.body for each in self.service.received if each.headers is handler.headers]
        message = json.loads(body)
        method, number = message.get("method"), message.get("id")

        def result(value, **headers):
            return reply({"jsonrpc": "2.0", "id": number, "result": value}, **headers)

        if method == "initialize":
            self.sessions.add(session := str(next(self.numbers)))
            greeting = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            return result(greeting, Mcp_Session_Id=session)
        if handler.headers["Mcp-Session-Id"] not in self.sessions:
            return self.for_unknown_session or reply(status=400)
        if method == "tools/call":
            self.paid += 1
            return self.instead(number) if self.instead else result({"content": []})
        return result({"tools": [tool("pay", read=False)]}) if number else reply(status=202)


def error(number, status, code=-32603, message="It went wrong", **headers):
    body = {"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": message}}
    return reply(body, status, **headers)


@pytest.fixture
def remote():
    with running_service() as service:
        yield Remote(service)


@pytest.fixture
def client(remote):
    with MCPTestClient(from_mcp(remote.url), answers="accept") as client:
        yield client


def outcomes(client):
    return [each["outcome"] for each in client.audit()]


@pytest.mark.parametrize(
    "answer",
    [
        lambda number: reply(status=408),
        lambda number: reply(status=409),
        lambda number: reply(status=303, Location="/done"),
        lambda number: error(number, 504),
        lambda number: error(number, 503),
        lambda number: error(None, 500),
        lambda number: error(number, 200, -32001, "Request timed out"),
    ],
)
def test_an_answer_that_proves_nothing_leaves_a_write_unknown(remote, client, answer):
    remote.instead = answer
    with pytest.raises(errors.OutcomeUnknownError):
        client.call_tool("pay")
    assert (remote.paid, outcomes(client)) == (1, ["unknown"])


@pytest.mark.parametrize("status", [200, 400, 500])
def test_the_own_error_of_a_server_is_passed_on(remote, client, status):
    remote.instead = lambda number: error(number, status)
    with pytest.raises(errors.ProtocolError, match="It went wrong"):
        client.call_tool("pay")
    assert (remote.paid, len(remote.sessions), outcomes(client)) == (1, 1, ["error"])


@pytest.mark.parametrize("answer", [reply(status=404), reply(status=400), error(None, 400, -32000)])
def test_a_forgotten_session_is_made_again_and_the_yes_is_not_wasted(remote, client, answer):
    remote.for_unknown_session = answer
    remote.sessions.clear()
    client.call_tool("pay")
    assert (remote.paid, len(client.asked), outcomes(client)) == (1, 1, ["ok"])


def test_a_rate_limit_is_named_with_its_wait(remote, client):
    remote.instead = lambda number: error(number, 429, Retry_After="30")
    with pytest.raises(errors.NotDoneError, match=r"limiting requests.*Retry-After: 30 seconds"):
        client.call_tool("pay")
    assert remote.paid == 1


def test_a_write_that_is_never_answered_is_unknown_at_its_time_out(tmp_path, caplog):
    upstream = Upstream(tmp_path)
    upstream.offer(tool("slow_save", read=False))
    with MCPTestClient(from_mcp(upstream.command, timeout=1), answers="accept") as client:
        with pytest.raises(errors.ToolError, match="check"):
            client.call_tool("slow_save")
        wait_until(lambda: outcomes(client) == ["unknown"])
        (tmp_path / "go").touch()
        wait_until(lambda: "after its time-out, with a result" in caplog.text)
    assert (len(upstream.calls), upstream.got("notifications/cancelled")) == (1, [])
