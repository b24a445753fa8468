"""Spawn to the whole list of 500 typed tools, no two alike. The driver shares the server's core."""

import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench import driver, varied

TURNS = 7
TOOLS = 500


def measure(command, env):
    """Milliseconds, and resident megabytes."""
    began = time.perf_counter()
    with driver.over_stdio(command, env) as pipe:
        listing = pipe.ask(driver.request("tools/list"))
        took = time.perf_counter() - began
        memory = driver.status_of(pipe.process)[0]
    tools = json.loads(listing)["result"]["tools"]
    assert len({json.dumps(tool["inputSchema"]) for tool in tools}) == TOOLS, listing[:500]
    return took * 1e3, memory


def main():
    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, driver.pinned(driver.CORES[0]):
        Path(folder, "varied_tools.py").write_text(varied.source(TOOLS))
        env = {"PYTHONPATH": folder, "BENCH_MODULE": "varied_tools"}
        for command in driver.PYTHON_SERVERS.values():
            measure(command, env)  # So that no turn pays for compiling or a cold disk.
        for _ in range(TURNS):
            for name, command in driver.PYTHON_SERVERS.items():
                figures[name].append(measure(command, env))
    rows = []
    for name, turns in figures.items():
        took, memory = map(median, zip(*turns, strict=True))
        ratios = [sdk[0] / own[0] for own, sdk in zip(turns, figures["SDK"], strict=True)]
        spread = (f"{each(ratios):.1f}" for each in (median, min, max))
        rows.append([name, f"{took:,.0f}", f"{memory:.0f}", *spread])
    headings = ["Median", "Spawn to the list, ms", "Memory, MB", "SDK ÷ this", "Least", "Most"]
    driver.show(f"Start with {TOOLS} tools, {TURNS} turns", headings, rows)
