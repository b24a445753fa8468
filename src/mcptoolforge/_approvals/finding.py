"""A call finds the request of an equal call, and learns what has become of it.

A call's *fingerprint* is the same for calls with equal arguments. Its *binding* adds the headers
and where the write goes, and finds the one request that answers it.
"""

from typing import NamedTuple

from mcptoolforge._approvals import messages, upgraded, waiting
from mcptoolforge._approvals.approved_runs import ApprovedRun
from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.requests import Found
from mcptoolforge._approvals.shared import SharedByRun
from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._questions.journal import digest
from mcptoolforge._store.claims import EqualWrite
from mcptoolforge._writes.answers import Spent, Undecided
from mcptoolforge._writes.subject import Subject

_MOST_DECLINES = 3


class Digests(NamedTuple):
    salt: str
    fingerprint: str
    binding: str


class EqualRequests:
    # `recall` computes the digests before the validator runs, since a validator may change the
    # arguments.
    digests: Digests

    def __init__(self, subject: Subject, shared: SharedByRun) -> None:
        self._subject = subject
        self._call = call = subject.call
        self._journal = call.open_journal()
        self._shared = shared
        job = call.task.job if call.task else None
        self.approved_run = job if isinstance(job, ApprovedRun) else None
        # The request that answers this call, and the others with the same arguments.
        self.request: YesRequest | None = None
        self.others: list[YesRequest] = []
        self.equal_writes: list[EqualWrite] = []

    async def recall(self, is_needed: bool) -> Spent | Undecided | None:
        subject = self._subject
        if not (is_needed or self.approved_run or self._may_have_requests):
            return None
        salt, fingerprint = (
            (await self._call.run.store.ledger.keys()).salt,
            await subject.fingerprint(),
        )
        binding = digest([fingerprint, self._call.run.launch_digest, subject.surroundings], salt)
        self.digests = Digests(salt, fingerprint, binding)
        if self.approved_run:
            self.approved_run.secrets += subject.masker.secrets
            self.request = self.approved_run.request
            return None
        found = await self._find()
        has_waited = self._journal.is_shared
        self._sort(found)
        if self.request is None:
            return self._refusal_after_declines(found.now)
        if self.request.status is Status.USED and has_waited:
            return Spent(self.request.id, messages.note_on_a_repeat(self.request))
        if self.request.status is Status.USED:
            return await self._repeat_of(self.request, found.now)
        if self.request.status_at(found.now) not in OPEN:
            return await self.tell_ending(self.request)
        if self.request.is_own:
            return None
        return waiting.for_others(self._shared, self._call, self.request)

    async def _find(self) -> Found:
        requests, (_, fingerprint, binding) = self._shared.requests, self.digests
        write = self._call.caller.identity, self._subject.policy.tool
        found = await requests.of_equal_calls(*write, fingerprint, binding)
        for each in found.requests:
            is_due = each.due is not None and each.due <= found.now
            may_be_behind = is_due or (each.status is Status.WAITING and each.about.once_keys)
            if each.binding == binding and may_be_behind:
                await requests.catch_up(each.id)
                return await requests.of_equal_calls(*write, fingerprint, binding)
        return found

    @property
    def _may_have_requests(self) -> bool:
        """True for any write of a server with an inbox, since a request may outlast its rule."""
        policy = self._subject.policy
        if self._shared.inbox is None:
            return False
        has_rule = bool(policy.rulebook and policy.rulebook.has_approvals)
        return has_rule or bool(self._call.run.settings.inbox and policy.is_write)

    def _sort(self, found: Found) -> None:
        equal = [
            each
            for each in found.requests
            if each.fingerprint or upgraded.is_for(each, self._subject)
        ]
        if self._journal.is_shared:  # An earlier round has found its request already.
            self.request = next((each for each in equal if each.id == self._journal.id), None)
        for each in equal:
            is_standing = each.binding == self.digests.binding or each.fingerprint is None
            if self.request is None and is_standing:
                self.take_up(each)
        self.others = [each for each in equal if each is not self.request]
        recently = found.now - self._call.run.settings.confirmation_ttl
        for each in self.others:
            if each.status_at(found.now) in OPEN:
                self.equal_writes.append(EqualWrite("requested"))
            elif each.status is Status.DECLINED and each.ended_at > recently:
                self.equal_writes.append(EqualWrite("declined", each.ended_at))

    def take_up(self, request: YesRequest) -> None:
        """A call is confirmed under its request's id, so that equal calls share one claim.

        A call that already has a confirmation keeps its own id. Otherwise that confirmation could
        be used a second time.
        """
        journal = self._journal
        is_free = not (journal.confirmation or journal.is_shared or self._call.task)
        if request.is_own and (is_free or request.id == journal.id):
            journal.share(request.id, request.expires)
        is_ours = not request.is_own or request.id == journal.id
        self.request = request if is_ours else None

    def _refusal_after_declines(self, now: float) -> Undecided | None:
        """Refuse a call that was declined too often, so that an agent cannot keep asking."""
        declined = [e for e in self.others if e.status is Status.DECLINED and not e.is_own]
        if not declined:
            return None
        last = max(declined, key=lambda each: each.ended_at)
        within = last.about.within
        count = sum(each.ended_at > last.ended_at - within for each in declined)
        if count < _MOST_DECLINES or now >= last.ended_at + within:
            return None
        refusal = messages.declined_too_often(last.tool, count, last.ended_at + within)
        return Undecided(refusal, "not run")

    async def _repeat_of(self, request: YesRequest, now: float) -> Spent:
        """A later write may have undone this write, so its old result must not look new."""
        run = self._call.run
        is_old = request.ended_at < now - run.settings.confirmation_ttl
        may_be_overtaken = self._subject.policy.is_write and await run.store.trail.other_writes(
            request.id, request.tool, request.asked, None if is_old else request.caller
        )
        note_if_overtaken = messages.note_if_overtaken(request) if may_be_overtaken else None
        return Spent(request.id, messages.note_on_a_repeat(request), note_if_overtaken)

    async def tell_ending(self, request: YesRequest) -> Undecided:
        ended = await self._shared.requests.note_told(request.id) or request
        return Undecided(messages.did_not_run(ended), "not run")
