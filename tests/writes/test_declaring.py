"""Reads and writes: their hints, their options and their validators."""

import pytest
from support.spec import each_era

import mcptoolforge as forge
from mcptoolforge import Context, Depends, MCPServer, ToolError, ToolValidationError
from mcptoolforge.testing import MCPTestClient


def act(order: int = 1) -> int:
    return order


FORMS = {
    "bare": lambda server, kind: getattr(server, kind)(act),
    "called": lambda server, kind: getattr(server, kind)(title="Act")(act),
    "add": lambda server, kind: getattr(server, f"add_{kind}")(act),
}
HINTS = {
    "read": {"readOnlyHint": True, "idempotentHint": True, "destructiveHint": False},
    "write": {"readOnlyHint": False, "idempotentHint": False, "destructiveHint": True},
    "tool": None,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", HINTS)
def test_each_kind_has_its_hints_and_only_a_write_asks(form, kind):
    server = MCPServer()
    FORMS[form](server, kind)
    client = MCPTestClient(server, answers="accept")
    assert client.list_tools()[0].annotations == HINTS[kind]
    assert client.call_tool("act", {"order": 3}) == 3
    assert len(client.asked) == len(client.audit()) == (kind == "write")


def test_annotations_replace_all_the_default_hints():
    tool = MCPServer().add_write(act, annotations={"openWorldHint": True})
    assert tool.annotations == {"openWorldHint": True}


@pytest.mark.parametrize(
    ("kind", "options", "error"),
    [
        ("read", {"annotations": {"readOnlyHint": False}}, forge.ReadOnlyHintMismatchError),
        ("read", {"annotations": {"openWorldHint": True}}, forge.ReadOnlyHintMismatchError),
        ("write", {"annotations": {"readOnlyHint": True}}, forge.ReadOnlyHintMismatchError),
        (
            "read",
            {"annotations": {"readOnlyHint": True, "destructiveHint": True}},
            forge.DestructiveReadError,
        ),
        ("read", {"confirm": "Sure?"}, forge.ConfirmOnReadError),
        ("read", {"confirm": False}, forge.ConfirmOnReadError),
        ("read", {"gate_id": "sure"}, forge.GateIdOnReadError),
        ("tool", {"confirm": "Sure?"}, forge.ToolRegistrationError),
        ("write", {"confirm": ""}, forge.ToolRegistrationError),
        ("write", {"confirm": 0}, forge.ToolRegistrationError),
        ("write", {"confirm": "{order"}, forge.ToolRegistrationError),
        ("write", {"confirm": "{ordre}"}, forge.ToolRegistrationError),
        ("write", {"confirm": "{order:{order}}"}, forge.ToolRegistrationError),
        ("write", {"confirm": lambda ordre: "?"}, forge.ToolRegistrationError),
        ("write", {"validate": lambda ordre: None}, forge.ToolRegistrationError),
    ],
)
def test_a_contradiction_is_refused_at_registration(kind, options, error):
    server = MCPServer()
    with pytest.raises(forge.ToolRegistrationError, match="'act'") as refusal:
        getattr(server, f"add_{kind}")(act, **options)
    assert refusal.type is error
    assert server.list_tools() == []


@each_era
@pytest.mark.parametrize("kind", ["read", "write"])
@pytest.mark.parametrize("error", [ValueError, ToolError])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_validators_refusal_reaches_the_model_before_anyone_is_asked(
    revision, kind, error, is_async
):
    def check(order: int, ctx: Context, limit=Depends(lambda: 5)):
        raise error(f"{order} is over {limit} in {ctx.protocol_version}")

    async def check_later(order: int, ctx: Context, limit=Depends(lambda: 5)):
        check(order, ctx, limit)

    server = MCPServer()
    getattr(server, f"add_{kind}")(act, validate=check_later if is_async else check)
    client = MCPTestClient(server, revision=revision, answers="accept")
    with pytest.raises(ToolValidationError):
        client.call_tool("act", {"order": 9})
    assert client.last_result["isError"]
    assert client.last_result["content"][0]["text"] == f"9 is over 5 in {revision}"
    assert client.asked == []


@pytest.mark.parametrize("check", [lambda: False, lambda: {}["private"]])
def test_a_validator_that_says_false_or_crashes_stops_the_write(paid, check):
    server = MCPServer()
    server.add_write(lambda: paid.append(1), "pay", validate=check)
    result = MCPTestClient(server, answers="accept").request("tools/call", {"name": "pay"})
    assert result["isError"]
    assert "private" not in str(result)
    assert paid == []
