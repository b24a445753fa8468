"""A question that a tool's author has worded: in a template, a function or `ctx.confirm`."""

import json
import re
import string
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from typing import Any

from mcptoolforge._protocol.hidden_characters import has_right_to_left
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical, one_line
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.costs import LARGEST_EXPONENT
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._writes.wording.markdown import (
    Quoted,
    escaped,
    joined,
    may_render,
    with_code_unquoted,
    with_hiding_marks_quoted,
)
from mcptoolforge._writes.wording.preview import Preview, text_of
from mcptoolforge._writes.wording.question import WordedQuestion, isolated
from mcptoolforge.errors import ToolValidationError

_WIDEST_FORMAT = 1000
# A question from an author's function is refused if it is longer than this and also more than four
# times as long as the arguments.
_LONGEST_QUESTION = 1_000_000
_STANDARD_FORMAT = r"(?:.?[<>=^])?[-+ ]?z?#?(\d*)[,_]?(?:\.(\d+))?[,_]?[a-zA-Z%]?"


def shown(value: Any) -> str:
    """Format a value on one line, in a form that is the same in every process."""
    return escaped([_quoted(value)])


def _quoted(value: Any) -> Quoted:
    if type(value) is int:
        return Quoted(str(value))
    plain = canonical(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    return Quoted(one_line(text))


def check_template(template: str, names: Collection[str]) -> None:
    try:
        fields = list(string.Formatter().parse(template))
    except ValueError as error:
        raise UnservableError(f"confirm is not a valid format string ({error})") from None
    for _, field, spec, _ in fields:
        name = re.split(r"[.\[]", field or "")[0]
        if field is not None and name not in names:
            hint = suggestion(name, names) or f"; use any of: {', '.join(sorted(names))}"
            raise UnservableError(f"confirm names '{name}', which is not an argument{hint}")
        if "{" in (spec or ""):
            raise UnservableError("confirm takes a format from an argument; use a function instead")
        sizes = re.fullmatch(_STANDARD_FORMAT, spec or "")
        if sizes and any(float(size or 0) > _WIDEST_FORMAT for size in sizes.groups()):
            raise UnservableError(f"a width or precision in confirm is at most {_WIDEST_FORMAT:,}")


def from_template(template: str, arguments: JSON, masked: JSON, masker: Masker) -> str:
    """`arguments` are the values that the function gets, and `masked` is their JSON with masks."""
    formatter = string.Formatter()
    pieces: list[str | Quoted] = []
    for literal, field, spec, conversion in formatter.parse(template):
        pieces.append(literal)
        if field is not None:
            value = formatter.get_field(field, (), arguments)[0]
            if masker.is_mask(masked.get(field)):
                value = masked[field]
            elif (hidden := _masked(value, masker, field.rstrip("]"))) != canonical(value):
                value, spec = hidden, None
            if conversion in ("r", "a"):
                value = json.dumps(canonical(value), ensure_ascii=False)
            pieces.append(_quoted(_formatted(value, spec)))
    return _question_of(pieces, [piece.text for piece in pieces if isinstance(piece, Quoted)])


def from_lines(lines: list[Any], masker: Masker) -> str:
    return "\n".join(shown(_masked(line, masker)) for line in lines)


def _masked(value: Any, masker: Masker, name: str = "") -> Any:
    return masker.question(canonical(value, mask=masker.mask), name)


def _question_of(pieces: list[str | Quoted], values: Iterable[str]) -> str:
    """Hosts get the question with Markdown escaped. A page shows plain text, with no escapes."""
    can_end_code = any("`" in value for value in values)

    def for_hosts(pieces: list[str | Quoted]) -> str:
        return escaped(pieces if can_end_code else with_code_unquoted(pieces))

    question = WordedQuestion(for_hosts(pieces))
    if "\\" in question:
        question.preview = {"question": joined(pieces)}
    if has_right_to_left(question):
        apart = [Quoted(isolated(p.text)) if isinstance(p, Quoted) else p for p in pieces]
        question.shown = for_hosts(apart)
    return question


def _formatted(value: Any, spec: str | None) -> Any:
    if not spec or value is None or Masker.is_mask(value):
        return value
    if isinstance(value, Decimal) and abs(value.adjusted()) > LARGEST_EXPONENT:
        return value  # Formatting it would write out a huge number of digits.
    return format(value, spec)


def from_author(text: str, arguments: JSON, masker: Masker) -> str:
    """Keeps the line breaks and the Markdown in `text` only if no argument can have added any."""
    if len(text) > _LONGEST_QUESTION and len(text) > 4 * len(repr(arguments)):
        raise ToolValidationError(
            f"The question for this call would have {len(text):,} characters, which is too long "
            "for a person to read. Nothing was run. Make a smaller call."
        )
    text = str(masker.question(text))
    may_break = "\n" not in text or not _has_line_break(arguments)
    text = one_line(text, keep="\n" if may_break else "")
    if not may_render(text):
        return text
    values = list(_texts_in(arguments))
    if _has_markdown(values):
        return _question_of([Quoted(text)], values)
    pieces = with_hiding_marks_quoted(text, set(values))
    return _question_of(pieces, values) if pieces[1:] else text


def from_preview(preview: Preview, arguments: JSON, masker: Masker) -> str:
    return text_of(preview, masker, may_break=not _has_line_break(arguments))


def _has_line_break(arguments: JSON) -> bool:
    return any("\n" in text for text in _texts_in(arguments))


def _has_markdown(values: Iterable[str]) -> bool:
    """One value may close what another opens, and the author may use them in any order."""
    texts = [one_line(text) for text in values if may_render(text)]
    # A lone `_` or `*` does nothing between spaces, but beside punctuation it pairs with another.
    separators = "\n." if len(texts) > 1 else "\n"
    trials = (separator.join(texts + texts) for separator in separators)
    return any(escaped([Quoted(trial)]) != trial for trial in trials)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str):
        yield value
