"""`list` and `inspect`."""

import json
import re

import pytest
from support.project_cli import BANK, invoke, spawn, write


@pytest.fixture
def bank(tmp_path):
    write(tmp_path, {"server.py": BANK})
    return tmp_path


def test_list_shows_every_kind_and_marks_reads_and_writes(bank):
    lines = [re.split(r"  +", line.strip()) for line in invoke("list", cwd=bank).stdout.split("\n")]
    assert ["Tools (5)"] in lines
    assert ["balance", "[read]", "Show the balance."] in lines
    assert ["pay", "[write, confirmed]", "Pay a sum."] in lines
    assert ["echo", "Give the arguments back."] in lines
    assert ["shout", r"Shout \u001b[2J text."] in lines
    assert ["bank://rates", "The rates."] in lines
    assert ["bank://accounts/{number}", "One account."] in lines
    assert ["pay", "Explain paying."] in lines


def test_list_as_json_with_a_filter(bank):
    listed = json.loads(invoke("list", "--json", "--tools", "pay", cwd=bank).stdout)
    assert listed["tools"] == [
        {"name": "pay", "description": "Pay a sum.", "category": "write", "confirm": True}
    ]
    assert listed["resources"][0]["uri"] == "bank://rates"


def test_an_unknown_name_in_a_filter_is_an_error(bank):
    result = invoke("list", "--tools", "pay,balanse", cwd=bank)
    assert result.exit_code == 1
    assert "balanse" in result.stderr


def test_inspect_shows_the_server(bank):
    shown = invoke("inspect", cwd=bank).stdout
    assert shown.startswith("name: bank\nversion: 3\n")
    assert "Tools (5)" in shown


def test_inspect_shows_one_item_with_its_schema(bank):
    assert '"amount": {' in invoke("inspect", "pay", cwd=bank).stdout
    assert "payee" in invoke("inspect", "prompt:pay", cwd=bank).stdout
    tool = json.loads(invoke("inspect", "pay", "--json", cwd=bank).stdout)
    assert tool["inputSchema"]["required"] == ["amount"]
    for name in ("rates", "bank://rates"):
        assert json.loads(invoke("inspect", name, "--json", cwd=bank).stdout)["name"] == "rates"


def test_inspect_suggests_the_nearest_name(bank):
    result = invoke("inspect", "balanse", cwd=bank)
    assert result.exit_code == 1
    assert "Did you mean 'balance'?" in result.stderr


def test_the_contract_is_the_same_in_every_process(bank):
    one, two = (spawn("inspect", "--json", cwd=bank, env={"PYTHONHASHSEED": n}) for n in "12")
    assert one.stdout == two.stdout
    assert len(json.loads(one.stdout)["tools"]) == 5


def test_text_that_the_output_cannot_encode_is_escaped(bank):
    write(bank, {"server.py": BANK.replace("The rates.", "The rates → now.")})
    result = spawn("list", cwd=bank, env={"PYTHONIOENCODING": "cp1252"})
    assert r"The rates \u2192 now." in result.stdout


AGENTS = '''
from mcptoolforge import agent

@agent
async def summarize(text: str) -> str:
    """Summarize a text.

    {{ text }}
    """
'''


def test_list_agents(tmp_path):
    write(tmp_path, {"team/__init__.py": "", "team/writers.py": AGENTS, "nobody.py": ""})
    count, line = spawn("list", "--agents", "team", cwd=tmp_path).stdout.splitlines()
    assert "1 agent" in count
    assert re.search("summarize +Summarize a text.", line)
    assert "@agent" in spawn("list", "--agents", "nobody", cwd=tmp_path).stdout


def test_list_agents_of_an_unknown_module(tmp_path):
    result = invoke("list", "--agents", "no.such", cwd=tmp_path)
    assert result.exit_code == 1
    assert "no.such" in result.stderr
    assert len(result.stderr.splitlines()) <= 2


def test_list_an_openapi_description(tmp_path):
    replies = {"responses": {"200": {"description": "ok"}}}
    paths = {"/pets": {"get": {"operationId": "pets"} | replies, "post": replies}}
    document = {"openapi": "3.1.0", "info": {"title": "Pets", "version": "1"}, "paths": paths}
    write(tmp_path, {"api.json": json.dumps(document)})
    flags = ["--openapi", "api.json", "--base-url", "http://127.0.0.1:1", "--header", "K: a:b"]
    listed = json.loads(invoke("list", "--json", *flags, cwd=tmp_path).stdout)
    assert sorted(tool["category"] for tool in listed["tools"]) == ["read", "write"]


def test_hooks_run_only_when_asked_and_diff_follows_the_saved_contract(tmp_path):
    hooks = (
        "server.on_startup(lambda: server.add_read(lambda: 1, 'added'))\n"
        "server.on_shutdown(lambda: Path(__file__).with_name('closed').touch())\n"
    )
    write(tmp_path, {"server.py": BANK + hooks})
    plain = invoke("list", cwd=tmp_path)
    assert ("added" in plain.stdout, "--start" in plain.stderr) == (False, True)
    assert not (tmp_path / "closed").exists()
    started = invoke("list", "--start", cwd=tmp_path)
    assert ("added" in started.stdout, started.stderr) == (True, "")
    assert (tmp_path / "closed").exists()

    declared = invoke("inspect", "--json", cwd=tmp_path).stdout
    whole = invoke("inspect", "--json", "--start", cwd=tmp_path).stdout
    for contract in (declared, whole):
        assert invoke("diff", "-", input=contract, cwd=tmp_path).stdout == "No changes.\n"
    assert "--start" in invoke("diff", "-", input=declared, cwd=tmp_path).stderr
    write(tmp_path, {"server.py": BANK})
    gone = invoke("diff", "-", input=whole, cwd=tmp_path)
    assert (gone.exit_code, "tool added" in gone.stdout) == (1, True)
