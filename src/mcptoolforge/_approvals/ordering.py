"""Approved writes about one thing run in the order of their approvals.

Otherwise a write that had to wait, as during an outage, could undo one that was approved after it.
"""

import json
import re
from typing import NamedTuple

from mcptoolforge._approvals import rows
from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.states import Status
from mcptoolforge._store.trail import other_writes, read_records
from mcptoolforge._store.transactions import Transaction, now_in

# A write that keeps failing holds up later ones for no longer than this many seconds.
_LONGEST_HOLD_UP = 120.0
_MOST_COMPARED = 200
_ID = re.compile(r"(?:^|_)ids?$|[a-z]Ids?$")


class Turn(NamedTuple):
    # Seconds since this write was approved.
    waited: float
    # Seconds since then, or since a write that is ahead of it last began or ended.
    stood_still: float
    # Whether a write that was approved before this one has not yet begun, or not yet ended.
    follows_a_waiting_write: bool
    follows_a_running_write: bool
    # Whether a write that came after this one's approval has already begun.
    is_overtaken: bool

    @property
    def must_wait(self) -> bool:
        is_held_up = self.follows_a_waiting_write and self.stood_still < _LONGEST_HOLD_UP
        return is_held_up or self.follows_a_running_write


def may_be_about_one_thing(arguments: str, other_arguments: str) -> bool:
    """Whether two calls of one tool may change the same thing.

    The arguments that are ids name the thing. With no ids, the first argument does.
    """
    ours, theirs = json.loads(arguments), json.loads(other_arguments)
    if ids := [name for name in ours if _ID.search(name)]:
        return all(ours[name] == theirs.get(name) for name in ids)
    if len(ours) == 1 and not re.search("[0-9]", json.dumps([*ours.values()], ensure_ascii=False)):
        return True  # A lone word or flag is a setting, such as a mode, and not a thing's name.
    return all(ours[name] == theirs.get(name) for name in list(ours)[:1])


def approved_at(request: YesRequest) -> float:
    return max((each.at for each in request.answers), default=request.asked)


def turn_of(transaction: Transaction, request: YesRequest) -> Turn:
    approved, arguments = approved_at(request), request.about.arguments
    candidates = rows.select(
        transaction,
        "server = ? AND tool = ? AND task IS NOT NULL AND expires > :now"
        " AND (status = 'approved' OR (status = 'used' AND ended > ?))"
        f" ORDER BY asked DESC LIMIT {_MOST_COMPARED}",
        *(request.server, request.tool, approved - _LONGEST_HOLD_UP),
    )
    earlier = {
        each.id: each
        for each in candidates
        if (approved_at(each), each.id) < (approved, request.id)
        and may_be_about_one_thing(arguments, each.about.arguments)
    }
    begun = [each.id for each in earlier.values() if each.status is Status.USED]
    records = read_records(transaction, begun, request.server)
    since = other_writes(transaction, request.server, request.id, request.tool, approved)
    now = now_in(transaction)
    return Turn(
        waited=now - approved,
        stood_still=now - max([approved, *(each.changed_at for each in records)]),
        follows_a_waiting_write=len(begun) < len(earlier),
        follows_a_running_write=any(each.outcome == "running" for each in records),
        is_overtaken=any(
            each.has_begun
            and each.record not in earlier
            and may_be_about_one_thing(arguments, each.arguments)
            for each in since
        ),
    )
