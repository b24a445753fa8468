"""The operator of the part `outages`, who stops and resumes, and its auditor."""

import asyncio
import json
import math
import time
from collections import Counter

SECONDS_BETWEEN_STOPS, SECONDS_STOPPED = 17, 2
_STOPS = "/approvals/api/stops"


class StopButton:
    def __init__(self, site, tally, cookie):
        self._site = site
        self._tally = tally
        self._headers = {"Cookie": cookie, "Origin": site.url}
        self.is_up = asyncio.Event()
        self.is_up.set()
        self.presses = 0
        # When the latest stop was known to stand, until we asked for its end; and when it ended.
        self._stands_since, self._ended = math.inf, 0

    def was_down_throughout(self, since):
        return self._stands_since < since

    def may_have_been_down(self, since):
        return not self.is_up.is_set() or since < self._ended

    async def keep_pressing(self, may_go_on):
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_STOPS)
            if not may_go_on():
                return
            self.is_up.clear()
            status, reply = await self._site.send(_STOPS, self._headers, b"{}")
            self._tally.expect(status == 200, "the stop was refused", reply)
            self._stands_since = time.monotonic()
            self.presses += 1
            await asyncio.sleep(SECONDS_STOPPED)
            self._stands_since = math.inf
            await self._resume()
            self._ended = time.monotonic()
            self.is_up.set()

    async def _resume(self):
        """A request that was sent again may have made a second stop, or may find its stop gone."""
        while stops := (await self._site.send(_STOPS, self._headers))[1]["stops"]:
            body = json.dumps({"seen": [each["id"] for each in stops[0]["will_run"]]}).encode()
            status, reply = await self._site.send(f"{_STOPS}/{stops[0]['id']}", self._headers, body)
            self._tally.expect(status in (200, 404, 409), "the resume was refused", reply)


class Auditor:
    """Follows the feed by its cursor while the calls go on, and checks it with the public key."""

    def __init__(self, tally, folder, run_command):
        self._tally = tally
        self._file = folder / "feed.jsonl"
        self._run_command = run_command
        self._cursor = None
        self.events = 0

    def fetch(self):
        after = ["--after", self._cursor] if self._cursor else []
        fetched = self._run_command("audit", "--events", *after)
        self._tally.expect(fetched.returncode == 0, "the feed failed", fetched.stderr)
        if fetched.returncode == 0:
            with self._file.open("a") as feed:
                feed.write(fetched.stdout)
            self._cursor = json.loads(fetched.stdout.splitlines()[-1])["cursor"]

    def check(self, paid):
        self.fetch()
        key = self._run_command("keys", "--public").stdout.strip()
        checked = self._run_command("verify", str(self._file), "--public-key", key, store=False)
        self._tally.expect(checked.returncode == 0, "the feed does not verify", checked.stderr)
        links, orders = Counter(), set()
        with self._file.open() as feed:
            for event in (each for each in map(json.loads, feed) if each["type"] == "event"):
                links[event["link"]] += 1
                orders.add((event["arguments"] or {}).get("order"))
        self.events = links.total()
        self._tally.expect(self.events == len(links), "the feed has an event twice", "")
        for order in paid.keys() - orders:
            self._tally.expect(False, "paid and not in the feed", f"order {order}")
