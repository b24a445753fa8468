"""What the audit trail's chain is made of.

Each event is a link. Its hash covers the hash before it, the event's fixed columns, and a salted
digest of its values. So the values and their salt can be erased, and with the digest left in their
place the chain still verifies. The hashes are not keyed. The head names the newest link and is
signed, so the head's public key is enough to verify every link, whichever keys signed earlier
heads.

Format 2 chained events by keyed hashes. A server checks each of those once, and then makes the
event a link of today's chain, with the same number.
"""

import collections
import enum
import functools
import hashlib
import hmac
import json
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from mcptoolforge._secrets.keys import derived, name_of
from mcptoolforge._store.transactions import Transaction

if TYPE_CHECKING:
    from mcptoolforge._secrets.signatures import KeyRing

FIXED = ("number", "server", "at", "kind", "record", "tool", "decision", "outcome", "claim", "hash")
VALUES = ("caller", "arguments", "question", "details")
OF_THE_CHAIN = ("link", "link_hash", "salt", "erased_digest")
SELECT_EVENTS = f"SELECT {', '.join((*FIXED, *VALUES, *OF_THE_CHAIN))} FROM mcptoolforge_events"
ERASE_VALUES = "caller = NULL, arguments = NULL, question = NULL, details = '{}', salt = NULL"

_fixed = operator.attrgetter(*FIXED)
_values = operator.attrgetter(*VALUES)
_content_in_format_2 = operator.attrgetter(
    *("number", "server", "at", "kind", "record", "outcome", "caller", "tool", "arguments"),
    *("question", "decision", "claim", "details"),
)
# SQLite takes any value in any column, so a changed event may hold bytes.
_as_json = json.JSONEncoder(default=repr).encode

EventRow = collections.namedtuple("EventRow", (*FIXED, *VALUES, *OF_THE_CHAIN))  # type: ignore[misc]


class ChainLink(NamedTuple):
    number: int = 0
    hash: str = ""
    hash_of_format_2: str = ""


class RetentionLimits(NamedTuple):
    """For how many days events are kept. None means forever."""

    days: float | None = None
    # For recorded reads and refusals.
    read_days: float | None = None
    # False if the limit came from the setting `audit_retention_days`.
    is_set_by_command: bool = False


class Break(NamedTuple):
    reason: str
    at: float
    # The newest link at that time.
    link: int


class Head(NamedTuple):
    """All that is signed about one server's chain."""

    server: str
    public_key: str = ""
    # The public keys that signed the chain before the current one.
    former_keys: tuple[str, ...] = ()
    # When the first head was signed.
    began_at: float = 0.0
    # The last link that retention has removed, and the newest link.
    purged: ChainLink = ChainLink()
    last: ChainLink = ChainLink()
    # The number of the last link that format 2 made. `last` is behind it until all are checked.
    format_2_until: int = 0
    limits: RetentionLimits = RetentionLimits()
    # Retention has removed no event that is newer than this.
    purged_until: float = 0.0
    # Up to this link, retention has erased the values of reads and refusals.
    erased_until: int = 0
    # A break is also recorded as an event. The head keeps it too, since that event may not be
    # chained at once.
    last_break: Break | None = None
    # The link of the newest erasure. Each erasure names the one before it.
    last_erasure: int = 0

    @property
    def newest_number(self) -> int:
        return max(self.last.number, self.format_2_until)


class SignatureState(enum.Enum):
    MISSING = enum.auto()
    SIGNED = enum.auto()
    KEY_UNKNOWN = enum.auto()
    CHANGED = enum.auto()


class FoundHead(NamedTuple):
    state: SignatureState
    head: Head
    # The head as it is stored, and its signature. A chain of format 2 has neither.
    statement: str = ""
    signature: str = ""


def mark_of(store_salt: str | None, server: str) -> str:
    """A short id for one server's trail in one store. It stays the same if the store is moved."""
    return hashlib.sha256(f"{store_salt} {server}".encode()).hexdigest()[:8]


def values_digest(row: Any) -> str:
    return row.erased_digest or _digest([row.salt, *_values(row)])


def is_blank(row: Any) -> bool:
    """No hash covers these columns of an erased event, so they must hold nothing."""
    return _values(row) == (None, None, None, "{}") and row.salt is None


def link_after(previous: ChainLink, row: Any) -> ChainLink:
    covered = ["link", previous.hash, row.link, *_fixed(row), values_digest(row)]
    return ChainLink(row.link, _digest(covered), row.hash or "")


def _digest(value: object) -> str:
    return hashlib.sha256(_as_json(value).encode()).hexdigest()


def check_format_2_link(keys: Sequence[str], previous: ChainLink, row: Any) -> SignatureState:
    covered = ["link", previous.hash_of_format_2, previous.number + 1, *_content_in_format_2(row)]
    state = _check_keyed_hash(keys, covered, row.hash)
    return SignatureState.CHANGED if row.link != previous.number + 1 else state


def _check_keyed_hash(keys: Sequence[str], covered: object, found: object) -> SignatureState:
    name, _, keyed_hash = str(found).partition(":")
    for key in keys:
        if name_of(key) == name:
            right = hmac.digest(derived(key, "trail"), _as_json(covered).encode(), "sha256").hex()
            return SignatureState.SIGNED if right == keyed_hash else SignatureState.CHANGED
    return SignatureState.KEY_UNKNOWN


def read_head(transaction: Transaction, server: str, ring: "KeyRing | None" = None) -> FoundHead:
    """Read a server's head. For a chain of format 2, a head is built from the chain's two ends."""
    sql = "SELECT statement, signature FROM mcptoolforge_heads WHERE server = ?"
    for row in transaction.rows(sql, server):
        head = parsed_head(row.statement)
        if head is None or head.server != server:
            return FoundHead(SignatureState.CHANGED, Head(server))
        if ring is None or head.public_key not in ring.by_public_key:
            return FoundHead(SignatureState.KEY_UNKNOWN, head, *row)
        is_signed = ring.has_signed(head.public_key, row.statement, row.signature)
        return FoundHead(SignatureState.SIGNED if is_signed else SignatureState.CHANGED, head, *row)
    sql = (
        "SELECT purged_link, purged_hash, last_link, last_hash, kept_signature"
        " FROM mcptoolforge_chains WHERE server = ?"
    )
    for row in transaction.rows(sql, server):
        *ends, signature = row
        if not (isinstance(row.purged_link, int) and isinstance(row.last_link, int)):
            return FoundHead(SignatureState.CHANGED, Head(server))
        state = _check_keyed_hash(ring.keys if ring else (), ["ends", server, *ends], signature)
        start = ChainLink(row.purged_link, "", str(row.purged_hash))
        return FoundHead(state, Head(server, purged=start, last=start, format_2_until=ends[2]))
    return FoundHead(SignatureState.MISSING, Head(server))


def write_head(transaction: Transaction, head: Head, ring: "KeyRing") -> None:
    statement = json.dumps(head._asdict())
    transaction.change(
        "INSERT INTO mcptoolforge_heads (server, statement, signature) VALUES (?, ?, ?)"
        " ON CONFLICT (server) DO UPDATE"
        " SET statement = excluded.statement, signature = excluded.signature",
        *(head.server, statement, ring.by_public_key[head.public_key].sign(statement)),
    )


@functools.cache
def _head_reader() -> TypeAdapter[Head]:
    return TypeAdapter(Head)


def parsed_head(statement: str) -> Head | None:
    try:
        return _head_reader().validate_json(statement)
    except ValidationError:
        return None
