"""What mounting, tracing and a confirmed write cost, beside a plain call, over stdio."""

import http.server
import json
import tempfile
import threading
import time
from collections import defaultdict
from statistics import fmean, median

from bench import driver

TURNS = 5
ARGUMENTS = {"a": 20, "b": 22}


def confirm(ask):
    """Both rounds of one confirmed write, through a function from a request to its reply."""
    state = json.loads(ask(driver.call("pay", ARGUMENTS)))["result"]["requestState"]
    yes = {"confirm": {"action": "accept"}}
    reply = ask(driver.call("pay", ARGUMENTS, requestState=state, inputResponses=yes))
    assert driver.text_of(reply) == "42"


def confirmed_writes(pipe):
    times = []
    for _ in range(300):
        began = time.perf_counter()
        confirm(pipe.ask)
        times.append(time.perf_counter() - began)
    return times


def plain_calls(pipe):
    message = driver.call("add", ARGUMENTS)
    assert driver.text_of(pipe.ask(message)) == "42"
    pipe.round_trips(message, 0.3)
    return pipe.round_trips(message, 1)


class Collector(http.server.BaseHTTPRequestHandler):
    received = 0

    def do_POST(self):
        Collector.received += len(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def main():
    collector = http.server.HTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
    times = defaultdict(list)
    # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=".") as folder, driver.pinned(driver.CORES[0]):
        writes = {"BENCH_VARIANT": "writes", "MCPTOOLFORGE_STORE": f"{folder}/store.db"}
        cases = {
            "Async `add`": ({}, plain_calls),
            "… on a server with writes": (writes, plain_calls),
            "… mounted": ({"BENCH_VARIANT": "mounted"}, plain_calls),
            "… traced, and exported over OTLP": (tracing, plain_calls),
            "Confirmed write on SQLite, both rounds": (writes, confirmed_writes),
        }
        for _ in range(TURNS):
            for case, (env, work) in cases.items():
                with driver.over_stdio(driver.OURS, env) as pipe:
                    times[case] += work(pipe)
    assert Collector.received
    rows = [
        [case, f"{median(t) * 1e6:,.0f}", f"{fmean(t) * 1e6:,.0f}"] for case, t in times.items()
    ]
    driver.show(f"Features, {TURNS} turns", ["Round trip", "Median, µs", "Mean, µs"], rows)
