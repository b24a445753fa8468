"""How far one pass through a write has come, and whether the user's code may go on."""

from mcptoolforge._calls.call import Interruption
from mcptoolforge._writes import states
from mcptoolforge._writes.answers import Undecided
from mcptoolforge._writes.claiming import Claimant
from mcptoolforge._writes.states import GateEvent, State


class UnwindBody(Interruption):
    """Unwinds the user's code. That code may catch this, so the reason stays in `PassProgress`."""


class PassProgress:
    """The state of a pass, shared by the gate and `ctx.confirm`. See `states.py`."""

    def __init__(self, claimant: Claimant) -> None:
        self._claimant = claimant
        self.state = State.RECALLING
        # What the pass waits for, if it must wait for a later round or a task.
        self.undecided: Undecided | None = None
        # Why `ctx.confirm` stopped the body. It is kept here, where no `except` can swallow it.
        self.confirm_error: BaseException | None = None
        # True if the pass was cancelled while its body, which needs no yes, ran in a thread.
        self.has_outlived_cancellation = False

    @property
    def has_won_claim(self) -> bool:
        return self._claimant.claim is not None

    @property
    def has_claimed(self) -> bool:
        """True from the moment that the claim is sent to the store, unless it is then lost."""
        return self.state is State.CLAIMING or self.has_won_claim

    def feed(self, event: GateEvent) -> None:
        self.state = states.after(self.state, event)

    def feed_if_possible(self, event: GateEvent) -> None:
        if states.can_happen(self.state, event):
            self.feed(event)

    def raise_if_stopped(self) -> None:
        if self.confirm_error or self.state not in states.MAY_GO_ON:
            raise UnwindBody

    def raise_unless_in_the_body(self) -> None:
        if self.undecided:
            raise self.undecided.signal
        self.raise_if_stopped()
