"""Lets one process at a time renew a person's tokens.

A provider may take each refresh token only once. So two requests must not use the same token. For
the same reason, a renewal goes on and stores the new token even if its request is cancelled.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._run.run import Run
from mcptoolforge._store.records import Document
from mcptoolforge.errors import StoreError

T = TypeVar("T")

_KIND = "login-turn"
# A lock outlasts the slowest work under it, and expires if its holder dies.
_LOCK_LASTS = 45.0
_WORK_PATIENCE = 30.0
_ASK_AGAIN_AFTER = 0.05
_RELEASE_AGAIN_AFTER = 1.0


async def under_lock(run: Run, key: str, what: str, work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` while holding the lock `key`. In an error, `what` names the locked thing."""
    task = run.spawn(_with_lock(run, key, what, work))
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


async def is_locked(run: Run, key: str) -> bool:
    return await run.store.records.get(_KIND, key) is not None


async def _with_lock(run: Run, key: str, what: str, work: Callable[[], Awaitable[T]]) -> T:
    mine = {"holder": secrets.token_hex(8)}
    try:
        await _take(run, key, mine, what)
        async with asyncio.timeout(_WORK_PATIENCE):
            return await work()
    except TimeoutError:
        raise NoAnswerError(f"renewing {what} took too long") from None
    finally:
        # This also follows a failure to take the lock, since that commit may have succeeded.
        if not await _release(run, key, mine):
            run.spawn(_release_after_outage(run, key, mine))


async def _take(run: Run, key: str, mine: Document, what: str) -> None:
    patience_ends = time.monotonic() + _WORK_PATIENCE
    while await run.store.records.add(_KIND, key, mine, _LOCK_LASTS) != mine:
        if time.monotonic() > patience_ends:
            raise NoAnswerError(f"{what} is still busy with another request")
        await asyncio.sleep(_ASK_AGAIN_AFTER)


async def _release(run: Run, key: str, mine: Document) -> bool:
    """False if the store does not answer. A lock that has passed to another holder is left."""
    try:
        await run.store.records.remove_if_equal(_KIND, key, mine)
    except StoreError:
        return False
    return True


async def _release_after_outage(run: Run, key: str, mine: Document) -> None:
    """Otherwise the person would wait for the lock to expire, long after the store is back."""
    expires = time.monotonic() + _LOCK_LASTS
    while time.monotonic() < expires and not await _release(run, key, mine):
        await asyncio.sleep(_RELEASE_AGAIN_AFTER)
