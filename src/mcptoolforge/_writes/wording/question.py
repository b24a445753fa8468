"""One question, in the forms that the trail, a host, a page and a list need."""

import re
from collections.abc import Iterator

from mcptoolforge._protocol.hidden_characters import has_right_to_left
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped

_LONGEST_SUMMARY = 300
_MARKDOWN_ESCAPE_OR_CODE = r"\\([(<`~*_&:\\])|`([^`\n]+)`"
# The languages of the code blocks that hold a command or a statement.
STATEMENTS = ("sh", "sql")
_BEGIN_ISOLATE, _END_ISOLATE = "\N{FIRST STRONG ISOLATE}", "\N{POP DIRECTIONAL ISOLATE}"


class WordedQuestion(str):
    """A question. Its string value is what the audit trail keeps and what a yes is bound to.

    Text that was read for the question is in that string only as a digest. A question that has no
    other forms may be a plain `str`, so use the functions below to get those forms.
    """

    # The text for a host or a terminal, if it differs from the string value.
    shown: str | None = None
    # What a page draws in place of the text. If the preview holds text that was read for the
    # question, its key `text` has the version for a terminal, and its key `afterwards` has what may
    # be kept once the request has ended.
    preview: JSON | None = None
    # True if the question has only the tool's name and its arguments.
    is_default = False


def shown_of(question: str) -> str:
    return (question.shown or question) if isinstance(question, WordedQuestion) else question


def preview_of(question: str) -> JSON | None:
    return question.preview if isinstance(question, WordedQuestion) else None


def for_terminal(question: str, preview: JSON | None) -> str:
    """The whole text of a stored request."""
    return str((preview or {}).get("text", question))


def for_history(preview: JSON | None) -> JSON | None:
    return preview.get("afterwards", preview) if preview else None


def isolated(value: str) -> str:
    """Gives a right-to-left value its own direction, so that it cannot reorder its neighbours."""
    return f"{_BEGIN_ISOLATE}{value}{_END_ISOLATE}" if has_right_to_left(value) else value


def without_isolates(text: str) -> str:
    return text.replace(_BEGIN_ISOLATE, "").replace(_END_ISOLATE, "")


def lines_of(text: str) -> Iterator[tuple[str, str | None]]:
    """Each line, with the line that opened its code block. A fence counts as part of its block."""
    opening = None
    for line in text.split("\n"):
        if opening is None and re.fullmatch("`{3,}[a-z]+", line):
            opening = line
        yield line, opening
        if opening and line == fence_of(opening):
            opening = None


def fence_of(opening: str) -> str:
    return "`" * opening.count("`")


def without_markdown(line: str) -> str:
    return re.sub(_MARKDOWN_ESCAPE_OR_CODE, r"\1\2", line)


def summary_of(question: str) -> str:
    """One line of plain text: the first line, any command or statement, and the other lines.

    It has no table, diff or long text. It is made from the stored text, so every record has one.
    """
    lines: list[str] = []
    statements: list[str] = []
    for line, opening in lines_of(question):
        if opening is None and line:
            lines.append(without_markdown(line[: 2 * _LONGEST_SUMMARY]))
        elif opening and opening.lstrip("`") in STATEMENTS:
            if line == opening and len(lines) > 1 and lines[-1].endswith(":"):
                statements.append(lines.pop())
            elif line not in (opening, fence_of(opening)):
                statements.append(line.strip())
    words = " ".join(filter(None, [*lines[:1], *statements, *lines[1:]]))
    return clipped(words.replace("\t", " ").removesuffix(":"), _LONGEST_SUMMARY)
