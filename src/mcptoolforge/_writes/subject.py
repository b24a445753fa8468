"""What one pass is about: who calls which tool with what, as the trail and the ledger name it."""

import json
from functools import cached_property

from mcptoolforge._calls.call import Call
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._questions.journal import digest
from mcptoolforge._store.claims import Standing
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._writes.policy import Policy
from mcptoolforge._writes.target import Prepared

_SECOND_WRITE = "A yes now makes a second write."
_WARNINGS = {
    "running": f"Warning: an equal write is still running. {_SECOND_WRITE}",
    "unknown": (
        "Warning: an equal write began earlier, and its outcome is unknown. "
        f"It may have taken effect. {_SECOND_WRITE}"
    ),
    "ok": (
        "Warning: an equal write was already made. Its call was cancelled, timed out or lost its "
        f"connection, so its result was not reported. {_SECOND_WRITE}"
    ),
    "error": (
        "Warning: an equal write already ran and failed, and may have changed something. Its call "
        "was cancelled, timed out or lost its connection, so that was not reported. "
        + _SECOND_WRITE
    ),
}


class Subject:
    def __init__(self, call: Call, policy: Policy, prepared: Prepared) -> None:
        self.call = call
        self.policy = policy
        self.prepared = prepared
        self.question: str | None = None
        # The audit record's id, where that is not the confirmation's.
        self.own_record: str | None = None
        # Set if the tool's rules have looked in the store.
        self.standing: Standing | None = None

    @cached_property
    def arguments(self) -> str:
        return json.dumps(self.prepared.recorded())

    @cached_property
    def comparable(self) -> JSON:
        return self.prepared.comparable()

    @cached_property
    def secrets(self) -> list[str]:
        return self.prepared.secrets()

    async def recovery(self) -> str | None:
        """What another process needs to ask the tool's `reconcile` about this write."""
        arguments, call = self.prepared.recovery(), self.call
        if arguments is None:
            return None
        launch = digest(call.run.launch_digest, (await call.run.store.ledger.keys()).salt)
        about = {"tool": self.policy.tool, "key": call.open_journal().id, "launch": launch}
        return json.dumps(about | {"caller": call.caller.stored(), "arguments": arguments})

    def notice_changes(self) -> bool:
        """Whether the user's code has changed a model among the arguments since the last look."""
        before, self.comparable = self.comparable, self.prepared.comparable()
        return before != self.comparable

    def fix_arguments(self) -> None:
        """Take note of the arguments now, since a body may change its own."""
        _ = self.arguments, self.comparable, self.secrets

    def event(
        self,
        kind: EventKind,
        outcome: str,
        decision: str = "not asked",
        claim: str | None = None,
        details: JSON | None = None,
    ) -> TrailEvent:
        record = self.own_record or self.call.open_journal().id
        about = self.call.caller.identity, self.policy.tool, self.arguments, self.question
        details, inbox = details or {}, self.call.run.inbox
        if inbox and kind is EventKind.CLAIMED:
            # So that this caller cannot settle their own write under their other sign-in.
            details = details | present(person=inbox.person_of(self.call.caller))
        return TrailEvent(kind, record, outcome, *about, decision, claim, details)

    async def fingerprint(self) -> str:
        """The same for equal writes by one caller."""
        call = self.call
        keys = await call.run.store.ledger.keys()
        write = [call.run.name, self.policy.tool, call.caller.identity, self.comparable]
        return digest(write, keys.salt)

    async def warning(self) -> str | None:
        """What to show before the question, since a model that got no result will call again."""
        if self.standing:
            equal = self.standing.equal
        else:
            equal = await self.call.run.store.ledger.find_equal(await self.fingerprint())
        return None if equal is None else _WARNINGS[equal]
