"""A request for a yes, as it waits in the store: for the caller's own, or for other people's."""

import enum
import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from mcptoolforge._store.transactions import Transaction


class Status(enum.StrEnum):
    WAITING = "waiting"
    # It has its yes, and no claim yet.
    APPROVED = "approved"
    USED = "used"
    DECLINED = "declined"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"
    # It was approved, and something else then kept it from running.
    STOPPED = "stopped"

    @property
    def shown(self) -> str:
        return "ran" if self is Status.USED else self.value


OPEN = (Status.WAITING, Status.APPROVED)
ID_PATTERN = "[A-Za-z0-9_-]{1,100}"
LONGEST_NOTE = 1000


class Need(NamedTuple):
    """What one `Approval` rule asks for."""

    by: str
    people: int
    rule: str
    when: str | None


class Answer(NamedTuple):
    is_yes: bool
    # Such as "terminal" or "inbox".
    way: str
    note: str | None = None
    # Who answered: for people to read, by issuer and subject, and as `Inbox(identify=)` has them.
    name: str = "local"
    identity: str = "local"
    person: str | None = None
    # Those of the request's scopes that they held, and the login that can tell if they still do.
    scopes: Sequence[str] = ()
    session: str | None = None
    at: float = 0.0

    @property
    def decision(self) -> str:
        return "approve" if self.is_yes else "decline"

    def is_by(self, identity: str, person: str | None) -> bool:
        return self.identity == identity or (person is not None and self.person == person)


class About(NamedTuple):
    """What is kept of a request beside the columns that the store searches by."""

    # The caller's name for people to read, and their login.
    name: str | None = None
    session: str | None = None
    # As JSON, with secrets redacted.
    arguments: str = "{}"
    preview: dict[str, Any] | None = None
    # Why it has ended, or has come back to the approvers.
    reason: str | None = None

    # The rest is only for other people's yes.
    needs: Sequence[Need] = ()
    # A digest of the question and the arguments. The yes is bound to it.
    bound: str = ""
    # The seconds for which it may wait, and for which its task lasts once it is approved.
    within: float = 0.0
    task_ttl: float = 0.0
    # Those that the tool needs of its caller.
    scopes: Sequence[str] = ()
    # Set if its changes go to the outbox.
    link: str | None = None
    # It was made in the console or in a test, where nobody signs in.
    is_rehearsal: bool = False


class Request(NamedTuple):
    id: str
    # What a terminal knows it by. It changes with the question.
    code: str
    server: str
    caller: str
    tool: str
    question: str
    status: str
    expires: float
    # Shown before the question, and no part of what the yes is bound to.
    warning: str | None = None
    version: int = 1
    asked: float = 0.0
    # The caller, as `Inbox(identify=)` has them.
    person: str | None = None
    # For other people's yes: the task that runs the write.
    task: str | None = None
    about: About = About()
    answers: Sequence[Answer] = ()

    @property
    def is_own(self) -> bool:
        """Whether it is for its caller's own yes, and not for other people's."""
        return self.task is None

    def status_at(self, now: float) -> Status:
        """An open request has expired when its time is up, though that may not be stored yet."""
        if self.status in OPEN and self.expires <= now:
            return Status.EXPIRED
        return Status(self.status)


def agreed(need: Need, answers: Sequence[Answer]) -> int:
    return sum(each.is_yes and need.by in each.scopes for each in answers)


def are_met(needs: Sequence[Need], answers: Sequence[Answer]) -> bool:
    return all(agreed(need, answers) >= need.people for need in needs)


def for_the_trail(answers: Sequence[Answer]) -> list[dict[str, Any]]:
    return [
        {
            "who": each.identity,
            "name": each.name,
            "decision": each.decision,
            "at": each.at,
            "note": each.note,
            "way": each.way,
        }
        for each in answers
    ]


_OF_FORMAT_1 = Request._fields[: Request._fields.index("warning")]


def select(
    transaction: Transaction, condition: str, *values: object, format: int = 2
) -> list[Request]:
    columns = ", ".join(_OF_FORMAT_1 if format == 1 else Request._fields)
    sql = f"SELECT {columns} FROM mcptoolforge_approvals WHERE {condition}"
    rows = transaction.rows(sql, *values)
    return [Request(*row) if format == 1 else _decoded(*row) for row in rows]


def _decoded(*row: Any) -> Request:
    about = About(**json.loads(row[-2]))
    about = about._replace(needs=[Need(**each) for each in about.needs])  # type: ignore[arg-type]
    return Request._make([*row[:-2], about, [Answer(**each) for each in json.loads(row[-1])]])


def _encoded(request: Request) -> list[object]:
    about = request.about._asdict() | {"needs": [each._asdict() for each in request.about.needs]}
    answers = [each._asdict() for each in request.answers]
    audience = " ".join(audience_marks({need.by for need in request.about.needs}))
    fields = request._replace(status=str(request.status))[:-2]
    return [*fields, json.dumps(about), json.dumps(answers), audience]


def audience_marks(scopes: Collection[str]) -> list[str]:
    """Scopes in a form that LIKE can look for, whatever characters they have."""
    return [hashlib.sha256(ascii(scope).encode()).hexdigest()[:24] for scope in scopes]


def lock(transaction: Transaction, request_id: str) -> Request | None:
    """Whatever changes a request, a claim too, competes for this one row."""
    sql = "UPDATE mcptoolforge_approvals SET version = version WHERE id = ?"
    transaction.change(sql, request_id)
    return next(iter(select(transaction, "id = ?", request_id)), None)


def insert(transaction: Transaction, binding: str, request: Request) -> None:
    """`binding` stands for the call, so that an equal call finds this request."""
    transaction.change("DELETE FROM mcptoolforge_approvals WHERE id = ?", request.id)
    retire(transaction, "binding = ? OR code = ? AND expires <= :now", binding, request.code)
    values = [binding, *_encoded(request)]
    transaction.change(
        f"INSERT INTO mcptoolforge_approvals (binding, {', '.join(Request._fields)}, audience)"
        f" VALUES ({', '.join('?' * len(values))})",
        *values,
    )


def save(transaction: Transaction, request: Request) -> None:
    columns = ", ".join(f"{name} = ?" for name in (*Request._fields, "audience"))
    sql = f"UPDATE mcptoolforge_approvals SET {columns} WHERE id = ?"
    transaction.change(sql, *_encoded(request), request.id)


def retire(transaction: Transaction, condition: str, *values: object) -> None:
    """The requests stay as history, and no longer answer an equal call."""
    sql = f"UPDATE mcptoolforge_approvals SET binding = 'past ' || id, code = id WHERE {condition}"
    transaction.change(sql, *values)


def use(transaction: Transaction, request_id: str, version: int, kept_for: float) -> bool:
    """For a claim. False if the request was withdrawn, or has changed, since its yes was read."""
    return bool(
        transaction.change(
            "UPDATE mcptoolforge_approvals SET status = 'used',"
            " expires = CASE WHEN expires < :now + ? THEN :now + ? ELSE expires END"
            " WHERE id = ? AND version = ? AND status = 'approved'",
            *(kept_for, kept_for, request_id, version),
        )
    )


def has_room(transaction: Transaction, request: Request, most: int) -> bool:
    """Each caller has a share of their own, so that one cannot block the rest."""
    kind = "task IS NULL" if request.is_own else "task IS NOT NULL"
    [(count,)] = transaction.rows(
        "SELECT count(*) FROM mcptoolforge_approvals"
        f" WHERE server = ? AND caller = ? AND status = 'waiting' AND expires > :now AND {kind}",
        request.server,
        request.caller,
    )
    return bool(count < most)


def now_in(transaction: Transaction) -> float:
    return float(transaction.rows("SELECT :now")[0][0])
