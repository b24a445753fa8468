"""The real Claude Code, with `-p`. A hook stands for the person."""

import json
import shlex

import pytest
from hosts.machine import Machine
from support.project_cli import REPOSITORY, serving


@pytest.fixture
def machine(tmp_path, model):
    made = Machine(tmp_path, "claude")
    made.env |= {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "none-is-needed",
        "ENABLE_TOOL_SEARCH": "false",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # With -p it otherwise begins without a server that takes over two seconds to start.
        "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "30000",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    }
    return made


def say_yes(machine):
    """Gives the file in which the hook keeps each question."""
    asked = machine.home / "asked.json"
    answer = {"hookEventName": "Elicitation", "action": "accept", "content": {}}
    output = shlex.quote(json.dumps({"hookSpecificOutput": answer}))
    hook = {"type": "command", "command": f"cat >> {shlex.quote(str(asked))}; echo {output}"}
    settings = {"hooks": {"Elicitation": [{"hooks": [hook]}]}}
    machine.save(".claude/settings.json", json.dumps(settings))
    return asked


def take_turn(machine):
    machine.run("claude", "-p", "Go.", "--allowedTools", "mcp__shop")


def test_it_reads_asks_and_writes_once(machine, model):
    machine.mcptoolforge("install", "claude-code")
    asked = say_yes(machine)
    model.play(("stock", {"item": "tea"}), ("refund", {"amount": 20}))
    take_turn(machine)
    assert "Refund 20 euros?" in json.loads(asked.read_text())["message"]
    read, written = model.results
    assert "7 of tea in stock" in read
    assert "refunded 20" in written
    assert machine.refunds == ["20"]


def test_with_nobody_to_ask_nothing_is_written(machine, model):
    machine.mcptoolforge("install", "claude-code")
    model.play(("refund", {"amount": 20}))
    take_turn(machine)
    assert machine.refunds == []
    assert [each["decision"] for each in machine.trail()] == ["cancelled"]


def test_a_call_over_http_may_be_quiet_for_over_a_minute(machine, model):
    with serving("--transport", "http", cwd=machine.project) as url:
        machine.run("claude", "mcp", "add", "--transport", "http", "shop", url)
        model.play(("stock", {"item": "tea", "seconds": 65}))
        take_turn(machine)
    assert "7 of tea in stock" in model.results[0]


@pytest.mark.parametrize("flags", [[], ["--env", "TOKEN=s3cret"]])
def test_after_protect_it_confirms_a_write_in_its_default_scope(machine, model, flags):
    script = REPOSITORY / ".tools/upstreams/node_modules/.bin/mcp-server-filesystem"
    machine.run("claude", "mcp", "add", "shop", *flags, "--", "node", str(script), ".")
    before = json.loads((machine.home / ".claude.json").read_text())["projects"]
    assert "write_file" in machine.mcptoolforge("protect", "claude-code")
    note = machine.project / "note.txt"
    model.play(("write_file", {"path": str(note), "content": "hello"}))
    take_turn(machine)
    assert len(model.results) == 1 and not note.exists()
    asked = say_yes(machine)
    model.play(("write_file", {"path": str(note), "content": "hello"}))
    take_turn(machine)
    assert "hello" in asked.read_text() and note.read_text() == "hello"

    machine.mcptoolforge("unprotect", "claude-code")
    after = json.loads((machine.home / ".claude.json").read_text())["projects"]
    assert after[str(machine.project)]["mcpServers"] == before[str(machine.project)]["mcpServers"]


def test_protect_names_a_plugin_that_has_a_server(machine):
    plugins = [{"name": "mail", "source": "./mail"}]
    market = {"name": "ours", "owner": {"name": "Shop"}, "plugins": plugins}
    machine.save("market/.claude-plugin/marketplace.json", json.dumps(market))
    machine.save("market/mail/.claude-plugin/plugin.json", '{"name": "mail"}')
    machine.save("market/mail/.mcp.json", '{"mcpServers": {"mail": {"command": "true"}}}')
    machine.run("claude", "plugin", "marketplace", "add", str(machine.home / "market"))
    machine.run("claude", "plugin", "install", "mail@ours")
    with pytest.raises(AssertionError, match="Left unprotected: mail@ours"):
        machine.mcptoolforge("protect", "claude-code")
