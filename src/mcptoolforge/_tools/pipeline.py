"""One tool, as one run serves it: the fixed order that a call goes through."""

import copy
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from mcptoolforge import errors
from mcptoolforge._calls.call import Call, Unwind
from mcptoolforge._calls.invocation import Invocation
from mcptoolforge._calls.limits import Limits
from mcptoolforge._calls.run import Run
from mcptoolforge._calls.settings import Settings
from mcptoolforge._calls.threads import Lease, detached, on_loop
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import canonical
from mcptoolforge._questions.forms import require_tasks, supports_tasks
from mcptoolforge._questions.journal import Journal, digest
from mcptoolforge._signatures.callables import name_of
from mcptoolforge._signatures.defaults import parse_completed, with_made_defaults
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge._signatures.results import UnsendableError
from mcptoolforge._tools import middleware
from mcptoolforge._tools.spec import LIMITS, Tool
from mcptoolforge._writes import wording

if TYPE_CHECKING:
    from mcptoolforge._writes.gate import Gate

_DEFAULTS = Settings()


class ServedTool:
    _through_middleware: Callable[[middleware.MiddlewareContext], Awaitable[Any]] | None = None

    def __init__(self, tool: Tool, run: Run) -> None:
        self.tool = tool
        self._subject = f"Tool '{tool.name}'"
        self._declared = declared = tool._declared
        self._compiled = compiled = tool._compiled
        self.mirrored = compiled.headers
        self._function = function = compiled.function
        self._in_thread = tool._in_thread
        self._is_write = declared.category == "write"
        self._has_helpers = len(compiled.functions) > 1
        self._is_simple = not (self._has_helpers or self._is_write or declared.task)
        self._is_simple &= not function.contexts and function.may_await == function.is_async

        # The nearest server that has changed a setting decides it.
        chain = [registry.settings for registry in reversed(tool._within[1:])] + [run.settings]

        def setting(name: str) -> Any:
            default = getattr(_DEFAULTS, name)
            changed = (value for each in chain if (value := getattr(each, name)) != default)
            return declared.limits.get(name) or next(changed, default)

        self.arguments = copy.copy(compiled.arguments)
        self.arguments.repairs = not setting("strict")
        ignored = {name for each in chain for name in each.ignore_arguments}
        self._ignored = ignored - self.arguments.schema.get("properties", {}).keys()
        self._result_limit = setting("max_result_bytes")
        limits = [setting(name) for name in LIMITS]
        self._limits = Limits(tool.name, self._is_write, *limits) if any(limits) else None
        self.is_wired = False

    def wire(self) -> None:
        layers = [each for registry in self.tool._within for each in registry.middleware]
        if layers:
            name, why_async = self.tool.name, self._why_async()
            self._through_middleware = middleware.chain(layers, self._perform, name, why_async)
        self.is_wired = True

    def _why_async(self) -> str | None:
        if self._function.may_await:
            return "it is async"
        if self._declared.is_gated or (self._is_write and not self._in_thread):
            return "its confirmation or audit record is async"
        if self._declared.task:
            return "a task is async"
        found = next((each for each in self._compiled.functions if each.may_await), None)
        return f"'{name_of(found.fn)}', which it uses, is async" if found else None

    async def call(self, call: Call, sent: JSON) -> Outcome:
        if self._ignored:
            sent = {name: value for name, value in sent.items() if name not in self._ignored}
        if self._declared.task == "required":
            require_tasks(call, self._subject)
        begin = self._perform if self._through_middleware is None else self._enter_middleware
        if self._limits:
            call.value = await self._limits.apply(
                call, partial(begin, call, sent), self._becomes_task(call)
            )
        else:
            call.value = await begin(call, sent)
        return self._outcome(call.value, call.skipped_tool)

    async def _enter_middleware(self, call: Call, sent: JSON) -> Any:
        assert self._through_middleware
        call.skipped_tool = True
        server = self.tool._within[0].server
        context = middleware.MiddlewareContext(call, self.tool, server, copy.deepcopy(sent))
        try:
            return await self._through_middleware(context)
        except Exception as error:
            call.middleware_error = None if error is call.tool_error else error
            raise

    def _outcome(self, value: Any, skipped_tool: bool = False) -> Outcome:
        try:
            return self._compiled.results.outcome(value, self._result_limit)
        except UnsendableError as error:
            what = "was answered by middleware, whose" if skipped_tool else "did run, but its"
            message = f"{self._subject} {what} result cannot be sent: {error}"
            raise errors.ToolExecutionError(message) from error

    async def _perform(self, call: Call, sent: JSON, already_in_thread: bool = False) -> Any:
        try:
            keywords = self.arguments.parse(sent)
        except InvalidArgumentsError as error:
            raise errors.ToolValidationError(error.describe(self._subject)) from None
        in_thread = self._in_thread and not already_in_thread
        if self._is_simple:
            if self._function.is_async:
                return await self._function.call(**keywords)
            if not in_thread:
                return self._function.call(**keywords)
            lease = await Lease.take(call)
            try:
                value = await lease.run(partial(self._function.call, **keywords))
            finally:
                lease.release()
            return await value if hasattr(type(value), "__await__") else value
        if self._is_write:
            return await self._write(call, sent, keywords, in_thread, already_in_thread)
        work = self._pass(call, sent, keywords, in_thread, None)
        # Clean-up must wait for the thread, and a cancelled call must not wait for either.
        return await (detached(call, work) if in_thread and self._has_helpers else work)

    async def _write(
        self, call: Call, sent: JSON, keywords: JSON, in_thread: bool, already_in_thread: bool
    ) -> Any:
        from mcptoolforge._writes.gate import Gate

        gate = Gate(call, self.tool, sent)
        work = self._run_and_record(call, sent, keywords, in_thread, gate)
        if self._why_async() is None:  # It has no way to ask.
            return await (work if already_in_thread else detached(call, work, gate.may_cancel))
        try:
            if not await gate.recall():
                try:
                    return await detached(call, work, gate.may_cancel)
                except BaseException as error:
                    if not await gate.explains(error):
                        raise
        finally:
            if not call.lingering:
                work.close()
        if self._becomes_task(call) and await call.run.tasks().exists(call):
            call.becomes_task = True
            raise Unwind
        return await gate.stored_result()

    async def _run_and_record(
        self, call: Call, sent: JSON, keywords: JSON, in_thread: bool, gate: "Gate"
    ) -> Any:
        try:
            value = await self._pass(call, sent, keywords, in_thread, gate)
            value = list(value) if isinstance(value, Iterator) else value
        except BaseException as error:
            await gate.finish(partial(_raise, error))
            raise
        await gate.finish(partial(self._outcome, value))
        return value

    async def _pass(
        self, call: Call, sent: JSON, keywords: JSON, in_thread: bool, gate: "Gate | None"
    ) -> Any:
        is_later = gate.may_be_spent if gate else call.task or (call.journal and call.journal.round)
        if is_later and (completed := await self._keep_defaults(call, sent, keywords)):
            keywords = parse_completed(self.arguments, sent, completed)
        owner = self.tool._within[-1]
        invocation = Invocation(call, owner, self.arguments.by_name(keywords), in_thread)
        invocation.gate = gate
        try:
            async with invocation:
                supplied = await invocation.inject(self._function)
                await self._validate(invocation)
                is_gated = gate and self._declared.is_gated
                if gate and is_gated:
                    await gate.require_yes(await self._question(invocation, keywords))
                if call.task:
                    await call.task.begin(self.tool)
                elif self._becomes_task(call) and not (gate and gate.has_claimed):
                    call.becomes_task = True
                    raise Unwind
                if gate:
                    await (gate.claim() if is_gated else gate.start_ungated())
                return await invocation.invoke(self._function, keywords | supplied)
        except BaseException as error:
            failure = gate.refusal if gate and gate.refusal else error
            will_return = call.is_unwinding or isinstance(failure, errors.ApprovalRequiredError)
            if will_return and not is_later:
                await self._keep_defaults(call, sent, keywords)
            if failure is error:
                raise
            raise failure from None

    def _becomes_task(self, call: Call) -> bool:
        is_wanted = self._declared.task and not call.task and supports_tasks(call)
        return bool(is_wanted and call.run.has_task_engine)

    async def _keep_defaults(self, call: Call, sent: JSON, keywords: JSON) -> JSON | None:
        """The defaults that the first round made. They may be secret, so they go in no seal."""
        completed = with_made_defaults(self.arguments, sent, keywords)
        if completed is None:
            return None
        key = digest(sent, Journal.of(call).id)
        settings = call.run.settings
        seconds = settings.confirmation_ttl + (settings.task_ttl if self._declared.task else 0)
        return await on_loop(call, call.run.store.records.add("defaults", key, completed, seconds))

    async def _validate(self, invocation: Invocation) -> None:
        validator = self._compiled.validator
        if validator is None:
            return
        keywords = validator.pick(invocation.arguments) | await invocation.inject(validator)
        try:
            verdict = await invocation.invoke(validator, keywords)
        except (ValueError, errors.ToolError) as error:
            if isinstance(error, errors.ToolError) and type(error) is not errors.ToolError:
                raise
            raise errors.ToolValidationError(str(error)) from error
        if verdict is False:
            raise errors.ToolValidationError(f"{self._subject}: its validator refused this call")

    async def _question(self, invocation: Invocation, keywords: JSON) -> str:
        arguments, confirm = self.arguments, self._declared.confirm
        if isinstance(confirm, str):
            return wording.from_template(confirm, arguments.showable(keywords))
        shown = arguments.redact(canonical(arguments.as_sent(keywords)))
        if self._compiled.asker is None:
            return wording.by_default(self.tool.name, shown)
        text = await invocation.invoke_by_name(self._compiled.asker)
        if isinstance(text, list) and text:
            return "\n".join(map(wording.shown, text))
        if not (isinstance(text, str) and text.strip()):
            raise errors.ConfigurationError(f"{self._subject}: confirm must return the question.")
        return wording.from_author(text, shown)


def _raise(error: BaseException) -> Any:
    raise error
