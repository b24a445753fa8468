"""Functions as people write them. All annotations here are strings."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import functools
import inspect
import socket
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Unpack

import pytest
from pydantic import BaseModel, Field, validate_call
from support.shapes import Movie

from mcptoolforge import MCPServer, ToolRegistrationError
from mcptoolforge.testing import MCPTestClient

if TYPE_CHECKING:
    from decimal import Decimal


def double(n: int) -> int:
    """Double it."""
    return 2 * n


async def double_later(n: int) -> int:
    """Double it."""
    return 2 * n


def awaitable(n: int) -> Awaitable[int]:
    """Double it."""
    return double_later(n)


def scale(factor: int, n: int, offset: int = 7, **more: int) -> int:
    """Double it."""
    return factor * n + offset


def decorated(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def decorated_async(fn):
    @functools.wraps(fn)
    async def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


@dataclasses.dataclass
class Doubler:
    factor: int = 2

    def method(self, n: int, **more: int) -> int:
        """Double it."""
        return self.factor * n

    @classmethod
    async def of_class(cls, n: int) -> int:
        """Double it."""
        return 2 * n

    static = staticmethod(double)
    wrapped = decorated(method)

    async def __call__(self, n: int, /) -> int:
        """Double it."""
        return self.factor * n


PARTIAL = functools.partial(scale, 2, offset=0)
NAMED_PARTIAL = functools.update_wrapper(functools.partial(scale, 2, offset=0), scale)
CALLABLES = {
    "sync": double,
    "async": double_later,
    "returns an awaitable": awaitable,
    "method": Doubler().method,
    "class method": Doubler.of_class,
    "static method": Doubler.static,
    "decorated method": Doubler().wrapped,
    "object": Doubler(),
    "partial": PARTIAL,
    "named partial": NAMED_PARTIAL,
    "decorated partial": decorated(NAMED_PARTIAL),
    "partial of an object": functools.partial(Doubler()),
    "decorated": decorated(decorated(double)),
    "sync around async": decorated(double_later),
    "async around sync": decorated_async(double),
    "cached": functools.cache(double),
    "validate_call": validate_call(double),
}


@pytest.mark.parametrize("fn", CALLABLES.values(), ids=CALLABLES)
def test_any_callable_is_served_alike(serve, fn):
    served = serve(fn)
    assert served.tool.description == "Double it."
    assert served.tool.input_schema["properties"] == {"n": {"type": "integer"}}
    assert served.call(n=21)["structuredContent"] == {"value": 42}


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        *((fn, name) for fn in (PARTIAL, NAMED_PARTIAL) for name in ("factor", "offset")),
        (Doubler().method, "self"),
    ],
)
def test_what_is_bound_cannot_be_sent_even_beside_kwargs(serve, fn, name):
    assert serve(fn).text(n=1, other=5) == "2"
    assert f"unexpected parameter '{name}'" in serve(fn).error(n=1, **{name: 5})


def test_default_names():
    server = MCPServer("test")
    names = [server.add_tool(fn).name for fn in (PARTIAL, Doubler(), Doubler().method)]
    assert names == ["scale", "Doubler", "method"]


def test_the_docstring_that_a_dataclass_makes_up_is_no_description(serve):
    @dataclasses.dataclass
    class Job:
        token: str = "secret"

        def __call__(self): ...

    assert serve(Job()).tool.description == "No description provided."


def test_any_parameter_name_will_do(serve):
    def fn(self: int, /, cls: int, _hidden: int, model_config: int, json: int, fn: int, é: int):
        return [self, cls, _hidden, model_config, json, fn, é]

    sent = {name: index for index, name in enumerate(inspect.signature(fn).parameters)}
    assert serve(fn).value(**sent) == list(range(7))


def test_an_alias_is_the_name_that_clients_see(serve):
    def fn(from_: Annotated[str, Field(alias="from")]):
        return from_

    assert serve(fn).text(**{"from": "here"}) == "here"
    assert "Did you mean 'from'?" in serve(fn).error(from_="here")


def test_unpacked_kwargs_are_parameters(serve):
    def fn(**movie: Unpack[Movie]):
        return movie

    assert serve(fn).tool.input_schema["required"] == ["title"]
    assert serve(fn).value(title="Up", year="2009") == {"title": "Up", "year": 2009}


def test_a_class_inside_a_function_can_be_named_by_a_string(serve):
    class Local(BaseModel):
        n: int

    def fn(value: Local) -> Local:
        return value

    assert serve(fn).value(value={"n": 1}) == Local(n=1)


def test_a_name_may_be_defined_further_down_the_module():
    server = MCPServer("test")
    exec("@server.tool\ndef fn(n: 'Later'): return n\nLater = int", {"server": server})
    assert MCPTestClient(server).call_tool("fn", {"n": "3"}) == 3


def test_a_name_that_is_never_defined_fails_at_start_up():
    def price(amount: Decimal): ...

    server = MCPServer("test")
    server.add_tool(price)
    reason = "'price'.*'amount' names 'Decimal'.*TYPE_CHECKING"
    with pytest.raises(ToolRegistrationError, match=reason), MCPTestClient(server):
        pass


def varying(*items: int): ...
def with_socket(n: int, link: socket.socket): ...
def with_callback(then: Callable[[], int]): ...
def with_class(kind: type[int]): ...
def with_lookahead(code: Annotated[str, Field(pattern="^(?!x)")]): ...
def giving_socket() -> socket.socket: ...
def generating():
    yield


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (varying, r"'\*items'.*take a list"),
        (Doubler.method, r"'self'.*unbound.*instance\.method"),
        (with_socket, "'link' has no JSON form.*Depends"),
        (with_callback, "'then' has no JSON form"),
        (with_class, "'kind' has no JSON form"),
        (with_lookahead, r"'code'.*look-around.*re\.compile"),
        (giving_socket, "the return type has no JSON form.*use a pydantic model"),
        (generating, "generator.*return a list"),
        (functools.wraps(double)(lambda *args: double(*args)), r"decorator.*'n'.*\*\*kwargs"),
        (functools.wraps(scale)(lambda n: scale(2, n)), "decorator.*'factor'.*__signature__"),
        (5, "not callable"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_remedy(serve, fn, reason):
    with pytest.raises(ToolRegistrationError, match=f"Tool 't' .*{reason}"):
        serve(fn)


async def test_a_sync_tool_runs_in_a_thread_with_the_context_variables(serve):
    user = contextvars.ContextVar("user")
    user.set("ada")

    def where():
        return [threading.get_ident(), user.get()]

    here = threading.get_ident()
    thread, seen = await serve(where).client.call_tool_async("t")
    assert thread != here and seen == "ada"
    assert await serve(where, run_in_thread=False).client.call_tool_async("t") == [here, "ada"]


async def test_a_sync_tool_that_was_quick_and_now_blocks_holds_up_no_other_call(serve):
    barrier = threading.Barrier(8, timeout=30)

    def meet(waits: bool) -> int:
        return barrier.wait() if waits else -1

    client = serve(meet).client
    for _ in range(3):
        for _ in range(20):
            assert await client.call_tool_async("t", {"waits": False}) == -1
        calls = [client.call_tool_async("t", {"waits": True}) for _ in range(8)]
        assert sorted(await asyncio.gather(*calls)) == list(range(8))


async def test_each_call_gets_its_own_result_whether_or_not_the_loop_waited_for_it(serve):
    def echo(number: int) -> int:
        if number % 3 == 0:  # It ends at about the time when the loop stops waiting in place.
            time.sleep(0.0007 + number % 20 * 0.00002)
        return number

    client = serve(echo).client
    for number in range(300):
        assert await client.call_tool_async("t", {"number": number}) == number


async def test_sync_calls_run_at_the_same_time(serve):
    barrier = threading.Barrier(8, timeout=30)
    client = serve(lambda: barrier.wait()).client
    places = await asyncio.gather(*(client.call_tool_async("t") for _ in range(8)))
    assert sorted(places) == list(range(8))
