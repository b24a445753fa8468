"""The commands for rules: `settle`, `grants`, `explain`, `list`, `inspect` and `diff`."""

import asyncio
import json
import shlex
import threading

import pytest
from support.project_cli import COMMAND, invoke, on_terminal, spawn, write
from support.stdio import wait_until

import mcptoolforge as forge
from mcptoolforge.rules import Budget, Grant, Once

SHOP = '''
from decimal import Decimal
from pathlib import Path

from mcptoolforge import MCPServer
from mcptoolforge.rules import Allow, Budget, Deny, Grant, Once

server = MCPServer("shop")
LIMITS = [Once("order", within="1d"), Budget("amount", 500, "1d"), Grant(calls=4, within="1h")]


@server.write(rules=[Allow(when=lambda amount: amount <= 50), *LIMITS])
def refund(order: int, amount: Decimal) -> str:
    """Pay money back."""
    Path(__file__).with_name("paid").touch()
    return "paid"


@server.write(scopes=["admin"], rules=[Deny("Not the first.", when=lambda order: order == 1)])
def cancel(order: int) -> None:
    """Cancel an order."""


@server.read
def look(order: int) -> str:
    """Show an order."""
    return "an order"
'''
RULES = """# The operator's own.
[[rules]]
rule = "deny"
tools = ["ref*"]
when = "args.amount > 0.1"
reason = "Fermé."
"""


@pytest.fixture
def run(tmp_path):
    write(tmp_path, {"server.py": SHOP})
    return lambda *args: invoke(*args, cwd=tmp_path)


@pytest.fixture
def explain(run):
    def explain(*args):
        result = run("explain", "--json", *args)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return explain


@pytest.fixture
def settle(store, tmp_path):
    def settle(*args, typed="y\n"):
        command = [*COMMAND, "settle", *args, "--store", store, "--name", "shop"]
        return on_terminal(command, cwd=tmp_path, typed=typed)

    return settle


def crashed(client):
    client.crash_next_write()
    with pytest.raises(forge.OutcomeUnknownError):
        client.call_tool("refund")
    return client.audit()[-1]["id"]


def test_settling_frees_what_the_write_held(shop, store, settle, run):
    client = shop(Once("order", within="1d"), Budget("amount", 10, "1d"), settings={"store": store})
    unknown = "audit", "--outcome", "unknown", "--store", store, "--name", "shop"
    record_id = crashed(client)
    assert record_id in run(*unknown).stdout
    done = settle(record_id, "--did-not-happen", "--note", "Asked the bank.")
    assert (done.returncode, "Refund 10 on 1?" in done.stderr) == (0, True)
    assert record_id not in run(*unknown).stdout
    settled = client.audit()[0]["settled"]
    assert (settled["note"], settled["happened"]) == ("Asked the bank.", False)
    assert settled["by"].endswith("(terminal)")
    assert client.call_tool("refund") == "refund 2"


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_settling_takes_a_persons_yes_once(shop, store, settle, run):
    client = shop(Once("order", within="1d"), settings={"store": store})
    record_id = crashed(client)
    assert "needs a terminal" in run("settle", record_id, "--happened").stderr
    assert run("settle", record_id).exit_code == 2
    assert "Nothing was recorded" in settle(record_id, "--happened", typed="\n").stderr
    assert client.audit()[0]["outcome"] == "unknown"
    assert settle(record_id, "--happened").returncode == 0
    assert "outcome is known" in settle(record_id, "--did-not-happen").stderr
    with pytest.raises(forge.RuleRefusedError, match="already made"):
        client.call_tool("refund", {"amount": 1})


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_a_write_that_still_runs_cannot_be_settled(shop, paid, store, settle):
    go_on = threading.Event()
    client = shop(during=lambda: go_on.wait(90), settings={"store": store})
    running = asyncio.create_task(client.call_tool_async("refund"))
    try:
        await asyncio.to_thread(wait_until, lambda: paid)
        [record] = await client.audit_async()
        refused = await asyncio.to_thread(settle, record["id"], "--did-not-happen")
    finally:
        go_on.set()
        await running
    assert (refused.returncode, "still running" in refused.stderr) == (1, True)


def test_grants_are_listed_and_revoked(shop, store, run):
    client = shop(Grant(calls=4, within="1h"), settings={"store": store})
    place = "--store", store, "--name", "shop"
    assert "No grants" in run("grants", *place).stdout
    zoe, bob = (client.as_caller(name, answers={"grant": True}) for name in ("Zoë", "bob"))
    for order, caller in enumerate((zoe, zoe, bob), 20):
        caller.call_tool("refund", {"order": order})
    hers, his = json.loads(run("grants", "--json", *place).stdout)
    used = client.audit()[1]
    assert (hers["id"], hers["caller"], hers["calls_left"]) == (used["grant"], used["caller"], 3)
    assert "Zoë" in run("grants", *place).stdout
    assert run("grants", "--revoke", hers["id"], *place).stdout == "Revoked 1 grant.\n"
    assert run("grants", "--revoke", hers["id"], *place).exit_code == 1
    zoe.call_tool("refund")
    assert len(zoe.asked) == 2
    assert run("grants", "--revoke", "all", *place).stdout == "Revoked 2 grants.\n"
    revoked = [each["grant"] for each in client.audit("others")[1:]]
    assert revoked[:2] == [hers["id"], his["id"]]


def test_explain_runs_and_stores_nothing(explain, run, tmp_path):
    allowed = explain("refund", "order=1", "amount=50", "--store", "new.db")
    assert (allowed["decision"], allowed["budgets"][0]["left"]) == ("allow", "500")
    assert allowed["rule"].endswith("when amount <= 50")
    assert explain("refund", "order=1", "amount=50.01")["decision"] == "ask"
    assert explain("cancel", "order=1")["why"] == "Not the first."
    assert explain("look", "order=1")["decision"] == "allow"
    assert explain("cancel", "order=2", "--caller", "bob")["decision"] == "ask"
    assert explain("cancel", "order=2", "--caller", "bob", "--scopes", "a")["decision"] == "deny"
    assert run("explain", "cancel", "order=2", "--scopes", "a").exit_code == 2
    assert "amount" in run("explain", "refund", "order=1").stderr
    assert not (tmp_path / "paid").exists() and not (tmp_path / "new.db").exists()


def test_explain_reads_the_keys_and_budgets_in_the_store(explain, run, store):
    run("call", "refund", "order=1", "amount=20.50", "--store", store)
    trail = run("audit", "--view", "all", "--json", "--store", store).stdout
    assert (
        "Left: 479.50 of"
        in run("explain", "refund", "order=2", "amount=1", "--store", store).stdout
    )
    for flags, decision in [
        ("order=1 amount=1", "deny"),
        ("order=2 amount=480", "deny"),
        ("order=2 amount=480 --caller bob", "ask"),
        ("order=2 amount=480 --name another", "ask"),
    ]:
        assert explain("refund", *flags.split(), "--store", store)["decision"] == decision, flags
    assert run("audit", "--view", "all", "--json", "--store", store).stdout == trail


def test_explain_knows_another_servers_tools(explain, tmp_path):
    write(tmp_path, {"rules.toml": RULES})
    other = shlex.join([*COMMAND, "run", "--file", str(tmp_path / "server.py")])
    flags = "--mcp", other, "--rules", "rules.toml"
    assert explain("refund", "order=1", "amount:=5", *flags)["why"] == "Fermé."
    assert not (tmp_path / "paid").exists()


def test_explain_starts_the_hooks_that_add_a_tool(explain, run, tmp_path):
    hook = "@server.on_startup\ndef add():\n    server.add_write(lambda: 1, name='late')\n"
    write(tmp_path, {"server.py": SHOP + hook})
    assert "Unknown tool" in run("explain", "late").stderr
    assert explain("late", "--start")["decision"] == "ask"


@pytest.mark.parametrize("place", ["flag", "table", "file named in the table"])
def test_rules_as_people_save_them(run, explain, tmp_path, place):
    files, flags = {"rules.toml": RULES}, []
    project = "[tool.mcptoolforge]\nname = 'shop'\n"
    if place == "flag":
        flags = ["--rules", "rules.toml"]
    elif place == "table":
        files = {"pyproject.toml": project + RULES.replace("[[", "[[tool.mcptoolforge.")}
    else:
        files["pyproject.toml"] = project + "rules = 'rules.toml'"
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    assert explain("refund", "order=1", "amount=0.10", *flags)["decision"] == "allow"
    denied = explain("refund", "order=1", "amount=0.11", *flags)
    assert (denied["why"], next(iter(files)) in denied["rule"]) == ("Fermé.", True)
    assert "deny when args.amount > 0.1 (from a file)" in run("list", *flags).stdout
    assert "Fermé." in run("call", "refund", "order=1", "amount=1", "-y", *flags).stderr


@pytest.mark.parametrize("command", ["list", "inspect", "explain look order=1"])
def test_a_faulty_rule_is_named(run, tmp_path, command):
    write(tmp_path, {"rules.toml": RULES.replace("ref*", "refnud")})
    result = run(*command.split(), "--rules", "rules.toml")
    assert (result.exit_code, "rule 1 in rules.toml" in result.output) == (1, True)


def test_list_and_inspect_show_rules(run):
    shown = " ".join(run("list").stdout.split())
    assert "refund allow when amount <= 50 refund once for each order within 1 day" in shown
    assert "cancel deny when order == 1" in shown
    rules = json.loads(run("inspect", "refund", "--json").stdout)["rules"]
    assert [rule["rule"] for rule in rules] == ["allow", "once", "budget", "grant"]


@pytest.mark.parametrize(
    ("old", "new", "is_looser"),
    [
        ("<= 50", "<= 5000", True),
        ("order == 1", "order == 0", True),
        ("500,", "501,", True),
        ("500,", "499,", False),
        ('within="1d"', 'within="1h"', True),
        ('Once("order"', 'Once("order", "amount"', True),
        ("calls=4", "calls=5", True),
        ("calls=4", "calls=3", False),
        ("Allow(when=lambda amount: amount <= 50), ", "", False),
        ('return "paid"', 'return "sent"', False),
    ],
)
def test_diff_reports_a_rule_that_was_loosened(run, tmp_path, old, new, is_looser):
    files = {"old.json": run("inspect", "--json").stdout, "new.py": SHOP.replace(old, new)}
    write(tmp_path, files)
    result = run("diff", "old.json", "--file", "new.py")
    assert (result.exit_code, "loosened" in result.stdout) == (int(is_looser), is_looser)


def test_calls_from_one_terminal_are_one_launch_however_they_are_spelled(tmp_path):
    write(tmp_path, {"server.py": SHOP})
    assert spawn("call", "refund", "order=1", "amount=5", cwd=tmp_path).stdout == "paid\n"
    (tmp_path / "paid").unlink()
    again = spawn("call", "--json", "refund", "amount=5", "order=1", cwd=tmp_path)
    assert json.loads(again.stdout)["_meta"]["mcptoolforge/repeat"]
    assert not (tmp_path / "paid").exists()
    explained = spawn("explain", "--json", "refund", "order=1", "amount=5", cwd=tmp_path)
    assert json.loads(explained.stdout)["decision"] == "repeat"
