"""Calls a second over HTTP: async `add`, 32 connections, the server on one core, wrk on another."""

import contextlib
import json
import re
import subprocess
import tempfile
import time
import urllib.request
from collections import defaultdict
from pathlib import Path
from statistics import median

from bench import driver

TURNS = 9
SECONDS = 2
BODY = driver.call("add", {"a": 20, "b": 22}).strip()
_SCRIPT = """
wrk.method = "POST"
wrk.body = [[{body}]]
{headers}
local tokens, made, turn = {{{tokens}}}, {{}}, 0
function init()
    for index, token in ipairs(tokens) do
        wrk.headers["Authorization"] = token ~= "" and "Bearer " .. token or nil
        made[index] = wrk.format()
    end
end
function request()
    turn = turn + 1
    return made[turn % #made + 1]
end
function done(summary, latency)
    local errors = summary.errors
    print("FIGURES", summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3,
        errors.status + errors.connect + errors.read + errors.write + errors.timeout)
end
"""


def load(port, tokens, seconds):
    """Calls a second, and the 99th percentile in milliseconds."""
    url, headers = f"http://127.0.0.1:{port}/mcp", driver.http_headers("add")
    probe = urllib.request.Request(url, BODY, headers | {"Authorization": f"Bearer {tokens[0]}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(probe) as response:
        assert driver.text_of(response.read()) == "42"
    lines = "\n".join(f'wrk.headers["{name}"] = "{value}"' for name, value in headers.items())
    listed = json.dumps(tokens)[1:-1]
    with tempfile.TemporaryDirectory() as folder, driver.pinned(driver.CORES[-1]):
        script = Path(folder, "call.lua")
        script.write_text(_SCRIPT.format(body=BODY.decode(), headers=lines, tokens=listed))
        command = ["wrk", "-t1", "-c32", "--timeout=20s", f"-d{seconds}s", "-s", script, url]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    rate, slowest, errors = map(float, re.search("FIGURES(.*)", output)[1].split())
    assert not errors, output
    return rate, slowest


def signed_tokens(count):
    """A public key, and that many RS256 tokens."""
    import jwt
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    claims = {"iss": "bench", "aud": "bench", "exp": int(time.time()) + 3600}
    tokens = [jwt.encode(claims | {"sub": str(n)}, key, "RS256") for n in range(count)]
    return key.public_key().public_bytes(*form).decode(), tokens


def main():
    key, tokens = signed_tokens(6000)
    with_jwt = {"BENCH_VARIANT": "jwt", "BENCH_KEY": key}
    cases = {name: (command, {}, [""]) for name, command in driver.PYTHON_SERVERS.items()}
    cases["ours, one JWT"] = driver.OURS, with_jwt, tokens[:1]
    cases["ours, a new JWT each call"] = driver.OURS, with_jwt, tokens
    figures = defaultdict(list)
    with contextlib.ExitStack() as stack, driver.pinned(driver.CORES[0]):
        ports = {
            n: stack.enter_context(driver.over_http(*case[:2]))[1] for n, case in cases.items()
        }
        for _ in range(TURNS + 1):
            for name, port in ports.items():
                figures[name].append(load(port, sent := cases[name][2], SECONDS))
                # The next turn goes on where this one ended, so the server has no token cached.
                used = round(figures[name][-1][0] * SECONDS) % len(sent)
                sent[:] = sent[used:] + sent[:used]
    rows = []
    for name, (_warming, *turns) in figures.items():
        rate, p99 = map(median, zip(*turns, strict=True))
        ratios = [own[0] / sdk[0] for own, sdk in zip(turns, figures["SDK"][1:], strict=True)]
        floors = [bare[0] / own[0] for own, bare in zip(turns, figures["bare"][1:], strict=True)]
        against = f"{median(ratios):.1f}", f"{min(ratios):.1f}", f"{median(floors):.2f}"
        rows.append([name, f"{rate:,.0f}", f"{p99:.1f}", *against])
    headings = ["Median", "Calls/s", "p99, ms", "÷ SDK", "÷ SDK, least turn", "Bare ÷ this"]
    driver.show(f"HTTP, {TURNS} turns", headings, rows)
