"""Splits a shell line into its commands.

Only words, quotes and the operators between commands are understood. Anything else sets `doubt`,
because we do not know which shell will run the line. `shlex` is not enough here: it removes quotes,
so it cannot tell a quoted `;` from a separator.
"""

import os
import re
import shlex
from collections.abc import Iterator

from mcptoolforge._rules.meaning.literals import Literals

_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t]|\\\n)++)
    |(?P<redirection>[0-9]*+&?[<>][<>&|]*+)
    |(?P<separator>[;&|\n\r]++)
    |(?P<bracket>[()`])
    |(?P<word>(?:[^ \t\n\r;&|<>()`'"\\]++|\\.|'[^']*+'|"(?:[^"\\]++|\\.)*+")++)
    |(?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""\\.|'[^']*+'|("(?:[^"\\]++|\\.)*+")""", re.DOTALL)
_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+")
_ASSIGNMENT = re.compile(r"\w+=")
_SEPARATOR = re.compile(r"[\r\n]*+(?:;|&&?|\|\|?)?[\r\n]*+")
# cmd.exe and PowerShell treat single quotes and backslashes differently from sh.
_DIFFERS_ON_WINDOWS = re.compile(r"""[%^\u2018-\u201e]|\\["';&|<>$()]|'[^'"&|<>]*+["&|<>][^']*+'""")
_KEYWORDS = frozenset(
    {"!", "{", "}", "[[", "if", "then", "elif", "else", "for", "while", "until", "do", "case"}
    | {"select", "function", "coproc"}
)
# These programs run a command that is among their arguments.
_RUNNERS = _KEYWORDS | frozenset(
    {"sudo", "doas", "su", "env", "command", "builtin", "exec", "eval", "time", "timeout", "nice"}
    | {"nohup", "setsid", "stdbuf", "xargs", "watch", "find", "busybox", "sh", "bash", "dash"}
    | {"zsh", "ksh", "fish", "cmd", "powershell", "pwsh"}
)
_MOST_RUNNER_WORDS = 16
_DEEPEST = 2

_SUBSTITUTION = "has a substitution, so what it runs is not known"
_REDIRECTION = "has a redirection"
_UNREADABLE = "cannot be read as plain shell commands"


class CommandValue:
    """One shell line in a call."""

    def __init__(self, sent: str, depth: int = 0) -> None:
        self._sent = sent
        self._depth = depth
        self.doubt: str | None = None
        # The words of each command, as they were written.
        self._commands: list[list[str]] = [[]]
        self._read()
        self._commands = [words for words in self._commands if words]
        self._by_reading = {" ".join(map(_plainly, words)): words for words in self._commands}
        self.readings = list(dict.fromkeys([sent, *self._by_reading]))

    def _read(self) -> None:
        if os.name == "nt" and _DIFFERS_ON_WINDOWS.search(self._sent):
            self._note(_UNREADABLE)
        is_comment = False
        for token in _TOKEN.finditer(self._sent):
            kind, text = token.lastgroup, token[0]
            is_comment = is_comment or text.startswith("#")
            # Some shells treat `#` as a comment and some do not. The difference matters only if a
            # quote or a backslash in the comment hides the end of the line.
            if is_comment and kind != "separator" and "\n" in text:
                self._note(_UNREADABLE)
            is_comment = is_comment and "\n" not in text
            if kind == "word":
                self._check_word(text)
                self._commands[-1].append(text)
            elif kind == "redirection":
                self._note(_REDIRECTION)
                self._commands[-1].append(text)
            elif kind != "space":
                if kind != "separator" or not _SEPARATOR.fullmatch(text):
                    self._note(_SUBSTITUTION if text == "`" else _UNREADABLE)
                self._commands.append([])

    def _check_word(self, word: str) -> None:
        if _PLAIN_WORD.fullmatch(word) and word not in _KEYWORDS:
            return
        expanded = _QUOTED.sub(lambda part: re.sub(r"(?s)\\.", "_", part[1] or "_"), word)
        if re.search(r'`|\$(?!")', expanded) or '$"' in _QUOTED.sub('"', word):
            self._note(_SUBSTITUTION)
        unquoted = _QUOTED.sub("_", word)
        is_program = not self._commands[-1] or _ASSIGNMENT.match(self._commands[-1][-1])
        if is_program and (word in _KEYWORDS or re.search(r"[*?{]|\[.", unquoted)):
            self._note(_UNREADABLE)
        if "\0" in word or re.search(r"\{[^{}]*(?:,|\.\.)", unquoted):
            self._note(_UNREADABLE)

    def _note(self, doubt: str) -> None:
        self.doubt = self.doubt or doubt

    @property
    def words(self) -> list[str]:
        """Every word of every command, as the program gets it."""
        written = (word for words in self._commands for word in words)
        return [_unquoted(word) for word in dict.fromkeys(written)]

    def spellings(self, reading: str, literals: Literals) -> list[str]:
        if self._sent in literals.texts:  # The condition names exactly this line.
            return [self._sent]
        words = self._by_reading.get(reading, [])
        written = " ".join(words)
        if literals.are_start_of(written) and not literals.are_start_of(reading):
            reading = written
        return [reading, *filter(literals.are_start_of, self._run_by(words))]

    def _run_by(self, words: list[str]) -> Iterator[str]:
        """What else a command may run: `rm a` for `/bin/rm a`, `sudo rm a` or `sh -c 'rm a'`."""
        if not words:
            return
        plain = [_plainly(word) for word in words]
        is_runner = _program(plain[0]) in _RUNNERS or re.match(r"\w+=|[0-9&]*[<>]", plain[0])
        for start, word in enumerate(words[: _MOST_RUNNER_WORDS if is_runner else 1]):
            yield " ".join([_program(plain[start]), *plain[start + 1 :]])
            if start and word != _unquoted(word) and self._depth < _DEEPEST:
                yield from CommandValue(_unquoted(word), self._depth + 1)._everything_run()
        if self.doubt and self._depth < _DEEPEST:
            for word in words:
                if "$(" in word or "`" in word:
                    yield from CommandValue(_unquoted(word), self._depth + 1)._everything_run()

    def _everything_run(self) -> Iterator[str]:
        for words in self._commands:
            yield from self._run_by(words)


def _unquoted(word: str) -> str:
    if not re.search(r"""['"\\]""", word) or len(word) > 4096:  # `shlex` is slow on a long word.
        return word
    try:
        return "".join(shlex.split(word.replace("\\\n", "")))
    except ValueError:
        return word


def _plainly(word: str) -> str:
    """The word without the quotes that change nothing, as in `r"m"`."""
    if os.name == "nt" and "\\" in word:
        return word
    unquoted = _unquoted(word)
    return unquoted if _PLAIN_WORD.fullmatch(unquoted) else word


def _program(word: str) -> str:
    name = re.split(r"[/\\]", word)[-1]
    return re.sub(r"\.(exe|cmd|bat)$", "", name.lower())
