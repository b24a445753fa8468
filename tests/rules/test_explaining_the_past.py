"""`explain --since`: which recorded calls other rules would decide differently."""

import contextlib
import json
import runpy

import pytest
from support.project_cli import invoke, write

from mcptoolforge import MCPToolForgeError, Principal
from mcptoolforge.testing import MCPTestClient

SHOP = """
from decimal import Decimal
from pathlib import Path

from pydantic import SecretStr

from mcptoolforge import Context, MCPServer

here = Path(__file__).parent
server = MCPServer("shop", store=here / "shop.db", rules=here / "old.toml")


@server.write
def refund(order: int, amount: Decimal, note: str = "") -> str:
    (here / "paid").touch()
    return "paid"


@server.write
def unlock(door: str, pin: SecretStr) -> str:
    return "open"


@server.write(confirm=False)
async def tidy(ctx: Context) -> str:
    await ctx.confirm("Tidy?")
    return "tidy"
"""


def rule(kind, tool="refund", **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join(["[[rules]]", f"rule = '{kind}'", f"tools = ['{tool}']", *lines, ""])


OLD = rule("allow", when="args.amount <= 50") + rule("deny", when="args.amount > 1000")


@pytest.fixture
def record(tmp_path):
    def record(*calls, old=OLD, answers="accept", **options):
        write(tmp_path, {"server.py": SHOP, "old.toml": old})
        server = runpy.run_path(str(tmp_path / "server.py"))["server"]
        store = str(tmp_path / "shop.db")
        with MCPTestClient(server, answers=answers, store=store, **options) as client:
            for tool, arguments in calls:
                with contextlib.suppress(MCPToolForgeError):
                    client.call_tool(tool, arguments)
        (tmp_path / "paid").unlink(missing_ok=True)

    return record


@pytest.fixture
def compare(tmp_path):
    def compare(new, *flags, since="7d"):
        write(tmp_path, {"new.toml": new})
        result = invoke("explain", "--since", since, "--rules", "new.toml", *flags, cwd=tmp_path)
        assert result.exit_code == 0, result.stderr
        assert not (tmp_path / "paid").exists()
        return json.loads(result.stdout) if "--json" in flags else result.stdout

    return compare


def refunds(*amounts):
    return [("refund", {"order": n, "amount": amount}) for n, amount in enumerate(amounts)]


def changes(found):
    return [(each["arguments"]["order"], each["was"], each["now"]) for each in found["different"]]


def test_the_new_file_stands_in_for_the_old(record, compare, tmp_path):
    record(*refunds(10, "50.00", 100, 600, 2000), ("tidy", {}))
    trail = invoke("audit", "--view", "all", "--json", cwd=tmp_path).stdout
    assert compare(OLD, "--json") == {"same": 6, "different": [], "cannot_tell": []}
    new = (
        rule("allow", when="args.amount < 50 || args.amount == 100")
        + rule("approval", when="args.amount > 1000", by="finance")
        + rule("deny", when="args.amount == 600")
    )
    assert changes(compare(new, "--json")) == [
        (1, "allow", "ask"),
        (2, "ask", "allow"),
        (3, "ask", "deny"),
        (4, "deny", "approval"),
    ]
    assert "deny (rule 3 in new.toml), when args.amount == 600" in compare(new)
    assert "Recorded calls: 6. Decided differently: 4. Cannot tell: 0." in compare(new)
    assert invoke("audit", "--view", "all", "--json", cwd=tmp_path).stdout == trail


def test_keys_and_sums_are_worked_out_from_the_records(record, compare, tmp_path):
    record(*refunds(40, 40, 40, 20), ("refund", {"order": 0, "amount": 1}))
    budget = OLD + rule("budget", argument="amount", limit=100, within="1d")
    assert changes(compare(budget, "--json")) == [(2, "allow", "deny"), (0, "allow", "deny")]
    once = OLD + rule("once", arguments=["order"], within="1d")
    assert changes(compare(once, "--json")) == [(0, "allow", "deny")]
    third = json.loads(invoke("audit", "--json", cwd=tmp_path).stdout)[2]
    assert changes(compare(budget, "--json", since=third["at"]))[0] == (2, "allow", "deny")


def test_grants_and_warnings_of_equal_writes_are_no_difference(record, compare):
    old = OLD + rule("grant", calls=5, within="1h")
    record(*refunds(10), *refunds(10, 100, 200), old=old, answers={"grant": True})
    assert compare(old, "--json") == {"same": 4, "different": [], "cannot_tell": []}
    assert changes(compare(OLD, "--json")) == [(2, "grant", "ask")]


@pytest.mark.parametrize(
    ("new", "why"),
    [
        (rule("deny", "unlock", when="args.pin == '1234'"), "'pin' is masked"),
        (rule("allow", "unlock", when="'staff' in caller.scopes"), "lacks caller.scopes"),
    ],
)
def test_it_says_where_it_cannot_tell(record, compare, new, why):
    long = "refund", {"order": 1, "amount": 2000, "note": "a" * 2000}
    record(("unlock", {"door": "a", "pin": "1234"}), long, principal=Principal("ann"))
    found = compare(new, "--json")
    assert (found["same"], found["different"]) == (0, [])
    unlock, refund = found["cannot_tell"]
    assert why in unlock["why"]
    assert "cut short" in refund["why"]
    known = rule("deny", "unlock", when="args.door == 'a' && caller.subject == 'ann'")
    assert [each["now"] for each in compare(known, "--json")["different"]] == ["deny"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("refund --since 7d", "takes no TOOL"),
        ("--since soon", "must be like"),
        ("--since 7d --store absent.db", "no store"),
    ],
)
def test_a_wrong_use_is_explained(record, tmp_path, arguments, message):
    record()
    result = invoke("explain", *arguments.split(), cwd=tmp_path)
    assert result.exit_code != 0
    assert message in result.stderr
