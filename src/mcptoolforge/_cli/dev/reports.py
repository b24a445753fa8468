"""What the server's process tells the console beside the protocol: contract, steps and records.

Reports share stderr with what the server prints, since Windows passes on no fourth descriptor.
A random mark tells them apart, so no printed text can pass for one.
"""

import os
import threading
from collections.abc import Callable
from typing import Any

from mcptoolforge._protocol.jsonrpc import decode, encode

# With its mark a piece is under 512 bytes, which a pipe never mixes with another write.
_PIECE = 448
_LONGEST_OUTPUT_LINE = 2**16


class Reporter:
    def __init__(self, mark: str) -> None:
        self._mark = mark.encode()
        self._descriptor = os.dup(2)
        self._lock = threading.Lock()

    def send(self, kind: str, value: Any = None) -> None:
        data = encode([kind, value])
        with self._lock:
            for start in range(0, len(data), _PIECE):
                more = b"+" if start + _PIECE < len(data) else b"."
                os.write(self._descriptor, self._mark + more + data[start : start + _PIECE] + b"\n")


class ReportReader:
    """Splits stderr into reports, and reports the rest as "output"."""

    def __init__(self, mark: str, on_report: Callable[[str, Any], None]) -> None:
        self._mark = mark.encode()
        self._on_report = on_report
        self._unread = b""
        self._report = bytearray()

    def feed(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        output = bytearray()
        for line in lines:
            printed, mark, piece = line.partition(self._mark)
            output += printed if mark else printed + b"\n"
            self._report += piece[1:]
            if piece.startswith(b"."):
                # Earlier output is passed on first, since a report may say which run prints next.
                self._pass_on(output)
                report, self._report = self._report, bytearray()
                self._on_report(*decode(bytes(report)))
        if len(self._unread) > _LONGEST_OUTPUT_LINE:
            # The end is kept, since a piece may have begun there.
            output += self._unread[: -2 * _PIECE]
            self._unread = self._unread[-2 * _PIECE :]
        self._pass_on(output)

    def _pass_on(self, output: bytearray) -> None:
        if output:
            self._on_report("output", output.decode(errors="replace"))
            output.clear()
