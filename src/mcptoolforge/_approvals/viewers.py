"""Who is looking at the inbox, and what they may see and do. There is no I/O here."""

import enum
from collections.abc import Collection
from typing import NamedTuple

from mcptoolforge._approvals.request import Vote, YesRequest
from mcptoolforge._approvals.rows import Circle
from mcptoolforge._rules.approvers import Approvers
from mcptoolforge._store.grants import StoredGrant
from mcptoolforge._store.stops import Stop, names_of_caller
from mcptoolforge._store.trail import Record


class ViewerRole(enum.Enum):
    # Somebody who has signed in.
    PERSON = enum.auto()
    # Whoever could also answer in a terminal on this machine.
    LOCAL_USER = enum.auto()
    # The local user in the console, who may also play the approvers of what was asked there.
    DEVELOPER = enum.auto()


class Viewer(NamedTuple):
    role: ViewerRole
    # How the trail says that their answer was given, such as "inbox".
    way: str
    name: str = "local"
    identity: str = "local"
    # What `Inbox(identify=)` calls this viewer.
    person: str | None = None
    scopes: frozenset[str] = frozenset()
    session: str | None = None
    can_settle: bool = False
    # Set if their key is good only for the requests with these ids.
    only: Collection[str] | None = None
    # The names by which a rule can name them as an approver.
    names: frozenset[str] = frozenset()
    # Each name that the viewer's token gives them, so that a stop can match any of them.
    claimed_names: Collection[str] = ()
    # One token may name its owner by address, and another by subject.
    person_by_subject: str | None = None

    @property
    def _rights(self) -> Approvers:
        return Approvers.of(self.names, self.scopes)

    @property
    def circle(self) -> Circle | None:
        """None if they see everybody's requests."""
        if self.role is ViewerRole.PERSON:
            return Circle(self.identity, self.person, self._rights)
        return None

    def sees(self, request: YesRequest) -> bool:
        if self.only is not None and request.id not in self.only:
            return False
        if self.role is not ViewerRole.PERSON:
            return True
        has_approved = self.identity in request.about.earlier_approvers
        return has_approved or self.has_asked(request) or bool(self._rights_for(request))

    def has_asked(self, request: YesRequest) -> bool:
        if self.role is ViewerRole.PERSON:
            return self._is(request.caller, request.person)
        return request.is_own or (
            self.role is ViewerRole.DEVELOPER and request.about.is_from_development
        )

    def _rights_for(self, request: YesRequest) -> Approvers:
        return request.open_to.shared_with(self._rights)

    def why_not_decide(self, request: YesRequest) -> str | None:
        if request.is_own:
            return None if self.has_asked(request) else "Only its caller can confirm this."
        if self.role is ViewerRole.DEVELOPER and request.about.is_from_development:
            return None
        if self.role is not ViewerRole.PERSON:
            return "Only a person who has signed in to the server's inbox can decide this."
        if self.has_asked(request):
            return "You asked for this, so other people must decide it. You can withdraw it."
        return None if self._rights_for(request) else "Its rules name neither you nor your scopes."

    def has_answered(self, request: YesRequest) -> bool:
        return any(each.is_by(self.identity, self.person) for each in request.answers)

    def answer(self, request: YesRequest, is_yes: bool, note: str | None) -> Vote:
        if self.role is ViewerRole.DEVELOPER and not request.is_own:
            # In the console, each answer counts as that of a new person who fits every rule.
            name = f"approver {len(request.answers) + 1}"
            vote = Vote(is_yes, self.way, note, name, f"{self.way} {name}")
            return vote.with_rights(request.open_to)
        vote = Vote(is_yes, self.way, note, self.name, self.identity, self.person)
        return vote._replace(session=self.session).with_rights(self._rights_for(request))

    def _is(self, identity: str, person: str | None) -> bool:
        if self.role is not ViewerRole.PERSON:
            return False
        return identity == self.identity or (
            person is not None and person in (self.person, self.person_by_subject)
        )

    def has_made(self, write: Record) -> bool:
        return self._is(write.caller, write.details.get("person"))

    def may_settle(self, write: Record) -> bool:
        return self.can_settle and not self.has_made(write)

    def _is_named_by(self, stop: Stop) -> bool:
        names = names_of_caller(self.identity, self.person, self.name, *self.claimed_names)
        return stop.caller is not None and stop.covers_caller(names)

    def hears_of(self, stop: Stop) -> bool:
        """A stop of one caller is shown only to that caller and to operators."""
        return self.can_settle or stop.caller is None or self._is_named_by(stop)

    def may_resume(self, stop: Stop) -> bool:
        is_own = self.role is ViewerRole.PERSON and self._is_named_by(stop)
        return self.can_settle and not is_own

    def may_revoke(self, grant: StoredGrant) -> bool:
        return self.can_settle or self._is(grant.caller, grant.person)
