"""How soon an approved write starts, and what it takes to list and search many requests."""

import contextlib
import random
import re
import secrets
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import httpx2

from bench import driver, postgres

APPROVALS = 20
REQUESTS = 10_000
PAGE = 50
SEARCHED = (100, 1000)
SERVER = [sys.executable, driver.SERVERS / "approving.py"]
CALLER, APPROVER, KEY = (secrets.token_hex(32) for _ in range(3))


def wait_until_idle(process):
    """A server listens before its task engine has started."""
    while True:
        before = driver.processor_seconds(process)
        time.sleep(4)
        if driver.processor_seconds(process) - before < 0.4:
            return


@contextlib.contextmanager
def served(store, starts):
    """Gives the process, and an approver's client."""
    env = {"MCPTOOLFORGE_STORE": store, "MCPTOOLFORGE_KEYS": KEY, "BENCH_STARTS": starts}
    env |= {"BENCH_CALLER": CALLER, "BENCH_APPROVER": APPROVER}
    with driver.over_http(SERVER, env) as (process, port):
        wait_until_idle(process)
        options = {"headers": {"Authorization": f"Bearer {APPROVER}"}, "timeout": 60}
        with httpx2.Client(base_url=f"http://127.0.0.1:{port}", **options) as client:
            yield process, client


def ask(client, order):
    """The id of the new request."""
    headers = driver.http_headers("pay") | {"Authorization": f"Bearer {CALLER}"}
    reply = client.post("/mcp", content=driver.call("pay", {"order": order}), headers=headers)
    return re.search(r"The request is (\w+)", reply.text)[1]


def seconds_to_start(client, order, starts):
    path = f"/approvals/api/requests/{ask(client, order)}"
    # The server polls, so the approvals must not fall into step with it.
    time.sleep(random.uniform(0.5, 1.5))
    starts.write_text("")
    sent_at = time.time()
    client.post(path, json={"decision": "approve", "version": 1}).raise_for_status()
    while not starts.read_text():
        assert time.time() < sent_at + 60, "An approved write did not start."
        time.sleep(0.05)
    return float(starts.read_text()) - sent_at


def measure_starts(store, starts):
    with served(store, starts) as (_, client):
        times = [seconds_to_start(client, order, starts) for order in range(APPROVALS)]
    return [f"{each * 1e3:,.0f}" for each in (times[0], median(times), max(times))]


def measure_listing(store, starts):
    with served(store, starts) as (_, client), ThreadPoolExecutor(4) as threads:
        made = set(threads.map(lambda order: ask(client, order), range(REQUESTS)))
    # A new process, so that the listing cannot hide in memory that was freed before it.
    with served(store, starts) as (process, client):
        listed, times, memory, cursor = [], [], [], ""
        while cursor is not None:
            began = time.perf_counter()
            reply = client.get("/approvals/api/requests", params={"limit": PAGE, "cursor": cursor})
            times.append(time.perf_counter() - began)
            memory.append(driver.status_of(process)[0])
            listed += [each["id"] for each in reply.json()["requests"]]
            cursor = reply.json()["next"]
    assert len(listed) == REQUESTS and set(listed) == made
    return [
        *(f"{median(some) * 1e3:.1f}" for some in (times[:10], times[-10:])),
        *(f"{each:.1f}" for each in (memory[0], max(memory))),
    ]


def measure_search(new_store, starts):
    """The search finds one request, so it must look at all of them.

    The two servers take turns, so that other work on the machine slows both alike.
    """
    query, seconds = {"search": "pay order 77777777", "order": "urgent"}, {}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        for waiting in SEARCHED:
            _, client = stack.enter_context(served(new_store(f"search{waiting}"), starts))
            list(threads.map(partial(ask, client), [77777777, *range(1, waiting)]))
            seconds[client] = []
        for client in [*seconds] * 200:
            began = time.perf_counter()
            reply = client.get("/approvals/api/requests", params=query)
            seconds[client].append(time.perf_counter() - began)
            assert len(reply.json()["requests"]) == 1
    few, many = map(median, seconds.values())
    return [f"{few * 1e3:.1f}", f"{many * 1e3:.1f}", f"{many / few:.2f}"]


def main():
    with tempfile.TemporaryDirectory(dir=".") as folder, postgres.both_stores(folder) as stores:
        starts = Path(folder, "starts")
        rows = [[name, *measure_starts(new("starts"), starts)] for name, new in stores.items()]
        title = f"From sending an approval to the start of its write, in ms, {APPROVALS} times"
        driver.show(title, ["Store", "The first", "Median", "Slowest"], rows)
        rows = [[name, *measure_search(new, starts)] for name, new in stores.items()]
        headings = ["Store", *(f"{each:,} waiting, ms" for each in SEARCHED), "Ratio"]
        driver.show("Searching the inbox", headings, rows)
        rows = [[name, *measure_listing(new("listing"), starts)] for name, new in stores.items()]
        headings = ["Store", "Early page, ms", "Late page, ms", "MB after one page", "Most MB"]
        driver.show(f"Listing {REQUESTS:,} waiting requests, {PAGE} to a page", headings, rows)
