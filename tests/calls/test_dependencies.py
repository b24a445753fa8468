import asyncio
import contextlib
import contextvars
import dataclasses
import sqlite3
import threading
from typing import Annotated

import pytest
from support.stdio import DEADLINE

from mcptoolforge import (
    ConfigurationError,
    Context,
    Depends,
    ToolExecutionError,
    ToolRegistrationError,
    ToolValidationError,
)


def plain():
    return "value"


async def awaited():
    return "value"


def generator():
    yield "value"


async def async_generator():
    yield "value"


@pytest.mark.parametrize(
    "dependency",
    [
        plain,
        awaited,
        generator,
        async_generator,
        contextlib.contextmanager(generator),
        contextlib.asynccontextmanager(async_generator),
        pytest.param(lambda: awaited(), id="returns a coroutine"),
    ],
)
def test_every_kind_is_supplied_and_hidden(server, client, dependency):
    @server.tool
    @server.resource("x://a")
    def as_default(it=Depends(dependency)):
        return it

    @server.tool
    @server.prompt
    async def annotated(it: Annotated[str, Depends(dependency)]):
        return it

    assert client.call_tool("as_default") == client.call_tool("annotated") == "value"
    assert client.read_resource("x://a").text == "value"
    assert client.get_prompt("annotated").messages[0].content == "value"
    assert [tool.input_schema["properties"] for tool in client.list_tools()] == [{}, {}]
    with pytest.raises(ToolValidationError):
        client.call_tool("as_default", {"it": "mine"})


def test_they_nest_run_once_for_each_call_and_end_in_reverse(server, client):
    events = []

    def outer():
        events.append("open outer")
        yield object()
        events.append("close outer")

    async def inner(ctx: Context, it=Depends(outer)):
        events.append("open inner")
        yield it
        events.append("close inner")

    @server.tool
    def use(a=Depends(inner), b=Depends(outer)):
        events.append("body")
        return a is b

    assert client.call_tool("use") and client.call_tool("use")
    assert events == ["open outer", "open inner", "body", "close inner", "close outer"] * 2


def test_they_take_validated_arguments_by_name(server, client):
    seen = []

    @server.tool
    def show(id: int, page: int = 2, _=Depends(lambda page, id: seen.append((id, page)))): ...

    with pytest.raises(ToolValidationError):
        client.call_tool("show", {"id": "x"})
    client.call_tool("show", {"id": "1"})
    assert seen == [(1, 2)]


def test_a_parameter_that_nothing_fills_is_refused(server):
    with pytest.raises(ToolRegistrationError, match=r"'user'.*not among the arguments \(id\)"):
        server.add_tool(lambda id, it=Depends(lambda user: user): it, "show")


def test_a_generator_sees_a_failure_and_cannot_hide_it(server, client):
    seen = []

    def swallow():
        try:
            yield
        except ZeroDivisionError as error:
            seen.append(error)

    server.add_tool(lambda _=Depends(swallow): 1 / 0, "fail")
    with pytest.raises(ToolExecutionError) as caught:
        client.call_tool("fail")
    assert seen == [caught.value.__cause__]


def test_a_failed_clean_up_fails_the_call_and_the_rest_still_run(server, client):
    stack, closed = contextlib.ExitStack(), []
    stack.callback(closed.append, True)

    def connection():
        with stack:
            yield

    def transaction(_=Depends(connection)):
        yield
        raise OSError("commit failed")

    server.add_tool(lambda _=Depends(transaction): "saved", "save")
    with pytest.raises(ToolExecutionError, match="commit failed"):
        client.call_tool("save")
    assert closed == [True]


def test_an_awaitable_connection_is_passed_as_it_is(server, client):
    class Connection:
        def __await__(self):
            raise AssertionError("opened twice")

    shared = Connection()
    server.add_tool(lambda db=Depends(lambda: shared): db is shared, "use")
    assert client.call_tool("use")


async def test_a_sync_call_keeps_one_thread(server, client):
    together, user = threading.Barrier(4), contextvars.ContextVar("user")

    def connect(n):
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            token = user.set(n)
            together.wait(DEADLINE)
            yield db
            user.reset(token)

    @server.tool
    def query(n: int, db=Depends(connect), _=Depends(awaited)):
        return db.execute("select ?", [user.get()]).fetchone()[0]

    calls = (client.call_tool_async("query", {"n": n}) for n in range(4))
    assert await asyncio.gather(*calls) == [0, 1, 2, 3]


def test_an_async_tool_runs_sync_generators_on_the_loop(server, client):
    loops = []

    def note():
        loops.append(asyncio.get_running_loop())
        yield
        loops.append(asyncio.get_running_loop())

    @server.tool
    async def use(_=Depends(note)):
        loops.append(asyncio.get_running_loop())

    client.call_tool("use")
    assert loops == loops[:1] * 3


@pytest.mark.parametrize("stage", ["set-up", "body", "clean-up"])
async def test_a_cancelled_call_cleans_up_in_order_and_frees_its_place(server, client, stage):
    events, reached, go_on = [], threading.Event(), threading.Event()

    def step(name):
        if name == stage:
            reached.set()
            go_on.wait(DEADLINE)
        events.append(name)

    def outer():
        try:
            yield
        finally:
            step("last")

    def inner(_=Depends(outer)):
        step("set-up")
        try:
            yield
        finally:
            step("clean-up")

    server.add_tool(lambda _=Depends(inner): step("body"), "work", max_concurrency=1)
    call = asyncio.create_task(client.call_tool_async("work"))
    assert await asyncio.to_thread(reached.wait, DEADLINE)
    call.cancel()
    await asyncio.wait([call])
    await client.list_tools_async()
    go_on.set()
    await asyncio.wait_for(client.call_tool_async("work"), DEADLINE)
    whole = ["set-up", "body", "clean-up", "last"]
    assert events == [name for name in whole if (stage, name) != ("set-up", "body")] + whole


def test_an_override_holds_at_any_depth_until_it_is_removed(server, client):
    @dataclasses.dataclass
    class Unhashable:
        def __call__(self, it=Depends(plain)):
            return it

    async def fake(id):
        yield f"fake {id}"

    between = Unhashable()
    server.add_tool(lambda id, it=Depends(between): it, "show")
    server.dependency_overrides[plain] = fake
    assert client.call_tool("show", {"id": 1}) == "fake 1"
    server.dependency_overrides.clear()
    assert client.call_tool("show", {"id": 1}) == "value"


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("text", "pass a function"),
        (lambda user: user, "'user'"),
        (lambda it=Depends(plain): it, "depends on itself"),
    ],
)
def test_an_override_that_cannot_work_says_why(server, client, override, said):
    server.add_tool(lambda it=Depends(plain): it, "show")
    server.dependency_overrides[plain] = override
    with pytest.raises(ConfigurationError, match=f"override of 'plain'.*{said}"):
        client.call_tool("show")
