"""The gate before an upstream's writes, and upstreams that die or misbehave."""

import json
import os
import signal
import subprocess
import sys

import pytest
from gateway.harness import ERAS, Upstream, text_of, tool
from support.http_server import HttpServer, Response
from support.ports import free_port
from support.project_cli import invoke, spawn
from support.stdio import wait_until

from mcptoolforge import errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient


@pytest.mark.parametrize("era", ERAS)
def test_a_write_is_sent_once_after_a_yes_and_as_it_was_shown(tmp_path, era):
    upstream = Upstream(tmp_path, era)
    with MCPTestClient(from_mcp(upstream.command)) as client:
        with pytest.raises(errors.ConfirmationDeclinedError):
            client.call_tool("save", {"n": "1"}, answers="decline")
        assert upstream.calls == []
        client.call_tool("save", {"n": "1"}, answers="accept")
        client.resend()
        assert [each["arguments"] for each in upstream.calls] == [{"n": "1"}]
        assert 'n: "1"' in client.asked[-1].message
        assert [each["outcome"] for each in client.audit()] == ["not run", "ok"]


def test_patterns_override_hints_and_filters_apply(tmp_path):
    server = from_mcp(Upstream(tmp_path).command, reads=["sa*", "echo"], writes=["ech?"])
    with MCPTestClient(server, read_only=True) as client:
        tools = {tool.name: tool for tool in client.list_tools()}
        assert tools["save"].annotations["readOnlyHint"] is True
        assert not {"echo", "die"} & tools.keys()
    with MCPTestClient(server, tool_search=True, answers="accept") as client:
        client.call_tool("call_tool", {"name": "echo"})
        assert len(client.asked) == 1


def test_a_write_whose_server_dies_between_two_rounds_is_unknown(tmp_path):
    upstream = Upstream(tmp_path, "stateless")
    upstream.offer(tool("pay_and_die", read=False))
    with MCPTestClient(from_mcp(upstream.command), answers="accept") as client:
        with pytest.raises(errors.OutcomeUnknownError):
            client.call_tool("pay_and_die")
        assert [each["outcome"] for each in client.audit()] == ["unknown"]
    assert sum("requestState" not in each for each in upstream.calls) == 1


def test_a_write_whose_server_dies_is_unknown_and_the_next_call_waits_for_it(tmp_path):
    upstream = Upstream(tmp_path)
    with MCPTestClient(from_mcp(upstream.command), answers="accept") as client:
        with pytest.raises(errors.OutcomeUnknownError, match="exited with code 3"):
            client.call_tool("die")
        with pytest.raises(errors.ToolError, match="outcome unknown"):
            client.resend()
        wait_until(lambda: len(upstream.got("initialize")) == 2)
        assert text_of(client.call_tool("echo")) == "{}"
        assert [each["name"] for each in upstream.calls] == ["die", "echo"]
        assert [each["outcome"] for each in client.audit()] == ["unknown"]


def test_a_server_that_is_down_has_its_pinned_list_and_is_named_by_health(tmp_path):
    upstream = Upstream(tmp_path)
    assert invoke("call", "echo", *upstream.flags, cwd=tmp_path).exit_code == 0
    (tmp_path / "down").touch()
    with HttpServer.run(*upstream.flags) as server:
        client = server.client(capabilities={"elicitation": {}})
        health = Response("GET", server.root + "/health").json()
        assert health == {"status": "degraded", "upstreams": {"upstream": "down"}}
        assert len(client.result("tools/list")["tools"]) == 17
        assert "did not run" in text_of(client.call("save"))
        (tmp_path / "down").unlink()
        wait_until(lambda: not client.call("echo").get("isError"))
        assert Response("GET", server.root + "/health").json()["status"] == "ok"


DIES = """
import os
from mcptoolforge import MCPServer

server = MCPServer("remote")
server.add_read(lambda: "here", "look", description="Look.")
server.add_tool(lambda: os._exit(1), "die", description="Die.")
"""


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_server_at_a_url_is_lost_in_a_write_and_found_again(tmp_path, transport):
    (tmp_path / "server.py").write_text(DIES)
    first = HttpServer.run(transport=transport, port=free_port(), cwd=tmp_path)
    with first, MCPTestClient(from_mcp(first.url), answers="accept") as client:
        with pytest.raises(errors.OutcomeUnknownError):
            client.call_tool("die")
        first.process.wait()
        with HttpServer.run(transport=transport, port=first.port, cwd=tmp_path) as second:
            wait_until(lambda: not client.request("tools/call", {"name": "look"}).get("isError"))
            assert second.process.poll() is None
        assert [each["outcome"] for each in client.audit()] == ["unknown"]


@pytest.mark.parametrize("quirk", ["banner", "endless-list", "handshake-or-exit", "silent"])
def test_a_server_with_a_quirk_is_served(tmp_path, quirk):
    with MCPTestClient(from_mcp(Upstream(tmp_path, "handshake", quirk).command)) as client:
        assert len(client.list_tools()) == 17


def test_floods_and_huge_replies_fail_only_their_own_call(tmp_path, caplog):
    caplog.set_level("INFO")
    server = from_mcp(Upstream(tmp_path).command, max_message_bytes=100_000)
    with MCPTestClient(server) as client:
        client.call_tool("flood")
        assert 0 < len(caplog.records) < 1000
        with pytest.raises(errors.ToolError, match="over 100,000 bytes"):
            client.call_tool("huge")
        with pytest.raises(errors.ToolError, match="does not end"):
            client.call_tool("endless")
        wait_until(lambda: not client.request("tools/call", {"name": "echo"}).get("isError"))


def test_a_start_that_fails_says_why(tmp_path):
    done = spawn("run", "--mcp", "no-such-program --token=s3cret", cwd=tmp_path)
    assert done.returncode and "'no-such-program' was not found" in done.stderr
    assert "s3cret" not in done.stderr and "Traceback" not in done.stderr
    (tmp_path / "down").touch()
    done = spawn("list", *Upstream(tmp_path).flags, cwd=tmp_path)
    assert done.returncode and "| The database is away." in done.stderr


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    if sys.platform != "linux":
        return True
    # In a container, nobody may collect an orphan that has ended.
    stat = subprocess.run(["cat", f"/proc/{pid}/stat"], capture_output=True, text=True).stdout
    return bool(stat) and ") Z " not in stat


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize("ending", ["input", "SIGTERM", "SIGKILL"])
def test_no_child_or_grandchild_is_left(tmp_path, ending):
    upstream = Upstream(tmp_path, "handshake", "stubborn")
    with upstream.gateway() as gateway:
        gateway.call("echo")
        assert [is_running(pid) for pid in upstream.pids] == [True, True]
        if ending == "input":
            gateway.finish()
        else:
            gateway.process.send_signal(getattr(signal, ending))
        wait_until(lambda: not any(map(is_running, upstream.pids)))


def test_the_commands_work_on_a_config_file_as_people_save_it(tmp_path):
    entry = json.dumps(Upstream(tmp_path / "one").entry)
    itself = json.dumps({"command": "mcptoolforge", "args": ["run", "--mcp-config", "mcp.json"]})
    text = f'\ufeff// Mine.\r\n{{"servers": {{"one": {entry}, "all": {itself},}}}}\r\n'
    (tmp_path / "mcp.json").write_text(text, "utf-8", newline="")
    flags = "--mcp-config", "mcp.json"
    assert "[write, confirmed]" in invoke("list", *flags, cwd=tmp_path).stdout
    assert invoke("call", "save", "n=1", "--yes", *flags, cwd=tmp_path).stdout == '{"n": 1}\n'
    assert "save" in invoke("audit", *flags, cwd=tmp_path).stdout
    checked = spawn("check", *flags, cwd=tmp_path)
    assert "files.stat" in checked.stdout and "Traceback" not in checked.stderr
    (tmp_path / "before.json").write_text(invoke("inspect", "--json", *flags, cwd=tmp_path).stdout)
    Upstream(tmp_path / "one").offer()
    compared = invoke("diff", "before.json", *flags, cwd=tmp_path)
    assert compared.exit_code == 1 and "save" in compared.stdout
