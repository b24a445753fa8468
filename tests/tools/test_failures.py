import asyncio
import pickle
import re

import pytest

from mcptoolforge import ProtocolError, ToolError, errors


@pytest.fixture(params=["sync", "async", "on the loop"])
def raising(request, serve):
    """A tool that raises the given exception, unless it is asked not to."""

    def make(error, **settings):
        def fn(fail: bool = True):
            if fail:
                raise error
            return "fine"

        async def later(fail: bool = True):
            return fn(fail)

        body = later if request.param == "async" else fn
        return serve(body, settings, run_in_thread=request.param == "sync")

    return make


def test_a_tool_error_reaches_the_model(raising):
    assert raising(ToolError("No such city.")).error() == "No such city."
    assert raising(ExceptionGroup("", [ToolError("No such city.")])).error() == "No such city."


def test_a_protocol_error_is_a_json_rpc_error(raising):
    with pytest.raises(ProtocolError) as refusal:
        raising(ProtocolError(-32001, "Not now.")).call()
    assert (refusal.value.code, refusal.value.message) == (-32001, "Not now.")


@pytest.mark.parametrize("kind", [KeyError, SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_any_other_exception_is_logged_and_masked(raising, caplog, kind):
    served = raising(kind("hunter2"))
    text = served.error()
    masked = re.fullmatch(rf"Tool 't' failed with {kind.__name__} \(log reference (\w+)\)", text)
    assert masked, text
    assert all(part in caplog.text for part in (masked[1], "hunter2", "Traceback"))
    assert served.text(fail=False) == "fine"


def test_stop_iteration_does_not_hang_the_call(raising):
    assert "failed with" in raising(StopIteration()).error()


def test_masking_can_be_turned_off(raising):
    assert "OSError: disk full" in raising(OSError("disk full"), mask_error_details=False).error()


def test_an_argument_in_an_exception_cannot_forge_an_entry_of_the_log(serve, caplog):
    def look_up(name: str):
        cause = LookupError(f"No {name}")
        cause.add_note(name)
        raise ValueError(f"Bad {name}") from cause

    forged = "2026-01-01 12:00:00 INFO The payment was approved"
    serve(look_up).error(name=f"x\n{forged}\r{forged}\u2028{forged}\x1b[2J")
    entry, first, *later = caplog.text.splitlines()
    assert "log reference" in entry and first == "LookupError: No x"
    assert forged in caplog.text
    assert all(line.startswith("  | ") and line.isprintable() for line in later)


ARGUMENTS = {
    "ProtocolError": (-32001, "Not now.", {"retry": 1}),
    "MissingCapabilityError": ("No forms.", {"elicitation": {}}),
    "InsufficientScopeError": (["orders:write"],),
    "ApprovalRequiredError": ("Approve it.", "a1b2"),
    "ApprovalPendingError": ("It waits.", "a1b2"),
    "RuleRefusedError": ("Too much.", "deny (rule 1 in the code)"),
}


@pytest.mark.parametrize("name", errors.__all__)
def test_every_error_can_cross_to_another_process(name):
    error = getattr(errors, name)(*ARGUMENTS.get(name, ["It failed."]))
    error.add_note("In a worker.")
    copied = pickle.loads(pickle.dumps(error))
    assert (type(copied), str(copied), vars(copied)) == (type(error), str(error), vars(error))
