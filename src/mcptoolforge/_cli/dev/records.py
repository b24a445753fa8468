"""What the Approvals and Audit pages show of the server's store."""

from mcptoolforge._approvals.actions import Desk
from mcptoolforge._approvals.forms import Filters
from mcptoolforge._approvals.viewers import Role, Viewer
from mcptoolforge._cli.stores import exists
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import Record
from mcptoolforge.errors import StoreError

MOST_AUDIT_RECORDS = 200
DEVELOPER = Viewer(Role.DEVELOPER, "console")

_WAITING = Filters(status="waiting", limit=200)
# These tell the page what became of the requests that it shows.
_ANSWERED = Filters(status="past", limit=50)
# The trail may say "awaiting approval" of a request that no longer waits. By its status:
_OUTCOMES = {None: "expired", "approved": "approved, not yet run"}


async def records_of(store: Store) -> JSON:
    records: JSON = {"requests": [], "audit": []}
    if not exists(store):
        return records
    try:
        # In this order, so that a request which is made meanwhile is not taken for expired.
        trail = await store.trail.newest(MOST_AUDIT_RECORDS)
        statuses = {each.id: each.status for each in await store.approvals.unexpired()}
        requests = await _requests(store)
    except StoreError as error:
        return records | {"error": str(error)}
    audit = [_shown(each, statuses.get(each.place.record)) for each in reversed(trail)]
    return {"requests": requests, "audit": audit}


async def _requests(store: Store) -> list[JSON]:
    """The oldest first."""
    by_id: dict[str, JSON] = {}
    for filters in (_WAITING, _ANSWERED):
        page = await Desk(store).requests(DEVELOPER, filters)
        by_id |= {each["id"]: each for each in page["requests"]}
    if any((each["kind"], each["status"]) == ("approval", "expired") for each in by_id.values()):
        await store.deciding.expire()  # This ends its task, which a call may be following.
    return sorted(by_id.values(), key=lambda each: float(each["asked_at"]))


def _shown(record: Record, status: str | None) -> JSON:
    shown = record.as_json() | {"arguments": record.arguments}
    if record.outcome == "awaiting approval":
        shown["outcome"] = _OUTCOMES.get(status, record.outcome)
    return shown
