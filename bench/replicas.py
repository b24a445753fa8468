"""Confirmed writes a second over HTTP, on the PostgreSQL that MCPTOOLFORGE_STORE names."""

import contextlib
import http.client
import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import driver
from bench.features import confirm

CLIENTS = 16
SECONDS = 8


def write_until(port, deadline):
    connection, times = http.client.HTTPConnection("127.0.0.1", port), []

    def ask(body):
        connection.request("POST", "/mcp", body, driver.http_headers("pay"))
        return connection.getresponse().read()

    with contextlib.closing(connection):
        while (began := time.perf_counter()) < deadline:
            confirm(ask)
            times.append(time.perf_counter() - began)
    return times


def main():
    url = os.environ.get("MCPTOOLFORGE_STORE", "")
    if not url.startswith("postgres"):
        raise SystemExit("Set MCPTOOLFORGE_STORE to an empty PostgreSQL database.")
    env, rows = {"BENCH_VARIANT": "writes", "MCPTOOLFORGE_STORE": url}, []
    for count, clients in ((1, 1), (1, CLIENTS), (3, CLIENTS)):
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
            servers = [
                stack.enter_context(driver.over_http(driver.OURS, env)) for _ in range(count)
            ]
            for _, port in servers:
                write_until(port, time.perf_counter() + 0.5)
            before = sum(driver.processor_seconds(process) for process, _ in servers)
            deadline = time.perf_counter() + SECONDS
            work = [
                pool.submit(write_until, servers[n % count][1], deadline) for n in range(clients)
            ]
            times = [each for done in work for each in done.result()]
            spent = sum(driver.processor_seconds(process) for process, _ in servers) - before
        figures = len(times) / SECONDS, median(times) * 1e3, spent / len(times) * 1e3
        rows.append([count, clients, *(f"{each:,.1f}" for each in figures)])
    headings = ["Replicas", "Clients", "Writes/s", "Median, ms", "Replica CPU for each, ms"]
    driver.show("Confirmed writes on PostgreSQL", headings, rows)
