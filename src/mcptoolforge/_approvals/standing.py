"""How a request or a write stands, in words for a person. No I/O.

The inbox, the local page, the card and the console all show these words, and make none of their
own. A caller *confirms* their own write, and other people *approve* it.
"""

import enum
from typing import Literal, NamedTuple

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.states import Status
from mcptoolforge._store.trail import RECONCILE, Record

_RUNS_WHEN_CALLED = "If its call has ended, it runs when the same call is made again."
_MAY_RUN_LATER = "Nothing was changed. It can still run if the same call is made again."
_CUT_OFF = "It began, and nobody knows whether it took effect. It will not run again."


class Progress(enum.StrEnum):
    """How far a request has come. A page uses it to know whether it must look again."""

    WAITING = "waiting"
    # The write has its yes, and no outcome yet.
    UNDER_WAY = "under way"
    # The write has ended, and somebody may yet record whether it took effect.
    IN_DOUBT = "in doubt"
    FINAL = "final"


class StandingText(NamedTuple):
    label: str
    tone: Literal["ok", "warning", "error", "plain"]
    progress: Progress
    detail: str | None = None


def of_request(request: YesRequest, now: float, record: Record | None) -> StandingText:
    agreed, reason = "Confirmed" if request.is_own else "Approved", request.about.reason
    match request.status_at(now):
        case Status.WAITING:
            label = f"Waiting to be {agreed.lower()}"
            return StandingText(label, "warning", Progress.WAITING, reason)
        case Status.APPROVED:
            return _before_its_write(request)
        case Status.USED if record is None:
            detail = "The audit trail no longer has its outcome."
            return StandingText("Ran", "plain", Progress.FINAL, detail)
        case Status.USED:
            assert record
            return of_write(record)
        case Status.DECLINED:
            return StandingText("Declined", "error", Progress.FINAL)
        case Status.WITHDRAWN:
            return StandingText("Withdrawn", "plain", Progress.FINAL, reason)
        case Status.STOPPED:
            return StandingText(f"{agreed}, but stopped", "error", Progress.FINAL, reason)
        case Status.EXPIRED if request.status is Status.APPROVED:
            detail = _joined(f"It was {agreed.lower()}, but did not run in time.", reason)
            return StandingText("Expired", "plain", Progress.FINAL, detail)
        case Status.EXPIRED:
            detail = reason or f"It was not {agreed.lower()} in time."
            return StandingText("Expired", "plain", Progress.FINAL, detail)


def _before_its_write(request: YesRequest) -> StandingText:
    reason, progress = request.about.reason, Progress.UNDER_WAY
    if request.is_own and reason:
        detail = f"{reason}\n{_MAY_RUN_LATER}"
        return StandingText("Confirmed, but it could not run", "error", progress, detail)
    if request.is_own:
        return StandingText("Confirmed, not run yet", "ok", progress, _RUNS_WHEN_CALLED)
    if reason:
        return StandingText("Approved, being tried again", "warning", progress, reason)
    return StandingText("Approved, not run yet", "ok", progress, "It runs by itself.")


def of_write(record: Record) -> StandingText:
    if record.outcome == "input required" or (record.outcome == "running" and record.is_paused):
        detail = "It has begun, and has a question for its caller."
        return StandingText("Paused", "warning", Progress.UNDER_WAY, detail)
    if record.outcome in ("running", "started"):
        return StandingText("Running", "ok", Progress.UNDER_WAY)
    progress = Progress.IN_DOUBT if record.can_be_settled else Progress.FINAL
    settlement = _who_settled(record)
    if record.outcome == "ok":
        return StandingText("Done", "ok", progress, settlement)
    if record.details.get("effect") == "not done":
        detail = settlement or "The tool has reported that it changed nothing."
        return StandingText("Nothing changed", "plain", progress, detail)
    if record.outcome == "error":
        detail = _joined("It may have changed something.", settlement)
        return StandingText("Ran, and failed", "error", progress, detail)
    return StandingText("Outcome unknown", "error", progress, _joined(_CUT_OFF, settlement))


def _who_settled(record: Record) -> str | None:
    settled = record.details.get("settled")
    if not settled:
        return None
    who = "The tool's own check" if settled["by"] == RECONCILE else settled["by"]
    found = "took effect" if settled["happened"] else "did not happen"
    return _joined(
        f"{who} found that it {found}.",
        "The write then ended, and reported otherwise." if record.details.get("conflict") else None,
        f"Their note: {settled['note']}" if settled["note"] else None,
    )


def _joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))
