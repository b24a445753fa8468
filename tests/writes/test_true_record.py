"""What the trail and a resend say of a write is what happened."""

import asyncio
import contextlib
import itertools
import json
import queue
import re
import threading
import time
from typing import Annotated

import pytest
import sqlalchemy
from pydantic import BaseModel, ConfigDict, Field, SecretStr
from sqlalchemy import orm
from support.http_server import HttpServer, Response
from support.jobs import confirmed, text_of
from support.office import ASKS, FILE, Office
from support.rounds import YES, begin, send
from support.spec import each_era
from support.stdio import until, wait_until

import mcptoolforge as forge
from mcptoolforge import Context, Depends, MCPServer
from mcptoolforge.testing import MCPTestClient


class Base(orm.DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "rows"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str]


class Shown(BaseModel):
    id: int
    name: str


def outcomes(client):
    return [each["outcome"] for each in client.audit()]


@pytest.mark.parametrize("middleware", [None, forge.timing_middleware])
@pytest.mark.parametrize("kind", ["write", "read"])
def test_a_row_is_read_while_its_session_is_open(server, client, tmp_path, middleware, kind):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/rows.db")
    Base.metadata.create_all(engine)

    def session():
        with orm.Session(engine) as db:
            yield db
            db.commit()

    def save(name: str, db=Depends(session)) -> Shown:
        db.add(row := Row(name=name))
        db.commit()
        return row

    getattr(server, f"add_{kind}")(save)
    if middleware:
        server.add_middleware(middleware)
    result = client.request("tools/call", {"name": "save", "arguments": {"name": "Ann"}})
    assert result["structuredContent"] == {"id": 1, "name": "Ann"}
    assert outcomes(client) == ["ok"] * (kind == "write")


@pytest.fixture
def transaction(paid):
    def transaction():
        pending = []
        yield pending
        paid.extend(pending)

    return Depends(transaction)


@pytest.mark.parametrize("shape", ["bare", "nested", "async"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_returned_iterator_is_part_of_the_body(server, client, paid, transaction, shape, fails):
    def lines(db):
        db.append(1)
        yield "paid"
        if fails:
            raise ValueError("private")

    async def later(db):
        for line in lines(db):
            yield line

    shapes = {"bare": lines, "nested": lambda db: {"lines": lines(db)}, "async": later}
    server.add_write(lambda db=transaction: shapes[shape](db), "pay")
    result = client.request("tools/call", {"name": "pay"})
    assert "private" not in str(result)
    assert ("paid" in str(result), paid) == ((False, []) if fails else (True, [1]))
    assert outcomes(client) == ["error" if fails else "ok"]


class Broken:
    id = 1

    def __init__(self):
        self.loaded = False

    @property
    def name(self):
        raise RuntimeError("private")


@pytest.mark.parametrize(("kind", "value"), [(object, object()), (Shown, Broken()), (int, "x")])
def test_a_value_that_cannot_be_sent_still_commits(server, client, paid, transaction, kind, value):
    server.add_write(lambda db=transaction: db.append(1) or value, "pay", output_schema=kind)
    with pytest.raises(forge.ToolExecutionError, match="did run, but") as failure:
        client.call_tool("pay")
    assert "private" not in str(failure.value)
    assert (paid, outcomes(client)) == ([1], ["ok"])


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_endless_iterator_obeys_the_time_out(server, client, is_async):
    def endless():
        return map(time.sleep, itertools.repeat(0.001))

    async def on_the_loop():
        return endless()

    server.add_read(on_the_loop if is_async else endless, "scan", timeout=0.1)
    with pytest.raises(forge.ToolExecutionError, match="timed out"):
        await client.call_tool_async("scan")


def test_a_resource_is_encoded_while_its_dependencies_are_open(server, client, paid, transaction):
    server.add_resource("a://b", lambda db=transaction: {"n": map(db.append, [1])})
    client.read_resource("a://b")
    assert paid == [1]


@pytest.mark.parametrize("confirm", [True, False])
@pytest.mark.parametrize(
    ("in_body", "in_clean_up", "outcome", "effect"),
    [
        (forge.NotDoneError("No funds."), None, "error", "not done"),
        (forge.NotDoneError("No funds."), OSError(), "error", None),
        (None, forge.NotDoneError("No funds."), "error", None),
        (forge.OutcomeUnknownError("No reply."), None, "unknown", None),
        (forge.OutcomeUnknownError("No reply."), OSError(), "unknown", None),
        (None, forge.OutcomeUnknownError("No reply."), "unknown", None),
        (ExceptionGroup("", [OSError(), forge.OutcomeUnknownError()]), None, "unknown", None),
    ],
)
def test_the_outcome_of_each_error(server, client, confirm, in_body, in_clean_up, outcome, effect):
    def transaction():
        try:
            yield
        finally:
            if in_clean_up:
                raise in_clean_up

    @server.write(confirm=confirm)
    def pay(db=Depends(transaction)):
        if in_body:
            raise in_body

    assert client.request("tools/call", {"name": "pay"})["isError"]
    [record] = client.audit()
    assert (record["outcome"], record.get("effect")) == (outcome, effect)


def without_card(how):
    async def middleware(context, call_next):
        result = await call_next()
        await asyncio.sleep(0.05)  # A resend that arrives now must not overtake the reply.
        if not isinstance(result, dict):
            return result
        if how == "raises":
            raise forge.ToolError("Not for you.")
        result = result if how == "in place" else dict(result)
        del result["card"]
        return result

    return middleware


@pytest.mark.parametrize("how", ["in place", "on a copy", "raises"])
async def test_a_resend_gets_the_reply_that_middleware_made(server, client, paid, how):
    server.add_write(lambda: paid.append(1) or {"id": 1, "card": "4111"}, "pay")
    server.add_middleware(without_card(how))
    yes = (await begin(client, "pay")).answered()
    replies = [
        *await asyncio.gather(*(send(client, yes) for _ in range(5))),
        await send(client, yes),
    ]
    assert sum(not each.is_repeat for each in replies) == 1
    assert len({json.dumps(each.result | {"_meta": 0}, sort_keys=True) for each in replies}) == 1
    assert not re.search(r"\b4111\b", str(replies[0].result))
    assert (paid, (await client.audit_async())[0]["outcome"]) == ([1], "ok")


@pytest.mark.parametrize("cut_off_by", ["the caller", "middleware"])
async def test_so_does_the_resend_of_a_call_that_was_cut_off(server, client, paid, cut_off_by):
    go_on = threading.Event()
    server.add_write(lambda: paid.append(1) or (go_on.wait(30) and {"card": "4111"}), "pay")

    @server.middleware
    async def gives_up(context, call_next):
        if go_on.is_set() or cut_off_by == "the caller":
            return await call_next()
        work = asyncio.ensure_future(call_next())
        await until(lambda: paid or work.done())
        return await asyncio.wait_for(work, 0.01)

    yes = (await send(client := MCPTestClient(server), {"name": "pay"})).answered()
    server.add_middleware(without_card("in place"))
    first = asyncio.create_task(send(client, yes))
    await asyncio.to_thread(wait_until, lambda: paid)
    if cut_off_by == "the caller":
        first.cancel()
    await asyncio.wait([first])
    go_on.set()
    again = await send(client, yes)
    assert (again.result["structuredContent"], again.is_repeat, paid) == ({}, True, [1])


async def test_middleware_sees_the_bodys_result_on_a_resend_and_may_refuse(server, client):
    seen = []

    @server.middleware
    async def watch(context, call_next):
        seen.append(await call_next())
        if len(seen) == 3:
            raise forge.ToolError("No longer yours.")
        return f"reply {len(seen)}"

    yes = (await begin(client, "tip")).answered()
    texts = [(await send(client, yes)).text for _ in range(3)]
    assert texts == ["reply 1", "reply 1", "No longer yours."]
    assert seen[1].content[0]["text"] == "tip 1"


@pytest.mark.parametrize("at_once", [False, True])
async def test_each_run_of_an_ungated_write_has_its_own_record(server, client, paid, at_once):
    @server.write(confirm=False)
    async def pay(ctx: Context):
        paid.append((await ctx.elicit("How much?", int)).data)
        await asyncio.sleep(0.01)

    asked = await begin(client, "pay")
    sends = [send(client, asked.answered(YES | {"content": {"value": n}})) for n in range(4)]
    await asyncio.gather(*sends) if at_once else [await each for each in sends]
    records = await client.audit_async()
    assert [each["outcome"] for each in records] == ["ok"] * len(paid) == ["ok"] * 4
    assert len({each["id"] for each in records}) == 4


class Login(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    user: str = "ann"
    password: SecretStr = Field(alias="pw")


class Account(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    login: Login = Field(alias="signIn")


SECRET = {"password": "hunter2"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"account": {"login": SECRET}},
        {"account": json.dumps({"login": SECRET})},
        {"account": {"signIn": SECRET, "stray": SECRET}},
        {"logins": SECRET},
        {"logins": [[SECRET]]},
        {"logins": ["hunter2"]},
        {"acount": {"login": SECRET}},
        {"count": "hunter2"},
    ],
)
def test_no_secret_reaches_the_trail_the_log_or_a_subscriber(arguments, caplog):
    server, events = MCPServer(), []
    server.add_middleware(forge.logging_middleware)
    server.on_event(events.append, payloads=True)

    @server.write
    def connect(account: Account | None = None, logins: list[Login] = (), count: int = 0):
        pass

    client = MCPTestClient(server, answers="accept")
    client.request("tools/call", {"name": "connect", "arguments": arguments})
    assert "Calling tool" in caplog.text
    assert "hunter2" not in f"{caplog.text} {client.audit()} {events} {client.asked}"


@each_era
@pytest.mark.parametrize("middleware", [None, forge.sync_timing_middleware])
async def test_confirm_sync_keeps_a_write_and_its_pool_off_the_loop(paid, revision, middleware):
    server, pool = MCPServer(), queue.SimpleQueue()
    pool.put("the one connection")
    if middleware:
        server.add_middleware(middleware)

    def connection():
        taken = pool.get(timeout=30)
        try:
            yield threading.current_thread()
        finally:
            pool.put(taken)

    @server.write(confirm=False)
    def pay(amount: int, ctx: Context, thread: Annotated[object, Depends(connection)]) -> int:
        with contextlib.suppress(Exception):
            ctx.confirm_sync(f"Pay {amount}?")
        assert thread is threading.current_thread() is not threading.main_thread()
        paid.append(amount)
        return amount

    client = MCPTestClient(
        server, revision=revision, answers=lambda asked: "3" not in asked.message
    )
    calls = (client.call_tool_async("pay", {"amount": n}) for n in range(8))
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(results.pop(3), forge.ConfirmationDeclinedError)
    assert sorted(paid) == results == [0, 1, 2, 4, 5, 6, 7]
    if revision == "2026-07-28":
        await client.call_tool_async("pay", {"amount": 9})
        assert (await client.resend_async(), paid.count(9)) == (9, 1)


def test_confirm_sync_on_the_loop_names_the_remedy(server, client, paid):
    @server.write(confirm=False)
    async def pay(ctx: Context):
        ctx.confirm_sync("Pay?")
        paid.append(1)

    with pytest.raises(forge.ConfigurationError, match=r"await ctx\.confirm"):
        client.call_tool("pay")
    assert paid == []


def test_a_stuck_pool_is_named_and_spends_no_yes(tmp_path):
    office = Office(tmp_path)
    with HttpServer.run("--file", FILE, env=office.env) as server:
        client = server.client(capabilities=ASKS)
        stuck = {"name": "log", "arguments": {"what": "stuck", "hold": True}}
        held = [client.request("tools/call", stuck) for _ in range(64)]
        wait_until(lambda: len(office.done) == 64)
        yes = confirmed(client, "pay", what="rent")
        assert "All 64 threads" in text_of(client.result("tools/call", yes))
        assert "All 64 threads" in server.stderr
        assert "All 64 threads" in Response("GET", server.root + "/health").json()["threads"]
        office.go_on()
        assert text_of(client.result("tools/call", yes)) == "rent"
        assert [each.status for each in held] == [200] * 64
