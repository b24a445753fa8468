"""A write that had to wait never silently undoes a later one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from approvals.test_what_a_yes_covers import ANN, BOB, FINANCE, ask, state_of
from support.stdio import wait_until

from mcptoolforge import Depends, MCPServer, errors
from mcptoolforge.rules import Allow, Approval, Once
from mcptoolforge.testing import MCPTestClient


class Bank:
    def __init__(self, *rules):
        self.server, self.written, self.is_down = MCPServer("bank"), [], False
        self.has_begun, self.may_end = threading.Event(), threading.Event()

        def connect():
            if self.is_down:
                raise ConnectionError("the database is down")

        @self.server.write(rules=rules)
        def set_iban(customer: str, iban: str, _=Depends(connect)) -> str:
            if iban == "FAILS":
                raise ConnectionError("the line has dropped")
            if iban == "SLOW":
                self.has_begun.set()
                self.may_end.wait(60)
            self.written.append(iban)
            return iban


def asking(client, iban, customer="ann"):
    return ask(client, "set_iban", customer=customer, iban=iban)


def test_a_later_approval_runs_after_one_that_an_outage_has_held_up():
    bank = Bank(FINANCE)
    with MCPTestClient(bank.server, principal=ANN) as ann:
        old, new, bank.is_down = asking(ann, "OLD"), asking(ann, "NEW"), True
        ann.as_caller(BOB).decide(old)
        bank.is_down = False
        ann.as_caller(BOB).decide(new)
        wait_until(lambda: len(bank.written) == 2, 60)
    assert bank.written == ["OLD", "NEW"]


def test_a_later_approval_runs_after_one_that_takes_long():
    bank = Bank(FINANCE)
    with MCPTestClient(bank.server, principal=ANN) as ann, ThreadPoolExecutor() as threads:
        slow, new = asking(ann, "SLOW"), asking(ann, "NEW")
        threads.submit(ann.as_caller(BOB).decide, slow)
        assert bank.has_begun.wait(60)
        ann.as_caller(BOB).decide(new)
        bank.may_end.set()
        wait_until(lambda: len(bank.written) == 2, 60)
    assert bank.written == ["SLOW", "NEW"]


@pytest.mark.parametrize(("customer", "status"), [("ann", "waiting"), ("cy", "ran")])
def test_one_that_was_overtaken_goes_back_to_its_approvers(customer, status):
    bank = Bank(Approval("finance", when=lambda iban: iban == "OLD"), Allow())
    with MCPTestClient(bank.server, principal=ANN) as ann:
        old, bank.is_down = asking(ann, "OLD"), True
        ann.as_caller(BOB).decide(old)
        bank.is_down = False
        ann.call_tool("set_iban", {"customer": customer, "iban": "NEW"})
        wait_until(lambda: state_of(ann, old)["status"] != "approved", 60)
        # On a slow machine the retry may come first, and then nothing has overtaken it.
        if bank.written[0] == "NEW":
            assert state_of(ann, old)["status"] == status
        if state_of(ann, old)["status"] == "waiting":
            assert "has run since" in state_of(ann, old)["reason"]
            assert ann.as_caller(BOB).decide(old)["outcome"] == "ok"
        wait_until(lambda: sorted(bank.written) == ["NEW", "OLD"])


def test_a_call_that_joins_an_older_request_is_told_of_the_one_between():
    with MCPTestClient(Bank(FINANCE).server, principal=ANN) as ann:
        asking(ann, "A"), asking(ann, "B")
        with pytest.raises(errors.ApprovalPendingError, match="withdraw the other"):
            ann.call_tool("set_iban", {"customer": "ann", "iban": "A"})


def test_a_repeat_under_once_says_that_it_may_no_longer_hold():
    client = MCPTestClient(Bank(Allow(), Once(within="1h")).server)
    for iban in "ABA":
        client.call_tool("set_iban", {"customer": "ann", "iban": iban})
    assert "may no longer hold" in client.last_result["content"][-1]["text"]


def test_a_failure_that_holds_a_key_says_how_to_free_it():
    client = MCPTestClient(Bank(Allow(), Once("customer", within="1h")).server)
    with pytest.raises(errors.ToolError):
        client.call_tool("set_iban", {"customer": "ann", "iban": "FAILS"})
    with pytest.raises(errors.RuleRefusedError, match="mcptoolforge settle"):
        client.call_tool("set_iban", {"customer": "ann", "iban": "B"})


def test_a_hosts_own_confirmation_does_not_repeat_a_write_whose_outcome_is_unknown():
    bank, call = Bank(), {"customer": "ann", "iban": "A"}
    client = MCPTestClient(bank.server, without_elicitation="allow")
    client.crash_next_write()
    with pytest.raises(errors.OutcomeUnknownError):
        client.call_tool("set_iban", call)
    with pytest.raises(errors.ConfirmationError, match="or is settled"):
        client.call_tool("set_iban", call)
    assert bank.written == ["A"]
