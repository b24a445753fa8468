"""Calls a second with tokens from `Login`, beside the same server with no auth.

The difference is smaller than a machine's drift from one second to the next. So the servers run at
the same time on one core, which gives each an equal share, and each turn has new processes.
"""

import contextlib
import tempfile
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx2

from bench import driver, signing_in
from bench.over_http import load

TURNS = 7
SECONDS = 4
PEOPLE = 100


def one_turn(env, tokens):
    """The rate of each case. The tokens outlast the processes, since they are in the store."""
    cases = {
        "No auth": ({}, [""]),
        "No auth again, to show the noise": ({}, [""]),
        "`Login`, one token": (env, tokens[:1]),
        f"`Login`, {PEOPLE} tokens in turn": (env, tokens),
    }
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(cases)) as threads:
        with driver.pinned(driver.CORES[0]):
            ports = [
                stack.enter_context(driver.over_http(driver.OURS, own))[1]
                for own, _ in cases.values()
            ]
        sent = [each for _, each in cases.values()]
        for seconds in (1, SECONDS):  # The first warms them up.
            figures = list(threads.map(load, ports, sent, [seconds] * len(cases)))
    return {name: rate for name, (rate, _) in zip(cases, figures, strict=True)}


def main():
    with signing_in.provider() as provider, tempfile.TemporaryDirectory(dir=".") as folder:
        env = {"BENCH_VARIANT": "login", "MCPTOOLFORGE_STORE": f"{folder}/store.db"}
        env["BENCH_PROVIDER"] = provider
        with driver.over_http(driver.OURS, env) as (_, port):
            url = f"http://127.0.0.1:{port}"
            with httpx2.Client(base_url=url) as browser:
                tokens = [signing_in.log_in(browser, 1)["access_token"] for _ in range(PEOPLE)]
        turns = [one_turn(env | {"BENCH_URL": url}, tokens) for _ in range(TURNS)]
    rows = []
    for name in list(turns[0])[1:]:
        shares = [turn[name] / turn["No auth"] for turn in turns]
        rows.append([name, *(f"{pick(shares):.0%}" for pick in (median, min, max))])
    driver.show(f"Login, {TURNS} turns", ["Rate, of no auth", "Median", "Least", "Most"], rows)
