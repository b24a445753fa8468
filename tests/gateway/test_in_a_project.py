"""A gateway that `pyproject.toml` describes."""

import json
import os
import subprocess

import pytest
from gateway.harness import Upstream, tool
from support.project_cli import COMMAND

from mcptoolforge import ConfigurationError
from mcptoolforge._cli.target import choose_target

TABLE = '[tool.mcptoolforge]\nname = "team"\n'


def run(folder, *words, **env):
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    return subprocess.run([*COMMAND, *words], cwd=folder, env=os.environ | env, **options)


@pytest.fixture
def crm(tmp_path):
    upstream = Upstream(tmp_path / "crm")
    upstream.offer(tool("env"), tool("save", read=False))
    return upstream


def test_commands_find_the_gateway_and_only_a_call_needs_its_secrets(tmp_path, crm):
    (tmp_path / "rules.toml").write_text('[[rules]]\nrule = "allow"\ntools = ["save"]\n')
    (tmp_path / "pyproject.toml").write_text(
        f'{TABLE}rules = "rules.toml"\n[tool.mcptoolforge.servers.crm]\n'
        f"command = {json.dumps(crm.entry['command'])}\nargs = {json.dumps(crm.entry['args'])}\n"
        'env = { KEY = "${CRM_KEY}" }\n'
    )
    assert "'crm' cannot be used: it needs the variable CRM_KEY" in run(tmp_path, "run").stderr
    assert "blue" in run(tmp_path, "call", "env", CRM_KEY="blue").stdout
    assert run(crm.folder, "call", "save", CRM_KEY="blue").returncode == 0
    record = json.loads(run(crm.folder, "audit", "--jsonl", "--tool", "save").stdout)
    assert record["outcome"] == "ok"
    assert run(tmp_path, "stop").returncode == 0
    assert run(tmp_path, "call", "save", CRM_KEY="blue").returncode == 1
    assert [each["name"] for each in crm.calls] == ["env", "save"]


def test_a_table_with_no_server_limits_the_gateway_of_the_flags(tmp_path, crm):
    (tmp_path / "pyproject.toml").write_text(
        f'{TABLE}scopes = ["staff"]\nauth = {{name = "agent", token_env = "TOKEN"}}\n'
        'rules = "rules.toml"\n'
    )
    (tmp_path / "rules.toml").write_text('scopes = {save = ["sales"]}')
    listed = json.loads(run(tmp_path, "inspect", "--json", *crm.flags).stdout)["tools"]
    assert [each["scopes"] for each in listed] == [["staff"], ["sales", "staff"]]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("servers = []", "servers must be a table"),
        ("servers.crm = 'https://crm.test'", "servers.crm must be a table with a url or a command"),
        ("servers.crm = {url = 'https://crm.test', header = {}}", "no key 'header'.*'headers'"),
        ("servers.crm = {command = 'crm', args = '-y'}", "servers.crm.args must be a list"),
        ("entrypoint = 'app.py'\nservers.crm = {command = 'crm'}", "has a server's file"),
    ],
)
def test_a_mistake_in_the_table_is_named(tmp_path, keys, words):
    (tmp_path / "pyproject.toml").write_text(TABLE + keys)
    with pytest.raises(ConfigurationError, match=words):
        choose_target({}, root=tmp_path)


def test_a_stop_takes_the_name_that_an_upstream_gives_its_tool(tmp_path, crm):
    entry = f"command = {json.dumps(crm.entry['command'])}\nargs = {json.dumps(crm.entry['args'])}"
    servers = (f"[tool.mcptoolforge.servers.{name}]\n{entry}\n" for name in ("crm", "spare"))
    (tmp_path / "pyproject.toml").write_text(TABLE + "".join(servers))
    assert run(tmp_path, "call", "crm_save", "--yes").returncode == 0
    stopped = run(tmp_path, "stop", "--tool", "save")
    assert (stopped.returncode, stopped.stderr) == (0, "")
    assert run(tmp_path, "call", "crm_save", "--yes").returncode == 1
    assert len(crm.calls) == 1
