"""Rules from a file, for tools that are not the operator's own."""

from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from mcptoolforge import ConfigurationError, MCPServer, Principal, RuleRefusedError
from mcptoolforge.rules import Ask, Deny
from mcptoolforge.testing import MCPTestClient


class Line(BaseModel):
    price: Decimal


PIN = SecretStr("hunter2")


@pytest.fixture
def server(paid):
    server = MCPServer("shop")

    @server.write
    def refund(
        amount: Decimal = Decimal(1),
        lines: list[Line] = (),
        note: str | None = None,
        day: date = date(2026, 1, 31),
        pin: SecretStr = PIN,
    ):
        paid.append(amount)

    server.add_write(lambda amount=1: paid.append(amount), "refund_all", confirm=False)
    server.add_read(lambda amount=1: "read", "look")
    return server


@pytest.fixture
def ruled(server, tmp_path):
    def ruled(text, **options):
        (tmp_path / "rules.toml").write_bytes(text if type(text) is bytes else text.encode())
        return MCPTestClient(server, rules=tmp_path / "rules.toml", answers="accept", **options)

    return ruled


def deny(when):
    return f"[[rules]]\nrule = 'deny'\ntools = ['refund']\nreason = 'Stop.'\nwhen = '''{when}'''\n"


@pytest.mark.parametrize(
    ("when", "matching", "other"),
    [
        ("args.amount > 10000", {"amount": "10000.000000000000000000001"}, {"amount": 10000.0}),
        ("args.amount == 20", {"amount": "20.00"}, {"amount": 2}),
        ("args.amount + 0.1 == 0.3", {"amount": 0.2}, {"amount": "0.20000000000000001"}),
        ("args['amount'] in [1.50, -2]", {"amount": 1.5}, {}),
        ("args.lines.exists(l, l.price * 2 >= 5)", {"lines": [{"price": 2.5}]}, {}),
        ("size(args.lines) > 0 && args.lines[0].price < 1", {"lines": [{"price": 0}]}, {}),
        ("args.note != null && args.note.matches('^a+$')", {"note": "aa"}, {}),
        ("args.note == null ? false : double(args.note) > 1", {"note": "1.5"}, {"note": "1"}),
        ("args.day < '2026-01-01' && tool == 'refund'", {"day": "2025-12-31"}, {}),
        ("has(args.absent) || !(args.amount < 2) // too much", {"amount": 2}, {}),
        ("caller.subject == 'ann' && 'x' in caller.scopes && args.amount > 1", {"amount": 2}, {}),
    ],
)
def test_a_condition_sees_validated_arguments_and_exact_numbers(ruled, when, matching, other):
    client = ruled(deny(when), principal=Principal("ann", scopes=["x"]))
    with pytest.raises(RuleRefusedError, match=r"Stop\."):
        client.call_tool("refund", matching)
    client.call_tool("refund", other)


@pytest.mark.parametrize(
    "when", ["args.pin > 5", "args.amount", "args.amount / 0 > 1", "args.lines[3] == 1"]
)
def test_a_condition_that_fails_denies_and_logs_no_argument(ruled, caplog, when):
    with pytest.raises(RuleRefusedError, match="could not be judged"):
        ruled(deny(when)).call_tool("refund")
    assert "rule 1 in rules.toml" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[rule]]", "Did you mean 'rules'"),
        ("[rules]\nrule = 'ask'", r"under \[\[rules\]\]"),
        ("[[rules]\n", "line 1"),
        ("[[rules]]\nrule = 'ask'\n[[rules]]\nrule = 'denny'", "rule 2 .* must be one of"),
        ("[[rules]]\nrule = 'ask'\ntool = ['look']", "rule 1 .* Did you mean 'tools'"),
        ("[[rules]]\nrule = 'ask'\ntools = 'look'", "must be a list"),
        ("[[rules]]\nrule = 'ask'\ntools = ['look', 'pay*']", r"no tool matches 'pay\*'"),
        ("[[rules]]\nrule = 'once'", "needs the key 'within'"),
        ("[[rules]]\nrule = 'once'\nwithin = '1d'\narguments = ['day']", "'refund_all' has no"),
        ("[[rules]]\nrule = 'budget'\nwithin = '1d'\nlimit = true", "0 or more"),
        ("[[rules]]\nrule = 'ask'\nwhen = 'args.day == 1'", "has no argument 'day'"),
        (deny("args.amuont > 1"), "Did you mean 'amount'"),
        (deny("args.amount >"), "does not compile"),
        (deny("args.amount\u00a0> 1"), "It has a no-break space"),
        (deny("args.note == \u201ca\u201d"), "It has a left double quotation mark"),
        (deny("args.amount > 1e99999999999999999999"), "is too large"),
        (f"[[rules]]\nrule = 'once'\nwithin = {10**400}", "must be a length of time"),
        (deny("amount > 1"), "unknown name 'amount'"),
        (deny("args.note.startswith('a')"), "Did you mean 'startsWith'"),
        (deny("caller.name == 'a'"), "unknown name 'name'"),
        ("[[rules]]".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_stops_start_up_and_names_the_file(ruled, text, message):
    with pytest.raises(ConfigurationError, match=message) as refusal, ruled(text):
        pass
    assert "rules.toml" in str(refusal.value)


def test_a_file_as_windows_saves_it_reads_the_same(ruled):
    text = "# Money\n" + deny("args.amount > 5 &&\nargs.amount < 9")
    client = ruled(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    client.call_tool("refund", {"amount": 9})
    with pytest.raises(RuleRefusedError, match="Stop"):
        client.call_tool("refund", {"amount": 6})


def test_a_read_that_ask_matches_is_gated_like_a_write(ruled):
    client = ruled("[[rules]]\nrule = 'ask'\nwhen = 'args.amount > 5'")
    for amount in (5, 6):
        assert client.call_tool("look", {"amount": amount}) == "read"
    assert [each.message for each in client.asked] == ["Run 'look' on shop?\namount: 6"]
    assert client.resend() == "read"
    assert [(each["tool"], each["decision"]) for each in client.audit()] == [("look", "accepted")]


def test_allow_lifts_a_confirmation_and_never_a_rule_in_the_code(server, ruled):
    server.add_write(lambda: 1, "asked", rules=[Ask()])
    server.add_write(lambda: 1, "denied", rules=[Deny("No.")])
    client = ruled("[[rules]]\nrule = 'allow'")
    for name in ("refund", "refund_all", "look", "asked"):
        client.call_tool(name)
    with pytest.raises(RuleRefusedError):
        client.call_tool("denied")
    assert [each["decision"] for each in client.audit()] == [
        "allowed by rule",
        "not asked",
        "accepted",
    ]


def test_a_budget_with_no_tools_is_shared_by_the_writes_alone(ruled):
    client = ruled("[[rules]]\nrule = 'budget'\nargument = 'amount'\nlimit = 2.5\nwithin = '1d'")
    for name in ("refund", "refund_all", "look", "look", "look"):
        client.call_tool(name)
    with pytest.raises(RuleRefusedError, match=r"0\.5 is left"):
        client.call_tool("refund")


@pytest.mark.parametrize("tool_search", [False, True])
def test_rules_hold_through_mounting_and_search(tool_search):
    child = MCPServer("child", rules=[{"rule": "deny", "tools": ["a"]}])
    for name in "abc":
        child.add_read(lambda: "read", name)
    parent = MCPServer("parent", rules=[{"rule": "deny", "tools": ["x_b"]}])
    parent.mount(child, "x")
    with MCPTestClient(parent, tool_search=tool_search) as client:

        def call(name):
            return client.call_tool(*(["call_tool", {"name": name}] if tool_search else [name]))

        assert call("x_c") == "read"
        for name in ("x_a", "x_b"):
            with pytest.raises(RuleRefusedError):
                call(name)
