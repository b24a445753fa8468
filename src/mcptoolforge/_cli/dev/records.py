"""What the Approvals and Audit pages show of the server's store."""

from mcptoolforge._cli.stores import exists
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import Record
from mcptoolforge._writes.approvals import approve_command
from mcptoolforge.errors import StoreError

MOST_AUDIT_RECORDS = 200
_SHOWN = ("id", "code", "server", "caller", "tool", "question", "status", "expires", "warning")

# The trail says "awaiting approval" until the call is made again. By the request's status:
_OUTCOMES = {None: "expired", "approved": "approved, not yet run"}


async def records_of(store: Store, server: str) -> JSON:
    records: JSON = {"approvals": [], "audit": []}
    if not exists(store):
        return records
    try:
        # In this order, so that a request which is made meanwhile is not taken for expired.
        trail = await store.trail.newest(MOST_AUDIT_RECORDS)
        approvals = await store.approvals.unexpired()
    except StoreError as error:
        return records | {"error": str(error)}
    statuses = {each.id: each.status for each in approvals}
    return {
        "approvals": [
            {
                **{name: getattr(each, name) for name in _SHOWN},
                "command": approve_command(store.database.location, each.code),
            }
            for each in approvals
            if each.server == server and each.status == "waiting" and each.task is None
        ],
        "audit": [_shown(each, statuses.get(each.place.record)) for each in reversed(trail)],
    }


def _shown(record: Record, status: str | None) -> JSON:
    shown = record.as_json() | {"arguments": record.arguments}
    if record.outcome == "awaiting approval":
        shown["outcome"] = _OUTCOMES.get(status, record.outcome)
    return shown
