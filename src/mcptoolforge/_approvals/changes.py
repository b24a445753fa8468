"""A change of a request, with all that goes with it: its task, its trail and its notice.

Each method is a step of one transaction, so the request, task, trail and notice always agree.
"""

import secrets
from functools import partial
from typing import Any, NamedTuple

from mcptoolforge._approvals import messages, once_keys, rows, states
from mcptoolforge._approvals.request import Need, YesRequest, agreed, for_the_trail, who_was_asked
from mcptoolforge._approvals.states import OPEN, RequestEvent, Status
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._rules.approvers import Approvers
from mcptoolforge._secrets.records import text_for_record
from mcptoolforge._store import events
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction, now_in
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
        self.now = now_in(transaction)

    def add(self, request: YesRequest, task: NewTask | None) -> YesRequest:
        request = self._with_time_to_wait(self._as_a_new_version(request._replace(asked=self.now)))
        rows.insert(self._transaction, request)
        self._put_to_people(request, task, "asked")
        return request

    def move(
        self, request: YesRequest, event: RequestEvent, task: NewTask | None = None
    ) -> YesRequest | None:
        """Change a request's state. Nothing else may do that, and the row must be locked.

        `request` has the stored status, and may have other fields changed. The result is None if
        the table does not allow this event.
        """
        status = states.after(request.status, event)
        if status is None:
            return None
        if event is RequestEvent.CHANGED:
            request = self._as_a_new_version(request)
        request = self._escalated(request)._replace(status=status)
        if event in (RequestEvent.CHANGED, RequestEvent.VOIDED):
            request = self._with_time_to_wait(request)
            self._put_to_people(request, task, "changed")
        elif event in (RequestEvent.AGREED, RequestEvent.ALL_AGREED):
            request = self._note_agreement(request)
        elif status not in OPEN:
            # Codes are short, so an ended request frees its code for other requests.
            request = request._replace(ended=self.now, code=request.id)
            request = request._replace(about=request.about._replace(sealed=None))
            if request.about.once_keys:
                once_keys.forget(self._transaction, request)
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

    def end_if_key_is_taken(self, request: YesRequest) -> YesRequest:
        """Withdraw a locked request whose `Once` key is taken, since a yes could not be used."""
        if request.status_at(self.now) is not Status.WAITING:
            return request
        reason = once_keys.why_taken(self._transaction, request)
        ended = self.move(request.with_reason(reason), RequestEvent.WITHDRAWN) if reason else None
        return ended or request

    def catch_up(self, request: YesRequest) -> None:
        """Do all that has fallen due for a locked request, however long ago that was."""
        request = self.end_if_key_is_taken(self.lapse(request))
        if request.status is Status.WAITING:
            rows.save(self._transaction, self._reminded(self._escalated(request)))

    def _is_past(self, time: float | None) -> bool:
        return time is not None and time <= self.now

    def _escalated(self, request: YesRequest) -> YesRequest:
        needs = request.about.needs
        due = [need for need in needs if self._is_past(request.coming_escalation(need))]
        if not due:
            return request
        needs = [need._replace(is_escalated=True) if need in due else need for need in needs]
        request = request.with_about(needs=needs)
        details = {"asked_of": who_was_asked(request)}
        event = TrailEvent(EventKind.ESCALATED, request.id, "awaiting approval", details=details)
        events.append(self._transaction, request.server, event)
        missing = {need.by for need in _unmet(request)}
        if added := Approvers.any_of([need.escalate_to for need in due if need.by in missing]):
            self.notify(request, "escalated", added)
        return request

    def _reminded(self, request: YesRequest) -> YesRequest:
        if not self._is_past(request.coming_reminder):
            return request
        missing = Approvers.any_of([need.open_to for need in _unmet(request)])
        have_answered = [name for vote in request.answers for name in vote.names]
        self.notify(request, "reminder", missing.without(have_answered))
        return request.with_about(was_reminded=True)

    def _as_a_new_version(self, request: YesRequest) -> YesRequest:
        once_keys.note(self._transaction, request)
        needs = [need._replace(is_escalated=False) for need in request.about.needs]
        return request.with_about(needs=needs, waits_since=self.now)

    def _with_time_to_wait(self, request: YesRequest) -> YesRequest:
        """A request for the caller's own yes keeps the deadline of its confirmation."""
        if request.is_own:
            return request
        request = request.with_about(was_reminded=False)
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
            asked_of=who_was_asked(request) or None,
            rule=request.rules,
            warning=request.warning,
            result=about.reason,
            client=about.client,
        )
        write = request.caller, request.tool, about.arguments, request.question
        event = TrailEvent(kind, request.id, outcome, *write, decision, details=details)
        events.append(self._transaction, request.server, event)

    def notify(self, request: YesRequest, event: str, to: Approvers | None = None) -> None:
        """Queue a notice for `to`, or by default for everybody who may answer."""
        about = request.about
        if about.link is None:
            return
        to = request.open_to if to is None else to
        notice = {
            "event": event,
            "at": self.now,
            "request": request.id,
            "version": request.version,
            "server": request.server,
            "tool": request.tool,
            "caller": about.name,
            "question": text_for_record(request.question),
            "by": list(to.scopes),
            "people": list(to.people),
            "expires_at": request.expires,
            "reason": about.reason,
            "link": about.link,
        }
        self._tasks.add_within_transaction(
            self._transaction, NOTICE, secrets.token_hex(16), notice, _NOTICE_LIFE
        )


def _unmet(request: YesRequest) -> list[Need]:
    counts = agreed(request.about.needs, request.answers)
    return [need for need, count in counts.items() if count < need.people]
