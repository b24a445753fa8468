"""The tools by which callers follow and withdraw their own requests for approval."""

import json
from typing import Annotated

from pydantic import Field

from mcptoolforge._approvals.request import ID_PATTERN, YesRequest, agreed
from mcptoolforge._approvals.requests import Found
from mcptoolforge._approvals.rows import Circle, RequestSearch
from mcptoolforge._approvals.shared import SharedByRun
from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._calls.context import Context, call_of
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.values import moment
from mcptoolforge._rules.approvers import NOBODY
from mcptoolforge._run.callers import Caller
from mcptoolforge._store import claims
from mcptoolforge._tools.options import WriteOptions
from mcptoolforge._tools.own_names import STATUS_TOOL, WITHDRAW_TOOL
from mcptoolforge._tools.spec import function_spec
from mcptoolforge.errors import ToolError

_RequestId = Annotated[str, Field(pattern=f"^{ID_PATTERN}$")]


class RequestTools:
    def __init__(self, shared: SharedByRun) -> None:
        self._shared = shared
        self._run = run = shared.host.run
        # These tools get a registry of their own, so that the user's middleware and rules skip
        # them.
        own = Registry(None, run.name, run.settings, None)
        withdraws: WriteOptions = {
            "annotations": {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": True}
        }
        specs = [
            function_spec(own, self.list_requests, STATUS_TOOL, "read", {"output_schema": False}),
            function_spec(own, self.withdraw, WITHDRAW_TOOL, None, withdraws),
        ]
        self.specs = {spec.name: spec for spec in specs}

    async def list_requests(
        self,
        ctx: Context,
        request_id: _RequestId | None = None,
        limit: Annotated[int, Field(ge=1, le=100)] = 20,
    ) -> JSON:
        """See your own requests for approval, the newest first, and the results of those that ran.

        request_id: Only this request
        limit: How many requests to give at most
        """
        caller = call_of(ctx).caller
        await self._shared.requests.catch_up(request_id)
        if request_id:
            found = await self._own(caller, request_id)
        elif caller.is_anonymous:
            raise ToolError("This server cannot tell its callers apart, so give a request_id.")
        else:
            circle = Circle(caller.identity, None, NOBODY)
            found = await self._shared.requests.search(RequestSearch(circle, list(Status), limit))
        return {"requests": [await self._shown(each, found, caller) for each in found.requests]}

    async def withdraw(self, ctx: Context, request_id: _RequestId) -> str:
        """Withdraw one of your own requests for approval, so that its write never runs.

        request_id: The request to withdraw
        """
        caller, inbox = call_of(ctx).caller, self._shared.inbox
        await self._own(caller, request_id)
        await self._shared.requests.withdraw(request_id, "Its caller withdrew it.")
        found = await self._own(caller, request_id)
        status = found.requests[0].status_at(found.now)
        if status is Status.USED:
            raise ToolError("It is too late to withdraw this request: its write has begun.")
        await self._shared.requests.note_told(request_id)
        if inbox:
            inbox.changed()
        return f"The request is {status.shown}, and its write will not run."

    async def _own(self, caller: Caller, request_id: str) -> Found:
        found = await self._shared.requests.get(request_id)
        if not any(each.caller == caller.identity for each in found.requests):
            raise ToolError(f"You have no request with the id '{request_id}'.")
        return found

    async def _shown(self, request: YesRequest, found: Found, caller: Caller) -> JSON:
        status, record = request.status_at(found.now), found.records.get(request.id)
        counts = agreed(request.about.needs, request.answers)
        shown = present(
            id=request.id,
            tool=request.tool,
            arguments=json.loads(request.about.arguments),
            status=status.shown,
            asked_at=moment(request.asked),
            expires_at=moment(request.expires) if status in OPEN else None,
            needs=[
                {"by": need.open_to.in_words, "count": need.people, "agreed": count}
                for need, count in counts.items()
            ],
            answers=[
                present(person=each.name, decision=each.decision, note=each.note)
                for each in request.answers
            ],
            reason=request.about.reason,
            outcome=record.outcome if record else None,
        )
        # A token that could not make the call does not get its result.
        if not caller.may(request.about.scopes):
            return shown
        if record and not request.is_own:
            shown |= present(result=await self._result(request) or record.details.get("result"))
        is_running = record is not None and record.outcome == "running"
        if status not in OPEN and not (is_running or request.was_told):
            await self._shared.requests.note_told(request.id)
        return shown

    async def _result(self, request: YesRequest) -> JSON | None:
        """The reply after middleware, for as long as the store keeps it."""
        stored = await self._run.store.ledger.find(request.id)
        if stored is None or stored.stage != claims.ClaimStage.ENDED:
            return None
        reply: JSON = json.loads(stored.reply or stored.result or "{}")
        result = reply.get("result", {})
        return {key: value for key, value in result.items() if key != "_meta"} or None
