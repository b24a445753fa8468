"""A change of a request, with all that goes with it: its task, its trail and its notice.

Each function here is a step of one transaction, so that these never disagree.
"""

import secrets
from functools import partial
from typing import Any, NamedTuple

from mcptoolforge._approvals import messages, rows, states
from mcptoolforge._approvals.request import YesRequest, for_the_trail
from mcptoolforge._approvals.states import OPEN, RequestEvent, Status
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._secrets.records import text_for_record
from mcptoolforge._store import events
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction
from mcptoolforge._tasks import record
from mcptoolforge._tasks.rows import TaskRows

NOTICE = "notice"
_NOTICE_LIFE = 3 * 86_400.0
_TASK_WAITS = "It waits for approval, and will run by itself if it is approved."


class NewTask(NamedTuple):
    """The task that will run a write, if other people approve it."""

    record: JSON
    sealed_call: JSON


class RequestChanges:
    def __init__(self, transaction: Transaction, tasks: TaskRows) -> None:
        self._transaction = transaction
        self._tasks = tasks
        self.now = rows.now_in(transaction)

    def add(self, request: YesRequest, task: NewTask | None) -> YesRequest:
        request = self._with_time_to_wait(request._replace(asked=self.now))
        rows.insert(self._transaction, request)
        self._put_to_people(request, task, "asked")
        return request

    def move(
        self, request: YesRequest, event: RequestEvent, task: NewTask | None = None
    ) -> YesRequest | None:
        """The only way to change a request's state. Its row must be locked.

        `request` has the stored status, and may have other fields changed. The result is None if
        the table does not allow this event.
        """
        status = states.after(request.status, event)
        if status is None:
            return None
        request = request._replace(status=status)
        if event in (RequestEvent.CHANGED, RequestEvent.VOIDED):
            request = self._with_time_to_wait(request)
            self._put_to_people(request, task, "changed")
        elif event in (RequestEvent.AGREED, RequestEvent.ALL_AGREED):
            request = self._note_agreement(request)
        elif status not in OPEN:
            # Its code is short, so it is given up for other requests.
            request = request._replace(ended=self.now, code=request.id)
            request = request._replace(about=request.about._replace(sealed=None))
            if status is not Status.USED:  # The claim records a write that runs.
                self._end_with_no_write(request)
        rows.save(self._transaction, request)
        return request

    def lapse(self, request: YesRequest) -> YesRequest:
        """End a locked request if its time is up."""
        if request.status not in OPEN or request.expires > self.now:
            return request
        event, reason = RequestEvent.LAPSED, None
        if request.status is Status.APPROVED and request.is_own:
            reason = f"{request.about.reason or ''} The call was not made again in time.".strip()
        elif request.status is Status.APPROVED:
            event = RequestEvent.REFUSED
            reason = f"No server could run it in time. {request.about.reason or ''}".strip()
        return self.move(request.with_reason(reason), event) or request

    def _with_time_to_wait(self, request: YesRequest) -> YesRequest:
        """A request for the caller's own yes keeps the deadline of its confirmation."""
        if request.is_own:
            return request
        return request._replace(expires=self.now + request.about.within)

    def _put_to_people(self, request: YesRequest, task: NewTask | None, notice: str) -> None:
        if request.task:
            # The task outlasts its request, so that its client can learn how the request ended.
            life = request.about.within + request.about.task_ttl
            park = partial(record.park, message=_TASK_WAITS)
            call = task.sealed_call if task else None
            if not self._tasks.change(self._transaction, request.task, park, life, call) and task:
                parked = task.record | {"ttl": life}
                park(parked)
                self._tasks.put(self._transaction, parked, task.sealed_call)
        self._record(request, EventKind.ASKED, "awaiting approval", "not asked")
        self.notify(request, notice)

    def _note_agreement(self, request: YesRequest) -> YesRequest:
        details = {"approvers": for_the_trail(request.answers)}
        event = TrailEvent(EventKind.DECIDED, request.id, "approved", details=details)
        events.append(self._transaction, request.server, event)
        if request.status is not Status.APPROVED:
            return request
        request = request.with_reason(None)
        if request.task:
            task_id, ttl = request.task, request.about.task_ttl
            request = request._replace(expires=self.now + ttl)
            release = partial(record.release, expires=request.expires)
            self._tasks.change(self._transaction, task_id, release, ttl)
            self.notify(request, "approved")
        return request

    def _end_with_no_write(self, request: YesRequest) -> None:
        if request.task:
            text = messages.why_it_did_not_run(request)
            end = partial(record.end_with_error, text=text)
            if request.status is Status.WITHDRAWN:
                end = partial(record.end, status="cancelled", message=text)
            self._tasks.change(self._transaction, request.task, end)
        self._record(request, EventKind.DECIDED, "not run", request.status.value)
        self.notify(request, request.status.value)

    def _record(self, request: YesRequest, kind: EventKind, outcome: str, decision: str) -> None:
        about, answers = request.about, request.answers
        details: dict[str, Any] = present(
            approvers=for_the_trail(answers) or None,
            note=answers[-1].note if request.status is Status.DECLINED else None,
            rule=", ".join(need.rule for need in about.needs) or None,
            warning=request.warning,
            result=about.reason,
            client=about.client,
        )
        write = request.caller, request.tool, about.arguments, request.question
        event = TrailEvent(kind, request.id, outcome, *write, decision, details=details)
        events.append(self._transaction, request.server, event)

    def notify(self, request: YesRequest, event: str) -> None:
        about = request.about
        if about.link is None:
            return
        notice = {
            "event": event,
            "at": self.now,
            "request": request.id,
            "version": request.version,
            "server": request.server,
            "tool": request.tool,
            "caller": about.name,
            "question": text_for_record(request.question),
            "by": list(dict.fromkeys(need.by for need in about.needs)),
            "expires_at": request.expires,
            "reason": about.reason,
            "link": about.link,
        }
        self._tasks.add_within_transaction(
            self._transaction, NOTICE, secrets.token_hex(16), notice, _NOTICE_LIFE
        )
