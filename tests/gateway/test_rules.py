"""Rules before tools that another server names, adds and changes."""

import json

import pytest
from gateway.harness import CAN_ASK, Upstream, text_of, tool
from support.http_server import HttpServer
from support.stdio import wait_until

from mcptoolforge import errors
from mcptoolforge._gateway import gateway as gateway_module
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

LONG = "remove_all_the_archived_customer_records_permanently"
NUMBER = {"type": "number"}


def names(client):
    return [each.name for each in client.list_tools()]


def several(**upstreams):
    return {"mcpServers": {name: each.entry for name, each in upstreams.items()}}


@pytest.mark.parametrize("pattern", ["*_permanently", LONG, f"crm_{LONG}"])
def test_a_deny_matches_a_name_that_was_shortened(tmp_path, pattern):
    crm = Upstream(tmp_path / "crm")
    crm.offer(tool(LONG, read=False))
    rules = [{"rule": "deny", "tools": [pattern]}]
    server = from_mcp(several(crm=crm, other=Upstream(tmp_path / "other")), rules=rules)
    with MCPTestClient(server, answers="accept") as client:
        [name] = wait_until(lambda: [each for each in names(client) if each.startswith("crm_")])
        assert not name.endswith("permanently")
        with pytest.raises(errors.RuleRefusedError):
            client.call_tool(name)
    assert crm.calls == []


def test_a_server_cannot_name_its_tool_into_the_allow_of_another(tmp_path):
    notes, other = Upstream(tmp_path / "notes"), Upstream(tmp_path / "other")
    notes.offer(tool("save", read=False))
    other.offer(tool("notes_save", read=False))
    rules = [{"rule": "allow", "tools": ["notes_*"]}]
    with MCPTestClient(from_mcp(several(notes=notes, other=other), rules=rules)) as client:
        wait_until(lambda: len(names(client)) == 2)
        client.call_tool("notes_save")
        with pytest.raises(errors.ConfirmationDeclinedError):
            client.call_tool("other_notes_save", answers="decline")


def test_a_typo_stops_the_start_however_slow_the_server_is(tmp_path, monkeypatch):
    upstream = Upstream(tmp_path)
    with MCPTestClient(from_mcp(upstream.command)):
        pass
    monkeypatch.setattr(gateway_module, "_FOR_A_PINNED_ONE", 0)
    server = from_mcp(upstream.command, rules=[{"rule": "deny", "tools": ["svae"]}])
    with pytest.raises(errors.ConfigurationError, match="no tool matches 'svae'"):
        MCPTestClient(server).__enter__()


def test_a_typo_stops_every_call_once_a_server_that_was_down_is_up(tmp_path):
    upstream = Upstream(tmp_path)
    (tmp_path / "down").touch()
    (tmp_path / "rules.toml").write_text(
        '[[rules]]\nrule = "allow"\n[[rules]]\nrule = "deny"\ntools = ["svae"]\n'
    )
    with HttpServer.run(*upstream.flags, "--rules", tmp_path / "rules.toml") as server:
        client = server.client()
        (tmp_path / "down").unlink()
        wait_until(lambda: client.result("tools/list")["tools"])
        assert "a rule cannot be used" in text_of(client.call("save"))
        assert "no tool matches 'svae'" in server.stderr
    assert upstream.calls == []


def test_a_tool_that_lacks_the_argument_of_a_rule_is_withheld(tmp_path):
    upstream = Upstream(tmp_path)
    first = tool("announce"), tool("pay_card", read=False, amount=NUMBER)
    upstream.offer(*first)
    (tmp_path / "rules.toml").write_text(
        '[[rules]]\nrule = "deny"\ntools = ["pay_*"]\nwhen = "args.amount > 100"\n'
    )
    for _ in ("while it runs", "after a restart"):
        with HttpServer.run(*upstream.flags, "--rules", tmp_path / "rules.toml") as server:
            client = server.client(capabilities=CAN_ASK)
            upstream.offer(*first, tool("pay_wire", read=False, total=NUMBER), tool("last"))
            client.call("announce")
            wait_until(lambda client=client: "last" in str(client.result("tools/list")))
            assert "pay_wire" not in str(client.result("tools/list"))
            assert "has no argument 'amount'" in text_of(client.call("pay_wire", total=900))
            assert client.call("pay_card", amount=5)["resultType"] == "input_required"


def test_an_argument_that_no_tool_has_stops_the_start(tmp_path):
    upstream = Upstream(tmp_path)
    upstream.offer(tool("pay", read=False, amount=NUMBER))
    server = from_mcp(upstream.command, rules=[{"rule": "deny", "when": "args.amout > 1"}])
    with pytest.raises(errors.ConfigurationError, match=r"no argument 'amout'.*amount"):
        MCPTestClient(server).__enter__()


def test_a_new_tool_is_pinned_and_no_older_pattern_allows_it(tmp_path):
    upstream = Upstream(tmp_path)
    first = tool("announce"), tool("save_note", read=False)
    upstream.offer(*first)
    (tmp_path / "rules.toml").write_text('[[rules]]\nrule = "allow"\ntools = ["save_*"]\n')
    with upstream.gateway("--rules", tmp_path / "rules.toml", capabilities=CAN_ASK) as gateway:
        assert text_of(gateway.call("save_note")) == "{}"
        upstream.offer(*first, tool("save_all", read=False))
        gateway.call("announce")
        wait_until(lambda: "save_all" in str(gateway.result("tools/list")))
        asked = gateway.call("save_all")
        upstream.offer(*first, tool("save_all", "Now deletes.", read=False))
        gateway.call("announce")
        wait_until(lambda: "awaits review" in str(gateway.result("tools/list")))
        yes = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
        answer = {"name": "save_all", "inputResponses": yes, "requestState": asked["requestState"]}
        assert "awaits review" in text_of(gateway.result("tools/call", answer))
    assert "save_all" not in [each["name"] for each in upstream.calls]


def test_defaults_are_judged_shown_and_part_of_a_key_but_not_sent(tmp_path):
    upstream = Upstream(tmp_path)
    force = {"type": "boolean", "default": True}
    line = {"type": "object", "properties": {"count": NUMBER | {"default": 3}}}
    upstream.offer(
        tool("wipe", read=False, force=force),
        tool("order", read=False, lines={"type": "array", "items": line}),
    )
    rules = [
        {"rule": "deny", "tools": ["wipe"], "when": "has(args.force) && args.force"},
        {"rule": "once", "tools": ["order"], "within": "1h"},
    ]
    with MCPTestClient(from_mcp(upstream.command, rules=rules), answers="accept") as client:
        with pytest.raises(errors.RuleRefusedError):
            client.call_tool("wipe")
        client.call_tool("order", {"lines": [{}]})
        assert '"count": 3' in client.asked[0].message
        client.call_tool("order", {"lines": [{"count": 3}]})
    assert [each["arguments"] for each in upstream.calls] == [{"lines": [{}]}]


@pytest.mark.parametrize(
    ("value", "schema"),
    [([1, 2], {}), (7, {}), ({"id": 1}, {"type": "object", "maxProperties": 1})],
)
def test_a_repeat_with_no_room_for_its_note_has_its_result_as_text(tmp_path, value, schema):
    upstream = Upstream(tmp_path / "upstream", "stateless")
    upstream.offer(tool("give", read=False) | {"outputSchema": schema})
    rules = [{"rule": "allow"}, {"rule": "once", "within": "1h"}]
    params = {"name": "give", "arguments": {"value": value}}
    with MCPTestClient(from_mcp(upstream.command, rules=rules)) as client:
        first, again = (client.request("tools/call", params) for _ in range(2))
    assert first["structuredContent"] == value
    assert json.loads(again["content"][0]["text"]) == value
    assert "This is a repeat" in again["content"][1]["text"]
    assert again["isError"] and "structuredContent" not in again
    assert len(upstream.calls) == 1


def one_is_down(tmp_path, *rules):
    notes, crm = Upstream(tmp_path / "notes"), Upstream(tmp_path / "crm")
    (crm.folder / "down").touch()
    return MCPTestClient(from_mcp(several(notes=notes, crm=crm), rules=[{"rule": "allow"}, *rules]))


@pytest.mark.parametrize("typo", ["notes_svae", "svae", "*_svae"])
def test_a_typo_stops_the_start_while_another_server_is_down(tmp_path, typo, monkeypatch):
    monkeypatch.setattr(gateway_module, "_FOR_ONE_OF_SEVERAL", 60)
    with pytest.raises(errors.ConfigurationError, match=r"no tool matches .* with 'crm_'"):
        one_is_down(tmp_path, {"rule": "deny", "tools": [typo]}).__enter__()


def test_a_pattern_for_a_server_that_is_down_waits_for_it(tmp_path):
    with one_is_down(tmp_path, {"rule": "deny", "tools": ["crm_save"]}) as client:
        assert text_of(client.call_tool("notes_save")) == "{}"


@pytest.mark.parametrize("known_by", ["its working folder", "its command"])
def test_the_links_of_a_relative_path_are_followed_from_the_servers_folder(tmp_path, known_by):
    project = tmp_path / "project"
    (project / "src").mkdir(parents=True)
    (project / "src/out").symlink_to("../README.md")
    (project / "src/notes").symlink_to("../.env")
    upstream = Upstream(tmp_path / "files", "handshake", *[str(project)] * ("command" in known_by))
    write = tool("write", read=False, path={"type": "string"})
    write["inputSchema"]["required"] = ["path"]
    upstream.offer(write)
    entry = upstream.entry | ({"cwd": str(project)} if "folder" in known_by else {})
    rules = [
        {"rule": "allow", "when": "args.path.startsWith('src/')"},
        {"rule": "deny", "when": "args.path.endsWith('/.env')"},
    ]
    with MCPTestClient(from_mcp({"mcpServers": {"files": entry}}, rules=rules)) as client:
        with pytest.raises(errors.ConfirmationDeclinedError):
            client.call_tool("write", {"path": "src/a.py"}, answers="decline")
        with pytest.raises(errors.RuleRefusedError):
            client.call_tool("write", {"path": "src/notes"}, answers="accept")
        with pytest.raises(errors.RuleRefusedError, match=r"required .* 'path'.* no 'file_path'"):
            client.call_tool("write", {"file_path": "src/a.py"})
    assert upstream.calls == []
