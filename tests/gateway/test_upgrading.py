"""An entry that the last release's `protect` wrote starts as it is, and forgets nothing."""

import json
import os
import subprocess
import tomllib

import pytest
from gateway.harness import Upstream, text_of, tool
from login.tickets import Tickets
from support.http_service import running_service
from support.project_cli import COMMAND, invoke
from support.release import COMMITS, release
from support.stdio import StdioServer

from mcptoolforge._protect.hosts import HOSTS
from mcptoolforge._store.locations import shared_rules_file

PAY = tool("pay", read=False, order={"type": "string"}, amount={"type": "integer"})
RULES = """
[[rules]]
rule = "allow"

[[rules]]
rule = "once"
tools = ["pay"]
arguments = ["order"]
within = "1d"
"""


@pytest.fixture(scope="module")
def last_release():
    return release(COMMITS[2])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """No host's real file or command is within reach."""
    for name in list(os.environ):
        if name.startswith(("CLAUDE_", "CLINE_", "CODEX_", "GEMINI_", "APPDATA", "LOCALAPPDATA")):
            monkeypatch.delenv(name)
    (folder := tmp_path / "project").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    return folder


class AtUrl:
    """An upstream that needs a header, with the same members as `Upstream`."""

    def __init__(self, service):
        self._tickets = Tickets(service, service.url, {"token": "ann"}.get)
        self.entry = {"url": self._tickets.url, "headers": {"Authorization": "Bearer token"}}

    def offer(self, *tools):
        self._tickets.own_tools["ann"] = list(tools)

    @property
    def calls(self):
        return [each.params for each in self._tickets.seen if each.method == "tools/call"]


def save_entry(host, file, entry):
    file.parent.mkdir(parents=True, exist_ok=True)
    if host.is_toml:
        lines = [f"{key} = {json.dumps(value)}" for key, value in entry.items()]
        file.write_text("\n".join([f"[{host.section}.bank]", *lines, ""]))
    else:
        file.write_text(json.dumps({host.section: {"bank": entry}}))


def read_entry(host, file):
    return (tomllib if host.is_toml else json).loads(file.read_text())[host.section]["bank"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "user") for name in HOSTS),
        ("claude-code", "project"),
        ("codex", "project"),
        ("vscode", "url"),
    ],
)
def test_it_keeps_its_pins_its_keys_and_its_trail(tmp_path, project, last_release, name, kind):
    host, flags = HOSTS[name], ["--project"] * (kind == "project")
    file = project / host.project_file if flags else host.user_file()
    (rules := tmp_path / "rules.toml").write_text(RULES)
    with running_service() as service:
        upstream = AtUrl(service) if kind == "url" else Upstream(tmp_path / "upstream")
        upstream.offer(PAY, tool("look"))
        save_entry(host, file, upstream.entry)
        protect = [*COMMAND, "protect", name, *flags]
        subprocess.run(protect, env=os.environ | last_release, cwd=project, check=True)
        entry = read_entry(host, file)
        arguments, env = entry["args"], entry.get("env", {})
        assert "--protected" in arguments and "--protected-in" not in arguments

        # With -E, Python would ignore the variable that selects the last release.
        as_then = [*(each for each in arguments if each != "-E"), "--rules", rules]
        with StdioServer(*as_then, env=env | last_release, cwd=project) as bank:
            bank.call("pay", order="a", amount=1)
            bank.finish()

        upstream.offer(PAY, tool("look", "Changed."))
        shared_rules_file().parent.mkdir(parents=True, exist_ok=True)
        shared_rules_file().write_text(RULES)
        with StdioServer(*arguments, env=env, cwd=project) as bank:
            assert "already made" in text_of(bank.call("pay", order="a", amount=2))
            assert "awaits review" in text_of(bank.call("look"))
            bank.call("pay", order="b", amount=3)
            bank.finish()

    assert [each["arguments"]["amount"] for each in upstream.calls] == [1, 3]
    writes = json.loads(invoke("audit", "--json", "--outcome", "ok", cwd=project).output)
    assert [(each["arguments"]["order"], each["host"]) for each in writes] == [
        ("a", None),
        ("b", f"{name} in {project}" if flags else name),
    ]
    verified = invoke("audit", "--verify", cwd=project)
    assert verified.exit_code == 0, verified.output
