"""Chaining each of a server's events to the one before it, by a keyed hash.

It happens in batches, on a thread of its own, so that writes share no row. Both ends of the chain
are signed too: the oldest link, which retention moves, and the newest.
"""

import contextlib
import hashlib
import hmac
import json
import logging
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from mcptoolforge._secrets.keys import find_keys
from mcptoolforge._store import events
from mcptoolforge._store.database import Database
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction
from mcptoolforge.errors import ConfigurationError, StoreError

logger = logging.getLogger("mcptoolforge")

BATCH = 250
# A row of these is what a link covers.
CONTENT = f"number, server, at, {events.COLUMNS}"
_EVERY = 0.4
# So many ticks pass between looks for events that another process has left unchained.
_IDLE_TICKS = 10
# How long a replica leaves the chain to others that have a newer key than its own.
_FOR_ROTATION = 3600

_as_json = json.JSONEncoder(default=repr).encode


class Signer:
    def __init__(self, keys: Sequence[str]) -> None:
        derived = [hmac.digest(key.encode(), b"mcptoolforge trail", "sha256") for key in keys]
        # Copying a hash that has its key costs far less than starting one.
        self._keys = {
            hashlib.sha256(key).hexdigest()[:8]: hmac.new(key, digestmod="sha256")
            for key in derived
        }
        self._newest = next(iter(self._keys))

    def sign(self, value: object, name: str | None = None) -> str:
        """The signature names its key, so that keys can be rotated."""
        name = name or self._newest
        keyed = self._keys[name].copy()
        keyed.update(_as_json(value).encode())
        return f"{name}:{keyed.hexdigest()}"

    def has_key_of(self, signature: object) -> bool:
        return str(signature).partition(":")[0] in self._keys

    def has_signed(self, value: object, signature: object) -> bool:
        if not self.has_key_of(signature):
            return False
        return self.sign(value, str(signature).partition(":")[0]) == signature


class Ends(NamedTuple):
    # The last link that retention has removed, and the newest link.
    purged_link: int = 0
    purged_hash: str = ""
    last_link: int = 0
    last_hash: str = ""


def read_ends(transaction: Transaction, server: str) -> tuple[Ends, str] | None:
    """They come with their signature."""
    sql = f"SELECT {', '.join(Ends._fields)}, signature FROM mcptoolforge_chains WHERE server = ?"
    for *ends, signature in transaction.rows(sql, server):
        return Ends(*ends), signature
    return None


def link_of(previous_hash: str, link: int, content: Sequence[Any]) -> list[Any]:
    return ["link", previous_hash, link, *content]


class TrailChain:
    def __init__(self, database: Database, server: str) -> None:
        self._database = database
        self._server = server
        self._signer: Signer | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread:
            return
        try:
            keys = find_keys(self._database.location, may_create=True)
        except ConfigurationError as error:
            logger.error("The audit trail is not chained. %s", error)
            return
        if keys:
            self._signer = Signer(keys)
            self._thread = threading.Thread(target=self._repeat, daemon=True)
            self._thread.start()

    def _repeat(self) -> None:
        writes_seen, idle = -1, 0
        while not self._database.closed.wait(_EVERY):
            idle += 1
            if self._database.writes != writes_seen or idle >= _IDLE_TICKS:
                writes_seen, idle = self._database.writes, 0
                self.catch_up()

    def catch_up(self) -> None:
        if self._signer:
            with contextlib.suppress(StoreError):
                while self._database.transact(self._is_behind, writes=False):
                    if self._database.transact(self._extend, is_urgent=True) < BATCH:
                        return

    def _is_behind(self, transaction: Transaction) -> bool:
        sql = "SELECT 1 FROM mcptoolforge_events WHERE server = ? AND link IS NULL LIMIT 1"
        return bool(transaction.rows(sql, self._server))

    def _unchained(self, transaction: Transaction) -> list[Any]:
        return transaction.rows(
            f"SELECT {CONTENT} FROM mcptoolforge_events WHERE server = ? AND link IS NULL"
            f" ORDER BY number LIMIT {BATCH}",
            self._server,
        )

    def _extend(self, transaction: Transaction) -> int:
        assert self._signer
        ends = self._trusted_ends(transaction)
        if ends is None:
            return 0
        link, previous = ends.last_link, ends.last_hash
        rows = []
        for content in self._unchained(transaction):
            link += 1
            previous = self._signer.sign(link_of(previous, link, content))
            rows.append((link, previous, content[0]))
        sql = "UPDATE mcptoolforge_events SET link = ?, hash = ? WHERE number = ?"
        transaction.change_each(sql, rows)
        self._store_ends(transaction, ends._replace(last_link=link, last_hash=previous))
        return len(rows)

    def _trusted_ends(self, transaction: Transaction) -> Ends | None:
        """Read the chain's ends, and record a break if they were tampered with.

        Signing them again without that record would hide the tampering.
        """
        assert self._signer
        transaction.lock(f"chain {self._server}")
        found = read_ends(transaction, self._server)
        if found is None:
            sql = "SELECT max(link) FROM mcptoolforge_events WHERE server = ? AND link IS NOT NULL"
            [(last,)] = transaction.rows(sql, self._server)
            if last is None:
                return Ends()
            self._record_break(transaction, "the record of the chain's ends was removed")
            return Ends(last_link=last)
        ends, signature = found
        if self._signer.has_signed(["ends", self._server, *ends], signature):
            return ends
        if not self._signer.has_key_of(signature) and not self._has_waited_for_key(transaction):
            self._database.tell_operator(
                "The audit trail is chained with a key that this process lacks, so its events "
                "wait. Give every process the same MCPTOOLFORGE_KEYS."
            )
            return None
        self._record_break(transaction, "the chain's ends were changed, or their key was lost")
        return ends

    def _has_waited_for_key(self, transaction: Transaction) -> bool:
        [(now,)] = transaction.rows("SELECT :now")
        return any(at < now - _FOR_ROTATION for _, _, at, *_ in self._unchained(transaction)[:1])

    def _record_break(self, transaction: Transaction, reason: str) -> None:
        logger.error("The audit trail's chain is broken: %s.", reason)
        about = "server", "", "{}", None, "broken"
        event = TrailEvent(
            EventKind.BROKEN, "chain", "chain broken", *about, details={"result": reason}
        )
        events.append(transaction, self._server, event)

    def _store_ends(self, transaction: Transaction, ends: Ends) -> None:
        assert self._signer
        transaction.change("DELETE FROM mcptoolforge_chains WHERE server = ?", self._server)
        transaction.change(
            f"INSERT INTO mcptoolforge_chains (server, {', '.join(Ends._fields)}, signature)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            *(self._server, *ends, self._signer.sign(["ends", self._server, *ends])),
        )

    def purge(self, transaction: Transaction, before: float) -> int:
        """Remove a batch of the oldest events, and move the chain's start past them."""
        if self._signer is None:  # Without a key the start cannot be moved, so chained ones stay.
            return transaction.change(
                "DELETE FROM mcptoolforge_events WHERE number IN (SELECT number FROM"
                f" mcptoolforge_events WHERE server = ? AND link IS NULL AND at < ? LIMIT {BATCH})",
                *(self._server, before),
            )
        oldest = (
            f"SELECT link, hash, {CONTENT} FROM mcptoolforge_events"
            " WHERE server = ? AND link IS NOT NULL ORDER BY link LIMIT ?"
        )
        if not any(row[4] < before for row in transaction.rows(oldest, self._server, 1)):
            return 0
        ends = self._trusted_ends(transaction)
        if ends is None:
            return 0
        last, previous, is_sound = ends.purged_link, ends.purged_hash, True
        for link, signature, *content in transaction.rows(oldest, self._server, BATCH):
            if content[2] >= before:
                break
            is_sound &= self._signer.has_signed(link_of(previous, last + 1, content), signature)
            last, previous = link, signature
        # Record the break. Otherwise someone could have an event removed by changing its time.
        if not is_sound:
            self._record_break(transaction, "an event that retention removed did not verify")
        self._store_ends(transaction, ends._replace(purged_link=last, purged_hash=previous))
        sql = "DELETE FROM mcptoolforge_events WHERE server = ? AND link <= ?"
        return transaction.change(sql, self._server, last)
