"""Keeping a call open while its caller answers on a page, so that a quick yes gets the result."""

import asyncio
import contextlib
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.shared import Confirmation
from mcptoolforge._approvals.states import Status
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._run.run import Run, logger
from mcptoolforge.errors import StoreError

if TYPE_CHECKING:
    from mcptoolforge._approvals.inbox.local import LocalInbox

_LOOK_EVERY = 0.1
# A model that makes many calls at once must not fill the person's screen with tabs.
_MOST_OPEN_PAGES = 5


class PageWaiter:
    def __init__(self, run: Run, requests: Requests) -> None:
        self._requests = requests
        self._run = run
        self._inbox: LocalInbox | None = None
        self._opening = asyncio.Lock()
        # By request: whether its page has reached a browser.
        self._pages: dict[str, Future[bool]] = {}
        self._calls_waiting = 0

    def has_page(self, request: YesRequest) -> bool:
        opened = self._pages.get(request.id)
        return opened is not None and (not opened.done() or opened.result())

    async def is_answered_by(self, waiting: Confirmation, deadline: float) -> bool:
        """Wait for the person's answer.

        Return False at the deadline, or as soon as nobody seems to be looking at a page.
        """
        request, run = waiting.request, self._run
        self._calls_waiting += 1
        try:
            opens_pages = run.has_one_client and run.without_elicitation == "page"
            if opens_pages and self._calls_waiting <= _MOST_OPEN_PAGES:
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
            self._calls_waiting -= 1

    async def _status_of(self, request: YesRequest) -> Status | None:
        with contextlib.suppress(StoreError):
            found = await self._requests.get(request.id)
            for each in found.requests:
                return each.status_at(found.now)
        return None

    async def _open_page(self, request: YesRequest) -> None:
        async with self._opening:
            if request.id in self._pages:
                return
            try:
                self._pages[request.id] = await asyncio.to_thread(self._launch, request)
            except OSError as error:
                logger.error("The confirmation page cannot be served: %s", error)

    def _launch(self, request: YesRequest) -> Future[bool]:
        from mcptoolforge._approvals.inbox.local import LocalInbox

        self._inbox = self._inbox or LocalInbox.in_thread(self._run.name, self._run.store)
        viewer = Viewer(ViewerRole.LOCAL_USER, "page", only=request.id)
        return self._inbox.open_in_browser(viewer)
