"""All that a person can do in an inbox. Every page, the card and the test client call this."""

import re
from typing import Protocol

from mcptoolforge._approvals import standing, views
from mcptoolforge._approvals.forms import (
    DecisionForm,
    Filters,
    InboxRefusedError,
    ResumptionForm,
    SettlementForm,
    StopForm,
)
from mcptoolforge._approvals.request import ID_PATTERN, YesRequest
from mcptoolforge._approvals.requests import Found, Requests
from mcptoolforge._approvals.resuming import Resuming, Resumption
from mcptoolforge._approvals.rows import RequestSearch
from mcptoolforge._approvals.states import Status
from mcptoolforge._approvals.stopping import KnownNames, StopPlace
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.approvers import NOBODY
from mcptoolforge._secrets.masking import masked_note
from mcptoolforge._store.stops import new_stop
from mcptoolforge._store.store import Store
from mcptoolforge._writes.outcomes import by_a_person
from mcptoolforge.errors import StoreError

_MOST_UNKNOWN = 500


class Hooks(Protocol):
    """What a running server does before and after a person's decision."""

    async def before_answer(self, viewer: Viewer, request: YesRequest) -> None: ...

    def after_change(self, request: YesRequest) -> None: ...


class Actions:
    def __init__(self, store: Store, hooks: Hooks | None = None) -> None:
        self._store = store
        self._hooks = hooks
        self._requests = Requests(store)
        self._resuming = Resuming(store.database, store.server)

    async def requests(self, viewer: Viewer, filters: Filters) -> JSON:
        await self._requests.catch_up()
        circle = viewer.circle
        if circle and filters.mine:
            circle = circle._replace(rights=NOBODY)
        wanted = RequestSearch(
            circle,
            filters.statuses,
            filters.limit + 1,  # One extra row shows whether there is a next page.
            order=filters.order,
            after=filters.after,
            tool=filters.tool or None,
            words=filters.search,
            ids=viewer.only,
            is_to_answer=filters.can_decide,
        )
        if filters.can_decide:
            wanted = wanted._replace(statuses={Status.WAITING} & set(filters.statuses))
        found = await self._requests.search(wanted)
        page, cursor = found.requests[: filters.limit], None
        if len(found.requests) > filters.limit:
            cursor = f"{filters.order.time_of(page[-1])!r}~{page[-1].id}"
        shown = [views.of_request(each, found, viewer) for each in page if viewer.sees(each)]
        return {"requests": shown, "next": cursor, "now": found.now}

    async def counts(self, viewer: Viewer) -> JSON:
        """Count what waits for this person, and list the stops that they may know of."""
        await self._requests.catch_up()
        wanted = RequestSearch(
            viewer.circle, [Status.WAITING], 0, ids=viewer.only, is_to_answer=True
        )
        writes = await self._store.settling.unknown(_MOST_UNKNOWN) if viewer.can_settle else []
        to_settle = sum(map(viewer.may_settle, writes))
        stops = [
            views.outline_of_stop(each)
            for each in await self._store.stops.standing()
            if viewer.hears_of(each)
        ]
        to_decide = await self._requests.count(wanted)
        return {"to_decide": to_decide, "to_settle": to_settle, "stops": stops}

    async def request(self, viewer: Viewer, request_id: str) -> JSON:
        found = await self._find(viewer, request_id)
        return views.of_request(found.requests[0], found, viewer)

    async def _find(self, viewer: Viewer, request_id: str) -> Found:
        """Somebody else's request looks the same as one that does not exist."""
        if re.fullmatch(ID_PATTERN, request_id):
            await self._requests.catch_up(request_id)
            found = await self._requests.get(request_id)
            if any(map(viewer.sees, found.requests)):
                return found
        raise InboxRefusedError(404, "There is no such request, or it is not for you to see.")

    async def decide(self, viewer: Viewer, request_id: str, sent: DecisionForm) -> JSON:
        """Record the decision, and return the request as it stands afterwards."""
        [request] = (await self._find(viewer, request_id)).requests
        if sent.decision == "withdraw":
            conflict = await self._withdraw(viewer, request)
        else:
            conflict = await self._answer(viewer, request, sent)
        if self._hooks and not conflict:
            self._hooks.after_change(request)
        shown = await self.request(viewer, request_id)
        if conflict:
            raise InboxRefusedError(409, conflict, request=shown)
        return shown

    async def _answer(self, viewer: Viewer, request: YesRequest, sent: DecisionForm) -> str | None:
        objection = viewer.why_not_decide(request)
        if objection:
            raise InboxRefusedError(403, objection)
        if sent.version is None:
            raise InboxRefusedError(400, "Give the 'version' of the request that the person saw.")
        if sent.grant and sent.version == request.version and not request.about.offer:
            raise InboxRefusedError(400, "This request offers no grant. Answer without 'grant'.")
        if self._hooks:
            await self._hooks.before_answer(viewer, request)
        answer = viewer.answer(request, sent.decision == "approve", masked_note(sent.note))
        answer = answer._replace(takes_offer=sent.grant and answer.is_yes)
        # Rights were checked for the version that was read here. If the sender saw another version,
        # pass 0, so that the store reports a conflict.
        version = request.version if sent.version == request.version else 0
        conflict = await self._requests.answer(request.id, version, answer)
        return conflict.value if conflict else None

    async def _withdraw(self, viewer: Viewer, request: YesRequest) -> str | None:
        if not viewer.has_asked(request):
            raise InboxRefusedError(403, "Only the person who asked can withdraw a request.")
        if await self._requests.withdraw(request.id, f"{viewer.name} withdrew it."):
            return None
        return "This request has ended, or its write has begun, so it cannot be withdrawn."

    async def unknown(self, viewer: Viewer) -> JSON:
        writes = await self._store.settling.unknown(_MOST_UNKNOWN)
        visible = [each for each in writes if viewer.can_settle or viewer.has_made(each)]
        ids = [each.place.record for each in visible]
        found = await self._requests.search(RequestSearch(None, [Status.USED], len(ids), ids=ids))
        requests = {each.id: each for each in found.requests}
        shown = [views.of_unknown(e, requests.get(e.place.record), viewer) for e in visible]
        return {"writes": shown}

    async def settle(self, viewer: Viewer, record_id: str, sent: SettlementForm) -> JSON:
        if not viewer.can_settle:
            raise InboxRefusedError(403, "Settling needs the scope that Inbox(settle=) names.")
        write = None
        if re.fullmatch(ID_PATTERN, record_id):
            write, _ = await self._store.settling.look(record_id)
        if write is None:
            raise InboxRefusedError(404, "There is no such write.")
        if not viewer.may_settle(write):
            raise InboxRefusedError(403, "You made this write, so somebody else must settle it.")
        settlement = by_a_person(viewer.name, sent.happened, sent.note or None)
        refusal = await self._store.settling.settle_record(record_id, settlement)
        if refusal:
            raise InboxRefusedError(409, f"This write cannot be settled: {refusal.value}.")
        settled, _ = await self._store.settling.look(record_id)
        words = standing.of_write(settled or write)._asdict()
        return {"id": record_id, "happened": sent.happened, "standing": words}

    async def grants(self, viewer: Viewer) -> JSON:
        standing = await self._store.grants.standing()
        return {"grants": [views.of_grant(each) for each in standing if viewer.may_revoke(each)]}

    async def revoke(self, viewer: Viewer, grant_id: str) -> JSON:
        for grant in await self._store.grants.standing():
            if grant.id == grant_id and viewer.may_revoke(grant):
                await self._store.grants.revoke(grant, viewer.identity)
                return {"id": grant_id}
        raise InboxRefusedError(404, "There is no such grant. It may have ended.")

    async def stops(self, viewer: Viewer) -> JSON:
        _require_operator(viewer)
        shown = [
            views.of_stop(each, await self._resuming.would_run([each.id]), viewer)
            for each in await self._store.stops.standing()
        ]
        return {"stops": shown}

    async def stop(self, viewer: Viewer, sent: StopForm) -> JSON:
        _require_operator(viewer)
        stop = new_stop(self._store.server, sent.caller, sent.tool, viewer.name, sent.note or None)
        places, failures = await self._places_to_stop()
        known = KnownNames()
        for place in places:
            try:
                known.note_ended_grants(stop, await place.press(stop))
            except StoreError as error:  # The other stores must still be stopped.
                failures.append(f"NOT stopped: {', '.join(place.servers)}. {error}")
        if failures:
            raise InboxRefusedError(503, " ".join(failures))
        for place in places if stop.caller or stop.tool else ():
            await known.read(place)
        return await self.stops(viewer) | {"warnings": known.warnings_about(stop)}

    async def _places_to_stop(self) -> tuple[list[StopPlace], list[str]]:
        """The stores to stop, and a sentence about each store that cannot be reached."""
        return [StopPlace(self._store, [self._store.server])], []

    async def resume(self, viewer: Viewer, stop_id: str, sent: ResumptionForm) -> JSON:
        _require_operator(viewer)
        stop = next((e for e in await self._store.stops.standing() if e.id == stop_id), None)
        if stop is None:
            raise InboxRefusedError(404, "There is no such stop. Somebody may have ended it.")
        if not viewer.may_resume(stop):
            raise InboxRefusedError(403, "This stop is about you, so somebody else must end it.")
        released = await self._resuming.would_run([stop.id])
        decided = Resumption([stop.id], viewer.name, sent.seen, sent.withdraw)
        if not await self._resuming.resume(decided):
            raise InboxRefusedError(
                409, "Another write was approved meanwhile, so the stop stands. Look again."
            )
        if self._hooks:
            for request in released:
                self._hooks.after_change(request)
        return await self.stops(viewer)


def _require_operator(viewer: Viewer) -> None:
    if not viewer.can_settle:
        raise InboxRefusedError(
            403, "Stopping and resuming need the scope that Inbox(settle=) names."
        )
