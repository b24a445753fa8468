"""How long the audit trail is kept: for good, unless its owner sets a limit.

The limits are in the chain's signed head. So neither a process with other settings, nor someone who
can write to the store, can shorten them.
"""

import logging
from collections.abc import Collection, Sequence

from mcptoolforge._store import events, links
from mcptoolforge._store.chain import LATE_AFTER, TrailChain
from mcptoolforge._store.database import Database
from mcptoolforge._store.events import READS_AND_REFUSALS, EventKind
from mcptoolforge._store.links import Head, RetentionLimits, SignatureState
from mcptoolforge._store.settling import IS_UNFINISHED
from mcptoolforge._store.transactions import Transaction, now_in

logger = logging.getLogger("mcptoolforge")

DAY = 86_400
_OPEN_REQUESTS = "mcptoolforge_approvals WHERE status IN ('waiting', 'approved') AND expires > :now"
_UNFINISHED_WRITES = f"mcptoolforge_claims WHERE {IS_UNFINISHED}"
# An SQL condition on a record of format 1, whose request and claim have the record's own id.
IS_FINISHED_IN_FORMAT_1 = " AND ".join(
    f"NOT EXISTS (SELECT 1 FROM {each} AND id = mcptoolforge_audit.id)"
    for each in (_OPEN_REQUESTS, _UNFINISHED_WRITES)
)


def about_held_back(records: Sequence[str]) -> str:
    return (
        f"Open requests and unsettled writes that hold retention back: {len(records):,}. "
        f"The oldest is {records[0]}. `mcptoolforge approve` and "
        "`mcptoolforge audit --outcome unknown` list them."
    )


def in_words(days: float | None) -> str:
    if days is None:
        return "for good"
    return "for 1 day" if days == 1 else f"for {days:,g} days"


def described(limits: RetentionLimits) -> str:
    text = f"events are kept {in_words(limits.days)}"
    if limits.days is not None and not limits.is_set_by_command:
        text += " by a server that has the setting audit_retention_days"
    if limits.read_days is not None:
        text += f", and the values of reads and refusals {in_words(limits.read_days)}"
    return text


class Retention:
    def __init__(
        self, database: Database, server: str, chain: TrailChain, setting: float | None
    ) -> None:
        self._database = database
        self._server = server
        self._chain = chain
        self._setting = setting
        self._has_warned = False

    def stored_limits(self, transaction: Transaction) -> RetentionLimits:
        """The stored limits, only for display, since their signature is not checked."""
        return links.read_head(transaction, self._server).head.limits

    def set_limits(self, transaction: Transaction, limits: RetentionLimits, by: str) -> None:
        self._change(transaction, self._chain.head_for_command(transaction), limits, by)

    def _change(
        self, transaction: Transaction, head: Head, limits: RetentionLimits, by: str
    ) -> None:
        event = events.of_store(EventKind.RETENTION_CHANGED, "retention", by, described(limits))
        events.append(transaction, self._server, event)
        self._chain.sign(transaction, head._replace(limits=limits))

    def count_older(self, transaction: Transaction, days: float, *, only_reads: bool) -> int:
        before = now_in(transaction) - days * DAY
        older = "server = ? AND at < ?"
        if only_reads:
            kinds = ", ".join(f"'{kind.value}'" for kind in READS_AND_REFUSALS)
            sources = [f"events WHERE {older} AND kind IN ({kinds}) AND erased_digest IS NULL"]
        else:
            sources = [f"events WHERE {older}", f"audit WHERE {older}"]
        statements = [f"SELECT count(*) AS found FROM mcptoolforge_{each}" for each in sources]
        return sum(transaction.rows(sql, self._server, before)[0].found for sql in statements)

    def held_back_by(self, transaction: Transaction) -> list[str]:
        """The ids of the records that are past the limit and are unfinished, oldest first."""
        before = _cut_off(transaction, self.stored_limits(transaction).days)
        if before is None:
            return []
        rows = transaction.rows(
            "SELECT record FROM (SELECT record, server, at FROM mcptoolforge_events"
            " UNION ALL SELECT id, server, at FROM mcptoolforge_audit) trail WHERE record IN"
            f" (SELECT id FROM {_OPEN_REQUESTS} UNION SELECT record FROM {_UNFINISHED_WRITES})"
            " AND server || '' = ? AND at < ? GROUP BY record ORDER BY min(at)",
            *(self._server, before),
        )
        return [row.record for row in rows]

    def limits_to_apply(self) -> RetentionLimits:
        """The limits by which this process may delete events, after its own setting is applied."""
        if not self._chain.has_keys:
            return RetentionLimits()
        if self._setting is not None and self._signed_limits().days != self._setting:
            self._database.transact(self._take_setting)
        limits = self._signed_limits()
        # The owner may have removed the setting, and so expects the trail to be kept.
        if self._setting is None and not limits.is_set_by_command:
            return RetentionLimits()
        return limits

    def _signed_limits(self) -> RetentionLimits:
        state, head, *_ = self._database.transact(
            lambda each: links.read_head(each, self._server, self._chain.ring), writes=False
        )
        return head.limits if state is SignatureState.SIGNED else RetentionLimits()

    def _take_setting(self, transaction: Transaction) -> None:
        """The setting gives a new trail its limit.

        It may lengthen a limit, but never shortens one.
        """
        assert self._setting is not None
        head = self._chain.locked_head(transaction)
        if head is None:
            return
        limits = head.limits
        if limits.days is None:
            is_new = (
                head.began_at > now_in(transaction) - LATE_AFTER and limits == RetentionLimits()
            )
            is_taken = is_new and not self.count_older(transaction, self._setting, only_reads=False)
        else:
            is_taken = self._setting > limits.days
        if is_taken:
            self._change(transaction, head, limits._replace(days=self._setting), "server")
            return
        self._chain.sign(transaction, head)
        if limits.days != self._setting and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The audit trail is kept %s, though audit_retention_days is %g: a setting does not "
                "shorten the limit of a store. To do that, run `mcptoolforge retention --days %g`.",
                *(in_words(limits.days), self._setting, self._setting),
            )

    def remove_old_events(self, transaction: Transaction) -> int:
        """Remove a batch of the oldest events, and move the chain's start past them.

        This stops at an open request or an unfinished write. The store still holds its values, and
        only by its record can a person find it, to settle it or to erase them.
        """
        head = self._chain.locked_head(transaction)
        if head is None:
            return 0
        before = _cut_off(transaction, head.limits.days)
        purged, purged_until, count, is_sound = head.purged, head.purged_until, 0, True
        rows = self._chain.links_after(transaction, purged.number, head.last.number)
        old_records = {row.record for row in rows if _is_older(row.at, before)}
        unfinished = _unfinished_among(transaction, old_records)
        for row in rows:
            if not _is_older(row.at, before) or row.record in unfinished:
                break
            link = links.link_after(purged, row)
            is_sound &= (link.number, link.hash) == (purged.number + 1, row.link_hash)
            purged = link._replace(number=int(link.number), hash=str(row.link_hash))
            purged_until, count = max(purged_until, row.at), count + 1
        # Without this check, someone could have an event removed unnoticed by changing its time.
        if not is_sound or (purged.number == head.last.number and purged.hash != head.last.hash):
            reason = "an event that retention removed did not verify"
            head = self._chain.record_break(transaction, head, reason)
        self._chain.sign(transaction, head._replace(purged=purged, purged_until=purged_until))
        sql = "DELETE FROM mcptoolforge_events WHERE server = ? AND link <= ?"
        transaction.change(sql, self._server, purged.number)
        return count

    def erase_old_reads(self, transaction: Transaction) -> int:
        """Erase the values of old reads and refusals. Their links stay, so the chain verifies."""
        head = self._chain.locked_head(transaction)
        if head is None:
            return 0
        before = _cut_off(transaction, head.limits.read_days)
        until, count, erased = head.erased_until, 0, []
        for row in self._chain.links_after(transaction, until, head.last.number):
            if not _is_older(row.at, before):
                break
            until, count = int(row.link), count + 1
            if row.kind in READS_AND_REFUSALS:
                erased.append((links.values_digest(row), row.number))
        if erased:
            sql = f"UPDATE mcptoolforge_events SET erased_digest = ?, {links.ERASE_VALUES}"
            transaction.change_each(f"{sql} WHERE number = ?", erased)
        self._chain.sign(transaction, head._replace(erased_until=until))
        return count


def _unfinished_among(transaction: Transaction, records: Collection[str]) -> set[str]:
    if not records:
        return set()
    marks = ", ".join("?" * len(records))
    rows = transaction.rows(
        f"SELECT id FROM {_OPEN_REQUESTS} AND id IN ({marks})"
        f" UNION SELECT record FROM {_UNFINISHED_WRITES}"
        f" AND id IN (SELECT claim FROM mcptoolforge_events WHERE record IN ({marks}))",
        *(*records, *records),
    )
    return {row.id for row in rows}


def _cut_off(transaction: Transaction, days: float | None) -> float | None:
    return None if days is None else now_in(transaction) - days * DAY


def _is_older(at: object, cut_off: float | None) -> bool:
    return cut_off is not None and isinstance(at, float) and at < cut_off
