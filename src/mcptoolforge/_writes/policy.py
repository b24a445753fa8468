"""How one tool's calls are gated and recorded."""

from collections import deque
from typing import NamedTuple, Protocol

from mcptoolforge._calls.call import Deferrer
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._store.events import TrailEvent
from mcptoolforge._store.requests import Request
from mcptoolforge._writes.recorder import Recorder


class Reconciling(Protocol):
    def watch(self) -> None: ...

    async def for_resend(self, claim_id: str) -> None: ...


class Draft(NamedTuple):
    """What goes into the store beside a request that is not there yet."""

    # The same for equal calls.
    binding: str
    asked: TrailEvent


class Queue(Protocol):
    def holder(self, request: Request, draft: Draft | None) -> Deferrer:
        """What answers a call that waits for other people, with its task or with its state."""


class Policy(NamedTuple):
    tool: str
    scopes: tuple[str, ...]
    queue: Queue
    recorder: Recorder
    is_write: bool
    is_gated: bool
    # The key of its confirmation among a round's questions.
    gate_id: str
    rulebook: Rulebook | None
    # For a tool that is no write: whether each of its calls is recorded.
    is_audited: bool
    # None if the tool has no `reconcile`.
    reconciling: Reconciling | None
    # Only for a gated write with nothing before its body: no rule, middleware, task, dependency or
    # validator. It holds the ids of the last confirmations that were asked here and not answered.
    unanswered: deque[str] | None

    @property
    def may_be_asked(self) -> bool:
        """Whether a call can be asked about or claimed, and so needs the store."""
        return self.is_write or bool(self.rulebook and self.rulebook.can_gate)
