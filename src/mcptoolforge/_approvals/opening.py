"""One pass of a call and its request: finding that of an equal call, opening one, using its yes.

Three digests stand for a call. Its *fingerprint* is the same for calls with equal arguments. Its
*binding* adds the headers and where the write goes, and finds the one request that answers it. What
is *bound* adds the question, and a yes counts only while that stays the same.
"""

import contextlib
import json
import secrets
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mcptoolforge import errors
from mcptoolforge._approvals import approved_runs, messages, upgraded
from mcptoolforge._approvals.approved_runs import ApprovedRun
from mcptoolforge._approvals.changes import NewTask
from mcptoolforge._approvals.request import About, Need, YesRequest, are_met, for_the_trail, merged
from mcptoolforge._approvals.requests import Found
from mcptoolforge._approvals.shared import Confirmation, SharedByRun
from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._calls.call import QuestionAsked
from mcptoolforge._calls.masking import masker_of
from mcptoolforge._protocol.jsonrpc import present
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._questions.forms import ELICIT, is_accepted
from mcptoolforge._questions.journal import digest
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.kinds import Approval, seconds_in
from mcptoolforge._store.claims import EqualWrite
from mcptoolforge._writes.answers import MOST_CHANGES, Spent, Undecided, Yes
from mcptoolforge._writes.offers import GrantOffer
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.wording.question import preview_of

MOST_TO_CONFIRM = 100
_MOST_DECLINES = 3
# How long the result of a request waits for a caller who has not yet come back for it.
_UNTOLD_FOR = 30 * 86_400.0
_LONGEST_CIRCUMSTANCE = 500
_LONGEST_REASON = 1000
_AWAITING = "awaiting approval"


class _Digests(NamedTuple):
    salt: str
    fingerprint: str
    binding: str


class CallsRequest:
    # `recall` makes these before the validator runs, since that may change the arguments.
    _digests: _Digests

    def __init__(self, subject: Subject, shared: SharedByRun) -> None:
        self._subject = subject
        self._call = call = subject.call
        self._journal = call.open_journal()
        self._shared = shared
        job = call.task.job if call.task else None
        self._approved_run = job if isinstance(job, ApprovedRun) else None
        # The request that answers this call, and the others with the same arguments.
        self._request: YesRequest | None = None
        self._others: list[YesRequest] = []
        self.equal_writes: list[EqualWrite] = []
        self.person = shared.inbox.person_of(call.caller) if shared.inbox else None

    @property
    def is_approved_run(self) -> bool:
        return self._approved_run is not None

    @property
    def open_question(self) -> str | None:
        request = self._request
        return request.question if request and request.is_own and request.status in OPEN else None

    # Finding the request of an equal call.

    async def recall(self, is_needed: bool) -> Spent | Undecided | None:
        subject = self._subject
        if not (is_needed or self._approved_run or self._may_have_requests):
            return None
        salt, fingerprint = (
            (await self._call.run.store.ledger.keys()).salt,
            await subject.fingerprint(),
        )
        binding = digest([fingerprint, self._call.run.launch_digest, subject.surroundings], salt)
        self._digests = _Digests(salt, fingerprint, binding)
        if self._approved_run:
            self._approved_run.secrets += subject.masker.secrets
            self._request = self._approved_run.request
            return None
        found = await self._shared.requests.of_equal_calls(
            self._call.caller.identity, subject.policy.tool, fingerprint, binding
        )
        has_waited = self._journal.is_shared
        self._sort(found)
        if self._request is None:
            return self._refusal_after_declines(found.now)
        if self._request.status is Status.USED and has_waited:
            return Spent(self._request.id, messages.note_on_a_repeat(self._request))
        if self._request.status is Status.USED:
            return await self._repeat_of(self._request, found.now)
        if self._request.status_at(found.now) not in OPEN:
            return await self._tell_ending(self._request)
        return None if self._request.is_own else self._wait_for_others(self._request)

    @property
    def _may_have_requests(self) -> bool:
        """A request may wait from before its rule was taken away, so any inbox counts."""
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
            self._request = next((each for each in equal if each.id == self._journal.id), None)
        for each in equal:
            is_standing = each.binding == self._digests.binding or each.fingerprint is None
            if self._request is None and is_standing:
                self._take_up(each)
        self._others = [each for each in equal if each is not self._request]
        recently = found.now - self._call.run.settings.confirmation_ttl
        for each in self._others:
            if each.status_at(found.now) in OPEN:
                self.equal_writes.append(EqualWrite("requested"))
            elif each.status is Status.DECLINED and each.ended_at > recently:
                self.equal_writes.append(EqualWrite("declined", each.ended_at))

    def _take_up(self, request: YesRequest) -> None:
        """A call is confirmed under its request's id, so that equal calls share one claim.

        A call that already has a confirmation keeps its id, or that could be used a second time.
        """
        journal = self._journal
        is_free = not (journal.confirmation or journal.is_shared or self._call.task)
        if request.is_own and (is_free or request.id == journal.id):
            journal.share(request.id, request.expires)
        is_ours = not request.is_own or request.id == journal.id
        self._request = request if is_ours else None

    def _refusal_after_declines(self, now: float) -> Undecided | None:
        """An agent must not wear its approvers down by asking again and again."""
        declined = [e for e in self._others if e.status is Status.DECLINED and not e.is_own]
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
        """A later write may have undone this one, so its success must not pass for news."""
        run = self._call.run
        is_old = request.ended_at < now - run.settings.confirmation_ttl
        may_be_overtaken = self._subject.policy.is_write and await run.store.trail.has_other_write(
            request.id, request.tool, request.asked, None if is_old else request.caller
        )
        note_if_overtaken = messages.note_if_overtaken(request) if may_be_overtaken else None
        return Spent(request.id, messages.note_on_a_repeat(request), note_if_overtaken)

    async def _tell_ending(self, request: YesRequest) -> Undecided:
        ended = await self._shared.requests.note_told(request.id) or request
        return Undecided(messages.did_not_run(ended), "not run")

    def _wait_for_others(self, request: YesRequest) -> Undecided:
        reply = partial(approved_runs.reply_while_waiting, self._shared, request)
        return Undecided(self._call.hand_over(reply), _AWAITING)

    # Using its yes, or asking for one.

    async def obtain(
        self,
        question: str,
        approvals: Sequence[BoundRule],
        warning: str | None,
        offer: GrantOffer | None,
    ) -> Yes | Undecided:
        request, needs = self._request, merged(map(_need_of, approvals))
        if needs:
            self._shared.require_approvers(self._subject.policy.tool, approvals[0].label)
        elif request:  # If no rule needs them any more, the same people's yes is still enough.
            needs = list(request.about.needs)
        is_unchanged = request is not None and self._covers(request, question, needs)
        if request and warning and self._has_an_unseen_twin(request):
            is_unchanged = False
        if request and is_unchanged and request.status is Status.APPROVED:
            yes = await self._yes_of(request)
            return yes._replace(is_ticked=_has_taken(offer, request))
        if request and is_unchanged:
            return self._wait_for_caller(request)
        if request and self._approved_run and request.version > MOST_CHANGES:
            raise errors.ConfirmationError(
                f"Tool '{request.tool}' did not run: its question changed each of the "
                f"{request.version} times that it was approved."
            )
        wanted = self._new_request(question, needs, approvals, warning)
        if offer and wanted.is_own:
            about = wanted.about._replace(offer=offer.text, offer_binding=offer.binding)
            wanted = wanted._replace(about=about)
        return await self._open(wanted)

    def _has_an_unseen_twin(self, request: YesRequest) -> bool:
        """Whether an equal write has run since it was asked for, and its people were not warned."""
        if "an equal write" in (request.warning or "") or request.status not in OPEN:
            return False
        return any(e.status is Status.USED and e.ended_at > request.asked for e in self._others)

    def _bound(self, question: str) -> str:
        subject = self._subject
        write = [subject.policy.tool, subject.comparable, self._call.run.launch_digest]
        shown = [question, self._callers_answers()]
        return digest([*write, subject.surroundings, *shown], self._digests.salt)

    def _covers(self, request: YesRequest, question: str, needs: Sequence[Need]) -> bool:
        """Whether the request shows exactly this write, to the people whom it now needs."""
        if request.is_own != (not needs):
            return False
        if request.status is Status.APPROVED and not are_met(needs, request.answers):
            return False
        if request.fingerprint is None:
            answers, salt = self._callers_answers(), self._digests.salt
            return upgraded.covers(request, self._subject, question, answers, salt)
        return request.about.bound == self._bound(question)

    async def _yes_of(self, request: YesRequest) -> Yes:
        details = present(
            approvers=for_the_trail(request.answers) or None,
            rule=", ".join(need.rule for need in request.about.needs) or None,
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
        request = await self._shared.requests.open(wanted, task, most)
        if request is None:
            location, url = self._call.run.store.database.location, self._inbox_url()
            return Undecided(messages.too_many(wanted, most, location, url), "not run")
        if inbox:
            inbox.changed()
        if request.status not in (*OPEN, Status.USED):
            return await self._tell_ending(request)
        if not request.is_own:
            return self._wait_for_others(request)
        self._take_up(request)
        return self._wait_for_caller(request)

    async def _new_task(self, wanted: YesRequest) -> NewTask:
        # From here on, made defaults are kept with the call, so that they last as long as it does.
        self._journal.made_defaults = self._journal.made_defaults or {}
        await self._subject.prepared.keep_defaults()
        return approved_runs.new_task(self._shared, self._call, wanted)

    def _new_request(
        self, question: str, needs: list[Need], approvals: Sequence[BoundRule], warning: str | None
    ) -> YesRequest:
        call, subject, before, salt = self._call, self._subject, self._request, self._digests.salt
        about = About(
            needs=needs,
            bound=self._bound(question),
            destination=digest(subject.target.destination, salt),
            circumstances={k: digest(v, salt)[:16] for k, v in subject.circumstances.items()},
            name=call.caller.name if needs or call.caller.principal else None,
            caller_names=call.caller.names,
            client=call.client.name,
            arguments=subject.arguments,
            preview=preview_of(question),
        )
        answers = masker_of(call).arguments(self._callers_answers()) if needs else None
        notes = [warning, self._what_differs(about), answers]
        # The first round's id is the key of its made defaults, so its own confirmation keeps it.
        new_id = secrets.token_hex(16) if needs else self._journal.id
        request = YesRequest(
            id=before.id if before else new_id,
            code=secrets.token_hex(4),
            binding=self._digests.binding,
            server=call.run.name,
            caller=call.caller.identity,
            tool=subject.policy.tool,
            question=str(question),
            status=Status.WAITING,
            expires=self._journal.expires,
            fingerprint=self._digests.fingerprint,
            warning="\n\n".join(filter(None, notes)) or None,
            version=before.version + 1 if before else 1,
            person=self.person,
            about=about,
        )
        return self._for_approvers(request, approvals) if needs else request

    def _for_approvers(self, request: YesRequest, approvals: Sequence[BoundRule]) -> YesRequest:
        call, inbox, before = self._call, self._shared.inbox, self._request
        assert inbox
        waits = [seconds_in(e.rule.within) for e in approvals if isinstance(e.rule, Approval)]
        about = request.about._replace(
            session=inbox.session_of_asker(call.caller),
            # All the rules must be met, so the shortest time counts.
            within=min(waits) if waits or before is None else before.about.within,
            task_ttl=call.run.settings.task_ttl,
            scopes=self._subject.policy.scopes,
            link=inbox.link_for_notices(request.id),
            is_from_development=inbox.is_for_development,
            reason=_why_it_came_back(before, request) if before else None,
        )
        task = before.task if before and before.task else secrets.token_hex(16)
        return request._replace(code=request.id, task=task, about=about)

    def _what_differs(self, about: About) -> str | None:
        """The headers and `_meta` that came with the call, since the write may depend on them."""
        own = about.circumstances or {}
        differing = {
            name
            for other in self._others
            if other.about.circumstances is not None
            for name in own.keys() | other.about.circumstances.keys()
            if own.get(name) != other.about.circumstances.get(name)
        }
        sent = self._subject.circumstances
        # Every call names the server's own site, so that is worth reading only if it differs.
        shown = {name for name in sent if not name.endswith("host")} | differing
        if not shown:
            return None
        masked = masker_of(self._call).arguments(sent)
        lines = ["The call came with:"]
        for name in sorted(shown):
            value = json.dumps(masked[name], ensure_ascii=False) if name in sent else "(not sent)"
            note = " (an earlier, equal call differs in this)" if name in differing else ""
            lines.append(one_line(f"{clipped(f'{name}: {value}', _LONGEST_CIRCUMSTANCE)}{note}"))
        return "\n".join(lines)

    def _callers_answers(self) -> str | None:
        """A dependency or a validator may have asked the caller, and the body then uses that."""
        if self._request is not None and self._request.is_own and not self._approved_run:
            return None
        answers = {
            key: given[-1].get("content", given[-1]) if isinstance(given[-1], dict) else given[-1]
            for key, given in self._journal.answers.items()
            if key != self._subject.policy.gate_id
        }
        if not answers:
            return None
        shown = json.dumps(answers, ensure_ascii=False, sort_keys=True)
        return f"The write also uses what its caller answered to the server's questions: {shown}"

    # Waiting for the caller's own yes.

    def _inbox_url(self) -> str | None:
        inbox = self._shared.inbox
        return inbox.url if inbox and self._can_sign_in else None

    @property
    def _can_sign_in(self) -> bool:
        inbox = self._shared.inbox
        return bool(inbox and inbox.can_sign_in(self._call.caller))

    def _wait_for_caller(self, request: YesRequest) -> Undecided:
        """A card, a page, the inbox and a terminal all answer this one request."""
        call, inbox, key = self._call, self._shared.inbox, self._subject.policy.gate_id
        link = inbox.link(request.id) if inbox and self._can_sign_in else None
        has_opened_link = False
        if link and self._can_open(link):
            asked_about = digest([link, request.version])
            responses = self._journal.answer(key, asked_about)
            if not responses:
                message = f"Open this page to confirm or decline '{request.tool}'."
                params = {"mode": "url", "message": message, "url": link}
                self._journal.ask(key, asked_about, {"method": ELICIT, "params": params})
                return Undecided(QuestionAsked(), "input required")
            has_opened_link = any(map(is_accepted, responses))
        self._shared.to_confirm[call] = Confirmation(request, has_opened_link)
        location = call.run.store.database.location
        return Undecided(messages.must_be_confirmed(request, location, link), _AWAITING)

    def _can_open(self, link: str) -> bool:
        call = self._call
        is_whole = link.startswith(("http://", "https://"))
        return is_whole and (call.task or call.run).ask_host and call.abilities.can_open_urls

    # After the pass.

    async def note_failure(self, error: BaseException) -> None:
        request = self._request
        if self._approved_run:
            self._approved_run.failure = error
        elif request and request.is_own and request.status is Status.APPROVED:
            await self._keep_reason(request, error)

    async def _keep_reason(self, request: YesRequest, error: BaseException) -> None:
        """The person who has confirmed the write reads on their page why it did not run."""
        if not isinstance(error, Exception):  # The pass has only stopped to ask a question.
            return
        reason = "An error kept it from running."
        if isinstance(error, errors.ToolValidationError | errors.RuleRefusedError):
            reason = self._subject.masker.excerpt(str(error), _LONGEST_REASON)
        with contextlib.suppress(errors.StoreError):  # The caller still gets the error.
            await self._shared.requests.postpone(request, reason)

    async def note_told(self) -> None:
        # The result of a task or of a card does not go straight to the model, which may ask for it.
        if self._request and not (self._call.task or self._call in self._shared.made_by_cards):
            with contextlib.suppress(errors.StoreError):  # An equal call is then told once more.
                await self._shared.requests.note_told(self._request.id)


def _has_taken(offer: GrantOffer | None, request: YesRequest) -> bool:
    """A ticked checkbox counts only for the grant that was shown beside it."""
    is_as_shown = offer is not None and offer.binding == request.about.offer_binding
    return is_as_shown and any(each.takes_offer for each in request.answers)


def _need_of(rule: BoundRule) -> Need:
    assert isinstance(rule.rule, Approval)
    when = rule.condition.text if rule.condition else None
    return Need(rule.rule.by, rule.rule.count, rule.label, when)


def _why_it_came_back(before: YesRequest, now: YesRequest) -> str | None:
    if before.is_own:
        return None
    if before.about.destination not in ("", now.about.destination):
        return (
            "It was approved for another destination. The command, the URL or the environment of "
            "the server that it goes to has changed, or that server has changed the tool."
        )
    if before.about.bound == now.about.bound and before.warning != now.warning:
        return "It was approved, and there is now a warning that its approvers have not seen."
    return "It was approved, and its question, its arguments or its rules changed before it ran."
