"""What one pass is about: who calls which tool with what, as the trail and the ledger name it."""

import json
from functools import cached_property

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.masking import with_provider_tokens
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._questions.journal import digest
from mcptoolforge._secrets.masking import MASK_PATTERN, Masker
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.stops import Stoppable, names_of_caller
from mcptoolforge._writes.circumstances import circumstances_of, sent_circumstances
from mcptoolforge._writes.policy import Policy
from mcptoolforge._writes.target import Prepared, Target


class Subject:
    def __init__(self, call: Call, policy: Policy, target: Target, sent: JSON) -> None:
        """It raises `ToolValidationError` if the arguments do not fit."""
        self.call = call
        self.policy = policy
        self.target = target
        self.prepared: Prepared = target.prepare(call, sent)
        self.question: str | None = None
        # The audit record's id, if it differs from the confirmation's id.
        self.own_record: str | None = None
        # For an outbound call: each destination, and why it is allowed or not.
        self.destinations: dict[str, str] | None = None

    @cached_property
    def arguments(self) -> str:
        return json.dumps(self.prepared.recorded())

    def recorded(self) -> tuple[str, str | None]:
        """The arguments and the question, without the short secrets that a person was shown."""
        if not MASK_PATTERN.search(self.arguments):
            return self.arguments, self.question
        return self.masker.json_for_record(self.arguments), self.masker.for_record(self.question)

    @cached_property
    def comparable(self) -> JSON:
        return self.prepared.comparable()

    @property
    def masker(self) -> Masker:
        return with_provider_tokens(self._masker_of_request, self.call)

    @cached_property
    def _masker_of_request(self) -> Masker:
        masker = self.prepared.masker()
        masker.remember_headers(self.call.headers)
        return masker

    @cached_property
    def circumstances(self) -> JSON:
        return circumstances_of(self.call)

    @property
    def surroundings(self) -> JSON:
        """What a yes is bound to in addition to the arguments. Empty for most calls."""
        return present(
            circumstances=self.circumstances or None,
            secrets=sent_circumstances(self.call)["secrets"],
            destination=self.target.destination,
        )

    def stoppable(self, person: str | None) -> Stoppable | None:
        """The call as a stop sees it. None for a read that sends nothing to outsiders.

        `person` is the caller's name from `Inbox(identify=)`.
        """
        if not (self.policy.is_write or self.policy.is_outbound):
            return None
        caller = self.call.caller
        names = names_of_caller(caller.identity, person, *caller.names)
        return Stoppable(self.policy.tool, names, self.policy.tool_names)

    async def recovery(self) -> str | None:
        """What another process needs to ask the tool's `reconcile` about this write."""
        arguments, call = self.prepared.recovery(), self.call
        if arguments is None:
            return None
        launch = digest(call.run.launch_digest, (await call.run.store.ledger.keys()).salt)
        about = {"tool": self.policy.tool, "key": call.open_journal().id, "launch": launch}
        return json.dumps(about | {"caller": call.caller.stored(), "arguments": arguments})

    def notice_changes(self) -> bool:
        """Whether the user's code has changed an argument in place since the last check."""
        before, self.comparable = self.comparable, self.prepared.comparable()
        return before != self.comparable

    def fix_arguments(self) -> None:
        """Cache the arguments now, since the body may change them in place."""
        _ = self.arguments, self.comparable, self.masker

    def event(
        self,
        kind: EventKind,
        outcome: str,
        decision: str = "not asked",
        claim: str | None = None,
        details: JSON | None = None,
    ) -> TrailEvent:
        call = self.call
        record = self.own_record or call.open_journal().id
        about = call.caller.identity, self.policy.tool, *self.recorded()
        details = (details or {}) | present(client=call.client.name, destinations=self.destinations)
        return TrailEvent(kind, record, outcome, *about, decision, claim, details)

    async def fingerprint(self) -> str:
        """A digest that is equal for calls with the same caller, tool and arguments."""
        call = self.call
        keys = await call.run.store.ledger.keys()
        write = [call.run.name, self.policy.tool, call.caller.identity, self.comparable]
        return digest(write, keys.salt)
