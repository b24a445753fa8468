"""Stop is pressed again and again, while three replicas take writes as fast as they can."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from replicas.test_faults import FILE, KEYS, settled
from support.http_server import Client, HttpServer
from support.jobs import ASKS, YES, Workshop, text_of
from support.ports import free_port
from support.postgres import Postgres
from support.project_cli import COMMAND, invoke, on_terminal
from support.stdio import wait_until

PRESSES = 5
# Every claim becomes slow between its look at the stops and its commit, so that each press meets
# claims in that state.
SLOW_CLAIMS = """
CREATE FUNCTION linger() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(0.03); RETURN NULL; END'
    LANGUAGE plpgsql;
CREATE TRIGGER linger AFTER INSERT ON mcptoolforge_events FOR EACH ROW
    WHEN (NEW.kind = 'claimed') EXECUTE FUNCTION linger()
"""
CLAIMED = "SELECT count(*) FROM mcptoolforge_events WHERE kind = 'claimed'"


@pytest.mark.timeout(300)
def test_no_write_is_claimed_after_a_stop_is_committed(tmp_path, monkeypatch):
    orders, has_ended, told = itertools.count(), threading.Event(), {}

    def keep_writing(url):
        client = Client(url, capabilities=ASKS)
        while not has_ended.is_set():
            order = next(orders)
            params = {"name": "refund", "arguments": {"order": order}}
            result = settled(client, params)
            if "requestState" in result:
                answer = {
                    "requestState": result["requestState"],
                    "inputResponses": {"confirm": YES},
                }
                result = settled(client, params | answer)
            told[order] = text_of(result)

    def refusals():
        return sum("An operator stopped" in text for text in list(told.values()))

    with contextlib.ExitStack() as stack:
        store = stack.enter_context(Postgres()).new_database()
        shop = Workshop(tmp_path, store)
        shop.env |= KEYS
        monkeypatch.setenv(*next(iter(KEYS.items())))
        replicas = [
            stack.enter_context(HttpServer.run("--file", FILE, port=free_port(), env=shop.env))
            for _ in "abc"
        ]
        database = stack.enter_context(psycopg.connect(store, autocommit=True))
        pool = stack.enter_context(ThreadPoolExecutor(12))
        stack.callback(has_ended.set)
        writers = [pool.submit(keep_writing, f"{each.root}/mcp") for each in replicas * 4]
        wait_until(lambda: shop.lines("refunds"), 60)
        database.execute(SLOW_CLAIMS)
        for press in range(PRESSES):
            made = len(shop.lines("refunds"))
            wait_until(lambda made=made: len(shop.lines("refunds")) > made + 40, 60)
            assert invoke("stop", "--store", store, cwd=tmp_path).exit_code == 0
            claimed, refused = database.execute(CLAIMED).fetchone(), refusals()
            if press == 2:
                replicas[0].process.kill()
                replicas[0].process.wait()
                again = HttpServer.run("--file", FILE, port=replicas[0].port, env=shop.env)
                stack.enter_context(again)
            wait_until(lambda refused=refused: refusals() > refused + 100, 60)
            assert database.execute(CLAIMED).fetchone() == claimed
            resumed = on_terminal([*COMMAND, "resume", "--store", store], cwd=tmp_path, typed="y\n")
            assert resumed.returncode == 0, resumed.stderr
        has_ended.set()
        for each in writers:
            each.result()
        sql = (
            "SELECT kind, arguments FROM mcptoolforge_events"
            " WHERE kind IN ('claimed', 'stopped', 'resumed') ORDER BY number"
        )
        trail = database.execute(sql).fetchall()
    kinds = [kind for kind, _ in itertools.groupby(kind for kind, _ in trail)]
    assert kinds[: 3 * PRESSES] == ["claimed", "stopped", "resumed"] * PRESSES
    claimed = {json.loads(arguments)["order"] for kind, arguments in trail if kind == "claimed"}
    made = set(map(int, shop.lines("refunds")))
    assert made <= claimed
    assert claimed.isdisjoint(order for order, text in told.items() if "operator stopped" in text)
