"""Suggestions for an argument of a prompt or of a resource template."""

from mcptoolforge._calls.call import Call
from mcptoolforge._catalog.prompts import PROMPTS
from mcptoolforge._catalog.registry import (
    Registry,
)
from mcptoolforge._catalog.resources import RESOURCES, TEMPLATES, Resource
from mcptoolforge._catalog.text_entries import TextEntry
from mcptoolforge._catalog.uri_templates import spelled_plainly
from mcptoolforge._protocol.jsonrpc import (
    INVALID_PARAMS,
    object_param,
    string_param,
)
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ProtocolError

_MOST_VALUES = 100


def nothing_to_complete(key: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, f"Nothing to complete: '{one_line(clipped(key))}'")


async def complete(registry: Registry, call: Call) -> Outcome:
    reference, argument = object_param(call.params, "ref"), object_param(call.params, "argument")
    entry: TextEntry | None
    if reference.get("type") == "ref/prompt":
        entry = PROMPTS.of(registry).get(key := string_param(reference, "name"))
    elif reference.get("type") == "ref/resource":
        key = spelled_plainly(string_param(reference, "uri"))
        entry = TEMPLATES.of(registry).get(key) or RESOURCES.of(registry).get(key)
    else:
        raise ProtocolError(
            INVALID_PARAMS, "Invalid params: 'ref' is a ref/prompt or a ref/resource"
        )
    if entry is None or not call.caller.may(call.run.scopes_of(entry)):
        raise nothing_to_complete(key)
    others = object_param(object_param(call.params, "context"), "arguments")
    name, typed = string_param(argument, "name"), string_param(argument, "value")
    schema = entry.arguments.schema
    if name not in schema["properties"] and not schema.get("additionalProperties"):
        hint = suggestion(name, schema["properties"])
        raise ProtocolError(INVALID_PARAMS, f"Unknown argument: '{one_line(clipped(name))}'{hint}")
    if isinstance(entry, Resource) and entry.template.unsafe_variable(others | {name: typed}):
        values = []  # A completer may list a folder, so it gets no unsafe path.
    else:
        values = await entry.suggest(call, name, typed, others)
    shown = values[:_MOST_VALUES]
    completion = {"values": shown, "total": len(values), "hasMore": len(values) > len(shown)}
    return Outcome({"completion": completion})
