"""The events of one or more trails, from a cursor on. `lines.py` has the format.

Events come in the order of their links. Links are given out under a lock and without gaps. So a
reader misses no event, although on PostgreSQL events commit out of the order of their numbers.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from mcptoolforge._audit import lines
from mcptoolforge._audit.lines import FeedPosition
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._secrets.keys import find_keys, place_of_keys
from mcptoolforge._secrets.signatures import KeyRing, SigningKey
from mcptoolforge._store import links
from mcptoolforge._store.links import ChainLink, FoundHead, Head, SignatureState
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import Transaction
from mcptoolforge._store.verifying import Census, Verifier
from mcptoolforge.errors import ConfigurationError, StoreError

_OF_SERVER = "FROM mcptoolforge_events WHERE server = ?"


def keys_of(store: Store) -> list[str]:
    keys = find_keys(store.database.location, may_create=False)
    if not keys:
        place = place_of_keys(store.database.location)
        raise ConfigurationError(f"There is no key here. Put the server's keys in {place}.")
    return keys


def public_keys_of(store: Store) -> list[str]:
    """Derive the public keys from the secret keys, since a key in the store could be forged."""
    return [SigningKey(key).public for key in keys_of(store)]


class _Beginning(NamedTuple):
    type: str
    after: ChainLink
    message: str | None = None


class EventFeed:
    def __init__(self, stores: Sequence[Store], cursor: str | None) -> None:
        self._positions = {} if cursor is None else lines.positions_in(cursor)
        self._trails: dict[str, tuple[Store, Census]] = {}
        # The servers that have events, and no signed head yet.
        self.left_out: list[str] = []
        for store in stores:
            census = _census_after_chaining(store)
            if census.found.statement and store.database.meta:
                self._trails[links.mark_of(store.database.meta.salt, store.server)] = store, census
            elif _has_lost_its_head(census):
                raise StoreError(
                    f"The head of the trail of '{store.server}' was changed or removed. "
                    "Run `audit --verify`."
                )
            elif not census.is_empty:
                self.left_out.append(store.server)
        if unknown := sorted(self._positions.keys() - self._trails.keys()):
            raise ConfigurationError(
                f"The cursor names a trail that is not here: {unknown[0]}. Check the store and the "
                "server's name. If that store was removed or replaced, its events are lost: take "
                "that part out of the cursor, or begin with no cursor."
            )

    @property
    def is_empty(self) -> bool:
        return not self._trails

    def lines(self) -> Iterator[JSON]:
        for part, (mark, (store, census)) in enumerate(self._trails.items(), 1):
            about = {"part": part, "parts": len(self._trails)}
            yield from _TrailFeed(store, census, mark, self._positions, about).lines()


def _has_lost_its_head(census: Census) -> bool:
    is_removed = census.chained > 0 and not census.has_head
    return is_removed or census.found.state is SignatureState.CHANGED


def _census_after_chaining(store: Store) -> Census:
    """Chain the events that wait, and then count the trail's events.

    Otherwise an event from a command, such as a settlement, would wait for a server's next write.
    """
    verifier = Verifier(store.database, store.server)
    keys = find_keys(store.database.location, may_create=False)
    census = verifier.census(KeyRing(keys) if keys else None)
    state, head, *_ = census.found
    # If our first key were not the head's key, chaining would begin a new chain or change its key.
    # A reader must do neither.
    has_key = state is SignatureState.SIGNED and head.public_key == SigningKey(keys[0]).public
    if census.unchained and (has_key or store.chain.has_keys):
        if not store.chain.has_keys:
            store.chain.use_keys(keys)
        store.chain.catch_up(seconds=5)
        return verifier.census(None)
    return census


def _has_erased_more(newer: Head, older: Head) -> bool:
    return newer.last_erasure > older.last_erasure or newer.erased_until > older.erased_until


class _TrailFeed:
    """The lines of one trail. The trail's position in `positions` advances with each line."""

    def __init__(
        self,
        store: Store,
        census: Census,
        mark: str,
        positions: dict[str, FeedPosition],
        about: JSON,
    ) -> None:
        self._store = store
        self._server = store.server
        self._census = census
        self._mark = mark
        self._positions = positions
        self._about = about
        self._read = partial(store.database.transact, writes=False)

    @property
    def _position(self) -> FeedPosition:
        return self._positions.get(self._mark, FeedPosition())

    def _move(self, position: FeedPosition) -> str:
        self._positions[self._mark] = position
        return lines.cursor_of(self._positions)

    def lines(self) -> Iterator[JSON]:
        found = self._census.found
        yield self._opening(self._read(partial(self._beginning, found.head)))
        while True:
            yield from self._events_until(found.head.last.number)
            newer = self._head()
            if not _has_erased_more(newer.head, found.head):
                break
            # Values were erased meanwhile, and only the newer head explains that.
            found = newer
        cursor = self._move(self._position.after_head())
        yield lines.head_line(self._server, found.statement, found.signature, cursor)

    def _head(self) -> FoundHead:
        return self._read(partial(links.read_head, server=self._server))

    def _beginning(self, head: Head, transaction: Transaction) -> _Beginning:
        position = self._position
        here = self._link_at(transaction, head, position.link)
        if here is None:  # Retention may have removed the link since `head` was read.
            purged = links.read_head(transaction, self._server).head.purged
            if position.link < purged.number:
                return self._purged(purged, head.last.number)
            here = purged if position.link == purged.number else None
        # After a gap, a cursor may have no hash to compare.
        if here and here.hash.startswith(position.hash):
            return _Beginning("start", here)
        return self._restored(transaction, head)

    def _link_at(self, transaction: Transaction, head: Head, number: int) -> ChainLink | None:
        for end in (head.purged, head.last):
            if number == end.number:
                return end
        sql = f"SELECT link_hash {_OF_SERVER} AND link = ? AND link < ?"
        rows = transaction.rows(sql, self._server, number, head.last.number)
        return ChainLink(number, str(rows[0].link_hash)) if rows else None

    def _purged(self, purged: ChainLink, at_most: int) -> _Beginning:
        if purged.number > at_most:
            purged = ChainLink(at_most)
        gone = f"events {self._position.link + 1} to {purged.number} of '{self._server}'"
        return _Beginning("purged", purged, f"Retention has removed {gone}, so they are not here.")

    def _restored(self, transaction: Transaction, head: Head) -> _Beginning:
        """After a restore, go on from the first event that is newer than the reader's last."""
        position = self._position
        [row] = transaction.rows(
            f"SELECT min(link) AS link {_OF_SERVER} AND link <= ? AND (number > ? OR at > ?)",
            *(self._server, head.last.number, position.number, position.at),
        )
        # The reader may already have events that are not chained again yet. If the cursor moved
        # now, it would get them a second time.
        if transaction.rows(
            f"SELECT 1 {_OF_SERVER} AND (link IS NULL OR link > ?) AND number <= ? AND at <= ?"
            " LIMIT 1",
            *(self._server, head.last.number, position.number, position.at),
        ):
            raise StoreError(
                f"The store was restored, and events of '{self._server}' that you have are not "
                "chained again yet. Use the same cursor once a server has written, or give this "
                "command the server's key."
            )
        number = head.last.number if row.link is None else int(row.link) - 1
        message = (
            f"The store no longer has event {position.link} of '{self._server}' as you got it, as "
            f"after a restore. Keep what you have. The events go on after event {number}, and "
            "links may be used a second time. An event with the `record`, `kind` and `at` of one "
            "that you have is the same event."
        )
        if number == head.purged.number and head.purged_until > position.at:
            message += " Retention has removed some that you lack."
        after = self._link_at(transaction, head, number) or ChainLink(number)
        self._move(position._replace(highest=0))  # A restore also makes the store reuse numbers.
        return _Beginning("restored", after, message)

    def _opening(self, beginning: _Beginning) -> JSON:
        census, after = self._census, beginning.after
        head = census.found.head
        waiting = census.unchained + head.newest_number - head.last.number
        return lines.with_checksum(
            {
                "type": beginning.type,
                "format": lines.FORMAT,
                "server": self._server,
                "trail": self._mark,
                **self._about,
                "after": after.number,
                "hash": after.hash,
                "message": beginning.message,
                "not_yet_chained": waiting,
                "never_chained": census.of_format_1,
                "cursor": self._move(self._position.moved_to(after.number, after.hash)),
            }
        )

    def _events_until(self, last: int) -> Iterator[JSON]:
        while self._position.link < last:
            page = partial(self._store.chain.links_after, number=self._position.link, until=last)
            rows = [row for row in self._read(page) if isinstance(row.link, int)]
            if not rows:
                yield from self._gap_until(last)
            for row in rows:
                yield from self._gap_until(row.link - 1)
                yield lines.event_line(row, self._move(self._position.after_event(row)))

    def _gap_until(self, last: int) -> Iterator[JSON]:
        """Report the events that are missing up to `last`, and whether retention removed them."""
        if self._position.link < last:
            purged = self._head().head.purged
            if purged.number > self._position.link:
                yield self._opening(self._purged(purged, last))
        if self._position.link < last:
            message = (
                f"Events {self._position.link + 1} to {last} of '{self._server}' are missing from "
                "the store, and retention did not remove them. Run `audit --verify`."
            )
            yield self._opening(_Beginning("missing", ChainLink(last), message))
