"""The values that are passed to the ledger, and the values that it returns."""

import dataclasses
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.grants import GivenGrant, NewGrant
from mcptoolforge._store.reservations import Exceeded, Key, Share, Taken
from mcptoolforge._store.stops import Stop, Stoppable
from mcptoolforge._store.transactions import Transaction

# A number of seconds that outlasts every claim.
FOR_GOOD = 1e12


class Verdict(enum.Enum):
    WON = enum.auto()
    TAKEN = enum.auto()
    EXPIRED = enum.auto()
    # A key, a budget or a grant is no longer as it was when the rules were judged.
    OVERTAKEN = enum.auto()
    # The request that had the yes was withdrawn, or has changed.
    WITHDRAWN = enum.auto()
    # Only for a write with no gate: another round of the same call is running its body.
    BUSY = enum.auto()


class ClaimStage(enum.StrEnum):
    RUNNING = "running"
    # The body has ended, and middleware may still change the reply.
    REPLYING = "replying"
    # A write with no gate has asked a question. The next round carries on its record.
    WAITING = "waiting"
    # The write's target has asked a question, and no process runs the write meanwhile.
    PAUSED = "paused"
    ENDED = "ended"


class Needs(NamedTuple):
    """What the rules make a claim reserve, use or grant. If any part fails, none of it happens."""

    keys: Sequence[Key] = ()
    shares: Sequence[Share] = ()
    uses_grant: str | None = None
    gives_grant: NewGrant | None = None
    # A grant for each recipient that the person's yes makes known.
    makes_known: Sequence[NewGrant] = ()
    # Set if no person confirmed this very call. The claim then fails if there is an equal write.
    no_equal_write: bool = False


class EqualWrite(NamedTuple):
    """An earlier write of the same caller, tool and arguments, which a person must be told of."""

    state: Literal["running", "paused", "unknown", "ok", "error", "declined", "requested"]
    # When the write ended, if that is known.
    at: float | None = None
    # True if its caller never got the result.
    is_unheard: bool = False


class CallStanding(NamedTuple):
    """What the store has for one call, before anyone is asked."""

    equal: Sequence[EqualWrite] = ()
    stops: Sequence[Stop] = ()
    # The fields below are filled only for a tool that has rules.
    is_spent: bool = False
    taken: Sequence[Taken] = ()
    exceeded: Exceeded | None = None
    grants: Mapping[str, GivenGrant] = {}


@dataclasses.dataclass
class Claim:
    id: str
    expires: float
    # The trail gets this event if the claim is won.
    event: TrailEvent
    # The store's secret when the yes was checked. A store that was emptied since has a new secret,
    # and refuses the claim.
    secret: str = ""
    # None if no stop can apply, as for a refusal or for a read that sends nothing to an outsider.
    stoppable: Stoppable | None = None
    # Equal calls have the same fingerprint.
    fingerprint: str | None = None
    # For how many seconds after this write ends an equal call gets a warning.
    warns_for: float = 0.0
    # True if an equal call needs no warning after this one has succeeded.
    is_repeatable: bool = False
    # Only a refusal has its result when it is claimed.
    result: str | None = None
    # The row of claims that the tool's function ran under before it called `ctx.confirm`.
    replaces: "Claim | None" = None
    needs: Needs | None = None
    # Marks the approved request as used, in the claim's transaction. It returns False if it cannot.
    spend_request: Callable[[Transaction], bool] | None = None
    # For how many seconds the result is kept, if that is longer than until `expires`.
    kept_for: float = 0.0
    # What the tool's `reconcile` needs. It is kept until the write's effect is known.
    recovery: str | None = None
    # A random token that distinguishes our row from another process's row with the same id.
    holder: str = dataclasses.field(default_factory=lambda: os.urandom(8).hex())

    @property
    def can_share_a_transaction(self) -> bool:
        """True if the claim changes only its own row and its own reservations."""
        if self.replaces or self.spend_request:
            return False
        needs = self.needs
        return not (needs and (needs.uses_grant or needs.gives_grant or needs.makes_known))

    @property
    def locked_names(self) -> list[str]:
        if self.needs is None:
            return []
        names = [key.name for key in self.needs.keys]
        names += [name for share in self.needs.shares for name in share.names]
        if self.needs.no_equal_write:
            names.append(str(self.fingerprint))
        return names


class Ending(NamedTuple):
    stage: ClaimStage
    outcome: str
    result: str
    # True if the caller has not got the result, and so may send the call again.
    is_unheard: bool = False
    details: dict[str, Any] | None = None
    # For a write with no gate: the question at which `ctx.confirm` stopped it.
    question: str | None = None

    @property
    def changed_nothing(self) -> bool:
        return bool(self.details and self.details.get("effect") == "not done")

    @property
    def may_need_settling(self) -> bool:
        """True if nobody knows yet whether the write took effect."""
        return self.outcome in ("unknown", "error") and not self.changed_nothing

    def warns_for(self, claim: Claim) -> float:
        """For how many seconds an equal call is warned of this write."""
        if self.changed_nothing or (self.outcome == "ok" and claim.is_repeatable):
            return 0.0
        if self.is_unheard or self.outcome == "unknown":
            return FOR_GOOD
        return float(claim.warns_for)

    def event(self, claim: Claim) -> TrailEvent:
        record, details = claim.event.record, self.details or {}
        return TrailEvent(
            EventKind.ENDED, record, self.outcome, question=self.question, details=details
        )


class Stored(NamedTuple):
    """What is stored in a claim, for a client that sends the same call again."""

    # None for a claim of format 1.
    stage: str | None
    result: str | None
    # This is set only if middleware changed the reply.
    reply: str | None
    is_alive: bool
    is_unheard: bool
    outcome: str | None
    # Set if a person or `reconcile` supplied the result, and the run did not.
    settled: str | None
    # What the next round needs, while the write is paused.
    pause: str | None

    @property
    def is_paused(self) -> bool:
        return self.pause is not None and self.is_alive
