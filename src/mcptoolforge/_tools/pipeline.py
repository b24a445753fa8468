"""One tool, as one run serves it: the fixed order that a call goes through.

    authorize -> limits -> middleware -> arguments -> dependencies -> validator -> body
      -> the result is encoded -> clean-up

A write has more steps, which are in `_writes/states.py`.
"""

import copy
import json
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from mcptoolforge._calls.call import Call, Deferrer
from mcptoolforge._calls.limits import CallLimits
from mcptoolforge._calls.masking import new_masker
from mcptoolforge._calls.threads import detached, is_on_loop
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import canonical
from mcptoolforge._run.run import Run
from mcptoolforge._run.settings import nearest_setting
from mcptoolforge._signatures.decimals import place_with_decimals
from mcptoolforge._tools import middleware
from mcptoolforge._tools.guarding import Guards
from mcptoolforge._tools.options import LIMITS
from mcptoolforge._tools.snapshots import snapshot
from mcptoolforge._tools.sources import Serving
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge._writes.target import Prepared, Result
from mcptoolforge.errors import InsufficientScopeError, MCPToolForgeError

if TYPE_CHECKING:
    from mcptoolforge._rules.labels import Labels
    from mcptoolforge._rules.rulebook import Rulebook
    from mcptoolforge._secrets.masking import Masker
    from mcptoolforge._writes.answers import FindRequests
    from mcptoolforge._writes.policy import Policy

_LONGEST_REASON = 1000


class ToolServices(NamedTuple):
    """What the tools of one run share."""

    guards: Guards
    # Returns None if the call should run inline, not as a task. Raises if the call would run inline
    # but the tool requires a task.
    deferrer_for: Callable[[Call, ToolSpec], Deferrer | None]
    find_requests: "FindRequests"
    find_tool: "Callable[[str], ServedTool | None]"


class ServedTool:
    _chain: middleware.Chain | None = None

    def __init__(self, spec: ToolSpec, run: Run, services: ToolServices | None) -> None:
        """`services` is None for a built-in tool, to which no rule applies."""
        self.spec = spec
        self.name = spec.name
        self._declared = spec.declared
        self._services = services
        self._run = run
        self._is_write = spec.declared.category == "write"
        self._settings = [registry.settings for registry in reversed(spec.within[1:])]
        self._settings.append(run.settings)
        about = spec.name, self._is_write, self.setting, spec.within[-1], self._question
        self.target = spec.source.target(Serving(*about, self._is_recorded_by_the_gate))
        self.mirrored = spec.source.mirrored
        ignored = {name for each in self._settings for name in each.ignore_arguments}
        self.ignored = ignored - spec.source.input_schema.get("properties", {}).keys()
        limits = [self.setting(name) for name in LIMITS]
        self._limits = CallLimits(spec.name, self._is_write, *limits) if any(limits) else None
        self.decimals = place_with_decimals(spec.source.input_schema)
        # True if numbers in the tool's arguments must not be rounded to floats.
        self.keeps_digits = bool(self.decimals or spec.takes_plain_json)
        self._shortcut: Callable[[Call, JSON], Awaitable[Outcome]] | None = None
        self.is_wired = False

    @cached_property
    def scopes(self) -> tuple[str, ...]:
        return self._run.scopes_of(self.spec)

    @cached_property
    def rulebook(self) -> "Rulebook | None":
        return self._services.guards.rulebook(self.spec, self.target) if self._services else None

    @cached_property
    def rule_outline(self) -> "Rulebook | None":
        """A rulebook that only shows which kinds of rules the tool has.

        Start-up builds only this outline, because the full rulebook may have many rules.
        """
        if self._services is None:
            return None
        return self._services.guards.rulebook(self.spec, self.target, is_outline=True)

    @cached_property
    def labels(self) -> "Labels | None":
        return self._services.guards.labels(self.spec) if self._services else None

    @cached_property
    def _is_guarded(self) -> bool:
        """Whether the tool's calls go through the gate, and its refusals into the audit trail."""
        return bool(self.rule_outline or self._declared.is_audited)

    def _is_recorded_by_the_gate(self) -> bool:
        return self._declared.is_audited or bool(self.labels and self.labels.outbound)

    def forget_rules(self) -> None:
        """Drop all that was derived from the rules. The tool's limits keep their counts."""
        for cached in ("scopes", "rulebook", "rule_outline", "labels", "_is_guarded", "policy"):
            vars(self).pop(cached, None)
        self.is_wired = False

    def setting(self, name: str) -> Any:
        """The tool's own value for a setting, or else that of the nearest server with one."""
        return self._declared.limits.get(name) or nearest_setting(name, self._settings)

    def masked(self, sent: JSON, masker: "Masker") -> JSON:
        masked: JSON = masker.for_record(self.target.masked(self.without_ignored(sent), masker))
        return masked

    def restore(self, result: JSON) -> object:
        return self.target.restore(result)

    async def _question(
        self, call: Call, values: JSON, shown: JSON, masker: "Masker", own: str | None
    ) -> str:
        from mcptoolforge._tools.asking import Asking

        assert self._services
        asking = Asking(self.spec, self._services.guards, self._services.find_tool)
        return await asking.question(call, values, shown, masker, own)

    def without_ignored(self, sent: JSON) -> JSON:
        return {name: value for name, value in sent.items() if name not in self.ignored}

    def wire(self) -> None:
        layers = [each for registry in self.spec.within for each in registry.middleware]
        if layers:
            self._chain = middleware.Chain(
                layers, self.name, self._why_async(), self.target.in_thread, self._is_write
            )
        has_steps = self._is_guarded or self.labels or layers or self._declared.task
        self._shortcut = None if has_steps else self.target.shortcut
        self._wiring = object()
        self.is_wired = True

    async def version_for(self, call: Call) -> "ServedTool":
        """The caller's own version of a personal tool. All versions share one set of limits."""
        spec = await self.spec.version_for(call, self.spec) if self.spec.is_personal else self.spec
        if spec is self.spec:
            return self
        if spec.served_as is None or spec.served_as[0] is not self._wiring:
            version = ServedTool(spec, self._run, self._services)
            version._limits = self._limits
            version.wire()
            spec.served_as = self._wiring, version
        served: ServedTool = spec.served_as[1]
        return served

    def _why_async(self) -> str | None:
        if self.target.why_async:
            return self.target.why_async
        if self._declared.is_gated or (self._is_guarded and not self.target.in_thread):
            return "its confirmation or audit record is async"
        return "a task is async" if self._declared.task else None

    def call(self, call: Call, sent: JSON) -> Awaitable[Outcome]:
        if self.ignored:
            sent = self.without_ignored(sent)
        if self._shortcut and not self._limits:
            return self._shortcut(call, sent)
        deferrer = None
        if self._services and self._declared.task:
            deferrer = self._services.deferrer_for(call, self.spec)
        if self._limits:
            work = partial(self._within_limits, call, sent, deferrer)
            return self._limits.apply(call, work, deferrer is not None)
        return self._within_limits(call, sent, deferrer)

    async def _within_limits(self, call: Call, sent: JSON, deferrer: Deferrer | None) -> Outcome:
        if self._shortcut:
            return await self._shortcut(call, sent)
        if self.labels is None:
            return await self._every_step(call, sent, deferrer)
        from mcptoolforge._outbound.noting import Noting

        noting = Noting(call, f"the result of {self.name}", self.labels, sent, self._is_write)
        return await noting.around(partial(self._every_step, call, sent, deferrer))

    async def _every_step(self, call: Call, sent: JSON, deferrer: Deferrer | None) -> Outcome:
        if self._is_guarded:
            return await self._write(call, sent, deferrer)
        attempt = partial(self._attempt, call, deferrer)
        if self._chain:
            return await _MiddlewareRun(self, call, attempt).through(self._chain, sent)
        result = await attempt(sent)
        call.value = result.value
        return result.outcome()

    async def _attempt(self, call: Call, deferrer: Deferrer | None, sent: JSON) -> Result:
        work = _pass(call, self.target.prepare(call, sent), deferrer)
        if self.target.in_thread and is_on_loop(call):
            # Clean-up must wait for the thread, and a cancelled call must not wait for either.
            return await detached(call, work)
        return await work

    @cached_property
    def policy(self) -> "Policy":
        from mcptoolforge._writes.policy import Policy

        assert self._services
        declared, guards = self._declared, self._services.guards
        return Policy(
            tool=self.name,
            scopes=self.scopes,
            recorder=guards.recorder,
            is_write=self._is_write,
            is_gated=declared.is_gated,
            is_idempotent=bool(declared.hints.get("idempotentHint")) or not self._is_write,
            gate_id=declared.gate_id,
            rulebook=self.rulebook,
            is_audited=declared.is_audited,
            reconciliation=guards.reconciling if declared.has_reconcile else None,
            may_be_echoed=self._is_write and guards.has_trusted_tools(),
            tool_names=self._other_names(),
        )

    def _other_names(self) -> tuple[str, ...]:
        if not (self.spec.upstream or self.spec.within[1:]):
            return ()
        from mcptoolforge._tools.upstream_rules import all_names

        return tuple(sorted(all_names(self.spec) - {self.name}))

    async def refuse(self, call: Call, sent: JSON, refusal: InsufficientScopeError) -> NoReturn:
        if self._is_guarded:
            await self._record_refusal(call, sent, "refused by scope", str(refusal))
        raise refusal

    async def note_kept_back(
        self, call: Call, sent: JSON, reply: Outcome | Exception, changed: object = None
    ) -> None:
        """Record a write that middleware or an interceptor answered without calling the tool.

        `changed` holds the arguments as middleware left them. Middleware may have added a secret to
        them, which must be masked in the record too.
        """
        if not (self._is_write and self._is_guarded):
            return
        decision, reason = "refused by middleware", ""
        if isinstance(reply, Exception):
            # Other exceptions may hold private details, so only their type is recorded.
            reason = str(reply) if isinstance(reply, MCPToolForgeError) else type(reply).__name__
        elif reply.is_error:
            reason = " ".join(str(each.get("text", "")) for each in reply.fields.get("content", []))
        else:  # The answer is private to the caller, so it is not recorded.
            decision = "answered by middleware"
        await self._record_refusal(call, sent, decision, reason, changed)

    async def _record_refusal(
        self, call: Call, sent: JSON, decision: str, reason: str, changed: object = None
    ) -> None:
        def describe() -> tuple[str, JSON]:
            masker = new_masker(call)
            masker.remember_headers(call.headers)
            arguments = json.dumps(masker.for_record(self.masked(sent, masker)))
            if isinstance(changed, dict) and changed != sent:
                self.masked(canonical(changed, reveal=True), masker)
            result = masker.excerpt(reason, _LONGEST_REASON) or None
            return arguments, {"result": result, "client": call.client.name}

        await self.policy.recorder.refusal(call.caller.identity, self.name, decision, describe)

    async def _write(self, call: Call, sent: JSON, deferrer: Deferrer | None) -> Outcome:
        # This is imported late because it loads the store.
        from mcptoolforge._writes.driver import Write

        assert self._services
        chain, find_requests = self._chain, self._services.find_requests
        write = Write(
            call,
            self.policy,
            self.target,
            find_requests,
            has_middleware=bool(chain),
            deferrer=deferrer,
        )
        if chain is None:
            return await write.perform(partial(write.alone, sent))
        passage = _MiddlewareRun(self, call, write.attempt)
        return await write.perform(partial(passage.through, chain, sent))


async def _pass(call: Call, prepared: Prepared, deferrer: Deferrer | None) -> Result:
    is_later_round = call.task or (call.journal and call.journal.round)
    if is_later_round:
        await prepared.keep_defaults()
    try:
        async with prepared.opened(None):
            await prepared.validate()
            if deferrer:
                raise call.hand_over(deferrer.start)
            if call.task:
                await prepared.reserve()
                await call.task.begin(call)
            return await prepared.run()
    except BaseException:
        if call.interruption and not is_later_round:
            await prepared.keep_defaults()
        raise


class _MiddlewareRun:
    """One call's way through middleware, and back."""

    def __init__(
        self, tool: ServedTool, call: Call, attempt: Callable[[JSON], Awaitable[Result]]
    ) -> None:
        self._tool = tool
        self._call = call
        self._attempt = attempt
        self._has_reached_tool = False
        self._tool_error: BaseException | None = None
        # The tool's latest result, and a snapshot of its value before middleware got it.
        self._given: tuple[Result, object] | None = None

    async def through(self, chain: middleware.Chain, sent: JSON) -> Outcome:
        call, spec = self._call, self._tool.spec
        server = spec.within[0].server
        context = middleware.MiddlewareContext(call, spec.public, server, copy.deepcopy(sent))

        async def note_if_kept_back(reply: Outcome | Exception) -> None:
            if not (self._has_reached_tool or call.interruption):
                await self._tool.note_kept_back(call, sent, reply, context.arguments)

        try:
            outcome = await self._outcome_of(chain, context)
        except Exception as error:
            await note_if_kept_back(error)
            raise
        await note_if_kept_back(outcome)
        return outcome

    async def _outcome_of(
        self, chain: middleware.Chain, context: middleware.MiddlewareContext
    ) -> Outcome:
        call = self._call
        try:
            value = call.value = await chain.run(context, self._reach_tool)
        except Exception as error:
            call.middleware_error = None if error is self._tool_error else error
            raise
        if self._given:
            result, before = self._given
            if value is result.value and snapshot(value) == before:
                return result.outcome()
        return self._tool.target.encode(call, value, self._has_reached_tool)

    async def _reach_tool(self, sent: JSON) -> object:
        self._has_reached_tool = True
        if self._call.journal:
            self._call.journal.uses.clear()
        try:
            result = await self._attempt(sent)
        except BaseException as error:
            self._tool_error = error
            raise
        self._given = result, snapshot(result.value)
        return result.value
