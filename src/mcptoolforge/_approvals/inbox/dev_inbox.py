"""The inbox as the test client uses it, in the name of one person."""

import asyncio

from mcptoolforge._approvals.forms import Decision, Filters, RefusedError, parsed
from mcptoolforge._approvals.service import open_for_development
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run
from mcptoolforge.errors import ConfirmationError

_LOOK_EVERY = 0.02


class Rehearsal:
    def __init__(self, run: Run, caller: Caller) -> None:
        self._store = run.store
        self._office = open_for_development(run)
        self._desk = self._office.desk
        self._caller = caller

    @property
    def _viewer(self) -> Viewer:
        return self._office.viewer_in_rehearsal(self._caller, "test")

    async def requests(self, status: str) -> list[JSON]:
        found: list[JSON] = []
        cursor: str | None = ""
        try:
            while cursor is not None:
                filters = parsed(Filters, {"status": status, "cursor": cursor})
                page = await self._desk.requests(self._viewer, filters)
                found += page["requests"]
                cursor = page["next"]
        except RefusedError as refusal:
            raise ConfirmationError(str(refusal)) from None
        return found

    async def decide(
        self, request_id: str, decision: str, note: str | None, version: int | None
    ) -> JSON:
        try:
            if version is None:
                version = (await self._desk.request(self._viewer, request_id))["version"]
            sent = parsed(Decision, {"decision": decision, "version": version, "note": note})
            await self._desk.decide(self._viewer, request_id, sent)
            while await self._is_running(request_id):
                await asyncio.sleep(_LOOK_EVERY)
            return await self._desk.request(self._viewer, request_id)
        except RefusedError as refusal:
            raise ConfirmationError(str(refusal)) from None

    async def _is_running(self, request_id: str) -> bool:
        [request] = (await self._store.approvals.get(request_id)).requests
        if request.task is None or not request.about.is_rehearsal:
            return False
        task = await self._store.tasks.find(request.task)
        return task is not None and task["status"] == "working" and not task.get("is_held")
