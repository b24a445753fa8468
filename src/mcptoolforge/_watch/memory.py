"""Finds a leak by the lines whose memory keeps growing as calls go by."""

import heapq
import logging
import tracemalloc
from typing import Any

from mcptoolforge._run.events import Event
from mcptoolforge.errors import ConfigurationError

logger = logging.getLogger("mcptoolforge.memory")

_MB = 2**20
_OWN_FILES = (__file__, tracemalloc.__file__)


class MemoryProfiler:
    """Logs memory use every `log_interval` calls. Pass it to `server.on_event`.

    `tracemalloc` starts with the first call, so that imports and start-up are neither slowed
    nor counted, and stays on.
    """

    def __init__(self, log_interval: int = 50, top_n: int = 10) -> None:
        for name, value in (("log_interval", log_interval), ("top_n", top_n)):
            if type(value) is not int or value < 1:
                raise ConfigurationError(f"{name} must be a whole number above 0, not {value!r}.")
        self.log_interval = log_interval
        self.top_n = top_n
        # The reports were asked for, so a root logger that is set to warnings must not hide them.
        logger.setLevel(logger.level or logging.INFO)
        self._calls = 0
        self._baseline: dict[str, int] | None = None
        self._growth: list[dict[str, Any]] = []

    def __call__(self, event: Event) -> None:
        if event.parent_id:
            return
        if self._baseline is None or not tracemalloc.is_tracing():
            self.reset_baseline()
        if event.kind == "end":
            self._calls += 1
            if self._calls % self.log_interval == 0:
                self._report()

    def get_stats(self) -> dict[str, Any]:
        """The calls seen, the memory in use, and the lines that had grown at the last report."""
        current, peak = tracemalloc.get_traced_memory()
        return {
            "enabled": True,
            "request_count": self._calls,
            "current_memory_mb": round(current / _MB, 3),
            "peak_memory_mb": round(peak / _MB, 3),
            "top_growth": [dict(line) for line in self._growth],
        }

    def reset_baseline(self) -> None:
        """Measure growth and the peak from now on, for example once caches are warm."""
        if not tracemalloc.is_tracing():
            tracemalloc.start()
        self._baseline = _bytes_by_line()
        self._growth = []
        tracemalloc.reset_peak()

    def _report(self) -> None:
        stats, baseline = self.get_stats(), self._baseline or {}
        grown = ((size - baseline.get(line, 0), line) for line, size in _bytes_by_line().items())
        self._growth = [
            {"line": line, "bytes": size}
            for size, line in heapq.nlargest(self.top_n, grown)
            if size > 0
        ]
        logger.info(
            "Memory after %d calls: %.2f MB now, %.2f MB at the peak. Grown since the baseline:%s",
            self._calls,
            stats["current_memory_mb"],
            stats["peak_memory_mb"],
            "".join(f"\n  {each['bytes']:+,} B  {each['line']}" for each in self._growth)
            or " nothing",
        )


def _bytes_by_line() -> dict[str, int]:
    return {
        str(each.traceback[0]): each.size
        for each in tracemalloc.take_snapshot().statistics("lineno")
        if each.traceback[0].filename not in _OWN_FILES
    }
