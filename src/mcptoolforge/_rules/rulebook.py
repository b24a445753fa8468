"""All the rules of one tool, checked against it. `ruling.py` applies them to a call."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import BoundRule, is_argument
from mcptoolforge._rules.controls import Controls
from mcptoolforge._rules.files import unusable
from mcptoolforge._rules.kinds import Approval, Ask, Budget, Grant, Once
from mcptoolforge._rules.labels import Labels
from mcptoolforge._rules.meaning.arguments import ArgumentFinder, Hints
from mcptoolforge._rules.meaning.paths import Disk
from mcptoolforge._rules.meaning.readings import CallMeaning
from mcptoolforge._rules.meaning.sql import NEEDS_EXTRA, can_read_sql
from mcptoolforge._rules.meaning.urls import parse_url
from mcptoolforge._run.run import logger
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._signatures.repairs import Place
from mcptoolforge.errors import RuleRefusedError

# Maps the id of each `Budget` in the code to the tools that use it, each with all its rules.
BudgetUsers = dict[int, dict[str, Sequence[BoundRule]]]


class ToolSetting(NamedTuple):
    """What rules need to know of a tool, to tell what its arguments mean."""

    schema: JSON
    hints: Hints
    is_write: bool
    # Where the tool's calls are sent, if that is a URL.
    url: str | None
    controls: Controls
    # The name of the mounted server that declared the tool.
    mounted: str | None
    budget_users: BudgetUsers
    # Returns the folders against which an upstream may resolve a relative path.
    folders: Callable[[], Sequence[str]]
    # The tool's names, against which a file's patterns are matched.
    names: Collection[str]
    # Gives the rules of every file, whatever tools they are about.
    file_rules: Callable[[], Iterable[BoundRule]]
    # If allows and grants are suspended, the sentence that says why.
    suspension: str | None = None
    # Identifies the tool's server among the servers behind one gateway.
    server: object = None
    # Returns the folder that the tool's server was given, if it was given exactly one.
    find_root: Callable[[], str | None] | None = None
    # True if the server's profile says that relative paths start at the folder from `find_root`.
    starts_at_root: bool = False
    labels: Labels = Labels()


class Rulebook:
    def __init__(
        self,
        tool: str,
        rules: Sequence[BoundRule],
        arguments: Collection[str],
        unchecked_schema: JSON | None,
        setting: ToolSetting,
    ) -> None:
        """`unchecked_schema` is for a tool whose arguments are passed on without validation."""
        self.tool = tool
        self.rules = rules
        self._arguments = arguments
        self.setting = setting
        receiver = parse_url(setting.url) if setting.url else None
        self._is_local = receiver is None or receiver.is_this_machine
        self.finder = ArgumentFinder(tool, setting.schema, setting.hints)
        self.once = [(each, each.rule) for each in rules if isinstance(each.rule, Once)]
        self.budgets = [(each, each.rule) for each in rules if isinstance(each.rule, Budget)]
        self.grants = [(each, each.rule) for each in rules if isinstance(each.rule, Grant)]
        # A profile asks about only a few calls of a read, so its rules alone do not justify showing
        # a card with every call.
        self.needs_card = any(isinstance(e.rule, Ask) and e.origin != "profile" for e in rules)
        self.needs_card |= setting.labels.outbound
        self.can_ask = setting.labels.outbound or any(isinstance(e.rule, Ask) for e in rules)
        self.reads_exposure = any(e.reads_exposure for rule in rules for e in rule.expressions)
        self.has_approvals = any(isinstance(each.rule, Approval) for each in rules)
        self.can_gate = self.can_ask or self.has_approvals or self.has_limits
        self.unchecked_schema = (
            Place([unchecked_schema], unchecked_schema) if unchecked_schema else None
        )
        for each in rules:
            for name in each.required:
                if not is_argument(name, arguments):
                    hint = suggestion(name, arguments)
                    raise unusable(each.place, f"the tool '{tool}' has no argument '{name}'{hint}")
        _check_names_differ(tool, rules)
        if self.finder.takes_sql and not can_read_sql():
            logger.warning(
                "No rule or grant allows a call of '%s' that holds SQL. %s", tool, NEEDS_EXTRA
            )

    @property
    def has_limits(self) -> bool:
        return bool(self.once or self.budgets)

    def refusal(self, rule: BoundRule, reason: str) -> RuleRefusedError:
        return RuleRefusedError(f"Tool '{self.tool}' did not run. {reason}", rule.label)

    def meaning_of(self, values: JSON, *, from_root: bool = False) -> CallMeaning:
        """A folder that a rules file gives in `relative_to` overrides the server's root."""
        find_root = self.setting.find_root if from_root or self.setting.starts_at_root else None
        return self.meaning_from(find_root() if find_root else None, values)

    def meaning_from(self, root: str | None, values: JSON) -> CallMeaning:
        folder, others = self.setting.hints.folder or root, self.setting.folders()
        disk = Disk(folder, is_local=self._is_local, maybe_from=others)
        return CallMeaning(values, self.finder, disk)

    def others_with(self, budget: Budget) -> Mapping[str, Sequence[BoundRule]]:
        """The other tools that use this same `Budget` object, each with its rules from code."""
        users = self.setting.budget_users.get(id(budget), {})
        return {tool: rules for tool, rules in list(users.items()) if tool != self.tool}

    def path_of(self, name: str) -> list[str]:
        """Split a dotted name by the tool's declared arguments.

        What was sent must not decide this, since a caller could send a key with dots in it.
        """
        return [name] if name in self._arguments else name.split(".")


def _check_names_differ(tool: str, rules: Sequence[BoundRule]) -> None:
    """Refuses a name that is used twice, since a write can add to a sum or take a key only once."""
    seen: dict[tuple[str, str, str], BoundRule] = {}
    for rule in rules:
        if isinstance(rule.rule, Once | Budget) and (name := rule.rule.name):
            first = seen.setdefault((rule.kind, rule.author, name), rule)
            if first.rule != rule.rule or first.condition is not rule.condition:
                reason = f"on the tool '{tool}', {first.label} also has the name '{name}'"
                raise unusable(rule.place, reason)
