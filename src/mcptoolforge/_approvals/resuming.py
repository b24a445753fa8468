"""Ends a stop, and releases or withdraws the approved writes that it held back."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from mcptoolforge._approvals import rows
from mcptoolforge._approvals.changes import RequestChanges
from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.states import RequestEvent
from mcptoolforge._store import schema, stops
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.stops import EVERY_SERVER, Stop
from mcptoolforge._store.transactions import Transaction
from mcptoolforge._tasks import record
from mcptoolforge._tasks.rows import TaskRows


class Resumption(NamedTuple):
    """What a person has decided."""

    stop_ids: Collection[str]
    by: str
    # The ids of the requests that they were shown, and of those that must not run.
    seen: Collection[str]
    to_withdraw: Collection[str]


class Resuming(Tables):
    """Ends stops. It works on the whole store, since one stop may cover all of its servers."""

    @transactional(writes=False)
    def would_run(self, transaction: Transaction, stop_ids: Collection[str]) -> list[YesRequest]:
        return _would_run(transaction, stop_ids)

    async def resume(self, decided: Resumption) -> bool:
        """Returns False, and changes nothing, if a write would run that the person has not seen."""
        has_resumed = await self._resume(decided)
        await stops.show_to_witness(self.database)
        return has_resumed

    @transactional(writes=True)
    def _resume(self, transaction: Transaction, decided: Resumption) -> bool:
        stops.lock(transaction)
        released = _would_run(transaction, decided.stop_ids)
        if any(each.id not in decided.seen for each in released):
            return False
        # A write that the person wants withdrawn may by now be held by another stop as well.
        held = _held_by(transaction, decided.stop_ids)
        chosen = {each.id: each for each in held if each.id in decided.to_withdraw}
        for _, seen in sorted((chosen | {each.id: each for each in released}).items()):
            request, tasks = rows.lock(transaction, seen.id), TaskRows(self.database, seen.server)
            if request and request.id in decided.to_withdraw:
                request = request.with_reason(f"{decided.by} withdrew it after a stop.")
                RequestChanges(transaction, tasks).move(request, RequestEvent.WITHDRAWN)
            elif request and request.task:
                tasks.change(transaction, request.task, record.end_pause)
        for stop in stops.standing(transaction, None):
            if stop.id in decided.stop_ids:
                is_for_all = stop.server == EVERY_SERVER
                servers = schema.servers(transaction) if is_for_all else [stop.server]
                stops.lift(transaction, stop, servers, decided.by)
        return True


def _would_run(transaction: Transaction, stop_ids: Collection[str]) -> list[YesRequest]:
    """The approved writes that these stops hold back, and no other stop does."""
    staying = [each for each in stops.standing(transaction, None) if each.id not in stop_ids]
    return [each for each in _held_by(transaction, stop_ids) if not _hold(staying, each)]


def _held_by(transaction: Transaction, stop_ids: Collection[str]) -> list[YesRequest]:
    ending = [each for each in stops.standing(transaction, None) if each.id in stop_ids]
    approved = rows.select(transaction, "status = 'approved' AND expires > :now ORDER BY asked")
    return [each for each in approved if _hold(ending, each)]


def _hold(some_stops: Sequence[Stop], request: YesRequest) -> bool:
    ours = (each for each in some_stops if each.server in (request.server, EVERY_SERVER))
    return stops.first_covering(ours, request.stoppable) is not None
