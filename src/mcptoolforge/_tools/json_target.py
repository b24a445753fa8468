"""A tool whose arguments are plain JSON under a schema, and whose calls are sent elsewhere.

Another server's tool and an API's operation are both of this kind. They differ in their `Sender`.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any, Protocol

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.functions import Function
from mcptoolforge._calls.invocation import Confirmer
from mcptoolforge._calls.masking import new_masker
from mcptoolforge._protocol.exact_numbers import decimals_as, decode_wrapping, unwrapped
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import canonical
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._signatures.decimals import bounded_decimal
from mcptoolforge._signatures.equality import comparable
from mcptoolforge._signatures.json_arguments import JsonArguments
from mcptoolforge._signatures.json_values import undeclared_names, with_defaults
from mcptoolforge._signatures.privacy import masked_arguments, with_declared_masked
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge._signatures.repairs import Place, has_secrets, parsed_if_json, repaired
from mcptoolforge._tools.sources import RuleView, Serving
from mcptoolforge._writes.target import Result


class Sender(Protocol):
    """Sends the calls of a JSON target to their receiver. It keeps no state for any one call."""

    @property
    def destination(self) -> object: ...

    @property
    def url(self) -> str | None:
        """None if the receiver is a process that we start."""

    @property
    def output_schema(self) -> JSON | None: ...

    async def check(self, call: Call, arguments: JSON) -> None:
        """Refuse a call that cannot be sent, before anyone is asked and before a yes is spent."""

    def question(self, arguments: JSON, shown: JSON, masker: Masker) -> str | None:
        """None for the default question. `shown` has defaults filled in and secrets masked."""

    async def send(self, call: Call, arguments: JSON, resumed: JSON | None) -> Result:
        """`resumed` holds the `state` and the `answers` that continue a paused call."""

    def encode(self, call: Call, value: object, has_run: bool) -> Outcome: ...

    def restore(self, result: JSON) -> object: ...


class JsonTarget:
    in_thread = False
    why_async = "its calls are sent to another server"
    reconciler = None

    def __init__(
        self,
        serving: Serving,
        sender: Sender,
        schema: JSON,
        *,
        checks_arguments: bool,
        has_default: Callable[[str], bool] = lambda name: True,
        folders: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        """If `checks_arguments` is false, only the receiver validates the arguments.

        `has_default` says whether leaving an argument out means the default in the schema.
        `folders` gives the folders against which the receiver may resolve a relative path.
        """
        self.sender = sender
        self.output_schema = sender.output_schema
        self.shortcut: Callable[[Call, JSON], Awaitable[Outcome]] | None = self._call_directly
        self.schema = schema
        self.has_default = has_default
        self.word_question = serving.question
        self._folders = folders
        self._name = serving.name
        self._repairs = not serving.setting("strict")
        self._checker = JsonArguments(schema) if checks_arguments else None
        if self._checker:
            self._checker.repairs = self._repairs

    @property
    def destination(self) -> object:
        return self.sender.destination

    @cached_property
    def place(self) -> Place:
        return Place([self.schema], self.schema)

    @cached_property
    def _has_secrets(self) -> bool:
        return has_secrets(self.schema)

    @property
    def for_rules(self) -> RuleView:
        unchecked = None if self._checker else self.schema
        return RuleView((), self.place.declared, unchecked, self.sender.url, self._folders)

    def repair(self, sent: JSON) -> JSON:
        mended: JSON = repaired(sent, self.place) if self._repairs else sent
        return mended

    def masked(self, sent: JSON, masker: Masker) -> JSON:
        if self._checker:
            return masked_arguments(self._checker, sent, masker)
        return self.masked_as_sent(sent, masker)

    def masked_as_sent(self, arguments: JSON, masker: Masker) -> JSON:
        """Mask only the secrets, even in a value that does not fit the schema.

        Such a value may still be sent to the receiver, so the person must be able to read it.
        """
        arguments = decimals_as(unwrapped(arguments, str), str)
        if self._has_secrets:
            arguments = with_declared_masked(arguments, self.place, masker)
        masked: JSON = masker.arguments(arguments)
        return masked

    def restore(self, result: JSON) -> object:
        return self.sender.restore(result)

    def encode(self, call: Call, value: object, has_run: bool) -> Outcome:
        return self.sender.encode(call, value, has_run)

    def prepare(self, call: Call, sent: JSON) -> "PreparedJson":
        return PreparedJson(self, call, sent, self._outgoing(sent))

    def _outgoing(self, sent: JSON) -> JSON:
        """The arguments to send. A number that a float would round becomes a `Decimal`."""
        try:
            arguments = unwrapped(sent, bounded_decimal)
            if self._repairs:
                arguments = _with_numbers_in_text(arguments, self.place)
            if type(arguments) is not dict:
                raise InvalidArgumentsError(["the arguments must be an object"])
            return self._checker.parse(arguments) if self._checker else self.repair(arguments)
        except InvalidArgumentsError as error:
            raise errors.ToolValidationError(error.describe(f"Tool '{self._name}'")) from None

    async def _call_directly(self, call: Call, sent: JSON) -> Outcome:
        result = await self.sender.send(call, self._outgoing(sent), None)
        call.value = result.value
        return result.outcome()


def _with_numbers_in_text(value: Any, place: Place) -> Any:
    """Parse JSON that a host sent as a string, keeping every digit.

    The general repair of such strings would round their numbers.
    """
    if type(value) is str and not place.takes(value) and parsed_if_json(value) is not value:
        parsed = decode_wrapping(value)
        exact = unwrapped(parsed, bounded_decimal)
        if exact != parsed and place.takes(exact):
            value = exact
    if not place.nodes:
        return value
    if type(value) is list:
        return [_with_numbers_in_text(item, place.child(index)) for index, item in enumerate(value)]
    if type(value) is dict:
        return {name: _with_numbers_in_text(value[name], place.child(name)) for name in value}
    return value


class PreparedJson:
    """One call of a JSON target.

    Rules, the question and the comparison of calls see the arguments with the schema's defaults.
    The receiver gets only the arguments that the caller sent.
    """

    def __init__(self, target: JsonTarget, call: Call, sent: JSON, outgoing: JSON) -> None:
        self.sent = sent
        self._target = target
        self._call = call
        self._outgoing = outgoing
        self._resumed: JSON | None = None

    @cached_property
    def values(self) -> JSON:
        completed = with_defaults(self._outgoing, self._target.schema)
        has_default = self._target.has_default
        return self._outgoing | {name: completed[name] for name in completed if has_default(name)}

    def undeclared(self) -> list[str]:
        return undeclared_names(self._outgoing, self._target.schema)

    def masker(self) -> Masker:
        masker = new_masker(self._call)
        self._target.masked_as_sent(self.values, masker)
        return masker

    def recovery(self) -> None:
        return None

    def recorded(self) -> JSON:
        return self._target.masked_as_sent(self.values, new_masker(self._call))

    def whole(self) -> JSON:
        whole: JSON = canonical(self.values)
        return whole

    def comparable(self) -> JSON:
        return {name: comparable(value) for name, value in self.values.items()}

    async def keep_defaults(self) -> None:
        pass  # A schema has only fixed defaults.

    def opened(self, gate: Confirmer | None) -> AbstractAsyncContextManager[object]:
        return contextlib.nullcontext()

    async def validate(self) -> None:
        await self._target.sender.check(self._call, self._outgoing)

    async def invoke(self, function: Function) -> object:
        raise errors.ConfigurationError("An imported tool takes its rules from files.")

    async def question(self) -> str:
        call, target, masker = self._call, self._target, new_masker(self._call)
        shown = target.masked_as_sent(self.values, masker)
        own = target.sender.question(decimals_as(self._outgoing, str), shown, new_masker(call))
        return await target.word_question(call, self.values, shown, masker, own)

    async def reserve(self) -> None:
        pass

    def resume_with(self, state: object, answers: JSON) -> None:
        self._resumed = {"state": state, "answers": answers}

    async def run(self) -> Result:
        return await self._target.sender.send(self._call, self._outgoing, self._resumed)
