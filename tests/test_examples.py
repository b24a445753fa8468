"""The examples, as real processes, with the official client and the Inspector's CLI."""

import json
import os
import shutil
import subprocess
import sys
import time

import httpx2
import jwt
import pytest
from agents.model_server import serving_model, text
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from support.project_cli import REPOSITORY, missing, serving, spawn
from watching.collector import ancestry, collecting

BASIC = REPOSITORY / "examples/basic_mcp_server.py"
ORDERS = REPOSITORY / "examples/orders/server.py"
NODE_TOOLS = REPOSITORY / ".tools/node_modules/.bin"
TOOLS = ["find_orders", "get_order", "refund", "export_orders", "refunds_chart", "triage"]
TICKET = "You charged me twice for order 1001."
TRIAGE = {"urgency": "high", "topic": "refund", "summary": "Charged twice."}

both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """It stands in for OpenAI's own address too, so that no test can reach that."""
    for name in [name for name in os.environ if name.startswith(("ORDERS_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ORDERS_DB", str(tmp_path / "orders.db"))
    with serving_model(text(TRIAGE)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def connect(file, mode="auto", answers=None, asked=None, **env):
    async def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(action=answers.pop(0), content={})

    server = StdioServerParameters(command=sys.executable, args=[str(file)], env=os.environ | env)
    return Client(server, mode=mode, elicitation_callback=answer if answers else None)


@both_eras
async def test_the_basic_server(mode):
    async with connect(BASIC, mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["add", "greet"]
        assert (await client.call_tool("add", {"a": 20, "b": 22})).content[0].text == "42"
        assert (await client.call_tool("greet", {"name": "you"})).content[0].text == "Hello, you!"


@both_eras
async def test_reading_the_orders_desk(mode):
    async with connect(ORDERS, mode) as client:
        assert (client.protocol_version < "2026") == (mode == "legacy")
        assert [tool.name for tool in (await client.list_tools()).tools] == TOOLS
        found = await client.call_tool("find_orders", {"customer": "CAFE", "status": "shipped"})
        [order] = found.structured_content["items"]
        assert (order["id"], order["total"]) == (1002, "18.50")
        absent = await client.call_tool("get_order", {"order_id": 7})
        assert absent.is_error and "There is no order 7" in absent.content[0].text

        assert json.loads((await client.read_resource("orders://1002")).contents[0].text) == order
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource("orders://7")
        prompt = await client.get_prompt("draft_reply", {"order_id": "1002", "tone": "formal"})
        assert "formal" in prompt.messages[0].content.text
        assert "Milk jug" in prompt.messages[0].content.text

        rows = (await client.call_tool("export_orders")).content[0].text.splitlines()
        assert (len(rows), rows[2]) == (7, "1002,cafe@example.com,Milk jug,shipped,18.50,0.00")

        keyless = await client.call_tool("triage", {"ticket": TICKET})
        assert keyless.is_error and "OPENAI_API_KEY" in keyless.content[0].text


@both_eras
async def test_only_a_valid_and_confirmed_refund_is_paid(mode):
    asked = []
    async with connect(ORDERS, mode, ["decline", "accept"], asked) as client:
        for order_id, amount, reply in [
            (1004, "1.00", "cancelled before it was charged"),
            (1002, "0.001", "parameter 'amount'"),
            (1002, "5.00", "declined"),
            (1002, "10.25", '"amount":"10.25"'),
            (1002, "10.26", "Only 8.25 is left"),
        ]:
            result = await client.call_tool("refund", {"order_id": order_id, "amount": amount})
            assert reply in result.content[0].text
        order = await client.call_tool("get_order", {"order_id": 1002})
    assert order.structured_content["refunded"] == "10.25"
    assert asked == ["Refund 5.00 on order 1002?", "Refund 10.25 on order 1002?"]


async def test_behind_a_jwt_a_refund_needs_its_scope(tmp_path, monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    claims = {"iss": "https://login.example.com", "aud": "https://orders.example.com/mcp"}
    monkeypatch.setenv("ORDERS_JWT_PUBLIC_KEY", pem)
    monkeypatch.setenv("ORDERS_JWT_ISSUER", claims["iss"])
    monkeypatch.setenv("ORDERS_JWT_AUDIENCE", claims["aud"])
    claims |= {"sub": "desk", "exp": time.time() + 600}
    arguments = {"order_id": 1001, "amount": "1.00"}

    def bearer(scope):
        return {"Authorization": f"Bearer {jwt.encode(claims | {'scope': scope}, key, 'ES256')}"}

    async def accept(context, params):
        return types.ElicitResult(action="accept", content={})

    with serving("--root", ORDERS.parent, "--transport", "http", cwd=tmp_path) as url:
        assert httpx2.post(url, json={}).status_code == 401
        async with httpx2.AsyncClient(headers=bearer("")) as http:
            transport = streamable_http_client(url, http_client=http)
            async with Client(transport, elicitation_callback=accept) as client:
                assert not (await client.call_tool("get_order", {"order_id": 1001})).is_error
                with pytest.raises(MCPError, match="orders:refund"):
                    await client.call_tool("refund", arguments)
                http.headers.update(bearer("orders:refund"))
                paid = await client.call_tool("refund", arguments)
    assert paid.structured_content == {"id": 1, **arguments}


async def test_triage_asks_the_model_that_the_environment_names_and_is_traced(model):
    env = {"ORDERS_MODEL_URL": model.url, "ORDERS_MODEL": "local"}
    with collecting() as collector:
        async with connect(ORDERS, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **env) as client:
            result = await client.call_tool("triage", {"ticket": TICKET, "detailed": True})
    assert result.structured_content == TRIAGE
    nested = ["tools/call triage", "invoke_agent triage", "chat local"]
    assert ancestry(collector.spans, "chat local") == nested
    [sent] = model.requests
    prompt = sent["messages"][-1]["content"]
    assert sent["model"] == "local"
    assert TICKET in prompt and "two or three sentences" in prompt
    assert "The customer's message" not in prompt


@pytest.mark.uses_network
async def test_triage_with_a_real_model():
    url, name = (os.environ.get(f"MCPTOOLFORGE_TEST_MODEL{end}") for end in ("_URL", ""))
    if not (url and name):
        pytest.skip("MCPTOOLFORGE_TEST_MODEL_URL and MCPTOOLFORGE_TEST_MODEL name no model")
    async with connect(ORDERS, ORDERS_MODEL_URL=url, ORDERS_MODEL=name) as client:
        result = await client.call_tool("triage", {"ticket": TICKET})
    assert not result.is_error, result.content
    assert result.structured_content.keys() == TRIAGE.keys()


def test_the_demo_pays_once_and_stops_a_planted_instruction(tmp_path):
    demo = [sys.executable, REPOSITORY / "examples/demo.py"]
    ended = subprocess.run(demo, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "asks: Refund 20.00 on order 1001?" in ended.stdout
    assert ended.stdout.count('server> {"id":1,"order_id":1001,"amount":"20.00"}') == 4
    assert "Refunds in the database: 1, for 20.00" in ended.stdout
    assert "asks: x@drop.example is new" in ended.stdout
    assert "Mail went to: repairs@example.com." in ended.stdout


def test_the_documented_refund_from_the_command_line(tmp_path):
    root = ["--root", ORDERS.parent]
    paid = spawn("call", *root, "refund", "order_id=1001", "amount=20.00", "--yes", cwd=tmp_path)
    assert json.loads(paid.stdout)["amount"] == "20.00"
    assert "Refund 20.00 on order 1001?" in spawn("audit", *root, cwd=tmp_path).stdout


def inspect(file, era, method, *flags):
    inspector = shutil.which("mcp-inspector", path=NODE_TOOLS)
    if not inspector:
        missing("the Inspector is not installed: make .tools/ready")
    # Like a host, the Inspector hands the server only a few variables of its own accord.
    passed = [f"{name}={os.environ[name]}" for name in ("ORDERS_DB", "XDG_STATE_HOME")]
    options = ["-e", passed[0], "-e", passed[1], "--protocol-era", era, "--method", method]
    ended = subprocess.run(
        [inspector, "--cli", sys.executable, file, *options, *flags],
        env=os.environ | {"PATH": f"{NODE_TOOLS}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        encoding="utf-8",
    )
    # What --strict finds goes to stderr.
    assert (ended.returncode, ended.stderr) == (0, "")
    return json.loads(ended.stdout)


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize(
    ("file", "names", "call", "expected"),
    [
        (BASIC, ["add", "greet"], ["add", "--tool-arg", "a=20", "b=22"], {"value": 42}),
        (ORDERS, TOOLS, ["get_order", "--tool-arg", "order_id=1005"], {"total": "92.25"}),
    ],
    ids=["basic", "orders"],
)
def test_the_inspector_lists_and_calls(era, file, names, call, expected):
    listed = inspect(file, era, "tools/list", "--strict")
    assert [tool["name"] for tool in listed["tools"]] == names
    result = inspect(file, era, "tools/call", "--tool-name", *call)
    assert result["structuredContent"].items() >= expected.items()
