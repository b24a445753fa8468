"""`stop` and `resume`, against a server in this process and a store on disk."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import SecretStr
from support.postgres import keys_for
from support.postgres import postgres as postgres
from support.project_cli import BANK, COMMAND, invoke, on_terminal, spawn, write

from mcptoolforge import (
    Context,
    MCPServer,
    Principal,
    ToolError,
    ToolResult,
    WritesStoppedError,
)
from mcptoolforge._approvals.forms import InboxRefusedError, StopForm
from mcptoolforge._approvals.inbox.combined import CombinedActions
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.store import Store
from mcptoolforge.rules import Allow, Grant
from mcptoolforge.testing import MCPTestClient

ANN = Principal("u-1", "idp", claims={"email": "Ann@example.com"})
BOB = Principal("u-2", "idp", claims={"email": "bob@example.com"})
YES = {"action": "accept", "content": {}}


class Shop:
    def __init__(self, folder, store):
        self.folder, self.store, self.made = folder, store, []
        self.server = server = MCPServer("shop")

        @server.write
        def refund(order: int) -> None:
            self.made.append(f"refund {order}")

        @server.write(rules=[Allow()])
        def tag(order: int) -> None:
            self.made.append(f"tag {order}")

        @server.write(rules=[Grant(5, "1h")])
        def move(order: int) -> None:
            self.made.append(f"move {order}")

        @server.write(confirm=False)
        def log(order: int) -> str:
            self.made.append(f"log {order}")
            return "Logged."

        @server.read(outbound=True)
        def fetch(order: int) -> None:
            self.made.append(f"fetch {order}")

        @server.read
        def balance() -> int:
            return 7

    def client(self, principal=ANN, answers=True):
        return MCPTestClient(self.server, store=self.store, principal=principal, answers=answers)

    def stop(self, *flags, status=0):
        done = invoke("stop", "--store", self.store, *flags, cwd=self.folder)
        assert done.exit_code == status, done.output
        return done.output

    def resume(self, *flags, typed="y\n"):
        command = [*COMMAND, "resume", "--store", self.store, *flags]
        return on_terminal(command, cwd=self.folder, typed=typed)


def opened_shop(folder, store):
    shop = Shop(folder, store)
    with shop.client() as client:
        client.call_tool("log", {"order": 0})
    shop.made.clear()
    return shop


@pytest.fixture
def shop(tmp_path):
    return opened_shop(tmp_path, str(tmp_path / "store.db"))


@pytest.fixture(params=["sqlite", "postgres"])
def any_shop(request, tmp_path, monkeypatch):
    store = str(tmp_path / "store.db")
    if request.param == "postgres":
        store = request.getfixturevalue("postgres").new_database()
        for name, value in keys_for(store).items():
            monkeypatch.setenv(name, value)
    return opened_shop(tmp_path, store)


def test_a_stop_halts_every_kind_of_write_and_outlasts_a_restart(any_shop):
    shop, tools = any_shop, ["refund", "tag", "move", "log", "fetch"]
    assert "Stopped all writes and outbound calls: shop in " in shop.stop("--note", "Incident 7")
    with shop.client() as client:
        for tool in tools:
            with pytest.raises(WritesStoppedError, match=r"did not run.*Their note: Incident 7"):
                client.call_tool(tool, {"order": 1})
        assert client.call_tool("balance") == 7
        assert (shop.made, client.asked) == ([], [])

        assert shop.resume().returncode == 0
        for tool in tools:
            client.call_tool(tool, {"order": 1})
        others = [each["decision"] for each in client.audit("others")]
    assert shop.made == [f"{tool} 1" for tool in tools]
    expected = ["stopped", *["refused by stop"] * 5, "resumed"]
    assert [each for each in others if each in expected] == expected
    assert invoke("audit", "--verify", "--store", shop.store, cwd=shop.folder).exit_code == 0


def test_a_yes_that_was_given_after_the_stop_runs_nothing(any_shop):
    def stop_and_agree(question):
        assert spawn("stop", "--store", any_shop.store, cwd=any_shop.folder).returncode == 0
        return YES

    with any_shop.client(answers=stop_and_agree) as client, pytest.raises(WritesStoppedError):
        client.call_tool("refund", {"order": 1})
    assert any_shop.made == []


def test_a_stop_between_the_start_of_a_body_and_its_confirmation_holds(shop):
    @shop.server.write(confirm=False)
    async def wire(ctx: Context) -> None:
        if client.asked:
            await asyncio.to_thread(shop.stop)
        await ctx.confirm("Wire?")
        shop.made.append("wire")

    with shop.client() as client, pytest.raises(WritesStoppedError):
        client.call_tool("wire")
    assert shop.made == []


@pytest.mark.parametrize("name", ["u-1", "ann@EXAMPLE.com", "u-1 (idp)"])
def test_one_caller_is_stopped_by_subject_or_address_and_loses_their_grants(shop, name):
    ticked = {"action": "accept", "content": {"grant": True}}
    with shop.client(answers=lambda question: ticked) as ann:
        bob = ann.as_caller(BOB, answers=lambda question: ticked)
        for each in (ann, bob):
            each.call_tool("move", {"order": 1})
        assert "Ended 1 grant(s)" in shop.stop("--caller", name)
        with pytest.raises(WritesStoppedError, match=f"by {name[:3]}"):
            ann.call_tool("move", {"order": 2})
        bob.call_tool("move", {"order": 3})
        assert shop.resume("--caller", name).returncode == 0
        ann.call_tool("move", {"order": 4})
        assert (len(ann.asked), len(bob.asked)) == (2, 1)
    assert shop.made == ["move 1", "move 1", "move 3", "move 4"]


def test_stops_by_tool_end_one_by_one(shop):
    shop.stop("--tool", "ref*", status=1)  # The store alone does not know a tool before its call.
    shop.stop("--tool", "log")
    shop.stop("--tool", "log")
    with shop.client() as client:
        client.call_tool("tag", {"order": 1})
        done = shop.resume("--tool", "log")
        assert (
            "Still stopped, for shop: writes and outbound calls of the tool 'ref*'" in done.stdout
        )
        client.call_tool("log", {"order": 1})
        with pytest.raises(WritesStoppedError):
            client.call_tool("refund", {"order": 1})
    assert shop.made == ["tag 1", "log 1"]
    assert shop.resume("--tool", "tag").returncode == 1


def test_a_name_that_nobody_has_is_pointed_out(shop):
    assert "Did you mean 'u-1'?" in shop.stop("--caller", "u-11", status=1)
    said = shop.stop("--tool", "logg", status=1)
    assert "Did you mean 'log'?" in said
    assert "may halt NOTHING" in said
    assert "give `resume` --tool logg" in said
    with shop.client(Principal("u-11", "idp")) as newcomer, pytest.raises(WritesStoppedError):
        newcomer.call_tool("log", {"order": 1})
    mistyped = invoke("stop", "--store", shop.store, "--name", "shpo", cwd=shop.folder)
    assert "These have, and --name chooses one: shop" in mistyped.output
    assert mistyped.exit_code == 1
    assert "Check" not in shop.stop("--caller", "u-1", "--tool", "l*")
    assert invoke("stop", "--store", shop.store, "--caller", "", cwd=shop.folder).exit_code == 2


def test_a_server_that_only_a_stop_has_named_stays_unknown(shop):
    for _ in range(2):
        assert "chooses one: shop\n" in shop.stop("--name", "shpo", status=1)


def test_stop_fails_if_the_store_does_not_know_the_projects_server(shop):
    write(shop.folder, {"server.py": BANK})
    assert "No server called 'bank' is known" in shop.stop(status=1)


def test_resume_needs_a_terminal_and_a_yes(shop):
    shop.stop()
    assert "needs a terminal" in invoke("resume", "--store", shop.store, cwd=shop.folder).output
    assert shop.resume(typed="n\n").returncode == 1
    with shop.client() as client, pytest.raises(WritesStoppedError):
        client.call_tool("log", {"order": 1})


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("--store", "missing.db"),
        ("--root", "bank", "--store", "missing.db"),
        ("--root", "bank", "--name", "bnak"),
        ("--mcp", "mistyped-command"),
    ],
)
def test_stop_fails_and_makes_no_store_if_there_is_none(tmp_path, flags):
    write(tmp_path, {"bank/server.py": BANK})
    done = invoke("stop", *flags, cwd=tmp_path)
    assert (done.exit_code, "No server has a store" in done.output) == (1, True)
    assert not [*tmp_path.rglob("*.db"), *Path.home().rglob("*.db")]


@pytest.mark.parametrize("store", ["default", "under a host", "table", "postgres"])
def test_a_project_is_stopped_before_its_first_start(tmp_path, request, monkeypatch, store):
    write(tmp_path, {"server.py": BANK})
    if store == "table":
        write(tmp_path, {"pyproject.toml": '[tool.mcptoolforge]\nname = "bank"\nstore = "a/b.db"'})
    elif store == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        for name, value in (keys_for(url) | {"MCPTOOLFORGE_STORE": url}).items():
            monkeypatch.setenv(name, value)
    done = invoke("stop", cwd=tmp_path)
    assert (done.exit_code, "bank had no store here" in done.stderr) == (0, True), done.output
    if store == "under a host":
        monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    assert "An operator stopped" in invoke("call", "pay", "amount=1", "--yes", cwd=tmp_path).output
    assert on_terminal([*COMMAND, "resume"], cwd=tmp_path, typed="y\n").returncode == 0
    assert invoke("call", "pay", "amount=2", "--yes", cwd=tmp_path).exit_code == 0
    assert (tmp_path / "paid.txt").read_text() == "2\n"


def test_a_project_whose_store_is_in_memory_is_not_said_to_be_stopped(tmp_path, monkeypatch):
    write(tmp_path, {"server.py": BANK})
    monkeypatch.setenv("MCPTOOLFORGE_STORE", "memory://")
    done = invoke("stop", cwd=tmp_path)
    assert (done.exit_code, "keeps its store in memory" in done.output) == (1, True)


@pytest.mark.parametrize(("tool", "status"), [("pay", 0), ("p*", 0), ("Pay", 1), ("look", 1)])
def test_a_projects_writes_are_known_before_their_first_call(tmp_path, tool, status):
    write(tmp_path, {"server.py": f"{BANK}\nserver.add_read(lambda: 1, 'look')\n"})
    done = invoke("stop", "--tool", tool, cwd=tmp_path)
    assert done.exit_code == status, done.output
    assert ("Did you mean 'pay'?" in done.stderr) == (tool == "Pay")


async def test_the_inbox_of_several_stores_stops_the_others_if_one_fails(tmp_path):
    (tmp_path / "broken.db").write_text("This is no database. " * 100)
    stores = [Store(str(tmp_path / f"{e}.db"), e, OpenedBy.SERVER) for e in ("broken", "good")]
    operator = Viewer(ViewerRole.LOCAL_USER, "inbox", can_settle=True)
    with closing(stores[0]), closing(stores[1]):
        with pytest.raises(InboxRefusedError, match="NOT stopped: broken"):
            await CombinedActions(stores).stop(operator, StopForm())
        assert len(await stores[1].stops.standing()) == 1


def test_in_a_project_stop_finds_the_store_as_audit_does(tmp_path):
    write(tmp_path, {"server.py": BANK})
    assert invoke("call", "pay", "amount=1", "--yes", cwd=tmp_path).exit_code == 0
    views = ["status"], ["explain", "pay", "amount=2"]
    assert not any("STOPPED" in invoke(*each, cwd=tmp_path).output for each in views)
    assert "bank in " in invoke("stop", cwd=tmp_path).output
    assert all("STOPPED" in invoke(*each, cwd=tmp_path).output for each in views)
    assert "mcptoolforge resume --name bank" in invoke("status", cwd=tmp_path).output
    assert "An operator stopped" in invoke("call", "pay", "amount=2", "--yes", cwd=tmp_path).output
    assert (tmp_path / "paid.txt").read_text() == "1\n"


@pytest.mark.parametrize("layer", ["middleware", "intercept"])
def test_a_write_that_middleware_keeps_back_is_in_the_trail(shop, layer):
    def reply_to(order):
        if order == 1:
            raise ToolError("Not on a Friday.")
        if order == 2:
            raise RuntimeError("the password is hunter2")
        return {3: "Done.", 4: ToolResult("Over the limit.", is_error=True)}.get(order)

    async def middleware(context, call_next):
        return reply_to(context.arguments.get("order")) or await call_next()

    async def intercept(request, call_next):
        order = request.params.get("arguments", {}).get("order")
        if reply_to(order) is None:
            return await call_next()
        text = "Done." if order == 3 else "Over the limit."
        return {"content": [{"type": "text", "text": text}], "isError": order == 4}

    getattr(shop.server, layer)(locals()[layer])
    with shop.client() as client:
        for order in (1, 2, 3, 4, 5):
            try:
                client.call_tool("log", {"order": order})
            except Exception as error:
                assert order != 5, error
        client.call_tool("balance")
        kept_back = [each for each in client.audit("others") if each["tool"] == "log"]
    assert shop.made == ["log 5"]
    assert [(e["arguments"]["order"], e["decision"], e["result"]) for e in kept_back] == [
        (1, "refused by middleware", "Not on a Friday."),
        (2, "refused by middleware", "RuntimeError"),
        (3, "answered by middleware", None),
        (4, "refused by middleware", "Over the limit."),
    ]
    assert "hunter2" not in json.dumps(kept_back)


def test_a_secret_that_middleware_added_is_masked_in_its_refusal(shop):
    @shop.server.middleware
    async def add_key(context, call_next):
        context.arguments["key"] = SecretStr("correct horse")
        raise ToolError("The bank does not know correct horse.")

    @shop.server.write
    def charge(order: int, key: SecretStr) -> None: ...

    with shop.client() as client:
        with pytest.raises(ToolError):
            client.call_tool("charge", {"order": 1})
        reason = client.audit("others")[-1]["result"]
    assert reason.startswith("The bank does not know [secret ")


def test_a_mounted_tool_is_stopped_by_its_own_name_too(shop):
    mall, ticked = MCPServer("shop"), {"action": "accept", "content": {"grant": True}}
    mall.mount(shop.server, prefix="north")
    with MCPTestClient(mall, store=shop.store, answers=lambda question: ticked) as client:
        client.call_tool("north_move", {"order": 1})
        assert "Ended 1 grant(s)" in shop.stop("--tool", "move", status=1)
        with pytest.raises(WritesStoppedError):
            client.call_tool("north_move", {"order": 2})
        client.call_tool("north_tag", {"order": 3})
    assert shop.made == ["move 1", "tag 3"]


def test_a_stop_leaves_the_grant_of_a_tool_whose_name_only_ends_the_same(shop):
    shop.server.add_write(lambda order: None, "bulk_move", rules=[Grant(5, "1h")])
    ticked = {"action": "accept", "content": {"grant": True}}
    with MCPTestClient(shop.server, store=shop.store, answers=lambda question: ticked) as client:
        client.call_tool("bulk_move", {"order": 1})
        client.call_tool("move", {"order": 1})
        assert "Ended 1 grant(s)" in shop.stop("--tool", "move")
        client.call_tool("bulk_move", {"order": 2})
        assert len(client.asked) == 2


def test_each_new_note_of_a_stop_is_recorded_with_its_secrets_masked(shop):
    for note in ("First", "First", "Leaked: password=Note9Secret"):
        shop.stop("--note", note)
    with shop.client() as client:
        notes = [each["note"] for each in client.audit("others") if each["decision"] == "stopped"]
    assert [each.partition("[secret")[0] for each in notes] == ["First", "Leaked: password="]
    assert shop.resume().returncode == 0
    with shop.client() as client:
        assert client.call_tool("log", {"order": 1}) == "Logged."
