"""A rule's `when`: a Python function, or an expression in a file."""

import ast
import copy
import hashlib
import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from mcptoolforge._calls.functions import Function
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.meaning.literals import Literals, in_function
from mcptoolforge._rules.meaning.paths import JUDGING
from mcptoolforge._run.callers import Caller
from mcptoolforge._signatures.callables import innermost, name_of

# The name by which a condition reads every path in a call.
ALL_PATHS = "all_paths"
# The name by which a condition reads the caller, unless the tool has an argument of that name.
CALLER = "caller"
WHEN_NEEDS_EXTRA = "A rule with `when` needs the extra 'rules'. Install the package again with it."


class ConditionFailedError(Exception):
    """A condition in a file has no value for this call. The message quotes no argument."""


class ConditionTooCostlyError(Exception):
    """A condition in a file was stopped, because it took too many steps for this call."""


class Facts(NamedTuple):
    """What a condition can know about a call."""

    tool: str
    caller: Caller
    # The validated arguments, with defaults filled in.
    values: JSON
    # Calls a function with the arguments and dependencies that it names, as for a validator.
    invoke: Callable[[Function], Awaitable[Any]]
    # The dotted names that were sent, and that the tool's schema does not have.
    undeclared: Sequence[str] = ()
    # These two fields describe one reading of the call. `respelled` names the arguments that differ
    # from what was sent, and `all_paths` lists every path in the reading.
    respelled: Collection[str] = ()
    all_paths: Sequence[str] = ()
    # A condition in a file reports its steps here, since all of a call's conditions share a limit.
    count_steps: Callable[[int], None] = lambda steps: None
    # Whether the caller has read untrusted text in the last day.
    is_exposed: bool = False

    def of_caller(self) -> JSON:
        principal = self.caller.principal
        return {
            "subject": principal.subject if principal else self.caller.identity,
            "issuer": principal.issuer if principal else "",
            "scopes": sorted(self.caller.scopes or ()),
            "claims": principal.claims if principal else {},
            "exposed": self.is_exposed,
        }


class Condition(Protocol):
    @property
    def text(self) -> str:
        """The condition as people see it. The text changes whenever the condition does."""

    @property
    def names(self) -> Collection[str] | None:
        """The arguments that the condition reads. None if it may read any."""

    @property
    def required(self) -> Collection[str]:
        """The arguments that a tool must have for this condition to be judged."""

    @property
    def reads_all_paths(self) -> bool: ...

    @property
    def reads_exposure(self) -> bool: ...

    def written_values(self) -> Literals:
        """The texts and numbers with which the condition compares arguments."""

    async def evaluate(self, facts: Facts) -> object: ...


class PythonCondition:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.function = Function(fn)
        inputs = [each for part in self.function.tree() for each in part.inputs.values()]
        takes_all = any(each.kind is each.VAR_KEYWORD for each in inputs)
        self.names = None if takes_all else {each.name for each in inputs}
        self.required = {
            each.name
            for each in inputs
            if each.default is each.empty and each.kind is not each.VAR_KEYWORD
        } - {ALL_PATHS, CALLER}
        self.reads_exposure = CALLER in self.function.inputs
        self.reads_all_paths = ALL_PATHS in self.function.inputs
        # A dependency runs only once for each call, so it sees these arguments as they were sent,
        # and not in each reading.
        self.read_by_dependencies = {
            name for part in list(self.function.tree())[1:] for name in part.inputs
        }
        self._literals: Literals | None = None

    def written_values(self) -> Literals:
        """The function's literals.

        They are collected only once. Otherwise a path that the function saves in a variable, for
        example to log it, would later count as a literal.
        """
        if self._literals is None:
            self._literals = in_function(self.function.fn)
        return self._literals

    @cached_property
    def text(self) -> str:
        """A lambda's own source. For a function, its name and a digest of its source."""
        fn = innermost(self.function.fn)
        node = _definition_of(fn)
        if isinstance(node, ast.Lambda):
            return ast.unparse(node.body)
        if node is None:
            return name_of(fn)
        return f"{name_of(fn)} #{hashlib.sha256(ast.unparse(node).encode()).hexdigest()[:8]}"

    async def evaluate(self, facts: Facts) -> object:
        respelled = {name: facts.values[name] for name in facts.respelled}
        added: JSON = {ALL_PATHS: list(facts.all_paths)} if self.reads_all_paths else {}
        if self.reads_exposure and CALLER not in facts.values:
            added[CALLER] = SimpleNamespace(**facts.of_caller())
        judging = JUDGING.get()

        def call(**keywords: Any) -> Any:
            # A plain function runs in the call's own thread, which has other context variables.
            token = JUDGING.set(judging)
            try:
                return self.function.call(**keywords | self.function.pick(respelled) | added)
            finally:
                JUDGING.reset(token)

        on_this_reading = copy.copy(self.function)
        on_this_reading.call = call
        return await facts.invoke(on_this_reading)


def _definition_of(fn: Any) -> ast.AST | None:
    try:
        module = ast.parse("".join(inspect.findsource(fn)[0]))
        code = fn.__code__
    except (OSError, TypeError, SyntaxError, AttributeError):
        return None
    # Several lambdas may share a line, so tell them apart by the positions of their instructions.
    places = {(line, start) for line, _, start, end in code.co_positions() if line and end}
    for node in ast.walk(module):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            parts = [part for part in ast.walk(node.body) if isinstance(part, ast.expr)]
            if not places.isdisjoint((part.lineno, part.col_offset) for part in parts):
                return node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
            # The function is matched by its name too, since a lambda in a decorator may be on the
            # function's first line.
            first_line = min(each.lineno for each in (node, *node.decorator_list))
            if first_line == code.co_firstlineno:
                return node
    return None
