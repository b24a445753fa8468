"""Three replicas behind nginx take 1,000 refunds, while they are killed and PostgreSQL restarts.

Among them are 600 payouts under rules: each order is tried twice, and the budget covers 250.
"""

import contextlib
import http.client
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.http_server import Client, HttpServer
from support.jobs import ASKS, YES, Workshop, text_of
from support.nginx import nginx
from support.ports import free_port
from support.postgres import Postgres
from support.stdio import wait_until

REFUNDS = 1000
DECLINED = range(REFUNDS, REFUNDS + 100)
SENDS = 3
PAYOUTS, AMOUNT, BUDGET = 300, 4, 1000
FILE = Path(__file__).with_name("ruled_workshop.py")
KEYS = {"MCPTOOLFORGE_KEYS": "a throwaway key of 32 characters or more"}


def settled(client, params):
    """Send until a replica answers, and its answer is not that the store is down."""
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, http.client.HTTPException):
            response = client.request("tools/call", params)
            if response.status == 200 and "cannot be used" not in str(response.result):
                return response.result
        time.sleep(0.05)
    raise AssertionError("No replica answered")


def refund(url, order):
    """What each send of one confirmation was told. A no is followed by a yes, in vain."""
    client = Client(url, capabilities=ASKS)
    params = {"name": "refund", "arguments": {"order": order}}
    params["requestState"] = settled(client, params)["requestState"]
    answers = [{"action": "decline"} if order in DECLINED else YES, *[YES] * (SENDS - 1)]
    return [text_of(settled(client, params | {"inputResponses": {"confirm": a}})) for a in answers]


def pay_out(url, order):
    client = Client(url, capabilities=ASKS)
    params = {"name": "pay_out", "arguments": {"order": order, "amount": AMOUNT}}
    result = settled(client, params)
    while "requestState" in result:
        answer = {"requestState": result["requestState"], "inputResponses": {"confirm": YES}}
        result = settled(client, params | answer)
    return text_of(result)


def audit(shop, *flags):
    command = [sys.executable, "-m", "mcptoolforge", "audit", "--file", FILE, *flags]
    env = os.environ | {name: str(value) for name, value in shop.env.items()}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def settled_payouts(shop):
    """The records of all payouts, once none is in doubt and every event is chained."""
    lines = audit(shop, "--tool", "pay_out", "--since", "1d", "--jsonl").splitlines()
    records = [json.loads(line) for line in lines]
    is_in_doubt = any(each["outcome"] in ("running", "unknown") for each in records)
    return (
        not is_in_doubt and "\n0 events are not yet chained" in audit(shop, "--verify") and records
    )


@pytest.mark.timeout(400)
def test_no_refund_is_made_twice_or_without_a_yes_and_none_acknowledged_is_lost(tmp_path):
    # The two tries of a payout start together.
    jobs = [[(refund, order)] for order in range(DECLINED.stop)]
    # They are numbered from 1, since `reconcile` may not return a bare 0.
    jobs += [[(pay_out, order)] * 2 for order in range(1, PAYOUTS + 1)]
    random.Random(7).shuffle(jobs)
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        shop = Workshop(tmp_path, postgres.new_database())
        shop.env |= KEYS

        def start(port):
            return stack.enter_context(HttpServer.run("--file", FILE, port=port, env=shop.env))

        replicas = [start(free_port()) for _ in range(3)]
        url = stack.enter_context(nginx([each.port for each in replicas])) + "/mcp"
        pool = stack.enter_context(ThreadPoolExecutor(16))
        futures = [(do, order, pool.submit(do, url, order)) for job in jobs for do, order in job]
        for step in range(1, 9):
            wait_until(lambda step=step: len(shop.lines("refunds")) > step * 100, 120)
            if step % 3 == 0:
                postgres.restart()
            else:
                victim = replicas[step // 2 % 3]
                victim.process.kill()
                victim.process.wait()
                replicas[step // 2 % 3] = start(victim.port)
        told = {order: future.result() for do, order, future in futures if do is refund}
        payouts_told = [future.result() for do, _, future in futures if do is pay_out]
        records = wait_until(lambda: settled_payouts(shop), 120)
    made = Counter(map(int, shop.lines("refunds")))
    acknowledged = {order for order, texts in told.items() if str(order) in texts}
    assert max(made.values()) == 1
    assert not made.keys() & set(DECLINED)
    assert all("declined" in text for order in DECLINED for text in told[order])
    assert acknowledged <= made.keys()
    unknown = set(range(REFUNDS)) - acknowledged
    assert all("outcome unknown" in told[order][-1] for order in unknown)
    # Each fault can cut off only the calls that are in flight.
    assert len(unknown) <= 8 * 16
    print(f"{len(made)} made, {len(acknowledged)} acknowledged, {len(unknown)} unknown")

    paid = [line.split(":") for line in shop.lines("payouts")]
    assert max(Counter(order for order, _ in paid).values()) == 1
    assert {text for text in payouts_told if text.isdigit()} <= {order for order, _ in paid}
    assert {each["id"] for each in records if each["outcome"] == "ok"} == {key for _, key in paid}
    # A write that `reconcile` did not find keeps its share, until a person says so too.
    kept = [each for each in records if each["outcome"] == "ok" or each["settled"]]
    assert len(paid) * AMOUNT <= len(kept) * AMOUNT == BUDGET
    reconciled = Counter(each["outcome"] for each in records if each["settled"])
    assert reconciled["ok"]
    print(f"{len(paid)} paid out, and reconciled: {dict(reconciled)}")
