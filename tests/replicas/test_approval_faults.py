"""Three replicas behind nginx take 1,000 requests for approval, which several people answer at
once, while the replicas are killed and PostgreSQL restarts.
"""

import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest
from support.http_server import Client, HttpServer, Response
from support.jobs import Workshop, text_of
from support.nginx import nginx
from support.ports import free_port
from support.postgres import Postgres
from support.stdio import wait_until

REQUESTS, FAULTS = 1000, 8
FILE = Path(__file__).with_name("treasury.py")
KEYS = {"MCPTOOLFORGE_KEYS": "a throwaway key of 32 characters or more"}
# The caller is in finance too, and still does not count.
SCOPES = {"ann": "finance", "bo": "finance", "cy": "finance", "caller": "finance", "eve": "sales"}
APPROVED = [("ann", "approve"), ("bo", "approve"), ("cy", "approve"), ("caller", "approve")]
ONE_SHORT = [("ann", "approve"), ("ann", "approve"), ("caller", "approve"), ("eve", "approve")]
OPPOSED = [("ann", "approve"), ("bo", "approve"), ("cy", "decline")]
WITHDRAWN = [("ann", "approve"), ("bo", "approve"), ("caller", "withdraw")]


def answers_to(order):
    return [ONE_SHORT, OPPOSED, WITHDRAWN, *[APPROVED] * 7][order % 10]


def answered(send):
    """Send until a replica answers, and its answer is not that the store is down."""
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, http.client.HTTPException):
            response = send()
            if response.status not in (502, 503) and "cannot be used" not in response.text:
                return response
        time.sleep(0.05)
    raise AssertionError("No replica answered")


class Treasury:
    def __init__(self, url, threads):
        self._url = url
        self._threads = threads

    def api(self, person, path, body=None):
        headers = {"Authorization": f"Bearer inbox:{person}:{SCOPES[person]}"}
        url = f"{self._url}/approvals/api/{path}"
        return answered(lambda: Response("POST" if body else "GET", url, body, headers))

    def call(self, order):
        headers = {"Accept": "application/json"}
        client = Client(f"{self._url}/mcp", token="mcp:caller:finance", headers=headers)
        params = {"name": "transfer", "arguments": {"order": order}}
        return text_of(answered(lambda: client.request("tools/call", params)).result)

    def ask_and_answer(self, order):
        """The answers that the inbox said it has taken."""
        path = "requests/" + re.search(r"The request is (\w+)", self.call(order))[1]

        def answer(person_and_decision):
            person, decision = person_and_decision
            return self.api(person, path, {"decision": decision, "version": 1}).status

        statuses = list(self._threads.map(answer, answers_to(order)))
        assert set(statuses) <= {200, 403, 404, 409}
        sent = zip(answers_to(order), statuses, strict=True)
        return [each for each, status in sent if status == 200]

    def requests(self, status):
        found, cursor = [], ""
        while cursor is not None:
            query = urlencode({"status": status, "limit": 200, "cursor": cursor})
            page = self.api("ann", f"requests?{query}").json()
            found += page["requests"]
            cursor = page["next"]
        return found

    def at_rest(self):
        """All requests, once none is about to run or running."""
        time.sleep(1)
        found = self.requests("all")
        is_busy = any(e["status"] == "approved" or e["outcome"] == "running" for e in found)
        return not is_busy and found


def audit(shop, *flags):
    command = [sys.executable, "-m", "mcptoolforge", "audit", "--file", FILE, *flags]
    env = os.environ | {name: str(value) for name, value in shop.env.items()}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.timeout(900)
def test_no_write_runs_twice_or_without_its_approvers_and_none_approved_is_lost(tmp_path):
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        shop = Workshop(tmp_path, postgres.new_database())
        shop.env |= KEYS

        def start(port):
            return stack.enter_context(HttpServer.run("--file", FILE, port=port, env=shop.env))

        replicas = [start(free_port()) for _ in range(3)]
        url = stack.enter_context(nginx([each.port for each in replicas]))
        treasury = Treasury(url, stack.enter_context(ThreadPoolExecutor(32)))
        callers = stack.enter_context(ThreadPoolExecutor(8))
        futures = [callers.submit(treasury.ask_and_answer, order) for order in range(REQUESTS)]
        for step in range(1, FAULTS + 1):
            wait_until(lambda step=step: len(shop.lines("transfers")) > step * 75, 240)
            if step % 3 == 0:
                postgres.restart()
            else:
                victim = replicas[step // 2 % 3]
                victim.process.kill()
                victim.process.wait()
                replicas[step // 2 % 3] = start(victim.port)
        taken = [future.result() for future in futures]
        listed = wait_until(treasury.at_rest, 240)
        to_settle = {each["id"] for each in treasury.api("ann", "unknown").json()["writes"]}
        told = {
            each["id"]: treasury.call(each["arguments"]["order"])
            for each in listed
            if each["outcome"] == "unknown"
        }
        records = {
            each["id"]: each for each in map(json.loads, audit(shop, "--jsonl").splitlines())
        }
        wait_until(lambda: "\n0 events are not yet chained" in audit(shop, "--verify"), 60)

    made = Counter(map(int, shop.lines("transfers")))
    assert max(made.values()) == 1
    assert sorted(each["arguments"]["order"] for each in listed) == list(range(REQUESTS))
    for request in listed:
        order = request["arguments"]["order"]
        check_answers(request, answers_to(order), taken[order])
        check_run(request, records[request["id"]], order in made)
    assert to_settle == told.keys()
    assert all("outcome unknown" in text for text in told.values())
    ends = Counter((each["status"], each["outcome"]) for each in listed)
    # The faults did catch writes in their bodies, and each can cut off only those in flight.
    assert 0 < len(told) <= FAULTS * 32
    assert ends["ran", "ok"] > REQUESTS / 2
    print(f"{len(made)} made: {dict(ends)}")


def check_answers(request, sent, taken):
    stored = [(each["person"], each["decision"]) for each in request["answers"]]
    assert len(stored) == len(set(stored))
    assert set(taken) - {("caller", "withdraw")} <= set(stored) <= set(sent)
    assert {person for person, _ in stored} <= {"ann", "bo", "cy"}
    if sent is ONE_SHORT:
        assert (request["status"], stored) == ("waiting", [("ann", "approve")])
    elif ("cy", "decline") in stored:
        assert request["status"] == "declined"
    elif ("caller", "withdraw") in taken or request["status"] == "withdrawn":
        assert (request["status"], sent) == ("withdrawn", WITHDRAWN)
    else:
        assert [decision for _, decision in stored] == ["approve", "approve"]
        assert request["status"] == "ran"


def check_run(request, record, is_made):
    if request["status"] != "ran":
        assert not is_made
        return
    assert (record["decision"], record["outcome"]) == ("approved", request["outcome"])
    people = [each["person"] for each in request["answers"]]
    assert [each["name"] for each in record["approvers"]] == people
    if request["outcome"] == "error":  # The database was lost during the claim's commit.
        assert (record["effect"], is_made) == ("not done", False)
    elif request["outcome"] != "unknown":
        assert (request["outcome"], is_made) == ("ok", True)
