"""What the console shows of the server's store: its trail, exposures, and waiting requests."""

from mcptoolforge._approvals.actions import Actions
from mcptoolforge._approvals.forms import Filters
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._cli.stores import exists
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import LOCAL
from mcptoolforge._store.events import OTHER_THAN_WRITES
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import Record
from mcptoolforge.errors import StoreError

MOST_AUDIT_RECORDS = 200
DEVELOPER = Viewer(ViewerRole.DEVELOPER, "console")

_WAITING = Filters(status="waiting", limit=200)
_EXPIRED = Filters(status="expired", limit=50)
# The trail may say "awaiting approval" of a request that no longer waits. This maps the request's
# status to the outcome to show.
_OUTCOMES = {None: "expired", "approved": "approved, not yet run"}


async def records_of(store: Store) -> JSON:
    records: JSON = {"waiting": 0, "audit": [], "exposures": []}
    if not exists(store):
        return records
    try:
        # The trail is read first, so that a request which is made meanwhile is not taken for
        # expired.
        trail = await _newest_calls(store)
        statuses = {each.id: each.status for each in await Requests(store).unexpired()}
        waiting = await Actions(store).requests(DEVELOPER, _WAITING)
        await _end_expired(store)
        exposures = await store.exposures.standing()
    except StoreError as error:
        return records | {"error": str(error)}
    audit = [_shown(each, statuses.get(each.place.record)) for each in trail]
    exposed = [each._asdict() | {"is_local": each.caller == LOCAL.identity} for each in exposures]
    return {"waiting": len(waiting["requests"]), "audit": audit, "exposures": exposed}


async def _newest_calls(store: Store) -> list[Record]:
    """Writes and outbound reads, newest first."""
    found = []
    async for record in store.trail.records("all", newest_first=True):
        if record.kind not in OTHER_THAN_WRITES or "destinations" in record.details:
            found.append(record)
            if len(found) == MOST_AUDIT_RECORDS:
                break
    return found


async def _end_expired(store: Store) -> None:
    """End the tasks of expired requests, since a call may be following one."""
    expired = await Actions(store).requests(DEVELOPER, _EXPIRED)
    if any(each["kind"] == "approval" for each in expired["requests"]):
        await Requests(store).end_lapsed()


def _shown(record: Record, status: str | None) -> JSON:
    shown = record.as_json() | {"arguments": record.arguments}
    if record.outcome == "awaiting approval":
        shown["outcome"] = _OUTCOMES.get(status, record.outcome)
    return shown
