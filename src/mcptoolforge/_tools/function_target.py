"""A Python function as a target: validate its arguments, open its dependencies, run, encode."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.failures import for_client
from mcptoolforge._calls.functions import Function
from mcptoolforge._calls.invocation import Confirmer, Invocation
from mcptoolforge._calls.masking import new_masker
from mcptoolforge._calls.threads import Lease, is_on_loop, on_loop
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import canonical
from mcptoolforge._questions.journal import digest
from mcptoolforge._signatures.callables import UnservableError, name_of
from mcptoolforge._signatures.defaults import parse_completed, with_defaults, with_made_defaults
from mcptoolforge._signatures.equality import comparable_arguments, named_parts
from mcptoolforge._signatures.privacy import masked_arguments, masked_keywords
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge._signatures.results import Results, UnsendableError
from mcptoolforge._tools.compiled import Compiled
from mcptoolforge._tools.draining import PLAIN, Drain
from mcptoolforge._tools.headers import HeaderParameter
from mcptoolforge._tools.options import WriteOptions
from mcptoolforge._tools.sources import RuleView, Serving
from mcptoolforge._writes.target import Result

if TYPE_CHECKING:
    from mcptoolforge._secrets.masking import Masker
    from mcptoolforge._tools.function_reconciler import FunctionReconciler

_ATOMS = (str, int, bool, type(None))


class FunctionSource:
    def __init__(
        self,
        fn: Callable[..., Any],
        options: WriteOptions,
        refusal: Callable[[UnservableError], Exception],
        results: Callable[[Any], Results] = Results,
    ) -> None:
        self._results = results
        self.fn = fn
        self.may_be_task = bool(options.get("task"))
        self._options = options
        self._refusal = refusal

    def compile(self) -> None:
        self.compiled = Compiled(self.fn, self._options, self._results)

    @cached_property
    def compiled(self) -> Compiled:
        """Reached only if an annotation could not be resolved at registration."""
        try:
            return Compiled(self.fn, self._options, self._results)
        except UnservableError as error:
            raise self._refusal(error) from None

    @property
    def input_schema(self) -> JSON:
        return self.compiled.arguments.schema

    @property
    def output_schema(self) -> JSON | None:
        return self.compiled.results.schema

    @property
    def mirrored(self) -> Sequence[HeaderParameter]:
        return self.compiled.headers

    def target(self, serving: Serving) -> "FunctionTarget":
        return FunctionTarget(self, serving)


class _ForTheLoop(NamedTuple):
    """An awaitable or async iterator that a plain `def` returned. It needs the event loop."""

    value: Any


class FunctionTarget:
    destination = None

    def __init__(self, source: FunctionSource, serving: Serving) -> None:
        self.compiled = compiled = source.compiled
        self.serving = serving
        self.may_be_task = source.may_be_task
        self.subject = f"Tool '{serving.name}'"
        self.function = function = compiled.function
        self.in_thread = compiled.in_thread
        self.output_schema = compiled.results.schema
        self.arguments = copy.copy(compiled.arguments)
        self.arguments.repairs = not serving.setting("strict")
        self._result_limit = serving.setting("max_result_bytes")
        self._drain = Drain(serving.is_write, self._result_limit)
        has_steps = len(compiled.functions) > 1 or function.contexts
        is_simple = not has_steps and function.may_await == function.is_async
        self.shortcut = self._call_directly if is_simple else None

    @property
    def why_async(self) -> str | None:
        if self.function.may_await:
            return "it is async"
        for each in self.compiled.functions:
            if each.may_await:
                return f"'{name_of(each.fn)}', which it uses, is async"
        return None

    @property
    def for_rules(self) -> RuleView:
        """Includes the schema's names for the arguments, because rules files use those names."""
        return RuleView(self.compiled.rules, self.arguments.names | self.arguments.place.declared)

    @cached_property
    def reconciler(self) -> "FunctionReconciler | None":
        if self.compiled.reconcile is None:
            return None
        from mcptoolforge._tools.function_reconciler import FunctionReconciler

        return FunctionReconciler(self.compiled, self.serving.owner, self._result)

    def repair(self, sent: JSON) -> JSON:
        return self.arguments.repair(sent)

    def masked(self, sent: JSON, masker: "Masker") -> JSON:
        return masked_arguments(self.arguments, sent, masker)

    def restore(self, result: JSON) -> object:
        return self.compiled.results.restored(result)

    def prepare(self, call: Call, sent: JSON) -> "_Prepared":
        return _Prepared(self, call, sent, self._parse(sent))

    def _parse(self, sent: JSON) -> JSON:
        try:
            return self.arguments.parse(sent)
        except InvalidArgumentsError as error:
            raise errors.ToolValidationError(error.describe(self.subject)) from None

    async def _call_directly(self, call: Call, sent: JSON) -> Outcome:
        keywords = self._parse(sent)
        ended: Result | _ForTheLoop
        if self.function.is_async:
            value = await self.function.call(**keywords)
            if type(value) not in PLAIN:
                value = await self._drain.outermost_on_loop(call, value)
            call.value = value
            return self.encode(call, value, True)
        if self.in_thread:
            lease = await Lease.take(call)
            try:
                work = partial(self.call_and_encode, call, keywords, False)
                ended = await lease.run(work, self.function.pace)
            finally:
                lease.release()
        else:
            ended = self.call_and_encode(call, keywords, False)
        if isinstance(ended, _ForTheLoop):
            ended = await self.encode_on_loop(call, ended.value)
        call.value = ended.value
        return ended.outcome()

    def call_and_encode(
        self, call: Call, keywords: JSON, looks_inside: bool
    ) -> Result | _ForTheLoop:
        """Call the function and encode its result in the same thread.

        A database row in the result may be readable only in the thread that fetched it.
        """
        value = self.function.call(**keywords)
        kind = type(value)
        if kind not in PLAIN and (hasattr(kind, "__await__") or hasattr(kind, "__anext__")):
            return _ForTheLoop(value)
        value = self._drain.outermost(call, value)
        return self._result(call, self._drain.nested(call, value) if looks_inside else value)

    async def encode_on_loop(self, call: Call, value: Any, *, was_awaited: bool = False) -> Result:
        if not was_awaited and hasattr(type(value), "__await__"):
            value = await value
        value = await self._drain.outermost_on_loop(call, value)
        return self._result(call, self._drain.nested(call, value))

    def _result(self, call: Call, value: object) -> Result:
        try:
            return Result(value, self.encode(call, value, True))
        except errors.ToolExecutionError as error:
            return Result(value, error)

    def encode(self, call: Call, value: object, has_run: bool) -> Outcome:
        results, limit = self.compiled.results, self._result_limit
        return encoded(call, self.serving.name, results, limit, value, has_run)


def encoded(
    call: Call, tool: str, results: Results, limit: int | None, value: object, has_run: bool
) -> Outcome:
    try:
        return results.outcome(value, limit)
    except Exception as error:
        reason: object = error
        # The user's code raised the error, for example in a property.
        if not isinstance(error, UnsendableError):
            reason = for_client(call, f"reading what '{tool}' returned", error)
        what = "did run, but its" if has_run else "was answered by middleware, whose"
        message = f"Tool '{tool}' {what} result cannot be sent: {reason}"
        raise errors.ToolExecutionError(message) from error


class _Prepared:
    _invocation: Invocation
    # The masker that built the question. It has already seen the arguments, so it is reused.
    _questions_masker: "Masker | None" = None
    # The arguments as the question showed them, with secrets masked.
    _shown: JSON | None = None

    def __init__(self, target: FunctionTarget, call: Call, sent: JSON, keywords: JSON) -> None:
        self._target = target
        self._call = call
        self.sent = sent
        self._keywords = keywords
        self._supplied: JSON = {}

    @property
    def values(self) -> JSON:
        arguments = self._target.arguments
        as_sent = named_parts(arguments.as_sent(self._keywords)) or {}
        return {**as_sent, **arguments.by_name(self._keywords)}

    def undeclared(self) -> list[str]:
        # Validation refuses or drops an unknown argument, unless the function accepts any name.
        return []

    def masker(self) -> "Masker":
        if self._questions_masker:
            return self._questions_masker
        masker = new_masker(self._call)
        masked_keywords(self._target.arguments, self._keywords, masker)
        return masker

    def recovery(self) -> JSON | None:
        reconciler = self._target.reconciler
        return reconciler.kept(self.sent, self._keywords) if reconciler else None

    async def invoke(self, function: Function) -> object:
        return await self._invocation.invoke_by_name(function)

    def recorded(self) -> JSON:
        if self._shown is not None and self._is_as_sent and self._shown.keys() == self.sent.keys():
            return {name: self._shown[name] for name in self.sent}
        arguments, masker = self._target.arguments, new_masker(self._call)
        whole = with_defaults(self.sent, canonical(arguments.as_sent(self._keywords)))
        return masked_arguments(arguments, whole, masker, self._keywords)

    def whole(self) -> JSON:
        if self._is_as_sent:
            return self.sent
        validated = canonical(self._target.arguments.as_sent(self._keywords), reveal=True)
        whole: JSON = with_defaults(self.sent, validated)
        return whole

    @property
    def _is_as_sent(self) -> bool:
        """True if validation changed and added nothing, and all values are immutable."""
        keywords = self._keywords
        return keywords.keys() == self.sent.keys() and all(
            type(value) is type(keywords[name])
            and type(value) in _ATOMS
            and value == keywords[name]
            for name, value in self.sent.items()
        )

    def comparable(self) -> JSON:
        return comparable_arguments(self._target.arguments, self.sent, self._keywords)

    async def keep_defaults(self) -> None:
        """Make every round of a call use the defaults that factories made in the first round.

        The defaults may be secret, so they are kept in the store and not in the sealed state that
        the client gets.
        """
        call, arguments = self._call, self._target.arguments
        made = with_made_defaults(arguments, self.sent, self._keywords)
        if made is None:
            return
        if (with_the_call := call.open_journal().made_defaults) is not None:
            kept = with_the_call.setdefault(digest(self.sent), made)
            self._keywords = parse_completed(arguments, self.sent, kept)
            return
        key, settings = digest(self.sent, call.open_journal().id), call.run.settings
        seconds = settings.confirmation_ttl + (settings.task_ttl if self._target.may_be_task else 0)
        store, sealer = call.run.store, call.run.store.sealer("defaults")
        # Erasure finds these defaults by the id of the write's audit record.
        sealed = sealer.seal_document(made) | {"record": call.open_journal().id}
        kept = await on_loop(call, store.records.add("defaults", key, sealed, seconds))
        self._keywords = parse_completed(arguments, self.sent, sealer.open_document(kept))

    def opened(self, gate: Confirmer | None) -> Invocation:
        target, call = self._target, self._call
        by_name = target.arguments.by_name(self._keywords)
        # Inside sync middleware, this code already runs in the tool's thread.
        needs_thread = target.in_thread and is_on_loop(call)
        self._invocation = Invocation(
            call, target.serving.owner, by_name, needs_thread, gate, target.compiled.may_await
        )
        return self._invocation

    async def validate(self) -> None:
        invocation, validator = self._invocation, self._target.compiled.validator
        self._supplied = await invocation.inject(self._target.function)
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
            message = f"{self._target.subject}: its validator refused this call"
            raise errors.ToolValidationError(message)

    async def question(self) -> str:
        from mcptoolforge._writes.wording import authored
        from mcptoolforge._writes.wording.preview import Preview

        target, keywords = self._target, self._keywords
        arguments, compiled = target.arguments, target.compiled
        masker, by_name = new_masker(self._call), arguments.by_name(keywords)
        shown = masked_keywords(arguments, keywords, masker)
        self._questions_masker, self._shown = masker, shown
        if compiled.template is not None:
            return authored.from_template(compiled.template, by_name, shown, masker)
        if compiled.asker is None:
            values = canonical(by_name, reveal=True)
            return await target.serving.question(self._call, values, shown, masker, None)
        # A caller could choose a secret that equals a line of the question, and so hide that line.
        # Therefore mask only the secrets that were passed to the `confirm` function.
        if masker.secrets:
            given = [each.pick(by_name) for each in compiled.asker.tree()]
            masker = masker.only_for(canonical(given, reveal=True))
        text = await self._invocation.invoke_by_name(compiled.asker)
        if isinstance(text, Preview):
            return authored.from_preview(text, shown, masker)
        if isinstance(text, list) and text:
            return authored.from_lines(text, masker)
        if not (isinstance(text, str) and text.strip()):
            raise errors.ConfigurationError(f"{target.subject}: confirm must return the question.")
        return authored.from_author(text, shown, masker)

    async def reserve(self) -> None:
        await self._invocation.reserve_thread()

    async def run(self) -> Result:
        target, call, invocation = self._target, self._call, self._invocation
        keywords = self._keywords | self._supplied
        ended: Result | _ForTheLoop
        if target.function.is_async:
            value = await target.function.call(**keywords)
            invocation.raise_if_interrupted()
            ended = await target.encode_on_loop(call, value, was_awaited=True)
        else:
            work = partial(target.call_and_encode, call, keywords, True)
            ended = await invocation.run_sync(work, target.function.pace)
        if isinstance(ended, _ForTheLoop):
            if not is_on_loop(call):
                getattr(ended.value, "close", lambda: None)()
                raise errors.ConfigurationError(
                    f"{target.subject} returned something async, which sync middleware cannot "
                    "wrap. Use an async def that awaits next_callable()."
                )
            ended = await target.encode_on_loop(call, ended.value)
        invocation.raise_if_interrupted()
        return ended
