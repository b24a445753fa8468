from agents.model_server import serving_model, text
from support.project_cli import REPOSITORY
from support.stdio import StdioServer
from watching.collector import ancestry, collecting

TRIAGE = {"urgency": "high", "topic": "refund", "summary": "Charged twice."}


def test_a_trace_of_the_example_agent_nests_its_model_calls(tmp_path):
    with collecting() as collector, serving_model(text("Urgent!"), text(TRIAGE)) as model:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OPENAI_BASE_URL": model.url,
            "ORDERS_MODEL_URL": model.url,
            "ORDERS_MODEL": "small",
            "ORDERS_DB": tmp_path / "orders.db",
        }
        with StdioServer(REPOSITORY / "examples/orders/server.py", env=env) as server:
            result = server.call("triage", ticket="You charged me twice.")
            server.finish()
    assert result["structuredContent"] == TRIAGE
    assert ancestry(collector.spans, "chat small") == [
        "tools/call triage",
        "invoke_agent triage",
        "chat small",
    ]
    first, retry, agent, call = collector.spans
    assert (first.parent, retry.parent, call.service) == (agent.id, agent.id, "orders")
    assert (retry.kind, agent.kind) == ("CLIENT", "INTERNAL")
    assert retry.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai-compatible",
        "gen_ai.request.model": "small",
        "gen_ai.request.temperature": 0.2,
        "gen_ai.response.model": "served-model",
        "gen_ai.usage.input_tokens": 11,
        "gen_ai.usage.output_tokens": 7,
        "mcptoolforge.outcome": "ok",
    }
    assert agent.attributes["gen_ai.usage.output_tokens"] == 14
    assert "charged" not in repr(collector.spans).lower()
