"""One server's requests in the store. Each method is one transaction."""

import asyncio
import contextlib
import enum
import secrets
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mcptoolforge._approvals import once_keys, ordering, rows, sealing
from mcptoolforge._approvals.changes import NewTask, RequestChanges
from mcptoolforge._approvals.request import Vote, YesRequest, are_met, binding_once_told
from mcptoolforge._approvals.rows import IS_OPEN, RequestSearch
from mcptoolforge._approvals.states import OPEN, RequestEvent, Status
from mcptoolforge._store import claim_rows
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import Record, read_records
from mcptoolforge._store.transactions import Transaction, now_in
from mcptoolforge._tasks.rows import TaskRows
from mcptoolforge.errors import StoreError

_BATCH = 100
_HAS_A_TWIN = "What it would write has changed, and another request now stands for that write."
_HAS_FAILED = "It ran and failed, or its outcome is unknown. It may have changed something."
_WAS_RESTORED = (
    "The store was restored from a backup. This request may already have been answered, and its "
    "write may already have been made. Check that first."
)


class Conflict(enum.Enum):
    """Why an answer was not taken, in words for the person."""

    DECIDED = "This request no longer waits. Your answer was not recorded."
    CHANGED = "This request has changed since you saw it. Read it again, and answer once more."
    ANSWERED = "You have already answered this request."


class Found(NamedTuple):
    requests: list[YesRequest]
    now: float
    # By id, the audit record of each request that has run.
    records: dict[str, Record]


class Requests(Tables):
    def __init__(self, store: Store) -> None:
        super().__init__(store.database, store.server)
        self._store = store
        self.tasks = TaskRows(store.database, store.server)
        store.database.after_restore = self.ask_again_after_restore

    def _changes(self, transaction: Transaction) -> RequestChanges:
        return RequestChanges(transaction, self.tasks)

    def _shown(self, found: list[YesRequest]) -> list[YesRequest]:
        return [sealing.opened_or_with_warning(each, self._store) for each in found]

    # Finding.

    @transactional(writes=False)
    def get(self, transaction: Transaction, request_id: str) -> Found:
        # The server is compared as an expression, so that the database uses the index on the id.
        found = rows.select(transaction, "id = ? AND server || '' = ?", request_id, self.server)
        return self._with_records(transaction, found)

    @transactional(writes=False)
    def search(self, transaction: Transaction, wanted: RequestSearch) -> Found:
        return self._with_records(transaction, rows.search(transaction, self.server, wanted))

    @transactional(writes=False)
    def count(self, transaction: Transaction, wanted: RequestSearch) -> int:
        return rows.count(transaction, self.server, wanted)

    def _with_records(self, transaction: Transaction, found: list[YesRequest]) -> Found:
        have_run = [each.id for each in found if each.status is Status.USED]
        records = {e.place.record: e for e in read_records(transaction, have_run, self.server)}
        return Found(self._shown(found), now_in(transaction), records)

    @transactional(writes=False)
    def of_equal_calls(
        self, transaction: Transaction, caller: str, tool: str, fingerprint: str, binding: str
    ) -> Found:
        found = rows.with_fingerprint(transaction, self.server, caller, tool, fingerprint, binding)
        return Found(self._shown(found), now_in(transaction), {})

    @transactional(writes=False)
    def to_confirm(self, transaction: Transaction) -> list[YesRequest]:
        """What waits for its caller's own yes, for every server in this store."""
        condition = "status = 'waiting' AND task IS NULL AND expires > :now ORDER BY expires"
        waiting = rows.select(transaction, condition)
        return self._shown([each for each in waiting if not once_keys.why_taken(transaction, each)])

    @transactional(writes=False)
    def unexpired(self, transaction: Transaction) -> list[YesRequest]:
        """What waits and what has been answered, for every server in this store."""
        return rows.select(transaction, "expires > :now ORDER BY expires")

    # Opening.

    @transactional(writes=True)
    def open(
        self, transaction: Transaction, wanted: YesRequest, task: NewTask | None, most: int
    ) -> YesRequest | None:
        """Store a request, or its next version. An equal call's request is returned in its place.

        The result is None if `most` requests of this caller wait already. The limit is for each
        caller, so that one caller cannot block the others.
        """
        transaction.lock(f"requests of {wanted.caller}")
        changes = self._changes(transaction)
        standing = None
        for seen in rows.select(transaction, "binding = ?", wanted.binding):
            standing = changes.lapse(rows.lock(transaction, seen.id) or seen)
        if wanted.version > 1:
            return self._open_again(transaction, wanted, task, standing)
        if standing:
            return standing
        if rows.count_waiting(transaction, wanted) >= most:
            return None
        # Middleware has retried the call with other arguments, so its id is taken.
        if rows.select(transaction, "id = ?", wanted.id):
            wanted = wanted._replace(id=secrets.token_hex(16))
        return changes.add(wanted, task)

    def _open_again(
        self,
        transaction: Transaction,
        wanted: YesRequest,
        task: NewTask | None,
        standing: YesRequest | None,
    ) -> YesRequest | None:
        """Store the next version with no answers, since nobody has seen that version."""
        changes, before = self._changes(transaction), rows.lock(transaction, wanted.id)
        if before is None or before.status not in OPEN or before.version != wanted.version - 1:
            return before
        if standing and standing.id != before.id:
            if standing.status in (*OPEN, Status.USED):
                is_approved = before.status is Status.APPROVED
                event = RequestEvent.REFUSED if is_approved else RequestEvent.WITHDRAWN
                stopped = changes.move(before.with_reason(_HAS_A_TWIN), event)
                self._note_told(transaction, stopped or before)
                return standing
            self._note_told(transaction, standing)
        wanted = wanted._replace(status=before.status, asked=before.asked or changes.now)
        return changes.move(wanted, RequestEvent.CHANGED, task)

    # While it waits.

    async def catch_up(self, request_id: str | None = None) -> None:
        """Escalate, remind, and end what has lost its `Once` key: for one request, or for all.

        This comes before each look at requests, so what people see depends on the store's clock,
        and not on whether a server ran at some moment. The row's lock makes each step happen once.
        """
        behind = await self._behind(request_id)
        with contextlib.suppress(StoreError):  # A store that takes no writes can still be read.
            for each in behind:
                await self._catch_up(each)

    @transactional(writes=False)
    def _behind(self, transaction: Transaction, request_id: str | None) -> list[str]:
        # `|| ''` keeps the database from using a column's index where another index is quicker.
        waits = "status || '' = 'waiting' AND server || '' = ?"
        now = now_in(transaction)
        if request_id:
            found = rows.select(transaction, f"id = ? AND {waits}", request_id, self.server)
        else:
            is_due = "server = ? AND due <= ? AND status || '' = 'waiting' ORDER BY due"
            found = rows.select(transaction, is_due, self.server, now)
            has_lost = f"id IN ({once_keys.MAY_BE_TAKEN}) AND {waits} AND expires > ?"
            found += rows.select(transaction, has_lost, self.server, now)
        return [
            each.id
            for each in found
            if (each.due and each.due <= now) or once_keys.why_taken(transaction, each)
        ]

    @transactional(writes=True)
    def _catch_up(self, transaction: Transaction, request_id: str) -> None:
        if request := rows.lock(transaction, request_id):
            self._changes(transaction).catch_up(request)

    # Answering.

    @transactional(writes=True)
    def answer(
        self, transaction: Transaction, request_id: str, version: int, vote: Vote
    ) -> Conflict | None:
        """Record an answer. Check first that this person may answer this version."""
        return self._answer(transaction, request_id, version, vote)

    @transactional(writes=True)
    def answer_code(
        self, transaction: Transaction, code: str, is_yes: bool, takes_offer: bool = False
    ) -> bool:
        """Record the caller's own answer from a terminal. False if the request no longer waits."""
        for request in rows.select(transaction, "code = ? AND task IS NULL", code):
            vote = Vote(is_yes, "terminal", takes_offer=is_yes and takes_offer)
            return self._answer(transaction, request.id, request.version, vote) is None
        return False

    def _answer(
        self, transaction: Transaction, request_id: str, version: int, vote: Vote
    ) -> Conflict | None:
        request = rows.lock(transaction, request_id)
        changes = self._changes(transaction)
        request = request and changes.end_if_key_is_taken(request)
        if request is None or request.status_at(changes.now) is not Status.WAITING:
            return Conflict.DECIDED
        if request.version != version:
            return Conflict.CHANGED
        if any(each.is_by(vote.identity, vote.person) for each in request.answers):
            return Conflict.ANSWERED
        if vote.is_yes:
            # This raises if the key is missing, since the person then saw only a part of the
            # request.
            sealing.opened(request, self._store)
        # An escalation that has happened still counts if the clock has been set back since.
        passed = [need.escalate_after for need in request.about.needs if need.is_escalated]
        waited = max([changes.now - (request.about.waits_since or changes.now), *passed])
        answers = [*request.answers, vote._replace(at=changes.now, waited=waited)]
        if not vote.is_yes:
            request, event = request.with_reason(None), RequestEvent.DECLINED
        elif are_met(request.about.needs, answers):
            event = RequestEvent.ALL_AGREED
        else:
            event = RequestEvent.AGREED
        changes.move(request._replace(answers=answers), event)
        return None

    @transactional(writes=True)
    def withdraw(self, transaction: Transaction, request_id: str, reason: str) -> bool:
        """Returns False if the request has ended, or if its write has been claimed."""
        request = rows.lock(transaction, request_id)
        if request is None:
            return False
        changes = self._changes(transaction)
        return bool(changes.move(request.with_reason(reason), RequestEvent.WITHDRAWN))

    async def withdraw_all(self, caller: str, session: str, reason: str) -> None:
        """Withdraw this caller's open requests, except those made under another of their logins."""
        condition = f"server = ? AND caller = ? AND {IS_OPEN} AND expires > :now"
        for request in await self.database.run(
            lambda transaction: rows.select(transaction, condition, self.server, caller),
            writes=False,
        ):
            if request.about.session in (None, session):
                await self.withdraw(request.id, reason)

    # After the yes.

    @transactional(writes=False)
    def turn_of(self, transaction: Transaction, request: YesRequest) -> ordering.Turn:
        # The other writes' arguments are masked for the record, so this one's must be too.
        stored = rows.select(transaction, "id = ?", request.id)
        return ordering.turn_of(transaction, stored[0] if stored else request)

    def spend(self, transaction: Transaction, seen: YesRequest) -> bool:
        """Use up the yes, inside a claim. False if the request has ended or changed meanwhile."""
        return self._move_version(transaction, seen, RequestEvent.CLAIMED, None)

    @transactional(writes=True)
    def postpone(self, transaction: Transaction, seen: YesRequest, reason: str) -> None:
        self._move_version(transaction, seen, RequestEvent.POSTPONED, reason)

    @transactional(writes=True)
    def end_task(self, transaction: Transaction, seen: YesRequest, reason: str) -> None:
        """Stop the request if its write was not claimed. If the write failed, send a notice."""
        if self._move_version(transaction, seen, RequestEvent.REFUSED, reason):
            return
        for request in rows.select(transaction, "id = ? AND status = 'used'", seen.id):
            records = read_records(transaction, [request.id], self.server)
            if records and records[-1].outcome != "ok":
                self._changes(transaction).notify(request.with_reason(_HAS_FAILED), "failed")

    def _move_version(
        self, transaction: Transaction, seen: YesRequest, event: RequestEvent, reason: str | None
    ) -> bool:
        request = rows.lock(transaction, seen.id)
        if request is None or request.version != seen.version:
            return False
        return bool(self._changes(transaction).move(request.with_reason(reason), event))

    @transactional(writes=True)
    def void_answers(
        self, transaction: Transaction, seen: YesRequest, kept: Sequence[Vote], reason: str
    ) -> None:
        """Drop all answers but `kept`, so that the request waits for new ones."""
        request = rows.lock(transaction, seen.id)
        if request and (request.version, request.answers) == (seen.version, seen.answers):
            request = request._replace(answers=kept).with_reason(reason)
            self._changes(transaction).move(request, RequestEvent.VOIDED)

    def ask_again_after_restore(self, transaction: Transaction) -> None:
        """Void every answer to the requests that a restore found open, for every server."""
        transaction.lock("restore")
        for seen in rows.select(transaction, "was_restored = 1 ORDER BY id"):
            request = rows.lock(transaction, seen.id) or seen
            changes = RequestChanges(transaction, TaskRows(self.database, request.server))
            if request.expires <= changes.now:
                changes.move(request.with_reason(_WAS_RESTORED), RequestEvent.LAPSED)
                continue
            earlier_warning = (request.warning or "").removeprefix(_WAS_RESTORED)
            request = request._replace(
                version=request.version + 1,
                code=secrets.token_hex(4) if request.is_own else request.code,
                answers=(),
                warning=f"{_WAS_RESTORED}\n\n{earlier_warning.strip()}".strip(),
            )
            changes.move(request.with_reason(_WAS_RESTORED), RequestEvent.VOIDED)
        transaction.change(
            "UPDATE mcptoolforge_approvals SET was_restored = NULL WHERE was_restored = 1"
        )

    # After its end.

    @transactional(writes=True)
    def note_told(self, transaction: Transaction, request_id: str) -> YesRequest | None:
        """Note that the caller knows how the request ended, so that an equal call is a new write.

        Returns the request.
        """
        request = rows.lock(transaction, request_id)
        if request:
            request = self._changes(transaction).lapse(request)
            self._note_told(transaction, request)
        return request

    def _note_told(self, transaction: Transaction, request: YesRequest) -> None:
        if request.status not in OPEN and not request.was_told:
            rows.save(transaction, request._replace(binding=binding_once_told(request.id)))
            claim_rows.stop_keeping(transaction, request.id, request.expires)

    async def end_lapsed(self) -> None:
        await asyncio.to_thread(self.end_lapsed_in_this_thread)

    def end_lapsed_in_this_thread(self) -> None:
        """Each request gets a transaction of its own, so that no two rows are locked at once."""
        while lapsed := self.database.transact(self._lapsed, writes=False):
            for request in lapsed:
                self.database.transact(partial(self._lapse, request_id=request.id))

    def _lapsed(self, transaction: Transaction) -> list[YesRequest]:
        condition = f"server = ? AND {IS_OPEN} AND expires <= ? LIMIT {_BATCH}"
        return rows.select(transaction, condition, self.server, now_in(transaction))

    def _lapse(self, transaction: Transaction, request_id: str) -> None:
        if request := rows.lock(transaction, request_id):
            self._changes(transaction).lapse(request)
