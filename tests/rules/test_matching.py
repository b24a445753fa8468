"""Which rules of a file are about which tools, when there are many of both."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcptoolforge import ConfigurationError, MCPServer, RuleRefusedError
from mcptoolforge._rules.matching import Patterns
from mcptoolforge.testing import MCPTestClient


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text("ab*?[]!", min_size=1, max_size=5)), st.text("ab[]", max_size=5))
def test_the_index_finds_what_trying_each_pattern_finds(patterns, name):
    wanted = {pattern for pattern in patterns if fnmatchcase(name, pattern)}
    assert Patterns(patterns).matching(name) == wanted


def server_with(rules):
    server = MCPServer("shop", rules=rules)
    for number in range(50):
        server.add_read(lambda amount: "read", f"tool_{number}")
    return server


def test_every_rule_of_a_group_judges_and_the_first_in_the_file_is_named():
    rules = [
        {"rule": "deny", "tools": tools, "when": f"args.amount <= {n}", "reason": f"Rule {n}."}
        for n, tools in enumerate([["tool_*"], ["*_7", "tool_7"], ["*_8"]] * 10)
    ]
    with MCPTestClient(server_with(rules)) as client:
        for amount, number in ((0, 0), (1, 1), (2, 3), (28, 28)):
            with pytest.raises(RuleRefusedError, match=rf"Rule {number}\."):
                client.call_tool("tool_7", {"amount": amount})
        assert client.call_tool("tool_7", {"amount": 29}) == "read"


def test_one_mistake_among_many_alike_rules_stops_start_up():
    rules = [{"rule": "deny", "when": f"args.amount == {n}"} for n in range(30)]
    rules[20]["when"] = "args.amuont == 20"
    client = MCPTestClient(server_with(rules))
    with pytest.raises(ConfigurationError, match=r"rule 21 .* no argument 'amuont'"), client:
        pass


def test_a_name_that_two_alike_rules_have_stops_start_up():
    budget = {"rule": "budget", "name": "daily", "tools": ["tool_1"], "within": "1d"}
    client = MCPTestClient(server_with([budget | {"limit": 1}, budget | {"limit": 2}]))
    with pytest.raises(ConfigurationError, match="also has the name 'daily'"), client:
        pass
