"""The gate knows a tool only as a target, so one with no Python signature is gated alike."""

import contextlib

import pytest
from support.spec import each_era

from mcptoolforge import ConfirmationDeclinedError, MCPServer, RuleRefusedError
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._server import dispatcher_of
from mcptoolforge._tools.options import Declaration
from mcptoolforge._tools.sources import RuleView
from mcptoolforge._tools.spec import TOOLS, ToolSpec
from mcptoolforge._writes.target import Result
from mcptoolforge.testing import MCPTestClient


class Raw:
    """A source, its target and one prepared call, all in one."""

    output_schema = shortcut = why_async = reconciler = destination = None
    in_thread = False
    mirrored = ()

    def __init__(self, received, sent=None):
        self.input_schema = {
            "type": "object",
            "properties": {"force": {"type": "boolean"}, "n": {"type": "number"}},
        }
        self.received, self.sent = received, sent

    def target(self, serving):
        return self

    def prepare(self, call, sent):
        return Raw(self.received, sent)

    def whole(self):
        return self.sent

    def recorded(self):
        return self.sent

    comparable = recorded
    values = property(recorded)

    @property
    def for_rules(self):
        return RuleView((), self.input_schema["properties"], self.input_schema)

    def undeclared(self):
        return []

    def masker(self):
        return Masker()

    def masked(self, sent, masker):
        return sent

    def recovery(self):
        return None

    invoke = None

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


@pytest.mark.parametrize(
    "sent", [{"force": "true", "n": 1}, {"force": False, "n": "1"}, {"force": False}]
)
def test_an_argument_that_a_rule_names_must_be_there_with_its_schemas_type(sent):
    rules = [
        {"rule": "deny", "when": "args.force == true"},
        {"rule": "budget", "argument": "n", "limit": 5, "within": "1d"},
    ]
    server, received = MCPServer(rules=rules), []
    registry = dispatcher_of(server).registry
    TOOLS.of(registry).add(ToolSpec(registry, "send", Declaration("write", {}, "."), Raw(received)))
    client = MCPTestClient(server, answers="accept")
    with pytest.raises(RuleRefusedError):
        client.call_tool("send", sent)
    client.call_tool("send", {"force": False, "n": 1.5, "other": "1"})
    assert received == [{"force": False, "n": 1.5, "other": "1"}]
