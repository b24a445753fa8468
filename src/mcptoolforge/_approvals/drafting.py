"""The request that a call would open now, and whether a stored request still shows that write.

A yes is *bound* to a digest of the write, of where it goes and of its question. It counts only
while that digest stays the same.
"""

import json
import secrets
from collections.abc import Sequence

from mcptoolforge._approvals import upgraded
from mcptoolforge._approvals.finding import EqualRequests
from mcptoolforge._approvals.request import About, Need, Vote, YesRequest, are_met, merged
from mcptoolforge._approvals.shared import SharedByRun
from mcptoolforge._approvals.states import Status
from mcptoolforge._calls.masking import masker_of
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._questions.journal import digest
from mcptoolforge._rules.approvers import Approvers
from mcptoolforge._rules.kinds import seconds_in, seconds_to_escalation
from mcptoolforge._rules.naming import NamedApproval
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.wording.question import preview_of
from mcptoolforge.errors import RuleRefusedError

_LONGEST_CIRCUMSTANCE = 500


class RequestDrafter:
    def __init__(
        self, subject: Subject, shared: SharedByRun, equal: EqualRequests, person: str | None
    ) -> None:
        self._subject = subject
        self._call = subject.call
        self._journal = subject.call.open_journal()
        self._shared = shared
        self._equal = equal
        self._person = person

    def _bound(self, question: str) -> str:
        subject = self._subject
        write = [subject.policy.tool, subject.comparable, self._call.run.launch_digest]
        shown = [question, self._callers_answers()]
        return digest([*write, subject.surroundings, *shown], self._equal.digests.salt)

    def is_shown_by(self, request: YesRequest, question: str, needs: Sequence[Need]) -> bool:
        """Whether the request shows exactly this write, to the people whom it now needs."""
        if request.is_own != (not needs):
            return False
        if request.status is Status.APPROVED and not are_met(needs, request.answers):
            return False
        if request.fingerprint is None:
            answers, salt = self._callers_answers(), self._equal.digests.salt
            return upgraded.covers(request, self._subject, question, answers, salt)
        return request.about.bound == self._bound(question)

    def new_request(
        self,
        question: str,
        needs: list[Need],
        approvals: Sequence[NamedApproval],
        warning: str | None,
    ) -> YesRequest:
        call, subject, before, salt = (
            self._call,
            self._subject,
            self._equal.request,
            self._equal.digests.salt,
        )
        about = About(
            needs=needs,
            bound=self._bound(question),
            destination=digest(subject.target.destination, salt),
            circumstances={k: digest(v, salt)[:16] for k, v in subject.circumstances.items()},
            name=call.caller.name if needs or call.caller.principal else None,
            caller_names=call.caller.names,
            tool_names=subject.policy.tool_names,
            client=call.client.name,
            arguments=subject.arguments,
            preview=preview_of(question),
        )
        answers = masker_of(call).arguments(self._callers_answers()) if needs else None
        notes = [warning, self._what_differs(about), answers]
        # The defaults that a factory made are stored under the first round's id, so a request for
        # the caller's own yes keeps that id.
        new_id = secrets.token_hex(16) if needs else self._journal.id
        request = YesRequest(
            id=before.id if before else new_id,
            code=secrets.token_hex(4),
            binding=self._equal.digests.binding,
            server=call.run.name,
            caller=call.caller.identity,
            tool=subject.policy.tool,
            question=str(question),
            status=Status.WAITING,
            expires=self._journal.expires,
            fingerprint=self._equal.digests.fingerprint,
            warning="\n\n".join(filter(None, notes)) or None,
            version=before.version + 1 if before else 1,
            person=self._person,
            about=about,
        )
        return self._for_approvers(request, approvals) if needs else request

    def _for_approvers(self, request: YesRequest, approvals: Sequence[NamedApproval]) -> YesRequest:
        call, inbox, before = self._call, self._shared.inbox, self._equal.request
        assert inbox
        for each in approvals:
            inbox.check_approvers(request.tool, each.by.scopes, each.escalate_to.scopes)
        about = request.about._replace(
            session=inbox.session_of_asker(call.caller),
            within=_within(approvals) if approvals or before is None else before.about.within,
            task_ttl=call.run.settings.task_ttl,
            scopes=self._subject.policy.scopes,
            link=inbox.link_for_notices(request.id),
            is_from_development=inbox.is_for_development,
            reason=_why_it_came_back(before, request) if before else None,
            earlier_approvers=_all_who_approved(before) if before else (),
        )
        task = before.task if before and before.task else secrets.token_hex(16)
        return request._replace(code=request.id, task=task, about=about)

    def _what_differs(self, about: About) -> str | None:
        """Describe the call's headers and `_meta`, since the write may depend on them."""
        own = about.circumstances or {}
        differing = {
            name
            for other in self._equal.others
            if other.about.circumstances is not None
            for name in own.keys() | other.about.circumstances.keys()
            if own.get(name) != other.about.circumstances.get(name)
        }
        sent = self._subject.circumstances
        # Every call has a host header, so it is shown only if it differs from an equal call's.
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
        """Describe what the caller answered to a dependency or a validator. The write uses it."""
        if (
            self._equal.request is not None
            and self._equal.request.is_own
            and not self._equal.approved_run
        ):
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


def _within(approvals: Sequence[NamedApproval]) -> float:
    """All the rules must be met, so the shortest time counts."""
    return min(seconds_in(each.terms.within) for each in approvals)


def needs_of(tool: str, approvals: Sequence[NamedApproval]) -> list[Need]:
    """Raises `RuleRefusedError` if the rules name too few different people ever to be met."""
    needs = merged(_need_of(each, _within(approvals)) for each in approvals)
    of_people = [need for need in needs if not need.by.scopes]
    everybody = Approvers.any_of([need.by for need in of_people])
    if not are_met(of_people, [Vote(True, "", names=[name]) for name in everybody.people]):
        raise RuleRefusedError(
            f"Tool '{tool}' did not run. Each of its rules needs approvers of its own, and "
            f"together they name only {everybody.in_words}. No request was made.",
            of_people[0].rule,
        )
    return needs


def _need_of(approval: NamedApproval, within: float) -> Need:
    rule, terms = approval.rule, approval.terms
    when = rule.condition.text if rule.condition else None
    escalation = approval.escalate_to, seconds_to_escalation(terms, within)
    return Need(approval.by, terms.count, rule.label, when, *escalation)


def _all_who_approved(request: YesRequest) -> list[str]:
    return sorted({*request.about.earlier_approvers, *(each.identity for each in request.answers)})


def _why_it_came_back(before: YesRequest, now: YesRequest) -> str | None:
    if before.is_own:
        return None
    if before.about.destination not in ("", now.about.destination):
        return (
            "It was approved for another destination. The command, the URL or the environment of "
            "the server that it goes to has changed, that server has changed the tool, or its "
            "caller has connected their account there anew."
        )
    if before.status is Status.APPROVED and not are_met(now.about.needs, before.answers):
        return "It was approved, and its rules changed or named other approvers before it ran."
    if before.about.bound == now.about.bound and before.warning != now.warning:
        return "It was approved, and there is now a warning that its approvers have not seen."
    return "It was approved, and its question, its arguments or its rules changed before it ran."
