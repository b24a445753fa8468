"""How a profile is found, and what overrules it. The scripted upstream calls itself `u`."""

import sys
import tomllib

import pytest
from gateway.harness import Upstream, text_of, tool
from support.secret_samples import SHAPED

from mcptoolforge import MCPServer
from mcptoolforge._rules import profiles
from mcptoolforge._rules.cel import condition
from mcptoolforge._store.locations import profiles_folder
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

OWN = """
profile = { names = ["u"], tools = ["save", "list_*"] }
reads = ["list_notes"]
secrets = ["pin"]
questions.save = "Keep {text}?"
questions.list_notes = "Look in {folder}?"

[[rules]]
rule = "read"
tools = ["save", "erase"]
when = "has(args.dry_run) && args.dry_run"

[[rules]]
rule = "grant"
tools = ["save", "gone_since"]
scope = "server"
covers = "notes"
"""
GIT = """
import sys
from mcptoolforge import MCPServer

server = MCPServer("mcp-git")
server.add_read(lambda: "", "git_status")
server.add_write(lambda: None, "git_commit")
server.add_read(lambda revision: sys.argv[1 + (":" in revision)], "git_show")
server.run()
"""
TEXT, BOOLEAN = {"type": "string"}, {"type": "boolean"}


def upstream_in(folder):
    upstream = Upstream(folder)
    save = tool("save", read=False, text=TEXT, pin=TEXT, dry_run=BOOLEAN)
    upstream.offer(save, tool("erase", read=False, text=TEXT), tool("list_notes", read=False))
    return upstream


@pytest.fixture
def entries(tmp_path):
    return {"mcpServers": {"it": upstream_in(tmp_path / "it").entry}}


def keep(text, name="notes.toml"):
    profiles_folder().mkdir(parents=True, exist_ok=True)
    (profiles_folder() / name).write_bytes(text.encode())


def asks(client, name, **arguments):
    before = len(client.asked)
    client.call_tool(name, arguments, answers={"grant": True})
    return len(client.asked) > before


@pytest.mark.parametrize("text", [OWN, "\ufeff" + OWN.replace("\n", "\r\n")], ids=["plain", "CRLF"])
def test_a_users_profile_applies_to_the_server_that_it_recognises(entries, text):
    keep(text)
    with MCPTestClient(from_mcp(entries)) as client:
        assert not asks(client, "list_notes")
        assert not asks(client, "save", text="a", dry_run=True)
        assert asks(client, "save", text="a", pin="90817263")
        assert "Keep" in client.asked[-1].message
        assert "90817263" not in client.asked[-1].message
        assert not asks(client, "save", text="b")
        assert asks(client, "erase", text="a", dry_run=True)  # Its schema has no such argument.


@pytest.mark.parametrize(("old", "new"), [('["u"]', '["other"]'), ('"list_*"]', '"find_*"]')])
def test_it_needs_both_the_name_and_the_tools(entries, old, new):
    keep(OWN.replace(old, new))
    with MCPTestClient(from_mcp(entries)) as client:
        assert asks(client, "list_notes")


def test_writes_beats_a_profile(entries):
    keep(OWN)
    with MCPTestClient(from_mcp(entries, writes=["*"])) as client:
        assert asks(client, "list_notes")
        assert asks(client, "save", text="a", dry_run=True)


def test_no_grant_of_a_profile_stands_in_for_the_users_own_ask(entries):
    keep(OWN)
    rules = [{"rule": "ask", "tools": ["save"], "when": "args.text == 'b'"}]
    with MCPTestClient(from_mcp(entries, rules=rules)) as client:
        assert [asks(client, "save", text=text) for text in "abc"] == [True, True, False]
        assert asks(client, "save", text="b", dry_run=True)


def test_a_grant_does_not_reach_another_server_behind_the_same_gateway(tmp_path):
    keep(OWN)
    entries = {name: upstream_in(tmp_path / name).entry for name in ("one", "two")}
    with MCPTestClient(from_mcp({"mcpServers": entries})) as client:
        one, two = (each.name for each in client.list_tools() if each.name.endswith("save"))
        assert [asks(client, one, text=text) for text in "ab"] == [True, False]
        assert asks(client, two, text="c")


def test_a_mistake_in_a_profile_is_named_and_spares_no_question(entries, caplog):
    keep(OWN)
    keep("rules = []", "more.toml")
    with MCPTestClient(from_mcp(entries)) as client:
        assert asks(client, "list_notes")
        assert asks(client, "save", text="a", dry_run=True)
    assert "more.toml must say which server it is for" in caplog.text


def test_a_profile_whose_extra_is_missing_is_skipped(entries, monkeypatch, caplog):
    keep(OWN.replace("has(args.dry_run) && args.dry_run", "only_reads(args.text)"))
    monkeypatch.setattr(condition, "can_read_sql", lambda: False)
    with MCPTestClient(from_mcp(entries)) as client:
        assert asks(client, "save", text="SELECT 1")
    assert "The profile notes is skipped, and its writes ask" in caplog.text
    assert "pip install 'mcptoolforge[rules]'" in caplog.text


@pytest.mark.parametrize("library", ["lark", "re2"])
def test_a_profile_whose_extra_is_missing_leaves_the_others_in_force(
    entries, monkeypatch, caplog, library
):
    keep('profile = { names = ["u"], tools = ["save"] }\nreads = ["list_notes"]')
    other = OWN.replace('["u"]', '["other"]')
    keep(other.replace("has(args.dry_run) && args.dry_run", "args.text.matches('a')"), "other.toml")
    monkeypatch.setitem(sys.modules, library, None)
    if library == "lark":  # It is imported once, with these modules.
        for module in ("cel", "cel.condition", "cel.syntax"):
            monkeypatch.delitem(sys.modules, f"mcptoolforge._rules.{module}")
    with MCPTestClient(from_mcp(entries)) as client:
        assert not asks(client, "list_notes")
    assert "Until a profile is mended" not in caplog.text


def test_no_rule_allows_a_write_to_a_profile():
    server = MCPServer("files", rules=[{"rule": "allow"}])

    @server.write
    def save(path: str) -> None: ...

    with MCPTestClient(server) as client:
        assert asks(client, "save", path=str(profiles_folder() / "new.toml"))
        assert "may change a profile" in client.asked[0].message


@pytest.mark.parametrize("file", sorted(profiles.OUR_FOLDER.glob("*.toml")), ids=lambda f: f.stem)
def test_each_of_ours_loads_trusts_nothing_and_can_be_overruled(file):
    document = tomllib.loads(file.read_text())
    server = document["profile"]["names"][0], document["profile"]["tools"]
    assert profiles.Profiles().find(*server).name == file.stem
    assert not document.keys() & {"trusted", "known"}
    keep(file.read_text(), "mine.toml")
    assert profiles.Profiles().find(*server).name == "mine"


def test_after_reading_an_issue_on_github_a_write_to_a_new_owner_asks(tmp_path):
    keep((profiles.OUR_FOLDER / "github.toml").read_text().replace('"github-mcp-server"', '"u"'))
    upstream = Upstream(tmp_path / "it")
    tools = ("get_issue", "create_issue")
    upstream.offer(*(tool(name, read=False, owner=TEXT, repo=TEXT) for name in tools))
    gateway = from_mcp({"mcpServers": {"it": upstream.entry}}, rules=[{"rule": "allow"}])
    with MCPTestClient(gateway) as client:
        assert not asks(client, "create_issue", owner="shop", repo="a")
        assert not asks(client, "get_issue", owner="shop", repo="a")
        assert asks(client, "create_issue", owner="stranger", repo="a")


def test_reading_a_file_of_keys_on_github_asks(tmp_path):
    keep((profiles.OUR_FOLDER / "github.toml").read_text().replace('"github-mcp-server"', '"u"'))
    upstream = Upstream(tmp_path / "it")
    upstream.offer(tool("get_file_contents", read=False, owner=TEXT, path=TEXT))
    with MCPTestClient(from_mcp({"mcpServers": {"it": upstream.entry}})) as client:
        assert client.request("tools/list")["tools"][0]["annotations"]["readOnlyHint"]
        for path in ("README.md", "src/app.py", "/", ".env.example"):
            assert not asks(client, "get_file_contents", owner="shop", path=path)
        assert not asks(client, "get_file_contents", owner="shop")
        for path in (".env", "deploy/server.pem"):
            assert asks(client, "get_file_contents", owner="shop", path=path)


@pytest.mark.parametrize("colour", ["", "\x1b[32m"])
def test_a_key_that_was_copied_to_another_name_is_withheld_from_a_diff(tmp_path, colour):
    body = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2] * 3
    key = ["-----BEGIN PRIVATE KEY-----", *body, "AbCd12==", "-----END PRIVATE KEY-----"]
    lines = [*key, f"token = {SHAPED[1]}", "rm -rf ~"]
    added = "".join(f"{colour}+{colour}{line}\n" for line in lines)
    diff = f"diff --git a/notes.txt b/notes.txt\n@@ -0,0 +1,8 @@\n{added}"
    (tmp_path / "git.py").write_text(GIT)
    with MCPTestClient(
        from_mcp([sys.executable, str(tmp_path / "git.py"), diff, "\n".join(key)])
    ) as client:
        shown = text_of(client.call_tool("git_show", {"revision": "HEAD"}))
        assert "+rm -rf ~" in shown
        shown += text_of(client.call_tool("git_show", {"revision": "HEAD:notes.txt"}))
        assert not client.asked
        asked_for = client.call_tool("git_show", {"revision": "HEAD:a.pem"}, answers="accept")
        assert text_of(asked_for) == "\n".join(key)
    assert not any(secret in shown for secret in ("MIIE", "AbCd12", SHAPED[1]))


@pytest.mark.parametrize(
    ("path", "is_key_file"),
    [
        *(
            (path, True)
            for path in (".env", "a/.ENV.local", "C:\\a\\b.pem", "HEAD:.env", ":0:.npmrc")
        ),
        *(
            (path, True)
            for path in ("/a/.ssh", "/a/.aws/config", "a/.config/gh/x", ".codex/auth.json")
        ),
        *((path, False) for path in (".env.example", ".ssh/id_rsa.pub", "/a/.ssh/known_hosts")),
        *((path, False) for path in ("environment", "auth.json", "gh/x", "a.pem/b.txt", "")),
    ],
)
def test_a_condition_can_tell_a_key_file_by_its_name(path, is_key_file):
    server = MCPServer(rules=[{"rule": "ask", "when": "is_key_file(args.text)"}])
    server.add_write(lambda text: None, "look", confirm=False)
    assert asks(MCPTestClient(server), "look", text=path) is is_key_file


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_write_gives_a_preview_only_in_a_call_that_reads(entries, dry_run):
    arguments = f'{{ text = "trial", dry_run = {str(dry_run).lower()} }}'
    preview = f'questions.save.preview = {{ read = "save", arguments = {arguments} }}'
    allow = '[[rules]]\nrule = "allow"\ntools = ["save"]\nwhen = "args.text == \'trial\'"'
    keep(OWN.replace('questions.save = "Keep {text}?"', preview) + allow)
    with MCPTestClient(from_mcp(entries)) as client:
        assert asks(client, "save", text="a")
        assert ("The preview is from a dry run" in client.asked[0].message) is dry_run
        assert [record["arguments"]["text"] for record in client.audit()] == ["a"]
