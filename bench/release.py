"""Today's code against the last release, in alternating turns of one run, over stdio."""

import compileall
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench import driver, features, stdio

COMMIT = "6aab378"
TURNS = 15


def unpack(folder):
    """Gives the PYTHONPATH under which a server imports the last release."""
    source = subprocess.check_output(["git", "archive", COMMIT, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
    compileall.compile_dir(Path(folder, "src"), quiet=1)
    return Path(folder, "src").absolute()


def measure(env, figures):
    began = time.perf_counter()
    with driver.over_stdio(driver.OURS, env) as pipe:
        pipe.ask(driver.request("tools/list"))
        figures["Spawn to first tools/list, ms"].append((time.perf_counter() - began) * 1e3)
        for case, (message, expected) in stdio.CALLS.items():
            assert expected in driver.text_of(pipe.ask(message))
            pipe.round_trips(message, 0.1)
            figures[case].append(median(pipe.round_trips(message, 0.2)) * 1e6)
        figures["Resident memory, MB"].append(driver.status_of(pipe.process)[0])
    with driver.over_stdio(driver.OURS, env | {"BENCH_VARIANT": "writes"}) as pipe:
        seconds = median(features.confirmed_writes(pipe))
        figures["Confirmed write on SQLite, µs"].append(seconds * 1e6)


def main():
    figures = {"today": defaultdict(list), "release": defaultdict(list)}
    with tempfile.TemporaryDirectory(dir=".") as folder, driver.pinned(driver.CORES[0]):
        paths = {"today": "", "release": unpack(folder)}
        for _ in range(TURNS):
            for name, path in paths.items():
                store = f"{folder}/{name}.db"
                measure({"PYTHONPATH": path, "MCPTOOLFORGE_STORE": store}, figures[name])
    rows = []
    for case, today in figures["today"].items():
        release = figures["release"][case]
        # The ratio is taken turn by turn, since the machine's speed drifts.
        ratio = median(ours / theirs for ours, theirs in zip(today, release, strict=True))
        rows.append([case, *(f"{median(each):,.1f}" for each in (today, release)), f"{ratio:.2f}"])
    headings = ["Median", "Today", "Last release", "Today ÷ release"]
    driver.show(f"Against the last release, {TURNS} turns", headings, rows)
