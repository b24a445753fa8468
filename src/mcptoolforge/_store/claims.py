"""What goes into a claim, and what comes out of the ledger."""

import dataclasses
import enum
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.grants import NewGrant
from mcptoolforge._store.reservations import Exceeded, Key, Share, Taken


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


class Stage(enum.StrEnum):
    RUNNING = "running"
    # The body has ended, and middleware may still change the reply.
    REPLYING = "replying"
    # A write with no gate has asked a question. The next round carries on its record.
    WAITING = "waiting"
    # Its target has asked a question, and no process holds it.
    PAUSED = "paused"
    ENDED = "ended"


class Needs(NamedTuple):
    """What a claim takes for the rules. If any part fails, none of it happens."""

    keys: Sequence[Key] = ()
    shares: Sequence[Share] = ()
    uses_grant: str | None = None
    gives_grant: NewGrant | None = None
    # Set if no person confirmed this very call. The claim then fails if an equal write is in doubt.
    no_equal_write: bool = False


class Standing(NamedTuple):
    """What the store has for one call, before anyone is asked."""

    is_spent: bool
    taken: Sequence[Taken]
    exceeded: Exceeded | None
    grants: Mapping[str, str]
    # The outcome of an equal write that its caller may not know.
    equal: str | None


@dataclasses.dataclass
class Claim:
    id: str
    expires: float
    # What the trail is told when this is won.
    event: TrailEvent
    # The store's secret when the yes was checked. An emptied store has another, and refuses it.
    secret: str = ""
    # Equal for equal writes by one caller. It is kept while a second one would be a surprise.
    fingerprint: str | None = None
    # For a refusal, which has its result at once.
    result: str | None = None
    # The row that the body ran under until it called `ctx.confirm`.
    replaces: "Claim | None" = None
    needs: Needs | None = None
    # If the yes came from a stored request, the version of that request which the person saw.
    version: int | None = None
    # The seconds for which its result answers equal calls, if that is past `expires`.
    kept_for: float = 0.0
    # What the tool's `reconcile` needs. It is kept until the outcome is known.
    recovery: str | None = None
    # Tells our own row from that of another process with the same id.
    holder: str = dataclasses.field(default_factory=lambda: os.urandom(8).hex())

    @property
    def is_ordinary(self) -> bool:
        """Whether it changes no row but its own and its holds, and so can share a transaction."""
        if self.replaces or self.version or self.event.decision == "approved":
            return False
        return not (self.needs and (self.needs.uses_grant or self.needs.gives_grant))

    @property
    def locked_names(self) -> list[str]:
        if self.needs is None:
            return []
        names = [key.name for key in self.needs.keys] + [each.name for each in self.needs.shares]
        if self.needs.no_equal_write:
            names.append(str(self.fingerprint))
        return names


class Ending(NamedTuple):
    stage: Stage
    outcome: str
    result: str
    # Whether an equal write should be warned of this one.
    is_in_doubt: bool = False
    details: dict[str, Any] | None = None
    # For a write with no gate: the question at which `ctx.confirm` stopped it.
    question: str | None = None

    @property
    def changed_nothing(self) -> bool:
        return bool(self.details and self.details.get("effect") == "not done")

    def event(self, claim: Claim) -> TrailEvent:
        record, details = claim.event.record, self.details or {}
        return TrailEvent(
            EventKind.ENDED, record, self.outcome, question=self.question, details=details
        )


class Stored(NamedTuple):
    """What the holder of a claim has left for a resend."""

    # None for a claim of format 1.
    stage: str | None
    result: str | None
    # This is set only if middleware changed the reply.
    reply: str | None
    is_alive: bool
    fingerprint: str | None
    outcome: str | None
    # Set if the result is not the run's own, but that of a person or of `reconcile`.
    settled: str | None
    # While it is paused: what the next round needs.
    pause: str | None
