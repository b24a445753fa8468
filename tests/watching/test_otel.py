"""Spans and the metric, as the real OTLP exporter posts them to a collector on loopback."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.stdio import StdioServer
from watching.collector import ancestry, collecting, plain

from mcptoolforge import MCPServer, OpenTelemetry
from mcptoolforge.testing import MCPTestClient

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SERVER = """
from opentelemetry import trace
from mcptoolforge import Context, MCPServer

server = MCPServer("shop")
server.add_read(lambda: 1 / 0, name="fail")
server.add_read(lambda: 1, name="ping")
server.add_write(lambda: 1, name="pay")
server.add_prompt(lambda: "Hello", name="greet")
server.add_resource("notes://{day}", lambda day: day, name="notes")

@server.read
def report(text: str, ctx: Context) -> str:
    with ctx.step("load", table="orders") as facts:
        with trace.get_tracer("library").start_as_current_span("SELECT"):
            facts["rows"] = 3
    return text

server.run()
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("traced") / "server.py"
    path.write_text(SERVER)
    return path


def environment(collector, **more):
    # With batches this far apart, whatever arrives was flushed by the shutdown.
    patience = {"OTEL_BSP_SCHEDULE_DELAY": 600_000, "OTEL_METRIC_EXPORT_INTERVAL": 600_000}
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **patience, **more}


@pytest.fixture(scope="module")
def collected(file):
    with collecting() as collector:
        env = environment(collector, OTEL_EXPORTER_OTLP_HEADERS="x-team=desk")
        env["MCPTOOLFORGE_STORE"] = "memory://"
        with StdioServer(file, env=env, capabilities={"elicitation": {}}) as server:
            meta = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "shop=1"}
            report = {"name": "report", "arguments": {"text": "private"}, "_meta": meta}
            server.reply(server.send("tools/call", report, id="first"))
            server.result("tools/call", {"name": "fail", "_meta": {"traceparent": "nonsense"}})
            unsampled = {"traceparent": f"00-{TRACE}-{PARENT}-00"}
            server.result("tools/call", {"name": "ping", "_meta": unsampled})
            server.call("pay")
            for name in ("made_up", "made_up_too"):
                server.request("tools/call", {"name": name})
            server.result("prompts/get", {"name": "greet"})
            server.result("resources/read", {"uri": "notes://today"})
            assert collector.spans == []
            server.finish()
            assert server.process.returncode == 0
    return collector


@pytest.fixture(scope="module")
def spans(collected):
    return {span.name: span for span in collected.spans}


def test_a_call_is_a_server_span_by_the_conventions_for_mcp(spans):
    span = spans["tools/call report"]
    assert (span.kind, span.is_error, span.service) == ("SERVER", False, "shop")
    assert span.attributes == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": "2026-07-28",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "report",
        "jsonrpc.request.id": "first",
        "network.transport": "pipe",
        "mcptoolforge.outcome": "ok",
        "mcptoolforge.run_id": span.attributes["mcptoolforge.run_id"],
    }
    assert spans["prompts/get greet"].attributes["gen_ai.prompt.name"] == "greet"
    assert spans["resources/read"].attributes["mcp.resource.uri"] == "notes://today"
    assert "private" not in repr(spans)


def test_the_clients_trace_is_continued_with_its_choice_of_sampling(spans):
    span = spans["tools/call report"]
    assert (span.trace, span.parent, span.state) == (TRACE, PARENT, "shop=1")
    assert "tools/call ping" not in spans


def test_any_other_call_begins_a_trace_of_its_own(spans):
    roots = [spans[name] for name in ("tools/call fail", "tools/call pay", "resources/read")]
    assert [span.parent for span in roots] == ["", "", ""]
    assert len({TRACE, *(span.trace for span in roots)}) == 4


def test_steps_and_the_spans_of_libraries_nest(collected, spans):
    assert ancestry(collected.spans, "SELECT") == ["tools/call report", "load", "SELECT"]
    assert spans["load"].attributes.items() >= {"table": "orders", "rows": 3}.items()


def test_a_failure_is_an_error_and_a_question_is_not(spans):
    failed, unknown, asked = (spans[f"tools/call{name}"] for name in (" fail", "", " pay"))
    assert (failed.is_error, failed.attributes["error.type"]) == (True, "tool_error")
    assert (unknown.is_error, unknown.attributes["rpc.response.status_code"]) == (True, "-32602")
    assert (asked.is_error, asked.attributes["mcptoolforge.outcome"]) == (False, "input_required")


def test_the_duration_metric_has_no_series_for_a_made_up_name(collected):
    metric = collected.metrics[-1]
    assert (metric.name, metric.unit) == ("mcp.server.operation.duration", "s")
    counts = {
        (facts.get("gen_ai.tool.name"), facts.get("error.type")): point.count
        for point in metric.histogram.data_points
        if (facts := plain(point.attributes))["mcp.method.name"] == "tools/call"
    }
    assert counts == {
        ("report", None): 1,
        ("ping", None): 1,
        ("pay", None): 1,
        ("fail", "tool_error"): 1,
        (None, "-32602"): 2,
    }
    assert metric.histogram.data_points[0].explicit_bounds[:3] == [0.01, 0.02, 0.05]


def test_the_exporters_own_variables_apply(collected):
    assert {headers["x-team"] for headers in collected.headers} == {"desk"}


def test_a_signal_flushes_too(file):
    with collecting() as collector:
        env = environment(collector, OTEL_SERVICE_NAME="desk", OTEL_METRICS_EXPORTER="none")
        with StdioServer(file, env=env) as server:
            server.call("ping")
            server.process.terminate()
            server.process.wait(30)
    assert [(span.name, span.service) for span in collector.spans] == [("tools/call ping", "desk")]
    assert collector.metrics == []


def test_the_console_exporter_keeps_off_the_protocol_and_an_unknown_one_only_warns(file):
    with StdioServer(file, env={"OTEL_TRACES_EXPORTER": "console,pigeon"}) as server:
        server.call("ping")
        assert server.finish() == []
        assert '"name": "tools/call ping"' in server.stderr
        assert "not exported to 'pigeon'" in server.stderr


def test_without_the_extra_the_server_runs_and_says_why_it_does_not_trace(tmp_path):
    source = SERVER.replace("from opentelemetry import trace", "import sys")
    hidden = "sys.modules['opentelemetry'] = None; server.run()"
    (tmp_path / "server.py").write_text(source.replace("server.run()", hidden))
    with StdioServer(tmp_path / "server.py", env={"OTEL_TRACES_EXPORTER": "console"}) as server:
        assert server.call("ping")["content"][0]["text"] == "1"
        assert "needs the extra 'otel'" in server.stderr


def test_a_provider_of_ones_own_is_used_and_flushed_after_every_run():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    server = MCPServer("shop")
    server.add_read(lambda: 1, name="ping")
    server.on_event(OpenTelemetry(tracer_provider=provider, meter_provider=MeterProvider()))
    for runs in (1, 2):
        with MCPTestClient(server) as client:
            client.call_tool("ping")
        assert [span.name for span in exporter.get_finished_spans()] == ["tools/call ping"] * runs
    provider.shutdown()
