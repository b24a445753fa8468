"""What an upstream prints goes to our log, under its name, and never as a flood."""

import time

from mcptoolforge._protocol.values import one_line
from mcptoolforge._run.run import logger

_MOST_LINES = 200
_WINDOW = 10.0
_LONGEST_LINE = 2000


class Printer:
    def __init__(self, name: str) -> None:
        self._name = name
        self._partial = b""
        self._lines_left = 0
        self._window_ends = 0.0

    def feed(self, data: bytes) -> None:
        if not self._has_room():
            self._partial = b""
            return
        *lines, rest = (self._partial + data).split(b"\n", _MOST_LINES + 1)
        self._partial = rest[:_LONGEST_LINE]
        for line in lines:
            self.show(line)

    def show(self, line: bytes) -> None:
        if not (line.strip() and self._has_room()):
            return
        text = line[:_LONGEST_LINE].decode(errors="replace").rstrip()
        logger.info("[%s] %s", self._name, one_line(text))
        self._lines_left -= 1
        if not self._lines_left:
            logger.info("[%s] It prints too much, so the next lines are dropped.", self._name)

    def _has_room(self) -> bool:
        if time.monotonic() > self._window_ends:
            self._lines_left, self._window_ends = _MOST_LINES, time.monotonic() + _WINDOW
        return self._lines_left > 0
