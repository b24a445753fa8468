"""The real Codex, driven as its editors drive it: through `codex app-server`."""

import json
import subprocess

import pytest
from hosts.machine import SECONDS, Machine
from support.project_cli import REPOSITORY, serving

NORMAL = {"approvalPolicy": "on-request", "sandbox": "workspace-write"}
FULL_ACCESS = {"approvalPolicy": "never", "sandbox": "danger-full-access"}
CONFIG = """
model = "scripted"
model_provider = "loopback"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false

[model_providers.loopback]
name = "loopback"
base_url = "{url}/v1"
wire_api = "responses"
"""


@pytest.fixture
def machine(tmp_path, model):
    made = Machine(tmp_path, "codex")
    # Codex does not pass this on, and `audit` must find the server's store all the same.
    made.env["XDG_STATE_HOME"] = str(made.home / "state")
    made.save(".codex/config.toml", CONFIG.format(url=model.url))
    return made


def take_turn(machine, mode, answer="accept"):
    """Gives the server's questions that reached the person, who gives `answer` to each."""
    pipe = subprocess.PIPE
    command = ["codex", "app-server"]
    with subprocess.Popen(
        command, cwd=machine.project, env=machine.env, stdin=pipe, stdout=pipe, text=True
    ) as codex:
        try:
            return _converse(codex, mode, answer)
        finally:
            codex.stdin.close()
            try:
                codex.wait(SECONDS)
            finally:
                codex.kill()


def _converse(codex, mode, answer):
    def send(**message):
        print(json.dumps(message), file=codex.stdin, flush=True)

    questions = []
    send(id="hello", method="initialize", params={"clientInfo": {"name": "test", "version": "1"}})
    for message in map(json.loads, codex.stdout):
        print(message)
        assert "error" not in message
        if message.get("id") == "hello":
            send(method="initialized")
            send(id="thread", method="thread/start", params=mode)
        elif message.get("id") == "thread":
            turn = {"threadId": message["result"]["thread"]["id"]}
            turn["input"] = [{"type": "text", "text": "Go."}]
            send(id="turn", method="turn/start", params=turn)
        elif message.get("method") == "mcpServer/elicitation/request":
            # Codex has a prompt of its own for a tool that is not a read. The person lets it by.
            is_codexs_own = "codex_approval_kind" in (message["params"].get("_meta") or {})
            if not is_codexs_own:
                questions.append(message["params"]["message"])
            action = "accept" if is_codexs_own else answer
            send(id=message["id"], result={"action": action, "content": {}})
        elif message.get("method") == "turn/completed":
            assert message["params"]["turn"]["status"] == "completed"
            return questions
    pytest.fail("Codex ended before its turn did")


def test_in_its_normal_mode_it_reads_asks_and_writes_once(machine, model):
    machine.mcptoolforge("install", "codex")
    model.play(("stock", {"item": "tea"}), ("refund", {"amount": 20}))
    [question] = take_turn(machine, NORMAL)
    assert "Refund 20 euros?" in question
    read, written = model.results
    assert "7 of tea in stock" in read
    assert "refunded 20" in written
    assert machine.refunds == ["20"]
    assert [(each["decision"], each["outcome"]) for each in machine.trail()] == [("accepted", "ok")]


def test_a_no_writes_nothing(machine, model):
    machine.mcptoolforge("install", "codex")
    model.play(("refund", {"amount": 20}))
    assert len(take_turn(machine, NORMAL, "decline")) == 1
    assert machine.refunds == []


def test_in_full_access_nobody_is_asked_and_nothing_is_written(machine, model):
    machine.mcptoolforge("install", "codex")
    model.play(("stock", {"item": "tea"}), ("refund", {"amount": 20}))
    assert take_turn(machine, FULL_ACCESS) == []
    assert "7 of tea in stock" in model.results[0]
    assert machine.refunds == []
    assert [each["decision"] for each in machine.trail()] == ["declined"]


def test_it_waits_for_a_slow_server_only_because_install_says_so(machine, model):
    with (machine.project / "server.py").open("a") as file:
        file.write("time.sleep(4)\n")
    machine.mcptoolforge("install", "codex")
    model.play(("stock", {"item": "tea"}))
    take_turn(machine, NORMAL)
    assert "7 of tea in stock" in model.results[0]

    config = machine.home / ".codex/config.toml"
    config.write_text(config.read_text().replace("required = true", ""))
    model.play(("stock", {"item": "tea"}))
    take_turn(machine, NORMAL)
    assert "stock" not in model.tools


def test_after_protect_it_confirms_a_write_to_the_filesystem_server(machine, model):
    script = REPOSITORY / ".tools/upstreams/node_modules/.bin/mcp-server-filesystem"
    arguments = json.dumps([str(script), str(machine.project)])
    with (machine.home / ".codex/config.toml").open("a") as config:
        config.write(f'\n[mcp_servers.shop]\ncommand = "node"\nargs = {arguments}\n')
    assert "write_file" in machine.mcptoolforge("protect", "codex")
    note = machine.project / "note.txt"
    for answer in ("decline", "accept"):
        assert not note.exists()
        model.play(("write_file", {"path": str(note), "content": "hello"}))
        [question] = take_turn(machine, NORMAL, answer)
        assert "hello" in question
    assert note.read_text() == "hello"


def test_it_loads_and_starts_what_protect_made_of_a_url(machine, model):
    with serving("--transport", "http", cwd=machine.project) as url:
        with (machine.home / ".codex/config.toml").open("a") as config:
            config.write(f'\n[mcp_servers.shop]\nurl = "{url}"\nscopes = ["read"]\n')
        machine.mcptoolforge("protect", "codex")
        model.play(("stock", {"item": "tea"}))
        take_turn(machine, NORMAL)
    assert "7 of tea in stock" in model.results[0]
