"""How our cost grows with the number of tools, the size of a message and the calls in flight."""

import threading
import time
from statistics import median

from bench import driver

ADD = driver.call("add", {"a": 20, "b": 22})


def with_tools(count):
    starts = []
    for _ in range(3):
        began = time.perf_counter()
        with driver.over_stdio(driver.OURS, {"BENCH_TOOLS": count}) as pipe:
            assert b"inputSchema" in pipe.ask(driver.request("tools/list"))
            starts.append(time.perf_counter() - began)
            each_call, memory = (
                median(pipe.round_trips(ADD, 0.5)),
                driver.status_of(pipe.process)[0],
            )
    return [count, f"{median(starts) * 1e3:,.0f}", f"{each_call * 1e6:.0f}", f"{memory:.0f}"]


def with_size(pipe, size):
    message = driver.call("echo", {"text": "x" * size})
    assert len(driver.text_of(pipe.ask(message))) == size
    seconds = median(pipe.round_trips(message, 0.5))
    return [f"{size:,}", f"{seconds * 1e3:,.2f}", f"{seconds / size * 1e9:.1f}"]


def at_once(pipe, count):
    """Each call sleeps a moment, so that all are in flight together."""
    nap, times = 0.05, []
    burst = b"".join(driver.call("nap", {"seconds": nap}, number) for number in range(count))
    for _ in range(9):
        began = time.perf_counter()
        threading.Thread(target=pipe.write, args=[burst]).start()
        assert all(b'"result"' in pipe.read() for _ in range(count))
        times.append(time.perf_counter() - began - nap)
    return [f"{count:,}", f"{median(times) * 1e3:,.1f}", f"{median(times) / count * 1e6:.0f}"]


def main():
    with driver.pinned(driver.CORES[0]):
        headings = ["Tools", "Spawn to first `tools/list`, ms", "Async `add`, µs", "Memory, MB"]
        driver.show("Tools", headings, [with_tools(count) for count in (20, 200, 2000)])
        with driver.over_stdio(driver.OURS, {"BENCH_VARIANT": "growth"}) as pipe:
            rows = [with_size(pipe, 10**power) for power in range(3, 8)]
            driver.show("Size", ["Bytes in and out", "Round trip, ms", "For each byte, ns"], rows)
            rows = [at_once(pipe, count) for count in (10, 100, 1000)]
            headings = ["Calls at once", "Beyond their sleep, ms", "For each call, µs"]
            driver.show("Concurrency", headings, rows)
