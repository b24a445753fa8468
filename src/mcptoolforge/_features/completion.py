"""What prompts and resources share: arguments that arrive as text, and their completion."""

from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from typing import Any

from mcptoolforge._features.registry import (
    Entry,
    Registry,
    checked_description,
    checked_icons,
    checked_scopes,
    checked_text,
)
from mcptoolforge._protocol.jsonrpc import (
    INVALID_PARAMS,
    JSON,
    object_param,
    present,
    string_param,
)
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import canonical, clipped, one_line
from mcptoolforge._runtime.call import Call
from mcptoolforge._runtime.functions import Function
from mcptoolforge._runtime.invocation import run_function
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ProtocolError

Completers = Mapping[str, Callable[..., Any]]

_MOST_VALUES = 100


class TextEntry(Entry):
    def __init__(
        self,
        owner: Registry,
        key: str,
        fn: Callable[..., Any],
        options: Mapping[str, Any],
        allowed: type,
    ) -> None:
        for name in options.keys() - allowed.__annotations__.keys():
            hint = suggestion(name, allowed.__annotations__)
            raise UnservableError(f"there is no option '{name}'{hint}")
        for name in ("name", "mime_type"):
            checked_text(options.get(name), name)
        self._key = key
        self._within = (owner,)
        self._scopes = checked_scopes(options.get("scopes"))
        self.described = present(
            title=checked_text(options.get("title"), "title"),
            description=checked_description(options.get("description"), fn),
            icons=checked_icons(options.get("icons")),
        )
        self.function = Function(fn)
        self.arguments = self.function.own_arguments()
        self.arguments.from_text = True
        self.function.require_body(self.arguments.names)
        self._completers = {
            name: Function(fn) for name, fn in (options.get("complete") or {}).items()
        }
        for name, completer in self._completers.items():
            if name not in self.arguments.schema["properties"]:
                raise UnservableError(f"complete names '{name}', which is not an argument")
            if not completer.inputs:
                raise UnservableError(f"the function that completes '{name}' must take the text")

    async def suggest(self, call: Call, name: str, typed: str, others: JSON) -> Iterable[Any]:
        if (completer := self._completers.get(name)) is None:
            choices = (str(choice) for choice in self.arguments.place.child(name).choices)
            return [choice for choice in choices if choice.lower().startswith(typed.lower())]
        first, *_ = completer.inputs
        unfilled = {
            each.name: None
            for each in completer.inputs.values()
            if each.default is Parameter.empty and each.kind is not Parameter.VAR_KEYWORD
        }
        keywords = unfilled | completer.pick(others) | {first: typed}
        return await run_function(call, self._within[-1], completer, keywords) or ()


async def complete(registry: Registry, call: Call) -> Outcome:
    reference, argument = object_param(call.params, "ref"), object_param(call.params, "argument")
    entry: TextEntry | None
    if reference.get("type") == "ref/prompt":
        entry = registry.prompts.get(key := string_param(reference, "name"))
    elif reference.get("type") == "ref/resource":
        key = string_param(reference, "uri")
        entry = registry.templates.get(key) or registry.resources.get(key)
    else:
        raise ProtocolError(
            INVALID_PARAMS, "Invalid params: 'ref' is a ref/prompt or a ref/resource"
        )
    if entry is None or not call.caller.may(entry._scopes):
        raise ProtocolError(INVALID_PARAMS, f"Nothing to complete: '{one_line(clipped(key))}'")
    others = object_param(object_param(call.params, "context"), "arguments")
    name, typed = string_param(argument, "name"), string_param(argument, "value")
    values = list(await entry.suggest(call, name, typed, others))
    shown = [str(canonical(value)) for value in values[:_MOST_VALUES]]
    completion = {"values": shown, "total": len(values), "hasMore": len(values) > len(shown)}
    return Outcome({"completion": completion})
