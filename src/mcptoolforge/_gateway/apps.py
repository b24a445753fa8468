"""An upstream's page calls tools by name, and here their names may have a prefix."""

from collections.abc import Iterable

from mcptoolforge._catalog.registry import Entry
from mcptoolforge._gateway.tools import UpstreamTool
from mcptoolforge._protocol.apps import PAGE_TYPE, SCRIPT_START
from mcptoolforge._protocol.outcomes import Outcome


def with_prefix(read: Outcome, uri: str, tools: Iterable[Entry]) -> Outcome:
    """Add the tools' prefix to our script in an app's page. Any other page passes unchanged."""
    relayed = [tool for tool in tools if isinstance(tool, UpstreamTool)]
    prefixes = {_prefix_of(tool) for tool in relayed if _shows(tool, uri)}
    # If two servers have this URI, the page must not call the tools of the wrong one.
    if len(prefixes) != 1:
        return read
    start = SCRIPT_START + prefixes.pop()
    match read.fields.get("contents"):
        case [{"mimeType": kind, "text": str(html)} as page] if kind == PAGE_TYPE:
            changed = {**page, "text": html.replace(SCRIPT_START, start, 1)}
            return Outcome(read.fields | {"contents": [changed]})
    return read


def _shows(tool: UpstreamTool, uri: str) -> bool:
    ui = tool.declared.metadata.get("ui")
    return isinstance(ui, dict) and ui.get("resourceUri") == uri


def _prefix_of(tool: UpstreamTool) -> str:
    """The tool's prefix. It is empty if the name had to be shortened or respelled."""
    own_name = tool.source.definition["name"]
    if tool.name.endswith(own_name):
        return tool.name.removesuffix(own_name)
    return ""
