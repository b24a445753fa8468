"""Today's code against the first release, in alternating turns of one run, over stdio."""

import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench import driver, features, stdio

COMMIT = "eb893ce"
TURNS = 9


def unpack(folder):
    """Gives the PYTHONPATH under which a server imports the first release."""
    source = subprocess.check_output(["git", "archive", COMMIT, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
    return Path(folder, "src").absolute()


def measure(env, figures):
    with driver.over_stdio(driver.OURS, env) as pipe:
        for case, (message, expected) in stdio.CALLS.items():
            assert expected in driver.text_of(pipe.ask(message))
            pipe.round_trips(message, 0.1)
            figures[case].append(median(pipe.round_trips(message, 0.3)))
        figures["Confirmed write on SQLite, µs"].append(median(features.confirmed_writes(pipe)))


def main():
    figures = {"today": defaultdict(list), "release": defaultdict(list)}
    with tempfile.TemporaryDirectory(dir=".") as folder, driver.pinned(driver.CORES[0]):
        paths = {"today": "", "release": unpack(folder)}
        for _ in range(TURNS):
            for name, path in paths.items():
                store = {"MCPTOOLFORGE_STORE": f"{folder}/{name}.db"}
                measure({"BENCH_VARIANT": "writes", "PYTHONPATH": path, **store}, figures[name])
    rows = []
    for case, today in figures["today"].items():
        release = figures["release"][case]
        # Turn by turn, since the machine's speed drifts.
        ratio = median(ours / theirs for ours, theirs in zip(today, release, strict=True))
        times = (f"{median(each) * 1e6:,.0f}" for each in (today, release))
        rows.append([case, *times, f"{ratio:.2f}"])
    headings = ["Median", "Today", "First release", "Today ÷ release"]
    driver.show(f"Against the first release, {TURNS} turns", headings, rows)
