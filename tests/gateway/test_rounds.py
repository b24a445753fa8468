"""A write that a stateless upstream pauses or makes a task of, and rules before an upstream."""

import json
import sys

import pytest
from gateway.harness import CAN_ASK, REVISIONS, Upstream, named, text_of, tool
from support.jobs import TASKS
from support.postgres import postgres as postgres
from support.project_cli import invoke, spawn
from support.stdio import wait_until

from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

CALL = {"name": "ask_and_save", "arguments": {"who": "me"}}


def answering(asked, answer, **more):
    answers = dict.fromkeys(asked["inputRequests"], answer) | more
    return CALL | {"inputResponses": answers, "requestState": asked["requestState"]}


def question_in(result):
    [request] = result["inputRequests"].values()
    return request["params"]["message"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_each_round_of_a_paused_write_is_sent_once_by_any_process(tmp_path, request, kind):
    upstream = Upstream(tmp_path, "stateless")
    if kind == "postgres":
        upstream.flags += ["--store", request.getfixturevalue("postgres").new_database()]
    with upstream.gateway(capabilities=CAN_ASK) as gateway:
        yes = answering(gateway.result("tools/call", CALL), {"action": "accept"})
        first = gateway.result("tools/call", yes)
        assert question_in(first) == question_in(gateway.result("tools/call", yes)) == "me 0?"
    assert "running" in invoke("audit", *upstream.flags, cwd=tmp_path).stdout
    with upstream.gateway(capabilities=CAN_ASK) as gateway:
        twins = [
            gateway.send("tools/call", answering(first, named(name), unasked=named("Eve")))
            for name in ("Ada", "Ada")
        ]
        second, same = (gateway.reply(each)["result"] for each in twins)
        assert question_in(second) == question_in(same) == "me 1?"
        # An answer to the round before is no answer to this one.
        assert question_in(gateway.result("tools/call", answering(first, named("Cy")))) == "me 1?"
        for name in ("Bo", "Di"):
            assert text_of(gateway.result("tools/call", answering(second, named(name)))) == "Ada Bo"
    assert [each.get("requestState") for each in upstream.calls] == [None, "[]", '["Ada"]']


@pytest.mark.parametrize("is_read", [False, True])
def test_a_stop_keeps_the_answer_from_a_paused_write_or_outbound_read(tmp_path, is_read):
    upstream = Upstream(tmp_path, "stateless")
    upstream.offer(tool("ask_and_save", read=is_read))
    (tmp_path / "rules.toml").write_text(
        'outbound = ["ask_and_save"]\n[[rules]]\nrule = "ask"\ntools = ["ask_and_save"]\n'
    )
    store = "--store", str(tmp_path / "store.db")
    rules = "--rules", str(tmp_path / "rules.toml")
    with upstream.gateway(*store, *rules, capabilities=CAN_ASK) as gateway:
        yes = answering(gateway.result("tools/call", CALL), {"action": "accept"})
        first = gateway.result("tools/call", yes)
        assert invoke("stop", *store, cwd=tmp_path).exit_code == 0
        told = gateway.result("tools/call", answering(first, named("Ada")))
    assert len(upstream.calls) == 1
    assert "the answer was not passed on. An operator stopped" in text_of(told)


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("kind", ["write", "outbound read", "read"])
def test_a_stop_cancels_the_question_of_a_handshake_upstream(tmp_path, revision, kind):
    upstream, store = Upstream(tmp_path), ("--store", str(tmp_path / "store.db"))
    upstream.offer(tool("ask_and_save", read=kind != "write"), tool("save", read=False))
    labels = 'outbound = ["ask_and_save"]\n' if kind == "outbound read" else ""
    (tmp_path / "rules.toml").write_text(f'{labels}[[rules]]\nrule = "allow"\n')
    flags = *store, "--rules", str(tmp_path / "rules.toml")
    with upstream.gateway(*flags, revision=revision, capabilities=CAN_ASK) as gateway:
        gateway.call("save")
        sent = gateway.send("tools/call", CALL)
        for name in ("Ada", "Bo"):
            is_stateless = revision == REVISIONS[0]
            asked = gateway.reply(sent) if is_stateless else gateway.expect("elicitation/create")
            if name == "Bo":
                assert invoke("stop", *store, cwd=tmp_path).exit_code == 0
            if is_stateless:
                sent = gateway.send("tools/call", answering(asked["result"], named(name)))
            else:
                gateway.answer(asked, named(name))
        result = gateway.reply(sent)["result"]
    if kind == "read":
        assert text_of(result) == "Ada Bo"
        return
    assert "the answer was not passed on. An operator stopped" in text_of(result)
    assert (result["content"][1]["text"], result["isError"]) == ("Not saved: cancel", True)
    assert '"Bo"' not in (tmp_path / "got.jsonl").read_text()
    if kind == "write":
        listed = invoke("audit", *store, "--jsonl", "--tool", "ask_and_save", cwd=tmp_path)
        record = json.loads(listed.stdout)
        assert (record["outcome"], "not passed on" in record["result"]) == ("error", True)


def test_a_stop_keeps_the_answer_from_the_task_of_a_write(tmp_path):
    upstream, store = Upstream(tmp_path, "stateless"), ("--store", str(tmp_path / "store.db"))
    upstream.offer(tool("rate_task", read=False))
    (tmp_path / "rules.toml").write_text('[[rules]]\nrule = "allow"\n')
    flags = *store, "--rules", str(tmp_path / "rules.toml")
    with upstream.gateway(*flags, capabilities=TASKS) as gateway:
        task = {"taskId": gateway.call("rate_task")["taskId"]}
        gateway.result("tasks/update", task | {"inputResponses": {"first": named("Ada")}})
        assert invoke("stop", *store, "--tool", "rate_*", cwd=tmp_path).exit_code == 0
        told = gateway.request("tasks/update", task | {"inputResponses": {"second": named("Bo")}})
        assert gateway.result("tasks/get", task)["status"] == "completed"
    assert "the answer was not passed on. An operator stopped" in told["error"]["message"]
    assert len(upstream.got("tasks/update")) == 1


def test_a_paused_write_that_is_never_answered_is_unknown(tmp_path):
    upstream = Upstream(tmp_path, "stateless")
    server = from_mcp(upstream.command, without_elicitation="allow", ask_host=False)

    def leave(question):
        raise InterruptedError

    with MCPTestClient(server) as client:
        with pytest.raises(InterruptedError):
            client.call_tool("ask_and_save", answers=leave)
        assert [each["outcome"] for each in client.audit()] == ["running"]
        client.advance("16m")
        assert [each["outcome"] for each in client.audit()] == ["unknown"]
    assert len(upstream.calls) == 1


def test_a_read_that_a_rule_gates_can_still_ask(tmp_path):
    rules = [{"rule": "ask", "tools": ["ask"]}]
    server = from_mcp(Upstream(tmp_path, "stateless").command, rules=rules)
    with MCPTestClient(server, answers=["accept", named("Ada"), named("Bo")]) as client:
        assert text_of(client.call_tool("ask")) == "Ada Bo"


def test_a_rules_file_judges_what_is_sent(tmp_path):
    upstream = Upstream(tmp_path)
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    upstream.offer(tool("pay", read=False) | {"inputSchema": schema}, tool("peek", read=False))
    (tmp_path / "rules.toml").write_text(
        'reads = ["peek"]\n'
        '[[rules]]\nrule = "allow"\ntools = ["pay"]\n'
        '[[rules]]\nrule = "budget"\nargument = "n"\nlimit = 5\nwithin = "1h"\n'
    )
    with upstream.gateway("--rules", tmp_path / "rules.toml") as gateway:
        assert text_of(gateway.call("peek")) == "{}"
        assert text_of(gateway.call("pay", n=4)) == '{"n": 4}'
        assert gateway.call("pay", n=2)["isError"]
        assert "the type that its schema gives" in text_of(gateway.call("pay", n="1"))
    assert len(upstream.calls) == 2


def test_it_is_not_served_beyond_loopback_with_no_auth(tmp_path):
    flags = "--transport", "http", "--host", "0.0.0.0", "--port", "0"
    assert "no auth" in spawn("run", *Upstream(tmp_path).flags, *flags, cwd=tmp_path).stderr


WITH_A_TASK = '''
from mcptoolforge import MCPServer

server = MCPServer("jobs")

@server.tool(task="required")
def build() -> str:
    """Build."""
    return "built"
'''


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_write_that_becomes_a_task_is_recorded_when_that_ends(tmp_path, revision):
    (tmp_path / "server.py").write_text(WITH_A_TASK)
    server = from_mcp([sys.executable, "-m", "mcptoolforge", "run"], cwd=tmp_path)
    capabilities = CAN_ASK | {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    with MCPTestClient(server, revision=revision, capabilities=capabilities) as client:
        assert text_of(client.call_tool("build", answers="accept")) == "built"
        wait_until(lambda: [each["outcome"] for each in client.audit()] == ["ok"])
