"""Keeps a value as text in a host that renders a question as Markdown.

Only what could render is escaped. A yes is bound to the question's text, and other hosts show the
backslashes, so `a_b`, `*.txt` and `AT&T` must stay as they are.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

# Text with none of these characters needs no escape.
_MAY_RENDER = frozenset("]<`~*_&")
# Matches what would render as a link, a tag, code or bold type. The match includes any backslashes
# before it, because those would cancel the backslash that we add.
_MARKUP = r"(?<=\])\(|(?<!\\)\\*(?:<(?=[A-Za-z/!?])|`|~~|(?<!\*)\*{2,3}(?!\*))"
_REFERENCE = r"(?<!\\)(\\*)&(#[0-9]{1,7};|#[xX][0-9A-Fa-f]{1,6};|[A-Za-z][A-Za-z0-9]{1,31};)"
# A line such as `[a]: b` defines a link, and is not shown at all.
_DEFINITION = r"(?m)^ {0,3}\[[^\]\n]*\](?=:)"
_ADDRESS = r"(?:[A-Za-z][\w+.-]{1,31}+:[^\s<>]{0,2000}+|\w[\w.+'-]{0,99}+@[A-Za-z0-9.-]{1,253}+)>"
# Matches the first two characters of a tag, a comment or a link's target, none of which is shown.
# An address in angle brackets is shown. An escape is matched only so that it is passed over.
_ESCAPE_OR_HIDING = rf"(?a)\\[\\<]|(?P<tag><)(?!{_ADDRESS})[A-Za-z/!?]|\](?P<target>\()"
_CODE = r"(?s)(?<![\\`])(`++).+?(?<!`)\1(?!`)"
# Beside one of these, a pair of backticks may be no code, but a part of a tag, a table, a link or
# an address.
_MAY_UNDO_CODE = r"[<|]|\][(:]|[^\s(]`"
# A value is recognized in a question by this many characters at its start or its end.
_COMPARED = 12
_ESCAPE_OR_DELIMITERS = r"\\.|\*+|_+|~+"
# With more marks than this, judging each mark would take too long, so all are escaped.
_MOST_MARKS = 20_000
# The backslash comes first, so that the backslashes which we add are not escaped again.
_MARKS = "\\]<`~*_&(:"


class Quoted(NamedTuple):
    """A piece of a question that came from a caller. The other pieces are the author's."""

    text: str


class _HidingMark(NamedTuple):
    """The `<`, `(` or `:` that keeps some text from being shown, unless it is escaped."""

    position: int
    # If a value has any of these characters, the author did not intend that.
    place: range


class _Delimiters(NamedTuple):
    """A run of `*`, `_` or `~`. Text between one that opens and one that closes is styled."""

    positions: range
    character: str
    can_open: bool
    can_close: bool


def may_render(text: str) -> bool:
    return not _MAY_RENDER.isdisjoint(text)


def joined(pieces: Iterable[str | Quoted]) -> str:
    return "".join(piece.text if isinstance(piece, Quoted) else piece for piece in pieces)


def escaped(pieces: Sequence[str | Quoted]) -> str:
    plain = joined(pieces)
    if not may_render(plain):
        return plain
    if _has_too_many_marks(plain):
        return _all_escaped(plain)

    inert = [Quoted(_without_markup(p.text)) if isinstance(p, Quoted) else p for p in pieces]
    question, is_quoted = joined(inert), _quoted_places(inert)

    # These escapes depend on the text around a value, and one value may close what another opens.
    needs_escape = bytearray(len(question))
    for position in _paired_delimiters(question):
        needs_escape[position] = is_quoted[position]
    # These would hide a part of the question, so even a character of the author's is escaped.
    has_quoted_backtick = any(isinstance(each, Quoted) and "`" in each.text for each in pieces)
    for mark, place in _hiding_marks(question, skips_code=not has_quoted_backtick):
        needs_escape[mark] = any(is_quoted[place.start : place.stop])
    if not any(needs_escape):
        return question
    return "".join(
        "\\" + character if needed else character
        for character, needed in zip(question, needs_escape, strict=True)
    )


def with_code_unquoted(pieces: Sequence[str | Quoted]) -> Sequence[str | Quoted]:
    """Leave what is in the author's code unescaped: it cannot render, and a backslash would show.

    Call this only if no backtick came from a caller.
    """
    plain = joined(pieces)
    if "`" not in plain or "\\`" in plain or _has_too_many_marks(plain):
        return pieces
    spans = list(re.finditer(_CODE, plain))
    may_be_table = "\n" in plain and "|" in plain
    crosses_lines = any("\n" in span[0] for span in spans)
    if may_be_table or crosses_lines or re.search(_MAY_UNDO_CODE, re.sub(_CODE, "` ", plain)):
        return pieces
    is_quoted = _quoted_places(pieces)
    for span in spans:
        is_quoted[span.start() : span.end()] = bytes(len(span[0]))
    runs = re.finditer(b"\0+|\1+", is_quoted)
    texts = ((plain[run.start() : run.end()], run[0][0]) for run in runs)
    return [Quoted(text) if is_from_caller else text for text, is_from_caller in texts]


def _has_too_many_marks(text: str) -> bool:
    return sum(map(text.count, _MARKS)) > _MOST_MARKS


def _quoted_places(pieces: Iterable[str | Quoted]) -> bytearray:
    """One byte for each character, which is 1 if it came from a caller."""
    places = (b"\1" * len(p.text) if isinstance(p, Quoted) else bytes(len(p)) for p in pieces)
    return bytearray().join(places)


def _hiding_marks(question: str, *, skips_code: bool) -> Iterator[_HidingMark]:
    """A backslash in code would be shown. But a value with a backtick can end the author's code."""
    if skips_code:
        question = re.sub(_CODE, lambda code: "`" * len(code[0]), question)
    for definition in re.finditer(_DEFINITION, question):
        colon = definition.end()
        yield _HidingMark(colon, range(definition.start(), colon + len(": x")))
    for match in re.finditer(_ESCAPE_OR_HIDING, question):
        if match.lastgroup:
            yield _HidingMark(match.start(match.lastgroup), range(*match.span()))


def with_hiding_marks_quoted(question: str, values: Collection[str]) -> list[str | Quoted]:
    """Split a question that a function has made, so that `escaped` takes these marks for a value's.

    Nothing says where the function has put the values, so their starts and ends are looked for.
    """
    starts = {value.strip()[:_COMPARED] for value in values} - {""}
    ends = {value.strip()[-_COMPARED:] for value in values} - {""}
    lengths = {len(each) for each in starts}

    def is_edge_of_a_value(at: int) -> bool:
        return any(
            question[at : at + length] in starts
            or question[max(at + 1 - length, 0) : at + 1] in ends
            for length in lengths
        )

    pieces: list[str | Quoted] = []
    done = 0
    for mark, place in sorted(_hiding_marks(question, skips_code=True), key=lambda e: e.position):
        if any(map(is_edge_of_a_value, place)):
            pieces += [question[done:mark], Quoted(question[mark])]
            done = mark + 1
    return [*pieces, question[done:]]


def _all_escaped(text: str) -> str:
    for mark in _MARKS:
        text = text.replace(mark, f"\\{mark}")
    return text


def _without_markup(text: str) -> str:
    text = re.sub(_MARKUP, lambda match: "\\" + "\\".join(match[0]), text)
    return re.sub(_REFERENCE, _escaped_reference, text)


def _escaped_reference(match: re.Match[str]) -> str:
    from html.entities import html5

    backslashes, name = match.groups()
    if name.startswith("#") or name in html5:
        return f"{backslashes * 2}\\&{name}"
    return match[0]


def _paired_delimiters(question: str) -> Iterator[int]:
    last_closing = {
        run.character: run.positions.start for run in _delimiters(question) if run.can_close
    }
    opened = set()
    for run in _delimiters(question) if last_closing else ():
        opens = run.can_open and run.positions.start < last_closing.get(run.character, -1)
        closes = run.can_close and run.character in opened
        if opens or closes:
            yield from run.positions
        if run.can_open:
            opened.add(run.character)


def _delimiters(question: str) -> Iterator[_Delimiters]:
    """Each run of delimiters. As in CommonMark, its neighbours decide if it opens or closes."""
    for match in re.finditer(_ESCAPE_OR_DELIMITERS, question):
        start, end = match.span()
        before = _kind(question[start - 1 : start])
        after = _kind(question[end : end + 1])
        if match[0].startswith("\\"):
            continue
        can_open = after == "letter" or (after == "punctuation" and before != "letter")
        can_close = before == "letter" or (before == "punctuation" and after != "letter")
        is_inside_word = before == after == "letter"
        if not (is_inside_word and match[0].startswith("_")):
            yield _Delimiters(range(start, end), match[0][0], can_open, can_close)


def _kind(neighbour: str) -> str:
    if not neighbour.strip():
        return "space"
    return "punctuation" if unicodedata.category(neighbour)[0] in "PS" else "letter"


def fenced(language: str, text: str) -> str:
    """Put `text` in a code block, with a fence longer than any run of backticks in the text."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{text}\n{fence}"
