"""The states of one pass through a write, and every rule for moving between them. No I/O.

How it works: in each state the gate takes one step, and the step returns an event. The table below
gives the next state, and the gate goes on until it is in a state that has no step. A pair that is
not in the table cannot happen, and `after` refuses it.

The usual way through is

    RECALLING -> OPEN -> JUDGING -> ASKING -> GRANTED -> CLAIMING -> RUNNING -> RECORDING -> DONE

The promise rests on one fact about the table: RUNNING is entered only by a won claim, after a yes.
"""

import enum


class _TableKey(enum.Enum):
    """An enum that hashes quickly. The default hash is Python code, and each write uses many."""

    __hash__ = object.__hash__


class State(_TableKey):
    # The store is asked whether this call already has an answer.
    RECALLING = enum.auto()
    # The caller has said no. A no spends the confirmation, as a yes does.
    REFUSING = enum.auto()

    # In the next states, the tool's dependencies are open.

    # The dependencies and the validator run.
    OPEN = enum.auto()
    JUDGING = enum.auto()
    # Another write has taken a key, a budget or a grant, so the store is read again.
    OVERTAKEN = enum.auto()
    ASKING = enum.auto()
    # There is a yes, from a person or a rule, and it is not spent yet.
    GRANTED = enum.auto()
    # The user's code has called `ctx.confirm`. No other branch of that code may go on.
    CONFIRMING = enum.auto()
    CONFIRMED = enum.auto()
    CLAIMING = enum.auto()
    RUNNING = enum.auto()
    # A write that needs no yes, as its author declared, records its start and then runs.
    NEEDS_NO_YES = enum.auto()
    STARTING = enum.auto()
    QUEUED = enum.auto()
    UNGATED = enum.auto()
    # A read is about to run, since no rule asks about this call.
    MAY_READ = enum.auto()
    READING = enum.auto()
    # The answers to a paused write's questions try to claim its next round.
    RESUMING = enum.auto()

    # In the next states, the user's code is unwinding, and no branch of it may go on.

    # A later round, or a task, takes up the call.
    WAITING = enum.auto()
    # The target of a claimed write has asked a question.
    PAUSED = enum.auto()
    # Another attempt has spent this confirmation, or has this call's `Once` key.
    TAKEN = enum.auto()
    # `ctx.confirm` has failed.
    FAILED = enum.auto()

    # In the next states, the dependencies are closed.

    RECORDING = enum.auto()
    # No body ran. The cause may be that another attempt has spent the confirmation meanwhile.
    NOT_RUN = enum.auto()
    # The gate waits for the attempt that has the claim.
    FOLLOWING = enum.auto()

    # The ends.

    # The body ran, and the caller gets its result or its error.
    DONE = enum.auto()
    # The caller gets what another attempt stored.
    REPLAY = enum.auto()
    # The caller gets a question, a task or an error. A yes that was not claimed is still good.
    ENDED_EARLY = enum.auto()


class GateEvent(_TableKey):
    # The store has nothing that answers this call.
    UNANSWERED = enum.auto()
    # The store has a claim on this confirmation, or an equal call has its `Once` key.
    SPENT = enum.auto()
    VALID = enum.auto()
    NEEDS_YES = enum.auto()
    NO_GATE = enum.auto()
    READ = enum.auto()
    CONFIRM_CALLED = enum.auto()
    YES = enum.auto()
    NO = enum.auto()
    # A question has gone to the caller, a request waits in the store, or a task takes over.
    UNDECIDED = enum.auto()
    # The body has all that it needs to start at once, such as a thread.
    READY = enum.auto()
    WON = enum.auto()
    OVERTAKEN = enum.auto()
    # Another round of the same call is in its body.
    BUSY = enum.auto()
    CONFIRM_FAILED = enum.auto()
    TARGET_ASKED = enum.auto()
    # The body has returned or raised, and its clean-up has run.
    BODY_ENDED = enum.auto()
    RECORDED = enum.auto()
    # The claim's holder has stored a result, or has died.
    HOLDER_ENDED = enum.auto()
    HOLDER_PAUSED = enum.auto()
    # A step has raised.
    ERROR = enum.auto()
    # A step was cancelled, or its outcome is unknown. Nothing more is looked up.
    CUT_OFF = enum.auto()


_CAN_STOP = {GateEvent.ERROR: State.NOT_RUN, GateEvent.CUT_OFF: State.ENDED_EARLY}
_CAN_END = {GateEvent.ERROR: State.ENDED_EARLY, GateEvent.CUT_OFF: State.ENDED_EARLY}
_CAN_WAIT = {GateEvent.UNDECIDED: State.WAITING, **_CAN_STOP}

TRANSITIONS: dict[State, dict[GateEvent, State]] = {
    State.RECALLING: {
        GateEvent.UNANSWERED: State.OPEN,
        GateEvent.SPENT: State.FOLLOWING,
        GateEvent.NO: State.REFUSING,
        GateEvent.UNDECIDED: State.ENDED_EARLY,
        **_CAN_STOP,
    },
    State.REFUSING: {
        GateEvent.WON: State.ENDED_EARLY,
        GateEvent.SPENT: State.FOLLOWING,
        **_CAN_STOP,
    },
    State.OPEN: {
        GateEvent.VALID: State.JUDGING,
        GateEvent.CONFIRM_CALLED: State.CONFIRMING,  # A dependency or the validator called it.
        **_CAN_WAIT,
    },
    State.JUDGING: {
        GateEvent.YES: State.GRANTED,
        GateEvent.NEEDS_YES: State.ASKING,
        GateEvent.NO_GATE: State.NEEDS_NO_YES,
        GateEvent.READ: State.MAY_READ,
        GateEvent.OVERTAKEN: State.OVERTAKEN,  # The validator has changed the arguments.
        **_CAN_WAIT,
    },
    State.OVERTAKEN: {
        GateEvent.UNANSWERED: State.JUDGING,
        GateEvent.SPENT: State.TAKEN,
        **_CAN_STOP,
    },
    State.ASKING: {GateEvent.YES: State.GRANTED, **_CAN_WAIT},
    State.GRANTED: {GateEvent.READY: State.CLAIMING, **_CAN_WAIT},
    State.CONFIRMING: {
        GateEvent.YES: State.CONFIRMED,
        GateEvent.CONFIRM_FAILED: State.FAILED,
        **_CAN_WAIT,
    },
    State.CONFIRMED: {
        GateEvent.READY: State.CLAIMING,
        GateEvent.CONFIRM_FAILED: State.FAILED,
        **_CAN_WAIT,
    },
    State.CLAIMING: {
        GateEvent.WON: State.RUNNING,
        GateEvent.SPENT: State.TAKEN,
        GateEvent.OVERTAKEN: State.OVERTAKEN,
        GateEvent.CONFIRM_FAILED: State.FAILED,
        **_CAN_STOP,
    },
    State.RUNNING: {
        GateEvent.VALID: State.RUNNING,  # A dependency won the claim, through `ctx.confirm`.
        GateEvent.TARGET_ASKED: State.PAUSED,
        GateEvent.BODY_ENDED: State.RECORDING,
    },
    State.NEEDS_NO_YES: {GateEvent.READY: State.STARTING, **_CAN_WAIT},
    State.STARTING: {
        GateEvent.WON: State.UNGATED,
        GateEvent.SPENT: State.TAKEN,
        GateEvent.BUSY: State.QUEUED,
        **_CAN_STOP,
    },
    State.QUEUED: {GateEvent.READY: State.STARTING, **_CAN_STOP},
    State.UNGATED: {
        GateEvent.CONFIRM_CALLED: State.CONFIRMING,
        GateEvent.UNDECIDED: State.WAITING,  # The body asked a question of its own.
        GateEvent.BODY_ENDED: State.RECORDING,
    },
    State.MAY_READ: {GateEvent.READY: State.READING, **_CAN_WAIT},
    State.READING: {GateEvent.UNDECIDED: State.WAITING, GateEvent.BODY_ENDED: State.RECORDING},
    State.RESUMING: {
        GateEvent.WON: State.RUNNING,
        GateEvent.SPENT: State.TAKEN,
        GateEvent.UNDECIDED: State.PAUSED,  # This round brought no answers, so it asks again.
        **_CAN_END,
    },
    State.WAITING: _CAN_STOP,
    State.FAILED: _CAN_STOP,
    State.PAUSED: _CAN_END,
    State.TAKEN: {GateEvent.ERROR: State.FOLLOWING, GateEvent.CUT_OFF: State.ENDED_EARLY},
    State.RECORDING: {
        GateEvent.RECORDED: State.DONE,
        GateEvent.ERROR: State.DONE,
        GateEvent.CUT_OFF: State.DONE,
    },
    State.NOT_RUN: {
        GateEvent.SPENT: State.FOLLOWING,
        GateEvent.UNANSWERED: State.ENDED_EARLY,
        **_CAN_END,
    },
    State.FOLLOWING: {
        GateEvent.HOLDER_ENDED: State.REPLAY,
        GateEvent.HOLDER_PAUSED: State.RESUMING,
        GateEvent.UNDECIDED: State.ENDED_EARLY,  # The caller gets the task that has the claim.
        **_CAN_END,
    },
    State.DONE: {},
    State.REPLAY: {},
    State.ENDED_EARLY: {},
}

BEFORE_THE_YES = frozenset({State.OPEN, State.JUDGING, State.ASKING})
IN_THE_BODY = frozenset({State.RUNNING, State.UNGATED, State.READING})
# The user's code may go on only in these states.
MAY_GO_ON = BEFORE_THE_YES | IN_THE_BODY
# In these states a cancellation is ignored, because stopping would waste a yes or leave the record
# wrong.
OUTLASTS_CANCELLATION = frozenset(
    {State.STARTING, State.CLAIMING, State.RUNNING, State.RESUMING, State.PAUSED, State.RECORDING}
    | {State.DONE}
)
# In these states a time-out does not stop the write. Its caller is told that the write may still
# complete.
OUTLASTS_TIME_OUT = OUTLASTS_CANCELLATION | {State.UNGATED}


class ImpossibleTransitionError(RuntimeError):
    """A bug in this package. It stops the pass, so that nothing runs in a state with no rule."""


def can_happen(state: State, event: GateEvent) -> bool:
    return event in TRANSITIONS[state]


def after(state: State, event: GateEvent) -> State:
    try:
        return TRANSITIONS[state][event]
    except KeyError:
        raise ImpossibleTransitionError(f"{event.name} cannot happen in {state.name}") from None
