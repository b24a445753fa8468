"""Requests, unknown writes and grants, as the pages, the card and the API show them."""

import contextlib
import json
import re

from mcptoolforge._approvals import standing
from mcptoolforge._approvals.request import Need, YesRequest, agreed, name_of_caller
from mcptoolforge._approvals.requests import Found
from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.grants import StoredGrant
from mcptoolforge._store.stops import EVERY_SERVER, Stop
from mcptoolforge._store.trail import Record
from mcptoolforge._writes.wording.question import fence_of, lines_of, summary_of, without_markdown

# A cell in the text of a `Preview`'s table. It is in quotes if it has a bar of its own.
_CELL = re.compile(r'\| (?:("(?:[^"\\]|\\.)*") +|([^|]*))(?=\|)')


def of_request(request: YesRequest, found: Found, viewer: Viewer) -> JSON:
    about, status = request.about, request.status_at(found.now)
    record, is_mine = found.records.get(request.id), viewer.has_asked(request)
    may_answer = viewer.why_not_decide(request) is None and not viewer.has_answered(request)
    counts = agreed(about.needs, request.answers)
    # A caller declines their own waiting request, so withdrawing it is not offered.
    is_declinable = request.is_own and status is Status.WAITING
    return {
        "id": request.id,
        "version": request.version,
        "kind": "own" if request.is_own else "approval",
        "status": status.shown,
        "standing": standing.of_request(request, found.now, record)._asdict(),
        "outcome": record.outcome if record else None,
        # Only the caller sees the result. Approvers need only what was asked.
        "result": record.details.get("result") if record and is_mine else None,
        "reason": about.reason,
        "server": request.server,
        "tool": request.tool,
        "caller": request.caller_name,
        "is_mine": is_mine,
        "question": request.question,
        "summary": summary_of(request.question),
        "warning": request.warning,
        "offer": about.offer,
        "preview": about.preview,
        "arguments": json.loads(about.arguments),
        "arguments_text": _indented(about.arguments),
        "rules": [_of_need(request, need, count) for need, count in counts.items()],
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
        "ended_at": _ended_at(request, status),
        "can_decide": status is Status.WAITING and may_answer,
        "can_withdraw": status in OPEN and is_mine and not is_declinable,
    }


def _of_need(request: YesRequest, need: Need, count: int) -> JSON:
    escalation = None
    if need.is_escalated or request.coming_escalation(need):
        escalation = {
            "to": need.escalate_to.in_words,
            "at": request.escalation_time(need),
            "has_happened": need.is_escalated,
        }
    return {
        "by": need.open_to.in_words,
        "people": list(need.open_to.people),
        "scopes": list(need.open_to.scopes),
        "count": need.people,
        "agreed": count,
        "rule": need.rule,
        "when": need.when,
        "escalation": escalation,
    }


def _ended_at(request: YesRequest, status: Status) -> float | None:
    if status in OPEN:
        return None
    return request.expires if status is Status.EXPIRED else request.ended_at


def of_unknown(write: Record, request: YesRequest | None, viewer: Viewer) -> JSON:
    """A write has no request if its caller confirmed it in a dialog, or was not asked."""
    return {
        "id": write.place.record,
        "tool": write.tool,
        "caller": name_of_caller(write.caller, write.details.get("person")),
        "standing": standing.of_write(write)._asdict(),
        "error": write.details.get("result"),
        "question": write.question,
        "summary": summary_of(write.question or ""),
        "preview": request.about.preview if request else _preview_in(write.question or ""),
        "arguments_text": _indented(write.arguments),
        "at": write.place.at,
        "can_settle": viewer.may_settle(write),
    }


def outline_of_stop(stop: Stop) -> JSON:
    is_for_all = stop.server == EVERY_SERVER
    extent = f"{stop.extent} on every protected server" if is_for_all else stop.extent
    return {"id": stop.id, "extent": extent, "server": stop.server or None}


def of_stop(stop: Stop, will_run: list[YesRequest], viewer: Viewer) -> JSON:
    return outline_of_stop(stop) | {
        "caller": stop.caller,
        "tool": stop.tool,
        "by": stop.pressed_by,
        "at": stop.at,
        "note": stop.note,
        "will_run": [
            {
                "id": each.id,
                "tool": each.tool,
                "caller": each.caller_name,
                "summary": summary_of(each.question),
            }
            for each in will_run
        ],
        "can_resume": viewer.may_resume(stop),
    }


def of_grant(grant: StoredGrant) -> JSON:
    return {
        "id": grant.id,
        "tool": grant.tool,
        "caller": name_of_caller(grant.caller, grant.person),
        "covers": grant.covers,
        "calls_left": grant.counted_calls,
        "expires_at": grant.expires,
    }


def _preview_in(question: str) -> JSON | None:
    """Rebuild a preview from the question's text, since the trail keeps only that text."""
    prose: list[str] = []
    blocks: list[JSON] = []
    for line, opening in lines_of(question):
        if opening is None:
            prose.append(without_markdown(line))
        elif line == opening:
            # A block of the default question has its label on the line before it.
            label = prose.pop().removesuffix(":") if prose else ""
            blocks.append({"label": label, "language": opening.lstrip("`"), "lines": []})
        elif line != fence_of(opening):
            blocks[-1]["lines"].append(line)
    if not blocks:
        return None
    preview: JSON = {"question": "\n".join(prose).strip(), "blocks": []}
    for block in blocks:
        lines = block.pop("lines")
        is_table = len(lines) > 1 and re.fullmatch(r"\|( -* \|)+", lines[1])
        if is_table and not block["label"] and "columns" not in preview:
            with contextlib.suppress(ValueError):  # The block only looks like a table.
                preview["columns"], _, *preview["rows"] = map(_cells_in, lines)
                continue
        preview["blocks"].append(block | {"text": "\n".join(lines)})
    return preview


def _cells_in(row: str) -> list[str]:
    return [json.loads(quoted) if quoted else bare.strip() for quoted, bare in _CELL.findall(row)]


def _indented(arguments: str) -> str:
    """Pages show this text, since JavaScript would round a large number."""
    return json.dumps(json.loads(arguments), indent=2, ensure_ascii=False)
