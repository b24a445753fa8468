"""Every call gets what the table of equal calls in docs/writes.md says, whatever came before it."""

import dataclasses
import itertools
import random

import pytest
from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from mcptoolforge import MCPServer, Principal
from mcptoolforge.rules import Allow, Approval
from mcptoolforge.testing import MCPTestClient

TTL, PAUSE = 15, 16  # In minutes.
RULES = {"dialog": [], "allow": [Allow()], "terminal": [], "approval": [Approval(by="finance")]}
STEPS = [*["call"] * 6, *["agree"] * 3, "decline", "pause", "fail", "another caller"]


@dataclasses.dataclass
class Request:
    id: str
    asked: int
    state: str = "waiting"
    ended_at: int = 0


class Account(RuleBasedStateMachine):
    """One caller sets an IBAN to one of two values, so repeats and value-and-back abound."""

    def __init__(self, way, seen):
        super().__init__()
        self.way, self.seen = way, seen
        self.minutes, self.order, self.will_fail = 0, itertools.count(), False
        self.written, self.expected = [], []
        # By value: its request until the caller is told how it ended, and what a warning names.
        self.requests, self.past, self.declines = {}, {"GOOD": {}, "WRONG": {}}, {}
        # When each value was last asked for or written, in the order of events.
        self.last_touched = {}
        server = MCPServer("bank")
        server.add_write(self.set_iban, rules=RULES[way])
        self.ann = MCPTestClient(server, principal=Principal("ann")).__enter__()
        self.approver = self.ann
        if way == "approval":
            self.approver = self.ann.as_caller(Principal("bob", scopes=["finance"]))

    def set_iban(self, value: str) -> str:
        self.written.append(value)
        has_failed, self.will_fail = self.will_fail, False
        if has_failed:
            raise ValueError
        return f"now {value}"

    def expect_write(self, value):
        outcome = "error" if self.will_fail else "ok"
        self.expected.append(value)
        self.past[value][outcome] = self.minutes
        self.last_touched[value] = next(self.order)
        return outcome

    @rule(seed=st.integers(0, 2**32))
    def step(self, seed):
        dice = random.Random(f"{seed} {next(self.order)}")
        step, value = dice.choice(STEPS), dice.choice(["GOOD", "WRONG"])
        note(f"{step} {value}")
        if step == "call":
            self.call(value, says_yes=dice.random() < 0.75)
        elif step in ("agree", "decline"):
            self.answer(value, step == "agree")
        elif step == "fail":
            self.will_fail = True
        elif step == "pause":
            self.pause()
        else:
            other = self.ann.as_caller(f"caller {next(self.order)}")
            if self.way in ("terminal", "approval"):
                other.request("tools/call", {"name": "set_iban", "arguments": {"value": value}})
                self.last_touched["by another caller"] = next(self.order)

    def pause(self):
        self.minutes += PAUSE
        self.ann.advance(f"{PAUSE}m")
        for request in self.requests.values():
            if self.way == "terminal" and request.state in ("waiting", "confirmed"):
                request.state = "expired"

    def answer(self, value, is_yes):
        request = self.requests.get(value)
        if request is None or request.state != "waiting":
            return
        request.ended_at = self.minutes
        if not is_yes:
            request.state, self.past[value]["declined"] = "declined", self.minutes
            self.declines[value] = self.declines.get(value, 0) + (self.way == "approval")
        else:
            request.state = self.expect_write(value) if self.way == "approval" else "confirmed"
        self.approver.decide(request.id, "approve" if is_yes else "decline")

    def send(self, value, answer=None):
        client = self.ann.as_caller(Principal("ann"), answers=answer)
        result = client.request("tools/call", {"name": "set_iban", "arguments": {"value": value}})
        text = " ".join(block["text"] for block in result["content"])
        return bool(result.get("isError")), text, client.asked

    def call(self, value, says_yes):
        request = self.requests.get(value)
        if request is None:
            return self.new_write(value, says_yes)
        self.seen.add(request.state)
        if request.state == "confirmed":
            outcome = self.expect_write(value)
            is_error, text, _ = self.send(value)
            assert (is_error, "repeat" in text) == (outcome == "error", False)
        else:
            is_error, text, _ = self.send(value)
            self.check_told(value, request, is_error, text)
        if request.state != "waiting":
            del self.requests[value]

    def check_told(self, value, request, is_error, text):
        if request.state != "ok":
            words = {"error": "failed", "declined": "declined it at", "expired": "expired at"}
            waits = "has not run yet" if self.way == "approval" else "must confirm"
            assert is_error and words.get(request.state, waits) in text
            return
        others = {name: at for name, at in self.last_touched.items() if name != value}
        if self.minutes - request.ended_at <= TTL:
            others.pop("by another caller", None)
        is_overtaken = any(at > request.asked for at in others.values())
        self.seen.add(f"overtaken: {is_overtaken}")
        assert is_error == is_overtaken
        assert f"now {value}" in text and "Calling again asks anew" in text

    def new_write(self, value, says_yes):
        if self.declines.get(value, 0) >= 3:
            self.seen.add("refused")
            assert "declined 3 times" in self.send(value)[1]
            return
        recent = {what for what, at in self.past[value].items() if self.minutes - at <= TTL}
        self.seen |= {f"warned of {what}" for what in recent} or {"no warning"}
        if self.way in ("terminal", "approval"):
            warning = self.open_request(value)
        else:
            warning = self.ask_in_dialog(value, says_yes, is_allowed=not recent)
        words = {"ok": "already made", "error": "ran and failed", "declined": "was declined"}
        # A question names only the newest few.
        assert {what for what in words if words[what] in warning} <= recent
        assert bool(recent) == bool(warning)

    def open_request(self, value):
        known = {each["id"] for each in self.ann.list_approvals()}
        assert self.send(value)[0]
        [made] = [each for each in self.ann.list_approvals() if each["id"] not in known]
        self.last_touched[value] = next(self.order)
        self.requests[value] = Request(made["id"], self.last_touched[value])
        return made["warning"] or ""

    def ask_in_dialog(self, value, says_yes, is_allowed):
        runs_unasked = self.way == "allow" and is_allowed
        outcome = self.expect_write(value) if says_yes or runs_unasked else "declined"
        self.past[value][outcome] = self.minutes
        is_error, _, asked = self.send(value, "accept" if says_yes else "decline")
        assert (is_error, len(asked)) == (outcome != "ok", 0 if runs_unasked else 1)
        return asked[0].message.rpartition("\n\n")[0] if asked else ""

    @invariant()
    def exactly_the_expected_writes_ran(self):
        assert self.written == self.expected

    def teardown(self):
        self.ann.__exit__()


WARNINGS = {"no warning", "warned of ok", "warned of error", "warned of declined"}


@pytest.mark.parametrize(
    ("way", "examples", "cases"),
    [
        ("dialog", 5, set()),
        ("allow", 5, set()),
        ("terminal", 8, {"waiting", "confirmed", "declined", "expired"}),
        ("approval", 4, {"waiting", "declined", "error", "overtaken: True", "overtaken: False"}),
    ],
)
def test_each_call_gets_what_the_table_says(way, examples, cases):
    seen = set()
    run_state_machine_as_test(
        lambda: Account(way, seen),
        settings=settings(
            max_examples=examples,
            stateful_step_count=70,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert seen >= WARNINGS | cases
