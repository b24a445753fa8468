"""Logs what an upstream prints: under its name, with secrets masked, and at a limited rate."""

import re
import time
from collections.abc import Iterable

from mcptoolforge._protocol.values import one_line
from mcptoolforge._run.run import logger
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._secrets.private_keys import PRIVATE_KEY_HEADER

_MOST_LINES = 200
_WINDOW = 10.0
_LONGEST_LINE = 2000
# A line is masked before it is cut to its length, or the cut could leave half of a secret.
_LONGEST_READ = 8000
_MOST_REMEMBERED = 200
_LINE_OF_A_KEY = re.compile(r"[A-Za-z0-9+/=]++\s*$")


class Printer:
    def __init__(self, name: str) -> None:
        self._name = name
        self._partial = b""
        self._lines_left = 0
        self._window_ends = 0.0
        # The secrets in the latest calls to the upstream, oldest first.
        self._sent: dict[str, None] = {}
        self._masker: Masker | None = None
        self._is_in_private_key = False

    def remember(self, secrets: Iterable[str]) -> None:
        """Remembers secrets that are being sent to the upstream, which may print them."""
        for secret in secrets:
            self._sent.pop(secret[:_LONGEST_READ], None)
            self._sent[secret[:_LONGEST_READ]] = self._masker = None
            if len(self._sent) > _MOST_REMEMBERED:
                del self._sent[next(iter(self._sent))]

    def masked(self, text: str) -> str:
        if self._masker is None:
            self._masker = Masker()
            self._masker.remember(self._sent)
        return str(self._masker.output(text))

    def feed(self, data: bytes) -> None:
        if not self._has_room():
            self._partial = b""
            return
        *lines, rest = (self._partial + data).split(b"\n", _MOST_LINES + 1)
        self._partial = rest[:_LONGEST_READ]
        for line in lines:
            self.show(line)

    def show(self, line: bytes) -> None:
        if not (line.strip() and self._has_room()):
            return
        text = line[:_LONGEST_READ].decode(errors="replace").rstrip()
        if self._is_in_private_key and _LINE_OF_A_KEY.match(text.lstrip()):
            return
        if "-----" in text:
            self._is_in_private_key = bool(PRIVATE_KEY_HEADER.search(text)) and "-END" not in text
        logger.info("[%s] %s", self._name, one_line(self.masked(text)[:_LONGEST_LINE]))
        self._lines_left -= 1
        if not self._lines_left:
            logger.info("[%s] It prints too much, so the next lines are dropped.", self._name)

    def _has_room(self) -> bool:
        if time.monotonic() > self._window_ends:
            self._lines_left, self._window_ends = _MOST_LINES, time.monotonic() + _WINDOW
        return self._lines_left > 0
