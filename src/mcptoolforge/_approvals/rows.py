"""The SQL for the table of requests."""

import enum
import hashlib
import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from mcptoolforge._approvals.request import About, Need, Vote, YesRequest
from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._rules.approvers import Approvers
from mcptoolforge._store.trail import read_records
from mcptoolforge._store.transactions import Transaction

IS_OPEN = "status IN ('waiting', 'approved')"
_MOST_EQUAL = 20
_SEARCHED_CHARACTERS = 10_000
# A row that an earlier format stored has no `words`, so its other columns are searched.
_WORDS = "coalesce(words, lower(tool || ' ' || caller || ' ' || question))"
# The keys of `About` that formats 1 and 2 stored under other names.
_STORED_AS = {"is_from_development": "is_rehearsal"}


class Circle(NamedTuple):
    """Whose requests somebody sees: their own, and those that their names or scopes may decide."""

    identity: str
    person: str | None
    rights: Approvers


class RequestOrder(enum.StrEnum):
    NEWEST = "newest"
    # The request that expires first comes first.
    URGENT = "urgent"
    # The request that ended last comes first. Open requests come before all ended ones.
    ENDED = "ended"

    @property
    def sql(self) -> str:
        if self is RequestOrder.ENDED:
            by_deadline = f"{IS_OPEN} OR status = 'expired'"
            return f"CASE WHEN {by_deadline} THEN expires ELSE coalesce(ended, asked) END"
        return "expires" if self is RequestOrder.URGENT else "asked"

    def time_of(self, request: YesRequest) -> float:
        """The value that `sql` has for this request."""
        if self is RequestOrder.ENDED:
            by_deadline = request.status in (*OPEN, Status.EXPIRED)
            return request.expires if by_deadline else request.ended or request.asked
        return request.expires if self is RequestOrder.URGENT else request.asked


class RequestSearch(NamedTuple):
    # With no circle, everybody's requests are searched.
    circle: Circle | None
    statuses: Collection[Status]
    limit: int
    order: RequestOrder = RequestOrder.NEWEST
    # The sorting time and the id of the last request on the previous page.
    after: tuple[float, str] | None = None
    tool: str | None = None
    # Each of these words must be somewhere in the request.
    words: str = ""
    ids: Collection[str] | None = None
    # True for only the requests that the circle's person may answer, and has not answered.
    is_to_answer: bool = False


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
    about["needs"] = [_decoded_need(each) for each in about.get("needs", ())]
    answers = [Vote(**each) for each in json.loads(row.answers)]
    decoded = {"status": Status(row.status), "about": About(**about), "answers": answers}
    return YesRequest(**row._asdict() | decoded)


def _decoded_need(stored: dict[str, Any]) -> Need:
    need = Need(**stored)
    if isinstance(stored["by"], str):  # Format 2 knew only one scope for each rule.
        return need._replace(by=Approvers(scopes=(stored["by"],)))
    return need._replace(by=Approvers.of(*need.by), escalate_to=Approvers.of(*need.escalate_to))


def _encoded(request: YesRequest) -> dict[str, object]:
    about = {_STORED_AS.get(name, name): each for name, each in request.about._asdict().items()}
    about["needs"] = [each._asdict() for each in request.about.needs]
    return request._asdict() | {
        "status": request.status.value,
        "about": json.dumps(about),
        "answers": json.dumps([each._asdict() for each in request.answers]),
        "audience": " ".join(_audience_marks(request.open_to)),
        "due": request.due,
        "words": _words_of(request),
    }


def _words_of(request: YesRequest) -> str:
    """The text that a search reads. It holds only what each viewer of the request may see."""
    arguments = json.dumps(json.loads(request.about.arguments), ensure_ascii=False)
    question = (request.about.preview or {}).get("question", "")
    texts = [request.id, request.tool, request.caller_name, question, request.question, arguments]
    return " ".join(_folded(text[:_SEARCHED_CHARACTERS]) for text in texts)


def _folded(text: str) -> str:
    """Case is folded here, since SQLite folds only ASCII. What no database stores is dropped."""
    return re.sub("[\x00\ud800-\udfff]", "", unicodedata.normalize("NFKC", text).casefold())


def _audience_marks(approvers: Approvers) -> list[str]:
    """People and scopes in a form that LIKE can look for, whatever characters they have."""
    # A scope's text begins with a quote, so no scope has the mark of a person.
    texts = [*map(ascii, approvers.scopes), *(f"person {name!a}" for name in approvers.people)]
    return [hashlib.sha256(text.encode()).hexdigest()[:24] for text in texts]


def lock(transaction: Transaction, request_id: str) -> YesRequest | None:
    """Lock and read a request's row. Every change of a request does this first, even a claim."""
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
    """One page of the matching requests."""
    conditions = _conditions(server, wanted)
    time = wanted.order.sql
    direction, beyond = ("ASC", ">") if wanted.order is RequestOrder.URGENT else ("DESC", "<")
    if wanted.after:
        is_beyond = f"{time} {beyond}= ? AND ({time}, id) {beyond} (?, ?)"
        conditions.append((is_beyond, [wanted.after[0], *wanted.after]))
    sql, values = _all_of(conditions)
    order = f"ORDER BY {time} {direction}, id {direction} LIMIT {wanted.limit:d}"
    return select(transaction, f"{sql} {order}", *values)


def count(transaction: Transaction, server: str, wanted: RequestSearch) -> int:
    """How many requests match, on all pages together."""
    sql, values = _all_of(_conditions(server, wanted))
    counting = f"SELECT count(*) AS found FROM mcptoolforge_approvals WHERE {sql}"
    return int(transaction.rows(counting, *values)[0].found)


# A piece of SQL, and the values for its question marks.
_Condition = tuple[str, Sequence[object]]


def _conditions(server: str, wanted: RequestSearch) -> list[_Condition]:
    conditions: list[_Condition] = [("server = ?", [server]), (_with_status(wanted.statuses), [])]
    if wanted.tool is not None:
        conditions.append(("tool = ?", [wanted.tool]))
    if wanted.ids is not None:
        ids = tuple(wanted.ids) or ("",)  # PostgreSQL refuses an empty list.
        conditions.append((f"id IN ({', '.join('?' * len(ids))})", ids))
    for word in _folded(wanted.words).split():
        literal = re.sub("[!%_]", r"!\g<0>", word)
        conditions.append((f"{_WORDS} LIKE ? ESCAPE '!'", [f"%{literal}%"]))
    if wanted.circle:
        conditions += _for_circle(wanted.circle, wanted.is_to_answer)
    elif wanted.is_to_answer:  # The local user confirms, and never approves.
        conditions.append(("task IS NULL", []))
    return conditions


def _for_circle(circle: Circle, is_to_answer: bool) -> list[_Condition]:
    has_asked = "(caller = ? OR (person IS NOT NULL AND person = ?))"
    who = [circle.identity, circle.person or ""]
    marks = [f"%{mark}%" for mark in _audience_marks(circle.rights)]
    conditions: list[_Condition] = [
        (_any_of([has_asked, *["audience LIKE ?"] * len(marks)]), [*who, *marks])
    ]
    if is_to_answer:
        # People confirm what they have asked for, and approve what others have asked for.
        conditions.append((f"(task IS NULL) = {has_asked}", who))
        for field, name in zip(("identity", "person"), who, strict=True):
            their_vote = f'"{field}": {json.dumps(name)}'
            conditions.append(("replace(answers, ?, '') = answers", [their_vote]))
    return conditions


def _all_of(conditions: Sequence[_Condition]) -> _Condition:
    values = [value for _, some in conditions for value in some]
    return " AND ".join(sql for sql, _ in conditions), values


def _with_status(statuses: Collection[Status]) -> str:
    conditions = []
    for status in statuses:
        is_in_time = " AND expires > :now" if status in OPEN else ""
        conditions.append(f"status = '{status.value}'{is_in_time}")
    if Status.EXPIRED in statuses:
        conditions.append(f"{IS_OPEN} AND expires <= :now")
    return _any_of(conditions or ["1 = 0"])


def _any_of(conditions: Sequence[str]) -> str:
    """Join the conditions as a balanced tree, since SQLite limits an expression's depth."""
    if len(conditions) == 1:
        return f"({conditions[0]})"
    middle = len(conditions) // 2
    return f"({_any_of(conditions[:middle])} OR {_any_of(conditions[middle:])})"
