"""What an agent's model may call."""

import functools
import json
import threading
from datetime import date

import pytest
from agents.model_server import failure, text, tool_call
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from mcptoolforge import Context, MCPServer
from mcptoolforge.agents import AgentError, agent, create_mcp_server
from mcptoolforge.errors import ToolError, ToolRegistrationError
from mcptoolforge.rules import Deny
from mcptoolforge.testing import MCPTestClient


@pytest.fixture
def using(endpoint):
    def make(*tools, **options):
        @agent(tools=tools, **{"base_url": endpoint.url, **options})
        async def helper():
            """Help."""

        return helper

    return make


def last_told(endpoint):
    return endpoint.requests[-1]["messages"][-1]["content"]


async def test_the_model_calls_a_function_and_sees_its_result(endpoint, using):
    def orders_on(day: date, shop: str) -> dict:
        """List a day's orders.

        day: The day to look at
        """
        assert threading.current_thread() is not threading.main_thread()
        return {"weekday": day.weekday(), "shop": shop}

    endpoint.replies = [tool_call("orders_on", day="2026-01-02"), text("One order.")]
    assert await using(functools.partial(orders_on, shop="north"))() == "One order."
    [offered] = [tool["function"] for tool in endpoint.requests[0]["tools"]]
    assert (offered["name"], offered["description"]) == ("orders_on", "List a day's orders.")
    assert list(offered["parameters"]["properties"]) == ["day"]
    assert offered["parameters"]["properties"]["day"]["description"] == "The day to look at"
    assert json.loads(last_told(endpoint)) == {"weekday": 4, "shop": "north"}


async def test_bad_arguments_and_tool_errors_go_back_to_the_model(endpoint, using):
    seen = []

    async def find(order: int):
        seen.append(order)
        raise ToolError(f"There is no order {order}.")

    endpoint.replies = [tool_call("find", order="x"), tool_call("find", order=7), text("None.")]
    assert await using(find)() == "None."
    assert seen == [7]
    assert "parameter 'order'" in endpoint.requests[1]["messages"][-1]["content"]
    assert "There is no order 7." in last_told(endpoint)


def test_any_other_exception_fails_the_call_and_is_shown_to_nobody(endpoint, using):
    def find():
        raise OSError("password=hunter2")

    endpoint.replies = [tool_call("find"), text("All is well.")]
    using(find)
    with MCPTestClient(create_mcp_server()) as client:
        result = client.request("tools/call", {"name": "agent_helper"})
    assert result["isError"] is True
    assert "OSError" in result["content"][0]["text"]
    assert "hunter2" not in json.dumps([result, endpoint.requests])


async def test_the_failure_of_an_inner_agent_is_not_retold_as_success(endpoint, using):
    @agent(base_url=endpoint.url)
    async def expert():
        """Know."""

    endpoint.replies = [tool_call("expert"), failure(429), text("All is well.")]
    with pytest.raises(AgentError, match=r"'expert'.*rate limit"):
        await using(expert)()


def test_an_exhausted_loop_is_an_error_result(endpoint, using):
    def again(): ...

    endpoint.replies = [tool_call("again")]
    using(again, max_rounds=3)
    with MCPTestClient(create_mcp_server()) as client:
        result = client.request("tools/call", {"name": "agent_helper"})
    assert result["isError"] is True
    assert "no answer in 3 rounds" in result["content"][0]["text"]
    assert len(endpoint.requests) == 3


async def test_a_registered_tool_keeps_its_name_and_schema(endpoint, using):
    server = MCPServer("shop")
    schema = {"type": "object", "properties": {"order-id": {"type": "integer"}}}
    server.add_read(lambda order_id: order_id + 1, name="tag", input_schema=schema)
    endpoint.replies = [tool_call("tag", **{"order-id": 1}), text("Done.")]
    assert await using(server.get_tool("tag"))() == "Done."
    assert last_told(endpoint) == "2"


def wrapped(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


DISGUISES = {
    "bare": lambda fn: fn,
    "wrapped": wrapped,
    "partial": lambda fn: functools.partial(fn, reason="none"),
    "cached": functools.cache,
    "both": lambda fn: functools.partial(wrapped(fn), reason="none"),
}


@pytest.mark.parametrize("served", DISGUISES.values(), ids=DISGUISES)
@pytest.mark.parametrize("handed", DISGUISES.values(), ids=DISGUISES)
async def test_a_confirmed_write_is_refused_in_either_order(endpoint, using, served, handed):
    def refund(order: int, reason: str): ...

    earlier = using(handed(refund))
    MCPServer("shop").add_write(served(refund))
    with pytest.raises(ToolRegistrationError, match="'refund' is a write"):
        using(handed(refund))
    with pytest.raises(ToolRegistrationError, match="'refund' is a write"):
        await earlier()
    assert endpoint.requests == []


@pytest.mark.parametrize(
    ("add", "options"),
    [
        (MCPServer.add_write, {"confirm": False}),
        (MCPServer.add_read, {"outbound": True}),
        (MCPServer.add_read, {"rules": [Deny("Closed.")]}),
    ],
)
def test_a_function_whose_rules_stop_or_record_would_be_passed_is_refused(using, add, options):
    def act(order: int): ...

    add(MCPServer("shop"), act, **options)
    with pytest.raises(ToolRegistrationError, match="nobody asked and nothing recorded"):
        using(act)


def test_a_confirmed_write_is_refused_as_a_tool_object_or_a_method(using):
    class Shop:
        def refund(self, order: int, ctx: Context): ...

    server = MCPServer("shop")
    server.add_write(Shop().refund)
    for handed in (server.get_tool("refund"), Shop().refund):
        with pytest.raises(ToolRegistrationError, match="is a write"):
            using(handed)


async def test_a_gate_that_goes_up_during_the_call_holds(using):
    refunds = []

    def refund():
        refunds.append(1)

    def reply(messages, info):
        MCPServer("shop").add_write(refund)
        return ModelResponse([TextPart("Done") if messages[1:] else ToolCallPart("refund")])

    with pytest.raises(ToolRegistrationError, match="is a write"):
        await using(refund, model=FunctionModel(reply))()
    assert refunds == []


@pytest.mark.parametrize("guard", [{"scopes": ["admin"]}, {"validate": lambda: None}])
def test_a_tool_with_a_guard_that_would_be_skipped_is_refused(using, guard):
    server = MCPServer("shop")
    server.add_read(lambda: 1, name="salaries", **guard)
    with pytest.raises(ToolRegistrationError, match="scopes or a validator"):
        using(server.get_tool("salaries"))


def test_functions_that_an_agent_cannot_call_are_refused(using):
    def needs_server(ctx: Context): ...

    def plain(): ...

    for tools, message in [
        ([needs_server], "'ctx' of 'needs_server' is supplied by a server"),
        ([plain, wrapped(plain)], "two of its tools are named 'plain'"),
        ([lambda: 1], "needs a name"),
        (["plain"], "not callable"),
    ]:
        with pytest.raises(ToolRegistrationError, match=message):
            using(*tools)


def test_model_and_tool_calls_are_steps_with_their_token_use(endpoint, using):
    def find(): ...

    endpoint.replies = [tool_call("find"), text("Found.")]
    using(find, model="small")
    server, events = create_mcp_server(), []
    server.on_event(events.append)
    with MCPTestClient(server) as client:
        client.call_tool("agent_helper", {})
    *steps, run, call = [event for event in events if event.kind == "end"]
    assert (call.name, run.name, run.parent_id) == ("agent_helper", "invoke_agent helper", call.id)
    assert [step.name for step in steps] == ["chat small", "execute_tool find", "chat small"]
    assert {(step.parent_id, step.outcome) for step in steps} == {(run.id, "ok")}
    assert (steps[0].attributes["input_tokens"], steps[0].attributes["output_tokens"]) == (11, 7)
    assert (run.attributes["input_tokens"], run.attributes["output_tokens"]) == (22, 14)
