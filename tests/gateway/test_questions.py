"""Questions that a rules file words, with text that the upstream's own read gives."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from mcptoolforge import errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

UPSTREAM = """
from pathlib import Path
from mcptoolforge import MCPServer, ToolError

server = MCPServer("upstream")

@server.read()
def read(path: str) -> str:
    if not Path(path).is_file():
        raise ToolError(f"{'EISDIR' if Path(path).exists() else 'ENOENT'}: {path}")
    return Path(path).read_text()

@server.write(confirm=False)
def write(path: str, content: str) -> None:
    Path(path).write_text(content)

@server.write(confirm=False)
def publish(path: str) -> None:
    pass

server.run()
"""
QUESTIONS = """
[questions.write]
ask = "Write {path}?"
replaces.with = "content"
replaces.read = "read"
replaces.arguments = { path = "{path}" }
replaces.missing = ["ENOENT"]

[questions.publish]
preview = { read = "read", arguments = { path = "{path}" } }
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "notes.txt").write_text("keep\nformer words\n")
    return tmp_path / "notes.txt"


def gateway(folder, rules=QUESTIONS, **options):
    (folder / "upstream.py").write_text(UPSTREAM)
    (folder / "rules.toml").write_text(rules)
    entry = {"command": sys.executable, "args": [str(folder / "upstream.py")]}
    return from_mcp({"mcpServers": {"files": entry}}, rules=folder / "rules.toml", **options)


def write(client, file, content="keep\nnew words\n", **options):
    client.call_tool("write", {"path": str(file), "content": content}, **options)
    return client.asked[-1].message if client.asked else None


def test_a_replaced_file_is_a_diff_and_the_trail_has_only_its_digest(tmp_path, file):
    with MCPTestClient(gateway(tmp_path), answers="accept") as client:
        question = write(client, file)
        assert question.startswith("Write ")
        assert "('write' on files)\nIt replaces the file's 2 lines (digest " in question
        assert question.endswith("```diff\n@@ -1,2 +1,2 @@\n keep\n-former words\n+new words\n```")
        trail = json.dumps(client.audit())
        assert "former" not in trail
        assert question.partition("(digest ")[2][:16] in trail

        assert "It EMPTIES the file, which has 2 lines" in write(client, file, "")
        assert "There is no such file yet." in write(client, tmp_path / "new.txt")
        (tmp_path / "ENOENT").mkdir()
        with pytest.raises(errors.ConfirmationDeclinedError):
            write(client, tmp_path / "ENOENT", answers="decline")
        assert "is not shown: 'read' failed." in client.asked[-1].message


def test_the_yes_is_bound_to_the_old_text(tmp_path, file):
    def edit_and_accept(question):
        file.write_text("my own work\n")
        return {}

    with MCPTestClient(gateway(tmp_path), answers=[edit_and_accept, "decline"]) as client:
        with pytest.raises(errors.ConfirmationDeclinedError):
            write(client, file)
        assert "-my own work" in client.asked[1].message
        assert "my own work" not in json.dumps(client.audit())
    assert file.read_text() == "my own work\n"


@pytest.mark.parametrize("rule", ["deny", "ask"])
def test_text_that_the_caller_may_not_freely_read_is_not_shown(tmp_path, file, rule):
    rules = f'{QUESTIONS}\n[[rules]]\nrule = "{rule}"\ntools = ["read"]\n'
    rules += "when = \"args.path.endsWith('notes.txt')\""
    with MCPTestClient(gateway(tmp_path, rules), answers="accept") as client:
        question = write(client, file)
        assert "is not shown: 'read' is not free for this caller to use." in question
        assert "former" not in question
        assert len(client.asked) == 1
        assert "no such file yet" in write(client, tmp_path / "other.txt")


def test_a_write_is_never_used_as_the_read(tmp_path, file):
    rules = QUESTIONS.replace('read = "read"', 'read = "publish"')
    with MCPTestClient(gateway(tmp_path, rules), answers="accept") as client:
        assert "'publish' is not among this server's reads" in write(client, file)


def test_the_read_is_that_of_the_writes_own_server(tmp_path):
    (tmp_path / "upstream.py").write_text(UPSTREAM)
    (tmp_path / "rules.toml").write_text(QUESTIONS)
    servers = {}
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text(f"words from {name}\n")
        started = {"command": sys.executable, "args": [str(tmp_path / "upstream.py")]}
        servers[name] = started | {"cwd": str(tmp_path / name)}
    server = from_mcp({"mcpServers": servers}, rules=tmp_path / "rules.toml")
    with MCPTestClient(server, answers="accept") as client:
        for name in servers:
            client.call_tool(f"{name}_write", {"path": "notes.txt", "content": "new words\n"})
            assert f"-words from {name}" in client.asked[-1].message


def test_a_preview_is_shown_with_its_secrets_masked(tmp_path, file):
    file.write_text("former words\nDB_PASSWORD=hunter2hunter2\n")
    with MCPTestClient(gateway(tmp_path), answers="accept") as client:
        client.call_tool("publish", {"path": str(file)})
        assert "former words\nDB_PASSWORD=[secret " in client.asked[0].message
        assert "former" not in json.dumps(client.audit())


def test_a_request_has_the_old_text_encrypted_and_only_while_it_is_open(tmp_path, file):

    def stored():
        with closing(sqlite3.connect(tmp_path / "store.db")) as database:
            return "\n".join(database.iterdump())

    store = f"sqlite:///{tmp_path / 'store.db'}"
    server = gateway(tmp_path, without_elicitation="approve", ask_host=False, store=store)
    with MCPTestClient(server, store=store) as client:
        with pytest.raises(errors.ApprovalRequiredError) as waiting:
            write(client, file)
        assert "former" not in str(waiting.value)
        assert "former words" not in stored()
        assert "-former words" in str(client.list_approvals()[0]["preview"])
        client.approve(waiting.value.code)
        write(client, file)
        assert "former words" not in stored()
        assert "former words" not in str(client.list_approvals("all"))
    assert file.read_text() == "keep\nnew words\n"


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ('questions.write = "Write {pth}?"', "questions names the argument 'pth'"),
        ('questions.wirte = "Write?"', "no tool matches 'wirte'"),
        ('questions.write.aks = "Write?"', "unknown key 'aks'"),
        ('questions.write.replaces.read = "read"', "needs the argument with the new text"),
        ('questions.write.preview = "read"', "must name a read in preview"),
    ],
)
def test_a_mistake_in_a_question_is_named(tmp_path, rules, problem):
    with pytest.raises(errors.ConfigurationError, match=problem):
        MCPTestClient(gateway(tmp_path, rules)).__enter__()
