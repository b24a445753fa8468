"""Formats an `mcptoolforge` command for a person to paste into a terminal."""

import re
import shlex
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

# A word made only of these characters needs no quotes in PowerShell or cmd.exe.
_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\-]+")
# PowerShell treats curly quotes as straight quotes.
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def command_line(*arguments: str) -> str:
    """`mcptoolforge ARGUMENTS`, to run from any folder, with no virtual environment active."""
    if sys.platform == "win32":
        return for_powershell([*_program("mcptoolforge.exe"), *arguments])
    return shlex.join([*_program("mcptoolforge"), *arguments])


def _program(name: str) -> list[str]:
    script = Path(sysconfig.get_path("scripts"), name)
    if script.exists():
        return [str(script)]
    return [sys.executable, "-m", "mcptoolforge"]


def for_powershell(words: Sequence[str]) -> str:
    line = " ".join(map(_quoted, words))
    if line.startswith("'"):
        return f"& {line}"  # Without `&`, PowerShell treats a quoted path as a string.
    return line


def _quoted(word: str) -> str:
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"
