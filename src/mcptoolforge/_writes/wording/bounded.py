"""As much of a long question as fits a dialog, and where the person can read the rest."""

from typing import NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._questions.forms import SHOW_WHOLE
from mcptoolforge._run.run import Run, logger
from mcptoolforge._writes.wording.question import fence_of, lines_of

_MOST_CHARACTERS = 4000
_MOST_LINES = 60
_SHOW_WHOLE_TITLE = "Show the whole question first"
SHOW_WHOLE_FIELD: JSON = {
    SHOW_WHOLE: {
        "type": "boolean",
        "title": _SHOW_WHOLE_TITLE,
        "description": "Nothing runs yet. You are asked again, with nothing left out.",
        "default": False,
    }
}


class Excerpt(NamedTuple):
    text: str
    lines_left: int
    characters_left: int

    def with_note(self, link: str | None) -> str:
        lines = "1 line" if self.lines_left == 1 else f"{self.lines_left:,} lines"
        where = f"open {link} or tick" if link else "tick"
        return (
            f"{self.text}\n\nNOT SHOWN: the last {self.characters_left:,} characters, in {lines}. "
            f'A yes covers them too. To read them, {where} "{_SHOW_WHOLE_TITLE}".'
        )


def excerpt_of(text: str) -> Excerpt | None:
    """None if all of the text fits."""
    start = "\n".join(text[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES])
    if start == text:
        return None
    # Cut at the end of a line, unless that would leave more than half of the room unused.
    whole_lines = start.rpartition("\n")[0]
    if text[len(start)] != "\n" and len(whole_lines) > _MOST_CHARACTERS // 2:
        start = whole_lines
    *_, (last, opening) = lines_of(start)
    is_cut_in_a_line = text[len(start)] != "\n"
    if opening is None and is_cut_in_a_line and "`" in last.replace("\\`", ""):
        start = whole_lines  # Code that has lost its closing backtick would be rendered.
    rest = text[len(start) :].removeprefix("\n")
    if opening and last != fence_of(opening):
        start += f"\n{fence_of(opening)}"
    return Excerpt(start, rest.count("\n") + 1, len(rest))


def link_to_whole(text: str, run: Run) -> str | None:
    """A link to the full question. None unless on stdio, where the person is likely local."""
    if not run.has_one_client:
        return None
    from mcptoolforge._writes.wording.whole_page import pages_of_this_process

    try:
        return pages_of_this_process().link_to(text, run.settings.confirmation_ttl)
    except OSError as error:
        logger.error("The page for a long question cannot be served: %s", error)
        return None
