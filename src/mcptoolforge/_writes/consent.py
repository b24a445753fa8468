"""Where a yes comes from: the host's dialog, a request that waits in the store, or a setting."""

import enum
from collections.abc import Sequence

from mcptoolforge._calls.call import Call
from mcptoolforge._protocol.jsonrpc import present
from mcptoolforge._store.claims import CallStanding, EqualWrite
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.stops import refuse_if_covered
from mcptoolforge._writes import refusals
from mcptoolforge._writes.answers import Spent, StoredRequests, Undecided, Yes
from mcptoolforge._writes.dialog import Dialog
from mcptoolforge._writes.equal_calls import warning_of
from mcptoolforge._writes.rule_check import Course, Decided
from mcptoolforge._writes.subject import Subject


class Way(enum.Enum):
    """How a caller is asked to confirm."""

    DIALOG = "dialog"
    # These are the values of `without_elicitation`.
    APPROVE = "approve"
    ALLOW = "allow"
    REFUSE = "refuse"


def _way_for(call: Call) -> Way:
    settings = call.task or call.run
    if settings.ask_host and call.abilities.can_show_forms:
        return Way.DIALOG
    if settings.without_elicitation == "page":
        return Way.APPROVE
    return Way(settings.without_elicitation)


class Consent:
    def __init__(self, subject: Subject, requests: StoredRequests) -> None:
        self._subject = subject
        self._store = subject.call.run.store
        self._way = _way_for(subject.call)
        self.dialog = Dialog(subject)
        self.requests = requests

    async def recall(self) -> Spent | Undecided | None:
        """Look for a stored request of an equal call, whose state may already answer this call."""
        if not self._subject.policy.may_be_asked:
            return None
        return await self.requests.recall(is_needed=self._way is Way.APPROVE)

    async def was_asked(self) -> bool:
        """Whether an earlier round asked a person about this call before its body began."""
        asked, stored = self._subject.call.open_journal().confirmation, self.requests.open_question
        if self._subject.policy.is_gated:
            return bool(asked or stored)
        # A stored request may be for a rule's question, or for one from `ctx.confirm`.
        if stored:
            return stored == await self._subject.prepared.question()
        return bool(asked and asked.get("by_rule"))

    async def obtain(
        self, question: str, decided: Decided | None, standing: CallStanding | None
    ) -> Yes | Undecided:
        """Return a yes only if this exact question has one. Otherwise ask for it.

        `standing` is None if the ledger has not been read yet.
        """
        needs_others = decided is not None and decided.course is Course.SEEK_APPROVAL
        if not needs_others and (yes := await self.dialog.yes(question, decided)):
            return yes
        if standing is None:
            fingerprint = await self._subject.fingerprint()
            standing = await self._store.ledger.standing_without_rules(fingerprint)
        # If a stop covers this call, refuse it now. The claim would refuse it anyway, so asking
        # would be pointless.
        if standing.stops:
            refuse_if_covered(standing.stops, self._subject.stoppable(self.requests.person))
        equal_writes = standing.equal
        warning = self._warning(decided, equal_writes)
        if needs_others or self._way is Way.APPROVE or self.requests.open_question:
            approvals = decided.approvals if decided else ()
            offer = decided.offer if decided else None
            once_keys = decided.once_keys if decided else {}
            answer = await self.requests.obtain(question, approvals, warning, offer, once_keys)
            if decided and decided.remedy and isinstance(answer, Undecided):
                refusals.add_reason(answer.signal, "\n".join([*decided.warnings, decided.remedy]))
            return answer
        if self._way is Way.DIALOG:
            return await self.dialog.ask(question, decided, warning)
        remedy = decided.remedy if decided else None
        if any(each.state in ("running", "paused", "unknown") for each in equal_writes):
            remedy = remedy or "It can be made again once that write has ended, or is settled."
        # A host's own confirmation shows none of our warnings. So it is not enough for a call with
        # a `remedy`, which needs a person who has read the warning.
        if self._way is Way.ALLOW and not remedy:
            secret = await self._store.ledger.secret()
            return Yes("allowed by host", secret, present(warning=warning))
        details = present(warning=warning)
        event = self._subject.event(EventKind.ASKED, "client cannot ask", details=details)
        await self._store.trail.append(event)
        if remedy and warning and (self._way is Way.ALLOW or (decided and decided.remedy)):
            refusal = refusals.needs_a_person(self._subject.policy.tool, warning, remedy)
        else:
            refusal = refusals.cannot_ask(self._subject, warning)
        return Undecided(refusal, "client cannot ask")

    def _warning(self, decided: Decided | None, equal_writes: Sequence[EqualWrite]) -> str | None:
        """The warnings that are shown before the question. The yes is not bound to them."""
        parts = [*(decided.warnings if decided else ())]
        what = "write" if self._subject.policy.is_write else "call"
        parts.append(warning_of([*equal_writes, *self.requests.equal_writes], what) or "")
        return "\n".join(filter(None, parts)) or None
