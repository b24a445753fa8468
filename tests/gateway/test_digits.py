"""A number that a float would round keeps its digits, for rules, people and the receiver."""

import json

import pytest
from gateway.harness import CAN_ASK, ERAS, REVISIONS, Upstream, text_of, tool
from support.http_service import describe, reply, running_service
from support.project_cli import invoke
from support.stdio import StdioServer

LONG = "1.234567890123456789"
NUMBER = {"type": "number"}


def call(server, name, number, **more):
    """Call a tool with an `amount` that is written exactly as `number`."""
    message = server.message("tools/call", {"name": name, "arguments": {"amount": "N"}, **more})
    server.write(json.dumps(message).replace('"N"', number).encode() + b"\n")
    return server.reply(message["id"])["result"]


def yes_to(asked):
    answers = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
    return {"inputResponses": answers, "requestState": asked["requestState"]}


@pytest.fixture
def upstream(tmp_path):
    upstream = Upstream(tmp_path)
    upstream.offer(tool("pay", read=False, amount=NUMBER), tool("rate"))
    return upstream


def received(upstream):
    return (upstream.folder / "got.jsonl").read_text()


@pytest.mark.parametrize(("number", "as_text"), [(LONG, LONG), ("1e400", "1E+400")])
def test_an_upstream_gets_the_number_that_was_shown(upstream, number, as_text):
    with upstream.gateway(capabilities=CAN_ASK) as gateway:
        asked = call(gateway, "pay", number)
        assert as_text in str(asked["inputRequests"])
        call(gateway, "pay", number, **yes_to(asked))
    assert f'"arguments":{{"amount":{as_text}}}' in received(upstream)


def test_a_yes_and_a_rule_go_by_every_digit(upstream, tmp_path):
    (tmp_path / "rules.toml").write_text(
        '[[rules]]\nrule = "deny"\ntools = ["pay"]\nwhen = "args.amount > 50"\n'
    )
    with upstream.gateway("--rules", tmp_path / "rules.toml", capabilities=CAN_ASK) as gateway:
        assert "did not run" in text_of(call(gateway, "pay", "50.00000000000000000001"))
        assert "exponent" in text_of(call(gateway, "pay", "1e999999999"))
        asked = call(gateway, "pay", LONG)
        with pytest.raises(KeyError, match="result"):
            call(gateway, "pay", LONG + "1", **yes_to(asked))
    assert upstream.calls == []


def test_the_command_line_sends_every_digit(upstream, tmp_path):
    invoke("call", "pay", f"amount={LONG}", "--yes", *upstream.flags, cwd=tmp_path)
    assert f'"amount":{LONG}}}' in received(upstream)
    assert LONG in invoke("audit", "--json", *upstream.flags, cwd=tmp_path).stdout


def test_a_result_keeps_its_digits(upstream, tmp_path):
    with upstream.gateway() as gateway:
        gateway.send("tools/call", {"name": "rate"})
        assert (
            f'"structuredContent":{{"rate":{LONG}}}' in gateway.process.stdout.readline().decode()
        )


def raw_reply(gateway, method, params):
    """The reply, with each number that has a point as the text that was written."""
    sent = gateway.send(method, params)
    while True:
        message = json.loads(gateway.process.stdout.readline(), parse_float=str)
        if message.get("id") == sent:
            return message["result"]


def test_a_replayed_result_keeps_its_digits(upstream):
    upstream.offer(tool("rate", read=False))
    with upstream.gateway(capabilities=CAN_ASK) as gateway:
        params = {"name": "rate"} | yes_to(raw_reply(gateway, "tools/call", {"name": "rate"}))
        results = [raw_reply(gateway, "tools/call", params) for _ in range(2)]
    assert [each["structuredContent"] for each in results] == [{"rate": LONG}] * 2
    assert len(upstream.calls) == 1


@pytest.mark.parametrize("extensions", [{}, {"io.modelcontextprotocol/tasks": {}}])
def test_the_result_of_a_task_keeps_its_digits(tmp_path, extensions):
    upstream = Upstream(tmp_path, "stateless")
    upstream.offer(tool("rate_task"))
    with upstream.gateway(capabilities={"extensions": extensions}) as gateway:
        result = raw_reply(gateway, "tools/call", {"name": "rate_task"})
        if extensions:
            result = raw_reply(gateway, "tasks/get", {"taskId": result["taskId"]})["result"]
    assert result["structuredContent"] == {"rate": LONG}


def test_a_schema_keeps_its_digits_and_its_default_is_shown_whole(upstream):
    amount = NUMBER | {"maximum": "LONG", "default": "LONG"}
    upstream.offer(tool("pay", read=False, amount=amount))
    for _ in ("when it is pinned", "after a restart"):
        with upstream.gateway(capabilities=CAN_ASK) as gateway:
            listed = raw_reply(gateway, "tools/list", {})["tools"][0]["inputSchema"]
            assert listed["properties"]["amount"] == NUMBER | {"maximum": LONG, "default": LONG}
            assert LONG in str(raw_reply(gateway, "tools/call", {"name": "pay"})["inputRequests"])


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("era", ERAS)
def test_an_answer_to_an_upstream_keeps_its_digits(tmp_path, era, revision):
    upstream = Upstream(tmp_path, era)
    answer, params = {"action": "accept", "content": {"name": "a", "rate": "N"}}, {"name": "ask"}
    with upstream.gateway(revision=revision, capabilities=CAN_ASK) as gateway:
        gateway.send("tools/call", params)
        asked = gateway.receive(lambda each: "id" in each)
        reply = {"jsonrpc": "2.0", "id": asked["id"], "result": answer}
        if "result" in asked:
            again = yes_to(asked["result"])
            again["inputResponses"] = dict.fromkeys(again["inputResponses"], answer)
            reply = gateway.message("tools/call", params | again)
        gateway.write(json.dumps(reply).replace('"N"', LONG).encode() + b"\n")
        gateway.receive(lambda each: "id" in each)
    assert f'"rate":{LONG}}}' in received(upstream)


@pytest.mark.parametrize("number", [LONG, f'"{LONG}"'])
def test_an_api_gets_and_gives_every_digit(tmp_path, number):
    body = {"content": {"application/json": {"schema": {"properties": {"amount": NUMBER}}}}}
    query = [{"name": "amount", "in": "query", "schema": NUMBER}]
    operations = {
        "post": {"operationId": "pay", "requestBody": body},
        "get": {"operationId": "quote", "parameters": query},
    }
    (tmp_path / "api.json").write_text(json.dumps(describe({"/": operations})))
    with running_service() as service:
        service.routes["/"] = reply(b'{"fee": %b}' % LONG.encode(), content_type="application/json")
        flags = "run", "--openapi", tmp_path / "api.json", "--base-url", service.url
        with StdioServer("-m", "mcptoolforge", *flags, capabilities=CAN_ASK) as server:
            assert text_of(call(server, "quote", number)) == f'{{"fee":{LONG}}}'
            assert service.last.target == f"/?amount={LONG}"
            asked = call(server, "pay", number)
            assert LONG in str(asked["inputRequests"])
            call(server, "pay", number, **yes_to(asked))
            assert service.last.body.decode() == f'{{"amount":{LONG}}}'


@pytest.mark.parametrize("kind", ["Decimal | str", "str | Decimal"])
def test_a_union_with_text_gets_a_decimal_for_a_number(tmp_path, kind):
    (tmp_path / "server.py").write_text(
        "from decimal import Decimal\n"
        "from mcptoolforge import MCPServer\n"
        "server = MCPServer('till')\n"
        "@server.write(description='Pay.')\n"
        f"def pay(amount: {kind}) -> str:\n"
        "    return repr(amount)\n"
        "server.run()\n"
    )
    with StdioServer(tmp_path / "server.py", capabilities=CAN_ASK) as server:
        for number, expected in [(LONG, f"Decimal('{LONG}')"), ('"all"', "'all'")]:
            asked = call(server, "pay", number)
            assert number in str(asked["inputRequests"])
            assert text_of(call(server, "pay", number, **yes_to(asked))) == expected
