"""Splits a SQL text into statements, and tells whether it only reads.

The database is not known, and databases disagree on where a string or a comment ends. So the text
is first split here, and `doubt` is set wherever they would disagree. sqlglot then parses each
statement.
"""

import enum
import importlib.util
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple, cast

from mcptoolforge._rules.meaning.literals import Literals
from mcptoolforge._rules.meaning.sql_words import BEFORE_BRACKETS, PURE_FUNCTIONS, WRITING
from mcptoolforge.errors import ConfigurationError

if TYPE_CHECKING:
    from sqlglot import exp

LONGEST_SQL = 50_000
NEEDS_EXTRA = "SQL is read with the extra 'rules': pip install 'mcptoolforge[rules]'"
_MOST_TOKENS = 5000
_STEPS_FOR_A_TOKEN = 12
_DIALECTS = ("postgres", "mysql", "sqlite", "tsql")
_MOST_INNER_STATEMENTS = 16
_TOKEN = re.compile(
    r"""(?P<space>\s++)
    |(?P<comment>--[^\n]*+|/\*(?:.*?\*/|.*+))
    |(?P<string>'(?:[^']++|'')*+')
    |(?P<name>"(?:[^"]++|"")*+"|`[^`]*+`)
    |(?P<number>[0-9]++(?:\.[0-9]*+)?+(?:[eE][+-]?[0-9]++)?+)
    |(?P<word>\w++)
    |(?P<sign>//|.)""",
    re.VERBOSE | re.DOTALL,
)
# For each kind of token, the spellings that databases read in different ways.
_DISPUTED = {
    # MySQL needs a space after `--`, and runs what is in `/*! */`. PostgreSQL nests comments.
    "comment": re.compile(r"(?s)^--\S|^--.*\r.|^/\*M?!|^/\*.*/\*|^/\*(?!.*\*/$)"),
    # A backslash escapes a quote only in some databases. BigQuery has triple quotes.
    "string": re.compile(r"(?<!\\)(?:\\\\)*+\\'|^'''"),
    "name": re.compile(r"""\\|^\"\"\"|^`.*(?:['";]|--|/\*)""", re.DOTALL),
    "sign": re.compile(r"""['"`\\\0]"""),
}
# `$tag$` begins a string only in PostgreSQL, and `q'` only in Oracle.
_SPECIAL_QUOTE = re.compile(r"\$\w*+\$|n?q'", re.IGNORECASE)
# In some databases, each key begins a comment or a name, and its value ends that comment or name.
_ENDED_BY = {"#": "\n", "//": "\n", "[": "]"}


class _SqlToken(NamedTuple):
    kind: str
    text: str
    follows_space: bool


class _SqlEffect(enum.Enum):
    READS = enum.auto()
    MAY_WRITE = enum.auto()
    UNKNOWN = enum.auto()


def can_read_sql() -> bool:
    return importlib.util.find_spec("sqlglot") is not None


class SqlValue:
    """One SQL text in a call."""

    def __init__(self, sent: str) -> None:
        self._sent = sent
        self._is_disputed = False
        self._statements = [tokens for tokens in self._split() if tokens]
        self._by_reading = {_written(tokens): tokens for tokens in self._statements}
        self.readings = list(dict.fromkeys([sent, *self._by_reading]))

    def _split(self) -> Iterator[list[_SqlToken]]:
        statement: list[_SqlToken] = []
        awaited: set[str] = set()
        follows_space = False
        for match in _TOKEN.finditer(self._sent):
            kind, text = str(match.lastgroup), match[0]
            ends = {end for end in awaited if end in text}
            awaited -= ends
            if (
                (kind in _DISPUTED and _DISPUTED[kind].search(text))
                or (ends and kind in ("comment", "string", "name"))
                or _SPECIAL_QUOTE.match(self._sent, match.start())
            ):
                self._is_disputed = True
            if text in _ENDED_BY:
                awaited.add(_ENDED_BY[text])
            if text == ";":
                yield statement
                statement = []
            elif kind not in ("space", "comment"):
                statement.append(_SqlToken(kind, text, follows_space and bool(statement)))
            follows_space = kind in ("space", "comment")
        yield statement

    @property
    def _is_too_long(self) -> bool:
        return len(self._sent) > LONGEST_SQL or sum(map(len, self._statements)) > _MOST_TOKENS

    @cached_property
    def doubt(self) -> str | None:
        if not can_read_sql():
            return f"was not read. {NEEDS_EXTRA}"
        if self._is_too_long:
            return "is too long to be read as SQL"
        effects = (_effect_of(tuple(tokens)) for tokens in self._by_reading.values())
        if self._is_disputed or _SqlEffect.UNKNOWN in effects:
            return "cannot be read as SQL that means one thing"
        return None

    @property
    def only_reads(self) -> bool:
        if len(self._statements) != 1 or self.doubt:
            return False
        return _effect_of(tuple(self._statements[0])) is _SqlEffect.READS

    def spellings(self, reading: str, literals: Literals) -> list[str]:
        if self._sent in literals.texts:  # The condition names exactly this text.
            return [self._sent]
        tokens = self._by_reading.get(reading)
        if tokens is None:
            # Each statement is judged too, so text before the first one can hide nothing.
            start = self._statements[0][0].text if self._statements else ""
            is_blank = not reading.partition(start or ";")[0].strip()
            return [literals.recased_start(reading.lstrip() if is_blank else reading)]
        inner = map(literals.recased_start, _inner_statements(tokens))
        reading = literals.recased_start(reading)
        return [reading, literals.recased(reading), *filter(literals.are_start_of, inner)]


def _written(tokens: Sequence[_SqlToken]) -> str:
    """The statement with each run of whitespace and comments replaced by one space."""
    return "".join(" " * token.follows_space + token.text for token in tokens).lstrip()


def _inner_statements(tokens: list[_SqlToken]) -> Iterator[str]:
    """The writes inside a statement, as in `WITH gone AS (DELETE ...)` or `EXPLAIN ANALYZE ...`."""
    starts = [
        position
        for position, token in enumerate(tokens[1:], 1)
        if token.text.lower() in WRITING
        and tokens[position - 1].text.lower() in ("(", ")", "analyze", "explain", "verbose", "then")
    ]
    return (_written(tokens[start:]) for start in starts[:_MOST_INNER_STATEMENTS])


@lru_cache(maxsize=16)
def _effect_of(tokens: tuple[_SqlToken, ...]) -> _SqlEffect:
    """Cached, because each rule of a call may ask about the same statement."""
    tree = _parse(tokens)
    if tree is None:
        return _SqlEffect.UNKNOWN
    return _SqlEffect.READS if _is_plain_query(tree, tokens) else _SqlEffect.MAY_WRITE


def _parse(tokens: Sequence[_SqlToken]) -> "exp.Expr | None":
    from sqlglot import exp

    # sqlglot logs the text of a statement that it does not know, and that may hold a secret.
    logging.getLogger("sqlglot").addFilter(_quotes_no_statement)
    for dialect in _DIALECTS:
        try:
            tree = _parser_for(dialect)(_written(tokens))
        except TimeoutError:
            return None
        except Exception:
            # The parser raises more than its own errors on text that it did not expect.
            continue
        if isinstance(tree, exp.Condition | exp.Alias) or tree.find(exp.Command):
            continue
        # SQL Server needs no semicolon, so there `SELECT 1 DELETE FROM t` is two statements.
        named = tree.find_all(exp.Alias, exp.TableAlias)
        aliases = (each.args.get("alias") or each.this for each in named)
        names = (each for each in aliases if isinstance(each, exp.Identifier) and not each.quoted)
        return None if any(name.name.lower() in WRITING for name in names) else tree
    return None


@cache
def _parser_for(name: str) -> "Callable[[str], exp.Expr]":
    """A parser with a limit on its steps, since sqlglot's time can double with each nesting."""
    from sqlglot import Dialect

    dialect = Dialect.get_or_raise(name)

    class CountingParser(dialect.parser_class):  # type: ignore[name-defined,misc]
        steps_left = 0

        def _advance(self, times: int = 1) -> None:
            self.steps_left -= 1
            if self.steps_left < 0:
                raise TimeoutError
            super()._advance(times)

    def parse(statement: str) -> "exp.Expr":
        parser, tokens = CountingParser(dialect=dialect), dialect.tokenize(statement)
        parser.steps_left = 200 + _STEPS_FOR_A_TOKEN * len(tokens)
        [tree] = parser.parse(tokens, statement)
        if tree is None:
            raise ValueError("It is empty.")
        return cast("exp.Expr", tree)

    return parse


def _quotes_no_statement(record: logging.LogRecord) -> bool:
    return "contains unsupported syntax" not in str(record.msg)


def _is_plain_query(tree: "exp.Expr", tokens: Sequence[_SqlToken]) -> bool:
    from sqlglot import exp

    if not isinstance(tree, exp.Select | exp.SetOperation | exp.Subquery):
        return False
    effects = exp.DML, exp.DDL, exp.Into, exp.Lock, exp.WithTableHint, exp.NextValueFor
    if tree.find(*effects, exp.PropertyEQ):
        return False
    if any(token.kind == "word" and token.text.lower() in WRITING for token in tokens):
        return False
    # A name with a list of columns, as in `WITH totals(a, b)`, looks like a call.
    tables = [each.name.lower() for each in tree.find_all(exp.TableAlias) if each.columns]
    for before, token, after in zip([None, *tokens], tokens, tokens[1:], strict=False):
        if after.text != "(" or not (token.kind in ("word", "name") or token.text == "]"):
            continue
        name = token.text.lower()
        # A function with a qualified name may be user-defined, and so could write.
        if before and before.text in (".", "$", "@", "#"):
            return False
        if name in tables:
            tables.remove(name)
        elif name not in PURE_FUNCTIONS and name not in BEFORE_BRACKETS:
            return False
    return True


def only_reads(sql: str) -> bool:
    """Whether `sql` is one SELECT that changes and locks nothing, and calls only pure functions."""
    if not can_read_sql():
        raise ConfigurationError(f"{NEEDS_EXTRA}.")
    return len(sql) <= LONGEST_SQL and SqlValue(sql).only_reads
