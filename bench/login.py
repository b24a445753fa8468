"""Calls a second with tokens from `Login`, beside the same server with no auth.

The difference is smaller than a machine's drift from one second to the next. So the servers run at
the same time on one core, which gives each an equal share, and each turn has new processes.
"""

import base64
import contextlib
import hashlib
import http.server
import json
import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2

from bench import driver
from bench.over_http import load

TURNS = 7
SECONDS = 4
PEOPLE = 100
VERIFIER = "v" * 43


class Provider(http.server.BaseHTTPRequestHandler):
    """As little of GitHub as a sign-in needs."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        answers = {
            "/login/oauth/access_token": {"access_token": "theirs"},
            "/api/v3/user": {"id": 1, "login": "bench"},
        }
        body = json.dumps(answers.get(self.path, [])).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def log_in(browser):
    def query_of(response):
        return dict(parse_qsl(urlsplit(response.headers["location"]).query))

    metadata = {"redirect_uris": ["app:/back"], "token_endpoint_auth_method": "none"}
    client = {"client_id": browser.post("register", json=metadata).json()["client_id"]}
    challenge = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()
    asked = {"response_type": "code", "code_challenge_method": "S256", **client}
    page = browser.get(f"authorize?{urlencode(asked)}&code_challenge={challenge.rstrip('=')}")
    form = {"request": re.search(r'name="request" value="(.*?)"', page.text)[1]}
    state = query_of(browser.post("consent", data=form | {"decision": "allow"}))["state"]
    code = query_of(browser.get("callback", params={"state": state, "code": "any"}))["code"]
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": VERIFIER, **client}
    return browser.post("token", data=form).json()["access_token"]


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
    provider = http.server.HTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        env = {"BENCH_VARIANT": "login", "MCPTOOLFORGE_STORE": f"{folder}/store.db"}
        env["BENCH_PROVIDER"] = f"http://127.0.0.1:{provider.server_port}"
        with driver.over_http(driver.OURS, env) as (_, port):
            url = f"http://127.0.0.1:{port}"
            with httpx2.Client(base_url=f"{url}/oauth/") as browser:
                tokens = [log_in(browser) for _ in range(PEOPLE)]
        turns = [one_turn(env | {"BENCH_URL": url}, tokens) for _ in range(TURNS)]
    rows = []
    for name in list(turns[0])[1:]:
        shares = [turn[name] / turn["No auth"] for turn in turns]
        rows.append([name, *(f"{pick(shares):.0%}" for pick in (median, min, max))])
    driver.show(f"Login, {TURNS} turns", ["Rate, of no auth", "Median", "Least", "Most"], rows)
