"""A million calls to a team's gateway, on three replicas that fail.

It has a login, scopes, rules, the inbox and each person's own account at one upstream. An operator
stops and resumes its writes, and an auditor follows its feed.

Two of the replicas are killed in turn, and PostgreSQL is paused. The third lives throughout, to
show whether it grows. Ctrl-C or BENCH_SECONDS ends the calls early, and all the checks are still
made.
"""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx2
import uvloop

from bench import customers, driver, oversight, postgres, signing_in

CALLS = int(os.environ.get("BENCH_CALLS", 1_000_000))
SECONDS = float(os.environ.get("BENCH_SECONDS", 0))
READERS, WRITERS = 48, 8
SECONDS_BETWEEN_FAULTS = 30
# The first is within the store's patience. The second outlasts it, and every heartbeat.
PAUSES = (2, 8)
REPLICA = [sys.executable, driver.SERVERS / "bank_gateway.py"]
DESK = [sys.executable, driver.SERVERS / "desk.py"]
# Ctrl-C does not reach a process in a group of its own, so it is still there for the checks.
APART = {"process_group": 0}
PEOPLE = {
    "scopes": dict.fromkeys(customers.CALLERS, ("bank", "desk"))
    | dict.fromkeys(customers.APPROVERS, ("finance",))
    | {customers.OPERATOR: ("operator",)},
    "managers": {person: str(manager) for person, manager in customers.MANAGER_OF.items()},
}


class Replica:
    def __init__(self, port, env, log):
        self._start = lambda: driver.over_http(REPLICA, env, port, log, **APART)
        self._log = Path(log.name)
        self._running = contextlib.ExitStack()
        self.close = self._running.close

    def restart(self):
        """The old process is killed, with no warning."""
        self.close()
        try:
            self.process, _ = self._running.enter_context(self._start())
        except AssertionError as error:
            error.add_note(self._log.read_text()[-2000:])
            raise


class Soak:
    def __init__(self, stack, folder, programs):
        self.database = stack.enter_context(postgres.started(programs))
        self.payments, self.log = folder / "payments", folder / "log"
        self.payments.touch()
        self.tally, self.faults_made, self.samples = customers.Tally(), Counter(), []
        self.is_interrupted = False
        ports = [driver.free_port() for _ in range(3)]
        site = customers.Site(ports, self.tally)
        log = stack.enter_context(self.log.open("a"))
        desk = driver.over_http([*DESK, self.payments], log=log, **APART)
        _, desk_port = stack.enter_context(desk)
        self.env = {
            "MCPTOOLFORGE_STORE": self.database.new_database("bank"),
            "MCPTOOLFORGE_KEYS": secrets.token_hex(32),
            "BENCH_SECRET": "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
            "BENCH_PROVIDER": stack.enter_context(signing_in.provider()),
            "BENCH_URL": site.url,
            "BENCH_PAYMENTS": str(self.payments),
            "BENCH_DESK": f"http://127.0.0.1:{desk_port}/mcp",
            "BENCH_PEOPLE": json.dumps(PEOPLE),
        }
        self.replicas = [Replica(port, self.env, log) for port in ports]
        for replica in self.replicas:
            stack.enter_context(contextlib.closing(replica)).restart()
        with httpx2.Client(base_url=site.url, timeout=60) as browser:
            callers = [*customers.CALLERS, customers.OUTSIDER]
            logins = {person: signing_in.log_in(browser, person) for person in callers}
            for person in customers.CALLERS:
                signing_in.connect_account(browser, person, _link_for(browser, logins[person]))
            staff = [*customers.APPROVERS, *customers.MANAGERS, customers.OPERATOR]
            cookies = {person: signing_in.open_inbox(browser, person) for person in staff}
        self.stop_button = oversight.StopButton(site, self.tally, cookies[customers.OPERATOR])
        self.auditor = oversight.Auditor(self.tally, folder, self.run_command)
        self.customers = customers.Customers(site, self.tally, logins, cookies, self.stop_button)

    def may_go_on(self):
        return self.tally.calls < CALLS and not self.is_interrupted

    def interrupt(self):
        self.is_interrupted = True

    async def run(self):
        """Gives the inbox's requests, once no approved one is still to run."""
        for each in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(each, self.interrupt)
        if SECONDS:
            asyncio.get_running_loop().call_later(SECONDS, self.interrupt)
        orders = itertools.count()
        async with asyncio.TaskGroup() as tasks:
            refreshing = tasks.create_task(self.customers.keep_logins_fresh())
            tasks.create_task(self._make_faults())
            tasks.create_task(self.stop_button.keep_pressing(self.may_go_on))
            for shares in [self.customers.reads] * READERS + [self.customers.writes] * WRITERS:
                tasks.create_task(self.customers.keep_calling(shares, orders, self.may_go_on))
            while self.may_go_on():
                await asyncio.sleep(1)
            refreshing.cancel()
        deadline = time.monotonic() + 120
        while await self.customers.inbox("approved") and time.monotonic() < deadline:
            await asyncio.sleep(1)
        await asyncio.sleep(10)  # The heartbeats of the killed lapse, and the trail is chained.
        return await self.customers.inbox("all")

    async def _make_faults(self):
        victims, pauses = itertools.cycle(self.replicas[1:]), itertools.cycle(PAUSES)
        for number in itertools.count(1):
            await asyncio.gather(
                asyncio.sleep(SECONDS_BETWEEN_FAULTS), asyncio.to_thread(self.auditor.fetch)
            )
            self.samples.append(driver.status_of(self.replicas[0].process))
            if not self.may_go_on():
                return
            if number % 3:
                self.faults_made["kills"] += 1
                await asyncio.to_thread(next(victims).restart)
                continue
            self.faults_made["pauses"] += 1
            with self.database.paused():
                await asyncio.sleep(next(pauses))
            print(f"{self.tally.calls:,} calls, {self.samples[-1][0]:.0f} MB", file=sys.stderr)

    def run_command(self, *words, store=True):
        """With no `store`, it has no secret either."""
        command, env = [sys.executable, "-m", "mcptoolforge", *words], dict(os.environ)
        if store:
            command += ["--name", "bank", "--store", self.env["MCPTOOLFORGE_STORE"]]
            env |= self.env
        return subprocess.run(command, env=env, capture_output=True, text=True, **APART)

    def check_payments(self, paid, outcomes):
        """`outcomes` has the trail's word on each order that it says was claimed."""
        tally = self.tally
        said_ok = {order for order, outcome in outcomes.items() if outcome == "ok"}
        in_doubt = {order for order, outcome in outcomes.items() if outcome == "unknown"}
        for fault, orders in {
            "paid twice": {order for order, times in paid.items() if times > 1},
            "paid with no yes": paid.keys() - tally.may_be_paid,
            "acknowledged and not paid": tally.acknowledged - paid.keys(),
            "ok in the trail and not paid": said_ok - paid.keys(),
            "paid, and neither ok nor unknown in the trail": paid.keys() - said_ok - in_doubt,
            "running for good": {order for order, each in outcomes.items() if each == "running"},
        }.items():
            for order in orders:
                tally.expect(False, fault, f"order {order}")
        strangers = self.payments.with_suffix(".strangers")
        for line in strangers.read_text().splitlines() if strangers.exists() else []:
            tally.expect(False, "the desk saw the wrong person", line)

    def check_requests(self, requests, paid):
        tally = self.tally
        is_whole = sorted(each["id"] for each in requests) == sorted(tally.requests)
        tally.expect(is_whole, "the inbox has other requests than were made", len(requests))
        for each in requests:
            order = each["arguments"]["order"]
            ends = ("ran", "stopped") if order in tally.may_be_paid else ("declined",)
            tally.expect(each["status"] in ends, "a request did not end as it was answered", each)
            agreed = {one["person"] for one in each["answers"] if one["decision"] == "approve"}
            is_agreed = len(agreed) >= 2
            if each["tool"] == "advance":
                is_agreed = agreed == {f"person-{customers.MANAGER_OF[customers.owner_of(order)]}"}
            tally.expect(order not in paid or is_agreed, "paid without approvers", each)

    def check_logs(self):
        verified = self.run_command("audit", "--verify")
        self.tally.expect(verified.returncode == 0, "the trail does not verify", verified.stdout)
        for trace in self.log.read_text().split("Traceback (most recent call last)")[1:]:
            self.tally.expect(False, "a replica logged a traceback", trace[:3000])

    def outcomes(self):
        """If a write changed nothing, its order may have a later one. That one counts."""
        records = map(json.loads, self.run_command("audit", "--jsonl").stdout.splitlines())
        claimed = [
            each
            for each in records
            if each["tool"] in customers.WRITES
            and each["outcome"] not in ("not run", "awaiting approval")
        ]
        return {each["arguments"]["order"]: each["outcome"] for each in claimed}


def _link_for(browser, login):
    """The link by which this person connects their account at the desk."""
    headers = driver.http_headers("desk_connect_account")
    headers |= {"Accept": "application/json", "Authorization": f"Bearer {login['access_token']}"}
    reply = browser.post("/mcp", headers=headers, content=driver.call("desk_connect_account", {}))
    return re.search(r"http\S+/connect\?for=\w+", reply.text)[0]


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"


def main():
    programs = postgres.find_programs()
    if not programs:
        raise SystemExit(f"This part needs PostgreSQL. {postgres.HOW_TO_INSTALL}")
    with contextlib.ExitStack() as stack:
        soak = Soak(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), programs)
        began = time.monotonic()
        requests = uvloop.run(soak.run())
        seconds = time.monotonic() - began
        paid, outcomes = Counter(map(int, soak.payments.read_text().split())), soak.outcomes()
        soak.check_payments(paid, outcomes)
        soak.check_requests(requests, paid)
        soak.check_logs()
        soak.auditor.check(paid)
    tally, early, last = soak.tally, soak.samples[len(soak.samples) // 5], soak.samples[-1]
    changes = ", ".join(f"{a:.0f} → {b:.0f}" for a, b in zip(early, last, strict=True))
    ends = Counter(" ".join(filter(None, (each["status"], each["outcome"]))) for each in requests)
    rows = [
        ["Outages", _listed(soak.faults_made)],
        ["Stops", soak.stop_button.presses],
        ["Requests sent again", f"{tally.resent:,}"],
        ["Orders", _listed(tally.kinds)],
        ["Replies", _listed(tally.replies)],
        ["Events in the feed", f"{soak.auditor.events:,}"],
        ["Payments made", f"{paid.total():,}"],
        ["Outcomes in the trail", _listed(Counter(outcomes.values()))],
        ["Requests in the inbox", _listed(ends)],
        ["MB, threads, descriptors, from a fifth of the way", changes],
        ["Faults", _listed(tally.faults)],
    ]
    driver.show(f"{tally.calls:,} calls in {seconds:,.0f} seconds", ["", ""], rows)
    if tally.faults:
        raise SystemExit(1)
