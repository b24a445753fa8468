"""A CEL condition from a rules file: the checks when it is loaded, and its evaluation."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from mcptoolforge._rules.approvers import Approvers, approvers_in
from mcptoolforge._rules.cel.evaluation import AbsentKeyError, Evaluation, compiled_pattern
from mcptoolforge._rules.cel.syntax import LOOPS, Node, parse
from mcptoolforge._rules.cel.values import TYPES, type_name
from mcptoolforge._rules.cel.vocabulary import CALLER_FIELDS, FUNCTIONS, VARIABLES
from mcptoolforge._rules.conditions import ALL_PATHS, ConditionFailedError, Facts
from mcptoolforge._rules.kinds import NameExpressions, Scope
from mcptoolforge._rules.meaning.literals import Literals
from mcptoolforge._rules.meaning.sql import NEEDS_EXTRA, can_read_sql
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

_DEEPEST = 100
_ARGS = Node("name", "args")
_CALLER = Node("name", "caller")


class CELCondition:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = parse(text)
        nodes = list(_checked_nodes(self.tree, frozenset(), 0))
        # The variables that the condition reads, such as `args` and `caller`.
        self.variables = {node.detail for node in nodes if node.kind == "name"} & VARIABLES.keys()
        self.reads_all_paths = ALL_PATHS in self.variables
        self.caller_fields = _caller_fields_in(nodes)
        self.reads_exposure = "exposed" in self.caller_fields
        self._literals = _literals_in(nodes)
        uses = list(_uses_of_arguments(self.tree))
        named = {name for name, _ in uses if name is not None}
        self.names = None if any(name is None for name, _ in uses) else named
        self.required = named - {name for name, is_tested in uses if is_tested}

    def written_values(self) -> Literals:
        return self._literals

    async def evaluate(self, facts: Facts) -> object:
        result = self._result(self.tree, Evaluation(FUNCTIONS), facts)
        if not isinstance(result, bool):
            raise ConditionFailedError(f"it gives a {type_name(result)} and not a bool")
        return result

    def _result(self, tree: Node, evaluation: Evaluation, facts: Facts) -> Any:
        variables = {name: VARIABLES[name](facts) for name in self.variables}
        try:
            return evaluation.result(tree, variables)
        except RecursionError:
            raise ConditionFailedError("it compares values that are nested too deeply") from None
        finally:
            facts.count_steps(evaluation.steps)


class CELNames(CELCondition):
    """The two expressions that name approvers, checked together as the two items of a list."""

    def __init__(self, expressions: NameExpressions) -> None:
        people, scopes = expressions.people or "null", expressions.scopes or "null"
        for text in (people, scopes):
            # Parse each expression alone first, so that it must be complete, and an error gives the
            # position in the author's own text.
            parse(text)
        super().__init__(f"[({people}\n), ({scopes}\n)]")

    async def evaluate(self, facts: Facts) -> Approvers:
        people, scopes = (self._texts_from(part, facts) for part in self.tree.parts)
        if any(len(each.split()) > 1 for each in scopes):
            raise ConditionFailedError("it gives a scope with a space in it")
        return approvers_in([*people, *map(Scope, scopes)])

    def _texts_from(self, tree: Node, facts: Facts) -> list[str]:
        evaluation = Evaluation(FUNCTIONS)
        try:
            value = self._result(tree, evaluation, facts)
        except AbsentKeyError:
            return []  # For example, this caller has no manager.
        values = list(map(evaluation.read, value)) if isinstance(value, list) else [value]
        for each in values:
            if not (each is None or isinstance(each, str)):
                raise ConditionFailedError(f"it gives a {type_name(each)} and not a name")
        return [each.strip() for each in values if each and each.strip()]


def _checked_nodes(node: Node, loop_variables: frozenset[str], depth: int) -> Iterator[Node]:
    """Yields every node, and raises for a mistake that would otherwise deny each call."""
    if depth > _DEEPEST:
        raise ConfigurationError(f"its condition is nested more than {_DEEPEST} levels deep")
    if node.kind == "name":
        _check_name(node.detail, [*VARIABLES, *loop_variables, *TYPES])
    elif node.kind == "call":
        _check_call(node)
    elif node.kind == "matches":
        _check_pattern(_string_in(node.parts[1]) or "")
    elif node.kind == "field" and node.parts[0] == _CALLER and "caller" not in loop_variables:
        _check_name(node.detail, list(CALLER_FIELDS))
    yield node
    for part in node.parts:
        yield from _checked_nodes(part, loop_variables, depth + 1)
        if node.kind in LOOPS:  # A loop's variable is known in every part but the first.
            loop_variables |= {node.detail}


def _check_name(name: str, known: list[str]) -> None:
    if name not in known:
        variables = ", ".join(VARIABLES).replace("args", "args.NAME")
        hint = suggestion(name, known) or f". It can read {variables}"
        raise ConfigurationError(f"its condition has the unknown name '{name}'{hint}")


def _check_call(call: Node) -> None:
    name = call.detail
    if name == "matches":
        counts = {2}
    else:
        _check_name(name, [*FUNCTIONS, *LOOPS, "has", "matches"])
        counts = {len(overload.takes) for overload in FUNCTIONS.get(name, ())}
    if name == "only_reads" and not can_read_sql():
        raise ConfigurationError(f"its condition calls only_reads(). {NEEDS_EXTRA}")
    if len(call.parts) not in counts:
        raise ConfigurationError(f"its condition gives {name}() the wrong number of arguments")


def _check_pattern(source: str) -> None:
    try:
        compiled_pattern(source)
    except ValueError as error:
        raise ConfigurationError(f"its condition has a bad regular expression: {error}") from None


def _string_in(node: Node) -> str | None:
    return node.detail if node.kind == "literal" and isinstance(node.detail, str) else None


def _literals_in(nodes: list[Node]) -> Literals:
    calls = [node for node in nodes if node.kind == "call"]
    searched = [call.parts[-1] for call in calls if call.detail in ("endsWith", "contains")]
    values = [node.detail for node in nodes if node.kind == "literal"]
    return Literals(
        texts=tuple(dict.fromkeys(each for each in values if isinstance(each, str))),
        fragments=frozenset(filter(None, map(_string_in, searched))),
        numbers=frozenset(each for each in values if isinstance(each, Decimal)),
    )


def _caller_fields_in(nodes: list[Node]) -> set[str]:
    """The fields of `caller` that are read. If `caller` is used as a whole, all fields count."""
    fields = [node.detail for node in nodes if node.kind == "field" and node.parts[0] == _CALLER]
    return set(fields if len(fields) == nodes.count(_CALLER) else CALLER_FIELDS)


def _uses_of_arguments(node: Node) -> Iterator[tuple[str | None, bool]]:
    """Yields each argument's name, and whether the use only tests that it is present.

    The name is None if the use could read any argument.
    """
    parts = node.parts
    if node.kind in ("field", "has") and parts[0] == _ARGS:
        yield node.detail, node.kind == "has"
    elif node.kind == "has":
        yield from ((name, True) for name, _ in _uses_of_arguments(parts[0]))
    elif node.kind == "index" and parts[0] == _ARGS:
        yield _string_in(parts[1]), False
    elif node.kind == "in" and parts[1] == _ARGS:
        yield _string_in(parts[0]), True
    elif node == _ARGS:
        yield None, False
    else:
        for part in parts:
            yield from _uses_of_arguments(part)
