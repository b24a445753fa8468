"""A docstring, split into its prose and the descriptions of its parameters.

A line is removed from the prose only if it describes a parameter. Parsing libraries drop text that
they do not expect, so this module reads the Google, NumPy and Sphinx styles itself.
"""

import functools
import inspect
import re
from collections.abc import Collection

_PARAMETERS_HEADING = re.compile(
    r"(?:#+ )?\**(?:(?:keyword|other|optional|required|input) )?"
    r"(?:args|arguments|parameters|params|inputs?|参数)[*:\uff1a]*",
    re.IGNORECASE,
)
_UNDERLINE = re.compile(r"\s*(?:-{3,}|={3,})\s*")
_FENCES = ("```", "~~~")
_COLONS = (":", "\uff1a")

_NAME = r"(?:[-*] )?[`*]*(?P<names>\w+)[`*]*(?: ?\((?P<note>.*?)\))?"
_BARE_ENTRY = re.compile(_NAME + r":\s+(?P<text>\S.*)")
_GOOGLE_ENTRY = re.compile(_NAME + r"(?: ?[:\uff1a](?:\*\*(?= ))?| -+ )(?P<text>.*)")
_NUMPY_ENTRY = re.compile(r"(?P<names>\w+(?:, ?\w+)*)(?: ?:(?P<note>.*))?")
_SPHINX_ENTRY = re.compile(
    r":(?:param|parameter|arg|argument|key|keyword)\s+(?:(?P<note>[^:]*)\s)?(?P<names>\w+):"
    r"(?P<text>.*)"
)
_SPHINX_TYPE = re.compile(r":type\s+(?P<names>\w+):(?P<note>.*)")


class _IndentedBlock:
    """A line, and the lines that are indented below it."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.head = lines[0].strip()

    @property
    def body(self) -> list["_IndentedBlock"]:
        return _blocks(self.lines[1:])


def split_docstring(docstring: str | None, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The docstring without the lines that describe `names`, and what those lines say."""
    prose, described = _split(docstring or "", tuple(names))
    return prose, dict(described)


@functools.lru_cache(maxsize=8)
def _split(docstring: str, names: tuple[str, ...]) -> tuple[str, dict[str, str]]:
    """Split a docstring.

    The result is cached, since registration asks first for the prose and then for the parameters.
    """
    text = inspect.cleandoc(docstring)
    if not names:
        return text.strip(), {}
    reader = _Reader(names)
    reader.read(_blocks(text.splitlines()))
    return reader.finish()


def joined_descriptions(first: str | None, second: str | None) -> str:
    """Two descriptions of one thing, without saying anything twice."""
    first, second = first or "", second or ""
    if not first and second[:1].isalnum():
        return second  # This is the usual case, and needs no comparing.
    if _gist(second) in _gist(first):
        return first
    if _gist(first) in _gist(second):
        return second
    return f"{first}\n{second}"


def _gist(text: str) -> str:
    words = text.rstrip(". ").split()
    return " ".join(["", *words, ""]).replace(". ", " ").casefold()


class _Reader:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._prose: list[str] = []
        self._described: dict[str, str] = {}
        # Lines such as `city: Where to look.` under no heading, each with its place in the prose.
        self._bare: list[tuple[int, _IndentedBlock]] = []

    def read(self, blocks: list[_IndentedBlock]) -> None:
        while blocks:
            block = blocks.pop(0)
            is_underlined = bool(blocks) and _UNDERLINE.fullmatch(blocks[0].head) is not None
            if block.head.startswith(_FENCES):
                self._keep([block, *_take_fenced(block, blocks)])
            elif _PARAMETERS_HEADING.fullmatch(block.head):
                self._read_parameters(block, blocks, is_underlined)
            elif self._describe(_SPHINX_ENTRY, block) or self._describe(_SPHINX_TYPE, block):
                pass
            elif self._is_bare_entry(block):
                self._bare.append((len(self._prose), block))
                self._keep([block])
            elif is_underlined or block.head.startswith("#"):
                self._keep([block, *_take_section(blocks)])
            elif block.head.rstrip("*").endswith(_COLONS):
                self._keep([block] if block.body else [block, *_take_paragraph(blocks)])
            else:
                self._prose.append(block.lines[0])
                self.read(block.body)

    def finish(self) -> tuple[str, dict[str, str]]:
        """The prose, and the description of each parameter.

        A `name: text` line under no heading counts only if nothing else has described that
        parameter.
        """
        taken = []
        for start, block in self._bare:
            entry = _BARE_ENTRY.fullmatch(block.head)
            if entry and entry["names"] not in self._described:
                self._describe(_BARE_ENTRY, block)
                taken.append(slice(start, start + len(block.lines)))
        for lines in reversed(taken):
            del self._prose[lines]
        prose = re.sub(r"\n{3,}", "\n\n", "\n".join(self._prose)).strip()
        return prose, {name: text for name, text in self._described.items() if text}

    def _keep(self, blocks: list[_IndentedBlock]) -> None:
        self._prose += [line for block in blocks for line in block.lines]

    def _read_parameters(
        self, heading: _IndentedBlock, rest: list[_IndentedBlock], is_underlined: bool
    ) -> None:
        if is_underlined:
            entries = [*rest.pop(0).body, *_take_section(rest)]
        else:
            entries = heading.body or _take_paragraph(rest)
        for block in entries:
            if is_underlined and self._describe(_NUMPY_ENTRY, block):
                continue
            if self._describe(_GOOGLE_ENTRY, block) or block.head.rstrip(".") == "None":
                continue
            margin = _indent(block.lines[0])
            self._prose += [line[margin:] for line in block.lines]

    def _is_bare_entry(self, block: _IndentedBlock) -> bool:
        entry = _BARE_ENTRY.fullmatch(block.head)
        return entry is not None and entry["names"] in self._names and not _is_template(block)

    def _describe(self, style: re.Pattern[str], block: _IndentedBlock) -> bool:
        """Take the block as a description, if it is one in this style."""
        entry = style.fullmatch(block.head)
        if entry is None:
            return False
        names = re.split(", ?", entry["names"])
        if not all(name in self._names for name in names):
            return False
        parts = entry.groupdict()
        text = " ".join(" ".join([parts.get("text", ""), *block.lines[1:]]).split())
        note = (parts["note"] or "").strip()
        if not _is_only_a_type(note):
            text = f"({note}) {text}" if text else note
        for name in names:
            self._described[name] = joined_descriptions(self._described.get(name), text)
        return True


def _is_template(block: _IndentedBlock) -> bool:
    # In an agent's docstring, `ticket: {{ ticket }}` belongs to the prompt.
    return "{{" in block.head or "{%" in block.head


def _is_only_a_type(note: str) -> bool:
    """Whether the note only gives a type, as `list[int], optional` does.

    The schema has that already.
    """
    if not note:
        return True
    outside_brackets = re.sub(r"(?<=\w)[\[(].*[\])]", "", note)
    parts = re.split(r",|\|| or | of ", outside_brackets)
    return all(re.fullmatch(r"(?:[\w.]*\w)?", part.strip(), re.ASCII) for part in parts)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _blocks(lines: list[str]) -> list[_IndentedBlock]:
    """Group the lines by indentation.

    A blank line is a block of its own, unless more indented lines follow it.
    """
    blocks = []
    start = 0
    while start < len(lines):
        end = _indented_until(lines, start) if lines[start].strip() else start + 1
        blocks.append(_IndentedBlock(lines[start:end]))
        start = end
    return blocks


def _indented_until(lines: list[str], start: int) -> int:
    end = start + 1
    for index in range(start + 1, len(lines)):
        if lines[index].strip():
            if _indent(lines[index]) <= _indent(lines[start]):
                break
            end = index + 1
    return end


def _take_fenced(opening: _IndentedBlock, blocks: list[_IndentedBlock]) -> list[_IndentedBlock]:
    taken: list[_IndentedBlock] = []
    fence = opening.head[:3]
    is_closed = "".join(opening.lines).count(fence) > 1
    while blocks and not is_closed:
        taken.append(blocks.pop(0))
        is_closed = fence in "".join(taken[-1].lines)
    return taken


def _take_paragraph(blocks: list[_IndentedBlock]) -> list[_IndentedBlock]:
    """What stands under a heading that has nothing indented below it."""
    taken: list[_IndentedBlock] = []
    while blocks and not blocks[0].head:
        taken.append(blocks.pop(0))
    while blocks and blocks[0].head and not _begins_section(blocks):
        if blocks[0].head.startswith(_FENCES):
            break
        taken.append(blocks.pop(0))
    return taken


def _take_section(blocks: list[_IndentedBlock]) -> list[_IndentedBlock]:
    """Everything up to the next heading."""
    taken: list[_IndentedBlock] = []
    while blocks and not _begins_section(blocks):
        taken.append(blocks.pop(0))
        if taken[-1].head.startswith(_FENCES):
            fenced = [taken.pop()]
            fenced += _take_fenced(fenced[0], blocks)
            taken.append(_IndentedBlock([line for block in fenced for line in block.lines]))
    return taken


def _begins_section(blocks: list[_IndentedBlock]) -> bool:
    head = blocks[0].head
    if _PARAMETERS_HEADING.fullmatch(head) or _SPHINX_ENTRY.fullmatch(head):
        return True
    if re.match(r"#+ |(?:Examples?|Returns|Notes?|Usage):$", head):
        return True
    return bool(head) and len(blocks) > 1 and _UNDERLINE.fullmatch(blocks[1].head) is not None
