"""Real processes on one store: racing retries, kill -9 at each step, and the official client."""

import contextlib
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types
from support.http_server import HttpServer
from support.rounds import CAN_ASK, YES, Round
from support.spec import HANDSHAKES, STATELESS
from support.stdio import StdioServer, wait_until

BANK = Path(__file__).with_name("bank.py")


class Bank:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        (folder / "steps").touch()

    def start(self, halt_at="", **options):
        env = {"BANK": self.folder, "HALT_AT": halt_at}
        options = {"capabilities": CAN_ASK} | options
        return self._stack.enter_context(StdioServer(BANK, env=env, **options))

    def count(self, step):
        return (self.folder / "steps").read_text().splitlines().count(step)


@pytest.fixture
def bank(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Bank(tmp_path, stack)


def send(process, params):
    return Round(params, process.request("tools/call", params))


def confirmed(process, order):
    return send(process, {"name": "refund", "arguments": {"order": order}}).answered()


def test_retries_that_race_across_processes_pay_once(bank):
    processes = [bank.start() for _ in range(3)]
    # They race to set up the store, too.
    calls = [(each, each.start_call("refund", order="first")) for each in processes]
    assert all("requestState" in each.reply(id)["result"] for each, id in calls)
    for number in range(12):
        yes = confirmed(processes[number % 3], str(number))
        calls = [(each, each.send("tools/call", yes)) for each in processes * 4]
        replies = [Round(yes, each.reply(id)) for each, id in calls]
        assert len({reply.text for reply in replies}) == 1
        assert sum(not reply.is_repeat for reply in replies) == 1
        assert bank.count(f"{number} body") == 1


# Where the process dies, how often the body has begun in the end, and what a resend is told.
DEATHS = [
    ("{} begin", 1, "refunded"),
    ("{} validate", 1, "refunded"),
    ("claiming", 1, "refunded"),
    ("claimed", 0, "outcome unknown"),
    ("{} body", 1, "outcome unknown"),
    ("{} commit", 1, "outcome unknown"),
    ("{} stored", 1, "refunded"),
]


def test_kill_9_at_each_step(bank):
    survivor, answers = bank.start(), []
    for order, (step, _, _) in enumerate(DEATHS):
        yes, step = confirmed(survivor, str(order)), step.format(order)
        victim, before = bank.start(halt_at=step), bank.count(step)
        victim.send("tools/call", yes)
        wait_until(lambda: bank.count(step) > before)  # noqa: B023
        victim.process.kill()
        victim.process.wait()
        answers.append(yes)
    restarted = bank.start()
    for order, (step, runs, told) in enumerate(DEATHS):
        replies = [send(each, answers[order]) for each in (survivor, restarted, survivor)]
        assert all(told in reply.text for reply in replies), step
        assert len({reply.text for reply in replies}) == 1
        assert bank.count(f"{order} body") == runs, step


def test_a_run_that_is_slow_but_alive_is_waited_for_on_another_process(bank):
    slow, other = bank.start(halt_at="a body"), bank.start()
    yes = confirmed(other, "a")
    slow.send("tools/call", yes)
    wait_until(lambda: bank.count("a body"))
    resend = other.send("tools/call", yes)
    time.sleep(5.5)  # Longer than a dead run is believed to be alive.
    (bank.folder / "go on").touch()
    assert Round(yes, other.reply(resend)).text == f"refunded a in {slow.process.pid}"
    assert bank.count("a body") == 1


def test_a_handshake_yes_counts_once_and_only_for_its_own_question(bank):
    process = bank.start(revision=HANDSHAKES[0])
    cancelled = process.start_call("refund", order="a")
    withdrawn = process.expect("elicitation/create")
    process.notify("notifications/cancelled", {"requestId": cancelled})
    assert process.expect("notifications/cancelled")["params"]["requestId"] == withdrawn["id"]
    process.answer(withdrawn, YES)

    call = process.start_call("refund", order="b")
    question = process.expect("elicitation/create")
    for _ in range(3):
        process.answer(question, YES)
    assert "refunded b" in process.reply(call)["result"]["content"][0]["text"]

    process.start_call("refund", order="c")
    process.expect("elicitation/create")
    for stale in (withdrawn, question, {"id": call}):
        process.answer(stale, YES)
    [last] = process.finish()
    assert "gone away" in last["result"]["content"][0]["text"]
    assert [bank.count(f"{order} body") for order in "abc"] == [0, 1, 0]


def test_a_lost_connection_does_not_abort_a_claimed_write(bank):
    process = bank.start(halt_at="a body")
    yes = confirmed(process, "a")
    call = process.send("tools/call", yes)
    wait_until(lambda: bank.count("a body"))
    process.notify("notifications/cancelled", {"requestId": call})
    process.result("tools/list")
    process.process.stdin.close()
    (bank.folder / "go on").touch()
    assert process.finish() == []
    assert send(bank.start(), yes).text == f"refunded a in {process.process.pid}"


def test_over_http_a_host_that_cannot_ask_is_refused_and_a_yes_outlives_its_connection(bank):
    with HttpServer.run("--file", BANK, env={"BANK": bank.folder, "HALT_AT": "a body"}) as server:
        params = {"name": "refund", "arguments": {"order": "a"}}
        refused = server.client(HANDSHAKES[0]).result("tools/call", params)
        assert "without_elicitation" in refused["content"][0]["text"]

        client = server.client(capabilities=CAN_ASK)
        yes = Round(params, {"result": client.result("tools/call", params)}).answered()
        lost = client.request("tools/call", yes)
        wait_until(lambda: bank.count("a body"))
        lost.close()
        client.result("tools/list")
        (bank.folder / "go on").touch()
        assert "refunded a" in client.result("tools/call", yes)["content"][0]["text"]
    assert bank.count("a body") == bank.count("a commit") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="the command is quoted for cmd.exe")
def test_the_command_in_an_approval_request_works_from_any_folder(bank, tmp_path_factory):
    text = bank.start(capabilities={}).call("refund", order="a")["content"][0]["text"]
    program = shlex.split(re.search(r"\n\n(.+)\n\n", text)[1])
    code = program.pop(program.index("approve") + 1)
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    listed = subprocess.run(program, cwd=elsewhere, env={}, capture_output=True, text=True)
    assert re.search(rf"{code} .*Refund a\?", listed.stdout), listed.stderr


@pytest.mark.parametrize(("mode", "revision"), [("auto", STATELESS), ("legacy", HANDSHAKES[0])])
async def test_the_official_client_confirms_declines_and_answers(bank, mode, revision):
    asked = []

    async def person(context, params):
        asked.append(params.message)
        content = {"value": "Oslo"} if "city" in params.message else None
        action = "decline" if params.message == "Refund b?" else "accept"
        return types.ElicitResult(action=action, content=content)

    env = {"BANK": str(bank.folder)}
    server = StdioServerParameters(command=sys.executable, args=[str(BANK)], env=env)
    async with Client(server, mode=mode, elicitation_callback=person) as client:
        assert client.protocol_version == revision
        assert "refunded a" in (await client.call_tool("refund", {"order": "a"})).content[0].text
        assert (await client.call_tool("refund", {"order": "b"})).is_error
        assert (await client.call_tool("greet")).content[0].text == "Hello, Oslo"
    assert asked == ["Refund a?", "Refund b?", "Which city?"]
    assert [bank.count("a body"), bank.count("b body")] == [1, 0]
