"""A docstring, split into its prose and the descriptions of its parameters."""

import inspect
import re
from collections.abc import Collection

_HEADING = re.compile(
    r"(Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters):?\s*"
)
_UNDERLINE = re.compile(r"\s*-{3,}\s*")
_SPHINX = re.compile(r":(param|parameter|arg|argument|key|keyword|type)\s")
_NAME = r"(?:[-*] )?[`*]*(\w+)[`*]*(?: ?\(.*?\))?"
_BARE = re.compile(_NAME + r":\s+(\S.*)")
_ENTRY = re.compile(_NAME + r"(?: ?:| -+ )(.*)")


def split_docstring(docstring: str | None, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The docstring without its parameter lines, and what those lines say.

    docstring-parser reads NumPy and Sphinx sections, which are cut out here first, since it drops
    the prose after them. It does not know bare `name: text` lines, nor those of a loose `Args:`.
    """
    lines = inspect.cleandoc(docstring or "").splitlines()
    prose: list[str] = []
    described: dict[str, str] = {}
    start = section_end = 0
    while start < len(lines):
        line = lines[start].strip()
        end = _indented_until(lines, start)
        if _HEADING.fullmatch(line) and lines[end:] and _UNDERLINE.fullmatch(lines[start + 1]):
            end = _numpy_section_until(lines, start, names)
            described |= _parse(["Parameters", "-" * 10, *lines[start + 2 : end]], "NUMPYDOC")
        elif _HEADING.fullmatch(line) and line.endswith(":"):
            # With nothing indented below it, the heading stands over bare lines.
            section_end, end = end, start + 1
        elif start < section_end and (entry := _ENTRY.fullmatch(line)):
            described[entry[1]] = _joined(entry[2], *lines[start + 1 : end])
        elif _SPHINX.match(line):
            described |= _parse(lines[start:end], "REST")
        elif (bare := _BARE.fullmatch(line)) and _describes(bare, names):
            described[bare[1]] = _joined(bare[2], *lines[start + 1 : end])
        else:
            if start >= section_end or line.rstrip(".") != "None":
                prose.append(line if start < section_end else lines[start])
            end = start + 1
        start = end
    return re.sub(r"\n{3,}", "\n\n", "\n".join(prose)).strip(), {
        name: text for name, text in described.items() if text
    }


def _joined(*lines: str) -> str:
    return " ".join(" ".join(lines).split())


def _describes(bare: re.Match[str], names: Collection[str]) -> bool:
    # In an agent's docstring, `ticket: {{ ticket }}` belongs to the prompt.
    return bare[1] in names and "{{" not in bare[2] and "{%" not in bare[2]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _indented_until(lines: list[str], start: int) -> int:
    end = start + 1
    for index in range(start + 1, len(lines)):
        if lines[index].strip():
            if _indent(lines[index]) <= _indent(lines[start]):
                break
            end = index + 1
    return end


def _numpy_section_until(lines: list[str], start: int, names: Collection[str]) -> int:
    end = start + 2
    while end < len(lines):
        entry = re.match(r"\s*\**(\w+)(,.*| :.*|:.*|$)", lines[end])
        heading = lines[end + 1 :] and _UNDERLINE.fullmatch(lines[end + 1])
        if lines[end].strip() and (heading or not entry or not (entry[2] or entry[1] in names)):
            break
        end = _indented_until(lines, end) if entry else end + 1
    return end


def _parse(section: list[str], style: str) -> dict[str, str]:
    import docstring_parser

    try:
        text = "\n".join(["", "Summary.", "", *section])
        parsed = docstring_parser.parse(text, docstring_parser.DocstringStyle[style])
    except docstring_parser.ParseError:
        return {bare[1]: bare[2] for line in section if (bare := _BARE.fullmatch(line.strip()))}
    return {
        name.strip(): _joined(parameter.description)
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
