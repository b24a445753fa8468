"""The real Claude Code, with `-p`. A hook stands for the person."""

import json
import shlex

import pytest
from hosts.machine import Machine
from support.project_cli import serving


@pytest.fixture
def machine(tmp_path, model):
    made = Machine(tmp_path, "claude")
    made.env |= {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "none-is-needed",
        "ENABLE_TOOL_SEARCH": "false",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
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
