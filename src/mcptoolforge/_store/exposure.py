"""What each caller has read from outsiders, and keyed hashes of the destinations in it.

A `reader` is a keyed hash of a caller, together with its server or with its protected host.
`everybody` is such a hash for all the callers who share the data of the same trusted tools.
"""

import enum
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mcptoolforge._store import grants, sent_filter
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.transactions import Transaction, insert_all, now_in

EXPOSED_FOR = 24 * 3600
KNOWN_FOR = 30 * EXPOSED_FOR
_ORIGINAL_FOR = 365 * EXPOSED_FOR
# This limit is for one reader and one kind of mention.
MOST_MENTIONS = 20_000
_AT_ONCE = 200


class Mention(enum.StrEnum):
    # The destination was in an untrusted result. That affects only the wording of the question.
    SEEN = "seen"
    # The destination was in a trusted result.
    TRUSTED = "trusted"
    # A page that a person allowed links to the destination, within the same site.
    LINKED = "linked"
    # The destination was in a trusted result before any caller put it in a write. This kind is
    # stored under `everybody`.
    ORIGINAL = "original"


class Exposure(NamedTuple):
    since: float
    until: float
    # A description of the result that began the exposure.
    source: str
    # A result that held more destinations than were kept, if there was one.
    too_full: str | None


class Recalled(NamedTuple):
    exposure: Exposure | None
    # For each requested hash that was found, the result in which the destination first appeared.
    mentions: Mapping[tuple[Mention, str], str]
    # The bindings that a person has made known.
    granted: Collection[str]


class StoredExposure(NamedTuple):
    server: str
    caller: str
    since: float
    until: float
    source: str


class Exposures(Tables):
    @transactional(writes=True)
    def expose(
        self,
        transaction: Transaction,
        reader: str,
        caller: str,
        source: str,
        seen: Sequence[str],
        is_whole: bool,
    ) -> None:
        transaction.lock(reader)
        sql = "DELETE FROM mcptoolforge_exposures WHERE reader = ? AND until <= :now"
        transaction.change(sql, reader)
        has_dropped = _add(transaction, reader, Mention.SEEN, seen, source, EXPOSED_FOR)
        transaction.change(
            "INSERT INTO mcptoolforge_exposures"
            " (reader, server, caller, since, until, source, too_full)"
            " VALUES (?, ?, ?, :now, :now + ?, ?, ?) ON CONFLICT (reader) DO UPDATE"
            " SET until = excluded.until,"
            " too_full = coalesce(mcptoolforge_exposures.too_full, excluded.too_full)",
            *(reader, self.server, caller, EXPOSED_FOR, source),
            source if has_dropped or not is_whole else None,
        )

    @transactional(writes=True)
    def end(self, transaction: Transaction, reader: str) -> None:
        transaction.change("DELETE FROM mcptoolforge_exposures WHERE reader = ?", reader)

    @transactional(writes=True)
    def note_sent(self, transaction: Transaction, sent: Sequence[sent_filter.SlotBits]) -> None:
        sent_filter.add(transaction, sent)

    @transactional(writes=True)
    def note_trusted(
        self,
        transaction: Transaction,
        reader: str,
        everybody: str,
        held: Mapping[str, str],
        source: str,
    ) -> None:
        """`held` maps the hash that each destination has for everybody to the reader's own hash."""
        transaction.lock(reader, everybody)
        sent = sent_filter.find(transaction, list(held))
        # A destination that a caller has sent is not trusted, unless a trusted result had it first.
        # So a mail to a colleague does not end the trust in an address from the address book.
        echoed = sent - {each for _, each in _find(transaction, everybody, list(sent))}
        original = [each for each in held if each not in echoed]
        _add(transaction, everybody, Mention.ORIGINAL, original, "", _ORIGINAL_FOR)
        _add(transaction, reader, Mention.TRUSTED, [held[e] for e in original], source, KNOWN_FOR)

    @transactional(writes=True)
    def note_links(
        self, transaction: Transaction, reader: str, page: str, links: Sequence[str]
    ) -> None:
        """Stores a page's links.

        The links count as known only for as long as the grant for the page lasts.
        """
        transaction.lock(reader)
        linked_from = _find(transaction, reader, [page]).get((Mention.LINKED, page))
        for binding in list(grants.find(transaction, [page, *filter(None, [linked_from])]))[:1]:
            _add(transaction, reader, Mention.LINKED, links, binding, KNOWN_FOR)

    @transactional(writes=False)
    def recall(self, transaction: Transaction, reader: str, hashes: Sequence[str]) -> Recalled:
        """Each hash is looked for both as a mention and as the binding of a grant."""
        rows = transaction.rows(
            f"SELECT {', '.join(Exposure._fields)} FROM mcptoolforge_exposures"
            " WHERE reader = ? AND until > :now",
            reader,
        )
        found = _find(transaction, reader, hashes)
        pages = {source for (kind, _), source in found.items() if kind is Mention.LINKED}
        granted = grants.find(transaction, [*hashes, *pages]).keys()
        mentions = {
            (kind, name): source
            for (kind, name), source in found.items()
            if kind is not Mention.LINKED or source in granted
        }
        return Recalled(Exposure(*rows[0]) if rows else None, mentions, set(granted))

    @transactional(writes=False)
    def standing(self, transaction: Transaction) -> list[StoredExposure]:
        """The exposures that began at this server."""
        rows = transaction.rows(
            f"SELECT {', '.join(StoredExposure._fields)} FROM mcptoolforge_exposures"
            " WHERE server = ? AND until > :now ORDER BY since",
            self.server,
        )
        return list(map(StoredExposure._make, rows))


def _find(
    transaction: Transaction, reader: str, hashes: Sequence[str]
) -> dict[tuple[Mention, str], str]:
    found = {}
    for start in range(0, len(hashes), _AT_ONCE):
        part = hashes[start : start + _AT_ONCE]
        for row in transaction.rows(
            "SELECT kind, hash, source FROM mcptoolforge_mentions"
            f" WHERE reader = ? AND hash IN ({', '.join('?' * len(part))}) AND until > :now",
            *(reader, *part),
        ):
            found[Mention(row.kind), row.hash] = row.source
    return found


def _count(transaction: Transaction, reader: str, kind: Mention) -> int:
    sql = "SELECT count(*) FROM mcptoolforge_mentions WHERE reader = ? AND kind = ? AND until > ?"
    return int(transaction.rows(sql, reader, kind.value, now_in(transaction))[0][0])


def _add(
    transaction: Transaction,
    reader: str,
    kind: Mention,
    hashes: Sequence[str],
    source: str,
    seconds: float,
) -> bool:
    """Store mentions. Returns True if the oldest mentions were dropped to make room."""
    if not hashes:
        return False
    _insert(transaction, reader, kind, hashes, source, seconds)
    too_many = _count(transaction, reader, kind) - MOST_MENTIONS
    if too_many > 0:
        transaction.change(
            "DELETE FROM mcptoolforge_mentions WHERE reader = ? AND kind = ? AND hash IN"
            " (SELECT hash FROM mcptoolforge_mentions WHERE reader = ? AND kind = ?"
            f" AND until > :now ORDER BY until LIMIT {too_many})",
            *(reader, kind.value, reader, kind.value),
        )
    return too_many > 0


def _insert(
    transaction: Transaction,
    reader: str,
    kind: Mention,
    hashes: Sequence[str],
    source: str,
    seconds: float,
) -> None:
    # For a destination that was seen, the first source is kept, since the question names it. For a
    # link, the latest grant is kept, since it lasts longest.
    keeps_first = "mcptoolforge_mentions.until > :now" if kind is Mention.SEEN else "1 = 0"
    sql = (
        "INSERT INTO mcptoolforge_mentions (reader, hash, kind, source, until) VALUES {}"
        " ON CONFLICT (reader, hash, kind) DO UPDATE SET until = excluded.until, source = CASE"
        f" WHEN {keeps_first} THEN mcptoolforge_mentions.source ELSE excluded.source END"
    )
    until = now_in(transaction) + seconds
    for start in range(0, len(hashes), _AT_ONCE):
        part = hashes[start : start + _AT_ONCE]
        rows = [(reader, each, kind.value, source, until) for each in part]
        insert_all(transaction, sql, "(?, ?, ?, ?, ?)", rows)
