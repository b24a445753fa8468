"""What an author gets wrong is refused or mended before it could break the protocol."""

from typing import Literal

import pytest

from mcptoolforge import (
    ConfigurationError,
    EmbeddedResource,
    MCPServer,
    ProtocolError,
    Question,
    ResourceLink,
    ResourceNotFoundError,
)
from mcptoolforge.testing import MCPTestClient


def anything(**arguments) -> list:
    return []


def with_property(field):
    return {"type": "object", "properties": {"a": field}}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"metadata": {"two words": 1}}, "key of _meta"),
        ({"output_schema": {"type": "array", "items": {"$ref": "#"}}}, r"under \$defs"),
        ({"input_schema": with_property({"type": "string", "x-mcp-header": 5})}, "header name"),
        ({"input_schema": {"type": "object", "$schema": "urn:own"}}, "unknown dialect"),
    ],
)
def test_a_tool_that_would_break_its_listing(options, reason):
    with pytest.raises(ConfigurationError, match=reason):
        MCPServer("s").add_tool(anything, **options)


@pytest.mark.parametrize(
    "options",
    [{"annotations": {"priority": 7}}, {"annotations": {"audience": "user"}}, {"meta": {"-": 1}}],
)
def test_a_resource_that_would_break_its_listing(options):
    with pytest.raises(ConfigurationError):
        MCPServer("s").add_resource("notes://a", lambda: "", **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Question.form("?", list[Literal[1, 2]]),
        lambda: Question.form("?", list[int | None]),
        lambda: Question.url("?", "not a url"),
        lambda: Question.sample(ResourceLink("notes://a")),
    ],
)
def test_a_question_that_no_client_could_take(make):
    with pytest.raises(ConfigurationError):
        make()


@pytest.mark.parametrize(
    ("revision", "raised", "sent"),
    [
        ("2026-07-28", -32002, -32602),
        ("2026-07-28", -32042, -32603),
        ("2026-07-28", 7, 7),
        ("2025-11-25", -32042, -32042),
    ],
)
def test_a_forbidden_error_code_is_replaced(revision, raised, sent):
    server = MCPServer("s")

    @server.tool
    def fail():
        raise ProtocolError(raised, "No")

    with pytest.raises(ProtocolError) as caught:
        MCPTestClient(server, revision=revision).call_tool("fail")
    assert caught.value.code == sent


def test_an_error_code_is_a_number():
    with pytest.raises(TypeError, match="integer"):
        ProtocolError("No", "code")


def test_a_resource_in_a_prompt_has_a_type():
    server = MCPServer("s")
    server.add_prompt(lambda: EmbeddedResource("notes://a", "text"), "p")
    assert MCPTestClient(server).get_prompt("p").messages[0].content.mime_type == "text/plain"


def test_a_uri_with_a_line_break_and_an_unknown_argument_to_complete_are_refused():
    server = MCPServer("s")
    server.add_resource("notes://{name}", lambda name: name)
    client = MCPTestClient(server)
    with pytest.raises(ResourceNotFoundError):
        client.read_resource("notes://a\nb")
    with pytest.raises(ProtocolError, match="Did you mean 'name'"):
        client.complete("notes://{name}", "nam")
