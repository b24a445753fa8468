import asyncio
import subprocess
import sys
import threading

import pytest
from pydantic import BaseModel, SecretStr

from mcptoolforge import (
    ConfigurationError,
    Depends,
    Principal,
    ToolError,
    ToolExecutionError,
    ToolValidationError,
    logging_middleware,
    sync_logging_middleware,
    sync_timing_middleware,
    timing_middleware,
)
from mcptoolforge.testing import MCPTestClient


class Login(BaseModel):
    password: SecretStr


def add(a: int, b: int) -> int:
    return a + b


async def add_later(a: int, b: int) -> int:
    return a + b


def passing(context, next_callable):
    return next_callable()


def test_the_first_is_outermost_and_gets_the_python_result(server, client):
    server.add_tool(lambda: (), "trail")

    @server.middleware
    async def outer(context, next_callable):
        return (*await next_callable(), "outer")

    assert client.call_tool("trail") == ("outer",)
    server.add_middleware(lambda context, next_callable: (*next_callable(), "middle"))
    server.add_middleware(lambda context, next_callable: (*next_callable(), "inner"))
    assert client.call_tool("trail") == ("inner", "middle", "outer")


@pytest.mark.parametrize("fn", [add, add_later])
def test_validation_sees_changed_arguments(server, client, fn):
    server.add_tool(fn, "add")

    @server.middleware
    async def rename(context, next_callable):
        context.arguments["b"] = context.arguments.pop("old")
        return await next_callable()

    assert client.call_tool("add", {"a": 10, "old": 20}) == 30
    with pytest.raises(ToolValidationError, match="'b'"):
        client.call_tool("add", {"a": 10, "old": "x"})


def test_it_may_answer_alone_but_is_held_to_the_output_schema(server, client):
    server.add_tool(add)
    server.add_middleware(lambda context, next_callable: context.arguments["answer"])
    assert client.call_tool("add", {"answer": 3}) == 3
    with pytest.raises(ToolExecutionError, match="answered by middleware"):
        client.call_tool("add", {"answer": "three"})


def test_it_may_try_again(server, client):
    divisors = iter([0, 2])
    server.add_tool(lambda by=Depends(lambda: next(divisors)): 6 / by, "divide")

    @server.middleware
    def retry(context, next_callable):
        try:
            return next_callable()
        except ZeroDivisionError:
            return next_callable()

    assert client.call_tool("divide") == 3


@pytest.mark.parametrize("timing", [timing_middleware, sync_timing_middleware])
def test_what_the_context_holds(server, revision, timing, caplog):
    tool, seen = server.add_tool(lambda by: 1 / by, "divide"), []

    @server.middleware
    async def watch(context, next_callable):
        assert (context.duration, context.error) == (None, None)
        seen.append(context)
        return await next_callable()

    server.add_middleware(timing)
    client = MCPTestClient(server, revision=revision, principal=Principal("clerk"))
    client.call_tool("divide", {"by": 1})
    with pytest.raises(ToolExecutionError) as caught:
        client.call_tool("divide", {"by": 0})
    good, bad = seen
    assert (good.tool_name, good.tool, good.server) == ("divide", tool, server)
    assert (good.arguments, good.principal.subject, good.error) == ({"by": 1}, "clerk", None)
    assert bad.error is caught.value.__cause__
    assert good.duration > 0 and bad.duration > 0
    assert f"Tool 'divide' took {good.duration:.4f} s" in caplog.messages


def test_its_own_exception_arrives_unchanged_and_is_masked_on_the_wire(server, client):
    server.add_tool(add)
    errors = [PermissionError("private"), ToolError("Try tomorrow.")]

    @server.middleware
    async def refuse(context, next_callable):
        raise errors[context.arguments["a"]]

    for index, shown in enumerate(["failed with PermissionError (log", "Try tomorrow."]):
        with pytest.raises(type(errors[index])) as caught:
            client.call_tool("add", {"a": index})
        assert caught.value is errors[index]
        assert shown in client.last_result["content"][0]["text"]


def test_sync_middleware_runs_in_the_tools_thread(server, client):
    threads = []

    def note():
        threads.append(threading.get_ident())

    @server.middleware
    async def on_loop(context, next_callable):
        note()
        return await next_callable()

    server.add_middleware(lambda context, next_callable: note() or next_callable())
    server.add_tool(lambda _=Depends(note): note(), "work")
    client.call_tool("work")
    loop, *rest = threads
    assert rest == rest[:1] * 3 and loop not in rest


async def test_more_calls_than_threads_all_end(server, client):
    server.add_middleware(passing)
    server.add_tool(lambda n, it=Depends(lambda n: (yield n)): it, "echo")
    calls = (client.call_tool_async("echo", {"n": n}) for n in range(200))
    assert await asyncio.gather(*calls) == list(range(200))


@pytest.mark.parametrize(
    ("declare", "why"),
    [
        (lambda server: server.add_tool(add_later), "it is async"),
        (lambda server: server.add_tool(lambda a, b, c=Depends(add_later): c, "t"), "add_later"),
        (lambda server: server.add_write(add), "confirmation"),
        (lambda server: server.add_tool(add, task=True), "a task is async"),
        (
            lambda server: (server.add_tool(add), server.middleware(timing_middleware)),
            "the async middleware 'timing_middleware'",
        ),
    ],
)
def test_a_wrong_mix_stops_the_start_and_names_the_twin(server, client, declare, why):
    server.add_middleware(sync_logging_middleware)
    declare(server)
    with pytest.raises(ConfigurationError, match=rf"{why}.*\. Use logging_middleware\."), client:
        pass


def test_a_wrong_mix_that_shows_later_fails_the_call(server, client):
    def zero():
        return 0

    async def slow_zero():
        return await asyncio.sleep(0.01, 0)

    server.add_middleware(passing)
    server.add_tool(lambda a, b: add_later(a, b), "disguised")
    server.add_tool(lambda a, b, c=Depends(zero): c, "overridden")
    server.dependency_overrides[zero] = slow_zero
    with client:
        server.add_tool(add_later)
        for name in ("disguised", "overridden", "add_later"):
            with pytest.raises(ConfigurationError, match=r"sync middleware.* cannot wrap"):
                client.call_tool(name, {"a": 1, "b": 2})


def test_the_wrong_parameters_stop_the_start(server, client):
    server.add_tool(add)
    server.add_middleware(lambda context: None)
    with pytest.raises(ConfigurationError, match=r"must take \(context, next_callable\)"), client:
        pass


@pytest.mark.parametrize("logging", [logging_middleware, sync_logging_middleware])
def test_logging_hides_secrets_and_keeps_to_one_line(server, client, logging, caplog):
    @server.tool
    def sign_in(note: str, key: SecretStr, logins: list[Login]):
        return key.get_secret_value()

    server.add_middleware(logging)
    arguments = {"note": "a\nb\u2028c", "key": "hunter2", "logins": [{"password": "hunter2"}]}
    assert client.call_tool("sign_in", arguments) == "hunter2"
    with pytest.raises(ToolValidationError):
        client.call_tool("sign_in", {"kye": "hunter2", "x\ny": 1})
    entry, success, _, failure = caplog.messages
    assert entry.startswith(r"""Calling tool 'sign_in' with arguments {"note": "a\nb\u2028c",""")
    assert success.endswith("status: success")
    assert failure.endswith("status: error (ToolValidationError)")
    assert "hunter2" not in caplog.text
    assert len(caplog.text.splitlines()) == 4


def test_the_lines_reach_stderr_with_no_logging_set_up():
    program = """
from mcptoolforge import MCPServer, logging_middleware
from mcptoolforge.testing import MCPTestClient
server = MCPServer()
server.add_middleware(logging_middleware)
server.add_tool(lambda: 1, "one")
MCPTestClient(server).call_tool("one")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == ""
    assert "Calling tool 'one' with arguments {}" in done.stderr
