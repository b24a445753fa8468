"""`run` and `serve`, as real processes."""

import json
import re

import httpx2
import pytest
from mcp import Client
from support.project_cli import BANK, invoke, request, serving, spawn, write

TABLE = "[tool.mcptoolforge]\nname = 'from-table'\n"
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


@pytest.fixture
def bank(tmp_path):
    write(tmp_path, {"server.py": BANK})
    return tmp_path


def converse(*args, cwd, calls=()):
    """The greeting, the tools' names, each call's reply, and stderr."""
    messages = [("initialize", HELLO), ("tools/list", {})]
    messages += [("tools/call", {"name": name, "arguments": sent}) for name, sent in calls]
    lines = "".join(request(number, *message) for number, message in enumerate(messages))
    ended = spawn(*args, cwd=cwd, input=lines)
    assert ended.returncode == 0, ended.stderr
    replies = sorted(map(json.loads, ended.stdout.splitlines()), key=lambda reply: reply["id"])
    greeting, listing, *called = replies
    names = [tool["name"] for tool in listing["result"]["tools"]]
    return greeting["result"]["serverInfo"], names, called, ended.stderr


def test_nothing_printed_at_import_or_in_a_call_reaches_the_client(bank):
    noise = "import os\nprint('python')\nos.write(1, b'native')\nos.system('echo child')\n"
    write(bank, {"server.py": noise + BANK, "pyproject.toml": TABLE, "sub/file": ""})
    info, _, [reply], stderr = converse("run", cwd=bank / "sub", calls=[("balance", {})])
    assert info["name"] == "from-table"
    assert reply["result"]["structuredContent"] == {"value": 7}
    assert stderr.split() == ["python", "nativechild", "a", "stray", "print"]


def test_flags_override_the_table_and_what_is_left_out_cannot_be_called(bank):
    write(bank, {"pyproject.toml": TABLE + "transport = 'http'\nport = 1\ntools = ['echo']"})
    flags = ["--transport", "stdio", "--name", "flag", "--tools", "pay,balance", "--read-only"]
    info, names, [reply], _ = converse("serve", *flags, cwd=bank, calls=[("pay", {"amount": 1})])
    assert (info["name"], names) == ("flag", ["balance"])
    assert reply["error"]["code"] == -32602


@pytest.mark.parametrize("workers", [1, 2])
async def test_over_http_the_table_and_the_flags_reach_every_worker(bank, workers):
    table = f"transport = 'http'\npath = '/bank'\nworkers = {workers}\ntags = ['money']"
    write(bank, {"pyproject.toml": TABLE + table})
    with serving("--debug-routes", "--allowed-origin", "https://a.example", cwd=bank) as url:
        assert url.startswith("http://127.0.0.1:") and url.endswith("/bank")
        async with Client(url) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["balance", "pay"]
        debug = url.replace("/bank", "/debug/tools/list")
        for origin, status in (("https://a.example", 200), ("https://b.example", 403)):
            assert httpx2.get(debug, headers={"Origin": origin}).status_code == status


def test_verbose_logs_a_line_for_each_call(bank):
    calls = [("echo", {}), ("echo", {"count": "x"})]
    *_, stderr = converse("-v", "run", cwd=bank, calls=calls)
    assert sorted(re.findall(r"tools/call echo: (\w+)", stderr)) == ["invalid", "ok"]


def test_with_json_logs_every_line_is_json(bank):
    write(bank, {"server.py": BANK + "server.add_tool(lambda: 1 / 0, name='crash')"})
    calls = [("echo", {}), ("crash", {})]
    *_, stderr = converse("run", "-v", "--log-format", "json", cwd=bank, calls=calls)
    records = [json.loads(line) for line in stderr.splitlines()]
    outcomes = {each["name"]: each["outcome"] for each in records if "outcome" in each}
    assert (outcomes["echo"], outcomes["crash"]) == ("ok", "error")
    assert any("ZeroDivisionError" in each.get("exception", "") for each in records)


def test_the_memory_profile_is_logged(bank):
    *_, stderr = converse("run", "--profile-memory", cwd=bank, calls=[("echo", {})] * 50)
    assert "peak" in stderr


def test_the_operator_can_rely_on_the_hosts_own_prompt(bank):
    flags = ["--name", "other", "--without-elicitation", "allow"]
    converse("run", *flags, cwd=bank, calls=[("pay", {"amount": 3})])
    assert (bank / "paid.txt").read_text() == "3\n"
    [record] = json.loads(invoke("audit", "--json", "--name", "other", cwd=bank).stdout)
    assert record["decision"] == "allowed by host"


def test_agents_are_served_with_no_server_file(tmp_path):
    text = "from mcptoolforge import agent\n@agent\ndef greet(name: str):\n    'Greet {{ name }}.'"
    write(tmp_path, {"crew.py": text})
    info, names, *_ = converse("serve", "--agents", "crew", "--name", "crew", cwd=tmp_path)
    assert (info["name"], names) == ("crew", ["agent_greet"])


def test_a_failed_start_up_names_the_hook_and_shows_its_line(bank):
    write(bank, {"server.py": BANK + "@server.on_startup\ndef connect():\n    open('absent.db')"})
    for args in (["run"], ["call", "balance"]):
        ended = spawn(*args, cwd=bank)
        assert (ended.returncode, ended.stdout) == (1, "")
        assert "open('absent.db')" in ended.stderr
        assert re.match("Error: .*'connect'.*absent.db", ended.stderr.splitlines()[-1])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tags", "mony"], "Did you mean 'money'?"),
        (["--name", " "], "needs a name"),
        (["--transport", "sse", "--workers", "2"], "--transport http"),
    ],
)
def test_a_bad_setting_is_one_line_with_exit_1(bank, flags, message):
    ended = spawn("run", *flags, cwd=bank)
    assert (ended.returncode, ended.stdout) == (1, "")
    [line] = ended.stderr.splitlines()
    assert message in line
