"""Asking a tool's `reconcile` whether a write with an unknown outcome took effect."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import NoReturn

from mcptoolforge import errors
from mcptoolforge._calls.call import NO_CLIENT, Call
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.revisions import NEWEST
from mcptoolforge._questions.journal import digest
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.settling import Settlement, Unsettled
from mcptoolforge._store.trail import RECONCILE
from mcptoolforge._tools.sources import Reconciler
from mcptoolforge._writes import outcomes

_LOOK_EVERY = 1.0
_LONGEST_PAUSE = 600.0
_TIME_LIMIT = 60.0
_MOST_AT_ONCE = 8


class Reconciling:
    def __init__(self, run: Run, reconciler_of: Callable[[str], Reconciler | None]) -> None:
        self._run = run
        self._reconciler_of = reconciler_of
        self._loop: asyncio.AbstractEventLoop | None = None
        self._under_way: dict[str, asyncio.Task[None]] = {}
        # For each write of another launch: the number of tries here, and the time of the next try.
        self._own_tries: dict[str, tuple[int, float]] = {}

    def watch(self) -> None:
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.get_running_loop()
            self._look_soon()

    def _look_soon(self) -> None:
        def look() -> None:
            if not (self._run.is_stopping or self._run.store.database.closed.is_set()):
                self._run.spawn(self._look()).add_done_callback(lambda _: self._look_soon())

        assert self._loop
        self._loop.call_later(_LOOK_EVERY, look)

    async def _look(self) -> None:
        location = self._run.store.database.location
        if location and not (self._run.has_remote_store or os.path.exists(location)):
            return
        with contextlib.suppress(errors.StoreError):
            for write in await self._run.store.settling.due():
                if len(self._under_way) < _MOST_AT_ONCE:
                    self._begin(write, self._is_ours(write))

    async def for_resend(self, claim_id: str) -> None:
        """Reconcile a write that its caller has just resent.

        The resend shows that the write belongs to this launch.
        """
        for write in await self._run.store.settling.due(claim_id):
            self._begin(write, is_ours=True)
        if claim_id in self._under_way:
            await asyncio.wait([self._under_way[claim_id]])

    def _is_ours(self, write: Unsettled) -> bool:
        """Whether this launch made the write.

        Another launch may use another system: a look-up in staging says nothing about a write in
        production.
        """
        meta = self._run.store.database.meta
        return bool(meta and write.recovery["launch"] == digest(self._run.launch_digest, meta.salt))

    def _begin(self, write: Unsettled, is_ours: bool) -> None:
        reconciler = self._reconciler_of(write.recovery["tool"])
        if reconciler is None or write.id in self._under_way:
            return
        if not is_ours:
            # For another launch's write, trust only a look-up by idempotency key. Other arguments
            # could match here by chance.
            tries, next_try = self._own_tries.get(write.id, (0, 0.0))
            if not reconciler.takes_key or time.monotonic() < next_try:
                return
            self._own_tries[write.id] = tries + 1, time.monotonic() + _pause_after(tries)
        task = self._under_way[write.id] = self._run.spawn(self._try(write, reconciler, is_ours))
        task.add_done_callback(lambda _: self._under_way.pop(write.id))

    async def _try(self, write: Unsettled, reconciler: Reconciler, is_ours: bool) -> None:
        settling = self._run.store.settling
        with contextlib.suppress(errors.StoreError):
            if is_ours and not await settling.take_turn(write, _pause_after(write.tries)):
                return
            settlement = await self._ask(write, reconciler)
            if settlement and (settlement.happened or is_ours):
                await settling.settle_claim(write.id, settlement)

    async def _ask(self, write: Unsettled, reconciler: Reconciler) -> Settlement | None:
        recovery, tool = write.recovery, write.recovery["tool"]
        caller, client = Caller.restored(recovery["caller"]), Client(NEWEST, {}, None, None)
        about = write.id, "tools/call", {"name": tool}, client, caller
        call = Call(self._run, *about, NO_CLIENT, _no_resources)
        call.open_journal().id = recovery["key"]
        try:
            async with asyncio.timeout(_TIME_LIMIT):
                result, masker = await reconciler.check(call, recovery["arguments"])
        except errors.NotDoneError:
            text = (
                f"Tool '{tool}': the write began and was cut off. A check has found that it did "
                "not take effect. It will not run again."
            )
            return Settlement(False, RECONCILE, outcomes.stored_error(text))
        except errors.OutcomeUnknownError:
            return None
        except (Exception, SystemExit):
            logger.exception("The reconcile of '%s' failed, and will be tried again", tool)
            return None
        stored = outcomes.stored_form(call, tool, result.encoded)
        excerpt = None if masker is None else outcomes.excerpt_of(json.loads(stored), masker)
        return Settlement(True, RECONCILE, stored, excerpt=excerpt)


def _pause_after(tries: int) -> float:
    return min(2.0 ** min(tries, 20), _LONGEST_PAUSE)


async def _no_resources(call: Call, uri: str) -> NoReturn:
    raise errors.ConfigurationError("reconcile cannot read resources. Use a dependency.")
