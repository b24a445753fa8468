"""What the trail records beside writes: refusals, audited reads, and changes of the rules."""

import asyncio
import json
import secrets
from collections import Counter
from collections.abc import Callable
from functools import partial

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge.errors import StoreError

# A caller can cause any number of refusals. Past these numbers in one hour, refusals are only
# counted.
_MOST_OF_ONE_KIND = 30
_MOST_IN_ALL = 300
_MOST_COUNTED_KINDS = 10
_HOUR = 3600
_COUNT_FOR = 300
_LONGEST_ARGUMENTS = 1000

# The caller, the tool, and what refused.
_Refusal = tuple[str, str, str]
# Returns the masked arguments as JSON, and the event's details. It is called only for a refusal
# that is recorded.
_Describe = Callable[[], tuple[str, JSON]]
_ALL_OTHERS = ("others", "*", "refused")


class Recorder:
    def __init__(self, run: Run, described_rules: Callable[[], JSON]) -> None:
        self._run = run
        self._described_rules: Callable[[], JSON] | None = described_rules
        self._hour_ends = 0.0
        self._recorded: Counter[_Refusal] = Counter()
        self._only_counted: Counter[_Refusal] = Counter()

    def expect_new_rules(self, described_rules: Callable[[], JSON]) -> None:
        self._described_rules = described_rules

    async def note_rules(self) -> None:
        """Record the rules in the audit trail if they have changed, before they judge a call."""
        describe, self._described_rules = self._described_rules, None
        if describe is None:
            return
        try:
            await self._run.store.trail.note_rules(describe())
        except BaseException:
            self._described_rules = describe
            raise

    async def refusal(self, caller: str, tool: str, decision: str, describe: _Describe) -> None:
        """Record a refusal. A store error is ignored, since the call is refused either way."""
        self._run.note_decision(tool, decision)
        kind = caller, tool, decision
        if self._run.clock.now() > self._hour_ends:
            self._hour_ends = self._run.clock.now() + _HOUR
            self._recorded.clear()
        if self._recorded[kind] >= _MOST_OF_ONE_KIND or self._recorded.total() >= _MOST_IN_ALL:
            self._count(kind)
            return
        self._recorded[kind] += 1
        await self._append(kind, describe)

    def _count(self, kind: _Refusal) -> None:
        if not self._only_counted:
            loop = asyncio.get_running_loop()
            loop.call_later(_COUNT_FOR, lambda: self._run.spawn(self.record_counts()))
        has_room = kind in self._only_counted or len(self._only_counted) < _MOST_COUNTED_KINDS
        self._only_counted[kind if has_room else _ALL_OTHERS] += 1

    async def record_counts(self) -> None:
        counts, self._only_counted = self._only_counted, Counter()
        for kind, count in counts.items():
            details = {"result": f"{count:,} more refusals were only counted", "count": count}
            await self._append(kind, partial(_without_arguments, details))

    async def read(self, event: TrailEvent) -> None:
        """Record an audited read. A store error is raised, so that no result goes unrecorded."""
        await self._run.store.trail.append(event._replace(record=secrets.token_hex(16)))

    async def _append(self, refusal: _Refusal, describe: _Describe) -> None:
        caller, tool, decision = refusal
        try:
            # Load the store's keys now, because masking the arguments needs one.
            await self._run.store.ledger.keys()
            arguments, details = describe()
            about = caller, tool, shortened(arguments), None, decision
            event = TrailEvent(
                EventKind.REFUSED, secrets.token_hex(16), "not run", *about, details=details
            )
            await self._run.store.trail.append(event)
        except StoreError:
            logger.debug("A refusal of '%s' is not in the audit trail.", tool)


def _without_arguments(details: JSON) -> tuple[str, JSON]:
    return "{}", details


def shortened(arguments: str) -> str:
    if len(arguments) <= _LONGEST_ARGUMENTS:
        return arguments
    return json.dumps({"(cut short)": clipped(arguments, _LONGEST_ARGUMENTS)})
