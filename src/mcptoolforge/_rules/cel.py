"""Conditions in a rules file, in the Common Expression Language.

Every number is a `Decimal`, so that money is exact, and `20`, `20.0` and `20.00` are equal. Of the
packages for CEL, only cel-python lets its numbers be replaced. It is the smallest, too.
"""

import decimal
import functools
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import RootModel, Secret, SecretBytes, SecretStr

from mcptoolforge._protocol.values import canonical
from mcptoolforge._rules.conditions import Facts
from mcptoolforge._signatures.equality import named_parts
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

try:
    import celpy
    from celpy import celtypes, evaluation
    from celpy.celparser import CELParseError
    from lark import Token, Tree
except ImportError as missing:
    raise ConfigurationError(
        "A rule with `when` needs the extra 'rules'. Install the package again with it."
    ) from missing

_VARIABLES = ("args", "tool", "caller")
_CALLER = ("subject", "issuer", "scopes", "claims")
_MACROS = ("has", "all", "exists", "exists_one", "map", "filter", "dyn")
_NUMBERS = ("INT_LIT", "UINT_LIT", "FLOAT_LIT")
_PRECISION = 400


class CELCondition:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            tree = _environment().compile(text)
        except CELParseError as error:
            raise ConfigurationError(
                f"its condition does not compile, at line {error.line}, column {error.column}: "
                f"{text.strip()}{_look_alike(text)}"
            ) from None
        _check_names(tree)
        uses = list(_uses_of_arguments(tree))
        named = {name for name, _ in uses if name is not None}
        self.names = None if any(name is None for name, _ in uses) else named
        self.required = named - {name for name, is_tested in uses if is_tested}
        self._numbers = _take_out_numbers(tree)
        self._program = _environment().program(tree, functions=_functions())

    async def evaluate(self, facts: Facts) -> object:
        values, principal = facts.values, facts.caller.principal
        if self.names is not None:
            values = {name: values[name] for name in self.names if name in values}
        caller = {
            "subject": principal.subject if principal else facts.caller.identity,
            "issuer": principal.issuer if principal else "",
            "scopes": sorted(facts.caller.scopes or ()),
            "claims": principal.claims if principal else {},
        }
        known = {"args": _as_cel(values), "tool": _as_cel(facts.tool), "caller": _as_cel(caller)}
        with decimal.localcontext(prec=_PRECISION):
            result = self._program.evaluate(known | self._numbers)
        return bool(result) if isinstance(result, celtypes.BoolType) else result


def _look_alike(text: str) -> str:
    """Text that is pasted from a page or a chat may have characters that only look right."""
    found = re.search("[\u00a0\u200b\u202f\u3000\u2018\u2019\u201c\u201d]", text)
    if found is None:
        return ""
    return f". It has a {unicodedata.name(found[0]).lower()}. Type that character again"


@functools.cache
def _environment() -> celpy.Environment:
    return celpy.Environment()


def _check_names(tree: Tree[Token]) -> None:
    """CEL would find these only when a call comes, and every call would then be denied."""
    known = {*_VARIABLES, *evaluation.base_functions}
    for node in tree.find_data("member_dot_arg"):
        if node.children[1] in _MACROS and node.children[2:]:
            known.add(str(_name_of(_parts(node.children[2])[0])))  # The macro's own variable.
    for node in tree.iter_subtrees():
        name, choices = None, known
        if node.data == "ident":
            name = str(node.children[0])
        elif node.data in ("ident_arg", "member_dot_arg"):
            name = str(node.children[node.data == "member_dot_arg"])
            choices = {*evaluation.base_functions, *_MACROS}
        elif node.data == "member_dot" and _name_of(node.children[0]) == "caller":
            name, choices = str(node.children[1]), set(_CALLER)
        if name is not None and name not in choices:
            hint = suggestion(name, choices) or ". It can read args.NAME, tool and caller"
            raise ConfigurationError(f"its condition has the unknown name '{name}'{hint}")


def _parts(node: Any) -> list[Any]:
    return list(node.children)


def _innermost(node: Any) -> Any:
    """The grammar wraps each value in a node for every level of precedence."""
    while isinstance(node, Tree) and len(node.children) == 1:
        if not isinstance(node.children[0], Tree):
            break
        node = node.children[0]
    return node


def _name_of(node: Any) -> str | None:
    node = _innermost(node)
    return str(node.children[0]) if node.data == "ident" else None


def _text_of(node: Any) -> str | None:
    node = _innermost(node)
    is_text = node.data == "literal" and node.children[0].type == "STRING_LIT"
    return str(evaluation.celstr(node.children[0])) if is_text else None


def _uses_of_arguments(node: Any) -> Iterator[tuple[str | None, bool]]:
    """Each argument that is read, and whether that only tests for it. None stands for any."""
    if not isinstance(node, Tree):
        return
    first, *rest = node.children or [None]
    if node.data == "member_dot" and _name_of(first) == "args":
        yield str(rest[0]), False
    elif node.data == "member_index" and _name_of(first) == "args":
        yield _text_of(rest[0]), False
    elif node.data == "ident_arg" and first == "has":
        yield from ((name, True) for part in rest for name, _ in _uses_of_arguments(part))
    elif getattr(first, "data", None) == "relation_in" and _name_of(rest[0]) == "args":
        yield _text_of(_parts(first)[0]), True
    elif node.data == "ident" and first == "args":
        yield None, False
    else:
        for child in node.children:
            yield from _uses_of_arguments(child)


def _take_out_numbers(tree: Tree[Token]) -> dict[str, Any]:
    """Each number in the text becomes a variable, since a literal would be read as a double."""
    numbers: dict[str, Any] = {}
    for node in list(tree.find_data("literal")):
        token = node.children[0]
        if isinstance(token, Token) and token.type in _NUMBERS:
            text, name = token.rstrip("uU"), f"__number_{len(numbers)}"
            try:
                numbers[name] = Decimal(int(text, 16)) if "x" in text else Decimal(text)
            except decimal.InvalidOperation:
                raise ConfigurationError(
                    f"the number {text} in its condition is too large"
                ) from None
            node.data, node.children = "ident", [token.update("IDENT", name)]
    return numbers


@functools.cache
def _functions() -> dict[str, Any]:
    def giving_a_number(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*values: Any) -> Any:
            result = function(*values)
            return Decimal(int(result)) if isinstance(result, int) else result

        return call

    def item(container: Any, key: Any) -> Any:
        is_position = isinstance(container, list) and isinstance(key, Decimal) and key == int(key)
        return container[int(key) if is_position else key]

    def whole(value: Any) -> Decimal:
        return _number(value).to_integral_value(decimal.ROUND_DOWN)

    counting = {
        name: giving_a_number(function)
        for name, function in evaluation.base_functions.items()
        if name == "size" or name.startswith("get")
    }
    return counting | {"_[_]": item, "int": whole, "uint": whole, "double": _number}


def _number(value: Any) -> Decimal:
    number = Decimal(value if isinstance(value, Decimal) else str(value))
    if not number.is_finite():
        raise ValueError("not a finite number")
    return number


def _as_cel(value: Any) -> Any:
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return _as_cel(value.get_secret_value())
    if isinstance(value, Enum):
        return _as_cel(value.value)
    if value is None:
        return None
    if isinstance(value, bool):
        return celtypes.BoolType(value)
    if isinstance(value, int | Decimal):
        return Decimal(value)
    if isinstance(value, float):
        return Decimal(repr(value))
    if isinstance(value, str):
        return celtypes.StringType(value)
    if isinstance(value, RootModel):
        return _as_cel(value.root)
    parts = named_parts(value)
    if parts is not None:
        pairs = {_as_cel(str(canonical(key))): _as_cel(item) for key, item in parts.items()}
        return celtypes.MapType(pairs)
    if isinstance(value, list | tuple | deque | set | frozenset):
        return celtypes.ListType([_as_cel(item) for item in value])
    return _as_cel(canonical(value))  # Dates, UUIDs and their like, as text.
