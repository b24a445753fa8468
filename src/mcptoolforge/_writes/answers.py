"""What the gate can learn when it looks for an answer to a call, and where it looks."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.naming import NamedApproval
from mcptoolforge._store.claims import EqualWrite
from mcptoolforge._store.transactions import Transaction
from mcptoolforge._writes.offers import GrantOffer
from mcptoolforge._writes.subject import Subject

MOST_CHANGES = 3


class Yes(NamedTuple):
    decision: str
    # The store's secret when the yes was checked.
    secret: str
    details: JSON
    # Whether the person has ticked the checkbox of the grant that was offered.
    is_ticked: bool = False
    # These two fields are for the claim, if the yes is that of a stored request.
    spend_request: Callable[[Transaction], bool] | None = None
    kept_for: float = 0.0

    @property
    def is_by_a_person(self) -> bool:
        """Whether someone was shown this very call by us, and said yes."""
        return self.decision in ("accepted", "approved")


class No(NamedTuple):
    decision: str
    # What the model is told.
    text: str
    question: str
    details: JSON


class Undecided(NamedTuple):
    # The exception that ends the pass, and what the trail calls that ending.
    signal: BaseException
    outcome: str


class Spent(NamedTuple):
    """Another attempt has a claim whose result answers this call."""

    claim_id: str
    # Tells a model that made a new call that nothing ran again.
    note: str | None = None
    # If this is set, a success is sent as an error with this note, since it may be out of date.
    note_if_overtaken: str | None = None


class StoredRequests(Protocol):
    """The requests for a yes that wait in the store, as one pass sees them."""

    @property
    def is_approved_run(self) -> bool:
        """True in the task that runs a write which other people have approved."""

    @property
    def open_question(self) -> str | None:
        """The question of the open request by which the caller confirms this call, if any."""

    @property
    def equal_writes(self) -> Sequence[EqualWrite]:
        """The requests of equal calls that a new question must mention."""

    @property
    def person(self) -> str | None:
        """The caller, as `Inbox(identify=)` names them."""

    @property
    def name_for_rules(self) -> str | None:
        """How a rule would name the caller as an approver, if not by their subject."""

    async def recall(self, is_needed: bool) -> Spent | Undecided | None:
        """Find the request of an equal call. `is_needed` says that this host cannot ask."""

    async def obtain(
        self,
        question: str,
        approvals: Sequence[NamedApproval],
        warning: str | None,
        offer: GrantOffer | None,
        once_keys: Mapping[str, str],
    ) -> Yes | Undecided:
        """Return a yes only if all who must agree have agreed to exactly this. Else ask them.

        With no `approvals`, the yes that is needed is the caller's own.
        """

    async def note_failure(self, error: BaseException) -> None:
        """The pass has failed before its claim."""

    async def note_told(self) -> None:
        """The caller has been told how the request ended, so an equal call is a new write."""


FindRequests = Callable[[Subject], StoredRequests]
