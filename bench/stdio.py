"""Start-up, round trips and memory over stdio. The driver shares one core with the server."""

import time
from collections import defaultdict
from statistics import median

from bench import driver

TURNS = 7
CALLS = {
    "Async `add`, µs": (driver.call("add", {"a": 20, "b": 22}), "42"),
    "Sync `add`, µs": (driver.call("add_sync", {"a": 20, "b": 22}), "42"),
    "100 model rows, µs": (driver.call("rows", {"count": 100}), "customer-99"),
}


def measure(command, figures):
    began = time.perf_counter()
    with driver.over_stdio(command) as pipe:
        listing = pipe.ask(driver.request("tools/list"))
        figures["Spawn to first `tools/list`, ms"].append((time.perf_counter() - began) * 1e3)
        assert listing.count(b'"inputSchema"') == 20, listing[:500]
        for case, (message, expected) in CALLS.items():
            assert expected in driver.text_of(pipe.ask(message))
            pipe.round_trips(message, 0.3)
            figures[case].append(median(pipe.round_trips(message, 0.5)) * 1e6)
        figures["Resident memory, MB"].append(driver.status_of(pipe.process)[0])


def main():
    servers = driver.PYTHON_SERVERS | driver.typescript_server()
    figures = {name: defaultdict(list) for name in servers}
    with driver.pinned(driver.CORES[0]):
        for command in servers.values():  # So that no turn pays for compiling or a cold disk.
            measure(command, defaultdict(list))
        for _ in range(TURNS):
            for name, command in servers.items():
                measure(command, figures[name])
    rows = []
    for case in figures["ours"]:
        found = {name: median(figures[name][case]) for name in servers}
        ratios = found["SDK"] / found["ours"], found["ours"] / found["bare"]
        rows.append([case, *(f"{v:,.0f}" for v in found.values()), *(f"{r:.2f}" for r in ratios)])
    headings = ["Median", *servers, "SDK ÷ ours", "ours ÷ bare"]
    driver.show(f"stdio, 20 tools, {TURNS} turns", headings, rows)
