"""The SQL for the table of requests."""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from mcptoolforge._approvals.request import About, Need, Vote, YesRequest
from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._store.trail import read_records
from mcptoolforge._store.transactions import Transaction

IS_OPEN = "status IN ('waiting', 'approved')"
_MOST_EQUAL = 20
# The keys of `About` that formats 1 and 2 stored under other names.
_STORED_AS = {"is_from_development": "is_rehearsal"}


class Circle(NamedTuple):
    """Whose requests somebody sees: their own, and those that one of their scopes may decide."""

    identity: str
    person: str | None
    scopes: Collection[str]


class RequestSearch(NamedTuple):
    # With no circle, everybody's requests are searched.
    circle: Circle | None
    statuses: Collection[Status]
    limit: int
    tool: str | None = None
    # The `asked` and the `id` of the last request of the page before.
    after: tuple[float, str] | None = None


def now_in(transaction: Transaction) -> float:
    return float(transaction.rows("SELECT :now AS now")[0].now)


def select(transaction: Transaction, condition: str, *values: object) -> list[YesRequest]:
    sql = f"SELECT {', '.join(YesRequest._fields)} FROM mcptoolforge_approvals WHERE {condition}"
    found = [_decoded(row) for row in transaction.rows(sql, *values)]
    return [each if each.asked else _with_arguments(transaction, each) for each in found]


def _with_arguments(transaction: Transaction, request: YesRequest) -> YesRequest:
    """Format 1 kept a request's arguments only in the trail."""
    for record in read_records(transaction, [request.id], request.server):
        return request._replace(about=request.about._replace(arguments=record.arguments))
    return request


def _decoded(row: Any) -> YesRequest:
    stored = json.loads(row.about)
    keys = {name: _STORED_AS.get(name, name) for name in About._fields}
    about = {name: stored[key] for name, key in keys.items() if key in stored}
    about["needs"] = [Need(**each) for each in about.get("needs", ())]
    answers = [Vote(**each) for each in json.loads(row.answers)]
    decoded = {"status": Status(row.status), "about": About(**about), "answers": answers}
    return YesRequest(**row._asdict() | decoded)


def _encoded(request: YesRequest) -> dict[str, object]:
    about = {_STORED_AS.get(name, name): each for name, each in request.about._asdict().items()}
    about["needs"] = [each._asdict() for each in request.about.needs]
    return request._asdict() | {
        "status": request.status.value,
        "about": json.dumps(about),
        "answers": json.dumps([each._asdict() for each in request.answers]),
        "audience": " ".join(_audience_marks({need.by for need in request.about.needs})),
    }


def _audience_marks(scopes: Collection[str]) -> list[str]:
    """Scopes in a form that LIKE can look for, whatever characters they have."""
    return [hashlib.sha256(ascii(scope).encode()).hexdigest()[:24] for scope in scopes]


def lock(transaction: Transaction, request_id: str) -> YesRequest | None:
    """Whatever changes a request, a claim too, competes for this one row."""
    sql = "UPDATE mcptoolforge_approvals SET version = version WHERE id = ?"
    transaction.change(sql, request_id)
    return next(iter(select(transaction, "id = ?", request_id)), None)


def insert(transaction: Transaction, request: YesRequest) -> None:
    columns = _encoded(request)
    marks = ", ".join("?" * len(columns))
    sql = f"INSERT INTO mcptoolforge_approvals ({', '.join(columns)}) VALUES ({marks})"
    transaction.change(sql, *columns.values())


def save(transaction: Transaction, request: YesRequest) -> None:
    columns = _encoded(request)
    assignments = ", ".join(f"{name} = ?" for name in columns)
    sql = f"UPDATE mcptoolforge_approvals SET {assignments} WHERE id = ?"
    transaction.change(sql, *columns.values(), request.id)


def count_waiting(transaction: Transaction, like: YesRequest) -> int:
    """How many requests of this caller wait for the same kind of yes."""
    kind = "task IS NULL" if like.is_own else "task IS NOT NULL"
    [row] = transaction.rows(
        "SELECT count(*) AS waiting FROM mcptoolforge_approvals"
        f" WHERE server = ? AND caller = ? AND status = 'waiting' AND expires > :now AND {kind}",
        like.server,
        like.caller,
    )
    return int(row.waiting)


def with_fingerprint(
    transaction: Transaction, server: str, caller: str, tool: str, fingerprint: str, binding: str
) -> list[YesRequest]:
    """The request with this binding, the newest equal ones, and those of older formats."""
    of_the_tool, values = "server = ? AND caller = ? AND tool = ?", (server, caller, tool)
    newest = f"{of_the_tool} AND fingerprint = ? ORDER BY asked DESC LIMIT {_MOST_EQUAL}"
    older = f"{of_the_tool} AND fingerprint IS NULL AND binding NOT LIKE 'past %'"
    found = [
        *select(transaction, "binding = ?", binding),
        *select(transaction, newest, *values, fingerprint),
        *select(transaction, f"{older} AND expires > :now", *values),
    ]
    return list({each.id: each for each in found}.values())


def search(transaction: Transaction, server: str, wanted: RequestSearch) -> list[YesRequest]:
    """One page, the newest first."""
    conditions: list[str] = ["server = ?", _with_status(wanted.statuses)]
    values: list[object] = [server]
    if wanted.circle:
        marks = _audience_marks(wanted.circle.scopes)
        conditions.append(_any_of(["caller = ?", "person = ?", *["audience LIKE ?"] * len(marks)]))
        values += [wanted.circle.identity, wanted.circle.person or ""]
        values += [f"%{mark}%" for mark in marks]
    if wanted.tool is not None:
        conditions.append("tool = ?")
        values.append(wanted.tool)
    if wanted.after:
        conditions.append("asked <= ? AND (asked, id) < (?, ?)")
        values += [wanted.after[0], *wanted.after]
    order = f"ORDER BY asked DESC, id DESC LIMIT {wanted.limit:d}"
    return select(transaction, f"{' AND '.join(conditions)} {order}", *values)


def _with_status(statuses: Collection[Status]) -> str:
    conditions = []
    for status in statuses:
        is_in_time = " AND expires > :now" if status in OPEN else ""
        conditions.append(f"status = '{status.value}'{is_in_time}")
    if Status.EXPIRED in statuses:
        conditions.append(f"{IS_OPEN} AND expires <= :now")
    return _any_of(conditions)


def _any_of(conditions: Sequence[str]) -> str:
    """They are joined in halves, since SQLite limits an expression's depth."""
    if len(conditions) == 1:
        return f"({conditions[0]})"
    middle = len(conditions) // 2
    return f"({_any_of(conditions[:middle])} OR {_any_of(conditions[middle:])})"
