"""Requests, unknown writes and grants, as the pages, the card and the API show them."""

import json

from mcptoolforge._approvals.request import YesRequest, agreed, merged
from mcptoolforge._approvals.requests import Found
from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.grants import StoredGrant
from mcptoolforge._store.trail import Record
from mcptoolforge._writes.wording.question import summary_of


def of_request(request: YesRequest, found: Found, viewer: Viewer) -> JSON:
    about, status = request.about, request.status_at(found.now)
    record, is_mine = found.records.get(request.id), viewer.has_asked(request)
    may_answer = viewer.why_not_decide(request) is None and not viewer.has_answered(request)
    counts = agreed(about.needs, request.answers)
    # A confirmation that waits is declined instead.
    is_declinable = request.is_own and status is Status.WAITING
    return {
        "id": request.id,
        "version": request.version,
        "kind": "own" if request.is_own else "approval",
        "status": status.shown,
        "outcome": record.outcome if record else None,
        # Approvers decide on what was asked. What the tool gave is for its caller.
        "result": record.details.get("result") if record and is_mine else None,
        "reason": about.reason,
        "server": request.server,
        "tool": request.tool,
        "caller": about.name or _name_of(request.caller, request.person),
        "is_mine": is_mine,
        "question": request.question,
        "summary": summary_of(request.question),
        "warning": request.warning,
        "offer": about.offer,
        "preview": about.preview,
        "arguments": json.loads(about.arguments),
        "arguments_text": _indented(about.arguments),
        "rules": [
            {
                "by": need.by,
                "count": need.people,
                "agreed": counts[need.by],
                "rule": need.rule,
                "when": need.when,
            }
            for need in merged(about.needs)
        ],
        "answers": [
            {
                "person": each.name,
                "decision": each.decision,
                "note": each.note,
                "at": each.at,
                "way": each.way,
            }
            for each in request.answers
        ],
        "asked_at": request.asked,
        "expires_at": request.expires,
        "can_decide": status is Status.WAITING and may_answer,
        "can_withdraw": status in OPEN and is_mine and not is_declinable,
    }


def of_unknown(write: Record, viewer: Viewer) -> JSON:
    return {
        "id": write.place.record,
        "tool": write.tool,
        "caller": _name_of(write.caller, write.details.get("person")),
        "question": write.question,
        "summary": summary_of(write.question or ""),
        "arguments_text": _indented(write.arguments),
        "at": write.place.at,
        "can_settle": viewer.may_settle(write),
    }


def of_grant(grant: StoredGrant) -> JSON:
    return {
        "id": grant.id,
        "tool": grant.tool,
        "caller": _name_of(grant.caller, grant.person),
        "calls_left": grant.calls_left,
        "expires_at": grant.expires,
    }


def _name_of(identity: str, person: str | None) -> str:
    is_named = identity.startswith("[")  # By an issuer and a subject.
    return person or (json.loads(identity)[1] if is_named else identity)


def _indented(arguments: str) -> str:
    """Pages show this text, since JavaScript would round a large number."""
    return json.dumps(json.loads(arguments), indent=2, ensure_ascii=False)
