"""Prometheus metrics. Only a name that the server has declared ever becomes a label."""

import os
from collections.abc import Iterable, Mapping

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.spans import current_span
from mcptoolforge._catalog.health import PER_PERSON
from mcptoolforge._catalog.prompts import PROMPTS
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._run.events import Event
from mcptoolforge._store.backlog import Backlog
from mcptoolforge.errors import ConfigurationError

try:
    import prometheus_client as prometheus
    from prometheus_client.core import GaugeMetricFamily, Metric
    from prometheus_client.multiprocess import MultiProcessCollector
except ImportError as error:
    raise ConfigurationError(
        f"metrics=True needs the 'metrics' extra, which is not installed: {error}."
    ) from None

CONTENT_TYPE = prometheus.CONTENT_TYPE_PLAIN_0_0_4
_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

# These metrics are in the library's default registry, beside any metrics of the program's own.
_CALLS = prometheus.Counter(
    "mcptoolforge_calls",
    "Calls that have ended. Each round of a call counts.",
    ["server", "method", "name", "outcome"],
)
_DURATIONS = prometheus.Histogram(
    "mcptoolforge_call_duration_seconds",
    "The time from a request to its result.",
    ["server", "method", "name"],
    buckets=_BUCKETS,
)
_DECISIONS = prometheus.Counter(
    "mcptoolforge_decisions",
    "Why calls ran or did not, in the words of the audit trail.",
    ["server", "tool", "decision"],
)


class Metrics:
    """One server's metrics. It is a subscriber to its events."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._server = registry.name

    def __call__(self, event: Event) -> None:
        span = current_span()
        if event.kind != "end" or event.parent_id or span is None:
            return
        call = span.call
        labels = self._server, call.method, self._declared_name(call)
        # The task's own run is counted when it ends, with the real outcome.
        is_handed_over = call.handover is not None and event.outcome == "ok"
        _CALLS.labels(*labels, "handed_to_task" if is_handed_over else event.outcome).inc()
        _DURATIONS.labels(*labels).observe(event.duration or 0)

    def _declared_name(self, call: Call) -> str:
        """The tool or prompt name to use as a label.

        It is empty for unknown names and for resources, since a client could make up any number of
        those.
        """
        if call.tool:
            return call.tool.name
        name = call.params.get("name")
        is_prompt = call.method == "prompts/get" and isinstance(name, str)
        if is_prompt and name in PROMPTS.of(self._registry):
            return str(name)
        return ""

    def count_decision(self, tool: str, decision: str) -> None:
        _DECISIONS.labels(self._server, tool, decision).inc()

    def store_gauges(self, backlog: Backlog | None) -> list[Metric]:
        """The store's gauges.

        If the store did not answer, the counts are left out, since a 0 would clear an alert.
        """
        gauges = [self._gauge("store_up", "Whether the store answered.", backlog is not None)]
        if backlog is not None:
            gauges += [
                self._gauge("approvals_waiting", "Requests that wait for a yes.", backlog.waiting),
                self._gauge("outcomes_unknown", "Writes that are to be settled.", backlog.unknown),
            ]
        return gauges

    def _gauge(self, name: str, meaning: str, value: int) -> Metric:
        gauge = GaugeMetricFamily(f"mcptoolforge_{name}", meaning, labels=["server"])
        gauge.add_metric([self._server], value)
        return gauge

    def upstream_gauge(self, health: Mapping[str, str]) -> Metric:
        meaning = "Whether a server behind the gateway is connected."
        gauge = GaugeMetricFamily(
            "mcptoolforge_upstream_up", meaning, labels=["server", "upstream"]
        )
        for name, state in health.items():
            # An upstream with personal accounts has no shared connection. A 0 would raise an alert.
            if state != PER_PERSON:
                gauge.add_metric([self._server, name], state == "up")
        return gauge


class _Scrape:
    def __init__(self, gauges: list[Metric]) -> None:
        self._gauges = gauges

    def collect(self) -> Iterable[Metric]:
        if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            yield from MultiProcessCollector(None).collect()  # type: ignore[no-untyped-call]
        else:
            yield from prometheus.REGISTRY.collect()
        yield from self._gauges


def exposition(gauges: list[Metric]) -> bytes:
    """All that has been counted, by every worker, and then these gauges. It may read files."""
    return prometheus.generate_latest(_Scrape(gauges))
