"""Writing to a terminal. A server's text is shown there, and must not be able to control it."""

import contextlib
import getpass
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

# Controls other than tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NARROWEST = 14
_VERBOSE = "mcptoolforge.verbose"


def printable(text: str) -> str:
    """`text` with each character that a terminal would obey written as its JSON escape."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def echo(text: str = "", *, err: bool = False) -> None:
    # A redirected stream on Windows has a code page that lacks most characters.
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), err=err)


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def echo_table(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    lines = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        echo(indent + "  ".join(map(str.ljust, line, widths)).rstrip())


def terminal_width() -> int:
    """There is no limit if the output goes to a file or to another program."""
    is_limited = sys.stdout.isatty() or "COLUMNS" in os.environ
    return shutil.get_terminal_size().columns if is_limited else sys.maxsize


def fits(rows: Iterable[Sequence[str]]) -> bool:
    widths = (max(len(one_line(cell)) for cell in column) for column in zip(*rows, strict=True))
    return sum(width + 2 for width in widths) - 2 <= terminal_width()


def echo_fitted_table(
    rows: Sequence[Sequence[str]],
    optional: Sequence[str],
    below: Sequence[str],
    shrinking: Sequence[str] = (),
) -> None:
    """A table for a narrow terminal. Under each row but the headings is its text from `below`.

    The columns with the headings in `optional` and `shrinking` are cut, the widest first. If that
    is not enough, the optional ones are left out, beginning with the last.
    """
    lines = [[one_line(cell) for cell in row] for row in rows]
    columns = zip(*lines, strict=True)
    natural = {column[0]: max(map(len, column)) for column in columns}
    room = terminal_width()
    may_shrink = [each for each in (*shrinking, *optional) if each in natural]
    while may_shrink and _width(natural | dict.fromkeys(may_shrink, 0), natural) > room:
        if may_shrink[-1] not in optional:
            break
        del natural[may_shrink.pop()]
    widths = dict(natural)
    while may_shrink and _width(widths, natural) > room:
        widest = max(may_shrink, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    wrapper = textwrap.TextWrapper(
        max(room, _NARROWEST), initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )
    for line, text in zip(lines, ["", *below], strict=True):
        cells = (
            cut_in_the_middle(cell, widths[name]).ljust(widths[name])
            for name, cell in zip(lines[0], line, strict=True)
            if name in widths
        )
        echo("\n".join(["  ".join(cells).rstrip(), *wrapper.wrap(one_line(text))]))


def _width(widths: dict[str, int], natural: dict[str, int]) -> int:
    return sum(max(widths[name], min(natural[name], _NARROWEST)) + 2 for name in widths) - 2


def cut_in_the_middle(text: str, width: int) -> str:
    """More of the end is kept, since a path has the name of its file there."""
    if len(text) <= width:
        return text
    start = (width - 1) // 3
    return f"{text[:start]}…{text[start + 1 - width :]}"


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container may run as a user that has no name.
        return "a user with no name"


def person_at_terminal() -> str:
    """The name under which the trail records the person at this terminal."""
    return f"{user_name()} (terminal)"


def ask_yes_or_no(question: str) -> bool:
    echo(question, err=True)
    return click.confirm("Go ahead?", err=True)


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Keep what a server or its children print out of a command's own output."""
    stdout = sys.stdout
    stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _note_verbose(ctx: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        ctx.meta[_VERBOSE] = True


def is_verbose() -> bool:
    ctx = click.get_current_context(silent=True)
    # A program that reads JSON logs would fail on a plain line among them.
    return ctx is not None and _VERBOSE in ctx.meta and ctx.params.get("log_format") != "json"


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_note_verbose,
    help="Say on stderr which server is loaded, and log a line for each call.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
