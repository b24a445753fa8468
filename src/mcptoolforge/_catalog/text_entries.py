"""What prompts and resources share: arguments that arrive as text, and their completion."""

import json
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from typing import Any, ClassVar

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.functions import Function
from mcptoolforge._calls.invocation import run_function
from mcptoolforge._catalog.registry import (
    Entry,
    Registry,
    checked_description,
    checked_icons,
    checked_meta_keys,
    checked_scopes,
    checked_text,
)
from mcptoolforge._protocol.content import wire_form
from mcptoolforge._protocol.jsonrpc import (
    JSON,
    present,
)
from mcptoolforge._protocol.values import canonical
from mcptoolforge._run.settings import is_string_list
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.problems import suggestion

Completers = Mapping[str, Callable[..., Any]]


class TextEntry(Entry):
    # Whether clients are shown a description for each argument.
    _lists_arguments: ClassVar[bool] = True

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
        self.key = key
        self.within = (owner,)
        self.scopes = checked_scopes(options.get("scopes"))
        self.described = present(
            title=checked_text(options.get("title"), "title"),
            description=checked_description(
                options.get("description"), fn, not self._lists_arguments
            ),
            icons=checked_icons(options.get("icons")),
            _meta=_checked_meta(options.get("meta"), options.get("tags")) or None,
        )
        self.function = _function(fn, owner)
        self.arguments = self.function.own_arguments()
        self.arguments.from_text = True
        self.function.require_body(self.arguments.names)
        completers = options.get("complete") or {}
        if not isinstance(completers, Mapping):
            raise UnservableError("complete must be a dict from an argument's name to a function")
        self._completers = {name: _function(fn, owner) for name, fn in completers.items()}
        for name, completer in self._completers.items():
            if name not in self.arguments.schema["properties"]:
                raise UnservableError(f"complete names '{name}', which is not an argument")
            for dependency in completer.dependencies.values():
                dependency.require_inputs_among(completer.inputs)

    async def suggest(self, call: Call, name: str, typed: str, others: JSON) -> list[str]:
        """Suggest values for an argument.

        Only those that begin with `typed` are kept, unless the completer takes the typed text and
        so does its own filtering.
        """
        if (completer := self._completers.get(name)) is None:
            return _beginning_with(typed, _texts(self.arguments.place.child(name).choices))
        named = [p for p in completer.inputs.values() if p.kind is not Parameter.VAR_KEYWORD]
        known = self.arguments.schema["properties"]
        keywords: JSON = {each.name: None for each in named if each.default is Parameter.empty}
        keywords |= completer.pick({key: others[key] for key in known if key in others})
        if named:
            keywords[named[0].name] = typed
        values = await run_function(call, self.within[-1], completer, keywords, _suggested)
        return values if named else _beginning_with(typed, values)


def _function(fn: Callable[..., Any], owner: Registry) -> Function:
    function = Function(fn)
    if not owner.run_in_thread:
        function.may_await = True  # Such a function is run on the loop.
    return function


def _suggested(found: Any) -> list[str]:
    return _texts([found] if found is None or isinstance(found, str) else found)


def _texts(values: Iterable[Any]) -> list[str]:
    plain = (each if type(each) is str else canonical(each) for each in values if each is not None)
    return [each if isinstance(each, str) else json.dumps(each) for each in plain]


def _beginning_with(typed: str, values: list[str]) -> list[str]:
    prefix = typed.casefold()
    return [value for value in values if value.casefold().startswith(prefix)]


def checked_object(value: Any, what: str) -> JSON:
    try:
        found = json.loads(json.dumps({} if value is None else wire_form(value), allow_nan=False))
    except (TypeError, ValueError):
        found = None
    if not isinstance(found, dict):
        raise UnservableError(f"{what} must be a dict of JSON data")
    return found


def _checked_meta(meta: Any, tags: Any) -> JSON:
    if tags is not None and not is_string_list(tags):
        raise UnservableError("tags must be a list of non-empty strings")
    return checked_meta_keys(checked_object(meta, "meta")) | present(
        tags=sorted(set(tags or ())) or None
    )
