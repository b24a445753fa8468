"""Gives the confirmation card its ticket, and takes the answer that the card sends."""

import contextlib
from typing import Literal

from mcptoolforge._approvals.actions import Actions
from mcptoolforge._approvals.card import tickets
from mcptoolforge._approvals.card.tickets import Ticket
from mcptoolforge._approvals.forms import AnswerForm, DecisionForm, InboxRefusedError, parsed
from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.shared import SharedByRun
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._calls.call import Call, Handler
from mcptoolforge._protocol.content import text_block
from mcptoolforge._protocol.jsonrpc import JSON, object_param, present
from mcptoolforge._protocol.outcomes import Outcome, error_outcome
from mcptoolforge._writes.circumstances import telling_meta
from mcptoolforge.errors import StoreError

CARD_META = "mcptoolforge/card"
# Hosts cut off a much larger result, and the card sends its ticket back each time it polls.
_LONGEST_TICKET = 200_000
_OR_IN_THE_CARD = (
    "If the chat shows a confirmation card, the person can answer there instead. "
    "The card then makes the call itself."
)


class _Sent(AnswerForm):
    ticket: str
    action: Literal["look", "approve", "decline"]


async def with_ticket(call: Call, request: YesRequest, outcome: Outcome) -> Outcome:
    """Add the card's ticket to the result. It goes in `_meta`, which the model is not shown."""
    params = present(name=call.params.get("name"), arguments=call.params.get("arguments"))
    params |= present(_meta=telling_meta(call) or None)
    try:
        ticket = await tickets.signed(Ticket(request.id, params), call)
        shown = await Actions(call.run.store).request(_viewer(call, request.id), request.id)
    except (StoreError, InboxRefusedError):
        return outcome  # The result's text still gives the other way to answer.
    if len(ticket) > _LONGEST_TICKET:
        return outcome
    content = [*outcome.fields["content"], text_block(_OR_IN_THE_CARD)]
    outcome = Outcome(outcome.fields | {"content": content})
    return _with_card(outcome, {"request": shown, "ticket": ticket})


async def answer(shared: SharedByRun, call: Call, perform: Handler) -> Outcome:
    """Handle a call of the card's tool. After a yes, it runs the call that the model made."""
    try:
        sent = parsed(_Sent, object_param(call.params, "arguments"))
        ticket = await tickets.opened(sent.ticket, call)
        if ticket is None:
            return error_outcome("This card's ticket is not valid. Only its own card has one.")
        actions, viewer = Actions(call.run.store), _viewer(call, ticket.request)
        shown = await _decide(actions, viewer, ticket.request, sent)
    except (StoreError, InboxRefusedError) as error:
        return error_outcome(str(error))
    if sent.action != "approve" or shown["status"] != "approved":
        has_failed = sent.action == "approve" and shown["outcome"] != "ok"
        fields = {"content": [text_block(_described(shown))], "isError": has_failed}
        return _with_card(Outcome(fields), {"request": shown})
    _become_the_models_call(call, ticket)
    shared.made_by_cards.add(call)
    call.open_journal().share(shown["id"], shown["expires_at"])
    call.open_journal().end_round()  # The model's call was the first round, for a rate limit too.
    outcome = await perform(call)
    if waiting := shared.to_confirm.pop(call, None):  # The question has changed since the yes.
        return await with_ticket(call, waiting.request, outcome)
    if outcome.kind != "complete":
        return outcome
    with contextlib.suppress(StoreError, InboxRefusedError):  # The result must not be lost.
        shown = await actions.request(viewer, ticket.request)
    return _with_card(outcome, {"request": shown})


def _become_the_models_call(call: Call, ticket: Ticket) -> None:
    """The call is changed in place, so that scopes, limits and middleware see an ordinary call."""
    of_the_card = telling_meta(call)
    meta = {key: value for key, value in call.meta.items() if key not in of_the_card}
    others = {key: value for key, value in call.params.items() if key != "arguments"}
    call.params = others | ticket.params | {"_meta": meta | ticket.params.get("_meta", {})}


async def _decide(actions: Actions, viewer: Viewer, request_id: str, sent: _Sent) -> JSON:
    """The first answer counts, wherever it was given, and the card then shows that answer."""
    if sent.action == "look":
        return await actions.request(viewer, request_id)
    decision = DecisionForm(
        decision=sent.action, version=sent.version, note=sent.note, grant=sent.grant
    )
    try:
        return await actions.decide(viewer, request_id, decision)
    except InboxRefusedError as refusal:
        if "request" not in refusal.body:
            raise
        return dict(refusal.body["request"])


def _viewer(call: Call, request_id: str) -> Viewer:
    caller = call.caller
    return Viewer(ViewerRole.PERSON, "card", caller.name, caller.identity, only=[request_id])


def _described(shown: JSON) -> str:
    standing = shown["standing"]
    has_run = "was confirmed" if shown["status"] == "ran" else "has not run"
    notes = [f"Their note: {each['note']}" for each in shown["answers"] if each["note"]]
    sentences = [f"Tool '{shown['tool']}' {has_run}. Its state: {standing['label']}."]
    return " ".join(filter(None, [*sentences, standing["detail"], shown["result"], *notes]))


def _with_card(outcome: Outcome, card: JSON) -> Outcome:
    meta = outcome.fields.get("_meta", {}) | {CARD_META: card}
    return Outcome(outcome.fields | {"_meta": meta}, outcome.structured)
