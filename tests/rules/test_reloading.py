"""A changed rules file takes effect while the server runs, and a bad one does not."""

import json
import os
import sys

import pytest
from support.spec import each_era
from support.stdio import until, wait_until

from mcptoolforge import MCPServer, MCPToolForgeError, RuleRefusedError
from mcptoolforge.gateway import from_mcp
from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

UPSTREAM = """
from mcptoolforge import MCPServer

server = MCPServer("upstream")
server.add_write(lambda amount=1: "done", "pay", confirm=False)
server.run()
"""


def deny(reason, more=""):
    return f"[[rules]]\nrule = 'deny'\nreason = '{reason}'\n{more}\n"


def outcome(client, tool="look"):
    try:
        return client.call_tool(tool)
    except RuleRefusedError as refusal:
        return str(refusal).partition("did not run. ")[2]


def records(client, decision):
    return [each for each in client.audit("others") if each["decision"] == decision]


@pytest.fixture
def rules(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text(deny("Old."))
    return path


@pytest.fixture
def server():
    server = MCPServer("shop")
    server.add_read(lambda amount=1: "read", "look")
    return server


def test_a_file_that_is_saved_in_place_or_by_rename_takes_effect(server, rules):
    with MCPTestClient(server, rules=rules) as client:
        rules.write_text("rules = []")
        wait_until(lambda: outcome(client) == "read")
        rules.with_suffix(".new").write_text(deny("New.", "when = 'args.amount > 0'"))
        rules.with_suffix(".new").replace(rules)
        wait_until(lambda: records(client, "rules changed"))
        assert outcome(client) == "New."
        assert "args.amount > 0" in json.dumps(records(client, "rules changed")[-1])


@pytest.mark.skipif(sys.platform == "win32", reason="Links need a privilege there.")
def test_a_link_that_is_moved_takes_effect(server, tmp_path):
    for version in ("One", "Two"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "rules.toml").write_text(deny(version))
        os.utime(tmp_path / version / "rules.toml", (0, 0))
    (tmp_path / "..data").symlink_to("One")
    (tmp_path / "rules.toml").symlink_to("..data/rules.toml")
    with MCPTestClient(server, rules=tmp_path / "rules.toml") as client:
        (tmp_path / "..new").symlink_to("Two")
        (tmp_path / "..new").replace(tmp_path / "..data")
        wait_until(lambda: outcome(client) == "Two")


def test_a_file_that_cannot_be_used_leaves_its_last_good_rules(server, tmp_path, caplog):
    changes = {
        "cannot be read: Expected": "[[rules]\n",
        "is empty": "",
        "No such file": None,
        "no tool matches 'lok'": deny("New.", "tools = ['lok']"),
        "has no argument 'amuont'": deny("New.", "when = 'args.amuont > 0'"),
        "are for servers behind the gateway": "reads = ['look']",
    }
    files = [tmp_path / f"{number}.toml" for number in range(len(changes))]
    for number, file in enumerate(files):
        server.add_read(lambda: "read", f"tool{number}")
        file.write_text(deny("Old.", f"tools = ['tool{number}']"))
    (tmp_path / "good.toml").touch()
    with MCPTestClient(server, rules=[*files, tmp_path / "good.toml"]) as client:
        for file, text in zip(files, changes.values(), strict=True):
            file.unlink() if text is None else file.write_text(text)
        (tmp_path / "good.toml").write_text(deny("Good.", "tools = ['look']"))
        wait_until(lambda: outcome(client) == "Good.")
        refused = records(client, "rules file refused")
        for number, (problem, record) in enumerate(zip(changes, refused, strict=True)):
            assert outcome(client, f"tool{number}") == "Old."
            assert problem in record["result"]
            assert problem in caplog.text
        for file in files:
            file.write_text("# No rules.")
        wait_until(lambda: outcome(client, "tool0") == "read")


def test_a_file_that_is_still_being_written_is_not_used(server, rules):
    with MCPTestClient(server, rules=rules) as client:
        seen = set()
        with rules.open("w", buffering=1) as file:
            for _ in range(1500):
                file.write("# The rules follow.\n")
                seen.add(outcome(client))
            file.write(deny("New."))
        wait_until(lambda: seen.add(outcome(client)) or "New." in seen)
        assert seen == {"Old.", "New."}


def test_the_sum_of_a_budget_is_kept(server, rules, paid):
    server.add_write(lambda amount=1: paid.append(amount), "pay")
    budget = "[[rules]]\nrule = 'budget'\nwithin = '1d'\nlimit = {}\n"
    rules.write_text(budget.format(5))
    with MCPTestClient(server, rules=rules, answers="accept") as client:
        client.call_tool("pay")
        rules.write_text(budget.format(1) + deny("New.", "tools = ['look']"))
        wait_until(lambda: outcome(client) == "New.")
        assert "0 is left" in outcome(client, "pay")


def test_a_server_that_is_mounted_later_has_its_file_watched(server, rules):
    child = MCPServer("child", rules=rules)
    child.add_read(lambda: "read", "look")
    with MCPTestClient(server) as client:
        server.mount(child, "child")
        assert outcome(client, "child_look") == "Old."
        rules.write_text(deny("New."))
        wait_until(lambda: outcome(client, "child_look") == "New.")


def test_the_rules_of_an_imported_api_change(rules):
    operation = {"operationId": "look", "responses": {"200": {"description": "ok"}}}
    about = {"openapi": "3.1.0", "info": {"title": "api", "version": "1"}}
    api = from_openapi(about | {"paths": {"/": {"get": operation}}}, base_url="http://127.0.0.1:9")
    with MCPTestClient(api, rules=rules) as client:
        rules.write_text(deny("New."))
        wait_until(lambda: outcome(client) == "New.")


def test_the_reads_and_writes_of_a_gateway_change(rules, tmp_path):
    (tmp_path / "upstream.py").write_text(UPSTREAM)
    rules.write_text("reads = ['pay']")
    gateway = from_mcp([sys.executable, str(tmp_path / "upstream.py")], rules=[rules])
    with MCPTestClient(gateway, answers="accept") as client:
        client.call_tool("pay")
        assert not client.asked
        rules.write_text("writes = ['pay']")
        wait_until(lambda: records(client, "rules changed"))
        client.call_tool("pay")
        assert len(client.asked) == 1
        assert "writes" in json.dumps(records(client, "rules changed")[-1])


@each_era
def test_a_yes_to_an_earlier_question_is_judged_by_the_new_rules(server, rules, paid, revision):
    server.add_write(lambda: paid.append(1), "pay")
    rules.write_text("rules = []")

    async def answer(question):
        rules.write_text(deny("New."))
        await until(lambda: client.audit_async("others"))
        return "accept"

    with MCPTestClient(server, rules=rules, answers=answer, revision=revision) as client:
        assert (outcome(client, "pay"), paid) == ("New.", [])


def test_a_change_does_not_reset_a_rate_limit(server, rules):
    server.add_read(lambda: "read", "rare", rate_limit="1/hour")
    rules.write_text("rules = []")
    with MCPTestClient(server, rules=rules) as client:
        client.call_tool("rare")
        rules.write_text(deny("New.", "tools = ['look']"))
        wait_until(lambda: outcome(client) == "New.")
        with pytest.raises(MCPToolForgeError, match="limit"):
            client.call_tool("rare")
