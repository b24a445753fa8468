"""The table of states, walked whole."""

import itertools

import pytest

from mcptoolforge._writes import states
from mcptoolforge._writes.states import Event, State


def following(state, event):
    try:
        return states.after(state, event)
    except states.ImpossibleTransitionError:
        return None


def reachable():
    """Every state with every history that matters: how far a yes and then a claim have come."""
    found, waiting = set(), [(State.OPEN, "nothing")]
    while waiting:
        state, history = place = waiting.pop()
        if place in found:
            continue
        found.add(place)
        for event in Event:
            steps = {("nothing", Event.YES): "yes", ("yes", Event.WON): "yes, then a won claim"}
            later = "no" if event is Event.NO else steps.get((history, event), history)
            if following(state, event):
                waiting.append((following(state, event), later))
    return found


def test_running_needs_a_yes_and_then_a_won_claim():
    for state in (State.RUNNING, State.PAUSED):
        assert {history for each, history in reachable() if each is state} == {
            "yes, then a won claim"
        }


@pytest.mark.parametrize(("state", "event"), list(itertools.product(State, Event)))
def test_every_way_into_running_is_a_won_claim(state, event):
    is_a_way_in = event is Event.WON and state in (State.CLAIMING, State.PAUSED)
    assert (following(state, event) is State.RUNNING) == is_a_way_in


def test_every_state_is_reached_and_a_pass_can_end_in_each():
    assert {state for state, _ in reachable()} == set(State)
    assert [state for state in State if not following(state, Event.ENDED)] == [State.DONE]


def test_a_no_leads_to_no_body():
    assert {state for state, history in reachable() if history == "no"}.isdisjoint(
        {State.RUNNING, State.UNGATED, State.GRANTED}
    )
