"""Keeping a call open while its caller answers on a page, so that a quick yes gets the result.

All the requests of one process share one local page. The page reports that it is open, so a new tab
is opened only when the person would otherwise not see a request.
"""

import asyncio
import contextlib
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.rows import RequestSearch
from mcptoolforge._approvals.shared import Confirmation
from mcptoolforge._approvals.states import Status
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._run.run import Run, logger
from mcptoolforge.errors import StoreError

if TYPE_CHECKING:
    from mcptoolforge._approvals.inbox.local import LocalInbox

_LOOK_EVERY = 0.1
_MOST_REQUESTS_ON_THE_PAGE = 500
# Hosts end a server by force about two seconds after they have closed its input.
_SECONDS_FOR_A_LAST_LOOK = 1.5


class PageWaiter:
    def __init__(self, run: Run, requests: Requests) -> None:
        self._requests = requests
        self._run = run
        self._inbox: LocalInbox | None = None
        self._opening = asyncio.Lock()
        # The page's key reaches these requests and no others. The newest is the last.
        self._request_ids: list[str] = []
        # Whether the last attempt to open a tab has found a browser.
        self._launch: Future[bool] | None = None
        self._launched_at = 0.0

    def has_page(self, request: YesRequest) -> bool:
        if not (self._inbox and self._launch) or request.id not in self._request_ids:
            return False
        has_browser = not self._launch.done() or self._launch.result()
        return has_browser and self._inbox.presence.is_open

    async def is_answered_by(self, waiting: Confirmation, deadline: float) -> bool:
        """Wait for the person's answer.

        Return False at the deadline, or as soon as nobody seems to be looking at a page.
        """
        request, run, began = waiting.request, self._run, time.monotonic()
        opens_pages = run.has_one_client and run.without_elicitation == "page"
        if opens_pages:
            await self._show(request, began)
        while not (run.is_stopping or time.monotonic() > deadline):
            if opens_pages and not self.has_page(request) and not self._was_offered_since(began):
                await self._show(request, began)  # The page was closed just before this call.
            if not (waiting.is_on_its_way or self.has_page(request)):
                break
            await asyncio.sleep(_LOOK_EVERY)
            status = await self._status_of(request)
            if status is not Status.WAITING:
                return status in (Status.APPROVED, Status.USED, Status.DECLINED)
        return False

    async def stop(self) -> None:
        """Wait briefly, so that the page learns a write's result before the server ends."""
        if self._inbox is None:
            return
        presence, deadline = self._inbox.presence, time.monotonic() + _SECONDS_FOR_A_LAST_LOOK
        while presence.is_open and presence.awaits_news and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_EVERY)

    async def _status_of(self, request: YesRequest) -> Status | None:
        with contextlib.suppress(StoreError):
            found = await self._requests.get(request.id)
            for each in found.requests:
                return each.status_at(found.now)
        return None

    def _was_offered_since(self, moment: float) -> bool:
        seen_at = self._inbox.presence.seen_at if self._inbox else 0.0
        return max(self._launched_at, seen_at) >= moment

    async def _show(self, request: YesRequest, began: float) -> None:
        async with self._opening:
            earlier = tuple(self._request_ids)
            if request.id not in earlier:
                self._request_ids.append(request.id)
                del self._request_ids[:-_MOST_REQUESTS_ON_THE_PAGE]
            if self._launched_at >= began:  # A simultaneous call has opened a tab.
                return
            if self.has_page(request) and await self._is_attended(earlier):
                return
            self._launched_at = time.monotonic()
            try:
                self._launch = await asyncio.to_thread(self._open_tab)
            except OSError as error:
                logger.error("The confirmation page cannot be served: %s", error)

    async def _is_attended(self, request_ids: tuple[str, ...]) -> bool:
        """Whether the person is looking at the page, or has yet to answer something on it."""
        if self._inbox and self._inbox.presence.has_focus:
            return True
        with contextlib.suppress(StoreError):
            waiting = RequestSearch(None, [Status.WAITING], 1, ids=request_ids)
            return bool((await self._requests.search(waiting)).requests)
        return True

    def _open_tab(self) -> Future[bool]:
        from mcptoolforge._approvals.inbox.local import LocalInbox

        self._inbox = self._inbox or LocalInbox.in_thread(self._run.name, self._run.store)
        viewer = Viewer(ViewerRole.LOCAL_USER, "page", only=self._request_ids)
        return self._inbox.open_in_browser(viewer)
