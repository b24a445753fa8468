"""After a restore from a backup, nothing that was spent since then can be used again."""

import asyncio
import contextlib
import json
import shutil
import sqlite3
import subprocess

import pytest
from login.provider import Provider
from store import test_formats as formats
from store.since_format_2 import signing_in_at
from store.trails import failure, only_sqlite, success
from store.trails import shop as shop
from support.http_server import HttpServer
from support.http_service import running_service
from support.jobs import FILE, TASKS, Workshop, poll, text_of
from support.project_cli import COMMAND, on_terminal
from support.rounds import YES, begin, send
from support.stdio import wait_until

from mcptoolforge import ApprovalRequiredError, Principal, WritesStoppedError
from mcptoolforge._approvals.resuming import Resuming, Resumption
from mcptoolforge._store.stops import new_stop
from mcptoolforge.errors import ApprovalPendingError
from mcptoolforge.rules import Allow, Approval, Budget, Grant, Once


def back_up(shop):
    """Gives a function that restores the store in place, with the database's own tools."""
    file = shop.folder / "backup"
    if shop.store.startswith("postgresql"):
        subprocess.run(["pg_dump", "-Fc", "-f", file, shop.store], check=True)
        command = ["pg_restore", "--clean", "--single-transaction", "-d", shop.store, file]
        return lambda: subprocess.run(command, check=True)

    def copy(source, target):
        reading, writing = sqlite3.connect(source), sqlite3.connect(target)
        with contextlib.closing(reading), contextlib.closing(writing):
            reading.backup(writing)

    copy(shop.store, file)
    return lambda: copy(file, shop.store)


def restores_in(shop):
    listed = shop.audit("--view", "others", "--outcome", "store restored", "--json")
    return json.loads(success(listed))


@pytest.fixture(autouse=True)
def no_restore_is_too_quick(monkeypatch):
    monkeypatch.setattr("mcptoolforge._store.witness._CHECK_EVERY", 0)


async def test_a_running_server_notices_and_no_spent_yes_works_again(shop, caplog):
    client, replica = shop.start(), shop.start()
    await client.call_tool_async("refund", {"order": 1})
    client._store.chain.catch_up()
    restore = back_up(shop)
    spent = (await begin(client, "refund", order=2)).answered()
    await send(client, spent)
    await replica.call_tool_async("refund", {"order": 3})
    restore()
    for each in (client, replica):
        await send(each, spent)
        each._store.chain.catch_up()
    await replica.call_tool_async("refund", {"order": 4})
    assert shop.paid == [1, 2, 3, 4]
    assert len(restores_in(shop)) == 1
    assert "has lost what was committed" in caplog.text
    replica._store.chain.catch_up()
    assert "a restore was recorded" in success(shop.audit("--verify"))


def test_an_idle_replica_notices_the_loss_of_other_replicas_events(shop):
    idle = shop.start(Allow())
    idle.call_tool("refund")
    idle._store.chain.catch_up()
    restore = back_up(shop)
    shop.serve(1)
    idle._store.chain.catch_up()
    restore()
    wait_until(lambda: restores_in(shop))


@only_sqlite
async def test_a_sqlite_store_is_noticed_at_the_next_start(shop):
    shop.serve(1)
    restore = back_up(shop)
    client = shop.start()
    spent = (await begin(client, "refund", order=2)).answered()
    await send(client, spent)
    client._store.close()
    restore()
    assert (await send(shop.start(), spent)).code == -32602
    assert (shop.paid, len(restores_in(shop))) == ([0, 2], 1)


@only_sqlite
def test_a_store_that_was_deleted_between_two_starts_is_simply_new(shop):
    shop.serve(1)
    for file in shop.folder.glob("store.db*"):
        if "seen" not in file.name:
            file.unlink()
    shop.serve(1)
    assert restores_in(shop) == []
    assert "verifies: 3 events" in success(shop.audit("--verify"))


async def test_the_command_ends_confirmations_and_grants(shop):
    client = shop.start(Grant(calls=5, within=600))
    await send(client, (await begin(client, "refund")).answered(YES | {"content": {"grant": True}}))
    assert len(await client._store.grants.standing()) == 1
    other = shop.start()
    open_yes = (await begin(other, "refund", order=2)).answered()
    assert "add --yes" in failure(shop.command("restored"))
    success(shop.command("restored", "--yes"))
    await send(other, open_yes)
    assert (shop.paid, await client._store.grants.standing()) == ([1], [])
    assert "(terminal)" in restores_in(shop)[0]["caller"]


@pytest.mark.parametrize("number", [1, 2])
async def test_a_backup_from_before_an_upgrade_is_upgraded_once_the_operator_agrees(
    shop, monkeypatch, number
):
    if number > 1:
        formats.set_up_as_then(monkeypatch)
    if shop.store.startswith("postgresql"):
        formats.restore(number, shop.store)
        held = formats.held_with(number, "sql")
    else:
        shutil.copy(formats.fixture_of(number, "sqlite"), shop.store)
        held = formats.held_with(number, "sqlite")
    name = "--name", formats.name_in(number)
    assert "also upgrades the store" in failure(shop.command("restored", *name))
    assert "nothing of 'shpo'" in failure(shop.command("restored", "--name", "shpo", "--yes"))
    assert shop.edit("SELECT format FROM mcptoolforge_meta") == [(number,)]
    success(shop.command("restored", *name, "--yes"))
    async with formats.shop(shop.store, number, paid := [], "now") as client:
        shop.clients.append(client)
        await send(client, held["unspent"])
        outcomes = [each["outcome"] for each in await client.audit_async("others")]
        client._store.chain.catch_up()
    assert (paid, outcomes.count("store restored")) == ([], 1)
    success(shop.audit("--verify", *name))


async def test_logins_end_on_a_server_that_has_just_seen_them(shop):
    with running_service() as service:
        async with signing_in_at(Provider(service), shop.store) as host:
            tokens = await host.log_in()
            assert await host.call(tokens) != 401
            success(shop.command("restored", "--yes", "--name", "office"))
            async with asyncio.timeout(30):
                while await host.call(tokens) != 401:
                    await asyncio.sleep(0.05)
            assert (await host.refresh(tokens)).status_code == 400


@pytest.mark.parametrize("confirm", [True, False])
@pytest.mark.parametrize("limit", [Once("order", within="1d"), Budget("amount", 25, "1d")])
async def test_a_write_that_a_lost_limit_might_have_stopped_is_asked_about(shop, limit, confirm):
    client = shop.start(Allow(), limit, confirm=confirm)
    await client.call_tool_async("refund", {"order": 1})
    client._store.chain.catch_up()
    restore = back_up(shop)
    await client.call_tool_async("refund", {"order": 2})
    restore()
    asked = await begin(client, "refund", order=2)
    assert "restored from a backup" in json.dumps(asked.result["inputRequests"])
    assert shop.paid == [1, 2]
    await send(client, asked.answered())
    assert shop.paid == [1, 2, 2]
    client.advance("25h")
    assert (await begin(client, "refund", order=3)).text == "refund 4"


@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_request_goes_back_to_its_approvers_with_a_warning(shop, is_noticed):
    rule, people = Approval(by="finance", count=2), []

    def start():
        ann = shop.start(rule, principal=Principal("ann"))
        people[:] = [ann.as_caller(Principal(name, scopes=["finance"])) for name in ("bo", "cy")]
        return ann

    with start() as ann:
        with pytest.raises(ApprovalPendingError) as pending:
            ann.call_tool("refund")
        request = pending.value.request
        people[0].decide(request)
        ann._store.chain.catch_up()
        restore = back_up(shop)
        assert people[1].decide(request)["outcome"] == "ok"
        if is_noticed:
            restore()
            assert "may already have been" in people[1].list_approvals()[0]["warning"]
    if not is_noticed:
        ann._store.close()
        restore()
        shop.forget_what_was_seen()
        success(shop.command("restored", "--yes"))
    with start():
        answered = people[1].decide(request)
    assert (answered["status"], answered["version"], shop.paid) == ("waiting", 2, [1])
    assert "may already have been made" in answered["warning"]
    assert len(restores_in(shop)) == 1


def test_a_yes_from_a_terminal_is_not_spent_twice(shop):
    client = shop.start(answers=None)
    with pytest.raises(ApprovalRequiredError) as waiting:
        client.call_tool("refund")
    client.approve(waiting.value.code)
    client._store.chain.catch_up()
    restore = back_up(shop)
    client.call_tool("refund")
    restore()
    with pytest.raises(ApprovalRequiredError) as again:
        client.call_tool("refund")
    assert (shop.paid, again.value.code == waiting.value.code) == ([1], False)
    client.approve(again.value.code)
    client.call_tool("refund")
    assert "restored from a backup" in client.audit()[-1]["warning"]


@only_sqlite
def test_a_task_from_the_backup_does_not_make_its_write(shop):
    workshop = Workshop(shop.folder, shop.store)
    with HttpServer.run("--file", FILE, env=workshop.env) as server:
        client = server.client(capabilities=TASKS)
        task = client.result("tools/call", {"name": "confirming_task", "arguments": {"name": "a"}})
        assert poll(client, task)["status"] == "input_required"
        success(shop.command("restored", "--yes", "--name", "workshop"))
        client.result(
            "tasks/update", {"taskId": task["taskId"], "inputResponses": {"confirm": YES}}
        )
        assert "may already have been made" in text_of(poll(client, task)["result"])
    assert workshop.lines("a.ended") == []


@only_sqlite
def test_commands_notice_before_a_server_starts(shop):
    (shop.folder / "server.py").write_text(
        "from mcptoolforge import MCPServer\n"
        "from mcptoolforge.rules import Allow, Once\n"
        "server = MCPServer('shop')\n"
        "server.add_write(lambda order: None, 'refund', rules=[Allow(), Once(within='1d')])\n"
    )
    explain = "explain", "--file", "server.py", "refund", "order=9"
    shop.serve(1)
    restore = back_up(shop)
    shop.serve(2)
    assert "Decision: allow" in success(shop.command(*explain))
    restore()
    assert "has lost what a server committed" in failure(shop.audit("--verify"))
    failure(shop.audit("--checkpoint"))
    explained = success(shop.command(*explain))
    assert "Decision: ask" in explained
    assert "restored from a backup" in explained
    assert restores_in(shop) == []
    success(shop.command("restored", "--yes"))
    success(shop.audit("--verify"))


def resume(shop):
    command = [*COMMAND, "resume", "--store", shop.store, "--name", "shop"]
    assert "Resumed all writes" in on_terminal(command, cwd=shop.folder, typed="y\n").stdout


def assert_stopped(client):
    with pytest.raises(WritesStoppedError, match="Incident 7"):
        client.call_tool("refund", {"order": 7})


def test_a_running_server_puts_back_a_stop_that_was_lost(shop):
    client, replica = shop.start(Allow()), shop.start(Allow())
    client.call_tool("refund")
    client._store.chain.catch_up()
    restore = back_up(shop)
    success(shop.command("stop", "--note", "Incident 7"))
    assert_stopped(client)
    assert_stopped(replica)
    restore()
    for each in (client, replica, shop.start(Allow())):
        assert_stopped(each)
    listed = shop.audit("--view", "others", "--outcome", "stopped", "--json")
    assert (len(json.loads(success(listed))), len(restores_in(shop))) == (1, 1)
    resume(shop)
    replica.call_tool("refund", {"order": 2})
    assert (shop.paid, len(restores_in(shop))) == ([1, 2], 1)


@only_sqlite
@pytest.mark.parametrize("first", ["server", "restored", "resume", "new store"])
def test_a_stop_that_no_server_has_seen_outlasts_a_restore(shop, first):
    shop.serve(1)
    restore = back_up(shop)
    success(shop.command("stop", "--note", "Incident 7"))
    restore()
    if first == "restored":
        assert "Still stopped: all writes" in success(shop.command("restored", "--yes"))
    elif first == "new store":
        for file in shop.folder.glob("store.db*"):
            if "seen" not in file.name:
                file.unlink()
    if first != "resume":
        assert_stopped(shop.start(Allow()))
    resume(shop)
    shop.start(Allow()).call_tool("refund", {"order": 2})
    assert shop.paid == [0, 2]


@only_sqlite
def test_a_stop_that_had_ended_does_not_come_back(shop):
    shop.serve(1)
    restore = back_up(shop)
    success(shop.command("stop"))
    resume(shop)
    restore()
    shop.serve(1)
    assert shop.paid == [0, 0]
    assert "No stop stands. If one was pressed" in success(shop.command("restored", "--yes"))


def test_an_idle_server_does_not_put_back_a_stop_whose_end_retention_has_removed(shop):
    idle, other = (shop.start(Allow(), days_ago=10, audit_retention_days=5) for _ in range(2))
    idle.call_tool("refund")
    stop = new_stop("shop", None, None, "Olga", "Incident 7")
    asyncio.run(idle._store.stops.press(stop, ["shop"]))
    assert_stopped(idle)
    resuming = Resuming(other._store.database, "shop")
    assert asyncio.run(resuming.resume(Resumption([stop.id], "Olga", [], [])))
    other._store.chain.catch_up()
    shop.serve(1, audit_retention_days=5)
    assert shop.edit("SELECT 1 FROM mcptoolforge_events WHERE kind = 'resumed'") == []
    idle._store.clock.ahead = 0
    idle.call_tool("refund", {"order": 2})
    assert (shop.paid, restores_in(shop)) == ([1, 0, 2], [])
