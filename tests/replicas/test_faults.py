"""Three replicas behind nginx take 1,000 refunds, while they are killed and PostgreSQL restarts."""

import contextlib
import http.client
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.http_server import Client, HttpServer
from support.jobs import ASKS, FILE, YES, Workshop, text_of
from support.nginx import nginx
from support.postgres import Postgres
from support.stdio import wait_until

REFUNDS = 1000
DECLINED = range(REFUNDS, REFUNDS + 100)
SENDS = 3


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


@pytest.mark.timeout(400)
def test_no_refund_is_made_twice_or_without_a_yes_and_none_acknowledged_is_lost(tmp_path):
    orders = list(range(DECLINED.stop))
    random.Random(7).shuffle(orders)
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        shop = Workshop(tmp_path, postgres.new_database())

        def start(port=0):
            return stack.enter_context(HttpServer.run("--file", FILE, port=port, env=shop.env))

        replicas = [start() for _ in range(3)]
        url = stack.enter_context(nginx([each.port for each in replicas])) + "/mcp"
        pool = stack.enter_context(ThreadPoolExecutor(16))
        futures = {order: pool.submit(refund, url, order) for order in orders}
        for step in range(1, 9):
            wait_until(lambda step=step: len(shop.lines("refunds")) > step * 100, 120)
            if step % 3 == 0:
                postgres.restart()
            else:
                victim = replicas[step // 2 % 3]
                victim.process.kill()
                victim.process.wait()
                replicas[step // 2 % 3] = start(victim.port)
        told = {order: future.result() for order, future in futures.items()}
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
