"""Confirmed writes a second, 16 at a time, today and in the last release.

The validator, the question and the body are sync functions, and the server may use every core.
"""

import contextlib
import tempfile
import time
from functools import partial
from statistics import median
from typing import NamedTuple

from bench import driver, postgres, release, writers

AT_ONCE = 16
TURNS = 9
SECONDS = 1
FOR_CHAINING = 0.5


class Turn(NamedTuple):
    writes_a_second: float
    processor_ms_each: float
    thread_switches_each: float


@contextlib.contextmanager
def over_stdio(env):
    """Gives the process, and a function that writes for so many seconds."""
    with driver.over_stdio(driver.OURS, env) as pipe:
        yield pipe.process, partial(writers.write_over_stdio, pipe=pipe, at_once=AT_ONCE)


@contextlib.contextmanager
def over_http(env):
    with driver.over_http(driver.OURS, env) as (process, port):
        yield process, partial(writers.write_over_http, port=port, clients=AT_ONCE)


def one_turn(process, write_for):
    seconds, switches = driver.processor_seconds(process), driver.thread_switches(process)
    writes, duration = write_for(SECONDS)
    # A server chains its events a moment later, and that must not fall into the other's turn.
    time.sleep(FOR_CHAINING)
    return Turn(
        writes / duration,
        (driver.processor_seconds(process) - seconds) / writes * 1e3,
        (driver.thread_switches(process) - switches) / writes,
    )


def compare(serving, new_store, released_source):
    """Each version has a store of its own, since their formats differ."""
    with contextlib.ExitStack() as stack:
        servers = []
        for name, source in (("today", ""), ("release", released_source)):
            store = new_store(f"{name}_{serving.__name__}")
            env = {
                "BENCH_VARIANT": "sync writes",
                "PYTHONPATH": source,
                "MCPTOOLFORGE_STORE": store,
            }
            servers.append(stack.enter_context(serving(env)))
        # The first turn opens the store, and loads what a write needs.
        _, *pairs = ([one_turn(*server) for server in servers] for _ in range(TURNS + 1))
    ratios = [ours.writes_a_second / theirs.writes_a_second for ours, theirs in pairs]
    today, released = (
        Turn(*map(median, zip(*turns, strict=True))) for turns in zip(*pairs, strict=True)
    )
    return [
        f"{today.writes_a_second:,.0f} ({released.writes_a_second:,.0f})",
        f"{median(ratios):.1f}",
        f"{min(ratios):.1f} to {max(ratios):.1f}",
        f"{today.processor_ms_each:.2f} ({released.processor_ms_each:.2f})",
        f"{today.thread_switches_each:.0f} ({released.thread_switches_each:.0f})",
    ]


def main():
    # The system's temporary folder may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=".") as folder, postgres.both_stores(folder) as stores:
        source = release.unpack(folder)
        rows = [
            [transport, store, *compare(serving, new_store, source)]
            for store, new_store in stores.items()
            for transport, serving in (("stdio", over_stdio), ("HTTP", over_http))
        ]
    headings = [
        *("Transport", "Store", "Writes/s", "Today ÷ release", "In single turns"),
        *("Processor ms each", "Thread switches each"),
    ]
    title = f"Confirmed writes, {AT_ONCE} at a time, {TURNS} turns. The last release is in brackets"
    driver.show(title, headings, rows)
