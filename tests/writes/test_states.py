"""The table of states, walked whole."""

import itertools

import pytest

from mcptoolforge._writes import gate, states
from mcptoolforge._writes.states import GateEvent, State

ENDS = {State.DONE, State.REPLAY, State.ENDED_EARLY}
CLAIMED = "yes, then a won claim"
# A paused write was claimed in an earlier round, after its yes.
HISTORIES = {
    ("nothing", GateEvent.YES): "yes",
    ("yes", GateEvent.WON): CLAIMED,
    ("paused", GateEvent.WON): CLAIMED,
}


def following(state, event):
    try:
        return states.after(state, event)
    except states.ImpossibleTransitionError:
        return None


def reachable():
    """Every state with every history that matters: how far a yes and then a claim have come."""
    found, waiting = set(), [(State.RECALLING, "nothing")]
    while waiting:
        state, history = place = waiting.pop()
        if place in found:
            continue
        found.add(place)
        for event in GateEvent:
            later = {GateEvent.NO: "no", GateEvent.HOLDER_PAUSED: "paused"}.get(event)
            if following(state, event):
                later = later or HISTORIES.get((history, event), history)
                waiting.append((following(state, event), later))
    return found


def test_running_needs_a_yes_and_then_a_won_claim():
    assert {history for state, history in reachable() if state is State.RUNNING} == {CLAIMED}


@pytest.mark.parametrize("state", list(State))
def test_every_way_into_running_is_a_won_claim(state):
    ways_in = [event for event in GateEvent if following(state, event) is State.RUNNING]
    expected = {
        State.CLAIMING: [GateEvent.WON],
        State.RESUMING: [GateEvent.WON],
        State.RUNNING: [GateEvent.VALID],
    }
    assert ways_in == expected.get(state, [])


def test_every_state_is_reached_and_every_event_is_used():
    assert {state for state, _ in reachable()} == set(State)
    assert set(itertools.chain(*states.TRANSITIONS.values())) == set(GateEvent)
    assert {state for state in State if not states.TRANSITIONS[state]} == ENDS


def test_whatever_raises_outside_the_body_has_a_next_state():
    for state in set(State) - ENDS - states.IN_THE_BODY:
        assert following(state, GateEvent.ERROR) and following(state, GateEvent.CUT_OFF), state


def test_each_state_has_a_step_unless_the_users_code_runs_or_unwinds_in_it():
    with_a_step = {*gate._STEPS, *gate._STEPS_TO_THE_BODY, *gate._STEPS_OF_CONFIRM}
    unwinding = {State.WAITING, State.PAUSED, State.TAKEN, State.FAILED}
    assert set(State) - with_a_step == ENDS | states.IN_THE_BODY | unwinding


def test_a_no_leads_to_no_body():
    assert {state for state, history in reachable() if history == "no"}.isdisjoint(
        {State.RUNNING, State.UNGATED, State.GRANTED}
    )
