"""Whatever the two eras, all that an upstream offers and says reaches the client."""

import json

import pytest
from gateway.harness import ERAS, REVISIONS, Upstream, named, text_of, tool
from support.http_server import HttpServer
from support.stdio import wait_until

from mcptoolforge import MCPServer, errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

every_pair = pytest.mark.parametrize(("era", "revision"), [(e, r) for e in ERAS for r in REVISIONS])
SHOWS_APPS = {"extensions": {"io.modelcontextprotocol/ui": {}}}


@every_pair
def test_lists_and_results_arrive_whole(tmp_path, era, revision):
    upstream = Upstream(tmp_path / "one", era)
    with upstream.gateway(revision=revision, capabilities=SHOWS_APPS) as gateway:
        greeting = gateway.result("server/discover") if revision > "2026" else gateway.initialized
        assert greeting["instructions"] == "Be kind."
        assert "io.modelcontextprotocol/ui" in greeting["capabilities"]["extensions"]
        if revision > "2026":
            assert greeting["capabilities"]["extensions"]["com.example/own"] == {"level": 2}

        tools = {tool["name"]: tool for tool in gateway.result("tools/list")["tools"]}
        assert len(tools) == 18
        assert tools["chart"]["_meta"] == {"ui": {"resourceUri": "ui://page"}}
        assert tools["chart"]["later"] == 2**63
        assert "'broken' is left out" in gateway.stderr
        assert text_of(gateway.call("files.stat", n="1")) == '{"n": "1"}'
        assert text_of(gateway.call("3d_render", n=2**64 - 1)) == '{"n": 18446744073709551615}'

        odd = gateway.result("tools/call", {"name": "odd", "_meta": {"com.example/asked": 1}})
        assert upstream.calls[-1]["_meta"]["com.example/asked"] == 1
        assert odd["content"] == [{"type": "text", "text": "odd", "later": 1}]
        assert (odd["structuredContent"], odd["unheardOf"]) == ({"id": 2**63 + 1}, [None])
        assert odd["_meta"]["com.example/trace"] == "t"
        assert "mcptoolforge/repeat" not in odd["_meta"]

        assert gateway.result("resources/list")["resources"][0]["uri"] == "notes://today"
        templates = gateway.result("resources/templates/list")["resourceTemplates"]
        assert templates[0]["uriTemplate"] == "one://x{/a,b}"
        for uri in ("notes://today", "one://x/1/2", "ui://page"):
            [contents] = gateway.result("resources/read", {"uri": uri})["contents"]
            assert contents["text"] == f"one has {uri}"
        assert gateway.result("prompts/get", {"name": "greet"})["messages"][0]["role"] == "user"
        asked = {
            "ref": {"type": "ref/prompt", "name": "greet"},
            "argument": {"name": "a", "value": ""},
        }
        assert "greet" in gateway.result("completion/complete", asked)["completion"]["values"][0]


@every_pair
def test_progress_logs_cancellation_and_updates_pass(tmp_path, era, revision):
    upstream = Upstream(tmp_path, era)
    with upstream.gateway(revision=revision) as gateway:
        meta = {"progressToken": "mine", "io.modelcontextprotocol/logLevel": "info"}
        gateway.result("tools/call", {"name": "report", "_meta": meta})
        assert gateway.expect("notifications/progress")["params"]["progressToken"] == "mine"
        assert gateway.expect("notifications/message")["params"]["data"] == "loud"

        hanging = gateway.start_call("hang")
        wait_until(lambda: len(upstream.calls) == 2)
        gateway.notify("notifications/cancelled", {"requestId": hanging})
        [cancelled] = wait_until(lambda: upstream.got("notifications/cancelled"))
        assert cancelled["params"]["requestId"] == upstream.got("tools/call")[-1]["id"]

        if revision > "2026":
            wanted = {"resourceSubscriptions": ["notes://today"]}
            gateway.send("subscriptions/listen", {"notifications": wanted})
            gateway.expect("notifications/subscriptions/acknowledged")
        else:
            gateway.result("resources/subscribe", {"uri": "notes://today"})
        asked = upstream.got("subscriptions/listen") + upstream.got("resources/subscribe")
        assert "notes://today" in json.dumps(asked)
        gateway.call("touch")
        assert gateway.expect("notifications/resources/updated")["params"]["uri"] == "notes://today"


@every_pair
@pytest.mark.parametrize("name", ["ask", "ask_and_save"])
def test_questions_reach_the_client(tmp_path, era, revision, name):
    upstream, is_write = Upstream(tmp_path, era), name == "ask_and_save"
    answers = ["accept"] * is_write + [named("Ada"), named("Bo")]
    with MCPTestClient(from_mcp(upstream.command), revision=revision, answers=answers) as client:
        assert text_of(client.call_tool(name, {"who": "me"})) == "Ada Bo"
        assert [each.message for each in client.asked[is_write:]] == ["me 0?", "me 1?"]
        assert [each["outcome"] for each in client.audit()] == ["ok"] * is_write
        # A handshake server's call is held open. A stateless one's has rounds of its own.
        assert len(upstream.calls) == (1 if era == "handshake" else 3)
        if is_write and revision > "2026":
            assert text_of(client.resend()) == "Ada Bo"
            assert len(upstream.calls) == (1 if era == "handshake" else 3)


def test_an_older_client_is_not_shown_a_schema_that_it_would_refuse(tmp_path):
    upstream = Upstream(tmp_path, "stateless")
    upstream.offer(tool("echo") | {"outputSchema": {"type": "array"}})
    for revision in REVISIONS:
        with upstream.gateway(revision=revision) as gateway:
            [listed] = gateway.result("tools/list")["tools"]
            assert ("outputSchema" in listed) == (revision > "2026")


def test_a_held_read_is_not_run_again_by_a_resend(tmp_path):
    upstream = Upstream(tmp_path)
    with MCPTestClient(from_mcp(upstream.command), answers=named("Ada")) as client:
        client.call_tool("ask")
        with pytest.raises(errors.ProtocolError, match="answer was not used"):
            client.resend()
    assert len(upstream.calls) == 1


def test_a_question_that_could_be_another_callers_is_refused(tmp_path):
    upstream = Upstream(tmp_path)
    with HttpServer.run(*upstream.flags) as server:
        one, other = (server.client(capabilities={"elicitation": {}}) for _ in range(2))
        with one.start_call("hang"):
            wait_until(lambda: upstream.calls)
            assert "cannot tell which call" in text_of(other.call("ask"))
        # The cancelled call may still be running there.
        wait_until(lambda: upstream.got("notifications/cancelled"))
        assert "cannot tell which call" in text_of(other.call("ask"))


def test_several_upstreams_get_prefixes_and_their_own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_SECRET", "s")
    one, two = Upstream(tmp_path / "one"), Upstream(tmp_path / "two", "stateless")
    servers = {
        "my files": one.entry | {"env": {"KEY": "${OUR_SECRET}1"}},
        "two": two.entry,
        "off": {"command": "absent", "disabled": True},
        "gone": {"command": "no-such-program"},
    }
    with MCPTestClient(from_mcp({"mcpServers": servers})) as client:
        names = wait_until(
            lambda: [n for n in [{t.name for t in client.list_tools()}] if len(n) == 34]
        )[0]
        assert {"my_files_files_stat", "two_3d_render"} <= names
        env = json.loads(text_of(client.call_tool("my_files_env")))
        assert (env["KEY"], "OUR_SECRET" in env, "PATH" in env) == ("s1", False, True)
        assert client.get_prompt("two_greet").messages[0].text == "greet"
        assert client.read_resource("two://x/1").content == "two has two://x/1"


def test_a_single_command_inherits_all_but_our_own_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("THEIRS", "1")
    monkeypatch.setenv("MCPTOOLFORGE_KEY", "2")
    with MCPTestClient(from_mcp(Upstream(tmp_path).command)) as client:
        env = json.loads(text_of(client.call_tool("env")))
    assert ("THEIRS" in env, "MCPTOOLFORGE_KEY" in env) == (True, False)


def test_it_can_be_mounted_under_middleware(tmp_path):
    server, seen = MCPServer("own"), []
    server.add_resource("own://note", lambda: "ours", description="Ours.")

    @server.middleware
    async def watch(context, proceed):
        seen.append(await proceed())
        return seen[-1]

    server.mount(from_mcp(Upstream(tmp_path / "one").command), prefix="up")
    with MCPTestClient(server, answers="accept") as client:
        assert text_of(client.call_tool("up_save", {"a": 1})) == text_of(seen[0]) == '{"a": 1}'
        assert client.request("tools/call", {"name": "up_odd"})["unheardOf"] == [None]
        assert client.read_resource("own://note").content == "ours"
        assert client.read_resource("notes://today").content == "one has notes://today"
        assert client.get_prompt("up_greet").messages[0].text == "greet"
        assert "up_refresh" not in [tool.name for tool in client.list_tools()]


OURS = '''
from mcptoolforge import Context, MCPServer

server = MCPServer("remote")

@server.read
async def greet(ctx: Context) -> str:
    """Greet."""
    return f"{(await ctx.elicit('Who?', str)).data} {ctx.headers.get('authorization')}"
'''


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_an_upstream_at_a_url_gets_our_header_and_never_the_callers(tmp_path, transport):
    (tmp_path / "server.py").write_text(OURS)
    with HttpServer.run("--file", tmp_path / "server.py", transport=transport) as remote:
        flags = "--mcp", remote.url, "--header", "Authorization: Bearer ours"
        with HttpServer.run(*flags) as gateway:
            client = gateway.client(capabilities={"elicitation": {}}, token="callers")
            asked = client.call("greet")
            [key] = asked["inputRequests"]
            answers = {key: {"action": "accept", "content": {"value": "Ada"}}}
            again = {"inputResponses": answers, "requestState": asked["requestState"]}
            result = client.result("tools/call", {"name": "greet", "arguments": {}, **again})
            assert text_of(result) == "Ada Bearer ours"
