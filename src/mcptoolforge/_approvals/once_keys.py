"""The `Once` keys that open requests would take, and whether another write has got there first.

A request reserves no key, since an unanswered request would then block that key. To stay quick,
a write's claim does not look for waiting requests. Instead, each request checks its own keys.
"""

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._protocol.values import moment
from mcptoolforge._store import reservations
from mcptoolforge._store.reservations import Key
from mcptoolforge._store.transactions import Transaction

IS_TAKEN = "A yes could no longer be used."
# A query for the requests that have a key which some write has reserved.
MAY_BE_TAKEN = (
    "SELECT k.request FROM mcptoolforge_awaited_keys k JOIN mcptoolforge_holds h ON h.name = k.name"
)
_ENDINGS = {
    "ok": "was made at {}",
    "error": "ran at {} and failed, and may have changed something",
    "unknown": "began at {}, and its outcome is unknown",
}


def note(transaction: Transaction, request: YesRequest) -> None:
    sql = "INSERT INTO mcptoolforge_awaited_keys (request, name) VALUES (?, ?)"
    for name in request.about.once_keys:
        transaction.change(f"{sql} ON CONFLICT DO NOTHING", request.id, name)


def forget(transaction: Transaction, request: YesRequest) -> None:
    transaction.change("DELETE FROM mcptoolforge_awaited_keys WHERE request = ?", request.id)


def why_taken(transaction: Transaction, request: YesRequest) -> str | None:
    """A write that still runs does not count, since it may yet change nothing and free its key."""
    keys = request.about.once_keys
    for taken in reservations.find_taken(transaction, [Key(name, 0, "") for name in keys]):
        if taken.outcome != "running" and taken.claim != request.id:
            ending = _ENDINGS[taken.outcome].format(moment(taken.at))
            same = f"the same {keys[taken.key.name]}"
            return f"{IS_TAKEN} Only one write with {same} is allowed, and another {ending}."
    return None
