"""`check`, on real servers that stand just inside and just outside each limit."""

import datetime
import enum
import json
from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import AwareDatetime, BaseModel
from support.project_cli import invoke, write

from mcptoolforge import MCPServer
from mcptoolforge._cli.check import findings
from mcptoolforge._cli.target import ChosenServer

SERVER = '''
from mcptoolforge import MCPServer

server = MCPServer("shop")


@server.read
def stock() -> int:
    """Count the stock."""
    print("a stray print")
    return 1
'''


@pytest.fixture
def check(tmp_path, monkeypatch):
    def run(server, *flags):
        monkeypatch.setattr(ChosenServer, "load", lambda self: server)
        return invoke("check", "--no-launch", *flags, cwd=tmp_path)

    return run


def serving(name="t", *, server="s", count=1, description="Do it.", schema=None, **options):
    made = MCPServer(server, **options)
    for number in range(count):
        made.add_read(
            lambda **arguments: "",
            name + str(number or ""),
            description=description,
            input_schema={"type": "object", **(schema or {})},
        )
    return made


def taking(node, name="x"):
    return serving(schema={"properties": {name: {"description": "It.", **node}}})


def report(done):
    return json.loads(done.stdout)


def verdicts(done):
    return {(one["host"], one["severity"]) for one in report(done)["findings"]}


@pytest.mark.parametrize(
    ("host", "severity", "most", "make"),
    [
        ("claude-desktop", "error", 64, lambda n: serving("t" * n)),
        ("claude-code", "error", 64, lambda n: serving("t" * (n - len("mcp__s__")))),
        ("cursor", "error", 59, lambda n: serving("t" * (n - len("s")))),
        ("gemini-cli", "warning", 63, lambda n: serving("t" * (n - len("mcp_s_")))),
        ("openai-agents", "warning", 64, lambda n: serving("t" * (n - len("mcp_s__")))),
        ("claude-code", "error", 64, lambda n: taking({}, "p" * n)),
        ("claude-code", "warning", 2048, lambda n: serving(description="é" + "d" * (n - 2))),
        ("claude-code", "warning", 2048, lambda n: serving(instructions="d" * n)),
        ("vscode", "warning", 1024, lambda n: taking({"description": "d" * n})),
        ("codex", "warning", 5000, lambda n: taking({"description": "d" * (n - 55)})),
        ("cursor", "warning", 40, lambda n: serving(count=n)),
        ("vscode", "error", 128, lambda n: serving(count=n)),
    ],
)
def test_a_limit_is_found_one_past_it_and_named(check, host, severity, most, make):
    assert report(check(make(most), "--host", host, "--json"))["findings"] == []
    [found] = report(check(make(most + 1), "--host", host, "--json"))["findings"]
    assert (found["host"], found["severity"]) == (host, severity)
    assert f"{most:,}" in found["problem"]
    assert found["fix"]


@pytest.mark.parametrize(
    ("server", "errors", "warnings"),
    [
        (serving(server="my shop"), {"claude-code", "codex"}, set()),
        (serving(server="my_shop"), set(), {"gemini-cli"}),
        (taking({}, "ids[]"), {"claude-code"}, set()),
        (taking({"items": {"properties": {"a b": {}}}}), {"claude-code"}, set()),
        (serving(schema={"anyOf": [{"required": ["a"]}]}), {"claude-code"}, {"vscode"}),
        (taking({"type": ["string", "integer"]}), {"cursor", "gemini-cli"}, set()),
        (taking({"anyOf": [{"type": "string"}, {"type": "null"}]}), {"cursor"}, set()),
        (taking({"anyOf": [{"type": "array"}]}), {"vscode", "gemini-cli"}, set()),
        (taking({"$ref": "#"}), set(), {"claude-desktop"}),
        (taking({"additionalItems": 3}), {"vscode"}, set()),
        (taking({"enum": ["a", "b", "a"]}), {"vscode"}, set()),
        (taking({"items": {"enum": [1, 1.0]}}), {"vscode"}, set()),
        (taking({"enum": [1, True, "1", 0, False]}), set(), set()),
        (taking({"pattern": "^(?!admin)[a-z]+$"}), {"openai-agents"}, set()),
        (taking({"pattern": r"\\(?<=a)"}), {"openai-agents"}, set()),
        (taking({"patternProperties": {"(?=a)": {}}}), {"openai-agents"}, set()),
        (taking({"pattern": r"^(?:a|\(?=)[\](?!](?<name>b)$"}), set(), set()),
        (taking({"default": {"type": "array"}}, "type"), set(), set()),
        (serving(description=None), set(), {"all"}),
    ],
)
def test_a_name_or_a_shape_is_found_for_the_hosts_that_mind(check, server, errors, warnings):
    done = check(server, "--json")
    assert verdicts(done) == {(h, "error") for h in errors} | {(h, "warning") for h in warnings}
    assert (done.exit_code, report(done)["ok"]) == (int(bool(errors)), not errors)
    assert check(server, "--strict").exit_code == int(bool(errors or warnings))
    assert check(server, "--host", "cline").exit_code == 0


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel):
    colour: Colour
    price: Decimal
    note: str | None = None


def test_everyday_annotations_pass_strictly(check):
    def order(
        lines: list[Line],
        anything: list,
        pair: tuple[int, str],
        extra: dict[str, Any],
        key: int | str,
        when: datetime.datetime | None = None,
        speed: Literal["slow", "fast"] | None = None,
    ) -> AwareDatetime:
        """Place an order."""

    server = MCPServer("shop")
    server.add_write(order)
    done = check(server, "--strict", "--json")
    assert (done.exit_code, verdicts(done)) == (0, {("all", "note"), ("claude-desktop", "note")})


def test_resources_and_prompts_need_descriptions_too(check):
    server = MCPServer("shop")
    server.add_resource("shop://hours", lambda: "", name="hours")
    server.add_resource("shop://items/{sku}", lambda sku: "", name="item")
    server.add_prompt(lambda: "", "greet")
    subjects = [one["subject"] for one in report(check(server, "--json"))["findings"]]
    assert subjects == ["resource hours", "template item", "prompt greet"]


def test_the_text_names_the_place_the_host_the_limit_and_the_fix(check):
    server = taking({"type": "array", "items": {"properties": {"tags": {"type": "array"}}}})
    lines = check(server, "--host", "vscode").stdout.splitlines()
    assert lines[:3] == [
        "error [vscode] tool t, x[].tags",
        "  It is an array without items, so vscode refuses the tool.",
        '  Fix: Add "items": {"type": ...} to it.',
    ]
    assert lines[-1].startswith("Errors: 1, warnings: 0, notes: 0, by the hosts' limits of 20")


def test_the_name_it_is_installed_under_counts(check):
    assert verdicts(check(serving(server="my shop"), "--name", "shop", "--json")) == set()


def test_tokens_grow_with_the_definition_and_the_dearest_is_first(check):
    server = serving("short", description="d" * 100)
    server.mount(serving("wordy", description="d" * 500))
    costs = report(check(server, "--json"))["tokens"]
    assert list(costs) == ["wordy", "short"]
    assert 90 < costs["wordy"] - costs["short"] < 110
    assert f"{sum(costs.values())}  in all" in check(server).stdout


def test_with_tool_search_hosts_see_only_its_three_tools(check):
    done = check(serving(count=130, tool_search=True), "--strict", "--json")
    assert report(done)["tokens"].keys() == {"search_tools", "call_read_tool", "call_tool"}
    assert done.exit_code == 0
    assert "call_read_tool has" in check(serving(server="s" * 50, tool_search=True)).stdout


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (1, []),
        (5, ["warning codex"]),
        (30, ["warning codex", "warning openai-agents"]),
        (30.1, ["error codex", "warning codex", "warning openai-agents"]),
    ],
)
def test_a_slow_start_is_found(seconds, expected):
    found = findings({"name": "s", "tools": []}, [], None, seconds)
    assert [f"{one.severity} {one.host}" for one in found] == expected


def test_a_tool_name_is_judged_by_the_host_whatever_registration_allows():
    tools = [{"name": "a.b", "inputSchema": {}}]
    [found] = findings({"name": "s", "tools": []}, tools)
    assert found.problem == "Its name may not hold '.', so claude-desktop withholds all the tools."


def test_the_server_is_started_and_timed(tmp_path):
    slow = SERVER + "import time\nserver.on_startup(lambda: time.sleep(0.5))"
    write(tmp_path, {"server.py": slow, "click.py": "raise SystemExit('a stray module')"})
    found = report(invoke("check", "--host", "cursor", "--json", cwd=tmp_path))
    assert (found["ok"], found["startupSeconds"] >= 0.5) == (True, True)


def test_a_server_that_does_not_start_is_an_error(tmp_path):
    write(tmp_path, {"server.py": SERVER + "server.on_startup(lambda: 1 / 0)"})
    done = invoke("check", cwd=tmp_path)
    assert (done.exit_code, "ZeroDivisionError" in done.stdout) == (1, True)
    assert invoke("check", "--no-launch", "--strict", cwd=tmp_path).exit_code == 0


ADDED_AT_STARTUP = """
@server.on_startup
def add_more():
    print("a stray print")
    server.add_read(lambda: 1, "t" * 60)
    server.add_prompt(lambda: "", "late")
"""


@pytest.mark.parametrize("flags", [[], ["--tool-search"], ["--tools", "t" * 60]])
def test_what_a_hook_adds_is_checked(tmp_path, flags):
    write(tmp_path, {"server.py": SERVER + ADDED_AT_STARTUP})
    done = invoke("check", "--strict", "--host", "cursor", "--json", *flags, cwd=tmp_path)
    found = {(one["severity"], one["subject"]) for one in report(done)["findings"]}
    assert {("warning", "tool " + "t" * 60), ("warning", "prompt late")} <= found
    assert (("error", "tool " + "t" * 60) in found) == ("--tool-search" not in flags)
    assert done.exit_code == 1


def test_without_a_launch_it_says_that_hooks_did_not_run(tmp_path):
    write(tmp_path, {"server.py": SERVER + ADDED_AT_STARTUP})
    [found] = report(invoke("check", "--no-launch", "--json", cwd=tmp_path))["findings"]
    assert (found["severity"], "hooks did not run" in found["problem"]) == ("note", True)
