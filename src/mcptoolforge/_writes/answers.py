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
    # These two fields are set if the yes comes from a stored request. The claim uses them.
    spend_request: Callable[[Transaction], bool] | None = None
    kept_for: float = 0.0

    @property
    def is_by_a_person(self) -> bool:
        """Whether we showed exactly this call to a person, who then said yes."""
        return self.decision in ("accepted", "approved")


class No(NamedTuple):
    decision: str
    # What the model is told.
    text: str
    question: str
    details: JSON


class Undecided(NamedTuple):
    # `signal` is the exception that ends the pass. `outcome` is what the audit trail records for
    # it.
    signal: BaseException
    outcome: str


class Spent(NamedTuple):
    """Another attempt has a claim whose result answers this call."""

    claim_id: str
    # A note for a model that made a new call, saying that nothing ran again.
    note: str | None = None
    # If this is set, a stored success is sent as an error with this note, because a later write may
    # have undone it.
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
        """The name by which a rule would list the caller as an approver, if not the subject."""

    async def recall(self, is_needed: bool) -> Spent | Undecided | None:
        """Find the stored request of an equal call. `is_needed` is true if the host cannot ask."""

    async def obtain(
        self,
        question: str,
        approvals: Sequence[NamedApproval],
        warning: str | None,
        offer: GrantOffer | None,
        once_keys: Mapping[str, str],
    ) -> Yes | Undecided:
        """Return a yes only if everyone required has agreed to exactly this call. Else ask them.

        If `approvals` is empty, only the caller's own yes is required.
        """

    async def note_failure(self, error: BaseException) -> None:
        """Called when the pass has failed before it claimed the write."""

    async def note_told(self) -> None:
        """Called once the caller knows how the request ended. An equal call is then a new write."""


FindRequests = Callable[[Subject], StoredRequests]
