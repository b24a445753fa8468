"""The question of a tool whose author has worded none: its name, and every argument.

Short values come first, one on each line. Commands, long text and diffs follow in code blocks,
where Markdown renders nothing and so no backslash is needed.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._rules.meaning.arguments import ArgumentKind, Steps, with_underscores
from mcptoolforge._rules.questions import PLACEHOLDER
from mcptoolforge._writes.wording import diffs
from mcptoolforge._writes.wording.markdown import Quoted, escaped, fenced
from mcptoolforge._writes.wording.preview import visible
from mcptoolforge._writes.wording.question import STATEMENTS, WordedQuestion, isolated

_LONGEST_ON_A_LINE = 120
_LONGEST_PATH_ON_A_LINE = 500
_LONGEST_TITLE = 80
# Past these limits, a list or an object is shown as JSON, and not part by part.
_MOST_PARTS = 500
_DEEPEST = 4
_PLAIN_NAME = re.compile(r"[^\W\d_][\w-]{0,59}")
_LANGUAGES = {ArgumentKind.COMMAND: "sh", ArgumentKind.SQL: "sql"}
# This pattern is matched against a name that is written in lower case with underscores.
_OLD_NAME = re.compile(r"old_?(text|str|string|content|contents|code|source|lines)")
# A server may put its diff in a code block, under two lines that only repeat the file's name.
_FENCED_DIFF = re.compile(r"(`{3,99})diff\n(?:Index: .*\n=+\n)?(?P<diff>(?s:.*\n))\1\n{0,2}")


class Heading(NamedTuple):
    tool: str
    title: str | None
    server: str
    # A rules file's wording of the first line.
    template: str | None = None


class ReadText(NamedTuple):
    """The result of a read that was made in order to show it in the question."""

    # Says what was read, with a digest, or why the text is not shown. The audit trail keeps this
    # remark.
    remark: str
    # The text, with secrets masked. It is never written to the audit trail.
    text: str | None = None
    # The argument that would replace this text.
    replaced_by: str | None = None


class _Line(NamedTuple):
    label: str
    value: Any
    # A path or a URL says where the write goes, so it comes before other values.
    is_place: bool


class _Block(NamedTuple):
    label: str
    language: str
    text: str


class _Layout:
    """Sorts arguments into lines and blocks."""

    def __init__(self, arguments: JSON, kinds: Mapping[Steps, ArgumentKind]) -> None:
        self.lines: list[_Line] = []
        # The blocks, by the steps that lead to their arguments.
        self.blocks: dict[Steps, _Block] = {}
        self._kinds = kinds
        self._parts_left = _MOST_PARTS
        names = list(arguments)
        self._add_members({name: arguments[name] for name in names[:_MOST_PARTS]}, (), "")
        if others := {name: arguments[name] for name in names[_MOST_PARTS:]}:
            block = _Block(f"{len(others):,} more arguments", "json", visible(_json(others)))
            self.blocks[(None,)] = block

    def _add_members(self, members: JSON, steps: Steps, label: str) -> None:
        pair = _old_and_new(members)
        prefix = f"{label}." if label else ""
        for name, value in members.items():
            if name not in pair:
                shown = name if _PLAIN_NAME.fullmatch(name) else _json(name)
                self._add(value, (*steps, name), prefix + shown)
        if pair:
            old, new = pair
            title = f"{label}, from {old} to {new}" if label else f"From {old} to {new}"
            self.blocks[*steps, old] = _diff(title, members[old], members[new], False)

    def _add(self, value: Any, steps: Steps, label: str) -> None:
        kind = self._kinds.get(steps)
        if isinstance(value, str) and kind in _LANGUAGES:
            self.blocks[steps] = _Block(label, _LANGUAGES[kind], _code(value))
        elif _fits_a_line(value, kind is not None):
            self.lines.append(_Line(label, value, kind is not None))
        elif isinstance(value, str):
            self.blocks[steps] = _text(label, value)
        elif not self._can_take_apart(value, steps, label):
            self.blocks[steps] = _Block(label, "json", visible(_json(value)))
        elif isinstance(value, dict):
            self._add_members(value, steps, label)
        else:
            for index, item in enumerate(value):
                self._add(item, (*steps, index), f"{label}[{index}]")

    def _can_take_apart(self, value: Any, steps: Steps, label: str) -> bool:
        if not isinstance(value, dict | list) or len(value) > self._parts_left:
            return False
        self._parts_left -= len(value)
        return len(steps) <= _DEEPEST and len(label) <= _LONGEST_ON_A_LINE


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _old_and_new(members: JSON) -> tuple[str, ...]:
    """The names of two texts of which one replaces the other, such as `oldText` and `newText`."""
    texts = {
        with_underscores(name): name
        for name, value in members.items()
        if isinstance(value, str) and _PLAIN_NAME.fullmatch(name) and name.isascii()
    }
    for plain, name in texts.items():
        new = texts.get(f"new{plain[3:]}")
        if new and _OLD_NAME.fullmatch(plain):
            return name, new
    return ()


def _fits_a_line(value: Any, is_place: bool = False) -> bool:
    longest = _LONGEST_PATH_ON_A_LINE if is_place else _LONGEST_ON_A_LINE
    if isinstance(value, str):
        return len(value) <= longest and "\n" not in value and "`" not in value
    return len(_json(value)) <= longest and not _needs_a_block(value)


def _needs_a_block(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(_old_and_new(value)) or any(map(_needs_a_block, value.values()))
    if isinstance(value, list):
        return any(map(_needs_a_block, value))
    return isinstance(value, str) and "\n" in value


def _code(text: str) -> str:
    return visible(text, keep="\n\t", is_code=True)


def _has_only_crlf(*texts: str) -> bool:
    breaks = sum(text.count("\n") for text in texts)
    return 0 < breaks == sum(text.count("\r\n") for text in texts)


def line_count(text: str) -> str:
    count = text.count("\n") + (not text.endswith("\n") and text != "")
    return "1 line" if count == 1 else f"{count:,} lines"


def _text(label: str, text: str) -> _Block:
    size = line_count(text)
    if _has_only_crlf(text):
        text, size = text.replace("\r\n", "\n"), f"{size}, CRLF"
    return _Block(f"{label} ({size})", "text", visible(text.removesuffix("\n"), keep="\n\t"))


def _diff(label: str, old: str, new: str, is_whole_file: bool) -> _Block:
    if _has_only_crlf(old, new):
        old, new, label = old.replace("\r\n", "\n"), new.replace("\r\n", "\n"), f"{label} (CRLF)"
    text = diffs.unified(old, new, is_whole_file=is_whole_file)
    return _Block(label, "diff", visible(text, keep="\n\t"))


class _Value(NamedTuple):
    """A short value among the words of a line."""

    text: str
    # Whether hosts get the value in backticks. A page shows every text value in quotes.
    is_code: bool = False
    is_text: bool = True


def _value(value: Any) -> _Value:
    if not isinstance(value, str):
        return _Value(one_line(_json(value)), is_text=False)
    text = visible(value)
    is_plain = not re.search(r'["\\]', text) and escaped([Quoted(text)]) == text
    if is_plain:
        return _Value(text)
    if value != value.strip():  # Markdown drops the spaces at the ends of code.
        return _Value(one_line(_json(value)), is_text=False)
    return _Value(text, is_code=True)


_Words = list[str | Quoted | _Value]


def _first_line(heading: Heading, arguments: JSON) -> tuple[_Words, set[str]]:
    """The first line's words, and the arguments that they show in full."""
    server = Quoted(one_line(clipped(heading.server, _LONGEST_TITLE)))
    tool = Quoted(one_line(heading.tool))
    title: _Words = []
    if heading.title and with_underscores(heading.title) != with_underscores(heading.tool):
        title = [" (", Quoted(one_line(clipped(heading.title, _LONGEST_TITLE))), ")"]
    if heading.template is None:
        return ["Run '", tool, "'", *title, " on ", server, "?"], set()

    words: _Words = []
    shown = set()
    for at, piece in enumerate(PLACEHOLDER.split(heading.template)):
        if at % 2 == 0:
            words.append(Quoted(one_line(piece)))
        elif piece not in arguments:
            words.append(Quoted(f"(no {one_line(piece)})"))
        elif _fits_a_line(arguments[piece], is_place=True):
            words.append(_value(arguments[piece]))
            shown.add(piece)
        else:
            words.append(Quoted(f"({one_line(piece)}, below)"))
    return [*words, " ('", tool, "' on ", server, ")"], shown


def by_default(
    heading: Heading,
    arguments: JSON,
    kinds: Mapping[Steps, ArgumentKind],
    reads: Sequence[ReadText] = (),
) -> WordedQuestion:
    """`arguments` have their secrets masked, and `kinds` says what some of their values are."""
    words, in_first_line = _first_line(heading, arguments)
    # A command is shown in a block even if the first line has it, since only a block shows it
    # exactly.
    in_first_line = {name for name in in_first_line if kinds.get((name,)) not in _LANGUAGES}
    layout = _Layout({k: v for k, v in arguments.items() if k not in in_first_line}, kinds)
    for line in sorted(layout.lines, key=lambda each: not each.is_place):
        words += ["\n", Quoted(one_line(line.label)), ": ", _value(line.value)]
    for read in reads:
        words += ["\n", Quoted(one_line(read.remark))]

    kept, blocks = _in_order(layout.blocks), dict(layout.blocks)
    for read in reads:
        if read.text and read.replaced_by:
            label, new = read.replaced_by, arguments[read.replaced_by]
            if new != read.text:
                blocks[label,] = _diff(f"{label}, against the text now", read.text, new, True)
        elif read.text:
            blocks[()] = _result(read.text)
    shown = _in_order(blocks)

    question = WordedQuestion(_for_hosts(words, kept, isolates=False))
    question.is_default = heading.template is None and not reads
    question.shown = _for_hosts(words, shown, isolates=True)
    question.preview = _for_pages(words, kept)
    if shown != kept:
        text = _for_hosts(words, shown, isolates=False)
        question.preview = _for_pages(words, shown) | {"text": text, "afterwards": question.preview}
    return question


def _result(text: str) -> _Block:
    fenced_diff = _FENCED_DIFF.fullmatch(text)
    block = _text("Preview", fenced_diff["diff"] if fenced_diff else text)
    return block._replace(language="diff") if re.search(r"(?m)^@@ -\d", text) else block


def _in_order(blocks: Mapping[Steps, _Block]) -> list[_Block]:
    """Commands come first, then shorter arguments. The parts of an argument keep their order."""
    sizes: dict[Steps, int] = {}
    for steps, block in blocks.items():
        sizes[steps[:1]] = sizes.get(steps[:1], 0) + len(block.text)

    def rank(steps: Steps) -> tuple[bool, bool, int]:
        return blocks[steps].language not in STATEMENTS, steps == (), sizes[steps[:1]]

    return [blocks[steps] for steps in sorted(blocks, key=rank)]


def _for_hosts(words: _Words, blocks: list[_Block], *, isolates: bool) -> str:
    pieces: list[str | Quoted] = []
    for word in words:
        if not isinstance(word, _Value):
            pieces.append(word)
        elif not word.is_text:
            pieces.append(Quoted(word.text))
        else:
            text = isolated(word.text) if isolates else word.text
            pieces += [f"`{text}`"] if word.is_code else ['"', Quoted(text), '"']
    paragraphs = [escaped(pieces)]
    for label, language, text in blocks:
        paragraphs.append(f"{escaped([Quoted(one_line(label))])}:\n{fenced(language, text)}")
    return "\n\n".join(paragraphs)


def _for_pages(words: _Words, blocks: list[_Block]) -> JSON:
    pieces = []
    for word in words:
        if isinstance(word, _Value) and word.is_text:
            pieces.append(f"`{word.text}`" if '"' in word.text else f'"{word.text}"')
        else:
            pieces.append(word if isinstance(word, str) else word.text)
    drawn = [block._asdict() | {"label": one_line(block.label)} for block in blocks]
    return present(question="".join(pieces), blocks=drawn or None)
