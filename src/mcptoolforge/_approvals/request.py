"""A request for a yes: whose it needs, what they are shown, and what they have answered. No I/O."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mcptoolforge._approvals.states import OPEN, Status
from mcptoolforge._store.stops import Stoppable, names_of_caller

ID_PATTERN = "[A-Za-z0-9_-]{1,100}"


class Need(NamedTuple):
    """So many `people` with the scope `by` must agree, as an `Approval` rule says."""

    by: str
    people: int
    rule: str
    when: str | None


class Vote(NamedTuple):
    """One person's answer."""

    is_yes: bool
    # Where it was given, such as "terminal" or "inbox".
    way: str
    note: str | None = None
    # Who answered: for people to read, by issuer and subject, and as `Inbox(identify=)` has them.
    name: str = "local"
    identity: str = "local"
    person: str | None = None
    # Those of the request's scopes that they had, and the login that can tell if they still do.
    scopes: Sequence[str] = ()
    session: str | None = None
    at: float = 0.0
    # Whether they ticked the checkbox of the grant that the request offers.
    takes_offer: bool = False

    @property
    def decision(self) -> str:
        return "approve" if self.is_yes else "decline"

    def is_by(self, identity: str, person: str | None) -> bool:
        return self.identity == identity or (person is not None and self.person == person)


class About(NamedTuple):
    """What is kept of a request beside the columns that the store searches by."""

    # Whose yes it needs. With no needs, that is its caller's own.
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
    # Each name that their token gives them, for a stop that names one.
    caller_names: Sequence[str] = ()
    # The arguments as JSON, with their defaults filled in and with secrets masked.
    arguments: str = "{}"
    preview: dict[str, Any] | None = None
    # While it is open: the question, arguments and preview, if people see more than a record holds.
    sealed: str | None = None
    # The grant that its caller may give with their yes: the checkbox's label, and its binding.
    offer: str | None = None
    offer_binding: str | None = None
    # Why it has ended, has come back to its approvers, or has not run yet.
    reason: str | None = None

    # The rest is only for other people's yes.

    # For how many seconds it may wait, and for how many its write may be tried once it is approved.
    within: float = 0.0
    task_ttl: float = 0.0
    # The scopes that the tool needs of its caller.
    scopes: Sequence[str] = ()
    # The link that notices about it give. With none, no notice is sent.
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
    # The caller, as `Inbox(identify=)` has them.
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
        return Stoppable(self.tool, names)

    @property
    def was_told(self) -> bool:
        """Whether its caller has been told how it ended."""
        return self.binding == binding_once_told(self.id)

    @property
    def ended_at(self) -> float:
        """Formats 1 and 2 did not store the time, so the last answer's stands for it."""
        return self.ended or max([self.asked, *(each.at for each in self.answers)]) or self.expires

    def status_at(self, now: float) -> Status:
        """An open request has expired when its time is up, though that may not be stored yet."""
        return Status.EXPIRED if self.status in OPEN and self.expires <= now else self.status

    def with_reason(self, reason: str | None) -> "YesRequest":
        return self._replace(about=self.about._replace(reason=reason))


def name_of_caller(identity: str, person: str | None) -> str:
    is_named = identity.startswith("[")  # By an issuer and a subject.
    return person or (json.loads(identity)[1] if is_named else identity)


def binding_once_told(request_id: str) -> str:
    return f"past {request_id}"


def merged(needs: Iterable[Need]) -> list[Need]:
    """Of several rules with one scope, the one that asks for the most people counts."""
    largest: dict[str, Need] = {}
    for need in needs:
        if need.by not in largest or need.people > largest[need.by].people:
            largest[need.by] = need
    return list(largest.values())


def agreed(needs: Sequence[Need], answers: Sequence[Vote]) -> dict[str, int]:
    """For each scope, how many people count for it.

    A person counts for one scope only, so those with several are placed where they are needed most.
    """
    room = {need.by: need.people for need in merged(needs)}
    placed: dict[str, list[Vote]] = {scope: [] for scope in room}

    def place(vote: Vote, tried: set[str]) -> bool:
        for scope in vote.scopes:
            if scope not in room or scope in tried:
                continue
            tried.add(scope)
            if len(placed[scope]) < room[scope]:
                placed[scope].append(vote)
                return True
            for position, other in enumerate(placed[scope]):
                if place(other, tried):
                    placed[scope][position] = vote
                    return True
        return False

    for vote in answers:
        if vote.is_yes:
            place(vote, set())
    return {scope: len(votes) for scope, votes in placed.items()}


def are_met(needs: Sequence[Need], answers: Sequence[Vote]) -> bool:
    counts = agreed(needs, answers)
    return all(counts[need.by] >= need.people for need in needs)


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
