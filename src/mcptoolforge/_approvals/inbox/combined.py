"""One local inbox over the stores of several servers."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from mcptoolforge._approvals.actions import Actions
from mcptoolforge._approvals.forms import (
    DecisionForm,
    Filters,
    InboxRefusedError,
    ResumptionForm,
    SettlementForm,
)
from mcptoolforge._approvals.rows import RequestOrder
from mcptoolforge._approvals.stopping import StopPlace, places_of
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.store import Store

# Gives the stores that there are now, and a sentence about each one that cannot be reached.
_LookAgain = Callable[[], tuple[Sequence[Store], list[str]]]


class CombinedActions(Actions):
    """A list has the items of all servers. An answer goes to the store that has its item."""

    def __init__(self, stores: Sequence[Store], look_again: _LookAgain | None = None) -> None:
        """With `look_again`, this is the inbox of all servers, and a stop also covers new ones."""
        super().__init__(stores[0])
        self._look_again = look_again
        self._stores: list[Store] = []
        self._by_server: list[tuple[str, Actions]] = []
        self._add(stores)

    def _add(self, stores: Sequence[Store]) -> None:
        for store in stores:
            if store not in self._stores:
                self._stores.append(store)
                self._by_server.append((store.server, Actions(store)))

    async def requests(self, viewer: Viewer, filters: Filters) -> JSON:
        pages = [await actions.requests(viewer, filters) for _, actions in self._by_server]
        found = [_named(each, each["server"]) for page in pages for each in page["requests"]]
        order = filters.order
        is_descending = order is not RequestOrder.URGENT
        found.sort(key=lambda each: (_time_in(order, each), each["id"]), reverse=is_descending)
        shown, cursor = found[: filters.limit], None
        if found[filters.limit :] or any(page["next"] for page in pages):
            cursor = f"{_time_in(order, shown[-1])!r}~{shown[-1]['id']}"
        return {"requests": shown, "next": cursor, "now": pages[0]["now"]}

    async def request(self, viewer: Viewer, request_id: str) -> JSON:
        shown = await self._where_found(lambda actions: actions.request(viewer, request_id))
        return _named(shown, shown["server"])

    async def decide(self, viewer: Viewer, request_id: str, sent: DecisionForm) -> JSON:
        shown = await self._where_found(lambda actions: actions.decide(viewer, request_id, sent))
        return _named(shown, shown["server"])

    async def unknown(self, viewer: Viewer) -> JSON:
        return await self._joined("writes", lambda actions: actions.unknown(viewer))

    async def settle(self, viewer: Viewer, record_id: str, sent: SettlementForm) -> JSON:
        return await self._where_found(lambda actions: actions.settle(viewer, record_id, sent))

    async def grants(self, viewer: Viewer) -> JSON:
        return await self._joined("grants", lambda actions: actions.grants(viewer))

    async def revoke(self, viewer: Viewer, grant_id: str) -> JSON:
        return await self._where_found(lambda actions: actions.revoke(viewer, grant_id))

    async def counts(self, viewer: Viewer) -> JSON:
        counts = [await actions.counts(viewer) for _, actions in self._by_server]
        totals = {key: sum(each[key] for each in counts) for key in ("to_decide", "to_settle")}
        return totals | {"stops": _distinct_stops(counts)}

    async def stops(self, viewer: Viewer) -> JSON:
        lists = [await actions.stops(viewer) for _, actions in self._by_server]
        return {"stops": _distinct_stops(lists)}

    async def _places_to_stop(self) -> tuple[list[StopPlace], list[str]]:
        if self._look_again is None:
            return places_of(self._stores, covers_protected=False), []
        stores, problems = await asyncio.to_thread(self._look_again)
        self._add(stores)
        return places_of(self._stores, covers_protected=True), problems

    async def resume(self, viewer: Viewer, stop_id: str, sent: ResumptionForm) -> JSON:
        await self._where_found(lambda actions: actions.resume(viewer, stop_id, sent))
        return await self.stops(viewer)

    async def _joined(self, key: str, listing: Callable[[Actions], Awaitable[JSON]]) -> JSON:
        items = []
        for server, actions in self._by_server:
            items += [_named(each, server) for each in (await listing(actions))[key]]
        return {key: items}

    async def _where_found(self, act: Callable[[Actions], Awaitable[JSON]]) -> JSON:
        *others, (_, last) = self._by_server
        for _, actions in others:
            try:
                return await act(actions)
            except InboxRefusedError as refusal:
                if refusal.status != 404:
                    raise
        return await act(last)


def _time_in(order: RequestOrder, shown: JSON) -> float:
    """Like `RequestOrder.time_of`, for a request in the form that the API shows."""
    if order is RequestOrder.ENDED:
        return float(shown["ended_at"] or shown["expires_at"])
    return float(shown["expires_at" if order is RequestOrder.URGENT else "asked_at"])


def _named(item: JSON, server: str) -> JSON:
    """Put the server's name before the tool's, since the page has no other place for it."""
    return item | {"tool": f"{server}: {item['tool']}"}


def _distinct_stops(lists: Sequence[JSON]) -> list[JSON]:
    """List each stop once, and name its server.

    A stop of every protected server is in the list of each of them.
    """
    stops = {stop["id"]: stop for listed in lists for stop in listed["stops"]}
    return [
        stop | {"extent": f"{stop['extent']} on {stop['server']}"} if stop["server"] else stop
        for stop in stops.values()
    ]
