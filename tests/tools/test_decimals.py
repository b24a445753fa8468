"""A `Decimal` that is sent as a JSON number keeps the digits that a float would round."""

import json
import re

import pytest
from support import spec
from support.http_server import HttpServer
from support.project_cli import invoke, write
from support.stdio import StdioServer

SERVER = """
from decimal import Decimal
from typing import Annotated
from pydantic import BaseModel, Field
from mcptoolforge import MCPServer

server = MCPServer("till", store="memory://")

class Line(BaseModel):
    price: Decimal
    weight: float = 0

@server.read
def show(
    amount: Annotated[Decimal, Field(lt=10**14)] | None = None,
    lines: list[Line] = [],
    either: Decimal | str = "",
) -> str:
    return " ".join(map(repr, filter(None, [amount, *lines, either])))

@server.write(confirm="Pay {amount}?")
def pay(amount: Decimal) -> str:
    return str(amount)

if __name__ == "__main__":
    server.run()
"""
LONG = "99999999999999.99"
EXACT = f"Decimal('{LONG}')"


def unquoted(message):
    """Its JSON, in which "#1.5" is the number 1.5."""
    return re.sub(r'"#([^"]+)"', r"\1", json.dumps(message)).encode() + b"\n"


def ask(server, name, arguments, **more):
    message = server.message("tools/call", {"name": name, "arguments": arguments, **more})
    server.write(unquoted(message))
    return server.reply(message["id"])


def text(reply):
    return reply["result"]["content"][0]["text"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("till")
    write(folder, {"server.py": SERVER})
    return folder / "server.py"


@pytest.fixture(scope="module")
def server(file):
    with StdioServer(file, capabilities={"elicitation": {"form": {}}}) as server:
        yield server


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"amount": f"#{LONG}"}, EXACT),
        ({"amount": "#9.999999999999999e13"}, EXACT),
        ({"amount": "#99999999999999.999999"}, "Decimal('99999999999999.999999')"),
        ({"amount": "#1e-400"}, "Decimal('1E-400')"),
        ({"amount": "#0.1"}, "Decimal('0.1')"),
        (
            {"lines": [{"price": f"#{LONG}", "weight": f"#{LONG}"}]},
            f"Line(price={EXACT}, weight=99999999999999.98)",
        ),
        ({"either": f"#{LONG}"}, EXACT),
    ],
)
def test_every_digit_arrives(server, arguments, expected):
    assert text(ask(server, "show", arguments)) == expected


@pytest.mark.parametrize("number", ["100000000000000.001", "1e-5000", "1e-" + "9" * 30, "1e999"])
def test_bounds_still_hold(server, number):
    assert ask(server, "show", {"amount": f"#{number}"})["result"]["isError"]


def test_a_yes_is_for_the_exact_number(server):
    rounded, exact = {"amount": "#99999999999999.98"}, {"amount": f"#{LONG}"}
    for shown, other in [(rounded, exact), (exact, rounded)]:
        asked = ask(server, "pay", shown)["result"]
        [(key, question)] = asked["inputRequests"].items()
        assert question["params"]["message"] == f"Pay {shown['amount'][1:]}?"
        yes = {"inputResponses": {key: {"action": "accept"}}, "requestState": asked["requestState"]}
        assert "error" in ask(server, "pay", other, **yes)
        assert text(ask(server, "pay", shown, **yes)) == shown["amount"][1:]


def test_in_a_batch_and_through_tool_search(file):
    command = ["-m", "mcptoolforge", "run", "--file", file, "--tool-search"]
    with StdioServer(*command, revision="2025-03-26") as server:
        direct = {"name": "show", "arguments": {"amount": f"#{LONG}"}}
        calls = [direct, {"name": "call_read_tool", "arguments": direct}]
        server.write(unquoted([server.message("tools/call", each) for each in calls]))
        replies = server.receive(lambda message: type(message) is list)
    assert [text(reply) for reply in replies] == [EXACT, EXACT]


def test_over_http(file):
    call = {"name": "show", "arguments": {"amount": f"#{LONG}"}}
    with HttpServer.run("--file", file) as server:
        for revision in (spec.STATELESS, "2025-06-18"):
            client = server.client(revision)
            body = unquoted(client.message("tools/call", call))
            sent = client.send("POST", body, {"Mcp-Method": "tools/call", "Mcp-Name": "show"})
            assert sent.result["content"][0]["text"] == EXACT


@pytest.mark.parametrize("argument", [f"amount:={LONG}", f'lines=[{{"price": {LONG}}}]'])
def test_from_the_command_line(file, argument):
    assert EXACT in invoke("call", "show", argument, cwd=file.parent).stdout
