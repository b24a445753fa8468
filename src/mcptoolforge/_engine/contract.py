"""All that a server promises its callers, as data in a stable order."""

from collections.abc import Iterable

from mcptoolforge._catalog.registry import Entry
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._tools.spec import Tool

FORMAT = 1


def contract_of(dispatcher: Dispatcher) -> JSON:
    registry = dispatcher.registry
    dispatcher.toolbox.check()
    return present(
        format=FORMAT,
        name=registry.name,
        version=dispatcher.info["version"],
        title=dispatcher.info.get("title"),
        instructions=dispatcher.instructions,
        toolSearch=dispatcher.run.settings.tool_search,
        tools=_described(dispatcher.toolbox.served()),
        resources=_described(registry.resources.values()),
        resourceTemplates=_described(registry.templates.values()),
        prompts=_described(registry.prompts.values()),
    )


def _described(entries: Iterable[Entry]) -> list[JSON]:
    described = []
    for entry in sorted(entries, key=lambda entry: entry._key):
        item = entry._wire() | {"scopes": list(entry._scopes)}
        if isinstance(entry, Tool):
            declared = entry._declared
            item |= {
                "category": entry.category,
                "confirm": declared.is_gated,
                "task": declared.task,
            }
        described.append(item)
    return described
