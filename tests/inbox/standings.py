"""Every state of a request for its caller's own yes, and every outcome of its write.

The inbox, the local page and the card each give a `Place`, and must show the same words.
"""

import asyncio
import contextlib
import re
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from inbox.harness import button
from playwright.sync_api import expect

from mcptoolforge._approvals.request import Vote
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.store import Store
from mcptoolforge._writes.outcomes import by_a_person


class Place(NamedTuple):
    folder: Path
    # Makes the request of `attempt(item)`, and gives the element that shows it.
    ask: Callable
    # Presses Confirm in that element, and sees to it that the call is made.
    confirm: Callable


class Request:
    """One request, as a page shows it and as the store has it."""

    def __init__(self, place, item):
        self.place, self.item = place, item
        self.shown = place.ask(item)
        [(self.id,)] = self.sql("SELECT id FROM mcptoolforge_approvals WHERE question = ?")

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.place.folder / "store.db", 60)) as db, db:
            return db.execute(statement, [f"Try {self.item}?"]).fetchall()

    def in_store(self, work):
        url = f"sqlite:///{self.place.folder / 'store.db'}"

        async def run():
            with contextlib.closing(Store(url, "depot", OpenedBy.COMMAND)) as store:
                return await work(store)

        # Playwright keeps an event loop running in this thread.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, run()).result()

    def mark(self, suffix):
        marker = self.place.folder / f"{self.item}.{suffix}"
        marker.touch()
        return marker

    def confirm(self):
        self.place.confirm(self.shown, self.item)

    def settle(self, happened):
        settlement = by_a_person("olga", happened, "I rang the bank.")
        assert not self.in_store(lambda store: store.settling.settle_record(self.id, settlement))

    def says(self, label, detail, status, outcome=None):
        expect(self.shown.get_by_role("status")).to_have_text(label)
        expect(self.shown.locator(".ending")).to_contain_text(detail)
        found = self.in_store(lambda store: Requests(store).get(self.id))
        [stored], record = found.requests, found.records.get(self.id)
        assert (stored.status_at(found.now), record and record.outcome) == (status, outcome)
        if stored.is_own:
            expect(self.shown).not_to_contain_text(re.compile("approv", re.IGNORECASE))
        else:
            expect(self.shown).not_to_contain_text(re.compile("confirm", re.IGNORECASE))


def confirmed_and_withdrawn(place):
    request = Request(place, "withdrawn")
    expect(request.shown.get_by_role("button")).to_have_text(["Decline", "Confirm"])
    request.in_store(lambda store: Requests(store).answer(request.id, 1, Vote(True, "terminal")))
    request.says("Confirmed, not run yet", "when the same call is made again", "approved")
    request.in_store(lambda store: Requests(store).withdraw(request.id, "ann withdrew it."))
    request.says("Withdrawn", "ann withdrew it.", "withdrawn")


def stopped(place):
    request = Request(place, "stopped")
    request.in_store(lambda store: Requests(store).answer(request.id, 1, Vote(True, "terminal")))
    [seen] = request.in_store(lambda store: Requests(store).get(request.id)).requests
    request.in_store(lambda store: Requests(store).end_task(seen, "It has a twin."))
    request.says("Confirmed, but stopped", "It has a twin.", "stopped")


def declined(place):
    request = Request(place, "declined")
    button(request.shown, "Decline").click()
    request.says("Declined", "", "declined")


def expired(place):
    request = Request(place, "expired")
    request.sql("UPDATE mcptoolforge_approvals SET expires = 1 WHERE question = ?")
    request.says("Expired", "It was not confirmed in time.", "expired")


def refused_after_the_yes(place):
    request = Request(place, "refused")
    request.mark("closed")
    request.confirm()
    request.says("Confirmed, but it could not run", "The order is closed.", "approved")
    request.sql("UPDATE mcptoolforge_approvals SET expires = 1 WHERE question = ?")
    request.says("Expired", "The order is closed.", "expired")


def running_and_done(place):
    request = Request(place, "slow")
    busy = request.mark("busy")
    try:
        request.confirm()
        request.says("Running", "", "used", "running")
    finally:
        busy.unlink()
    request.says("Done", "", "used", "ok")


def not_done(place):
    request = Request(place, "undone")
    request.confirm()
    request.says("Nothing changed", "The tool has reported", "used", "error")


def failed_and_found_to_have_happened(place):
    request = Request(place, "failed")
    request.confirm()
    request.says("Ran, and failed", "It may have changed something.", "used", "error")
    request.settle(happened=True)
    request.says("Done", "olga found that it took effect.", "used", "ok")


def unknown_and_found_not_to_have_happened(place):
    request = Request(place, "unknown")
    request.confirm()
    request.says("Outcome unknown", "nobody knows whether it took effect", "used", "unknown")
    request.settle(happened=False)
    found = "olga found that it did not happen. Their note: I rang the bank."
    request.says("Nothing changed", found, "used", "error")


STORIES = [
    confirmed_and_withdrawn,
    stopped,
    declined,
    expired,
    refused_after_the_yes,
    running_and_done,
    not_done,
    failed_and_found_to_have_happened,
    unknown_and_found_not_to_have_happened,
]
