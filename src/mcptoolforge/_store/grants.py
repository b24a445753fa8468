"""Grants: a person's yes, given in advance, to some of their next calls."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mcptoolforge._store import events
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction

# A grant that makes a destination known has this number of calls, and calls do not reduce it.
ANY_NUMBER = 2**31 - 1
_IS_GOOD = "calls_left > 0 AND expires > :now"


class NewGrant(NamedTuple):
    id: str
    # A digest of the caller, the launch, the rule, and the tool or the scope.
    binding: str
    calls: int
    seconds: float
    # What the grant allows, in words. None if that is one tool with any arguments.
    covers: str | None = None
    # True if the grant is for one exact call, which may then be repeated without a warning.
    repeats: bool = False


class GivenGrant(NamedTuple):
    id: str
    # When the person gave it, by the store's clock.
    given: float


class StoredGrant(NamedTuple):
    id: str
    caller: str
    tool: str
    calls_left: int
    expires: float
    # The caller's name, as `Inbox(identify=)` gives it.
    person: str | None
    given: float
    covers: str | None
    # JSON lists of the caller's names, and of the tool's names without a prefix. A stop finds the
    # grant by them. Format 2 stored neither.
    caller_names: str | None
    tool_names: str | None

    @property
    def counted_calls(self) -> int | None:
        """The number of calls that are left. None for a grant that makes a destination known."""
        return None if self.calls_left == ANY_NUMBER else self.calls_left


def find(transaction: Transaction, bindings: Sequence[str]) -> dict[str, GivenGrant]:
    """For each of these bindings that has a grant, that grant."""
    if not bindings:
        return {}
    marks = ", ".join("?" * len(bindings))
    rows = transaction.rows(
        f"SELECT binding, id, given FROM mcptoolforge_grants"
        f" WHERE binding IN ({marks}) AND {_IS_GOOD}",
        *bindings,
    )
    return {row.binding: GivenGrant(row.id, row.given) for row in rows}


def use(transaction: Transaction, grant_id: str) -> bool:
    sql = f"UPDATE mcptoolforge_grants SET calls_left = calls_left - 1 WHERE id = ? AND {_IS_GOOD}"
    return bool(transaction.change(sql, grant_id))


def give(
    transaction: Transaction,
    server: str,
    grant: NewGrant,
    claimed: TrailEvent,
    caller_names: Collection[str],
    tool_names: Collection[str],
) -> None:
    """Replaces the caller's earlier grant, so that several grants do not add up."""
    transaction.change(
        "INSERT INTO mcptoolforge_grants"
        " (binding, id, server, caller, tool, calls_left, expires, person, covers, given,"
        " caller_names, tool_names) VALUES (?, ?, ?, ?, ?, ?, :now + ?, ?, ?, :now, ?, ?)"
        " ON CONFLICT (binding) DO UPDATE SET id = excluded.id, calls_left = excluded.calls_left,"
        " expires = excluded.expires, given = excluded.given, caller_names = excluded.caller_names,"
        " tool = excluded.tool, tool_names = excluded.tool_names",
        *(grant.binding, grant.id, server, claimed.caller, claimed.tool, grant.calls),
        *(grant.seconds, claimed.details.get("person"), grant.covers),
        *(json.dumps(sorted(caller_names)), json.dumps(sorted(tool_names))),
    )


def standing(transaction: Transaction, server: str) -> list[StoredGrant]:
    rows = transaction.rows(
        f"SELECT {', '.join(StoredGrant._fields)} FROM mcptoolforge_grants"
        f" WHERE server = ? AND {_IS_GOOD} ORDER BY expires",
        server,
    )
    return list(map(StoredGrant._make, rows))


def revoke(transaction: Transaction, server: str, grant: StoredGrant, by: str) -> bool:
    if not transaction.change("DELETE FROM mcptoolforge_grants WHERE id = ?", grant.id):
        return False
    about = by, grant.tool, json.dumps({"caller": grant.caller}), None, "revoked"
    event = TrailEvent(EventKind.REVOKED, f"grant {grant.id}", "grant revoked", *about)
    events.append(transaction, server, event._replace(details={"grant": grant.id}))
    return True


class Grants(Tables):
    @transactional(writes=False)
    def standing(self, transaction: Transaction) -> list[StoredGrant]:
        return standing(transaction, self.server)

    async def revoke_all(self, caller: str, by: str) -> None:
        for grant in await self.standing():
            if grant.caller == caller:
                await self.revoke(grant, by)

    @transactional(writes=True)
    def revoke(self, transaction: Transaction, grant: StoredGrant, by: str) -> bool:
        return revoke(transaction, self.server, grant, by)
