"""What becomes of a request. Each change is one transaction with its task, trail and notice.

    waiting -> approved -> used, by a claim
    waiting -> declined
    approved -> waiting again, if its question or its approvers' rights have changed
    approved -> stopped
    waiting or approved -> withdrawn or expired

A request for other people's yes has a task, which is held until the request is approved.
"""

import asyncio
import enum
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from mcptoolforge._store import events, requests, tasks
from mcptoolforge._store.database import Database, Tables, transactional
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.records import Document
from mcptoolforge._store.requests import OPEN, Answer, Request, Status
from mcptoolforge._store.tasks import TaskRecords
from mcptoolforge._store.trail import read_records
from mcptoolforge._store.transactions import Transaction

NOTICE = "notice"
_NOTICE_LIFE = 3 * 86_400.0
_BATCH = 100
_HAS_A_TWIN = "Its arguments changed, and another request now stands for the same write."
_HAS_FAILED = "It ran and failed, or its outcome is unknown. It may have changed something."


class Conflict(enum.Enum):
    """Why an answer was not taken, in words for the person."""

    DECIDED = "This request no longer waits. Your answer was not recorded."
    CHANGED = "This request has changed since you saw it. Read it again, and answer once more."
    ANSWERED = "You have already answered this request."


class Queued(NamedTuple):
    """A request for other people's yes, with all that is stored beside it."""

    binding: str
    request: Request
    asked: TrailEvent
    task: Document
    # What the task will run. It is encrypted.
    call: Document


class Deciding(Tables):
    def __init__(self, database: Database, server: str, task_records: TaskRecords) -> None:
        super().__init__(database, server)
        self._tasks = task_records

    @transactional(writes=True)
    def queue(self, transaction: Transaction, queued: Queued, most: int) -> Request | None:
        """Store the request, or return the one that an equal call has made.

        Return None if too many of this caller's requests wait.
        """
        request = queued.request
        transaction.lock(f"requests of {request.caller}")
        for standing in requests.select(transaction, "binding = ?", queued.binding):
            if standing.expires > requests.now_in(transaction):
                return standing
            self._end_if_open(transaction, standing.id, Status.EXPIRED, None)
        if not requests.has_room(transaction, request, most):
            return None
        now = requests.now_in(transaction)
        request = request._replace(asked=now, expires=now + request.about.within)
        requests.insert(transaction, queued.binding, request)
        self._tasks.put_held(transaction, queued.task, queued.call, _task_life(request))
        events.append(transaction, self.server, queued.asked)
        self._tell(transaction, "asked", request)
        return request

    @transactional(writes=True)
    def ask_again(self, transaction: Transaction, queued: Queued) -> Request | None:
        """Put the next version of an approved request to the approvers. No answer carries over."""
        request = queued.request
        transaction.lock(f"requests of {request.caller}")
        before = requests.lock(transaction, request.id)
        if not before or (before.status, before.version) != (Status.APPROVED, request.version - 1):
            return before
        # Its arguments may have changed, and an equal call is one that has the new ones.
        for twin in requests.select(
            transaction, "binding = ? AND id <> ?", queued.binding, before.id
        ):
            if twin.expires > requests.now_in(transaction):
                self._end(transaction, before, Status.STOPPED, _HAS_A_TWIN)
                return twin
            self._end_if_open(transaction, twin.id, Status.EXPIRED, None)
            requests.retire(transaction, "id = ?", twin.id)
        sql = "UPDATE mcptoolforge_approvals SET binding = ? WHERE id = ?"
        transaction.change(sql, queued.binding, before.id)
        return self._wait_again(transaction, request, queued.asked, queued.call)

    @transactional(writes=True)
    def void_answers(
        self, transaction: Transaction, seen: Request, kept: Sequence[Answer], reason: str
    ) -> None:
        """Some approvers have lost their rights, so the request waits for others."""
        request = requests.lock(transaction, seen.id)
        if request is None or request != seen:
            return
        about = request.about._replace(reason=reason)
        request = request._replace(answers=kept, about=about)
        asked = _event(request, EventKind.ASKED, "awaiting approval", "not asked")
        self._wait_again(transaction, request, asked, None)

    def _wait_again(
        self, transaction: Transaction, request: Request, asked: TrailEvent, call: Document | None
    ) -> Request:
        expires = requests.now_in(transaction) + request.about.within
        request = request._replace(status=Status.WAITING, expires=expires)
        requests.save(transaction, request)
        assert request.task
        self._tasks.change(transaction, request.task, tasks.hold, _task_life(request), call)
        events.append(transaction, self.server, asked)
        self._tell(transaction, "changed", request)
        return request

    @transactional(writes=True)
    def answer(
        self, transaction: Transaction, request_id: str, version: int, answer: Answer
    ) -> Conflict | None:
        """Whoever calls this has checked that this person may answer this version."""
        return self._answer(transaction, request_id, version, answer)

    @transactional(writes=True)
    def answer_code(self, transaction: Transaction, code: str, is_yes: bool) -> bool:
        """For a terminal, where only the caller's own yes is given. False if it no longer waits."""
        if self.database.format < 2:
            return self.database.format == 1 and _answer_in_format_1(transaction, code, is_yes)
        for request in requests.select(transaction, "code = ? AND task IS NULL", code):
            answer = Answer(is_yes, "terminal")
            return self._answer(transaction, request.id, request.version, answer) is None
        return False

    def _answer(
        self, transaction: Transaction, request_id: str, version: int, answer: Answer
    ) -> Conflict | None:
        request, now = requests.lock(transaction, request_id), requests.now_in(transaction)
        if request is None or request.status_at(now) is not Status.WAITING:
            return Conflict.DECIDED
        if request.version != version:
            return Conflict.CHANGED
        if any(each.is_by(answer.identity, answer.person) for each in request.answers):
            return Conflict.ANSWERED
        request = request._replace(answers=[*request.answers, answer._replace(at=now)])
        if not answer.is_yes:
            # An equal call is told of the decline for as long as the request could have waited.
            expires = max(request.expires, now + request.about.within)
            self._end(transaction, request._replace(expires=expires), Status.DECLINED, None)
            return None
        if requests.are_met(request.about.needs, request.answers):
            request = self._approved(transaction, request, now)
        requests.save(transaction, request)
        details = {"approvers": requests.for_the_trail(request.answers)}
        event = TrailEvent(EventKind.DECIDED, request.id, "approved", details=details)
        events.append(transaction, request.server, event)
        return None

    def _approved(self, transaction: Transaction, request: Request, now: float) -> Request:
        about = request.about._replace(reason=None)
        request = request._replace(status=Status.APPROVED, about=about)
        if request.task:
            request = request._replace(expires=now + about.task_ttl)
            release = partial(tasks.release, expires=request.expires)
            self._tasks.change(transaction, str(request.task), release, about.task_ttl)
            self._tell(transaction, "approved", request)
        return request

    @transactional(writes=True)
    def withdraw(self, transaction: Transaction, request_id: str, reason: str) -> bool:
        """False if it has ended, or if its write has been claimed."""
        return self._end_if_open(transaction, request_id, Status.WITHDRAWN, reason)

    async def withdraw_all(self, caller: str, session: str, reason: str) -> None:
        """All that this caller has open, except what belongs to another of their logins."""
        for request in await self._open_of(caller):
            if request.about.session in (None, session):
                await self.withdraw(request.id, reason)

    @transactional(writes=False)
    def _open_of(self, transaction: Transaction, caller: str) -> list[Request]:
        if self.database.format < 2:
            return []
        condition = "server = ? AND caller = ? AND status IN ('waiting', 'approved')"
        return requests.select(transaction, f"{condition} AND expires > :now", self.server, caller)

    @transactional(writes=True)
    def task_ended(self, transaction: Transaction, seen: Request, reason: str) -> None:
        """If the task of this version has claimed nothing, the request stops, for `reason`."""
        request = requests.lock(transaction, seen.id)
        if request is None or request.version != seen.version:
            return
        if request.status == Status.APPROVED:
            self._end(transaction, request, Status.STOPPED, reason)
        elif request.status == Status.USED and request.about.link:
            records = read_records(transaction, [request.id], self.server)
            if records and records[-1].outcome != "ok":
                about = request.about._replace(reason=_HAS_FAILED)
                self._tell(transaction, "failed", request._replace(about=about))

    @transactional(writes=True)
    def result_heard(self, transaction: Transaction, request_id: str, grace: float) -> None:
        """Its caller now knows how the write ended, so an equal call may soon be a new write."""
        request = requests.lock(transaction, request_id)
        if request is None or request.status != Status.USED or request.is_own:
            return
        usual_end = request.answers[-1].at + request.about.task_ttl
        expires = max(usual_end, requests.now_in(transaction) + grace)
        requests.save(transaction, request._replace(expires=min(expires, request.expires)))
        records = read_records(transaction, [request_id], self.server)
        if records and records[-1].details.get("effect") == "not done":
            requests.retire(transaction, "id = ?", request_id)  # There is nothing to repeat.

    async def expire(self) -> None:
        """End the requests whose time is up.

        Each gets its own transaction, so that no two rows are locked at once.
        """
        await asyncio.to_thread(self.expire_in_this_thread)

    def expire_in_this_thread(self) -> None:
        while lapsed := self.database.transact(self._lapsed, writes=False):
            for request_id in lapsed:
                self.database.transact(partial(self._expire, request_id=request_id))

    def _lapsed(self, transaction: Transaction) -> list[str]:
        if self.database.format < 2:
            return []
        rows = transaction.rows(
            "SELECT id FROM mcptoolforge_approvals WHERE server = ?"
            f" AND status IN ('waiting', 'approved') AND expires <= ? LIMIT {_BATCH}",
            self.server,
            requests.now_in(transaction),
        )
        return [request_id for (request_id,) in rows]

    def _expire(self, transaction: Transaction, request_id: str) -> None:
        request = requests.lock(transaction, request_id)
        if request and request.expires <= requests.now_in(transaction):
            self._end_if_open(transaction, request_id, Status.EXPIRED, None)

    def _end_if_open(
        self, transaction: Transaction, request_id: str, status: Status, reason: str | None
    ) -> bool:
        request = requests.lock(transaction, request_id)
        if request is None or request.status not in OPEN:
            return False
        if status is Status.EXPIRED and request.status == Status.APPROVED:
            status, reason = Status.STOPPED, "No server ran it in time."
            if request.is_own:
                status, reason = Status.EXPIRED, "The call was not made again in time."
        self._end(transaction, request, status, reason)
        return True

    def _end(
        self, transaction: Transaction, request: Request, status: Status, reason: str | None
    ) -> None:
        request = request._replace(status=status, about=request.about._replace(reason=reason))
        requests.save(transaction, request)
        if status is not Status.DECLINED:
            requests.retire(transaction, "id = ?", request.id)
        if request.task:
            close = partial(tasks.close, text=why_it_did_not_run(request), status=status)
            self._tasks.change(transaction, request.task, close)
            self._tell(transaction, status.value, request)
        event = _event(request, EventKind.DECIDED, "not run", status.value)
        if not request.asked:  # It was made in format 1, which kept its arguments in the trail.
            for record in read_records(transaction, [request.id], request.server):
                event = event._replace(arguments=record.arguments)
        events.append(transaction, request.server, event)

    def _tell(self, transaction: Transaction, event: str, request: Request) -> None:
        about = request.about
        if about.link is None:
            return
        notice = {
            "event": event,
            "at": requests.now_in(transaction),
            "request": request.id,
            "version": request.version,
            "server": request.server,
            "tool": request.tool,
            "caller": about.name,
            "question": request.question,
            "by": list(dict.fromkeys(need.by for need in about.needs)),
            "expires_at": request.expires,
            "reason": about.reason,
            "link": about.link,
        }
        self._tasks.add_within_transaction(
            transaction, NOTICE, secrets.token_hex(16), notice, _NOTICE_LIFE
        )


def _task_life(request: Request) -> float:
    """A held task outlasts its request, so that its client can learn how the request ended."""
    return request.about.within + request.about.task_ttl


def why_it_did_not_run(request: Request) -> str:
    """For the model, of a request that has ended with no write."""
    start, reason = f"Tool '{request.tool}' did not run.", request.about.reason
    if request.status == Status.DECLINED:
        answer = request.answers[-1]
        note = f" Their note: {answer.note}" if answer.note else ""
        return f"{start} {answer.name} declined it. Do not try again unless someone asks.{note}"
    if request.status == Status.WITHDRAWN:
        return f"{start} Its request for approval was withdrawn. {reason}"
    if request.status == Status.STOPPED:
        return f"{start} It was approved, and then stopped. {reason}"
    return f"{start} Nobody approved it in time. A new call makes a new request."


def _event(request: Request, kind: EventKind, outcome: str, decision: str) -> TrailEvent:
    details: dict[str, Any] = {}
    if request.answers:
        details["approvers"] = requests.for_the_trail(request.answers)
    if request.answers and request.status == Status.DECLINED and request.answers[-1].note:
        details["note"] = request.answers[-1].note
    if request.about.needs:
        details["rule"] = ", ".join(need.rule for need in request.about.needs)
    if request.about.reason:
        details["result"] = request.about.reason
    about = request.caller, request.tool, request.about.arguments, request.question
    return TrailEvent(kind, request.id, outcome, *about, decision, details=details)


def _answer_in_format_1(transaction: Transaction, code: str, is_yes: bool) -> bool:
    """A command leaves the format as it is, since a server of the first release may be running."""
    transaction.lock("approvals")
    condition = "code = ? AND status = 'waiting' AND expires > :now"
    for request in requests.select(transaction, condition, code, format=1):
        sql = "UPDATE mcptoolforge_approvals SET status = ? WHERE code = ?"
        transaction.change(sql, "approved" if is_yes else "declined", code)
        if not is_yes:  # The call may never be made again to record it.
            transaction.change(
                "UPDATE mcptoolforge_audit SET decision = 'declined', outcome = 'not run'"
                " WHERE decision = 'not asked' AND id = ?",
                request.id,
            )
        return True
    return False
