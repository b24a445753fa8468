"""Making and finding requests for a yes. `deciding.py` has what then becomes of them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from mcptoolforge._store import events, requests
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.events import TrailEvent
from mcptoolforge._store.requests import OPEN, Request, Status
from mcptoolforge._store.trail import Record, read_records
from mcptoolforge._store.transactions import Transaction

MOST_WAITING = 100

_IS_OPEN = "status IN ('waiting', 'approved')"


class Circle(NamedTuple):
    """Whose requests somebody sees: their own, and those that one of their scopes may decide."""

    identity: str
    person: str | None
    scopes: Collection[str]


class Search(NamedTuple):
    # None for everybody's.
    circle: Circle | None
    statuses: Collection[Status]
    limit: int
    tool: str | None = None
    # The `asked` and the `id` of the last request of the page before.
    after: tuple[float, str] | None = None


class Found(NamedTuple):
    requests: list[Request]
    # By id, the audit record of each request that has run.
    records: dict[str, Record]
    now: float


class Approvals(Tables):
    """`waiting` is for commands too, so it also takes a store of format 1."""

    def _unexpired(
        self, transaction: Transaction, condition: str, *values: object
    ) -> list[Request]:
        if self.database.format == 0:
            return []
        condition = f"expires > :now AND {condition} ORDER BY expires"
        return requests.select(transaction, condition, *values, format=self.database.format)

    @transactional(writes=False)
    def find(self, transaction: Transaction, bindings: Sequence[str]) -> Request | None:
        """The request that answers an equal call."""
        marks = ", ".join("?" * len(bindings))
        return next(iter(self._unexpired(transaction, f"binding IN ({marks})", *bindings)), None)

    @transactional(writes=True)
    def request(
        self, transaction: Transaction, bindings: Sequence[str], wanted: Request, asked: TrailEvent
    ) -> Request | None:
        """The request for the caller's own yes that stands for this call. None if too many wait.

        A new one gets the first of `bindings`. A changed question gets a new code and a new
        version, so that nobody approves a text that they did not read.
        """
        transaction.lock(f"requests of {wanted.caller}")
        wanted = wanted._replace(asked=requests.now_in(transaction))
        for binding in bindings:
            for seen in self._unexpired(transaction, "binding = ?", binding):
                standing = requests.lock(transaction, seen.id) or seen
                if standing.question == wanted.question or standing.status not in OPEN:
                    return standing
                changed = wanted._replace(
                    id=standing.id, expires=standing.expires, version=standing.version + 1
                )
                requests.save(transaction, changed)
                events.append(transaction, self.server, asked._replace(record=standing.id))
                return changed
        if not requests.has_room(transaction, wanted, MOST_WAITING):
            return None
        requests.insert(transaction, bindings[0], wanted)
        events.append(transaction, self.server, asked)
        return wanted

    @transactional(writes=False)
    def waiting(self, transaction: Transaction) -> list[Request]:
        """What waits for a caller's own yes, for every server in this store."""
        is_own = " AND task IS NULL" if self.database.format > 1 else ""
        return self._unexpired(transaction, f"status = 'waiting'{is_own}")

    @transactional(writes=False)
    def unexpired(self, transaction: Transaction) -> list[Request]:
        """What waits and what has been answered, for every server in this store."""
        return self._unexpired(transaction, "TRUE")

    @transactional(writes=False)
    def get(self, transaction: Transaction, request_id: str) -> Found:
        return self._found(transaction, "id = ? AND server || '' = ?", request_id, self.server)

    @transactional(writes=False)
    def search(self, transaction: Transaction, search: Search) -> Found:
        """One page, the newest first."""
        conditions: list[str] = ["server = ?", _with_status(search.statuses)]
        values: list[object] = [self.server]
        if search.circle:
            marks = requests.audience_marks(search.circle.scopes)
            ways_in = ["caller = ?", "person = ?", *["audience LIKE ?"] * len(marks)]
            conditions.append(_any_of(ways_in))
            values += [search.circle.identity, search.circle.person or ""]
            values += [f"%{mark}%" for mark in marks]
        if search.tool is not None:
            conditions.append("tool = ?")
            values.append(search.tool)
        if search.after:
            conditions.append("asked <= ? AND (asked, id) < (?, ?)")
            values += [search.after[0], *search.after]
        order = f"ORDER BY asked DESC, id DESC LIMIT {search.limit:d}"
        return self._found(transaction, f"{' AND '.join(conditions)} {order}", *values)

    def _found(self, transaction: Transaction, condition: str, *values: object) -> Found:
        format, now = self.database.format, requests.now_in(transaction)
        found = requests.select(transaction, condition, *values) if format > 1 else []
        have_run = [each.id for each in found if each.status == Status.USED]
        records = read_records(transaction, have_run, self.server)
        return Found(found, {each.place.record: each for each in records}, now)


def _with_status(statuses: Collection[Status]) -> str:
    conditions = []
    for status in statuses:
        is_in_time = " AND expires > :now" if status in OPEN else ""
        conditions.append(f"status = '{status.value}'{is_in_time}")
    if Status.EXPIRED in statuses:
        conditions.append(f"{_IS_OPEN} AND expires <= :now")
    return _any_of(conditions)


def _any_of(conditions: Sequence[str]) -> str:
    """In halves, since SQLite limits how deep an expression is, and a token has many scopes."""
    if len(conditions) == 1:
        return f"({conditions[0]})"
    middle = len(conditions) // 2
    return f"({_any_of(conditions[:middle])} OR {_any_of(conditions[middle:])})"
