"""Calls a second with tokens from `Login`, beside the same server with no auth."""

import base64
import contextlib
import hashlib
import http.server
import json
import re
import tempfile
import threading
from collections import defaultdict
from statistics import median
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2

from bench import driver
from bench.over_http import load

TURNS = 25
SECONDS = 1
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


def main():
    provider = http.server.HTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    rates = defaultdict(list)
    with contextlib.ExitStack() as stack, driver.pinned(driver.CORES[0]):
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="."))
        env = {"BENCH_VARIANT": "login", "MCPTOOLFORGE_STORE": f"{folder}/store.db"}
        env["BENCH_PROVIDER"] = f"http://127.0.0.1:{provider.server_port}"
        _, plain = stack.enter_context(driver.over_http(driver.OURS))
        _, guarded = stack.enter_context(driver.over_http(driver.OURS, env))
        with httpx2.Client(base_url=f"http://127.0.0.1:{guarded}/oauth/") as browser:
            tokens = [log_in(browser) for _ in range(PEOPLE)]
        cases = {
            "No auth": (plain, [""]),
            "`Login`, one token": (guarded, tokens[:1]),
            f"`Login`, {PEOPLE} tokens in turn": (guarded, tokens),
        }
        for _ in range(TURNS + 1):
            for name, (port, sent) in cases.items():
                rates[name].append(load(port, sent, SECONDS)[0])
    rows = []
    for name, (_warming, *turns) in rates.items():
        shares = [own / bare for own, bare in zip(turns, rates["No auth"][1:], strict=True)]
        rows.append([name, f"{median(turns):,.0f}", f"{median(shares):.0%}"])
    driver.show(f"Login, {TURNS} turns", ["Median", "Calls/s", "Of no auth"], rows)
