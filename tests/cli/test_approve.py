"""`approve`: a host that cannot ask, and a person at a terminal in another folder."""

import json
import shlex

import pytest
from support.project_cli import BANK, COMMAND, invoke, on_terminal, write

from mcptoolforge import ApprovalRequiredError, ConfirmationDeclinedError
from mcptoolforge.testing import MCPTestClient


@pytest.fixture
def bank(tmp_path):
    write(tmp_path, {"a bank/server.py": BANK})
    return tmp_path / "a bank"


@pytest.fixture
def host(bank):
    """Calls `pay` as a client that cannot be asked, on the store that `run` would use."""
    names = {"__file__": str(bank / "server.py")}
    exec(BANK, names)

    def pay(amount, store=None):
        return MCPTestClient(names["server"], store=store).call_tool("pay", {"amount": amount})

    return pay


def refusal(host, amount, store=None):
    with pytest.raises(ApprovalRequiredError) as raised:
        host(amount, store)
    return raised.value


def test_the_command_in_the_message_works_from_another_folder(bank, host, tmp_path):
    store = str(bank / "own.db")
    [line] = [line for line in str(refusal(host, 5, store)).splitlines() if " approve " in line]
    ended = on_terminal(shlex.split(line), cwd=tmp_path, typed="y\n")
    assert ended.returncode == 0, ended.stderr
    assert "Pay 5?" in ended.stderr and "Approved" in ended.stdout
    assert not (bank / "paid.txt").exists()

    refusal(host, 6, store)
    host(5, store)
    refusal(host, 5, store)  # The yes is spent, so the same call is a new write.
    assert (bank / "paid.txt").read_text() == "5\n"
    trail = json.loads(invoke("audit", "--json", "--store", store, cwd=bank).stdout)
    assert [each["decision"] for each in trail if each["outcome"] == "ok"] == ["approved"]


def test_a_bare_code_is_found_in_a_default_store_and_a_no_is_final(bank, host, tmp_path):
    code = refusal(host, 5).code
    command = [*COMMAND, "approve", code.upper()]
    assert "Declined" in on_terminal(command, cwd=tmp_path, typed="n\n").stdout
    again = on_terminal(command, cwd=tmp_path, typed="y\n")
    assert again.returncode == 1 and "Nothing waits" in again.stderr
    with pytest.raises(ConfirmationDeclinedError):
        host(5)
    assert not (bank / "paid.txt").exists()


def test_without_a_persons_answer_it_keeps_waiting(host, tmp_path):
    code = refusal(host, 5).code
    piped = invoke("approve", code, cwd=tmp_path, input="y\n")
    assert piped.exit_code == 1 and "needs a terminal" in piped.stderr
    assert on_terminal([*COMMAND, "approve", code], cwd=tmp_path, typed="\x04").returncode == 1
    assert code in invoke("approve", cwd=tmp_path).stdout


def test_the_list_has_every_likely_store(bank, host, tmp_path, monkeypatch):
    assert "Nothing is waiting" in invoke("approve", cwd=tmp_path).stdout
    for amount, store in enumerate([None, str(bank / "table.db"), str(bank / "env.db")]):
        refusal(host, amount, store)
    write(bank, {"pyproject.toml": "[tool.mcptoolforge]\nname = 'bank'\nstore = 'table.db'"})
    monkeypatch.setenv("MCPTOOLFORGE_STORE", str(bank / "env.db"))

    def listed(*flags, cwd):
        shown = invoke("approve", *flags, cwd=cwd).stdout
        return [amount for amount in range(3) if f"Pay {amount}?" in shown]

    assert listed(cwd=bank) == [0, 1, 2]
    assert listed(cwd=tmp_path) == [0, 2]
    assert listed("--store", "table.db", cwd=bank) == [1]
    assert listed("--file", bank / "server.py", cwd=tmp_path) == [1]


def test_a_corrupt_store_does_not_hide_the_others(host, tmp_path, monkeypatch):
    code = refusal(host, 5).code
    write(tmp_path, {"bad.db": "not a database " * 100})
    monkeypatch.setenv("MCPTOOLFORGE_STORE", "bad.db")
    result = invoke("approve", cwd=tmp_path)
    assert code in result.stdout and "bad.db" in result.stderr
    assert invoke("approve", "--store", "bad.db", cwd=tmp_path).exit_code == 1
