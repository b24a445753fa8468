"""A question with a table or a diff: what a page draws, and the same as text for a host.

A yes is bound to the text, so two different drawings must never give the same text. That is why a
hidden character is spelled `<U+001B>` here: `\\x1b` could also be four ordinary characters.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from mcptoolforge._protocol.hidden_characters import spelled_out
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._writes.wording.markdown import Quoted, escaped, fenced
from mcptoolforge._writes.wording.question import WordedQuestion
from mcptoolforge.errors import ConfigurationError, ToolValidationError

_LONGEST_TEXT = 100_000
# A longer cell does not widen its column.
_WIDEST_COLUMN = 40
# Markdown's escapes are backslashes before punctuation. A backslash that the author put there is
# spelled out, so that it cannot be mistaken for an escape.
_AMBIGUOUS_BACKSLASH = r"\\(?=[!-/:-@\[-`{-~])"


class Preview:
    """A question with a table, a diff or both, for `confirm=fn` to return.

    Args:
        question: The question, or a list of its lines.
        table: The rows. Each maps the names of columns to values.
        diff: A unified diff.
    """

    def __init__(
        self,
        question: str | list[str],
        *,
        table: Iterable[Mapping[str, Any]] | None = None,
        diff: str | None = None,
    ) -> None:
        lines = question if isinstance(question, list) else [question]
        if not (all(isinstance(line, str) for line in lines) and "".join(lines).strip()):
            raise ConfigurationError("A Preview needs a question: a string, or a list of lines.")
        if table is None and diff is None:
            raise ConfigurationError("A Preview needs table= or diff=. Or return just a question.")
        if not isinstance(diff, str | None):
            raise ConfigurationError(
                "A Preview's diff must be one string, such as ''.join(difflib.unified_diff(...))."
            )
        self.question = question
        self.table = None if table is None else _checked_rows(table)
        self.diff = diff


def _checked_rows(table: object) -> list[Mapping[str, Any]]:
    if isinstance(table, Iterable) and not isinstance(table, str | Mapping):
        rows = list(table)
        if all(isinstance(row, Mapping) for row in rows):
            return rows
    raise ConfigurationError(
        "A Preview's table must be a list with a dict for each row, such as [{'amount': 5}]."
    )


def text_of(preview: Preview, masker: Masker, may_break: bool) -> WordedQuestion:
    """`may_break` is true if no line break in the question can have come from an argument."""
    _check_size(len("".join(preview.question)))
    lines = masker.question(preview.question)
    if isinstance(lines, str):
        lines = lines.split("\n") if may_break else [lines]
    lines = [visible(line) for line in lines]
    drawn: JSON = {"question": "\n".join(lines)}
    question = re.sub(_AMBIGUOUS_BACKSLASH, lambda match: _spelled(match[0]), drawn["question"])
    parts = [escaped([Quoted(question)])]

    if preview.table is not None:
        names = list(dict.fromkeys(name for row in preview.table for name in row))
        _check_size(len(names) * len(preview.table))
        _check_cells(preview.table)
        drawn["columns"] = [_cell(name, masker) for name in names]
        drawn["rows"] = [
            [_cell(row.get(name, ""), masker, str(name)) for name in names] for row in preview.table
        ]
        parts.append(fenced("text", _aligned(drawn["columns"], drawn["rows"])))
    if preview.diff is not None:
        _check_size(len(preview.diff))
        diff = masker.question(preview.diff).removesuffix("\n")
        drawn["diff"] = visible(diff, keep="\n\t")
        parts.append(fenced("diff", drawn["diff"]))

    text = WordedQuestion("\n\n".join(parts))
    _check_size(len(text))
    text.preview = drawn
    return text


def _check_size(characters: int) -> None:
    if characters > _LONGEST_TEXT:
        raise ToolValidationError(
            f"The preview for this call would have more than {_LONGEST_TEXT:,} characters, which "
            "is too long for a person to read. Nothing was run. Make a smaller call."
        )


def _check_cells(table: list[Mapping[str, Any]]) -> None:
    """Check the size after each cell, since every row may repeat the same long argument."""
    characters = 0
    for row in table:
        for value in row.values():
            characters += len(str(canonical(value)))
            _check_size(characters)


def _cell(value: Any, masker: Masker, column: str = "") -> str:
    plain = masker.question(canonical(value, mask=masker.mask), column)
    if not isinstance(plain, str):
        plain = json.dumps(plain, ensure_ascii=False)
    return visible(plain)


def visible(text: str, keep: str = "", *, is_code: bool = False) -> str:
    text = text.replace("<U+", _spelled("<") + "U+")
    return spelled_out(text, _spelled, keep, is_code=is_code)


def _spelled(character: str) -> str:
    return f"<U+{ord(character):04X}>"


def _aligned(columns: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return "(no rows)"
    cells = [[_delimited(cell) for cell in row] for row in (columns, *rows)]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def _delimited(cell: str) -> str:
    """Puts a cell in quotes, if a reader could not otherwise tell where it begins and ends."""
    if "|" in cell or cell.startswith('"') or cell != cell.strip():
        return json.dumps(cell, ensure_ascii=False)
    return cell
