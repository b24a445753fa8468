"""Keeping a call open while its caller answers on a page, so that a quick yes gets the result."""

import asyncio
import contextlib
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING

from mcptoolforge._approvals.viewers import Role, Viewer
from mcptoolforge._calls.call import Waiting
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.requests import Request, Status
from mcptoolforge.errors import StoreError

if TYPE_CHECKING:
    from mcptoolforge._approvals.inbox.local import LocalInbox

_LOOK_EVERY = 0.1
# A model that makes many calls at once must not fill the person's screen with tabs.
_MOST_OPEN_PAGES = 5


class Holding:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._inbox: LocalInbox | None = None
        self._opening = asyncio.Lock()
        # By request: whether its page has reached a browser.
        self._pages: dict[str, Future[bool]] = {}
        self._held = 0

    def has_page(self, request: Request) -> bool:
        opened = self._pages.get(request.id)
        return opened is not None and (not opened.done() or opened.result())

    async def is_answered_by(self, waiting: Waiting, deadline: float) -> bool:
        """Wait for the person's answer.

        Return False at the deadline, or as soon as nobody seems to be looking at a page.
        """
        request, run = waiting.request, self._run
        self._held += 1
        try:
            opens_pages = run.has_one_client and run.without_elicitation == "page"
            if opens_pages and self._held <= _MOST_OPEN_PAGES:
                await self._open_page(request)
            while waiting.is_on_its_way or self.has_page(request):
                if run.is_stopping or time.monotonic() > deadline:
                    break
                await asyncio.sleep(_LOOK_EVERY)
                status = await self._status_of(request)
                if status is not Status.WAITING:
                    return status in (Status.APPROVED, Status.USED, Status.DECLINED)
            return False
        finally:
            self._held -= 1

    async def _status_of(self, request: Request) -> Status | None:
        with contextlib.suppress(StoreError):
            found = await self._run.store.approvals.get(request.id)
            for each in found.requests:
                return each.status_at(found.now)
        return None

    async def _open_page(self, request: Request) -> None:
        async with self._opening:
            if request.id in self._pages:
                return
            try:
                self._pages[request.id] = await asyncio.to_thread(self._launch, request)
            except OSError as error:
                logger.error("The confirmation page cannot be served: %s", error)

    def _launch(self, request: Request) -> Future[bool]:
        from mcptoolforge._approvals.inbox.local import LocalInbox

        self._inbox = self._inbox or LocalInbox.in_thread(self._run.name, self._run.store)
        viewer = Viewer(Role.LOCAL_USER, "page", only=request.id)
        return self._inbox.open_in_browser(viewer)
