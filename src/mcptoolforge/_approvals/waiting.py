"""How a call ends while its request waits: for other people, or for its caller's own yes."""

from functools import partial

from mcptoolforge._approvals import approved_runs, messages
from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.shared import Confirmation, SharedByRun
from mcptoolforge._calls.call import Call, QuestionAsked
from mcptoolforge._questions.forms import ELICIT, is_accepted
from mcptoolforge._questions.journal import digest
from mcptoolforge._writes.answers import Undecided
from mcptoolforge._writes.subject import Subject

_AWAITING = "awaiting approval"


def for_others(shared: SharedByRun, call: Call, request: YesRequest) -> Undecided:
    reply = partial(approved_runs.reply_while_waiting, shared, request)
    return Undecided(call.hand_over(reply), _AWAITING)


def for_caller(shared: SharedByRun, subject: Subject, request: YesRequest) -> Undecided:
    """A card, a page, the inbox and a terminal all answer this one request."""
    call, inbox, key = subject.call, shared.inbox, subject.policy.gate_id
    link = inbox.link(request.id) if inbox and inbox.can_sign_in(call.caller) else None
    has_opened_link = False
    if link and _can_open(call, link):
        journal, asked_about = call.open_journal(), digest([link, request.version])
        responses = journal.answer(key, asked_about)
        if not responses:
            message = f"Open this page to confirm or decline '{request.tool}'."
            params = {"mode": "url", "message": message, "url": link}
            journal.ask(key, asked_about, {"method": ELICIT, "params": params})
            return Undecided(QuestionAsked(), "input required")
        has_opened_link = any(map(is_accepted, responses))
    shared.to_confirm[call] = Confirmation(request, has_opened_link)
    return Undecided(messages.must_be_confirmed(request, call.run, link), _AWAITING)


def _can_open(call: Call, link: str) -> bool:
    is_whole = link.startswith(("http://", "https://"))
    return is_whole and (call.task or call.run).ask_host and call.abilities.can_open_urls
