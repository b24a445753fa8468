"""Erasing the values of records, from the trail and from every other table that has a copy.

A write's claim, its `Once` keys and its share of each budget are kept, so that it still happens at
most once. They hold digests and amounts, and no text. DBOS's tables hold only the ids of tasks.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mcptoolforge._approvals import rows as request_rows
from mcptoolforge._approvals.request import About, Vote, YesRequest
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.states import OPEN
from mcptoolforge._audit.feed import keys_of
from mcptoolforge._audit.old_copies import remove_old_copies
from mcptoolforge._audit.searching import NEVER_ERASED, TextSearch
from mcptoolforge._audit.task_search import SELECT_TASKS, ended_tasks_holding
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._rules.approvers import NOBODY
from mcptoolforge._store import events, links
from mcptoolforge._store.erasures import erasure_event
from mcptoolforge._store.events import OTHER_THAN_WRITES, READS_AND_REFUSALS, EventKind
from mcptoolforge._store.links import Head
from mcptoolforge._store.settling import IS_UNFINISHED, NEEDS_SETTLING
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import ERASED_CALLER, Record, read_records
from mcptoolforge._store.transactions import Transaction
from mcptoolforge._tasks import record as task_record
from mcptoolforge._tasks.rows import TaskRows
from mcptoolforge._writes.outcomes import stored_error
from mcptoolforge.errors import ConfigurationError

_MOST_NAMED = 20
# After this many seconds, every replica has read a message, so it can be deleted.
_MESSAGE_LIFE = 60.0
_WAS_ERASED = "Its values were erased."
_TASK_WAS_ERASED = (
    "The task has ended, and any write that it made stands. "
    "Its result has since been erased from the server's records."
)


class Erasure:
    """One request to erase.

    The constructor checks every record, so that a refusal erases nothing.
    """

    def __init__(
        self,
        stores: Sequence[Store],
        ids: Sequence[str],
        containing: TextSearch | None,
        reason: str | None,
        prepare: Callable[[Store], None] = lambda store: None,
    ) -> None:
        """`prepare` is called for each store before anything in it is changed."""
        if reason and containing is not None and containing.matches(reason):
            raise ConfigurationError(
                "The reason is kept for good, and it holds the text that is to be erased. "
                "Give another, such as a case number."
            )
        self._stores = stores
        self._reason = reason
        self._found: list[tuple[Store, _RecordRows]] = []
        self._tasks: list[tuple[Store, str]] = []
        for store in stores:
            if containing and (tasks := ended_tasks_holding(store, containing)):
                prepare(store)
                self._tasks += [(store, each) for each in tasks]
            wanted = ids if containing is None else containing.ids_in(store)
            if known := [each for each in dict.fromkeys(wanted) if _look(store, each).events]:
                prepare(store)
                _catch_up(store)
                self._found += [(store, _look(store, each)) for each in known]
        unknown = set(ids) - {found.id for _, found in self._found}
        refusals = [(each, "there is no such record") for each in sorted(unknown)]
        _refuse(refusals + [(found.id, found.refusal) for _, found in self._found if found.refusal])
        self._found = [(store, found) for store, found in self._found if found.has_values]

    @property
    def count(self) -> int:
        return len(self._found)

    @property
    def count_of_tasks(self) -> int:
        """How many ended tasks hold the text, whether or not they have a record."""
        return len(self._tasks)

    def records(self) -> list[Record]:
        return [record for _, found in self._found for record in found.records]

    def perform(self, by: str) -> list[str]:
        """Erase each record in a transaction of its own, and return the records' ids."""
        try:
            for store, found in self._found:
                store.database.transact(partial(_erase, store, found.id, by, self._reason))
            for store, task_id in self._tasks:
                store.database.transact(partial(_erase_found_task, store, task_id))
        finally:
            # Even with nothing to erase, old copies are removed, since an earlier erasure may have
            # failed to remove them.
            changed = [store for store, _ in (*self._found, *self._tasks)] or self._stores
            for database in {each.database.location: each.database for each in changed}.values():
                remove_old_copies(database)
        return [found.id for _, found in self._found]


def _catch_up(store: Store) -> None:
    store.database.check_can_be_changed()
    if not store.chain.has_keys:
        store.chain.use_keys(keys_of(store))
    # The event that ends a request repeats its values, so it must come before the erasure.
    Requests(store).end_lapsed_in_this_thread()
    store.chain.catch_up()


def _refuse(refusals: Sequence[tuple[str, str]]) -> None:
    if refusals:
        told = [f"{clipped(each, 100)} cannot be erased: {why}." for each, why in refusals]
        if more := told[_MOST_NAMED:]:
            told[_MOST_NAMED:] = [f"Neither can {len(more):,} more."]
        raise ConfigurationError("\n".join(told))


def _look(store: Store, record_id: str) -> "_RecordRows":
    return store.database.transact(partial(_RecordRows, store.server, record_id), writes=False)


class _RecordRows:
    """What the store has of one record."""

    def __init__(self, server: str, record_id: str, transaction: Transaction) -> None:
        self.id = record_id
        of_it = "= ? AND server || '' = ?"
        self.events = transaction.rows(
            f"SELECT kind, claim, erased_digest IS NULL AS has_values FROM mcptoolforge_events"
            f" WHERE record {of_it} UNION ALL"
            f" SELECT 'recorded', id, caller <> '' FROM mcptoolforge_audit WHERE id {of_it}",
            *(record_id, server) * 2,
        )
        self.records = read_records(transaction, [record_id], server)
        self.requests = request_rows.select(transaction, f"id {of_it}", record_id, server)
        sql = "SELECT 1 FROM mcptoolforge_stops WHERE 'stopped ' || id = ?"
        self.is_standing_stop = bool(transaction.rows(sql, record_id))
        self.claims = sorted({record_id, *(each.claim for each in self.events if each.claim)})
        self.open_claims = transaction.rows(
            f"SELECT {NEEDS_SETTLING} AS needs_settling FROM mcptoolforge_claims"
            f" WHERE id IN ({', '.join('?' * len(self.claims))}) AND {IS_UNFINISHED}",
            *self.claims,
        )

    @property
    def has_values(self) -> bool:
        return any(each.has_values and each.kind != EventKind.ERASED for each in self.events)

    @property
    def refusal(self) -> str:
        if any(each.kind in NEVER_ERASED and each.kind != EventKind.ERASED for each in self.events):
            return "it is about the store itself, and holds no values of a call"
        if self.is_standing_stop:
            return "this stop stands. Run `mcptoolforge resume` first"
        if any(each.status in OPEN for each in self.requests):
            return "its request is open. Answer it or withdraw it first"
        writes = {each.outcome for each in self.records if each.kind not in OTHER_THAN_WRITES}
        if "unknown" in writes or any(each.needs_settling for each in self.open_claims):
            return (
                "its write is not settled, or only `reconcile` says that it did not happen. "
                "Run `mcptoolforge settle` first"
            )
        if self.open_claims or any(e.outcome in ("running", "started") for e in self.records):
            return "its write is still running, or waits for an answer"
        return ""


def _erase(
    store: Store, record_id: str, by: str, reason: str | None, transaction: Transaction
) -> None:
    head = store.chain.head_for_command(transaction)
    if head.last.number < head.format_2_until:
        _refuse([(record_id, "the chain of format 2 needs its keys, which are not all here")])
    request_rows.lock(transaction, record_id)
    found = _RecordRows(store.server, record_id, transaction)
    if found.refusal:
        _refuse([(record_id, found.refusal)])
    outcome = found.records[-1].outcome if found.records else "ok"
    told = _instead_of_result(outcome)
    _erase_documents(store, found, told, transaction)
    for claim in found.claims:
        transaction.change(
            "UPDATE mcptoolforge_claims SET result = ?, reply = NULL, recovery = NULL, pause = NULL"
            " WHERE id = ? AND result IS NOT NULL",
            *(stored_error(told), claim),
        )
    for request in found.requests:
        request_rows.save(transaction, _without_values(request))
    for record in found.records:
        _erase_words(store.server, record, transaction)
    transaction.change("DELETE FROM mcptoolforge_messages WHERE at < :now - ?", _MESSAGE_LIFE)
    transaction.change(
        "UPDATE mcptoolforge_audit SET caller = '', arguments = '{}', question = NULL"
        " WHERE id = ? AND server = ?",
        *(record_id, store.server),
    )
    store.chain.sign(transaction, _erase_events(store, head, record_id, by, reason, transaction))


def _erase_events(
    store: Store, head: Head, record_id: str, by: str, reason: str | None, transaction: Transaction
) -> Head:
    """Blank the record's events, and chain the erasure's own event.

    Both happen in one transaction, so that no reader finds blanks that nothing explains.
    """
    events.append(
        transaction, store.server, erasure_event(record_id, by, reason, head.last_erasure)
    )
    has_more = True
    while has_more:
        head, has_more = store.chain.link_waiting(transaction, head)
    sql = f"{links.SELECT_EVENTS} WHERE record = ? AND server || '' = ? AND link IS NOT NULL"
    rows = transaction.rows(sql, record_id, store.server)
    link = max(row.link for row in rows if row.kind == EventKind.ERASED)
    transaction.change_each(
        f"UPDATE mcptoolforge_events SET erased_digest = ?, {links.ERASE_VALUES} WHERE number = ?",
        [
            (links.values_digest(row), row.number)
            for row in rows
            if row.kind not in NEVER_ERASED and row.link < link
        ],
    )
    return head._replace(last_erasure=link)


def _instead_of_result(outcome: str) -> str:
    """The text that a client gets from now on if it sends the call again."""
    what = {"ok": "The write took effect", "error": "The write ran and failed"}
    return (
        f"{what.get(outcome, 'The write did not run')}, and has not run again. "
        "Its result has since been erased from the server's records."
    )


def _without_values(request: YesRequest) -> YesRequest:
    """The request's row is kept, so that an equal call is still told how the request ended."""
    before = request.about
    needs = [
        # A rule may name the customer, as the owner of an account.
        need._replace(by=need.by._replace(people=()), escalate_to=NOBODY)
        for need in before.needs
    ]
    about = About(needs=needs, within=before.within, reason=_WAS_ERASED)
    answers = [
        Vote(each.is_yes, each.way, None, ERASED_CALLER, "", scopes=each.scopes, at=each.at)
        for each in request.answers
    ]
    blanks = {"caller": ERASED_CALLER, "person": None, "question": _WAS_ERASED, "warning": None}
    return request._replace(**blanks, about=about, answers=answers)  # type: ignore[arg-type]


def _erase_documents(store: Store, found: _RecordRows, told: str, transaction: Transaction) -> None:
    """Erase the record's unsent notices, the defaults that factories made, and task results."""
    server = store.server
    # This pattern only narrows the search. `_names` then checks each document that matches.
    may_name_it = f"%{found.id[:16]}%"
    transaction.lock("notices")  # Otherwise a notice could be copied to a queue meanwhile.
    for row in transaction.rows(
        "SELECT kind, id, body FROM mcptoolforge_records WHERE server = ? AND body LIKE ?"
        " AND (kind IN ('notice', 'defaults') OR kind LIKE 'notice for %')",
        *(server, may_name_it),
    ):
        if _names(row, found.id):
            sql = "DELETE FROM mcptoolforge_records WHERE server = ? AND kind = ? AND id = ?"
            transaction.change(sql, server, row.kind, row.id)
    candidates = transaction.rows(f"{SELECT_TASKS} AND body LIKE ?", server, may_name_it)
    tasks = [row for row in candidates if _names(row, found.id)]
    for request in found.requests:
        tasks += transaction.rows(f"{SELECT_TASKS} AND id = ?", server, request.task or "")
    for record in found.records:
        # A task does not name the record of a read or a refusal. One of an older format names none.
        is_unnamed = record.kind in READS_AND_REFUSALS
        unnamed = "TRUE" if is_unnamed else "body NOT LIKE '%\"record\":%'"
        for row in transaction.rows(f"{SELECT_TASKS} AND {unnamed}", server):
            task = json.loads(row.body)
            if _may_have_run(task, record) and not _began_a_write(task, transaction):
                tasks.append(row)
    for row in {row.id: row for row in tasks}.values():
        _erase_task(store, row, told, transaction)


def _names(document: Any, record_id: str) -> bool:
    body = json.loads(document.body)
    named = body.get("record") or body.get("request")
    # A second run of a write with no gate has the first one's id with a suffix.
    return named in (record_id, record_id.rpartition("-")[0] or record_id)


def _may_have_run(task: JSON, record: Record) -> bool:
    is_alike = (task["owner"], task["needs"]["tool"]) == (record.caller, record.tool)
    # SQLite's clock is exact only to a millisecond.
    is_at_that_time = task["created"] - 0.002 <= record.place.at <= task["updated"] + 0.002
    return is_alike and is_at_that_time and task_record.has_ended(task)


def _began_a_write(task: JSON, transaction: Transaction) -> bool:
    """Such a task has a record of its own, and only ran at the same time as the erased call."""
    sql = "SELECT 1 FROM mcptoolforge_events WHERE record = ? AND kind = ?"
    return bool(transaction.rows(sql, task.get("record", ""), EventKind.CLAIMED.value))


def _erase_found_task(store: Store, task_id: str, transaction: Transaction) -> None:
    for row in transaction.rows(f"{SELECT_TASKS} AND id = ?", store.server, task_id):
        # A task that was erased with its record already says how its write came out.
        if json.loads(row.body)["owner"] != ERASED_CALLER:
            _erase_task(store, row, _TASK_WAS_ERASED, transaction)


def _erase_task(store: Store, row: Any, told: str, transaction: Transaction) -> None:
    def erase(task: JSON) -> None:
        task.pop("error", None)
        task_record.end_with_error(task, told)
        task.update(owner=ERASED_CALLER, keys=[])

    if row.is_kept:
        TaskRows(store.database, store.server).change(transaction, row.id, erase)
    else:
        sql = "DELETE FROM mcptoolforge_records WHERE server = ? AND id = ? AND kind LIKE 'task%'"
        transaction.change(sql, store.server, row.id)


def _erase_words(server: str, record: Record, transaction: Transaction) -> None:
    """Erase the folders and destinations that the descriptions of grants and exposures name.

    A grant that names one is deleted, since nobody could tell any more what it allows.
    """
    destinations = list(record.details.get("destinations") or ())
    matchers = [TextSearch(each).matches for each in destinations if each.strip()]
    for grant in transaction.rows(
        "SELECT id, covers, given FROM mcptoolforge_grants"
        " WHERE server = ? AND caller = ? AND covers IS NOT NULL",
        *(server, record.caller),
    ):
        is_its_own = grant.id == record.details.get("grant")
        if is_its_own or any(matches(grant.covers) for matches in matchers):
            transaction.change("DELETE FROM mcptoolforge_grants WHERE id = ?", grant.id)
    for destination in destinations:
        named = f" ({clipped(destination, 80)})"
        for table, column in (
            ("exposures", "source"),
            ("exposures", "too_full"),
            ("mentions", "source"),
        ):
            transaction.change(
                f"UPDATE mcptoolforge_{table} SET {column} = replace({column}, ?, '')"
                f" WHERE replace({column}, ?, '') <> {column}",
                *(named, named),
            )
