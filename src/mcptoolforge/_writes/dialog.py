"""Asking the caller to confirm, in their host's own dialog."""

import hmac
from typing import Any

from mcptoolforge import errors
from mcptoolforge._calls.call import QuestionAsked
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.values import clipped
from mcptoolforge._questions.forms import (
    CONFIRMATION_FORM,
    ELICIT,
    LONGEST_NOTE,
    SHOW_WHOLE,
    is_accepted,
)
from mcptoolforge._questions.journal import UNREAD, digest
from mcptoolforge._secrets.masking import masked_note
from mcptoolforge._writes import refusals
from mcptoolforge._writes.answers import MOST_CHANGES, No, Undecided, Yes
from mcptoolforge._writes.offers import GrantOffer
from mcptoolforge._writes.rule_check import Decided
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.wording.bounded import SHOW_WHOLE_FIELD, excerpt_of, link_to_whole
from mcptoolforge._writes.wording.question import shown_of

_REMEMBERED_TEXT = 2000
# What a yes is bound to, beside the arguments that were sent and the question.
_BINDS: JSON = {"binds": ["defaults", "destination"]}


class Dialog:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._call = subject.call
        self._journal = subject.call.open_journal()
        self._key = subject.policy.gate_id
        # Reserve the key, so that no other question uses it.
        self._journal.uses.setdefault(self._key, 1)

    def no(self) -> No | None:
        """The refusal that this round brings, if it brings one."""
        asked = self._journal.confirmation
        if asked is None:
            return None
        for response in self._journal.answers.get(asked["key"], [])[1:]:
            if not is_accepted(response):
                tool, details = self._subject.policy.tool, _details(asked, response)
                return refusals.by_host(tool, response, asked["text"], details)
        return None

    async def yes(self, question: str, decided: Decided | None) -> Yes | None:
        """The yes that this round brings, if it was given to exactly this question."""
        asked = self._journal.confirmation
        if asked is None:
            return None
        secret = await self._call.run.store.ledger.secret()
        for response in self._journal.answer(self._key, self._digest(question, secret, asked)):
            if _wants_whole(response):
                asked["is_whole"] = True
            elif is_accepted(response):
                is_ticked = _is_ticked(asked, response, decided)
                if user := self._user_who_did_not_read(asked, secret):
                    unread = {"unread": {"user": user, "flag": "--yes"}}
                    return Yes("accepted unread", secret, _details(asked, response) | unread)
                return Yes("accepted", secret, _details(asked, response), is_ticked)
        return None

    def _user_who_did_not_read(self, asked: JSON, secret: str) -> str | None:
        """The user who ran `call --yes`, if any. A client cannot forge this without our secret."""
        match asked.get("unread"):
            case {"user": str(user), "proof": str(proof)} if proof.isascii():
                return user if hmac.compare_digest(proof, _proof(user, secret)) else None
        return None

    def _digest(self, question: str, secret: str, asked: JSON) -> str:
        """The digest that a yes is bound to. A question from an earlier release has no `binds`."""
        subject = self._subject
        parts = {"defaults": subject.prepared.whole(), "destination": subject.target.destination}
        bound = [parts[name] for name in asked.get("binds", ())]
        return digest(["yes", subject.policy.tool, subject.prepared.sent, *bound, question], secret)

    async def ask(self, question: str, decided: Decided | None, warning: str | None) -> Undecided:
        journal, text = self._journal, clipped(question, _REMEMBERED_TEXT)
        asked = self._digest(question, await self._call.run.store.ledger.secret(), _BINDS)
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
        journal.confirmation |= _BINDS | present(
            at=self._call.run.clock.now(),
            warning=warning,
            by_rule=decided and decided.rule and decided.rule.label,
            offer=offer and offer.binding,
        )
        journal.confirmation |= present(is_whole=before.get("is_whole"))
        shown, more_fields = shown_of(question), {}
        if not before.get("is_whole") and (excerpt := excerpt_of(shown)):
            shown, more_fields = (
                excerpt.with_note(link_to_whole(shown, self._call.run)),
                SHOW_WHOLE_FIELD,
            )
        message = f"{warning}\n\n{shown}" if warning else shown
        form = _form(offer)
        form = form | {"properties": form["properties"] | more_fields}
        params = {"message": message, "requestedSchema": form}
        journal.ask(self._key, asked, {"method": ELICIT, "params": params})
        return Undecided(QuestionAsked(), "input required")


def unread_yes(user: str, secret: str) -> JSON:
    """The answer that `call --yes` gives to a confirmation."""
    proof = _proof(user, secret)
    return {"action": "accept", "content": {}, UNREAD: {"user": user, "proof": proof}}


def _proof(user: str, secret: str) -> str:
    return digest(["unread", user], secret)


def _form(offer: GrantOffer | None) -> JSON:
    if offer is None:
        return CONFIRMATION_FORM
    checkbox = {"type": "boolean", "title": offer.text, "default": False}
    return CONFIRMATION_FORM | {"properties": CONFIRMATION_FORM["properties"] | {"grant": checkbox}}


def _wants_whole(response: Any) -> bool:
    content = response.get("content") if is_accepted(response) else None
    return isinstance(content, dict) and content.get(SHOW_WHOLE) not in (None, False, "false", "")


def _is_ticked(asked: JSON, response: JSON, decided: Decided | None) -> bool:
    """A ticked checkbox counts only for the grant that was shown beside it."""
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
            details["note"] = masked_note(clipped(note.strip(), LONGEST_NOTE))
    return details
