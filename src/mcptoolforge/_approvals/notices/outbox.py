"""Sends the stored notices. Each destination has a thread, so a slow one delays no other."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from functools import partial

from mcptoolforge._approvals.notices.destinations import Destination
from mcptoolforge._approvals.notices.queues import LEASE, Delivery, NoticeQueue
from mcptoolforge._run.run import Run
from mcptoolforge._store.database import Database
from mcptoolforge.errors import StoreError

logger = logging.getLogger("mcptoolforge")

# How often to look for retries, and for the notices of a replica that has died.
_LOOK_EVERY = 1.0
# An attempt needs its own limit, since a service that sends a byte now and then never causes a
# socket's time-out.
_LONGEST_ATTEMPT = 120.0
# Shutdown waits this long for a notice that is on its way, which would otherwise be sent again.
_GRACE = 0.5


class Outbox:
    def __init__(self, run: Run, destinations: Sequence[Destination]) -> None:
        self._couriers = [
            _Courier(run.store.database, NoticeQueue(run.name, each.name, destinations), each)
            for each in destinations
        ]

    def start(self) -> None:
        for courier in self._couriers:
            courier.thread.start()

    def nudge(self) -> None:
        """Wake the senders, because this process has added a notice. Any thread may call this."""
        for courier in self._couriers:
            courier.woken.set()

    async def stop(self) -> None:
        for courier in self._couriers:
            courier.stopped.set()
        self.nudge()
        deadline = time.monotonic() + _GRACE
        while time.monotonic() < deadline and any(c.thread.is_alive() for c in self._couriers):
            await asyncio.sleep(0.01)


class _Courier:
    def __init__(self, database: Database, queue: NoticeQueue, destination: Destination) -> None:
        self._database = database
        self._queue = queue
        self._destination = destination
        self.woken = threading.Event()
        self.stopped = threading.Event()
        self.thread = threading.Thread(target=self._serve, name="mcptoolforge-notices", daemon=True)

    def _serve(self) -> None:
        while not (self.stopped.is_set() or self._database.closed.is_set()):
            self.woken.clear()
            was_due = False
            with contextlib.suppress(StoreError):  # The store has logged it.
                was_due = self._deliver_one()
            if not (was_due or self.stopped.is_set()):
                self.woken.wait(_LOOK_EVERY)

    def _deliver_one(self) -> bool:
        if not self._database.transact(self._queue.is_due, writes=False):
            return False
        delivery = self._database.transact(self._queue.take)
        if delivery is None:
            return True
        cause = self._attempt(delivery)
        if cause is None:
            self._record_as_sent(delivery)
            return True
        is_kept = self._database.transact(partial(self._queue.failed, delivery=delivery))
        logger.warning(
            "A notice about request %s did not reach the destination '%s': %s. %s",
            delivery.notice["request"],
            self._destination.name,
            cause,
            "It will be tried again." if is_kept else "It is three days old, and is given up.",
        )
        return True

    def _attempt(self, delivery: Delivery) -> str | None:
        """Send on a separate thread, so that this thread can keep renewing the lease."""
        ended: Future[str | None] = Future()

        def send() -> None:
            try:
                ended.set_result(self._destination.send(delivery.id, delivery.notice))
            except Exception as error:
                ended.set_result(type(error).__name__)  # The error's message may hold the URL.

        threading.Thread(target=send, name="mcptoolforge-notice", daemon=True).start()
        deadline = time.monotonic() + _LONGEST_ATTEMPT
        while time.monotonic() < deadline:
            if wait([ended], LEASE / 5).done:
                return ended.result()
            with contextlib.suppress(StoreError):
                self._database.transact(partial(self._queue.renew, delivery=delivery))
        return f"no answer in {_LONGEST_ATTEMPT:.0f} seconds"

    def _record_as_sent(self, delivery: Delivery) -> None:
        """Keep trying while the store is down, or the notice would be sent again."""
        while True:
            with contextlib.suppress(StoreError):
                return self._database.transact(partial(self._queue.sent, delivery=delivery))
            if self.stopped.wait(_LOOK_EVERY) or self._database.closed.is_set():
                return None
