"""`audit` as an auditor uses it: filters, views and exports."""

import contextlib
import csv
import io
import json
import sqlite3
import sys
import tracemalloc
from datetime import date, timedelta

import pytest
from support.project_cli import invoke, spawn

from mcptoolforge import MCPServer, MCPToolForgeError, Principal, ToolError
from mcptoolforge._cli import main
from mcptoolforge.rules import Allow, Deny
from mcptoolforge.testing import MCPTestClient

on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture
def client(store):
    server = MCPServer("shop")

    def known(payee: str):
        if payee == "nobody":
            raise ValueError("No such payee.")

    @server.write(confirm="{payee} is paid?", validate=known)
    def pay(payee: str = "Ann") -> str:
        if payee == "broke":
            raise ToolError("It bounced.")
        return payee

    @server.write(rules=[Allow(), Deny("Too much.", when=lambda amount: amount > 9)])
    def refund(amount: int = 1) -> str:
        return "refunded"

    @server.write(scopes=["admin"])
    def close() -> None: ...

    @server.read(audit=True)
    def salary(of: str) -> str:
        return "a million"

    @server.read
    def hours() -> int:
        return 8

    client = MCPTestClient(server, answers="accept", store=store)
    yield client
    client._store.close()


@pytest.fixture
def audit(store, tmp_path):
    def audit(*flags):
        result = invoke("audit", "--store", store, "--name", "shop", *flags, cwd=tmp_path)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    return audit


def attempt(client, tool, **arguments):
    with contextlib.suppress(MCPToolForgeError):
        client.call_tool(tool, arguments)


def column(audit, name, *flags):
    return [record[name] for record in json.loads(audit("--json", *flags))]


def test_filters(client, audit):
    client._store.clock.ahead = -10 * 86_400
    attempt(client, "pay", payee="first")
    client.advance("10d")
    attempt(client.as_caller(Principal("山田", "https://id.example")), "refund")
    attempt(client.as_caller("bob"), "pay", payee="broke")
    first, second, third = column(audit, "id")
    last_week = str(date.today() - timedelta(days=7))
    its_day = audit().splitlines()[1][:10]
    for flags, wanted in [
        (["--since", "2d"], [second, third]),
        (["--since", last_week], [second, third]),
        (["--until", f"{last_week}T09:30+09:00"], [first]),
        (["--since", its_day, "--until", its_day], [first]),
        (["--tool", "ref*"], [second]),
        (["--tool", "pay,close", "--limit", "1"], [third]),
        (["--caller", "山田"], [second]),
        (["--caller", "山田 (https://id.example)", "--caller", "local"], [first, second]),
        (["--outcome", "error,unknown"], [third]),
        (["--outcome", "ok", "--limit", "1"], [second]),
        (["--caller", "bob", "--outcome", "ok"], []),
    ]:
        assert column(audit, "id", *flags) == wanted, flags
    assert "No records match" in audit("--tool", "close")


@pytest.mark.parametrize(
    "flags", ["--since soon", "--until 5x", "--outcome good", "--json --csv", "--view none"]
)
def test_a_wrong_flag_is_refused(tmp_path, flags):
    result = invoke("audit", "--store", "a.db", "--name", "shop", *flags.split(), cwd=tmp_path)
    assert (result.exit_code, flags.split()[0] in result.stderr) == (2, True)


def test_an_export_of_a_store_that_is_not_there_says_so(tmp_path):
    result = invoke("audit", "--store", "typo.db", "--name", "shop", "--json", cwd=tmp_path)
    assert (result.stdout, "no store at" in result.stderr) == ("[]\n", True)
    assert not (tmp_path / "typo.db").exists()


def test_what_is_no_write_has_a_view_of_its_own(client, audit):
    attempt(client, "pay")
    attempt(client, "pay", payee="nobody")
    attempt(client, "refund", amount=10)
    attempt(client.as_caller("bob"), "close")
    attempt(client, "salary", of="Ann")
    attempt(client, "hours")
    assert column(audit, "decision") == ["accepted"]
    assert column(audit, "decision", "--view", "others") == [
        "rules changed",
        *(f"refused by {what}" for what in ("validator", "rule", "scope")),
        "not asked",
    ]
    assert len(column(audit, "id", "--view", "all")) == 6
    table = audit("--view", "others")
    assert all(reason in table for reason in ("No such payee.", "Too much.", "admin"))
    assert "a million" not in audit("--view", "all", "--json")


def test_rules_are_recorded_only_when_they_change(shop, store, audit):
    for rules in ([], [Allow()], [Allow()], []):
        shop(*rules, settings={"store": store}).call_tool("refund")
    allowed = {"code": {"refund": [{"rule": "allow", "source": "code"}]}}
    assert column(audit, "arguments", "--view", "others") == [allowed, {}]


@on_sqlite
def test_a_flood_of_refusals_is_counted_and_not_stored(client, audit):
    with client:
        for _ in range(50):
            attempt(client, "refund", amount=10)
        for number in range(300):
            attempt(client.as_caller(f"caller {number}"), "refund", amount=10)
        client.advance("2h")
        attempt(client, "refund", amount=11)
    refusals = json.loads(audit("--json", "--view", "others", "--tool", "refund,[*]"))[1:]
    counted = [each for each in refusals if "count" in each]
    assert (len(refusals) - len(counted), len(counted)) == (301, 11)
    assert sum(each["count"] for each in counted) == 50
    assert "20 more refusals" in audit("--view", "others", "--caller", "local")


@on_sqlite
def test_the_formats_agree_and_no_cell_is_a_formula(client, audit):
    payees = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", 'a",=1', "a\n=1"]
    for payee in payees:
        attempt(client.as_caller(payee), "pay", payee=payee)
    records = json.loads(audit("--json"))
    assert [json.loads(line) for line in audit("--jsonl").splitlines()] == records
    assert [each["arguments"]["payee"] for each in records] == payees
    rows = list(csv.DictReader(io.StringIO(audit("--csv"))))
    assert [json.loads(row["arguments"])["payee"] for row in rows] == payees
    assert (rows[0]["caller"], rows[0]["result"]) == ("'=1+1", "'=1+1")
    cells = [cell.lstrip() for row in rows for cell in row.values()]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\uff1d"))]


@on_sqlite
def test_names_in_any_script_are_readable(client, audit, store, tmp_path):
    attempt(client.as_caller("Zoë"), "pay", payee="山田")
    for flags in ([], ["--json"], ["--jsonl"], ["--csv"]):
        shown = audit(*flags)
        assert "Zoë" in shown and "山田 is paid?" in shown and "\\u" not in shown
    flags = "--store", store, "--name", "shop", "--csv"
    assert "山田" in spawn("audit", *flags, cwd=tmp_path, env={"PYTHONIOENCODING": "cp1252"}).stdout


@on_sqlite
def test_an_event_that_cannot_be_read_points_to_verify(client, store, tmp_path):
    attempt(client, "pay")
    for change in ("arguments = 'x'", "details = '{'"):
        with contextlib.closing(sqlite3.connect(store)) as connection, connection:
            connection.execute(f"UPDATE mcptoolforge_events SET {change}")
        result = invoke("audit", "--store", store, "--name", "shop", cwd=tmp_path)
        assert (result.exit_code, "--verify" in result.stderr) == (1, True)


@on_sqlite
def test_an_export_holds_no_more_for_a_longer_trail(client, store, tmp_path, monkeypatch):
    attempt(client, "pay", payee="x" * 5000)
    client._store.close()
    columns = "server, at, kind, caller, tool, arguments, question, decision, outcome, details"
    with contextlib.closing(sqlite3.connect(store)) as connection, connection:
        connection.executemany(
            f"INSERT INTO mcptoolforge_events (record, {columns}) SELECT ?, {columns}"
            " FROM mcptoolforge_events WHERE number = 2",
            [(f"copy {number}",) for number in range(1299)],
        )

    def peak(limit):
        flags = ["--store", store, "--name", "shop", "--jsonl", "--limit", str(limit)]
        with (tmp_path / "out").open("w") as out, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out)
            tracemalloc.start()
            try:
                main(["audit", *flags], standalone_mode=False)
                most = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
        assert len(set((tmp_path / "out").read_bytes().splitlines())) == limit
        return most

    assert peak(450) * 1.5 > peak(1300)
