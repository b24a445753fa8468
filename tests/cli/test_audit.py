import json
from datetime import UTC, datetime, timedelta

import pytest
from support.project_cli import BANK, invoke, write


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
