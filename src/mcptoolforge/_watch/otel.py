"""Events as spans and a duration metric, by OpenTelemetry's conventions for MCP and GenAI."""

import os
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any

from mcptoolforge._calls.spans import current_span
from mcptoolforge._protocol.values import clipped
from mcptoolforge._run.events import Event
from mcptoolforge._run.run import logger
from mcptoolforge._version import __version__
from mcptoolforge.errors import ConfigurationError

try:
    from opentelemetry import context, metrics, propagate, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
except ImportError as error:
    raise ConfigurationError(
        f"OpenTelemetry needs the 'otel' extra, which is not installed: {error}."
    ) from error

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_TARGETS = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
_NOT_FOUND = ("ToolNotFoundError", "PromptNotFoundError")
_AGENT_OPERATIONS = ("invoke_agent", "chat", "execute_tool")
_AGENT_ATTRIBUTES = {
    "operation": "gen_ai.operation.name",
    "agent": "gen_ai.agent.name",
    "tool": "gen_ai.tool.name",
    "provider": "gen_ai.provider.name",
    "model": "gen_ai.request.model",
    "temperature": "gen_ai.request.temperature",
    "max_tokens": "gen_ai.request.max_tokens",
    "response_model": "gen_ai.response.model",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
}
_LONGEST_VALUE = 1000


class OpenTelemetry:
    """Traces and times every call. Pass it to `server.on_event`.

    By default the global providers are used. Any that is not yet set is created from the `OTEL_*`
    variables. `service_name` applies when those variables give none.
    """

    def __init__(
        self,
        service_name: str | None = None,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        tracer_provider = tracer_provider or _global_tracer_provider(service_name)
        meter_provider = meter_provider or _global_meter_provider(service_name)
        self._providers = (tracer_provider, meter_provider)
        self._tracer = tracer_provider.get_tracer("mcptoolforge", __version__)
        self._duration = meter_provider.get_meter("mcptoolforge", __version__).create_histogram(
            "mcp.server.operation.duration",
            unit="s",
            description="The time from receiving an MCP request to its result.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )
        # Each open span, with the context that was current before it.
        self._open: dict[str, tuple[trace.Span, context.Context]] = {}

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            before = context.get_current()
            span, parent = self._start(event, before)
            self._open[event.id] = span, before
            # Events are emitted in the tool's own context, so the spans of its libraries nest under
            # this span.
            context.attach(trace.set_span_in_context(span, parent))
        elif opened := self._open.pop(event.id, None):
            span, before = opened
            if trace.get_current_span() is span:  # A generator may end in another context.
                context.attach(before)
            self._end(event, span)

    def close(self) -> None:
        """Send what is buffered. The providers stay usable, since a server may run again."""
        for provider in self._providers:
            if flush := getattr(provider, "force_flush", None):
                flush()

    def __trace_context__(self) -> dict[str, str]:
        """The headers that continue the current trace, as `OTEL_PROPAGATORS` has them."""
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        return carrier

    def _start(self, event: Event, ambient: context.Context) -> tuple[trace.Span, context.Context]:
        facts = event.attributes
        parent, links = ambient, []
        if event.parent_id:
            name, attributes = event.name, _step_attributes(event)
            is_remote = facts.get("operation") == "chat"
            kind = trace.SpanKind.CLIENT if is_remote else trace.SpanKind.INTERNAL
        else:
            name, attributes = _operation(event)
            attributes |= _identifiers(event)
            kind = trace.SpanKind.SERVER
            around = trace.get_current_span(ambient)
            is_nested = around.get_span_context().is_valid
            parent = propagate.extract(_carrier(event, is_nested), ambient)
            if is_nested and trace.get_current_span(parent) != around:
                links.append(trace.Link(around.get_span_context()))
        began = int(event.time * 1e9)
        return self._tracer.start_span(name, parent, kind, attributes, links, began), parent

    def _end(self, event: Event, span: trace.Span) -> None:
        failure = _failure(event)
        if event.parent_id:
            span.set_attributes(_step_attributes(event))
        else:
            name, attributes = _operation(event)
            span.update_name(name)
            self._duration.record(event.duration or 0, attributes | failure)
        span.set_attributes({**failure, "mcptoolforge.outcome": str(event.outcome)})
        if failure:
            span.set_status(trace.StatusCode.ERROR, event.attributes.get("error_type"))
        span.end(int(event.time * 1e9))


def _carrier(event: Event, is_nested: bool) -> dict[str, str]:
    """The trace context to continue.

    Inside a span of the web framework only `_meta` counts, since that framework has already read
    the HTTP headers.
    """
    names = ["traceparent", "tracestate", "baggage"]
    span = current_span()
    if is_nested and span:
        names = [name for name in names if name in span.call.meta]
    return {name: event.attributes[name] for name in names if name in event.attributes}


def _operation(event: Event) -> tuple[str, dict[str, Any]]:
    """A call's span name, and those of its attributes that take few enough values for a metric."""
    facts = event.attributes
    name = method = facts["method"]
    attributes = {"mcp.method.name": method, "mcp.protocol.version": facts["protocol_version"]}
    if facts["transport"] == "stdio":
        attributes["network.transport"] = "pipe"
    elif facts["transport"] in ("http", "streamable-http", "sse"):
        attributes |= {"network.transport": "tcp", "network.protocol.name": "http"}
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    # A client can make up any number of names, and each would begin a time series of its own.
    if method in _TARGETS and facts.get("error_type") not in _NOT_FOUND:
        attributes[_TARGETS[method]] = target = clipped(event.name, 128)
        name = f"{method} {target}"
    return name, attributes


def _identifiers(event: Event) -> dict[str, str]:
    facts = event.attributes
    found = {
        "mcptoolforge.run_id": event.run_id,
        "jsonrpc.request.id": facts.get("request_id"),
        "mcp.session.id": facts.get("session_id"),
        "mcp.resource.uri": event.name if facts["method"] == "resources/read" else None,
    }
    return {
        key: clipped(str(value), _LONGEST_VALUE)
        for key, value in found.items()
        if value is not None
    }


def _step_attributes(event: Event) -> dict[str, Any]:
    names = _AGENT_ATTRIBUTES if event.attributes.get("operation") in _AGENT_OPERATIONS else {}
    return {
        names.get(key, key): (
            value if isinstance(value, int | float) else clipped(str(value), _LONGEST_VALUE)
        )
        for key, value in event.attributes.items()
        if value is not None and key not in ("error_type", "error_code")
    }


def _failure(event: Event) -> dict[str, str]:
    facts = event.attributes
    if event.outcome in ("ok", "input_required"):
        return {}
    if "error_code" in facts and not event.parent_id:
        code = str(facts["error_code"])
        return {"error.type": code, "rpc.response.status_code": code}
    if not event.parent_id and facts["method"] == "tools/call" and event.outcome != "cancelled":
        return {"error.type": "tool_error"}
    return {"error.type": str(facts.get("error_type", event.outcome))}


def _global_tracer_provider(service_name: str | None) -> trace.TracerProvider:
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        provider = TracerProvider(resource=_resource(service_name))
        for exporter in _exporters("TRACES", "otlp"):
            provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
    return trace.get_tracer_provider()


def _global_meter_provider(service_name: str | None) -> metrics.MeterProvider:
    if not isinstance(metrics.get_meter_provider(), MeterProvider):
        # If only an endpoint for traces is set, there is probably no receiver for metrics.
        default = "otlp" if _otlp_setting("METRICS", "ENDPOINT") else "none"
        readers = [
            each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each)
            for each in _exporters("METRICS", default)
        ]
        if readers:
            # `close` has sent everything by the time the process exits.
            provider = MeterProvider(readers, _resource(service_name), shutdown_on_exit=False)
            metrics.set_meter_provider(provider)
    return metrics.get_meter_provider()


def _resource(service_name: str | None) -> Resource:
    resource = Resource.create()
    if service_name and str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": service_name}))
    return resource


def _otlp_setting(signal: str, name: str) -> str | None:
    return os.getenv(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.getenv(
        f"OTEL_EXPORTER_OTLP_{name}"
    )


def _exporters(signal: str, default: str) -> Iterator[Any]:
    chosen = os.getenv(f"OTEL_{signal}_EXPORTER") or default
    for name in (name.strip() for name in chosen.lower().split(",")):
        if name == "otlp":
            is_grpc = _otlp_setting(signal, "PROTOCOL") == "grpc"
            name = "otlp_proto_grpc" if is_grpc else "otlp_proto_http"
        group = entry_points(group=f"opentelemetry_{signal.lower()}_exporter")
        if name in group.names:
            # The console exporter writes to stderr, since on stdio stdout carries the protocol.
            yield group[name].load()(**({"out": sys.stderr} if name == "console" else {}))
        elif name != "none":
            # This only warns, since the variable may be inherited from the host and must not stop
            # the server.
            logger.warning(
                "OpenTelemetry %s are not exported to %r: install that exporter, or choose from %s",
                signal.lower(),
                name,
                ", ".join(sorted(group.names)),
            )
