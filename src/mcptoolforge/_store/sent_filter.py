"""A Bloom filter of the keyed hashes of all that callers have put in writes.

A trusted tool may return such a value to any caller, years later, so no hash may be forgotten. The
filter keeps them all in a table of bounded size: each hash sets a few bits in one of a fixed number
of rows. Its only possible error is to report a hash that was never sent, which costs one needless
question.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mcptoolforge._store.transactions import Transaction, insert_all

_SLOTS = 2**20
# A column holds a signed number of 64 bits.
_BITS_IN_A_SLOT = 63
_BITS_FOR_A_HASH = 6
_AT_ONCE = 400


class SlotBits(NamedTuple):
    slot: int
    bits: int


def _bits_of(keyed_hash: str) -> SlotBits:
    rest, slot = divmod(int(keyed_hash, 16), _SLOTS)
    bits = 0
    for _ in range(_BITS_FOR_A_HASH):
        rest, position = divmod(rest, _BITS_IN_A_SLOT)
        bits |= 1 << position
    return SlotBits(slot, bits)


def bits_for(hashes: Iterable[str]) -> list[SlotBits]:
    """The bits to set in each slot. They are sorted, so that two transactions cannot deadlock."""
    by_slot: dict[int, int] = {}
    for slot, bits in map(_bits_of, hashes):
        by_slot[slot] = by_slot.get(slot, 0) | bits
    return list(map(SlotBits._make, sorted(by_slot.items())))


def add(transaction: Transaction, slots: Sequence[SlotBits]) -> None:
    sql = (
        "INSERT INTO mcptoolforge_sent (slot, bits) VALUES {}"
        " ON CONFLICT (slot) DO UPDATE SET bits = mcptoolforge_sent.bits | excluded.bits"
    )
    for start in range(0, len(slots), _AT_ONCE):
        insert_all(transaction, sql, "(?, ?)", slots[start : start + _AT_ONCE])


def find(transaction: Transaction, hashes: Sequence[str]) -> set[str]:
    """The hashes that may have been added."""
    found: set[str] = set()
    for start in range(0, len(hashes), _AT_ONCE):
        wanted = {each: _bits_of(each) for each in hashes[start : start + _AT_ONCE]}
        marks = ", ".join("?" * len(wanted))
        sql = f"SELECT slot, bits FROM mcptoolforge_sent WHERE slot IN ({marks})"
        stored = dict(transaction.rows(sql, *(each.slot for each in wanted.values())))
        found.update(e for e, (slot, bits) in wanted.items() if stored.get(slot, 0) & bits == bits)
    return found
