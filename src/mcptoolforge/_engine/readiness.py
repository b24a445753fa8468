"""Runs the health checks of a server, and of those mounted in it."""

import asyncio
import concurrent.futures
import inspect
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from mcptoolforge._catalog.health import HealthCheck
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._run.run import Run, logger
from mcptoolforge._signatures.callables import is_async, name_of

# Anyone can request the health route, so a check's result is reused for this many seconds.
_HOLDS_FOR = 1.0


class Readiness:
    def __init__(self, registry: Registry, run: Run) -> None:
        self._registry = registry
        self._run = run
        self._checkers: dict[HealthCheck, _Checker] = {}

    async def is_ready(self) -> bool:
        for owner in self._registry.family():
            for check in owner.health_checks:
                if check not in self._checkers:
                    self._checkers[check] = _Checker(check, owner, self._run)
        return all(await asyncio.gather(*(each.passes() for each in self._checkers.values())))


class _Checker:
    """Runs one check at a time, however many probes ask and however long a thread is stuck."""

    def __init__(self, check: HealthCheck, owner: Registry, run: Run) -> None:
        self._check = check
        self._owner = owner
        self._run = run
        self._attempt: asyncio.Task[str | None] | None = None
        self._holds_until = 0.0
        self._deadline = 0.0
        self._logged: str | None = None

    async def passes(self) -> bool:
        now = time.monotonic()
        if self._attempt is None or (self._attempt.done() and now > self._holds_until):
            self._attempt = asyncio.create_task(self._find_problem())
            self._deadline = now + self._check.timeout
        attempt = self._attempt
        await asyncio.wait([attempt], timeout=max(self._deadline - now, 0))
        if not attempt.done():
            problem: str | None = self._too_slow
        elif attempt.cancelled():
            problem = "it was cancelled"
        else:
            problem = attempt.result()
        self._log_change(problem)
        return problem is None

    @property
    def _too_slow(self) -> str:
        return f"it did not end in {self._check.timeout:g} s"

    async def _find_problem(self) -> str | None:
        fn, limit = self._check.fn, None
        if self._check.takes_lifespan:
            fn = partial(fn, self._run.lifespans.get(self._owner))
        try:
            needs_thread = self._owner.run_in_thread and not is_async(self._check.fn)
            value = await _in_thread(fn) if needs_thread else fn()
            if inspect.isawaitable(value):
                async with asyncio.timeout(self._deadline - time.monotonic()) as limit:
                    value = await value
            if time.monotonic() > self._deadline:
                return self._too_slow
            return None if value is None or value else f"it returned {value!r}"
        except (Exception, SystemExit) as error:
            if limit and limit.expired():
                return self._too_slow
            return f"it raised {type(error).__name__}: {error}"
        finally:
            self._holds_until = time.monotonic() + _HOLDS_FOR

    def _log_change(self, problem: str | None) -> None:
        if problem == self._logged:
            return
        self._logged = problem
        subject = f"The health check '{name_of(self._check.fn)}' of '{self._owner.name}'"
        if problem:
            logger.warning("%s fails: %s", subject, problem)
        else:
            logger.info("%s passes again.", subject)


async def _in_thread(fn: Callable[[], Any]) -> Any:
    """Use a daemon thread. With `asyncio.to_thread`, a stuck check would block the exit."""
    ended: concurrent.futures.Future[Any] = concurrent.futures.Future()
    ended.set_running_or_notify_cancel()

    def work() -> None:
        try:
            ended.set_result(fn())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=work, name="mcptoolforge-health", daemon=True).start()
    return await asyncio.wrap_future(ended)
