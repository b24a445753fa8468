"""The trace's context and baggage, from a request to all that the call reaches."""

import pytest
from agents.model_server import serving_model, text
from gateway.harness import Upstream
from opentelemetry import baggage, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from starlette.testclient import TestClient
from support import jobs
from support.http_server import HttpServer
from support.http_service import one, running_service

from mcptoolforge import MCPServer, OpenTelemetry
from mcptoolforge.agents import agent, agent_registry
from mcptoolforge.openapi import from_openapi

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
CONTEXT = {
    "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01",
    "tracestate": "shop=1",
    "baggage": "tenant=acme",
}


def traced(server, provider=None):
    tracer_provider = provider or TracerProvider()
    server.on_event(OpenTelemetry(tracer_provider=tracer_provider, meter_provider=MeterProvider()))
    return server


def call(app, name, meta=None, headers=None):
    version = "2026-07-28"
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
        **(meta or {}),
    }
    mirrors = {"MCP-Protocol-Version": version, "Mcp-Method": "tools/call", "Mcp-Name": name}
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "_meta": meta},
    }
    with TestClient(app, base_url="http://127.0.0.1") as client:
        result = client.post("/mcp", json=request, headers=mirrors | (headers or {})).json()[
            "result"
        ]
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def assert_continued(sent):
    """The same trace and baggage, under a span of the server's."""
    assert TRACE in sent["traceparent"] and sent["traceparent"] != CONTEXT["traceparent"]
    assert (sent["tracestate"], sent["baggage"]) == ("shop=1", "tenant=acme")


@pytest.mark.parametrize(
    ("meta", "headers", "tenant"),
    [
        (CONTEXT, {}, "acme"),
        ({}, CONTEXT, "acme"),
        ({"baggage": "tenant=meta"}, CONTEXT, "meta"),
        ({"baggage": ["tenant=acme"]}, {}, "None"),
        ({"baggage": "tenant=acme," + "a=b," * 3000}, {}, "None"),
    ],
)
def test_a_tool_reads_the_baggage(meta, headers, tenant):
    server = traced(MCPServer())
    server.add_read(lambda: str(baggage.get_baggage("tenant")), name="tenant")
    assert call(server.http_app(), "tenant", meta, headers) == tenant


def test_under_a_web_frameworks_span_the_headers_are_not_continued_twice():
    provider, parents = TracerProvider(), []
    server = traced(MCPServer(), provider)
    server.add_read(lambda: str(trace.get_current_span().parent.span_id), name="parent")
    app = server.http_app()

    async def instrumented(scope, receive, send):
        with provider.get_tracer("web").start_as_current_span("POST") as span:
            parents.append(str(span.get_span_context().span_id))
            await app(scope, receive, send)

    assert call(instrumented, "parent", headers=CONTEXT) == parents[-1]


def test_an_imported_api_gets_them_only_from_a_traced_server():
    with running_service() as service:
        server = from_openapi(one(), base_url=service.url)
        call(server.http_app(), "op", CONTEXT)
        assert not CONTEXT.keys() & {name.lower() for name in service.last.headers}
        call(traced(server).http_app(), "op", CONTEXT)
        assert_continued(service.last.headers)
        call(server.http_app(), "op", {"baggage": "a=b\r\nX-Admin: 1,c=%0D%0AX-Admin%3A1,d=é"})
        assert "X-Admin" not in service.last.headers
        assert "\n" not in service.last.headers.get("baggage", "")


def test_the_operators_own_header_is_kept():
    with running_service() as service:
        server = from_openapi(one(), base_url=service.url, headers={"Baggage": "tenant=ours"})
        call(traced(server).http_app(), "op", CONTEXT)
        assert service.last.headers.get_all("baggage") == ["tenant=ours"]


def test_an_agents_model_gets_them():
    with serving_model(text("Hello")) as model:

        @agent(model="small", base_url=model.url)
        async def greet() -> str:
            """Say hello."""

        agent_registry.unregister("greet")
        server = traced(MCPServer())
        server.add_tool(greet)
        assert call(server.http_app(), "greet", headers=CONTEXT) == "Hello"
        assert_continued(model.last_headers)


@pytest.mark.parametrize("is_traced", [False, True])
def test_an_upstream_gets_them_in_its_meta(tmp_path, is_traced):
    upstream = Upstream(tmp_path)
    env = {"OTEL_TRACES_EXPORTER": "none"} if is_traced else {}
    with HttpServer.run(*upstream.flags, env=env) as gateway:
        gateway.client(headers=CONTEXT).result("tools/call", {"name": "odd"})
        gateway.client().result("tools/call", {"name": "odd", "_meta": CONTEXT})
    assert len(upstream.calls) == 2
    for params in upstream.calls:
        if is_traced:
            assert_continued(params["_meta"])
        else:
            assert params["_meta"].items() >= CONTEXT.items()


def test_a_task_keeps_them(tmp_path):
    (tmp_path / "server.py").write_text(
        "from opentelemetry.baggage import get_baggage\nfrom mcptoolforge import MCPServer\n"
        "server = MCPServer()\n"
        "server.add_read(lambda: str(get_baggage('tenant')), name='tenant', task='required')\n"
    )
    with HttpServer.run(cwd=tmp_path, env={"OTEL_TRACES_EXPORTER": "none"}) as server:
        task = server.client(capabilities=jobs.TASKS, headers=CONTEXT).call("tenant")
        ended = jobs.poll(server.client(capabilities=jobs.TASKS), task)
    assert jobs.text_of(ended["result"]) == "acme"
