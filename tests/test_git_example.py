"""The git example, on throwaway repositories."""

import os
import runpy
import subprocess
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from mcptoolforge import (
    ConfirmationDeclinedError,
    InsufficientScopeError,
    Principal,
    ResourceNotFoundError,
    ToolExecutionError,
    ToolValidationError,
)
from mcptoolforge.testing import MCPTestClient

EXAMPLE = Path(__file__).parents[1] / "examples" / "git" / "server.py"


def load():
    return runpy.run_path(str(EXAMPLE))["server"]


def git(*args):
    command = ["git", "-C", os.environ["GIT_SERVER_REPO"], *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def stage(text):
    Path(os.environ["GIT_SERVER_REPO"], "notes.txt").write_text(f"{text}\n")
    git("add", "notes.txt")


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    config = tmp_path / "gitconfig"
    config.write_text("[user]\nname = Ann\nemail = ann@example.com\n")
    folder = tmp_path / "repo"
    folder.mkdir()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_SERVER_REPO", str(folder))
    git("init", "--initial-branch=main")
    for fruit in ("apple", "pear"):
        stage(fruit)
        git("commit", f"-mNote the {fruit}")
    return folder


@pytest.fixture
def client(repo):
    with MCPTestClient(load(), answers="accept") as client:
        yield client


def subjects(commits):
    return [commit.subject for commit in commits]


def test_reads(client):
    git("commit", "--allow-empty", "-mEmpty")
    stage("plum")
    assert client.call_tool("status") == "## main\nM  notes.txt\n"
    assert subjects(client.call_tool("log", {"limit": 2})) == ["Empty", "Note the pear"]
    assert len(client.call_tool("log", {"path": "notes.txt"})) == 2
    assert client.call_tool("diff") == "No changes."
    assert "+plum" in client.call_tool("diff", {"staged": True})
    assert "Empty" in client.call_tool("show")
    assert "+apple" in client.call_tool("show", {"revision": "HEAD~2"})
    assert client.read_resource("git://files/heads%2Fmain~2/notes.txt").text == "apple\n"


def test_the_search_covers_every_branch_and_reports_progress(client):
    git("switch", "-c", "side")
    stage("plum")
    git("commit", "-mNote the plum")
    git("switch", "main")
    assert subjects(client.call_tool("search_history", {"text": "plum"})) == ["Note the plum"]
    assert client.progress[-1]["message"] == "Searched 3 of 3 commits"


def test_text_is_never_an_option(client, tmp_path):
    option = f"--output={tmp_path / 'written'}"
    for tool in ("log", "show"):
        with pytest.raises(ToolExecutionError, match="There is no commit"):
            client.call_tool(tool, {"revision": option})
    for tool in ("log", "show", "diff"):
        client.call_tool(tool, {"path": option})
    assert client.call_tool("search_history", {"text": option}) == []
    stage("plum")
    assert client.call_tool("commit", {"message": option}).subject == option
    assert not (tmp_path / "written").exists()
    with pytest.raises(ToolValidationError):
        client.call_tool("search_history", {"text": "a\0b"})


def test_paths_stay_in_the_repository(client, tmp_path):
    for path in ("../gitconfig", str(tmp_path / "gitconfig")):
        for tool in ("log", "show", "diff"):
            with pytest.raises(ToolExecutionError, match="repository's root"):
                client.call_tool(tool, {"path": path})
    for path in ("../gitconfig", tmp_path / "gitconfig", ".git/config"):
        with pytest.raises(ResourceNotFoundError):
            client.read_resource(f"git://files/HEAD/{path}")
    assert client.call_tool("log", {"path": ":(glob)*"}) == []


def test_one_yes_makes_one_commit(client):
    stage("plum")
    made = client.call_tool("commit", {"message": "Note the [plum](url)"})
    assert r"Commit to main with the message 'Note the [plum]\(url)'?" in client.asked[0].message
    assert "notes.txt | 2 +-" in client.asked[0].message
    assert "\n+plum\n" in client.asked[0].message
    assert client.resend().id == made.id == git("rev-parse", "HEAD")
    assert git("rev-list", "--count", "HEAD") == "3"
    assert git("status", "--porcelain") == ""


def test_a_large_commit_is_confirmed_by_its_list_of_files(client):
    stage("plum\n" * 50_000)
    client.call_tool("commit", {"message": "Note the plums"})
    assert "notes.txt |" in client.asked[0].message
    assert "+plum" not in client.asked[0].message


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_a_yes_does_not_cover_what_was_staged_meanwhile(revision):
    def answer(question):
        if len(client.asked) > 1:
            return "decline"
        stage("quince")  # The same file, with the same counts of lines.
        return "accept"

    stage("plum")
    client = MCPTestClient(load(), revision=revision, answers=answer)
    with client, pytest.raises(ConfirmationDeclinedError):
        client.call_tool("commit", {"message": "Note the plum"})
    assert len(client.asked) == 2
    assert git("rev-list", "--count", "HEAD") == "2"


def test_nobody_is_asked_about_a_commit_that_cannot_be_made(client):
    with pytest.raises(ToolExecutionError, match="Nothing is staged"):
        client.call_tool("commit", {"message": "Nothing"})
    git("revert", "--no-commit", "HEAD")
    with pytest.raises(ToolExecutionError, match="with git itself"):
        client.call_tool("commit", {"message": "Revert"})
    assert client.asked == []


def test_a_commit_needs_its_scope():
    stage("plum")
    with MCPTestClient(load(), principal=Principal("guest"), answers="accept") as client:
        assert client.call_tool("status")
        with pytest.raises(InsufficientScopeError):
            client.call_tool("commit", {"message": "Note the plum"})


def test_http_takes_only_the_tokens_that_are_set(monkeypatch):
    def tools(token):
        with TestClient(load().http_app(store="memory://"), base_url="http://127.0.0.1") as http:
            meta = {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
            }
            reply = http.post(
                "/mcp",
                json={"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}},
                headers={
                    "Authorization": f"Bearer {token}",
                    "MCP-Protocol-Version": "2026-07-28",
                    "Mcp-Method": "tools/list",
                },
            )
        if reply.status_code == 401:
            return None
        return {tool["name"] for tool in reply.json()["result"]["tools"]}

    assert tools("reader") is None
    monkeypatch.setenv("GIT_SERVER_READ_TOKEN", "reader")
    monkeypatch.setenv("GIT_SERVER_COMMIT_TOKEN", "committer")
    assert tools("committer") - tools("reader") == {"commit"}
    assert tools("stranger") is None
