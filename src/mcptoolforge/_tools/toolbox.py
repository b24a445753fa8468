"""The tools of one run: which are served, and which tool a request calls."""

import contextlib
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from pydantic_core import from_json

from mcptoolforge._calls.call import Call, Deferrer
from mcptoolforge._catalog.health import PER_PERSON
from mcptoolforge._catalog.registry import Entry, Registry
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import JSON, object_param, string_param
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._run.callers import LOCAL, Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._tools.guarding import Guards
from mcptoolforge._tools.own_names import STATUS_TOOL, WITHDRAW_TOOL
from mcptoolforge._tools.pipeline import ServedTool, ToolServices
from mcptoolforge._tools.sources import ToolTarget
from mcptoolforge._tools.spec import TOOLS, ToolSpec, find_spec
from mcptoolforge.errors import ConfigurationError, InsufficientScopeError, ToolNotFoundError

if TYPE_CHECKING:
    from mcptoolforge._catalog.access import Access
    from mcptoolforge._catalog.unmatched import UnmatchedPattern
    from mcptoolforge._rules.kinds import Approval
    from mcptoolforge._tools.search import Search
    from mcptoolforge._writes.answers import StoredRequests
    from mcptoolforge._writes.subject import Subject


class TaskStarter(Protocol):
    def deferrer_for(self, call: Call, tool: ToolSpec) -> Deferrer | None: ...


class Approvals(Protocol):
    def find_requests(self, subject: "Subject") -> "StoredRequests": ...

    def added_tools(self) -> Mapping[str, ToolSpec]:
        """The tools by which callers follow their requests, if any tool needs approval."""


class Toolbox:
    def __init__(
        self, registry: Registry, run: Run, tasks: TaskStarter, approvals: Approvals
    ) -> None:
        self._catalog = TOOLS.of(registry)
        self._registry = registry
        self._approvals = approvals
        self._run = run
        run.scopes_of = self._scopes_of
        self.guards = Guards(registry, run, self._target_of)
        self._services = ToolServices(
            self.guards, tasks.deferrer_for, approvals.find_requests, self.get
        )
        self._served: dict[str, ServedTool] = {}
        # The full name of each tool that is listed under a shorter one.
        self._full_names: dict[str, str] = {}
        self.search: Search | None = None
        if run.settings.tool_search:
            from mcptoolforge._tools import search

            self.search = search.Search(self, run)

    @cached_property
    def access(self) -> "Access":
        from mcptoolforge._catalog.access import Access

        return Access(self._registry, self._run)

    @property
    def _needs_access(self) -> bool:
        """False for a plain server, where nothing can add to an entry's own scopes."""
        settings, registry = self._run.settings, self._registry
        return bool(settings.scopes or settings.rules or registry.children or registry.relay)

    def _scopes_of(self, entry: Entry) -> tuple[str, ...]:
        return self.access.scopes_of(entry) if self._needs_access else entry.scopes

    def served(self) -> list[ToolSpec]:
        return [tool for tool in list(self._catalog.values()) if tool.passes(self._run.settings)]

    def labels(self) -> dict[str, list[str]]:
        """The labels of each served tool that has any."""
        found = {tool.name: self.guards.labels(tool) for tool in self.served()}
        return {name: labels.names for name, labels in found.items() if labels}

    def serves(self, name: str) -> bool:
        tool = self._catalog.get(name)
        return bool(tool and tool.passes(self._run.settings))

    def listed(self) -> Iterable[ToolSpec]:
        tools = self.search.listed() if self.search else self.served()
        tools = [tool for tool in tools if not self.guards.withholding(tool)]
        added = self._approvals.added_tools().values()
        return [*tools, *(each for each in added if not self.serves(each.name))]

    def stoppable_names(self) -> set[str]:
        """Each name by which a stop finds one of the writes or outbound tools."""
        served = filter(None, (self.get(tool.name) for tool in self.served()))
        policies = [each.policy for each in served]
        halted = [each for each in policies if each.is_write or each.is_outbound]
        return {name for each in halted for name in (each.tool, *each.tool_names)}

    def has_approval_rules(self) -> bool:
        return any(self._with_approval_rules())

    def approval_rules(self) -> "Iterator[tuple[str, Approval]]":
        """Each with the name of its tool."""
        from mcptoolforge._rules.kinds import Approval

        for served in self._with_approval_rules():
            for each in served.rulebook.rules if served.rulebook else ():
                if isinstance(each.rule, Approval):
                    yield served.name, each.rule

    def _with_approval_rules(self) -> Iterator[ServedTool]:
        for tool in self.served():
            # Start-up, or a call of that tool, reports a rule that cannot be used.
            with contextlib.suppress(ConfigurationError):
                served = self.get(tool.name) if self.guards.has_rules(tool) else None
                if served and served.rule_outline and served.rule_outline.has_approvals:
                    yield served

    def _added_tool(self, name: str) -> ServedTool | None:
        spec = self._approvals.added_tools().get(name)
        return ServedTool(spec, self._run, None) if spec else None

    def check(self) -> None:
        """Raise every configuration error that can be found at start-up."""
        settings = self._run.settings
        tags = {tag for tool in self._catalog.values() for tag in tool.declared.tags}
        for kind, wanted, known in (
            ("tool", settings.tools, self._every_name()),
            ("tag", settings.tags, tags),
        ):
            for name in (name for name in wanted or () if name not in known):
                hint = suggestion(name, known) or "."
                if self._registry.prefixes_of_down_upstreams():
                    continue  # The upstream that is down may have this tool.
                raise ConfigurationError(
                    f"The `{kind}s` setting lists '{name}', but there is no such {kind}{hint}"
                )
        for unmatched in self._unmatched_patterns():
            unmatched.refuse_needless_prefix()
        self.check_patterns()
        if self._needs_access:
            self.access.check_mounts()
        for tool in self.served():
            if any(registry.middleware for registry in tool.within) or self.guards.has_rules(tool):
                self.get(tool.name)
            elif not tool.imported:
                _ = tool.source.input_schema
        if self._run.has_remote_store and self._stores_calls():
            from mcptoolforge._secrets.keys import require_keys

            require_keys(self._run.store_url)

    def check_patterns(self, *, trusts_lists: bool = False) -> bool:
        """Check that each pattern in the rules and scopes matches something.

        Returns False if the check is incomplete, because an upstream that is down may have a match.
        """
        are_rules_checked = self.guards.check_patterns(trusts_lists=trusts_lists)
        if not self._needs_access:
            return are_rules_checked
        return self.access.check_patterns(trusts_lists=trusts_lists) and are_rules_checked

    def _has_personal_upstream(self) -> bool:
        return PER_PERSON in self._registry.upstream_health().values()

    def _unmatched_patterns(self) -> "list[UnmatchedPattern]":
        """The patterns that `check_patterns` may let pass for good, since people's lists differ."""
        if not self._has_personal_upstream():
            return []
        return [*self.guards.unmatched_patterns(), *self.access.unmatched_patterns()]

    def warn_of_unmatched_patterns(self) -> None:
        problems = [each.problem for each in self._unmatched_patterns()]
        if not problems and self._has_personal_upstream():
            # Every pattern matches, but a rule may still name an argument that its tools lack.
            try:
                self.check_patterns(trusts_lists=True)
            except ConfigurationError as error:
                problems = [str(error)]
        for problem in dict.fromkeys(problems):
            logger.warning("%s Only the tools that people have listed are known.", problem)

    def _stores_calls(self) -> bool:
        """Whether any call may be stored. Every upstream counts, since it may add a write later."""
        return bool(self._registry.upstream_health()) or any(
            tool.declared.is_audited
            or tool.declared.task
            or self.guards.has_rules(tool)
            or self.guards.labels(tool)
            for tool in self.served()
        )

    def _every_name(self) -> dict[str, str]:
        """Maps each name that a call may use to the tool's own name."""
        names = {name: name for name in self._catalog}
        for tool in self._catalog.values():
            other = names.setdefault(tool.listed_name, tool.name)
            if other != tool.name:
                raise ConfigurationError(
                    f"The tools '{tool.name}' and '{other}' would both be listed as "
                    f"'{tool.listed_name}'. Rename one of them."
                )
        return names

    def changed(self, what: str) -> None:
        if what == "wiring":
            for served in list(self._served.values()):
                served.is_wired = False
        elif what == "tools" and self.search:
            self.search.forget_index()

    def forget_rules(self) -> None:
        self.guards.forget_files()
        self.access.forget_files()
        for served in list(self._served.values()):
            served.forget_rules()

    def get(self, name: str) -> ServedTool | None:
        if name not in self._catalog:
            name = self._full_name(name)
        tool, served = self._catalog.get(name), self._served.get(name)
        if served is None or served.spec is not tool:
            self._served.pop(name, None)
            if tool is None or not tool.passes(self._run.settings):
                return None
            served = self._served[name] = ServedTool(tool, self._run, self._services)
        if not served.is_wired:
            served.wire()
        return served

    def _target_of(self, name: str) -> ToolTarget | None:
        served = self.get(name)
        return served.target if served else None

    def _full_name(self, listed_name: str) -> str:
        if listed_name not in self._full_names:
            tool = find_spec(self._catalog, listed_name)
            if tool is None:
                return listed_name
            self._full_names[listed_name] = tool.name
        return self._full_names[listed_name]

    def for_model(self) -> list[ToolSpec]:
        """The tools that a model may find, call, or hear of in an error."""
        withholding = self.guards.withholding
        return [tool for tool in self.served() if not (tool.is_app_only or withholding(tool))]

    def find(self, name: str, caller: Caller, client: Client | None = None) -> ServedTool:
        """An app-only tool is found only for a `client` that shows apps."""
        served = self.get(name)
        if served and served.spec.is_app_only and not (client and client.shows_apps):
            served = None
        if served is None and name in (STATUS_TOOL, WITHDRAW_TOOL):
            served = self._added_tool(name)
        if served is None:
            scopes_of = self._run.scopes_of
            shared = [tool for tool in self.for_model() if not tool.is_personal]
            known = [tool.name for tool in shared if caller.may(scopes_of(tool))]
            hint = suggestion(name, known)
            raise ToolNotFoundError(f"Unknown tool: '{one_line(clipped(name))}'{hint}")
        if served.scopes:
            caller.require(served.scopes)
        return served

    def target(self, call: Call, caller: Caller | None = None) -> tuple[ServedTool, JSON]:
        """The tool that a request really calls, and its arguments."""
        caller = caller or call.caller
        name = string_param(call.params, "name")
        sent: Any = call.params.get("arguments")
        if type(sent) is not dict:
            if isinstance(sent, str) and not self._run.settings.strict:
                with contextlib.suppress(ValueError):
                    sent = from_json(sent, allow_inf_nan=False)
            sent = object_param({"arguments": sent}, "arguments")
        if self.search and (found := self.search.target(name, sent, caller)):
            return found
        return self.find(name, caller, call.client), sent

    def bound_request(self, call: Call) -> list[object] | None:
        """The request that a sealed state is bound to, without arguments that the host adds."""
        served, sent = self.target(call)
        return [call.method, served.name, served.without_ignored(sent)] if served.ignored else None

    def call(self, call: Call) -> Awaitable[Outcome]:
        try:
            served, sent = self.target(call)
        except InsufficientScopeError as refusal:
            # This look-up only names the tool in the trail.
            served, sent = self.target(call, LOCAL)
            return served.refuse(call, sent, refusal)
        call.tool, call.sent = served, sent
        if served.spec.is_personal:
            return self._call_own_version(served, call, sent)
        return served.call(call, sent)

    async def _call_own_version(self, served: ServedTool, call: Call, sent: JSON) -> Outcome:
        own = call.tool = await served.version_for(call)
        if self.search:
            self.search.check_forwarding(call.params["name"], own)
        return await own.call(call, sent)
