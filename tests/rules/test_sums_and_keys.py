"""Which writes count together under `Once` and `Budget`, and what keeps them so."""

import asyncio
import json
import os
import subprocess
import sys
from decimal import Decimal

import pytest
from support.release import COMMITS, release
from support.rounds import begin

from mcptoolforge import ConfigurationError, MCPServer, RuleRefusedError
from mcptoolforge.gateway import from_mcp
from mcptoolforge.rules import Allow, Budget, Grant, Once
from mcptoolforge.testing import MCPTestClient


def pay(order: int | str = 0, amount: Decimal = Decimal(1), currency: str = "EUR") -> str:
    return "paid"


def client_of(rules_by_tool, **settings):
    server = MCPServer("shop")
    for name, rules in rules_by_tool.items():
        server.add_write(pay, name, rules=rules, confirm=False)
    return MCPTestClient(server, **settings)


def refusal(client, tool="refund", **arguments):
    try:
        client.call_tool(tool, arguments)
    except RuleRefusedError as error:
        return str(error)
    return None


async def test_one_budget_on_two_tools_is_one_sum(store):
    shared = Budget("amount", 100, "1d")
    tools = {"refund": [shared], "credit": [shared], "other": [Budget("amount", 100, "1d")]}
    replicas = [client_of(tools, store=store) for _ in range(2)]
    calls = [
        begin(replicas[n % 2], "refund" if n % 4 < 2 else "credit", order=n, amount=15)
        for n in range(16)
    ]
    assert [each.text for each in await asyncio.gather(*calls)].count("paid") == 6
    assert (await begin(replicas[0], "other", amount=100)).text == "paid"


def test_a_budget_in_the_code_keeps_its_sum_when_it_gets_another_tool(store):
    budget = Budget("amount", 100, "1d")
    assert refusal(client_of({"refund": [budget]}, store=store), amount=70) is None
    client = client_of({"refund": [budget], "credit": [budget]}, store=store)
    assert "30 is left. More comes free at" in refusal(client, "credit", amount=31)
    client.advance("25h")
    assert refusal(client, "credit", amount=100) is None


@pytest.mark.parametrize("is_in_file", [False, True])
def test_a_name_keeps_sums_and_keys(tmp_path, is_in_file):
    def server(tools, name):
        store = str(tmp_path / "store.db")
        if not is_in_file:
            rules = [Budget("amount", 100, "1d", name=name), Once("order", within="1d", name=name)]
            return client_of(dict.fromkeys(tools, rules), store=store)
        both = {"tools": tools, "within": "1d"} | ({"name": name} if name else {})
        budget = {"rule": "budget", "argument": "amount", "limit": 100}
        once = {"rule": "once", "arguments": ["order"]}
        return client_of(dict.fromkeys(tools, ()), store=store, rules=[budget | both, once | both])

    assert refusal(server(["refund"], None), order=1, amount=10) is None
    named = server(["refund"], "refunds")
    assert "already made" in refusal(named, order=1, amount=5)
    assert "90 is left" in refusal(named, order=2, amount=91)
    assert refusal(named, order=2, amount=60) is None
    renamed = server(["pay_back", "credit"], "refunds")
    assert "already made" in refusal(renamed, "pay_back", order=2)
    assert "needs 41" in refusal(renamed, "credit", order=3, amount=41)


def test_a_named_budget_beside_an_equal_unnamed_one_counts_a_write_once():
    rules = [Budget("amount", 100, "1d", name="refunds"), Budget("amount", 500, "1d")]
    client = client_of({"refund": rules})
    assert [refusal(client, order=n, amount=50) for n in range(2)] == [None, None]
    assert "0 is left" in refusal(client, order=3)


def test_a_budget_for_each_value_of_an_argument():
    client = client_of({"refund": [Budget("amount", 100, "1d", per="order")]})
    assert refusal(client, order=13, amount=60) is None
    assert "for each 'order'" in refusal(client.as_caller("bo"), order="13", amount=60)
    assert refusal(client, order=14, amount=60) is None
    client = client_of({"refund": [Budget("amount", 100, "1d", per=["caller", "currency"])]})
    assert [refusal(each, amount=60) for each in (client, client.as_caller("bo"))] == [None, None]
    assert "for each caller and 'currency'" in refusal(client, amount=61)


@pytest.mark.parametrize("is_in_file", [False, True])
def test_a_budget_counts_only_the_calls_that_its_condition_matches(store, is_in_file):
    limits = {"EUR": 100, "JPY": 10_000}
    if is_in_file:
        budget = {"rule": "budget", "argument": "amount", "within": "1d"}
        rules = [budget | {"limit": limits[c], "when": f"args.currency == '{c}'"} for c in limits]
        client = client_of({"refund": []}, rules=rules, store=store)
    else:
        rules = [
            Budget("amount", limits[c], "1d", when=lambda currency, c=c: currency == c)
            for c in limits
        ]
        client = client_of({"refund": rules}, store=store)
    for currency, amount in (("JPY", 9000), ("EUR", 90), ("USD", 10**6)):
        assert refusal(client, amount=amount, currency=currency) is None
    assert "10 is left" in refusal(client, amount=11)
    assert "1000 is left" in refusal(client, amount=1001, currency="JPY")


def test_a_budget_counts_the_size_of_a_negative_amount(shop, paid):
    client = shop(Allow(lambda amount: amount <= 50), Budget("amount", 5000, "1d"))
    assert "needs 1000000" in refusal(client, amount=-1_000_000)
    assert paid == []


@pytest.mark.parametrize("names", [(), ("order", "path", "url")])
def test_two_spellings_of_a_value_are_one_key(names):
    def save(order: int | str, path: str, url: str): ...

    server = MCPServer()
    server.add_write(save, rules=[Once(*names, within="1d")], confirm=False)
    client = MCPTestClient(server)
    first = {"order": 1001, "path": "/data/a", "url": "https://docs.example/"}
    assert refusal(client, "save", **first) is None
    for other in ({"order": "1001"}, {"path": "/data/b/../a"}, {"url": "https://DOCS.example:443"}):
        assert "already made" in refusal(client, "save", **first | other)
    assert refusal(client, "save", **first | {"order": "01001"}) is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Budget("amount", 1, "1d", per="curency")], "Did you mean 'currency'"),
        (lambda: [Budget("amount", 1, "1d", per=[])], "per must be"),
        (lambda: [Once(within="1d", name=" ")], "name must be text"),
        (lambda: [Budget(None, n, "1d", name="a") for n in (1, 2)], "also has the name 'a'"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(ConfigurationError, match=message):
        refusal(client_of({"refund": make()}))


UPSTREAM = """
from mcptoolforge import MCPServer
server = MCPServer("bank")
properties = {
    "order": {"type": ["integer", "string"]},
    "amount": {"type": "number"},
    "is_urgent": {"type": "boolean", "default": False},
}
schema = {"type": "object", "properties": properties}
server.add_write(lambda **_: "paid", "pay", input_schema=schema, confirm=False)
server.run()
"""


def gateway_of(tmp_path, *rules):
    (tmp_path / "bank.py").write_text(UPSTREAM)
    server = from_mcp([sys.executable, str(tmp_path / "bank.py")])
    return MCPTestClient(server, answers="accept", rules=rules, store=str(tmp_path / "store.db"))


def test_an_undeclared_argument_is_never_allowed_and_makes_no_key(tmp_path):
    rules = {"rule": "allow", "when": "args.amount <= 50"}, {"rule": "once", "within": "1d"}
    with gateway_of(tmp_path, *rules) as client:
        client.call_tool("pay", {"order": 1, "amount": 5})
        assert "already made" in refusal(client, "pay", order=1, amount=5, note="again")
        assert client.asked == []
        client.call_tool("pay", {"order": 2, "amount": 5, "Amount": 5000})
        assert client.asked[0].message.startswith("The tool does not declare the argument 'Amount'")


def test_no_grant_covers_a_call_that_must_be_asked_about():
    server = MCPServer()
    server.add_write(lambda command: "ran", "run", rules=[Grant(5, "1h")])
    client = MCPTestClient(
        server, answers=lambda question: dict.fromkeys(question.schema["properties"], True)
    )
    for command in ("ls", "pwd", "ls > a", "cp a .mcp.json"):
        client.call_tool("run", {"command": command})
    _, redirected, controlling = (question.message for question in client.asked)
    assert redirected.startswith("The argument 'command' has a redirection.")
    assert controlling.startswith("This call may change a host's list of servers")
    assert "grant" not in client.asked[1].schema["properties"]


PROGRAM = """
import json, sys
from mcptoolforge import MCPServer, RuleRefusedError
from mcptoolforge.gateway import from_mcp
from mcptoolforge.rules import Budget, Once
from mcptoolforge.testing import MCPTestClient

def pay(order: int | str, amount: int, path: str = "/data/./a"):
    return "paid"

server, shared = MCPServer("shop"), Budget("amount", 100, "1d")
server.add_write(pay, "refund", rules=[shared, Once("order", "path", within="1d")])
server.add_write(pay, "credit", rules=[shared, Once(within="1d")])
server.mount(from_mcp([sys.executable, "bank.py"]), "bank")
in_file = {"tools": ["bank_*"], "within": "1d"}
budget = {"rule": "budget", "argument": "amount", "limit": 50, "per": "server"}
rules = [in_file | budget, in_file | {"rule": "once"}]
with MCPTestClient(server, answers="accept", store="store.db", rules=rules) as client:
    for tool, order, amount in json.loads(sys.argv[1]):
        try:
            client.call_tool(tool, {"order": order, "amount": amount})
            print("paid")
        except RuleRefusedError as error:
            print(error)
"""


def test_what_the_second_release_reserved_still_counts(tmp_path):
    def run(calls, environment):
        command = [sys.executable, "shop.py", json.dumps(calls)]
        output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment)
        return output.decode().splitlines()

    (tmp_path / "bank.py").write_text(UPSTREAM)
    (tmp_path / "shop.py").write_text(PROGRAM)
    made = [("refund", "1", 30), ("credit", "2", 40), ("bank_pay", "3", 20)]
    assert run(made, release(COMMITS[2])) == ["paid"] * 3
    later = [("refund", 1, 5), ("refund", 4, 31), ("bank_pay", 5, 31), ("credit", 6, 30)]
    *repeats, as_number, shared, in_file, fitting = run(made + later, {})
    assert ["already made" in each for each in (*repeats, as_number)] == [True] * 4
    assert ("30 is left" in shared, "30 is left" in in_file, fitting) == (True, True, "paid")


OVERLAPPING = """
import sys
from mcptoolforge import MCPServer, RuleRefusedError
from mcptoolforge.testing import MCPTestClient

def pay(amount: int): ...

server = MCPServer("shop")
server.add_write(pay, "refund")
server.add_write(pay, "credit")
budget = {"rule": "budget", "argument": "amount", "within": "1d", "limit": 100}
rules = [budget | {"tools": tools} for tools in (["c*", "credit", "refund"], ["c*"], ["credit"])]
with MCPTestClient(server, answers="accept", store="store.db", rules=rules) as client:
    for tool, amount in zip(sys.argv[1::2], sys.argv[2::2]):
        try:
            client.call_tool(tool, {"amount": int(amount)})
            print("paid")
        except RuleRefusedError as error:
            print(error)
"""


def test_overlapping_budgets_of_the_second_release_count_a_write_once(tmp_path):
    def run(calls, environment):
        command = [sys.executable, "-c", OVERLAPPING, *calls.split()]
        output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment)
        return output.decode().splitlines()

    assert run("credit 20 refund 10", release(COMMITS[2])) == ["paid"] * 2
    too_much, fitting, past_the_rest = run("refund 71 credit 30 refund 41", {})
    assert ("70 is left" in too_much, fitting, "40 is left" in past_the_rest) == (
        True,
        "paid",
        True,
    )


def file_budget(*tools, limit=100, **more):
    terms = {"rule": "budget", "argument": "amount", "within": "1d"}
    return terms | {"tools": list(tools), "limit": limit, **more}


def test_a_tool_that_is_added_to_the_budget_of_a_file_keeps_its_sum(tmp_path):
    tools, store = dict.fromkeys(["refund", "credit", "wire"], ()), str(tmp_path / "store.db")
    for count, left in [(1, 70), (2, 40), (3, 10)]:
        client = client_of(tools, store=store, rules=[file_budget(*list(tools)[:count])])
        assert refusal(client, list(tools)[count - 1], amount=30) is None
        assert f"{left} is left" in refusal(client, amount=71)


@pytest.mark.parametrize("name", [{}, {"name": "all"}])
def test_budgets_of_a_file_that_overlap_count_a_write_once(name):
    rules = [file_budget("c*", "credit", "refund", **name), file_budget("credit", limit=50)]
    client = client_of({"refund": [], "credit": []}, rules=rules)
    assert [refusal(client, tool, amount=30) for tool in ("refund", "credit")] == [None, None]
    assert "40 is left" in refusal(client, amount=41)
    assert "20 is left" in refusal(client, "credit", amount=21)


def test_a_write_that_two_budgets_put_under_different_patterns_counts_once(store):
    rules = [file_budget("c*", "credit", "refund"), file_budget("c*"), file_budget("credit")]
    client = client_of({"refund": [], "credit": []}, rules=rules, store=store)
    assert [refusal(client, tool, amount=30) for tool in ("refund", "credit")] == [None, None]
    assert "40 is left" in refusal(client, amount=41)
