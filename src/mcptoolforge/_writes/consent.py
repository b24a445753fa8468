"""Where a caller's yes comes from: the host's dialog, a stored request, or a setting."""

import enum
import secrets
from typing import Any, NamedTuple

from mcptoolforge import errors
from mcptoolforge._calls.call import Call, QuestionAsked, Waiting
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.values import clipped
from mcptoolforge._questions.forms import CONFIRMATION_FORM, ELICIT
from mcptoolforge._questions.journal import digest
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.requests import LONGEST_NOTE, About, Request, Status, for_the_trail
from mcptoolforge._writes import approvals, refusals, wording
from mcptoolforge._writes.refusals import No
from mcptoolforge._writes.rule_check import Decided, Offer
from mcptoolforge._writes.subject import Subject

MOST_CHANGES = 3
_REMEMBERED_TEXT = 2000


class Way(enum.Enum):
    HOST = "host"
    # These are the values of `without_elicitation`.
    APPROVE = "approve"
    ALLOW = "allow"
    REFUSE = "refuse"


class Yes(NamedTuple):
    decision: str
    # The store's secret when the yes was checked.
    secret: str
    details: JSON
    # Whether the person has ticked the grant that was offered.
    is_ticked: bool = False
    # If it is the yes of a stored request: the version that has it.
    version: int | None = None
    kept_for: float = 0.0


class Undecided(NamedTuple):
    # What ends the pass, and what the trail calls that.
    signal: BaseException
    outcome: str


class Consent:
    def __init__(self, subject: Subject, as_called: JSON) -> None:
        """`as_called` are the arguments before middleware, less those that are ignored."""
        self._subject = subject
        self._as_called = as_called
        self._call = call = subject.call
        self._journal = call.open_journal()
        self._store = call.run.store
        self._key = subject.policy.gate_id
        self._journal.uses.setdefault(self._key, 1)  # No other question gets this key.
        self._way = way_for(call)
        self.approval: Request | None = None

    async def find_approval(self) -> None:
        """If an equal call waits in the store, or was answered there, continue that call."""
        if self._way is Way.APPROVE:
            self._adopt(await self._store.approvals.find(await self._bindings()))

    def _adopt(self, approval: Request | None) -> None:
        """Take over the stored request's id, unless this call already has a confirmation.

        A new id would make that confirmation usable a second time.
        """
        journal = self._journal
        if approval and not (journal.confirmation or journal.approval_code or self._call.task):
            journal.id, journal.expires = approval.id, approval.expires
            journal.approval_code = approval.code
        self.approval = approval if approval and approval.id == journal.id else None

    async def _bindings(self) -> list[str]:
        """What a request is stored under, and then what format 1 would have stored it under."""
        call, secret = self._call, await self._store.ledger.secret()
        bound = [call.run.name, self._subject.policy.tool, call.caller.identity]
        bound_to_arguments = [*bound, self._subject.prepared.sent]
        return [
            digest([*bound_to_arguments, self._as_called, call.run.launch_digest], secret),
            digest([*bound_to_arguments, call.params.get("arguments") or {}], secret),
        ]

    def no(self) -> No | None:
        """The refusal that this round brings, or that the stored request has."""
        tool = self._subject.policy.tool
        if self.approval and self.approval.status == Status.DECLINED:
            return refusals.of_request(self.approval)
        asked = self._journal.confirmation
        if asked:
            for response in self._journal.answers.get(asked["key"], [])[1:]:
                if not _is_yes(response):
                    return refusals.by_host(
                        tool, response, asked["text"], _details(asked, response)
                    )
        return None

    async def was_asked(self) -> bool:
        """Whether an earlier round has put this call to a person, before its body."""
        asked = self._journal.confirmation
        if self._subject.policy.is_gated:
            return bool(asked or self.approval)
        # The request may be for a rule's question, or for one from `ctx.confirm`.
        if self.approval:
            return self.approval.question == await self._subject.prepared.question()
        return bool(asked and asked.get("by_rule"))

    async def obtain(self, question: str, decided: Decided | None) -> Yes | Undecided:
        """Return a yes only if this exact question has one."""
        journal, secret = self._journal, await self._store.ledger.secret()
        if journal.confirmation:
            for response in journal.answer(self._key, self._digest(question, secret)):
                if _is_yes(response):
                    details = _details(journal.confirmation, response)
                    is_ticked = _is_ticked(journal.confirmation, response, decided)
                    return Yes("accepted", secret, details, is_ticked)
        if self._way is Way.HOST:
            return await self._ask_host(question, decided)
        if self._way is Way.APPROVE:
            return await self._ask_through_store(question, secret)
        if self._way is Way.ALLOW:
            warning = await self._subject.warning()
            return Yes("allowed by host", secret, present(warning=warning))
        await self._store.trail.append(self._subject.event(EventKind.ASKED, "client cannot ask"))
        return Undecided(refusals.cannot_ask(self._subject), "client cannot ask")

    def _digest(self, question: str, secret: str) -> str:
        subject = self._subject
        return digest(["yes", subject.policy.tool, subject.prepared.sent, question], secret)

    async def _ask_host(self, question: str, decided: Decided | None) -> Undecided:
        journal, text = self._journal, clipped(question, _REMEMBERED_TEXT)
        warning = await self._subject.warning()
        # Read the secret only now, since the look-up above may have found a new store.
        asked = self._digest(question, await self._store.ledger.secret())
        before = journal.confirmation or {"digest": asked, "changes": 0}
        changes = before["changes"] + (before["digest"] != asked)
        if changes >= MOST_CHANGES:
            raise errors.ConfirmationError(
                f"Tool '{self._subject.policy.tool}' did not run: its question, or the arguments "
                f"that middleware gives it, changed {changes} times while it was being confirmed.\n"
                f"It was: {before['text']}\nIt is now: {text}"
            )
        offer = decided.offer if decided else None
        journal.confirmation = {"key": self._key, "digest": asked, "text": text, "changes": changes}
        journal.confirmation |= present(
            at=self._call.run.clock.now(),
            warning=warning,
            by_rule=decided and decided.rule and decided.rule.label,
            offer=offer and offer.binding,
        )
        message = f"{warning}\n\n{question}" if warning else question
        params = {"message": message, "requestedSchema": _form(offer, self._subject.policy.tool)}
        journal.ask(self._key, asked, {"method": ELICIT, "params": params})
        if self._subject.policy.unanswered is not None and not journal.round:
            self._subject.policy.unanswered.append(journal.id)
        return Undecided(QuestionAsked(), "input required")

    async def _ask_through_store(self, question: str, secret: str) -> Yes | Undecided:
        """A card, a page, the inbox and a terminal all answer this one request."""
        call, subject, request = self._call, self._subject, self.approval
        if request and request.status == Status.APPROVED and request.question == question:
            note = next((each.note for each in request.answers), None)
            approvers = for_the_trail(request.answers) or None
            details = present(warning=request.warning, note=note, approvers=approvers)
            return Yes("approved", secret, details, version=request.version)
        asked = subject.event(EventKind.ASKED, "awaiting approval")
        wanted = await self._new_request(question)
        request = await self._store.approvals.request(await self._bindings(), wanted, asked)
        self._adopt(request)
        location = self._store.database.location
        # An anonymous caller is nobody who could sign in.
        inbox = call.run.inbox if call.caller.principal else None
        if inbox and inbox.is_rehearsal:
            inbox = None
        if request is None:
            refusal = approvals.too_many(wanted.tool, location, inbox.url if inbox else None)
            return Undecided(refusal, "not run")
        link = inbox.link(request.id) if inbox else None
        responses: list[Any] = []
        if link and self._can_open(link):
            asked_about = digest([link, request.version])
            responses = self._journal.answer(self._key, asked_about)
            if not responses:
                return self._ask_to_open(link, asked_about)
        call.waiting = Waiting(request, any(map(_is_yes, responses)))
        return Undecided(approvals.required(request, location, link), "awaiting approval")

    async def _new_request(self, question: str) -> Request:
        call, subject, inbox = self._call, self._subject, self._call.run.inbox
        about = About(arguments=subject.arguments, preview=wording.preview_of(question))
        if call.caller.principal:
            about = about._replace(name=call.caller.name)
        return Request(
            id=self._journal.id,
            code=secrets.token_hex(4),
            server=call.run.name,
            caller=call.caller.identity,
            tool=subject.policy.tool,
            question=str(question),
            status=Status.WAITING,
            expires=self._journal.expires,
            warning=await subject.warning(),
            person=inbox.person_of(call.caller) if inbox else None,
            about=about,
        )

    def _can_open(self, link: str) -> bool:
        call = self._call
        is_whole = link.startswith(("http://", "https://"))
        return is_whole and (call.task or call.run).ask_host and call.abilities.can_open_urls

    def _ask_to_open(self, link: str, asked_about: str) -> Undecided:
        message = f"Open this page to confirm or decline '{self._subject.policy.tool}'."
        params = {"mode": "url", "message": message, "url": link}
        self._journal.ask(self._key, asked_about, {"method": ELICIT, "params": params})
        return Undecided(QuestionAsked(), "input required")


def way_for(call: Call) -> Way:
    policy = call.task or call.run
    if policy.ask_host and call.abilities.can_show_forms:
        return Way.HOST
    if policy.without_elicitation == "page":
        return Way.APPROVE
    return Way(policy.without_elicitation)


def _is_yes(response: Any) -> bool:
    return isinstance(response, dict) and response.get("action") == "accept"


def _form(offer: Offer | None, tool: str) -> JSON:
    if offer is None:
        return CONFIRMATION_FORM
    tick = {"type": "boolean", "title": offer.text(tool), "default": False}
    return CONFIRMATION_FORM | {"properties": CONFIRMATION_FORM["properties"] | {"grant": tick}}


def _is_ticked(asked: JSON, response: JSON, decided: Decided | None) -> bool:
    """A tick counts only for the grant that was shown beside it."""
    content = response.get("content")
    is_offered = decided and decided.offer and decided.offer.binding == asked.get("offer")
    return bool(is_offered and isinstance(content, dict) and content.get("grant") is True)


def _details(asked: JSON, response: Any) -> JSON:
    """What the trail keeps of a dialog, beside the question and the decision."""
    details = present(
        asked_at=asked.get("at"), warning=asked.get("warning"), rule=asked.get("by_rule")
    )
    match response:
        case {"content": {"note": str(note)}} if note.strip():
            details["note"] = clipped(note.strip(), LONGEST_NOTE)
    return details
