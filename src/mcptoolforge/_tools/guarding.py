"""Which rules hold for which tool, and what the tools of one run share to enforce them."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from itertools import chain
from typing import TYPE_CHECKING

from mcptoolforge._catalog.registry import Registry
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.run import Run, logger
from mcptoolforge._tools.function_target import FunctionSource
from mcptoolforge._tools.sources import Reconciler, ToolTarget
from mcptoolforge._tools.spec import TOOLS, ToolSpec
from mcptoolforge.errors import ConfigurationError

if TYPE_CHECKING:
    from mcptoolforge._catalog.unmatched import UnmatchedPattern
    from mcptoolforge._rules.bound import BoundRule
    from mcptoolforge._rules.controls import Controls
    from mcptoolforge._rules.hints import FileHint
    from mcptoolforge._rules.labels import Labels
    from mcptoolforge._rules.matching import RuleIndex
    from mcptoolforge._rules.meaning.arguments import Hints
    from mcptoolforge._rules.questions import QuestionHint
    from mcptoolforge._rules.rulebook import BudgetUsers, Rulebook
    from mcptoolforge._tools.reconciling import Reconciling
    from mcptoolforge._writes.recorder import Recorder


class Guards:
    """The rules, labels and recorder that the tools of one run share.

    Each part is imported when first needed, so a server with no rules and no writes loads none.
    """

    def __init__(
        self, registry: Registry, run: Run, target_of: Callable[[str], ToolTarget | None]
    ) -> None:
        self._registry = registry
        self._run = run
        self._target_of = target_of
        self._read: dict[Registry, RuleIndex] = {}
        self._hints: dict[Registry, list[FileHint]] = {}
        # This function is set while the server runs, and may be called from any thread.
        self._ask_for_watch: Callable[[], object] | None = None
        self._watches: list[asyncio.Task[None]] = []

    def _file_rules(self, registry: Registry) -> "Sequence[BoundRule]":
        settings = self._run.settings if registry is self._registry else registry.settings
        if not settings.rules:
            return []
        if registry not in self._read:
            from mcptoolforge._rules.files import read_patterns, read_rules
            from mcptoolforge._rules.matching import RuleIndex
            from mcptoolforge._secrets.configured import remember_names

            files = self._run.rules_files
            has_patterns = any(read_patterns(settings.rules, k, files) for k in ("reads", "writes"))
            if has_patterns and not any(each.relay for each in registry.family()):
                raise ConfigurationError(
                    "The keys reads and writes of a rules file are for servers behind the gateway. "
                    "For a tool of your own, use server.read or server.write."
                )
            mounted = None if registry is self._registry else registry.name
            rules = read_rules(settings.rules, files)
            self._run.secret_names[registry] = read_patterns(settings.rules, "secrets", files)
            remember_names(self._run.secret_names[registry])
            self._read[registry] = RuleIndex([rule._replace(mounted=mounted) for rule in rules])
            if self._ask_for_watch:  # A server with a rules file may be mounted at any time.
                self._ask_for_watch()
        return self._read[registry].rules

    def _rules_of_all_files(self) -> "Iterable[BoundRule]":
        return chain.from_iterable(index.rules for index in list(self._read.values()))

    def forget_files(self) -> None:
        self._read, self._hints = {}, {}

    def watch_files(self, apply: Callable[[], None]) -> None:
        """`apply` is called whenever `run.rules_files` has changed."""
        loop = asyncio.get_running_loop()
        self._ask_for_watch = lambda: loop.call_soon_threadsafe(self._begin_watch, apply)
        self._begin_watch(apply)

    def _begin_watch(self, apply: Callable[[], None]) -> None:
        if self._run.rules_files and not (self._watches or self._run.is_stopping):
            from mcptoolforge._rules.reloading import RulesWatch

            watch = RulesWatch(self._run, apply, self._record_change)
            self._watches.append(asyncio.create_task(watch.keep()))
            if shared := self._run.shared_rules:
                self._watches.append(asyncio.create_task(shared.keep(self._record_change)))

    async def _record_change(self) -> None:
        self.recorder.expect_new_rules(self._described)
        await self.recorder.note_rules()

    def _from_files(self, tool: ToolSpec, *, is_outline: bool = True) -> "list[BoundRule]":
        """With `is_outline`, only the first rule of each group is given. See `RuleIndex`."""
        found = list(tool.upstream.profile_rules) if tool.upstream else []
        for registry, key in zip(tool.within, tool.keys, strict=True):
            if self._file_rules(registry):
                from mcptoolforge._tools.upstream_rules import groups_about

                groups = groups_about(tool, key, self._read[registry])
                parts = (group[:1] if is_outline else group for group in groups)
                found += [rule for _, rule in sorted(chain.from_iterable(parts))]
        return found

    def withholding(self, tool: ToolSpec) -> "BoundRule | None":
        """A rule that denies all calls, if an upstream tool lacks an argument for a rule."""
        if not (tool.upstream and (rules := self._from_files(tool))):
            return None
        from mcptoolforge._tools.upstream_rules import missing_argument

        missing = missing_argument(rules, tool)
        return missing.denial() if missing else None

    def has_rules(self, tool: ToolSpec) -> bool:
        if self._suspension and tool.declared.category == "write":
            return True
        if tool.declared.has_rules or self._from_files(tool):
            return True
        labels = self.labels(tool)
        return bool(labels and labels.outbound)

    def labels(self, tool: ToolSpec) -> "Labels | None":
        """None if the tool has no labels. For a plain tool, no labelling code is even imported."""
        hints = list(self._file_hints_about(tool))
        if not (hints or tool.declared.labels or tool.upstream):
            return None
        from mcptoolforge._tools.labelling import labels_of

        labels = labels_of(tool, hints)
        return labels if labels.names else None

    def has_trusted_tools(self) -> bool:
        """Whether any tool is labelled as trusted.

        A `trusted` key in a rules file is enough. On a protected host, the trusted tools may belong
        to another server that reads the same file.
        """
        tools = list(TOOLS.of(self._registry).values())
        return "trusted" in chain.from_iterable(self._top_keys().values()) or any(
            labels.trusted for labels in filter(None, map(self.labels, tools))
        )

    def distrusts(self, server: str, tools: Iterable[ToolSpec]) -> bool:
        """Whether the resources and prompts of an upstream, with these tools, are untrusted."""
        from mcptoolforge._tools.labelling import distrusts_all_of

        hints = [hint for each in self._registry.family() for hint in self._file_hints(each)]
        is_any_untrusted = any(each.untrusted for each in filter(None, map(self.labels, tools)))
        return is_any_untrusted or distrusts_all_of(server, hints)

    @property
    def _suspension(self) -> str | None:
        return self._run.shared_rules.suspension if self._run.shared_rules else None

    def rulebook(
        self, tool: ToolSpec, target: ToolTarget, *, is_outline: bool = False
    ) -> "Rulebook | None":
        """The tool's rulebook, or None if the tool has no rules.

        With `is_outline`, the rulebook raises the same configuration errors and has the same kinds
        of rules, but must not be used to judge a call.
        """
        if not self.has_rules(tool):
            return None
        from mcptoolforge._rules.rulebook import Rulebook, ToolSetting
        from mcptoolforge._tools.upstream_rules import all_names

        view = target.for_rules
        rules = [*view.rules, *self._from_files(tool, is_outline=is_outline)]
        if denial := self.withholding(tool):
            logger.warning("Tool '%s': %s", tool.name, denial.described()["reason"])
            rules = [denial]
        schema = view.unchecked_schema or tool.source.input_schema
        hints, is_write = self.hints_for(tool), tool.declared.category == "write"
        mounted = tool.within[-1].name if tool.within[1:] else None
        budget_users = self._budget_users
        # This tool may have been added after `_budget_users` was computed.
        _note_budgets(budget_users, tool)
        about = schema, hints, is_write, view.url, self._controls, mounted, budget_users
        more = view.folders, all_names(tool), self._rules_of_all_files
        setting = ToolSetting(*about, *more, suspension=self._suspension, server=mounted)
        if facts := tool.upstream:
            setting = setting._replace(server=facts.server, find_root=facts.find_root)
            if facts.profile:
                setting = setting._replace(starts_at_root=facts.profile.starts_paths_at_root)
        if labels := self.labels(tool):
            setting = setting._replace(labels=labels)
        return Rulebook(tool.name, rules, view.arguments, view.unchecked_schema, setting)

    def _file_hints(self, registry: Registry) -> "list[FileHint]":
        settings = self._run.settings if registry is self._registry else registry.settings
        if settings.rules and registry not in self._hints:
            from mcptoolforge._rules.files import read_hints

            self._hints[registry] = read_hints(settings.rules, self._run.rules_files)
        return self._hints.get(registry, [])

    def hints_for(self, tool: ToolSpec) -> "Hints":
        from mcptoolforge._rules.hints import merged

        return merged(self._file_hints_about(tool))

    def question_for(self, tool: ToolSpec) -> "QuestionHint":
        from mcptoolforge._rules.questions import QuestionHint

        hints = (hint.question for hint in self._file_hints_about(tool))
        return reduce(QuestionHint.overruled_by, hints, QuestionHint())

    def _file_hints_about(self, tool: ToolSpec) -> "Iterable[FileHint]":
        """A mounted server's hints come first, so that the outer server overrides them."""
        places = reversed(list(zip(tool.within, tool.keys, strict=True)))
        of_files = (
            hint
            for registry, key in places
            for hint in self._file_hints(registry)
            if hint.applies(_names_of(tool, key))
        )
        return chain(_profile_hints(tool), of_files)

    def _check_hints(self, registry: Registry, must_wait: Callable[[str], bool]) -> None:
        for hint in self._file_hints(registry):
            if must_wait(hint.pattern):
                continue
            tools = list(TOOLS.of(registry).values())
            matching = (tool for tool in tools if hint.applies(_names_of(tool, tool.name)))
            hint.check([tool.source.input_schema for tool in matching])

    @cached_property
    def _budget_users(self) -> "BudgetUsers":
        users: BudgetUsers = {}
        for tool in list(TOOLS.of(self._registry).values()):
            _note_budgets(users, tool)
        return users

    @cached_property
    def _controls(self) -> "Controls":
        from mcptoolforge._rules.controls import Controls

        return Controls(self._run)

    def check_patterns(self, *, trusts_lists: bool = False) -> bool:
        """Check that each pattern in the rules files matches a tool.

        Returns False if the check is incomplete, because an upstream that is down may have the
        tool.
        """
        is_complete = True
        for registry in self._registry.family():
            rules = self._file_rules(registry)
            names_tools = rules or self._file_hints(registry)
            if names_tools:
                from mcptoolforge._tools.upstream_rules import DownServers, check_names

                down = DownServers({} if trusts_lists else registry.prefixes_of_down_upstreams())
                is_complete = is_complete and not down.prefixes
                with down.explaining(registry.upstream_health()):
                    check_names(rules, list(TOOLS.of(registry).values()), down)
                    self._check_hints(registry, down.may_own)
        tools = [t for t in TOOLS.of(self._registry).values() if t.passes(self._run.settings)]
        if is_complete and self._read and any(tool.upstream for tool in tools):
            from mcptoolforge._tools.upstream_rules import check_arguments

            check_arguments([(tool, self._from_files(tool)) for tool in tools])
        return is_complete

    def unmatched_patterns(self) -> "Iterable[UnmatchedPattern]":
        from mcptoolforge._catalog.unmatched import UnmatchedPattern
        from mcptoolforge._tools.upstream_rules import unmatched_in

        for registry in self._registry.family():
            yield from unmatched_in(self._file_rules(registry), registry)
            tools = list(TOOLS.of(registry).values())
            names = {name for tool in tools for name in _names_of(tool, tool.name)}
            for hint in self._file_hints(registry):
                if not (hint.is_shared or hint.pattern == "*" or hint.applies(names)):
                    yield UnmatchedPattern(hint.pattern, f"entry in {hint.file}", names, registry)

    def _described(self) -> JSON:
        in_code = {}
        for tool in list(TOOLS.of(self._registry).values()):
            target = self._target_of(tool.name) if tool.declared.has_rules else None
            if target:
                in_code[tool.name] = [rule.described() for rule in target.for_rules.rules]
        in_files = [
            rule.described() | present(tools=rule.tools and list(rule.tools))
            for registry in self._registry.family()
            for rule in self._file_rules(registry)
        ]
        return present(code=in_code or None, files=in_files or None, keys=self._top_keys() or None)

    def _top_keys(self) -> JSON:
        """What each file says beside its rules, such as which tools count as reads."""
        found = {}
        for path in self._run.rules_files:
            from mcptoolforge._rules.files import read_file

            document = read_file(path, self._run.rules_files)
            if keys := {key: value for key, value in document.items() if key != "rules"}:
                found[path.name] = keys
        return found

    @cached_property
    def recorder(self) -> "Recorder":
        from mcptoolforge._writes.recorder import Recorder

        return Recorder(self._run, self._described)

    @cached_property
    def reconciling(self) -> "Reconciling":
        from mcptoolforge._tools.reconciling import Reconciling

        return Reconciling(self._run, self._reconciler_of)

    def _reconciler_of(self, name: str) -> Reconciler | None:
        target = self._target_of(name)
        return target.reconciler if target else None

    def start(self, tools: Iterable[ToolSpec]) -> None:
        if any(tool.declared.has_reconcile for tool in tools):
            self.reconciling.watch()

    async def stop(self) -> None:
        self._ask_for_watch = None
        for watch in self._watches:
            watch.cancel()
            await asyncio.wait([watch])
        if "recorder" in vars(self):
            await self.recorder.record_counts()


def _note_budgets(users: "BudgetUsers", tool: ToolSpec) -> None:
    if tool.declared.has_rules and isinstance(tool.source, FunctionSource):
        rules = tool.source.compiled.rules
        for rule in rules:
            if rule.kind == "budget":
                users.setdefault(id(rule.rule), {})[tool.name] = rules


def _profile_hints(tool: ToolSpec) -> "list[FileHint]":
    facts = tool.upstream
    if facts is None or facts.profile is None:
        return []
    return facts.profile.hints_for(facts.own_name, facts.arguments)


def _names_of(tool: ToolSpec, key: str) -> set[str]:
    """`key` is the tool's name in the server that has the rules file."""
    return {key, tool.listed_name, *([tool.upstream.own_name] if tool.upstream else [])}
