"""The inbox as the test client uses it, in the name of one person."""

import asyncio

from mcptoolforge._approvals.forms import DecisionForm, Filters, InboxRefusedError, parsed
from mcptoolforge._approvals.inbox.served import ServedInbox
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Caller
from mcptoolforge._tasks import record
from mcptoolforge.errors import ConfirmationError

_LOOK_EVERY = 0.02


class DevInbox:
    def __init__(self, inbox: ServedInbox, requests: Requests, caller: Caller) -> None:
        self._inbox = inbox
        self._actions = inbox.actions
        self._requests = requests
        self._caller = caller

    @property
    def _viewer(self) -> Viewer:
        return self._inbox.viewer_in_development(self._caller, "test")

    async def requests(self, status: str) -> list[JSON]:
        found: list[JSON] = []
        cursor: str | None = ""
        try:
            while cursor is not None:
                filters = parsed(Filters, {"status": status, "cursor": cursor})
                page = await self._actions.requests(self._viewer, filters)
                found += page["requests"]
                cursor = page["next"]
        except InboxRefusedError as refusal:
            raise ConfirmationError(str(refusal)) from None
        return found

    async def decide(
        self, request_id: str, decision: str, note: str | None, version: int | None, grant: bool
    ) -> JSON:
        try:
            if version is None:
                version = (await self._actions.request(self._viewer, request_id))["version"]
            answer = {"decision": decision, "version": version, "note": note, "grant": grant}
            sent = parsed(DecisionForm, answer)
            await self._actions.decide(self._viewer, request_id, sent)
            while await self._is_running(request_id):
                await asyncio.sleep(_LOOK_EVERY)
            return await self._actions.request(self._viewer, request_id)
        except InboxRefusedError as refusal:
            raise ConfirmationError(str(refusal)) from None

    async def _is_running(self, request_id: str) -> bool:
        [request] = (await self._requests.get(request_id)).requests
        if request.task is None or not request.about.is_from_development:
            return False
        task = await self._requests.tasks.find(request.task)
        return task is not None and record.is_under_way(task)
