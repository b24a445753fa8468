"""The states of one pass through a write, and every rule for moving between them. No I/O.

The promise rests on one fact about the table: the only way into RUNNING is a won claim, after a
yes. A pair that is not in the table cannot happen, and `after` refuses it.
"""

import enum


class State(enum.Enum):
    # Nothing is decided. Dependencies and the validator run here.
    OPEN = enum.auto()
    # A write with no gate is recording that its body starts.
    STARTING = enum.auto()
    # Its body runs with no yes, as its author declared.
    UNGATED = enum.auto()
    # A tool that is no write runs, since no rule asks about this call.
    READING = enum.auto()
    # `ctx.confirm` was called. No other branch of the body may go on.
    CONFIRMING = enum.auto()
    # There is a yes, from a person or a rule, and it is not spent yet.
    GRANTED = enum.auto()
    CLAIMING = enum.auto()
    # There is a no, which spends the confirmation too.
    REFUSING = enum.auto()
    RUNNING = enum.auto()
    # Another server has asked a question in the middle of a claimed call.
    PAUSED = enum.auto()

    # The ends of a pass.
    # A later round, or a task, takes it up.
    WAITING = enum.auto()
    # The confirmation was spent elsewhere, so the caller gets what was stored there.
    REPLAY = enum.auto()
    REFUSED = enum.auto()
    # It ended with no claim, so a yes that it had is still good.
    FAILED = enum.auto()
    DONE = enum.auto()


class Event(enum.Enum):
    # The store has a claim on this confirmation, or an equal call holds its `Once` key.
    SPENT = enum.auto()
    YES = enum.auto()
    NO = enum.auto()
    # A question has gone to the caller, or a request waits in the store.
    UNDECIDED = enum.auto()
    NO_GATE = enum.auto()
    READ = enum.auto()
    CONFIRM_CALLED = enum.auto()
    HANDED_TO_TASK = enum.auto()
    CLAIM = enum.auto()
    WON = enum.auto()
    TAKEN = enum.auto()
    # A key, a budget or a grant has gone since the rules were judged, so they are judged again.
    OVERTAKEN = enum.auto()
    # Another round of the same call is in its body, so this one waits for that to end.
    BUSY = enum.auto()
    # A step before the body raised: a validator, an expired yes, a limit, or the store.
    ERROR = enum.auto()
    TARGET_ASKED = enum.auto()
    ABANDONED = enum.auto()
    # The pass is over: it returned, raised, or was cancelled, and its clean-up has run.
    ENDED = enum.auto()


TRANSITIONS: dict[State, dict[Event, State]] = {
    State.OPEN: {
        Event.SPENT: State.REPLAY,
        Event.YES: State.GRANTED,
        Event.NO: State.REFUSING,
        Event.UNDECIDED: State.WAITING,
        Event.NO_GATE: State.STARTING,
        Event.READ: State.READING,
        Event.CONFIRM_CALLED: State.CONFIRMING,  # A dependency or the validator has called it.
        Event.HANDED_TO_TASK: State.WAITING,
        Event.ERROR: State.FAILED,
        Event.ENDED: State.FAILED,
    },
    State.STARTING: {
        Event.WON: State.UNGATED,
        Event.TAKEN: State.REPLAY,
        Event.BUSY: State.OPEN,
        Event.ENDED: State.FAILED,
    },
    State.UNGATED: {
        Event.CONFIRM_CALLED: State.CONFIRMING,
        Event.UNDECIDED: State.WAITING,  # The body asked a question of its own.
        Event.ERROR: State.FAILED,
        Event.ENDED: State.DONE,
    },
    State.READING: {Event.UNDECIDED: State.WAITING, Event.ENDED: State.DONE},
    State.CONFIRMING: {
        Event.YES: State.GRANTED,
        Event.UNDECIDED: State.WAITING,
        Event.ERROR: State.FAILED,
        Event.ENDED: State.FAILED,  # `ctx.confirm` was never awaited.
    },
    State.GRANTED: {
        Event.CLAIM: State.CLAIMING,
        Event.HANDED_TO_TASK: State.WAITING,
        Event.UNDECIDED: State.WAITING,  # Another branch of the body has asked a question.
        Event.ERROR: State.FAILED,
        Event.ENDED: State.FAILED,
    },
    State.CLAIMING: {
        Event.WON: State.RUNNING,
        Event.TAKEN: State.REPLAY,
        Event.OVERTAKEN: State.OPEN,
        Event.ERROR: State.FAILED,
        Event.ENDED: State.FAILED,
    },
    State.REFUSING: {
        Event.WON: State.REFUSED,
        Event.TAKEN: State.REPLAY,
        Event.ENDED: State.FAILED,
    },
    State.RUNNING: {
        Event.TARGET_ASKED: State.PAUSED,
        Event.ENDED: State.DONE,
    },
    State.PAUSED: {
        Event.WON: State.RUNNING,  # An answer has won the claim on that round.
        Event.TAKEN: State.REPLAY,
        Event.ABANDONED: State.DONE,
        Event.ENDED: State.PAUSED,
    },
    # A pass may have stopped only because another attempt has spent the confirmation meanwhile.
    State.WAITING: {Event.SPENT: State.REPLAY, Event.ENDED: State.WAITING},
    State.FAILED: {Event.SPENT: State.REPLAY, Event.ENDED: State.FAILED},
    State.REPLAY: {Event.ENDED: State.REPLAY},
    State.REFUSED: {Event.ENDED: State.REFUSED},
    State.DONE: {},
}

# The user's code may go on only in these.
MAY_GO_ON = frozenset({State.OPEN, State.UNGATED, State.READING, State.RUNNING})
# These states ignore a cancellation, which would waste a yes or leave the record wrong.
OUTLASTS_CANCELLATION = frozenset(
    {State.STARTING, State.CLAIMING, State.RUNNING, State.PAUSED, State.DONE}
)
# The caller of a write that timed out is told that it may still complete.
OUTLASTS_TIME_OUT = OUTLASTS_CANCELLATION | {State.UNGATED}


class ImpossibleTransitionError(RuntimeError):
    """A bug in this package. It stops the pass, so that nothing runs in a state with no rule."""


def after(state: State, event: Event) -> State:
    try:
        return TRANSITIONS[state][event]
    except KeyError:
        raise ImpossibleTransitionError(f"{event.name} cannot happen in {state.name}") from None
