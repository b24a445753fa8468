"""Other people's yes: a call is put to them, and the task that runs it finds their answers.

Two digests stand for a call here. Its *binding* finds the request of an equal call: it is made of
the arguments after middleware and before the validator, since the look comes before the validator.
What is *bound* is all that the approvers saw, and their yes counts only while that is the same.
"""

import json
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from mcptoolforge import errors
from mcptoolforge._calls.call import Deferrer
from mcptoolforge._protocol.jsonrpc import present
from mcptoolforge._questions.journal import digest
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.kinds import Approval, seconds_in
from mcptoolforge._store import requests
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.requests import About, Need, Request, Status
from mcptoolforge._writes import wording
from mcptoolforge._writes.consent import MOST_CHANGES, Yes
from mcptoolforge._writes.policy import Draft
from mcptoolforge._writes.subject import Subject

# How long the result of an approved write waits for a caller who has not yet come back for it.
UNHEARD_FOR = 30 * 86_400.0
_CHANGED = "It was approved, and its question or its rules changed before it ran."


class Held(NamedTuple):
    """The call waits for approvers, in the task that this makes or finds."""

    deferrer: Deferrer


class Approving:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._call = call = subject.call
        # Set in the task of a request that has been approved.
        self.approved = call.task.approved if call.task else None
        self._binding = ""

    @property
    def is_possible(self) -> bool:
        """A request may wait from before its rule was taken away, so any inbox counts."""
        run, policy = self._call.run, self._subject.policy
        if run.inbox is None:
            return False
        has_rule = bool(policy.rulebook and policy.rulebook.has_approvals)
        return has_rule or bool(self.approved or (run.settings.inbox and policy.is_write))

    async def find_equal(self) -> Request | None:
        """Find the request of an equal call.

        It answers this call even if the rules have changed since, or one write could become two.
        """
        call, subject = self._call, self._subject
        salt = (await call.run.store.ledger.keys()).salt
        equal_write = ["approval", await subject.fingerprint(), call.run.launch_digest]
        self._binding = digest(equal_write, salt)
        if call.task and self.approved:
            call.task.secrets += subject.prepared.secrets()
            return None
        return await call.run.store.approvals.find([self._binding])

    def _callers_answers(self) -> str | None:
        """A dependency or a validator may have asked the caller, and the body then uses that."""
        answers = {
            key: given[-1].get("content", given[-1]) if isinstance(given[-1], dict) else given[-1]
            for key, given in self._call.open_journal().answers.items()
            if key != self._subject.policy.gate_id
        }
        if not answers:
            return None
        shown = json.dumps(answers, ensure_ascii=False, sort_keys=True)
        return f"The write also uses what its caller answered to the server's questions: {shown}"

    def held_in(self, request: Request) -> Held:
        return Held(self._subject.policy.queue.holder(request, None))

    def refuse_if_nobody_can_approve(self, rules: Sequence[BoundRule]) -> None:
        run = self._call.run
        if run.inbox or not rules:
            return
        why = "this server has no inbox. Its operator can set inbox=Inbox(...)"
        if run.transport == "stdio":
            why = "on stdio nobody else can sign in. Use this server over HTTP, with an inbox"
        raise errors.RuleRefusedError(
            f"Tool '{self._subject.policy.tool}' did not run. It needs other people's approval, "
            f"and {why}.",
            rules[0].label,
        )

    async def obtain(self, question: str, rules: Sequence[BoundRule]) -> Yes | Held:
        """Return a yes only if all whom the rules now require approved this exact question."""
        subject, approved = self._subject, self.approved
        keys = await self._call.run.store.ledger.keys()
        written = [subject.policy.tool, subject.prepared.sent, subject.comparable, question]
        bound = digest([*written, self._callers_answers()], keys.salt)
        needs = [_need_of(rule) for rule in rules]
        if approved is None:
            return await self._ask(question, bound, needs, _wait_of(rules))
        # If no rule requires approval any more, the approvals that were asked for are still enough.
        needs = needs or list(approved.about.needs)
        if approved.about.bound == bound and requests.are_met(needs, approved.answers):
            details = present(
                approvers=requests.for_the_trail(approved.answers),
                rule=", ".join(need.rule for need in needs),
                warning=approved.warning,
            )
            kept_for = UNHEARD_FOR if subject.policy.is_write else 0.0
            return Yes("approved", keys.secret, details, False, approved.version, kept_for)
        if approved.version > MOST_CHANGES:
            raise errors.ConfirmationError(
                f"Tool '{subject.policy.tool}' did not run: its question changed each of the "
                f"{approved.version} times that it was approved."
            )
        within = _wait_of(rules) if rules else approved.about.within
        return await self._ask(question, bound, needs, within)

    async def _ask(self, question: str, bound: str, needs: list[Need], within: float) -> Held:
        subject, call, approved = self._subject, self._call, self.approved
        inbox = call.run.inbox
        assert inbox
        asker = inbox.asker(call.caller)
        request_id = approved.id if approved else secrets.token_hex(16)
        about = About(
            name=asker.name,
            session=asker.session,
            arguments=subject.arguments,
            preview=wording.preview_of(question),
            needs=needs,
            bound=bound,
            within=within,
            task_ttl=call.run.settings.task_ttl,
            scopes=subject.policy.scopes,
            link=inbox.link_for_notices(request_id),
            is_rehearsal=inbox.is_rehearsal,
        )
        warnings = [await subject.warning(), self._callers_answers()]
        request = Request(
            id=request_id,
            code=request_id,
            server=call.run.name,
            caller=call.caller.identity,
            tool=subject.policy.tool,
            question=str(question),
            status=Status.WAITING,
            expires=0.0,  # The store sets its times, by the database's clock.
            warning="\n\n".join(filter(None, warnings)) or None,
            person=asker.person,
            task=secrets.token_hex(16),
            about=about,
        )
        if approved:
            request = request._replace(
                version=approved.version + 1,
                asked=approved.asked,
                task=approved.task,
                about=about._replace(reason=_CHANGED),
            )
        details = present(rule=", ".join(need.rule for need in needs), warning=request.warning)
        asked = subject.event(EventKind.ASKED, "awaiting approval", details=details)
        # From here on they are kept with the call, so that they are encrypted and last as long.
        call.kept_defaults = call.kept_defaults or {}
        await subject.prepared.keep_defaults()
        draft = Draft(self._binding, asked._replace(record=request_id))
        return Held(subject.policy.queue.holder(request, draft))


def _need_of(rule: BoundRule) -> Need:
    assert isinstance(rule.rule, Approval)
    when = rule.condition.text if rule.condition else None
    return Need(rule.rule.by, rule.rule.count, rule.label, when)


def _wait_of(rules: Sequence[BoundRule]) -> float:
    """All the rules must be met, so the shortest time counts."""
    return min(seconds_in(each.rule.within) for each in rules if isinstance(each.rule, Approval))
