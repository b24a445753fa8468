"""From the text of a condition to a tree. The grammar follows the specification of CEL."""

import functools
import re
import unicodedata
from typing import Any, NamedTuple

from mcptoolforge._protocol.values import clipped
from mcptoolforge._rules.cel.values import exact_number
from mcptoolforge._rules.conditions import WHEN_NEEDS_EXTRA
from mcptoolforge.errors import ConfigurationError

try:
    from lark import Lark, Token, Transformer, UnexpectedInput, v_args
except ImportError as missing:
    raise ConfigurationError(WHEN_NEEDS_EXTRA) from missing

_GRAMMAR = r"""
?start: either | either "?" either ":" start -> choice
?either: both ("||" both)*
?both: relation ("&&" relation)*
?relation: sum | relation (COMPARISON | IN) sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: signed | product MULTIPLICATION signed -> binary
?signed: member | (NOT | MINUS) signed -> unary
?member: "(" start ")"
    | NAME -> name
    | NUMBER -> number
    | TEXT -> text
    | NAME "(" items ")" -> call
    | "[" items "]" -> list_of
    | "{" entries "}" -> map_of
    | member "." (NAME | QUOTED_NAME) -> field
    | member "." NAME "(" items ")" -> method
    | member "[" start "]" -> index
items: (start ("," start)* ","?)?
entries: (start ":" start ("," start ":" start)* ","?)?

COMPARISON: /<=|>=|==|!=|<|>/
IN: "in"
PLUS: "+"
MINUS: "-"
MULTIPLICATION: /[*\/%]/
NOT: "!"
NAME: /[_a-zA-Z][_a-zA-Z0-9]*/
QUOTED_NAME: /`[-_a-zA-Z0-9.\/ ]+`/
NUMBER: /0[xX][0-9a-fA-F]+[uU]?|[0-9]+[uU]|([0-9]*\.[0-9]+|[0-9]+\.?)([eE][-+]?[0-9]+)?/
TEXT.2: /[bB]?[rR]("{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"[^"\r\n]*"|'[^'\r\n]*')/
    | /[bB]?("{3}(\\.|[^\\])*?"{3}|"(\\.|[^\\"\r\n])*")/
    | /[bB]?('{3}(\\.|[^\\])*?'{3}|'(\\.|[^\\'\r\n])*')/
SPACE.2: /[\t\n\f\r ]+|\/\/[^\n]*/
%ignore SPACE
"""
_CONSTANTS = {"true": True, "false": False, "null": None}
_ESCAPE = r"\\([xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)"
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_LOOK_ALIKES = "[\u00a0\u200b\u202f\u3000\u2018\u2019\u201c\u201d]"
# For each macro that goes through a list or a map, how many expressions follow its variable.
LOOPS = {"all": (1,), "exists": (1,), "exists_one": (1,), "filter": (1,), "map": (1, 2)}


class Node(NamedTuple):
    """One operation and its operands.

    | kind                | detail       | parts                                    |
    | literal             | the value    |                                          |
    | name                | the name     |                                          |
    | field, has          | the field    | the map                                  |
    | call                | the function | the receiver, if any, then the arguments |
    | one of `LOOPS`      | the variable | the list or map, then the expressions    |
    | any other           |              | the operands, in the order of the text   |
    """

    kind: str
    detail: Any = None
    parts: "tuple[Node, ...]" = ()


@functools.lru_cache(4096)  # When a file changes, most of its conditions are the same.
def parse(text: str) -> Node:
    try:
        tree: Any = _parser().parse(text)
    except UnexpectedInput as error:
        raise ConfigurationError(
            f"its condition does not compile, at line {error.line}, column {error.column}: "
            f"{clipped(text.strip(), 500)}{_look_alike(text)}"
        ) from None
    assert isinstance(tree, Node)
    return tree


def _look_alike(text: str) -> str:
    """Names a character that only looks like a space or a quote, as pasted text often has."""
    found = re.search(_LOOK_ALIKES, text)
    if found is None:
        return ""
    return f". It has a {unicodedata.name(found[0]).lower()}. Type that character again"


@functools.cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_TreeBuilder())


@v_args(inline=True)
class _TreeBuilder(Transformer[Token, Node]):
    """Lark calls the method that has the name of the grammar's rule."""

    def choice(self, *parts: Node) -> Node:
        return Node("choice", None, parts)

    def either(self, *parts: Node) -> Node:
        return Node("||", None, parts)

    def both(self, *parts: Node) -> Node:
        return Node("&&", None, parts)

    def binary(self, left: Node, operator: Token, right: Node) -> Node:
        if operator in ("==", "!=", "in"):
            return Node(str(operator), None, (left, right))
        return Node("call", str(operator), (left, right))

    def unary(self, operator: Token, operand: Node) -> Node:
        return Node("call", str(operator), (operand,))

    def name(self, name: Token) -> Node:
        if name in _CONSTANTS:
            return Node("literal", _CONSTANTS[name])
        return Node("name", str(name))

    def number(self, token: Token) -> Node:
        digits = token.lower().removesuffix("u")
        try:
            return Node("literal", exact_number(int(digits, 16) if "x" in digits else digits))
        except ArithmeticError:
            raise ConfigurationError(
                f"the number {clipped(token)} in its condition is too large"
            ) from None

    def text(self, token: Token) -> Node:
        quoted = token.lstrip("bBrR")
        prefix = token.removesuffix(quoted).lower()
        quotes = 3 if quoted.startswith(('"""', "'''")) else 1
        body, is_bytes = quoted[quotes:-quotes], "b" in prefix
        if is_bytes:
            # In Latin-1 each character stands for one byte, as each escape in bytes does.
            body = body.encode(errors="surrogatepass").decode("latin-1")
        if "r" not in prefix:
            body = re.sub(_ESCAPE, lambda match: _unescaped(match[1], is_bytes), body)
        return Node("literal", body.encode("latin-1") if is_bytes else body)

    def items(self, *parts: Node) -> tuple[Node, ...]:
        return parts

    entries = items

    def list_of(self, items: tuple[Node, ...]) -> Node:
        return Node("list_of", None, items)

    def map_of(self, keys_and_values: tuple[Node, ...]) -> Node:
        return Node("map_of", None, keys_and_values)

    def field(self, owner: Node, name: Token) -> Node:
        if owner == Node("field", "protobuf", (Node("name", "google"),)):
            # CEL names its time types `google.protobuf.Timestamp` and `google.protobuf.Duration`.
            return Node("name", f"google.protobuf.{name}")
        return Node("field", name.strip("`"), (owner,))

    def index(self, owner: Node, key: Node) -> Node:
        return Node("index", None, (owner, key))

    def call(self, name: Token, arguments: tuple[Node, ...]) -> Node:
        if name == "has":
            if [each.kind for each in arguments] != ["field"]:
                raise ConfigurationError(
                    "in its condition, has() takes one field, as in has(args.amount). "
                    "For a key in quotes, write 'key' in args"
                )
            return arguments[0]._replace(kind="has")
        if name == "matches" and len(arguments) == 2:
            return Node("matches", None, arguments)
        return Node("call", str(name), arguments)

    def method(self, receiver: Node, name: Token, arguments: tuple[Node, ...]) -> Node:
        if name not in LOOPS:
            return self.call(name, (receiver, *arguments))
        if len(arguments) - 1 not in LOOPS[name] or arguments[0].kind != "name":
            raise ConfigurationError(
                f"in its condition, {name}() takes a name and an expression, "
                f"as in args.items.{name}(item, item.price > 5)"
            )
        return Node(str(name), arguments[0].detail, (receiver, *arguments[1:]))


def _unescaped(escape: str, is_bytes: bool) -> str:
    """`escape` is what follows a backslash."""
    if escape in _SIMPLE_ESCAPES:
        return _SIMPLE_ESCAPES[escape]
    if len(escape) > 1:
        code = int(escape, 8) if escape.isdigit() else int(escape[1:], 16)
        is_character = code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF
        if is_character and not (is_bytes and escape[0] in "uU"):
            return chr(code)
    raise ConfigurationError(
        f"its condition has the unknown escape \\{escape}. For a backslash, write two, "
        "or put r before the quotes"
    )
