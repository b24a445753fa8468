"""A request for a yes: whose it needs, what they are shown, and what they have answered. No I/O."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._rules.approvers import NOBODY, Approvers
from mcptoolforge._store.stops import Stoppable, names_of_caller

ID_PATTERN = "[A-Za-z0-9_-]{1,100}"
# The reminder goes out when this part of the time to answer is left.
_LEFT_AT_THE_REMINDER = 0.25


class Need(NamedTuple):
    """One `Approval` rule's demand: `people` is how many of those in `by` must agree."""

    by: Approvers
    people: int
    rule: str
    when: str | None
    # Once the request has waited for `escalate_after` seconds, `escalate_to` may answer too.
    escalate_to: Approvers = NOBODY
    escalate_after: float = 0.0
    is_escalated: bool = False

    @property
    def open_to(self) -> Approvers:
        """Who may answer at present."""
        return Approvers.any_of([self.by, self.escalate_to]) if self.is_escalated else self.by

    def takes(self, vote: "Vote") -> bool:
        if vote.rights.shared_with(self.by):
            return True
        return vote.waited >= self.escalate_after and bool(
            vote.rights.shared_with(self.escalate_to)
        )


class Vote(NamedTuple):
    """One person's answer."""

    is_yes: bool
    # Where the answer was given, such as "terminal" or "inbox".
    way: str
    note: str | None = None
    # Who answered: a name to show, their issuer and subject, and what `Inbox(identify=)` calls
    # them.
    name: str = "local"
    identity: str = "local"
    person: str | None = None
    # The request's scopes that the person had, and the login that can tell if they still have them.
    scopes: Sequence[str] = ()
    session: str | None = None
    at: float = 0.0
    # Whether they ticked the checkbox of the grant that the request offers.
    takes_offer: bool = False
    # The names under which the request's rules list this person as an approver.
    names: Sequence[str] = ()
    # For how many seconds this version of the request had waited.
    waited: float = 0.0

    @property
    def rights(self) -> Approvers:
        """What entitled them to answer."""
        return Approvers.of(self.names, self.scopes)

    def with_rights(self, rights: Approvers) -> "Vote":
        return self._replace(names=list(rights.people), scopes=list(rights.scopes))

    @property
    def decision(self) -> str:
        return "approve" if self.is_yes else "decline"

    def is_by(self, identity: str, person: str | None) -> bool:
        return self.identity == identity or (person is not None and self.person == person)


class About(NamedTuple):
    """What is kept of a request beside the columns that the store searches by."""

    # Whose yes the request needs. If this is empty, it needs its caller's own yes.
    needs: Sequence[Need] = ()
    # A digest of all that the yes covers: the question, the arguments, and where the write goes.
    bound: str = ""
    # A digest of where the write goes, and one of each header and `_meta` key that came with it.
    destination: str = ""
    circumstances: dict[str, str] | None = None
    # The caller's name for people to read, their login, and the program that they called from.
    name: str | None = None
    session: str | None = None
    client: str | None = None
    # Each name that the caller's token gives them, so that a stop can match any of them.
    caller_names: Sequence[str] = ()
    # The tool's other names, so that a stop can match any of them.
    tool_names: Sequence[str] = ()
    # The arguments as JSON, with their defaults filled in and with secrets masked.
    arguments: str = "{}"
    preview: dict[str, Any] | None = None
    # The whole question, arguments and preview, encrypted. This is set only while the request is
    # open, and only if people see more than the trail may hold.
    sealed: str | None = None
    # The grant that its caller may give with their yes: the checkbox's label, and its binding.
    offer: str | None = None
    offer_binding: str | None = None
    # Why the request has ended, has come back to its approvers, or has not run yet.
    reason: str | None = None
    # The `Once` keys that the write would take. Each key's name maps to its arguments in words.
    once_keys: Mapping[str, str] = {}

    # The rest is only for other people's yes.

    # For how many seconds the request may wait, and for how many an approved write is tried.
    within: float = 0.0
    task_ttl: float = 0.0
    # When this version began to wait. Escalation is timed from then.
    waits_since: float = 0.0
    was_reminded: bool = False
    # The identities of those who approved an earlier version. They can still open it, to learn
    # what became of their yes, even if its rules no longer name them.
    earlier_approvers: Sequence[str] = ()
    # The scopes that the tool needs of its caller.
    scopes: Sequence[str] = ()
    # The link that notices give. If it is None, no notice is sent.
    link: str | None = None
    # True if it was made in the console or in a test, where nobody signs in.
    is_from_development: bool = False


class YesRequest(NamedTuple):
    id: str
    # A terminal knows the request by this code, which changes with the question.
    code: str
    # An equal call finds the request by this digest, until its caller has been told how it ended.
    binding: str
    server: str
    caller: str
    tool: str
    question: str
    status: Status
    expires: float
    # None in a request that a release before format 3 stored.
    fingerprint: str | None = None
    # The warning is shown before the question, and the yes is not bound to it.
    warning: str | None = None
    version: int = 1
    asked: float = 0.0
    ended: float | None = None
    # What `Inbox(identify=)` calls the caller.
    person: str | None = None
    # The id of the task that runs the write, if other people's yes is needed.
    task: str | None = None
    about: About = About()
    answers: Sequence[Vote] = ()

    @property
    def is_own(self) -> bool:
        """Whether it needs its caller's own yes, and not other people's."""
        return not self.about.needs

    @property
    def caller_name(self) -> str:
        return self.about.name or name_of_caller(self.caller, self.person)

    @property
    def stoppable(self) -> Stoppable:
        names = names_of_caller(self.caller, self.person, self.about.name, *self.about.caller_names)
        return Stoppable(self.tool, names, self.about.tool_names)

    @property
    def was_told(self) -> bool:
        """Whether its caller has been told how it ended."""
        return self.binding == binding_once_told(self.id)

    @property
    def ended_at(self) -> float:
        """When the request ended.

        Formats 1 and 2 did not store that, so the time of the last answer is used for them.
        """
        return self.ended or max([self.asked, *(each.at for each in self.answers)]) or self.expires

    @property
    def open_to(self) -> Approvers:
        """Who may answer at present, for any of its rules."""
        return Approvers.any_of([need.open_to for need in self.about.needs])

    @property
    def rules(self) -> str | None:
        return ", ".join(dict.fromkeys(need.rule for need in self.about.needs)) or None

    def escalation_time(self, need: Need) -> float | None:
        """None if the need has nobody to escalate to, or if the request expires first."""
        at = self.about.waits_since + need.escalate_after
        is_in_time = need.is_escalated or at < self.expires
        return at if need.escalate_to and is_in_time else None

    def coming_escalation(self, need: Need) -> float | None:
        is_to_come = self.status is Status.WAITING and not need.is_escalated
        return self.escalation_time(need) if is_to_come else None

    @property
    def coming_reminder(self) -> float | None:
        about = self.about
        if self.status is not Status.WAITING or about.link is None or about.was_reminded:
            return None
        return self.expires - about.within * _LEFT_AT_THE_REMINDER

    @property
    def due(self) -> float | None:
        """The time of its next reminder or escalation."""
        times = [self.coming_reminder, *map(self.coming_escalation, self.about.needs)]
        return min(filter(None, times), default=None)

    def status_at(self, now: float) -> Status:
        """An open request has expired when its time is up, though that may not be stored yet."""
        return Status.EXPIRED if self.status in OPEN and self.expires <= now else self.status

    def with_about(self, **changes: Any) -> "YesRequest":
        return self._replace(about=self.about._replace(**changes))

    def with_reason(self, reason: str | None) -> "YesRequest":
        return self.with_about(reason=reason)


def name_of_caller(identity: str, person: str | None) -> str:
    is_named = identity.startswith("[")  # Such an identity is a JSON pair of issuer and subject.
    return person or (json.loads(identity)[1] if is_named else identity)


def binding_once_told(request_id: str) -> str:
    return f"past {request_id}"


def merged(needs: Iterable[Need]) -> list[Need]:
    """Several rules with the same approvers become one, which is as strict as each of them."""
    strictest: dict[Approvers, Need] = {}
    for need in needs:
        other = strictest.get(need.by, need)
        strictest[need.by] = max(other, need, key=lambda each: each.people)._replace(
            escalate_to=need.escalate_to.shared_with(other.escalate_to),
            escalate_after=max(need.escalate_after, other.escalate_after),
        )
    return list(strictest.values())


def agreed(needs: Sequence[Need], answers: Sequence[Vote]) -> dict[Need, int]:
    """For each of the merged needs, how many people count for it.

    A person counts for one need only, so those who fit several are placed where they help most.
    """
    placed: dict[Need, list[Vote]] = {need: [] for need in merged(needs)}

    def place(vote: Vote, tried: set[Need]) -> bool:
        for need, votes in placed.items():
            if need in tried or not need.takes(vote):
                continue
            tried.add(need)
            if len(votes) < need.people:
                votes.append(vote)
                return True
            for position, other in enumerate(votes):
                if place(other, tried):
                    votes[position] = vote
                    return True
        return False

    for vote in answers:
        if vote.is_yes:
            place(vote, set())
    return {need: len(votes) for need, votes in placed.items()}


def are_met(needs: Sequence[Need], answers: Sequence[Vote]) -> bool:
    return all(count >= need.people for need, count in agreed(needs, answers).items())


def who_was_asked(request: YesRequest) -> list[dict[str, Any]]:
    """For the trail: whom each rule named, and whom its escalation has added."""
    asked: list[dict[str, Any]] = []
    for need in request.about.needs:
        asked.append({"rule": need.rule, **need.by._asdict(), "escalated_at": None})
        if need.is_escalated:
            at = request.escalation_time(need)
            asked.append({"rule": need.rule, **need.escalate_to._asdict(), "escalated_at": at})
    return asked


def for_the_trail(answers: Sequence[Vote]) -> list[dict[str, Any]]:
    return [
        {
            "who": each.identity,
            "name": each.name,
            "decision": each.decision,
            "at": each.at,
            "note": each.note,
            "way": each.way,
        }
        for each in answers
    ]
