"""Confirmed writes a second from 16 clients over HTTP, today and in the first release."""

import tempfile
from statistics import median
from typing import NamedTuple

from bench import driver, postgres, release, writers

CLIENTS = 16
TURNS = 7
SECONDS = 3


class Turn(NamedTuple):
    writes_a_second: float
    processor_seconds_each: float


def one_turn(source, store):
    env = {"BENCH_VARIANT": "writes", "PYTHONPATH": source, "MCPTOOLFORGE_STORE": store}
    with driver.over_http(driver.OURS, env) as (process, port):
        writers.write_for(0.5, port, CLIENTS)
        before = driver.processor_seconds(process)
        writes, seconds = writers.write_for(SECONDS, port, CLIENTS)
        return Turn(writes / seconds, (driver.processor_seconds(process) - before) / writes)


def compare(new_store, released_source):
    """Each version has a store of its own, since their formats differ."""
    our_store, their_store = new_store("today"), new_store("release")
    pairs = [
        (one_turn("", our_store), one_turn(released_source, their_store)) for _ in range(TURNS)
    ]
    ratios = [ours.writes_a_second / theirs.writes_a_second for ours, theirs in pairs]
    versions = list(zip(*pairs, strict=True))
    return [
        *(f"{median(turn.writes_a_second for turn in turns):,.0f}" for turns in versions),
        f"{median(ratios):.1f}",
        f"{min(ratios):.1f} to {max(ratios):.1f}",
        *(
            f"{median(turn.processor_seconds_each for turn in turns) * 1e3:.2f}"
            for turns in versions
        ),
    ]


def main():
    # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=".") as folder, postgres.both_stores(folder) as stores:
        source = release.unpack(folder)
        rows = [[name, *compare(new_store, source)] for name, new_store in stores.items()]
    headings = [
        *("Store", "Today", "First release", "Today ÷ release", "In single turns"),
        *("Processor ms each, today", "… first release"),
    ]
    driver.show(f"Confirmed writes a second, {CLIENTS} clients, {TURNS} turns", headings, rows)
