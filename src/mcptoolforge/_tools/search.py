"""A large catalog behind three tools: one that searches, and two that call what it found."""

import copy
import re
import sqlite3
import weakref
from collections import defaultdict
from itertools import product
from typing import Annotated, Any, Protocol

from pydantic import Field

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.context import Context, call_of
from mcptoolforge._catalog.listings import own_versions
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge._tools.pipeline import ServedTool
from mcptoolforge._tools.spec import ToolSpec, compiled_of, function_spec
from mcptoolforge.errors import ToolNotFoundError, ToolValidationError

_MOST_WORDS = 32
# Each field has its own search table. In a shared table, a long description would lower the score
# of a match in the name.
_WEIGHTS = {"name": 3, "title": 2, "tags": 1, "description": 1}
_FOR_READS = "Call a tool that search_tools found and marked as a read."
_FOR_THE_REST = (
    "Call a tool that search_tools found and did not mark as a read. It may change things."
)
_HOW_TO_SEE_MORE = (
    "This schema was cut. To see more, call search_tools with this tool's name as query, and with "
    "part set to a path such as 'spec.containers', or to '.' for the arguments themselves."
)


def _forward(name: str, arguments: dict[str, Any] | None = None) -> None:
    """The signature of both call tools. A call goes straight to the tool that it names.

    name: The tool's name, from search_tools
    arguments: Its arguments, as its inputSchema describes them
    """


class Tools(Protocol):
    def served(self) -> list[ToolSpec]: ...

    def for_model(self) -> list[ToolSpec]: ...

    def find(self, name: str, caller: Caller) -> ServedTool: ...


class Search:
    def __init__(self, toolbox: Tools, run: Run) -> None:
        self._toolbox = toolbox
        self._index: _Index | None = None
        # The search tools get their own registry, so that a call meets only the real tool's
        # middleware.
        own = Registry(None, run.name, run.settings, None)
        finder = function_spec(own, self.search_tools, None, "read", {"output_schema": False})
        self._finder = ServedTool(finder, run, None)
        forwards: list[tuple[str, Any, str]] = [("call_read_tool", "read", _FOR_READS)]
        if not run.settings.read_only:
            forwards.append(("call_tool", None, _FOR_THE_REST))
        self._forwards = {
            name: function_spec(
                own, _forward, name, category, {"description": text, "output_schema": False}
            )
            for name, category, text in forwards
        }
        self.tools = [finder, *self._forwards.values()]

    def listed(self) -> list[ToolSpec]:
        """The search tools, and also the tools that have an app.

        A host learns about an app's page only from the list of tools, so a host that shows apps is
        given those tools too.
        """
        with_apps = [copy.copy(tool) for tool in self._toolbox.served() if tool.ui]
        if not with_apps:
            return self.tools
        for tool in with_apps:
            tool.needs_apps = True
        own = [copy.copy(tool) for tool in self.tools]
        for tool in own:
            # Through the search tools, an app could call a tool that is only for the model.
            tool.ui = {"visibility": ["model"]}
        return own + with_apps

    def forwards(self, name: str) -> bool:
        """Whether this is one of the tools that call another tool by its name."""
        return name in self._forwards

    def target(self, name: str, sent: JSON, caller: Caller) -> tuple[ServedTool, JSON] | None:
        if name == self._finder.name:
            return self._finder, sent
        if (forward := self._forwards.get(name)) is None:
            return None
        arguments = compiled_of(forward.public).arguments
        try:
            wanted = arguments.parse({k: v for k, v in sent.items() if k in arguments.names})
            served = self._toolbox.find(wanted["name"], caller)
        except InvalidArgumentsError as error:
            raise ToolValidationError(error.describe(f"Tool '{name}'")) from None
        except ToolNotFoundError as error:
            raise ToolValidationError(f"{error}\nFind tools with search_tools.") from None
        # A personal tool is checked later, when the caller's version is known.
        if not served.spec.is_personal:
            self.check_forwarding(name, served)
        # A model may put arguments beside `name`. Pass them on to the tool, so that none is
        # silently dropped.
        beside = {key: value for key, value in sent.items() if key not in arguments.names}
        return served, beside | (wanted["arguments"] or {})

    def check_forwarding(self, called_name: str, served: ServedTool) -> None:
        """Refuse a call of anything but a read through `call_read_tool`.

        Hosts run `call_read_tool` without asking the user.
        """
        forward = self._forwards.get(called_name)
        is_for_reads = forward is not None and forward.declared.category == "read"
        if is_for_reads and served.spec.declared.category != "read":
            raise ToolValidationError(f"Tool '{served.name}' is not a read. Use call_tool.")

    async def search_tools(
        self,
        ctx: Context,
        query: str,
        limit: Annotated[int, Field(ge=1, le=25)] = 5,
        part: Annotated[str, Field(max_length=1000)] | None = None,
    ) -> list[JSON]:
        """Find this server's tools, with their schemas. Search before you call anything.

        query: A few words for what you want to do, or a tool's name
        limit: How many tools to give at most
        part: Only if a result says that its schema was cut: the argument to show in full
        """
        call = call_of(ctx)
        caller = call.caller
        if part:
            return [self._part(query.strip(), part, call)]
        ranked = self._index_for(call).ranked(query)
        ranked = sorted(ranked, key=lambda tool: tool.name != query.strip())
        visible = [tool for tool in ranked if caller.may(call.run.scopes_of(tool))]
        return [
            present(
                name=tool.name,
                description=tool.declared.description,
                category=tool.declared.category,
                inputSchema=tool.source.input_schema,
                note=_HOW_TO_SEE_MORE if tool.imported and tool.imported.is_cut else None,
            )
            for tool in visible[:limit]
        ]

    def _index_for(self, call: Call) -> "_Index":
        """Personal tools stay out of the shared index, because their descriptions are private."""
        if call.own_entries.get("tools"):
            return _Index(own_versions(call, self._toolbox.for_model()))
        self._index = self._index or _Index(own_versions(call, self._toolbox.for_model()))
        return self._index

    def _part(self, name: str, path: str, call: Call) -> JSON:
        try:
            found = own_versions(call, [self._toolbox.find(name, call.caller).spec])
            if not found:
                raise ToolNotFoundError(f"Unknown tool: '{name}'")
            [tool] = found
        except ToolNotFoundError as error:
            raise ToolValidationError(f"{error}\nWith part, query must be a tool's name.") from None
        if not tool.imported:
            return {"name": tool.name, "inputSchema": tool.source.input_schema}
        try:
            return {"name": tool.name, "part": path, "partSchema": tool.imported.part(path)}
        except ValueError as error:
            raise ToolValidationError(f"Tool '{tool.name}': {error}") from None

    def forget_index(self) -> None:
        self._index = None


class _Index:
    def __init__(self, tools: list[ToolSpec]) -> None:
        self._tools = tools
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        for table in _WEIGHTS:
            self._db.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(words, tokenize=porter)")
            values = (getattr(tool.public, table) or "" for tool in tools)
            texts = (each if isinstance(each, str) else " ".join(each) for each in values)
            rows = enumerate(" ".join(_words(text)) for text in texts)
            self._db.executemany(f"INSERT INTO {table} (rowid, words) VALUES (?, ?)", rows)

    def ranked(self, query: str) -> list[ToolSpec]:
        words = dict.fromkeys(map(str.lower, _words(query[:2000])[:_MOST_WORDS]))
        if not words:
            return self._tools
        ranks: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for word, table in product(words, _WEIGHTS):
            for row, rank in self._db.execute(f"SELECT rowid, rank FROM {table}(?)", [f'"{word}"']):
                ranks[row][word] += _WEIGHTS[table] * rank
        # Ranks are negative, and the lowest is the best. A tool that matches more of the words
        # ranks better.
        rows = sorted(ranks, key=lambda row: sum(ranks[row].values()) * len(ranks[row]))
        return [self._tools[row] for row in rows]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text))
