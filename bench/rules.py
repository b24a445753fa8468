"""What rules cost, and whether a full store costs more than an empty one, over stdio."""

import contextlib
import itertools
import json
import sqlite3
import tempfile
import time
from collections import defaultdict
from statistics import median

from bench import driver, features

TURNS = 9
RECORDS = 1_000_000
NUMBERS = itertools.count(100)
# How the copies of one write's rows differ from it. Their links put them before the chain's start.
COPIES = {
    "events": {"number": "NULL", "record": "id", "claim": "id", "link": "-n", "at": "at - n"},
    "claims": {"id": "fresh.id"},
    "holds": {"claim": "id", "name": "name || n"},
}


def writes(pipe, count=150):
    """Each with other arguments, so that `Once` answers none."""
    times = []
    for a in itertools.islice(NUMBERS, count):
        arguments, yes = {"a": a, "b": 1}, {"confirm": {"action": "accept"}}
        began = time.perf_counter()
        state = json.loads(pipe.ask(driver.call("pay", arguments)))["result"]["requestState"]
        reply = pipe.ask(driver.call("pay", arguments, requestState=state, inputResponses=yes))
        times.append(time.perf_counter() - began)
        assert driver.text_of(reply) == str(a + 1)
    return times


def fill(env):
    """One real write, and then a million copies of its events, its claim and its holds."""
    with driver.over_stdio(driver.OURS, env) as pipe:
        writes(pipe, 1)
    with contextlib.closing(sqlite3.connect(env["MCPTOOLFORGE_STORE"])) as store:
        store.execute("PRAGMA cache_size = -1000000")
        store.execute(
            "CREATE TEMP TABLE fresh AS WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL"
            f" SELECT n + 1 FROM numbers WHERE n < {RECORDS})"
            " SELECT n, lower(hex(randomblob(16))) AS id FROM numbers ORDER BY 2"
        )
        for name, changes in COPIES.items():
            table = f"mcptoolforge_{name}"
            columns = [row[1] for row in store.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changes.get(column, column) for column in columns)
            store.execute(f"CREATE TEMP TABLE one_{name} AS SELECT * FROM {table}")
            store.execute(f"INSERT INTO {table} SELECT {values} FROM fresh CROSS JOIN one_{name}")
        store.commit()
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def main():
    medians = defaultdict(list)
    with tempfile.TemporaryDirectory(dir=".") as folder, driver.pinned(driver.CORES[0]):
        plain = {"BENCH_VARIANT": "writes", "MCPTOOLFORGE_STORE": f"{folder}/plain.db"}
        ruled = {"BENCH_VARIANT": "rules", "MCPTOOLFORGE_STORE": f"{folder}/ruled.db"}
        full = ruled | {"MCPTOOLFORGE_STORE": f"{folder}/full.db"}
        fill(full)
        # Each case, and the one that it is compared with.
        cases = {
            "A read": (plain, features.plain_calls, "A read"),
            "… on a server with rules": (ruled, features.plain_calls, "A read"),
            "A confirmed write": (plain, writes, "A confirmed write"),
            "… with all six rules": (ruled, writes, "A confirmed write"),
            "… and a million records": (full, writes, "… with all six rules"),
        }
        for _ in range(TURNS):
            for case, (env, work, _) in cases.items():
                with driver.over_stdio(driver.OURS, env) as pipe:
                    medians[case].append(median(work(pipe)))
    rows = []
    for case, (_, _, base) in cases.items():
        ratio = median(a / b for a, b in zip(medians[case], medians[base], strict=True))
        rows.append([case, f"{median(medians[case]) * 1e6:,.0f}", f"{ratio:.2f}"])
    driver.show(f"Rules, {TURNS} turns", ["Round trip", "Median, µs", "÷ the row above"], rows)
