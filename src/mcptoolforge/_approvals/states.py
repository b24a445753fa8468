"""The states of a request, and every rule for moving between them. No I/O.

A request is open while it is WAITING or APPROVED, and every other state is an end. Whatever changes
a request locks its row and then asks this table, so of two changes that race, the first wins.

No write runs without a yes because USED is entered only from APPROVED, and only by a claim.
"""

import enum


class Status(enum.StrEnum):
    WAITING = "waiting"
    # The request has its yes, and its write has not been claimed yet.
    APPROVED = "approved"
    USED = "used"
    DECLINED = "declined"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"
    # The request was approved, and something else then kept its write from running.
    STOPPED = "stopped"

    @property
    def shown(self) -> str:
        return "ran" if self is Status.USED else self.value


class RequestEvent(enum.Enum):
    # A person has agreed, and more must.
    AGREED = enum.auto()
    # The last person whose yes the request needs has agreed.
    ALL_AGREED = enum.auto()
    DECLINED = enum.auto()
    # What would run is no longer what was shown, so there is a new version with no answers.
    CHANGED = enum.auto()
    # A yes no longer counts, as when its approver has lost their rights.
    VOIDED = enum.auto()
    # The write cannot run at the moment, and will be tried again.
    POSTPONED = enum.auto()
    CLAIMED = enum.auto()
    WITHDRAWN = enum.auto()
    LAPSED = enum.auto()
    # The approved write can never run, as when a rule now denies it.
    REFUSED = enum.auto()


TRANSITIONS: dict[Status, dict[RequestEvent, Status]] = {
    Status.WAITING: {
        RequestEvent.AGREED: Status.WAITING,
        RequestEvent.ALL_AGREED: Status.APPROVED,
        RequestEvent.DECLINED: Status.DECLINED,
        RequestEvent.CHANGED: Status.WAITING,
        RequestEvent.VOIDED: Status.WAITING,
        RequestEvent.WITHDRAWN: Status.WITHDRAWN,
        RequestEvent.LAPSED: Status.EXPIRED,
    },
    Status.APPROVED: {
        RequestEvent.CLAIMED: Status.USED,
        RequestEvent.CHANGED: Status.WAITING,
        RequestEvent.VOIDED: Status.WAITING,
        RequestEvent.POSTPONED: Status.APPROVED,
        RequestEvent.WITHDRAWN: Status.WITHDRAWN,
        RequestEvent.LAPSED: Status.EXPIRED,
        RequestEvent.REFUSED: Status.STOPPED,
    },
    Status.USED: {},
    Status.DECLINED: {},
    Status.WITHDRAWN: {},
    Status.EXPIRED: {},
    Status.STOPPED: {},
}

OPEN = tuple(status for status, events in TRANSITIONS.items() if events)


def after(status: Status, event: RequestEvent) -> Status | None:
    """The next status, or None if another event has changed the request first."""
    return TRANSITIONS[status].get(event)
