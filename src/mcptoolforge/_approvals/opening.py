"""One pass of a call, as the gate sees it: it uses the yes of its request, or opens a request."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial

from mcptoolforge import errors
from mcptoolforge._approvals import approved_runs, messages, sealing, waiting
from mcptoolforge._approvals.changes import NewTask
from mcptoolforge._approvals.drafting import RequestDrafter, needs_of
from mcptoolforge._approvals.finding import EqualRequests
from mcptoolforge._approvals.request import YesRequest, for_the_trail, who_was_asked
from mcptoolforge._approvals.shared import SharedByRun
from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._protocol.jsonrpc import present
from mcptoolforge._rules.naming import NamedApproval
from mcptoolforge._writes.answers import MOST_CHANGES, Spent, Undecided, Yes
from mcptoolforge._writes.offers import GrantOffer
from mcptoolforge._writes.subject import Subject

MOST_TO_CONFIRM = 100
# How long the result of a request waits for a caller who has not yet come back for it.
_UNTOLD_FOR = 30 * 86_400.0
_LONGEST_REASON = 1000


class CallsRequest:
    def __init__(self, subject: Subject, shared: SharedByRun) -> None:
        self._subject = subject
        self._call = subject.call
        self._shared = shared
        self._equal = EqualRequests(subject, shared)
        self.equal_writes = self._equal.equal_writes
        self.person = shared.inbox.person_of(self._call.caller) if shared.inbox else None

    @property
    def is_approved_run(self) -> bool:
        return self._equal.approved_run is not None

    @property
    def open_question(self) -> str | None:
        request = self._equal.request
        return request.question if request and request.is_own and request.status in OPEN else None

    @property
    def name_for_rules(self) -> str | None:
        inbox = self._shared.inbox
        return inbox.name_for_rules(self.person) if inbox else None

    async def recall(self, is_needed: bool) -> Spent | Undecided | None:
        return await self._equal.recall(is_needed)

    async def obtain(
        self,
        question: str,
        approvals: Sequence[NamedApproval],
        warning: str | None,
        offer: GrantOffer | None,
        once_keys: Mapping[str, str],
    ) -> Yes | Undecided:
        request, needs = self._equal.request, needs_of(self._subject.policy.tool, approvals)
        if needs:
            self._shared.require_approvers(self._subject.policy.tool, approvals[0].rule.label)
        elif request:
            # If no rule needs approvers any more, the request's own approvers still count.
            needs = list(request.about.needs)
        drafter = RequestDrafter(self._subject, self._shared, self._equal, self.person)
        is_unchanged = request is not None and drafter.is_shown_by(request, question, needs)
        if request and warning and self._has_an_unseen_twin(request):
            is_unchanged = False
        if request and is_unchanged and request.status is Status.APPROVED:
            yes = await self._yes_of(request)
            return yes._replace(is_ticked=_has_taken(offer, request))
        if request and is_unchanged:
            return waiting.for_caller(self._shared, self._subject, request)
        if request and self._equal.approved_run and request.version > MOST_CHANGES:
            raise errors.ConfirmationError(
                f"Tool '{request.tool}' did not run: its question changed each of the "
                f"{request.version} times that it was approved."
            )
        wanted = drafter.new_request(question, needs, approvals, warning)
        wanted = wanted.with_about(once_keys=once_keys)
        if offer and wanted.is_own:
            wanted = wanted.with_about(offer=offer.text, offer_binding=offer.binding)
        return await self._open(wanted)

    def _has_an_unseen_twin(self, request: YesRequest) -> bool:
        """Whether an equal write has run since the request was made, with no warning of that."""
        if "an equal write" in (request.warning or "") or request.status not in OPEN:
            return False
        return any(
            e.status is Status.USED and e.ended_at > request.asked for e in self._equal.others
        )

    async def _yes_of(self, request: YesRequest) -> Yes:
        details = present(
            approvers=for_the_trail(request.answers) or None,
            asked_of=who_was_asked(request) or None,
            rule=request.rules,
            note=request.answers[0].note if request.is_own and request.answers else None,
            warning=request.warning,
        )
        secret = await self._call.run.store.ledger.secret()
        spend = partial(self._shared.requests.spend, seen=request)
        return Yes("approved", secret, details, spend_request=spend, kept_for=_UNTOLD_FOR)

    async def _open(self, wanted: YesRequest) -> Undecided:
        inbox, task, most = self._shared.inbox, None, MOST_TO_CONFIRM
        if inbox and not wanted.is_own:
            task, most = await self._new_task(wanted), inbox.most_waiting
        stored = sealing.for_the_store(wanted, self._subject.masker, self._call.run.store)
        request = await self._shared.requests.open(stored, task, most)
        if request is None:
            url = inbox.url if inbox and inbox.can_sign_in(self._call.caller) else None
            return Undecided(messages.too_many(wanted, most, self._call.run, url), "not run")
        if inbox:
            inbox.changed()
        if request.status not in (*OPEN, Status.USED):
            return await self._equal.tell_ending(request)
        if not request.is_own:
            return waiting.for_others(self._shared, self._call, request)
        request = sealing.opened_or_with_warning(request, self._call.run.store)
        self._equal.take_up(request)
        return waiting.for_caller(self._shared, self._subject, request)

    async def _new_task(self, wanted: YesRequest) -> NewTask:
        # From here on, the defaults that a factory made are stored with the call, for as long as
        # the call is.
        journal = self._call.open_journal()
        journal.made_defaults = journal.made_defaults or {}
        await self._subject.prepared.keep_defaults()
        return approved_runs.new_task(self._shared, self._call, wanted)

    # After the pass.

    async def note_failure(self, error: BaseException) -> None:
        request = self._equal.request
        if self._equal.approved_run:
            self._equal.approved_run.failure = error
        elif request and request.is_own and request.status is Status.APPROVED:
            await self._keep_reason(request, error)

    async def _keep_reason(self, request: YesRequest, error: BaseException) -> None:
        """Store why a confirmed write did not run, so that the person's page can show it."""
        if not isinstance(error, Exception):  # The pass has only stopped to ask a question.
            return
        reason = "An error kept it from running."
        if isinstance(error, errors.ToolValidationError | errors.RuleRefusedError):
            reason = self._subject.masker.excerpt(str(error), _LONGEST_REASON)
        with contextlib.suppress(errors.StoreError):  # The caller still gets the error.
            await self._shared.requests.postpone(request, reason)

    async def note_told(self) -> None:
        # The result of a task or a card does not go straight to the model, so it is kept in case
        # the model calls again.
        if self._equal.request and not (
            self._call.task or self._call in self._shared.made_by_cards
        ):
            with contextlib.suppress(errors.StoreError):  # An equal call is then told once more.
                await self._shared.requests.note_told(self._equal.request.id)


def _has_taken(offer: GrantOffer | None, request: YesRequest) -> bool:
    """A ticked checkbox counts only for the grant that was shown beside it."""
    is_as_shown = offer is not None and offer.binding == request.about.offer_binding
    return is_as_shown and any(each.takes_offer for each in request.answers)
