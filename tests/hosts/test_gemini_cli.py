"""The real Gemini CLI, with `-p`. It cannot ask, so a write waits for `approve`."""

import json
import re
import shlex

import pytest
from hosts.machine import Machine
from support.project_cli import on_terminal

SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}


@pytest.fixture
def machine(tmp_path, model):
    made = Machine(tmp_path, "gemini")
    made.env |= {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": "none-is-needed"}
    made.save(".gemini/settings.json", json.dumps(SETTINGS))
    made.mcptoolforge("install", "gemini-cli")
    return made


def take_turn(machine):
    machine.run("gemini", "-p", "Go.", "--model", "scripted", "--approval-mode", "yolo")


def test_it_reads_and_writes_once_after_an_approval(machine, model):
    machine.save(".gemini/trustedFolders.json", json.dumps({str(machine.project): "TRUST_FOLDER"}))
    model.play(("stock", {"item": "tea"}), ("refund", {"amount": 20}))
    take_turn(machine)
    read, refused = model.results
    assert "7 of tea in stock" in read
    assert machine.refunds == []

    command = re.search(r"/[^\\]* approve [^\\]*", refused)[0]
    approved = on_terminal(shlex.split(command), cwd=machine.home, typed="y\n")
    assert approved.returncode == 0, approved.stderr
    model.play(("refund", {"amount": 20}))
    take_turn(machine)
    assert "refunded 20" in model.results[0]
    assert machine.refunds == ["20"]


def test_in_a_folder_that_is_not_trusted_the_server_does_not_start(machine):
    with (machine.project / "server.py").open("a") as file:
        file.write("REFUNDS.with_name('started').touch()\n")
    machine.run("gemini", "mcp", "list")
    assert not (machine.project / "started").exists()
    machine.save(".gemini/trustedFolders.json", json.dumps({str(machine.project): "TRUST_FOLDER"}))
    machine.run("gemini", "mcp", "list")
    assert (machine.project / "started").exists()
