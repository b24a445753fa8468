"""Which keys the servers in a store still need, and moving those servers to the first key.

Servers that share a store often share its keys, so a key can go only when none of them needs it.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from mcptoolforge._secrets.ciphers import Resealer
from mcptoolforge._secrets.keys import name_of
from mcptoolforge._secrets.signatures import KeyRing, SigningKey
from mcptoolforge._store import links
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.links import SignatureState
from mcptoolforge._store.resealing import SealedValues, servers_in
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import Transaction

_UNKNOWN = "unknown"


class KeyNeeds(NamedTuple):
    """What one server needs. Keys are given by their names."""

    server: str
    sealed_values: Counter[str]
    signer: str | None
    # How many events of format 2 still need the keys that chained them.
    waiting_events: int

    def is_met_by(self, key: str) -> bool:
        return not self.waiting_events and {*self.sealed_values, self.signer} <= {key, None}


def needs_in(store: Store, keys: Sequence[str]) -> list[KeyNeeds]:
    return [each.needs() for each in _every_server(store, keys)]


def move_to_first_key(store: Store, keys: Sequence[str]) -> None:
    for each in _every_server(store, keys):
        each.move_to_first_key()


def _every_server(store: Store, keys: Sequence[str]) -> Iterator["_ServerKeys"]:
    yield _ServerKeys(store, keys, is_named=True)
    for server in store.database.transact(servers_in, writes=False):
        if server != store.server:
            with contextlib.closing(Store(store.url, server, OpenedBy.COMMAND)) as other:
                yield _ServerKeys(other, keys, is_named=False)


class _ServerKeys:
    def __init__(self, store: Store, keys: Sequence[str], *, is_named: bool) -> None:
        """`is_named` is true for the server that the operator has given these keys for."""
        self._store = store
        self._keys = keys
        self._is_named = is_named
        # Format 2 sealed requests in this context, with no sign of it in the sealed text.
        self._resealer = Resealer(keys, [["mcptoolforge approval", store.server]])
        self._values = SealedValues(store.database, store.server, with_shared_tables=is_named)
        self._counts = self._values.count_by_key(self._resealer)
        read = partial(links.read_head, server=store.server, ring=KeyRing(keys))
        state, self._head, *_ = store.database.transact(read, writes=False)
        self._has_chain = state is not SignatureState.MISSING
        self._names = {SigningKey(key).public: name_of(key) for key in keys}
        if self._has_chain:
            has_these_keys = state is SignatureState.SIGNED or self._head.public_key in self._names
        else:
            has_these_keys = set(self._counts) <= set(self._names.values())
        self._has_these_keys = is_named or has_these_keys

    def needs(self) -> KeyNeeds:
        """Of a server that has other keys, only what it needs of these keys counts."""
        server, head = self._store.server, self._head
        if not self._has_these_keys:
            counts = {key: n for key, n in self._counts.items() if key in self._names.values()}
            return KeyNeeds(server, Counter(counts), None, 0)
        signer = self._names.get(head.public_key, _UNKNOWN) if head.public_key else None
        return KeyNeeds(server, self._counts, signer, head.newest_number - head.last.number)

    def move_to_first_key(self) -> None:
        """A server that has other keys is left alone, since it may lack the first of these."""
        if not self._has_these_keys:
            return
        # A chain that is begun here would shut out a server whose keys nothing has shown yet.
        if self._has_chain or self._is_named:
            self._store.chain.use_keys(self._keys)
            self._store.database.transact(self._hand_over)
            self._store.chain.catch_up()
        self._values.seal_again(self._resealer)

    def _hand_over(self, transaction: Transaction) -> None:
        chain = self._store.chain
        chain.sign(transaction, chain.hand_over(transaction, chain.head_for_command(transaction)))
