"""All that a server promises its callers, as data in a stable order."""

from collections.abc import Iterable

from mcptoolforge._catalog.prompts import PROMPTS
from mcptoolforge._catalog.registry import Entry
from mcptoolforge._catalog.resources import RESOURCES, TEMPLATES
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol.exact_numbers import unwrapped
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.callers import LOCAL
from mcptoolforge._run.run import Run
from mcptoolforge._tools.spec import TOOLS, ToolSpec

FORMAT = 1


def contract_of(dispatcher: Dispatcher) -> JSON:
    registry = dispatcher.registry
    dispatcher.check()
    run = dispatcher.run
    return present(
        format=FORMAT,
        name=registry.name,
        version=dispatcher.info["version"],
        title=dispatcher.info.get("title"),
        instructions=dispatcher.instructions_for(LOCAL),
        toolSearch=dispatcher.run.settings.tool_search,
        tools=[
            _with_rules(item, dispatcher) for item in _described(dispatcher.toolbox.served(), run)
        ],
        resources=_described(RESOURCES.of(registry).values(), run),
        resourceTemplates=_described(TEMPLATES.of(registry).values(), run),
        prompts=_described(PROMPTS.of(registry).values(), run),
    )


def _with_rules(item: JSON, dispatcher: Dispatcher) -> JSON:
    toolbox = dispatcher.toolbox
    tool = TOOLS.of(dispatcher.registry)[item["name"]]
    served = toolbox.get(tool.name) if toolbox.guards.has_rules(tool) else None
    if served and served.rulebook:
        item |= {"rules": [rule.described() for rule in served.rulebook.rules]}
    if tool.declared.is_audited and tool.declared.category != "write":
        item |= {"audit": True}
    if labels := toolbox.guards.labels(tool):
        item |= {"labels": labels.names}
    return item


def _described(entries: Iterable[Entry], run: Run) -> list[JSON]:
    described = []
    for entry in sorted(entries, key=lambda entry: entry.key):
        item = entry.described() if isinstance(entry, ToolSpec) else entry.listed()
        item = unwrapped(item, float) | {"scopes": list(run.scopes_of(entry))}
        if isinstance(entry, ToolSpec):
            declared = entry.declared
            item = entry.with_ui(item)
            item |= {
                "category": declared.category,
                "confirm": declared.is_gated,
                "task": declared.task,
            }
        described.append(item)
    return described
