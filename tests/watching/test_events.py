import asyncio
import json
import time

import pytest
from pydantic import SecretStr
from support.stdio import until

from mcptoolforge import Context, MCPServer, Principal, ToolError, ToolResult
from mcptoolforge.errors import ProtocolError
from mcptoolforge.testing import MCPTestClient

ERAS = pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])


@pytest.fixture
def server():
    server = MCPServer("shop")

    @server.read
    def add(a: int, b: int = 1) -> int:
        return a + b

    return server


@pytest.fixture
def events(server):
    seen = []
    server.on_event(seen.append)
    return seen


def endings(events):
    return [(event.name, event.outcome) for event in events if event.kind == "end"]


def call(server, name, arguments=None, **options):
    with MCPTestClient(server, **options) as client:
        return client.request("tools/call", {"name": name, "arguments": arguments or {}})


@ERAS
def test_a_call_is_a_run_with_a_start_and_an_end(server, events, revision):
    before = time.time()
    for _ in range(2):
        call(server, "add", {"a": 1}, revision=revision)
    start, end, next_start, _ = events
    assert (start.kind, start.name, start.outcome, start.duration) == ("start", "add", None, None)
    assert (end.kind, end.name, end.outcome, end.parent_id) == ("end", "add", "ok", None)
    assert start.id == start.run_id == end.id == end.run_id != next_start.run_id
    assert before <= start.time <= end.time <= time.time()
    assert end.duration > 0
    facts = {"method": "tools/call", "protocol_version": revision, "caller": "local"}
    assert end.attributes.items() >= facts.items()


def test_prompts_and_resources_are_calls_and_listings_are_not(server, events):
    server.add_prompt(lambda: "Hello", name="greet")
    server.add_resource("notes://{day}", lambda day: day, name="notes")
    with MCPTestClient(server) as client:
        client.list_tools()
        client.get_prompt("greet")
        client.read_resource("notes://today")
    assert endings(events) == [("greet", "ok"), ("notes://today", "ok")]


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("is_async", [False, True])
def test_steps_nest(server, events, is_async, timeout):
    def report(ctx: Context):
        with ctx.step("load", table="orders") as facts:
            facts["rows"] = 3
            with ctx.step("query"):
                pass
        with ctx.step("format"):
            pass

    async def report_async(ctx: Context):
        report(ctx)

    server.add_tool(report_async if is_async else report, name="report", timeout=timeout)
    call(server, "report")
    names = {event.id: event.name for event in events}
    assert [(event.kind, event.name, names.get(event.parent_id)) for event in events] == [
        ("start", "report", None),
        ("start", "load", "report"),
        ("start", "query", "load"),
        ("end", "query", "load"),
        ("end", "load", "report"),
        ("start", "format", "report"),
        ("end", "format", "report"),
        ("end", "report", None),
    ]
    assert {event.run_id for event in events} == {events[0].id}
    assert events[1].attributes == {"table": "orders"}
    assert events[4].attributes == {"table": "orders", "rows": 3}


async def test_the_steps_of_concurrent_calls_and_branches_stay_apart(server, events):
    everyone = asyncio.Barrier(4)

    @server.tool
    async def fan(label: str, ctx: Context):
        async def branch(side):
            with ctx.step(label + side):
                await everyone.wait()
                with ctx.step(f"{label}{side}!"):
                    pass

        await asyncio.gather(branch("1"), branch("2"))

    async with MCPTestClient(server) as client:
        await asyncio.gather(*(client.call_tool_async("fan", {"label": each}) for each in "ab"))
    names = {event.id: event.name for event in events}
    inner = [event for event in events if event.name.endswith("!") and event.kind == "end"]
    assert sorted(names[event.parent_id] for event in inner) == ["a1", "a2", "b1", "b2"]
    assert all(event.name == names[event.parent_id] + "!" for event in inner)
    assert len({(event.name[0], event.run_id) for event in inner}) == 2


def test_a_step_needs_no_subscriber(server):
    @server.tool
    def count(ctx: Context) -> int:
        with ctx.step("count", rows=1) as facts:
            return facts["rows"]

    assert MCPTestClient(server).call_tool("count") == 1


@pytest.mark.parametrize("error", [ToolError("no"), KeyError("no"), SystemExit(1)], ids=repr)
def test_a_failure_ends_the_step_and_the_call(server, events, error):
    @server.tool
    async def fail(ctx: Context):
        with ctx.step("try"):
            raise error

    assert call(server, "fail")["isError"] is True
    assert endings(events) == [("try", "error"), ("fail", "error")]
    assert events[-1].attributes["error_type"] == type(error).__name__


def test_a_cancellation_that_the_client_did_not_ask_for_is_an_error(server, events):
    @server.tool
    async def fail():
        raise asyncio.CancelledError

    call(server, "fail")
    assert endings(events) == [("fail", "error")]


def test_an_error_result_is_an_error(server, events):
    server.add_tool(lambda: ToolResult("no", is_error=True), name="refuse")
    call(server, "refuse")
    assert endings(events) == [("refuse", "error")]


def test_what_the_caller_got_wrong_is_invalid(server, events):
    server.add_tool(lambda: 1, name="checked", validate=lambda: False)
    server.add_tool(lambda: 1, name="private", scopes=["admin"])
    call(server, "add", {"a": "one"})
    call(server, "checked")
    for name in ("private", "missing"):
        with pytest.raises(ProtocolError):
            call(server, name, principal=Principal("guest"))
    assert endings(events) == [(n, "invalid") for n in ("add", "checked", "private", "missing")]


@ERAS
@pytest.mark.parametrize(
    ("answer", "outcome"), [("accept", "ok"), ("decline", "declined"), ("cancel", "cancelled")]
)
def test_each_round_of_a_confirmation_ends(server, events, revision, answer, outcome):
    server.add_write(lambda: "paid", name="pay")
    call(server, "pay", answers=answer, revision=revision)
    assert endings(events) == [("pay", "input_required"), ("pay", outcome)]


def test_a_wait_for_approval_is_input_required(server, events):
    server.add_write(lambda: "paid", name="pay")
    call(server, "pay", without_elicitation="approve")
    assert endings(events) == [("pay", "input_required")]


def test_a_question_from_a_task_group_is_not_an_error(server, events):
    @server.tool
    async def ask(ctx: Context):
        with ctx.step("ask"):
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.elicit("Go on?"))

    call(server, "ask", answers="accept")
    assert [outcome for _, outcome in endings(events)] == ["input_required"] * 2 + ["ok"] * 2


@pytest.mark.parametrize("timeout", [None, 60])
async def test_a_cancelled_call_ends(server, events, timeout):
    begun = asyncio.Event()

    @server.tool(timeout=timeout)
    async def wait(ctx: Context):
        with ctx.step("sleep"):
            begun.set()
            await asyncio.Event().wait()

    async with MCPTestClient(server) as client:
        waiting = asyncio.create_task(client.call_tool_async("wait"))
        await begun.wait()
        waiting.cancel()
        await until(lambda: len(events) >= 4)
    assert sorted(endings(events)) == [("sleep", "cancelled"), ("wait", "cancelled")]


def test_payloads_go_only_to_those_who_ask_and_hold_no_secret(server, events):
    asked = []
    server.on_event(asked.append, payloads=True)

    @server.tool
    def log_in(user: str, password: SecretStr) -> str:
        return "welcome"

    call(server, "log_in", {"user": "ada", "password": "hunter2"})
    assert [(event.arguments, event.result) for event in events] == [(None, None)] * 2
    assert asked[0].arguments["user"] == asked[1].arguments["user"] == "ada"
    assert asked[1].result["content"] == [{"type": "text", "text": "welcome"}]
    assert "hunter2" not in repr(asked)


def test_a_subscriber_that_edits_payloads_changes_nothing(server):
    @server.on_event(payloads=True)
    def scrub(event):
        event.arguments["rows"].clear()
        if event.result:
            event.result["content"][0]["text"] = "scrubbed"

    server.add_tool(lambda rows: rows, name="echo")
    assert json.loads(call(server, "echo", {"rows": [[1]]})["content"][0]["text"]) == [[1]]


@pytest.mark.parametrize("error", [KeyError(), SystemExit(), asyncio.CancelledError()], ids=repr)
def test_a_failing_subscriber_fails_no_call_and_no_other_subscriber(server, caplog, error):
    @server.on_event
    def broken(event):
        raise error

    later = []
    server.on_event(later.append)
    assert MCPTestClient(server).call_tool("add", {"a": 1}) == 2
    assert endings(later) == [("add", "ok")]
    assert caplog.text.count("An event subscriber failed") == 2


async def test_an_async_subscriber_holds_up_no_call_and_finishes_before_shutdown(server, caplog):
    answered, kinds = asyncio.Event(), []

    @server.on_event
    async def slow(event):
        await answered.wait()
        kinds.append(event.kind)
        raise KeyError

    async with MCPTestClient(server) as client:
        assert await client.call_tool_async("add", {"a": 1}) == 2
        answered.set()
    assert sorted(kinds) == ["end", "start"]
    assert caplog.text.count("An event subscriber failed") == 2


def test_a_subscriber_may_join_a_running_server_and_is_closed_with_it(server):
    class Recorder(list):
        def __call__(self, event):
            self.append(event.kind)

        def close(self):
            self.append("closed")

    with MCPTestClient(server) as client:
        client.call_tool("add", {"a": 1})
        recorder = server.on_event(Recorder())
        client.call_tool("add", {"a": 1})
    assert recorder == ["start", "end", "closed"]
