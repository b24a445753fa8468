"""Conditions in a rules file mean what CEL says, and their cost is bounded."""

import contextlib
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcptoolforge import ConfigurationError, MCPServer, RuleRefusedError
from mcptoolforge._rules.cel import CELCondition
from mcptoolforge._rules.cel.evaluation import Evaluation
from mcptoolforge._rules.cel.functions import STANDARD_FUNCTIONS
from mcptoolforge._rules.conditions import ConditionFailedError
from mcptoolforge.testing import MCPTestClient


def client_denying(when):
    server = MCPServer("shop", rules=[{"rule": "deny", "when": when, "reason": "It matched."}])

    @server.read
    def look(x: Any = None) -> str:
        return "It did not match."

    return MCPTestClient(server)


def outcome(when, x):
    with client_denying(when) as client:
        try:
            return client.call_tool("look", {"x": x})
        except RuleRefusedError as refusal:
            return str(refusal).removeprefix("Tool 'look' did not run. ")


@pytest.mark.parametrize(
    ("when", "matching", "other"),
    [
        ("type(args.x) == double", 1.5, "1.5"),
        ("type(args.x) == double", 2, True),
        ("type(args.x) == int", 2.0, 2.5),
        ("type(args.x) in [list, map]", {}, None),
        ("args.x != null", ["a"], None),
        ("args.x != null", {"a": 1}, None),
        ("args.x == 1", 1.0, True),
        ("args.x == 'a'", "a", ["a"]),
        ("args.x in {1: 'a'}", 1, True),
        ("args.x == {'a': [1, 2.50]}", {"a": [1.0, 2.5]}, {"a": [1, 2]}),
        ("args.x.exists(p, p.amount > 100)", [{}, {"amount": 101}], [{"amount": 1}]),
        ("args.x.map(n, n > 1, n * 2) == [4]", [1, 2], [2, 3]),
        ("args.x -1 == 7 / 2", 4.5, 4),
        ("string(args.x) == '20'", 20.0, 20.5),
        ("timestamp(args.x) < timestamp('2026-01-01T01:00:00+02:00')", "2025-12-31", "2026-01-01"),
        (r"args.x.matches(r'(?i)^é\d$')", "É1", "É12"),
        ("args.x.matches('^(a+)+$')", "a" * 5000, "a" * 5000 + "b"),
        (" || ".join(f"args.x == {n}" for n in range(2000)), 1999, -1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_condition_means_what_cel_defines(when, matching, other):
    assert (outcome(when, matching), outcome(when, other)) == ("It matched.", "It did not match.")


def test_items_that_lack_a_field_fail_once(caplog):
    assert "could not be judged" in outcome("args.x.exists(p, p.amount > 100)", [{}] * 5000)
    assert "guard that with has()" in caplog.text


@pytest.mark.parametrize(
    ("when", "x"),
    [
        ("args.x.exists(p, p.amount > 100)", [{"amount": 1}] * 30_000),
        (f"{[f'word {n}' for n in range(200)]}.exists(w, args.x.contains(w))", "a" * 1_000_000),
        ("args.x.matches('BEGIN [A-Z ]*PRIVATE KEY')", "a" * 1_000_000),
        ("size(args.x) > 260000", [1] * 260_000),
    ],
    ids=["items", "words", "pattern", "size"],
)
def test_large_arguments_are_judged(when, x):
    assert outcome(when, x) == "It did not match."


@pytest.mark.parametrize(
    ("when", "x"),
    [
        ("args.x.all(a, args.x.all(b, a + b >= 0)) || true", list(range(5000))),
        ("args.x.exists(a, -1 in args.x)", list(range(5000))),
        ("args.x.all(a, args.x == args.x)", list(range(5000))),
        (
            "args.x.list.exists(a, args.x.text.contains('b'))",
            {"list": [1] * 999, "text": "a" * 10**6},
        ),
        ("args.x.matches('(a|b)*a[ab]{500}c')", "ab" * 100_000),
        ("args.x.exists(p, 'a'.matches(p))", [f"(\\pL{{1000}}){n}" for n in range(1000)]),
        ("size([args.x]" + ".map(a, a + a)" * 60 + ") > 0", "a"),
    ],
    ids=["loops", "in", "equal", "contains", "pattern", "patterns", "doubling"],
)
def test_a_call_that_costs_too_much_is_denied(when, x, caplog):
    assert outcome(when, x).startswith("Its arguments are too large")
    assert "more than 250,000 steps" in caplog.text


@pytest.mark.parametrize("when", ["double(args.x) > 1", "timestamp(args.x) == 1", "{}[args.x]"])
def test_a_failure_quotes_no_argument(when, caplog):
    assert "could not be judged" in outcome(when, "hunter2")
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("args.x.matches('(')", "bad regular expression"),
        (r"args.x == 'C:\dir'", r"unknown escape \\d"),
        ("args.x.startsWith()", "wrong number of arguments"),
        ("has(args['x'])", "takes one field"),
        ("args.x.all(true)", "takes a name and an expression"),
        ("args.x.all(a, true) && a", "unknown name 'a'"),
        ("!" * 5000 + "true", "nested more than 100"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_in_a_condition_stops_start_up(when, message):
    with pytest.raises(ConfigurationError, match=message), client_denying(when):
        pass


OPERANDS = r"""
    args.x args.y args.z tool null true 0 -1.5 1e999999 1e-999999 0xFFu '' 'é' '1h'
    '..' '+99:99' b'\xff' [] [1,'a'] {} {1:[true]} int timestamp(0) timestamp('0001-01-01')
    duration('-1s') '1e9999999'
"""
FORMS = [
    *(f"({{}} {each} {{}})" for each in "+-*/%<"),
    *("({} == {})", "({} in {})", "({} || {})", "{}[{}]", "{{{}: {}}}", "(-{})", "({}).a"),
    *("({}).matches({})", "({}).map(a, {})", "({}).all(a, {})"),
    *(
        f"{name}({each})"
        for name in STANDARD_FUNCTIONS
        if name.isalpha()
        for each in ("{}", "{}, {}")
    ),
]
EXPRESSIONS = st.recursive(
    st.sampled_from(OPERANDS.split()),
    lambda parts: st.builds(str.format, st.sampled_from(FORMS), parts, parts),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(EXPRESSIONS)
def test_any_expression_has_a_value_or_fails_with_a_message_that_is_safe_to_log(text):
    variables = {"args": {"x": "\ud800", "y": [float("nan"), 10**500], "z": {2: b"a"}}, "tool": "t"}
    with contextlib.suppress(ConfigurationError, ConditionFailedError):
        Evaluation(STANDARD_FUNCTIONS).result(CELCondition(text).tree, variables)
