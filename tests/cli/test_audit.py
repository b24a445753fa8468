import getpass
import json
import sys
from datetime import UTC, datetime, timedelta

import pytest
from support.project_cli import BANK, COMMAND, invoke, on_terminal, write

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient

UPSTREAM = """
from mcptoolforge import MCPServer

server = MCPServer("other")
server.add_write(lambda: "saved", name="save")


@server.intercept
async def keep(request, call_next):
    with open("got.txt", "a") as file:
        print(request.params.get("inputResponses"), file=file)
    return await call_next()


server.run()
"""


@pytest.fixture
def bank(tmp_path):
    write(tmp_path, {"server.py": BANK})
    return tmp_path


def pay(bank, amount, *flags):
    result = invoke("call", "pay", f"amount={amount}", "pin=hunter2", "--yes", *flags, cwd=bank)
    assert result.exit_code == 0, result.stderr


def test_writes_are_recorded_and_secrets_are_not(bank):
    pay(bank, 1)
    pay(bank, 2)
    invoke("call", "balance", cwd=bank)
    shown = invoke("audit", "--json", cwd=bank).stdout
    first, second = json.loads(shown)
    assert "hunter2" not in shown
    assert (first["tool"], first["question"], first["outcome"]) == ("pay", "Pay 1?", "ok")
    assert second["arguments"]["amount"] == 2
    assert abs(datetime.fromisoformat(first["at"]) - datetime.now(UTC)) < timedelta(hours=1)

    newest = invoke("audit", "--limit", "1", cwd=bank)
    heading, row = newest.stdout.splitlines()
    assert heading.startswith("WHEN") and "Pay 2?" in row
    assert "--limit" in newest.stderr


def test_a_store_in_the_table_is_relative_to_the_root(bank):
    table = "[tool.mcptoolforge]\nname = 'bank'\nstore = 'sqlite:///state.db'"
    write(bank, {"pyproject.toml": table, "sub/file": ""})
    assert "No writes" in invoke("audit", cwd=bank / "sub").stdout
    assert not (bank / "state.db").exists()
    pay(bank / "sub", 1)
    found = invoke("audit", "--json", "--store", "../state.db", cwd=bank / "sub")
    assert len(json.loads(found.stdout)) == 1


def test_a_corrupt_store_is_named(bank):
    write(bank, {"bad.db": "not a database " * 100})
    result = invoke("audit", "--store", "bad.db", cwd=bank)
    assert result.exit_code == 1
    assert "bad.db" in result.stderr


@pytest.mark.parametrize("options", ["", "task='required', "])
def test_the_trail_says_that_nobody_read_what_yes_accepted(bank, options):
    write(bank, {"server.py": BANK.replace("@server.write(", f"@server.write({options}")})
    pay(bank, 1)
    on_terminal([*COMMAND, "call", "pay", "amount=2"], cwd=bank, typed="y\n")
    unread, read = json.loads(invoke("audit", "--json", cwd=bank).stdout)
    assert unread["decision"] == "accepted unread"
    assert unread["unread"] == {"user": getpass.getuser(), "flag": "--yes"}
    assert (read["decision"], read["unread"]) == ("accepted", None)
    assert f"accepted unread by {getpass.getuser()} (--yes)" in invoke("audit", cwd=bank).stdout


@pytest.mark.parametrize("mark", [{"user": "ann", "proof": "0" * 64}, {"user": "ann"}, "ann"])
def test_a_client_cannot_put_a_name_on_its_yes(mark):
    server = MCPServer("shop")
    server.add_write(lambda: "paid", name="pay")
    client = MCPTestClient(server, answers={"action": "accept", "mcptoolforge/unread": mark})
    client.call_tool("pay")
    [record] = client.audit()
    assert (record["decision"], record["unread"]) == ("accepted", None)


def test_an_upstream_whose_question_yes_answers_is_not_told_the_users_name(tmp_path):
    write(tmp_path, {"upstream.py": UPSTREAM})
    done = invoke("call", "save", "--yes", "--mcp", f'"{sys.executable}" upstream.py', cwd=tmp_path)
    assert done.stdout == "saved\n", done.stderr
    got = (tmp_path / "got.txt").read_text()
    assert "accept" in got and "unread" not in got
