"""What a model is told about a request."""

import re

from mcptoolforge import errors
from mcptoolforge._approvals import once_keys
from mcptoolforge._approvals.request import YesRequest, agreed
from mcptoolforge._approvals.states import Status
from mcptoolforge._protocol.values import moment
from mcptoolforge._run.run import Run
from mcptoolforge._tools.own_names import STATUS_TOOL
from mcptoolforge._writes.command_line import command_line
from mcptoolforge._writes.replay import IS_A_REPEAT

_ASKS_ANEW = "Calling again asks anew."
# Matches the line of a warning that names what differs from an earlier, equal call.
_DIFFERING = re.compile(
    r"^((?:header|_meta|claim) .{1,100}?): .* \(an earlier, equal call differs in this\)$", re.M
)


def must_be_confirmed(
    request: YesRequest, run: Run, link: str | None
) -> errors.ApprovalRequiredError:
    if link:
        remedy = (
            f"Ask the person to open this page, and to sign in as themselves:\n\n{link}\n\n"
            "Then make the same call again."
        )
    elif run.store.database.location is None:
        remedy = (
            "The store is in memory, where no terminal can reach it: set MCPTOOLFORGE_STORE. "
            "In a test, use answers=, or client.approve(error.code)."
        )
    else:
        who = "the server's operator" if _has_remote_callers(run) else "the person"
        remedy = (
            f"Ask {who} to run this in a terminal:\n\n{_approve_command(run, request.code)}\n\n"
            "Then make the same call again."
        )
    return errors.ApprovalRequiredError(
        f"Tool '{request.tool}' did not run: the person must confirm it, and this host cannot "
        f"ask them.{_why_it_is_new(request)} {remedy}",
        request.code,
    )


def _why_it_is_new(request: YesRequest) -> str:
    """Explain why an earlier yes does not count.

    Otherwise a header that changes with each call would make the yes seem lost.
    """
    names = ", ".join(_DIFFERING.findall(request.warning or ""))
    if not names:
        return ""
    return (
        " A yes to the earlier call with these arguments does not count, since it differs in: "
        f"{names}. Send the same values, or have the operator remove what changes by itself."
    )


def _has_remote_callers(run: Run) -> bool:
    return run.transport != "stdio" and bool(run.settings.auth and run.settings.inbox)


def _approve_command(run: Run, *code: str) -> str:
    """A team's callers are not told the server's paths, or where its store is."""
    if _has_remote_callers(run):
        return " ".join(["mcptoolforge approve", *code])
    location = run.store.database.location
    return command_line("approve", *code, *(["--store", location] if location else []))


def too_many(
    wanted: YesRequest, most: int, run: Run, inbox_url: str | None
) -> errors.ConfirmationError:
    if not wanted.is_own:
        return errors.ConfirmationError(
            f"Tool '{wanted.tool}' did not run, and no request was made: {most:,} of your "
            "requests already wait for approval. Withdraw some, or wait until they are decided."
        )
    where = f"at {inbox_url}" if inbox_url else f"with `{_approve_command(run)}`"
    return errors.ConfirmationError(
        f"Tool '{wanted.tool}' did not run: {most} calls already wait to be confirmed. Ask the "
        f"person to answer them {where}, or wait until they expire."
    )


def still_to_come(request: YesRequest, is_followed: bool = False) -> errors.ApprovalPendingError:
    if request.status is Status.WAITING:
        counts = agreed(request.about.needs, request.answers)
        needs = " and ".join(
            f"{need.open_to.in_words} ({count} of {need.people} so far)"
            for need, count in counts.items()
        )
        escalations = "".join(
            f"From {moment(at)}, {need.escalate_to.in_words} may answer too. "
            for need in counts
            if (at := request.coming_escalation(need))
        )
        state = (
            f"has not run yet. It waits for approval by {needs}, until {moment(request.expires)}. "
            f"{escalations}"
            "If it is approved it will run by itself, once, so do not make it in any other way."
        )
    else:
        state = "was approved, and runs by itself, once. Its result is not here yet."
        state += f" {request.about.reason}" if request.about.reason else ""
    if is_followed:
        state += (
            " This is your earlier request, and you have asked for another write with this tool "
            "since, which may run after it. If this one should come last, withdraw the other."
        )
    return errors.ApprovalPendingError(
        f"Tool '{request.tool}' {state} To hear how it ends, make the same call again or use "
        f"{STATUS_TOOL}.{_why_it_is_new(request)} The request is {request.id}.",
        request.id,
    )


def why_it_did_not_run(request: YesRequest) -> str:
    """The message for a request that has ended with no write."""
    when, reason = moment(request.ended_at), request.about.reason
    if request.status is Status.DECLINED:
        who = "The person" if request.is_own else request.answers[-1].name
        notes = "".join(f" Their note: {each.note}" for each in request.answers[-1:] if each.note)
        why = f"{who} declined it at {when}. Do not try again unless someone asks.{notes}"
    elif reason and reason.startswith(once_keys.IS_TAKEN):
        why = f"Its request was withdrawn at {when}. {reason}"
    elif request.status is Status.WITHDRAWN:
        why = f"Its request was withdrawn at {when}. {reason} {_ASKS_ANEW}"
    elif request.status is Status.STOPPED:
        why = f"It was approved, and then stopped at {when}. {reason} {_ASKS_ANEW}"
    else:
        reason = reason or f"Nobody {'confirmed' if request.is_own else 'approved'} it in time."
        why = f"Its request expired at {moment(request.expires)}. {reason} {_ASKS_ANEW}"
    return f"Tool '{request.tool}' did not run. {why}"


def did_not_run(request: YesRequest) -> errors.ConfirmationError:
    is_declined = request.status is Status.DECLINED
    kind = errors.ConfirmationDeclinedError if is_declined else errors.ConfirmationError
    return kind(why_it_did_not_run(request))


def declined_too_often(tool: str, count: int, until: float) -> errors.ConfirmationDeclinedError:
    return errors.ConfirmationDeclinedError(
        f"Tool '{tool}' did not run, and no request was made. This call has been declined "
        f"{count} times, so it cannot be asked for again until {moment(until)}."
    )


def note_on_a_repeat(request: YesRequest) -> str:
    return f"{IS_A_REPEAT} {_was_made(request)}. It has not run again. {_ASKS_ANEW}"


def note_if_overtaken(request: YesRequest) -> str:
    return (
        f"Tool '{request.tool}' did not run now: {_was_made(request)}. Another write with this "
        f"tool has been asked for since, so its effect may no longer hold. {_ASKS_ANEW} "
        "Its result at that time was:"
    )


def _was_made(request: YesRequest) -> str:
    agreed_to = "confirmed" if request.is_own else "approved"
    return f"an equal call was {agreed_to}, and its write began at {moment(request.ended_at)}"
