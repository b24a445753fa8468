"""The gate knows a tool only as a target, so one with no Python signature is gated alike."""

import contextlib

import pytest
from support.spec import each_era

from mcptoolforge import ConfirmationDeclinedError, MCPServer
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._server import dispatcher_of
from mcptoolforge._tools.options import Declaration
from mcptoolforge._tools.spec import TOOLS, ToolSpec
from mcptoolforge._writes.target import Result
from mcptoolforge.testing import MCPTestClient


class Raw:
    """A source, its target and one prepared call, all in one."""

    output_schema = shortcut = why_async = None
    in_thread = False
    mirrored = ()

    def __init__(self, received, sent=None):
        self.input_schema = {"type": "object"}
        self.received, self.sent = received, sent

    def target(self, serving):
        return self

    def prepare(self, call, sent):
        return Raw(self.received, sent)

    def recorded(self):
        return self.sent

    comparable = recorded

    def restore(self, result):
        return result["content"][0]["text"]

    def opened(self, gate):
        return contextlib.nullcontext()

    async def validate(self):
        pass

    keep_defaults = reserve = validate

    async def question(self):
        return f"Send {self.sent}?"

    async def run(self):
        self.received.append(self.sent)
        return Result("sent", Outcome({"content": [{"type": "text", "text": "sent"}]}))


@each_era
def test_raw_json_runs_once_for_a_yes_and_never_for_a_no(revision):
    server, received = MCPServer(), []
    registry = dispatcher_of(server).registry
    declared = Declaration("write", {}, "Sends anything.")
    TOOLS.of(registry).add(ToolSpec(registry, "files.send", declared, Raw(received)))
    client = MCPTestClient(server, revision=revision, answers=["decline", "accept"])
    with pytest.raises(ConfirmationDeclinedError):
        client.call_tool("files.send", {"3d": 1})
    assert client.call_tool("files.send", {"3d": 2}) == "sent"
    if revision == "2026-07-28":
        assert client.resend() == "sent"
    assert received == [{"3d": 2}]
    assert [each["outcome"] for each in client.audit()] == ["not run", "ok"]
