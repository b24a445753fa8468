import contextlib
import sqlite3
import sys
from pathlib import Path

import pytest
from support.http_server import HttpServer
from support.jobs import FILE, TASKS, YES, Workshop, confirmed, poll, text_of
from support.stdio import StdioServer, wait_until


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


def start(shop, **env):
    arguments = "-m", "mcptoolforge", "run", "--file", FILE
    return StdioServer(*arguments, capabilities=TASKS, env=shop.env | env)


def test_after_a_kill_only_what_may_repeat_runs_again(shop):
    names = ["read_task", "idempotent_task", "plain_task", "checked_task", "paying_task"]
    with start(shop) as first:
        tasks = {name: first.call(name, name=name) for name in names[:4]}
        payment = confirmed(first, "paying_task", name="paying_task")
        tasks["paying_task"] = first.result("tools/call", payment)
        asking = first.call("confirming_task", name="asking")
        poll(first, asking)
        for name in names:
            shop.wait_for(f"{name}.began")
        shop.release("late")
        late = first.call("plain_task", name="late")
    for name in names:
        shop.release(name)
    with start(shop) as second:
        answer = {"taskId": asking["taskId"], "inputResponses": {"confirm": YES}}
        second.result("tasks/update", answer)
        texts = {name: text_of(poll(second, task)["result"]) for name, task in tasks.items()}
        assert text_of(poll(second, asking)["result"]) == "asking"
        assert poll(second, late)["status"] == "completed"
        assert second.result("tools/call", payment)["taskId"] == tasks["paying_task"]["taskId"]
    assert [len(shop.lines(f"{name}.began")) for name in names] == [2, 2, 1, 1, 1]
    assert [texts[name] for name in names[:2]] == names[:2]
    assert all("outcome unknown" in texts[name] for name in names[2:])
    assert len(shop.lines("late.began")) <= 1


def test_over_http_a_task_goes_on_after_a_clean_stop_with_nobody_polling(shop):
    with HttpServer.run("--file", FILE, env=shop.env) as first:
        first.client(capabilities=TASKS).call("read_task", name="a")
        shop.wait_for("a.began")
    assert first.process.returncode == 0
    shop.release("a")
    with HttpServer.run("--file", FILE, env=shop.env):
        assert shop.wait_for("a.ended")


def test_on_stdio_a_task_runs_in_the_process_of_its_client(shop):
    shop.release("mine")
    shop.release("theirs")
    with start(shop) as mine, start(shop) as theirs:
        poll(theirs, theirs.call("read_task", name="theirs"))
        for task in [mine.call("plain_task", name="mine") for _ in range(40)]:
            poll(mine, task)
        assert shop.lines("mine.began") == [str(mine.process.pid)] * 40
        mine.finish()
        assert mine.process.returncode == 0 and "Traceback" not in mine.stderr
    assert (shop.folder / "store.db-tasks").stat().st_mode & 0o077 == 0


def test_a_replica_runs_only_the_tools_that_it_serves_and_by_the_makers_policy(shop):
    shop.release("a")
    laxer = "--tools", "read_task,confirming_task", "--without-elicitation", "allow"
    with (
        HttpServer.run("--file", FILE, env=shop.env) as maker,
        HttpServer.run("--file", FILE, *laxer, env=shop.env),
    ):
        client = maker.client(capabilities={"extensions": TASKS["extensions"]})
        for _ in range(4):
            names = "plain_task", "confirming_task", "read_task"
            plain, confirming, _ = (client.call(name, name="a") for name in names)
            assert text_of(poll(client, plain)["result"]) == "a"
            assert poll(client, confirming)["error"]["code"] == -32021


def is_gone(server, task):
    reply = server.request("tasks/get", {"taskId": task["taskId"]})
    return reply.get("error", {}).get("code") == -32602


def test_an_expired_task_is_gone_and_its_body_stopped(shop):
    with start(shop, WORKSHOP_TTL=3) as server:
        # The first task waits for the engine to load, which may take all of its time.
        while not shop.lines("a.began"):
            task = server.call("read_task", name="a")
            wait_until(lambda task=task: shop.lines("a.began") or is_gone(server, task))
        shop.wait_for("a.cancelled")
        assert is_gone(server, task)
    with start(shop), contextlib.closing(sqlite3.connect(shop.folder / "store.db")) as store:
        sql = "SELECT 1 FROM mcptoolforge_records WHERE kind = 'task'"
        wait_until(lambda: not store.execute(sql).fetchall())


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_engine_opens_no_network_socket(shop):
    shop.release("a")
    with start(shop) as server:
        poll(server, server.call("read_task", name="a"))
        process = Path("/proc", str(server.process.pid))
        own = {str(link.resolve()).rpartition("/")[2] for link in (process / "fd").iterdir()}
        tables = [process / "net" / name for name in ("tcp", "tcp6", "udp", "udp6")]
        rows = [
            row for each in tables if each.exists() for row in each.read_text().splitlines()[1:]
        ]
        assert any(name.startswith("socket:") for name in own), "the loop's own pair was not seen"
        assert not own & {f"socket:[{row.split()[9]}]" for row in rows}


def test_progress_does_not_write_a_tasks_arguments_again(shop, tmp_path):
    source = (
        "import time\nfrom mcptoolforge import Context, MCPServer\nserver = MCPServer()\n"
        "@server.read(task=True)\ndef scan(text: str, ctx: Context):\n"
        "    for step in range(30):\n        ctx.report_progress(step)\n        time.sleep(0.05)\n"
    )
    (tmp_path / "scan.py").write_text(source)
    arguments = "-m", "mcptoolforge", "run", "--file", tmp_path / "scan.py"
    with StdioServer(*arguments, capabilities=TASKS, env=shop.env) as server:
        task = server.call("scan", text="x" * 1_000_000)
        poll(server, task, lambda task: task.get("statusMessage") or task["status"] != "working")
        with contextlib.closing(sqlite3.connect(shop.folder / "store.db")) as store:
            sizes = "SELECT max(length(body)) FROM mcptoolforge_records WHERE kind = ?"
            assert store.execute(sizes, ["task"]).fetchone()[0] < 10_000
            assert poll(server, task)["status"] == "completed"
            assert store.execute(sizes, ["task request"]).fetchone() == (None,)
