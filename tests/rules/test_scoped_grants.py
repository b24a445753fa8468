"""Grants that cover a folder, a server or one call, and calls of a write that only read."""

import itertools
import json
from pathlib import Path

import pytest

from mcptoolforge import MCPServer, errors
from mcptoolforge.testing import MCPTestClient

IN_A_FOLDER = {"rule": "grant", "tools": ["save", "make"], "scope": "folder", "covers": "writes"}
THIS_CALL = {"rule": "grant", "tools": ["run"], "scope": "call", "covers": "this command"}
DRY_RUN = {"rule": "read", "tools": ["save"], "when": "args.dry_run"}
_texts = map(str, itertools.count())


def client_with(*rules):
    server = MCPServer("files", rules=list(rules))

    @server.write
    def save(path: str, text: str = "", dry_run: bool = False) -> str:
        return "saved"

    @server.write
    def make(path: str) -> str:
        return "made"

    @server.write
    def delete(path: str) -> str:
        return "deleted"

    @server.write
    def run(command: str) -> str:
        return "ran"

    return MCPTestClient(server)


def asked(client, tool, is_ticked=False, **arguments):
    """The question, if there was one."""
    before = len(client.asked)
    sent = json.loads(json.dumps(arguments, default=str))
    client.call_tool(tool, sent, answers={"grant": is_ticked})
    return client.asked[before] if client.asked[before:] else None


def saving(client, path, is_ticked=False):
    return asked(client, "save", is_ticked, path=path, text=next(_texts))


def offer_in(question):
    return question.schema["properties"].get("grant", {}).get("title")


@pytest.fixture
def repository():
    root = Path.home().resolve() / "work/shop"
    for folder in (".git", "src", "docs", "../other"):
        (root / folder).mkdir(parents=True)
    return root


def test_one_yes_covers_the_tools_of_the_rule_in_the_whole_repository(repository):
    with client_with(IN_A_FOLDER) as client:
        assert offer_in(saving(client, repository / "src/a", is_ticked=True)) == (
            f"Also allow writes in the repository {repository} for 30 minutes (up to 200 calls)."
        )
        assert not saving(client, repository / "docs/new/b")
        assert not saving(client, "~/work/shop/src/../c")
        assert not asked(client, "make", path=repository / "tests")
        assert asked(client, "delete", path=repository / "src/a")
        assert [each["decision"] for each in client.audit()][:2] == ["accepted", "granted"]


def test_a_yes_without_the_tick_covers_nothing(repository):
    with client_with(IN_A_FOLDER) as client:
        assert saving(client, repository / "a")
        assert saving(client, repository / "b")


@pytest.mark.parametrize(
    "path",
    [".env", ".git/hooks/pre-commit", "src/.a/b", "../other/a", "../shop2/a", "out/a", "alias"],
)
def test_it_never_covers_a_hidden_file_or_a_way_out(repository, path):
    (repository / "out").symlink_to("../other")
    (repository / "alias").symlink_to(".env")
    with client_with(IN_A_FOLDER) as client:
        saving(client, repository / "a", is_ticked=True)
        assert str(repository) + " " not in (offer_in(saving(client, f"{repository}/{path}")) or "")


@pytest.mark.parametrize("path", ["~", "~/..", "/", "~/.ssh/config", "src/a", "/not-here/a/b"])
def test_no_folder_is_offered_that_is_too_wide_hidden_or_not_known(path):
    with client_with(IN_A_FOLDER) as client:
        assert offer_in(saving(client, path)) is None


def test_the_folder_is_never_home_even_if_that_is_a_repository():
    home = Path.home().resolve()
    (home / ".git").mkdir(parents=True)
    with client_with(IN_A_FOLDER) as client:
        question = asked(client, "make", True, path=home / "notes")
        assert f"in {home / 'notes'} for" in offer_in(question)
        assert not saving(client, home / "notes/today.md")
        assert saving(client, home / "today.md")


def test_a_call_that_fails_the_condition_is_neither_offered_nor_covered(repository):
    with client_with(IN_A_FOLDER | {"tools": ["save"], "when": "args.text != ''"}) as client:
        saving(client, repository / "a", is_ticked=True)
        assert offer_in(asked(client, "save", path=repository / "a")) is None


def test_no_grant_stands_in_for_an_ask_with_a_reason(repository):
    ask = {"rule": "ask", "tools": ["save"], "when": "args.path.endsWith('.pem')", "reason": "Key."}
    with client_with(IN_A_FOLDER, ask) as client:
        saving(client, repository / "a", is_ticked=True)
        assert saving(client, repository / "a.pem").message.startswith("Key.")


def test_a_grant_for_one_call_covers_its_repeats_and_nothing_else():
    with client_with(THIS_CALL) as client:
        assert asked(client, "run", command="make test")
        assert asked(client, "run", True, command="make test")
        assert not any(asked(client, "run", command="make test") for _ in range(3))
        assert asked(client, "run", command="make install")
        assert offer_in(asked(client, "run", command="make $(cat target)")) is None


def test_a_call_that_only_reads_is_no_write():
    once = {"rule": "budget", "limit": 1, "within": "1h"}
    with client_with(DRY_RUN, once) as client:
        assert asked(client, "save", path="/a")
        for _ in range(2):
            assert not asked(client, "save", path="pyproject.toml", dry_run=True)
        assert len(client.audit()) == 1


def test_a_deny_and_a_budget_that_names_the_tool_hold_for_a_call_that_only_reads():
    deny = {"rule": "deny", "tools": ["save"], "when": "args.path == '/secret'"}
    budget = {"rule": "budget", "tools": ["save"], "limit": 1, "within": "1h"}
    with client_with(DRY_RUN, deny, budget) as client:
        with pytest.raises(errors.RuleRefusedError, match="does not allow"):
            asked(client, "save", path="/secret", dry_run=True)
        assert not asked(client, "save", path="/a", dry_run=True)
        with pytest.raises(errors.RuleRefusedError, match="budget"):
            asked(client, "save", path="/b", dry_run=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scope": "disk"}, "one of server, folder, call"),
        ({"covers": 3}, "words for its offer"),
        ({"arguments": ["file"]}, "no argument 'file'"),
        ({"scope": "call", "arguments": ["path"]}, 'for scope = "folder"'),
    ],
)
def test_a_mistake_in_a_scope_is_named(change, message):
    with pytest.raises(errors.ConfigurationError, match=message):
        saving(client_with(IN_A_FOLDER | change), "/a")
