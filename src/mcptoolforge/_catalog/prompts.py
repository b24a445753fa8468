"""Prompts: a function that makes messages from arguments."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.invocation import run_function
from mcptoolforge._catalog.registry import CatalogKind, Registry
from mcptoolforge._catalog.text_entries import Completers, TextEntry
from mcptoolforge._protocol.content import to_messages
from mcptoolforge._protocol.jsonrpc import JSON, object_param, present, string_param
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._signatures.callables import UnservableError, name_of
from mcptoolforge._signatures.problems import InvalidArgumentsError, suggestion


class PromptOptions(TypedDict, total=False):
    title: str | None
    description: str | None
    icons: Sequence[Any] | None
    tags: Collection[str] | None
    meta: Mapping[str, Any] | None
    scopes: Collection[str] | None
    complete: Completers | None


class Prompt(TextEntry):
    noun = "Prompt"
    already_registered = errors.PromptAlreadyRegisteredError

    def __init__(
        self, owner: Registry, fn: Callable[..., Any], name: str | None, options: PromptOptions
    ) -> None:
        name = name_of(fn) if name is None else name
        try:
            if not (isinstance(name, str) and name.strip()) or name == "<lambda>":
                raise UnservableError("it needs a name; give it one with name=")
            super().__init__(owner, name, fn, options, PromptOptions)
        except UnservableError as error:
            message = f"Prompt '{name}' cannot be registered: {error}."
            raise errors.PromptRegistrationError(message) from None

    def listed(self) -> JSON:
        schema = self.arguments.schema
        required = schema.get("required", ())
        arguments = [
            present(name=name, description=field.get("description"), required=name in required)
            for name, field in schema["properties"].items()
        ]
        return {"name": self.key, **self.described, "arguments": arguments}

    def is_left_blank(self, name: str, value: Any) -> bool:
        """Whether the person skipped this optional field. A host's form then sends ""."""
        place = self.arguments.place
        if value != "" or not place.is_optional(name):
            return False
        field = place.child(name)
        return "" not in field.choices if field.choices else not field.takes("")


PROMPTS = CatalogKind[Prompt]("prompts")


async def get_prompt(registry: Registry, call: Call) -> Outcome:
    name = string_param(call.params, "name")
    if (prompt := PROMPTS.of(registry).get(name)) is None:
        known = [
            key
            for key, each in list(PROMPTS.of(registry).items())
            if call.caller.may(call.run.scopes_of(each))
        ]
        message = f"Unknown prompt: '{one_line(clipped(name))}'{suggestion(name, known)}"
        raise errors.PromptNotFoundError(message)
    call.caller.require(call.run.scopes_of(prompt))
    sent = object_param(call.params, "arguments")
    try:
        keywords = prompt.arguments.parse(
            {key: value for key, value in sent.items() if not prompt.is_left_blank(key, value)}
        )
    except InvalidArgumentsError as error:
        raise errors.PromptValidationError(error.describe(f"Prompt '{name}'")) from None
    encode = partial(_result, name, prompt.described["description"])
    return Outcome(await run_function(call, prompt.within[-1], prompt.function, keywords, encode))


def _result(name: str, description: str, value: Any) -> JSON:
    # A whole result, such as `mcp.types.GetPromptResult`, is recognized by its attributes.
    if hasattr(value, "messages"):
        description = getattr(value, "description", None) or description
        value = value.messages
    try:
        return {"description": description, "messages": to_messages(value)}
    except (ValueError, TypeError) as error:
        reason = "its content has no JSON form" if type(error) is not ValueError else error
        raise errors.PromptExecutionError(f"Prompt '{name}' cannot be sent: {reason}.") from error
