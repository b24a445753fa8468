"""Which tools have a confirmation card, and how a host that needs cards is told of them."""

import contextlib

from mcptoolforge._approvals.card.page import card_html
from mcptoolforge._calls.call import Call
from mcptoolforge._catalog.listings import Listing, cache_hints
from mcptoolforge._catalog.registry import Entry
from mcptoolforge._extensions.apps.pages import with_script
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol.apps import CARD_URI, PAGE_TYPE
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.forms import LONGEST_NOTE
from mcptoolforge._tools.function_target import FunctionSource
from mcptoolforge._tools.own_names import CARD_TOOL
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge.errors import ConfigurationError

# The keys by which hosts have linked a tool to a page, before and beside `ui.resourceUri`.
_OLDER_LINKS = ("ui/resourceUri", "openai/outputTemplate")
_PAGE_META = {"ui": {"prefersBorder": True}}
_TOOL = {
    "name": CARD_TOOL,
    "description": "Only the confirmation card uses this. It needs the card's ticket.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "ticket": {"type": "string"},
            "action": {"type": "string", "enum": ["look", "approve", "decline"]},
            "version": {"type": "integer"},
            "note": {"type": "string", "maxLength": LONGEST_NOTE},
        },
        "required": ["ticket", "action"],
    },
    "_meta": {"ui": {"visibility": ["app"]}},
}


class _Fixed(Entry):
    needs_apps = True

    def __init__(self, item: JSON, scopes: tuple[str, ...] = ()) -> None:
        self._item = item
        self.scopes = scopes

    def listed(self) -> JSON:
        return self._item


class CardLists:
    """The lists for one state of the catalog. They are made again when the catalog changes."""

    def __init__(self, host: Host) -> None:
        self._host = host
        served = host.toolbox.served()
        # Any app on a connection may read a ticket, and another server's app is not trusted.
        has_foreign_app = any(
            _has_page(tool) and not isinstance(tool.source, FunctionSource) for tool in served
        )
        self.carded: dict[str, ToolSpec] = {}
        if not (has_foreign_app or host.toolbox.serves(CARD_TOOL)):
            self.carded = {tool.name: tool for tool in served if self._needs_card(tool)}
        self.tools = Listing("tools", self._entries)

    def _needs_card(self, tool: ToolSpec) -> bool:
        if _has_page(tool) or tool.is_app_only or tool.is_personal:
            return False
        toolbox = self._host.toolbox
        with contextlib.suppress(ConfigurationError):  # Start-up or a call reports this error.
            if not tool.declared.is_gated and toolbox.guards.has_rules(tool):
                served = toolbox.get(tool.name)
                return bool(served and served.rule_outline and served.rule_outline.needs_card)
        return tool.declared.is_gated

    def _entries(self) -> list[Entry]:
        toolbox, names = self._host.toolbox, set(self.carded)
        if toolbox.search:  # With tool search, a model calls every tool through these two tools.
            has_reads = any(tool.declared.category == "read" for tool in self.carded.values())
            names = {"call_tool", "call_read_tool"} if has_reads else {"call_tool"}
        scopes_of = self._host.run.scopes_of
        entries = [_with_card(e, scopes_of(e)) if e.name in names else e for e in toolbox.listed()]
        return [*entries, _Fixed(_TOOL)]

    def page(self, call: Call) -> Outcome:
        html = with_script(card_html(), "")
        page = {"uri": CARD_URI, "mimeType": PAGE_TYPE, "text": html, "_meta": _PAGE_META}
        return Outcome({"contents": [page]} | cache_hints(call.run.settings, is_private=True))


def _has_page(tool: ToolSpec) -> bool:
    meta = tool.declared.metadata
    is_linked = isinstance(meta.get("ui"), dict) and "resourceUri" in meta["ui"]
    return is_linked or "resourceUri" in tool.ui or any(key in meta for key in _OLDER_LINKS)


def _with_card(tool: ToolSpec, scopes: tuple[str, ...]) -> Entry:
    item = tool.listed_with_apps()
    meta = item.get("_meta", {})
    ui = meta["ui"] if isinstance(meta.get("ui"), dict) else {}
    return _Fixed(item | {"_meta": meta | {"ui": ui | {"resourceUri": CARD_URI}}}, scopes)
