"""An OTLP collector on loopback, which keeps what the real exporter posts to it."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def _spans(body):
    for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in batch.scope_spans for span in scope.spans):
            yield SimpleNamespace(
                name=span.name,
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                trace=span.trace_id.hex(),
                kind=span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                is_error=span.status.code == span.status.STATUS_CODE_ERROR,
                state=span.trace_state,
                attributes=plain(span.attributes),
                service=plain(batch.resource.attributes)["service.name"],
            )


def _metrics(body):
    for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
        yield from (metric for scope in batch.scope_metrics for metric in scope.metrics)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.headers.append(self.headers)
        if self.path == "/v1/traces":
            self.server.spans += _spans(body)
        elif self.path == "/v1/metrics":
            self.server.metrics += _metrics(body)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def collecting():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.spans, server.metrics, server.headers = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def ancestry(spans, name):
    """The names from the root of a trace down to the first span called `name`."""
    by_id = {span.id: span for span in spans}
    chain = [next(span for span in spans if span.name == name)]
    while chain[0].parent in by_id:
        chain.insert(0, by_id[chain[0].parent])
    return [span.name for span in chain]
