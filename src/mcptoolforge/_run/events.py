"""What subscribers are shown: the start and the end of each call, and of each step inside it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

EventOutcome = Literal["ok", "input_required", "declined", "cancelled", "invalid", "error"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Event:
    """The start or end of a call, or of a step inside one."""

    kind: Literal["start", "end"]
    # For a call, what it runs: a tool's name, a prompt's, or a URI.
    name: str
    # A start and its end share an id. A call has no parent, and its id is the `run_id`.
    id: str
    parent_id: str | None
    run_id: str
    time: float
    attributes: Mapping[str, Any]
    duration: float | None = None
    outcome: EventOutcome | None = None
    # Only for a subscriber that asked for payloads. The secrets in both are masked.
    arguments: Any = None
    result: Any = None


class Subscriber(NamedTuple):
    fn: Callable[[Event], Any]
    wants_payloads: bool
