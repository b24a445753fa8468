"""One server inside another."""

import asyncio
import contextlib
import inspect

import pytest

from mcptoolforge import (
    ConfigurationError,
    ConfirmationDeclinedError,
    Context,
    Depends,
    InsufficientScopeError,
    MCPServer,
    Principal,
    PromptAlreadyRegisteredError,
    ResourceAlreadyRegisteredError,
    ToolAlreadyRegisteredError,
    ToolError,
    ToolNotFoundError,
)
from mcptoolforge.testing import MCPTestClient


def count() -> int:
    return 3


def names(items):
    return [item.name for item in items]


def database(**options):
    child = MCPServer("database", **options)
    child.add_read(count)
    return child


def inside(child, **options):
    parent = MCPServer("parent", **options)
    parent.mount(child, prefix="db")
    return parent


def test_tools_and_prompts_take_the_prefix_and_resources_keep_their_uris():
    child = database()

    @child.prompt(complete={"table": lambda text: ["orders"]})
    def explain(table: str) -> str:
        return f"Explain {table}"

    @child.resource("db://tables")
    def tables() -> str:
        return "orders"

    @child.resource("db://tables/{name}")
    def table(name: str) -> str:
        return name.upper()

    with MCPTestClient(inside(child)) as client:
        assert names(client.list_tools()) == ["db_count"]
        assert names(client.list_prompts()) == ["db_explain"]
        assert client.call_tool("db_count", {}) == 3
        assert client.get_prompt("db_explain", {"table": "x"}).messages[0].content == "Explain x"
        assert client.read_resource("db://tables").text == "orders"
        assert client.read_resource("db://tables/x").text == "X"
        asked = {
            "ref": {"type": "ref/prompt", "name": "db_explain"},
            "argument": {"name": "table", "value": ""},
        }
        assert client.request("completion/complete", asked)["completion"]["values"] == ["orders"]
        with pytest.raises(ToolNotFoundError):
            client.call_tool("count", {})
    assert names(child.list_tools()) == ["count"]


def test_middleware_runs_inside_the_parents_and_only_around_its_own_tools():
    seen = []

    def noting(label):
        async def middleware(context, call_next):
            seen.append(f"{label} in")
            result = await call_next()
            seen.append(f"{label} out")
            return result

        return middleware

    child = database()
    parent = inside(child)
    parent.add_read(count)
    parent.mount(database(), prefix="other")
    child.add_middleware(noting("child"))
    parent.add_middleware(noting("parent"))
    with MCPTestClient(parent) as client:
        for name in ("db_count", "count", "other_count"):
            client.call_tool(name, {})
    assert seen[:4] == ["parent in", "child in", "child out", "parent out"]
    assert seen[4:] == ["parent in", "parent out"] * 2


def with_lifecycle(name, seen):
    @contextlib.asynccontextmanager
    async def lifespan(server):
        seen.append(f"{name} opened")
        yield name
        seen.append(f"{name} closed")

    server = MCPServer(name, lifespan=lifespan)
    server.on_startup(lambda: seen.append(f"{name} started"))
    server.on_shutdown(lambda: seen.append(f"{name} stopped"))

    @server.read
    def whose(ctx: Context) -> str:
        return ctx.lifespan_context

    return server


def test_hooks_and_lifespans_run_once_with_the_parents():
    seen = []
    parent, child = with_lifecycle("parent", seen), with_lifecycle("child", seen)
    parent.mount(child, prefix="a")
    parent.mount(child, prefix="b")
    with MCPTestClient(parent) as client:
        assert seen == ["parent opened", "parent started", "child opened", "child started"]
        owners = [client.call_tool(name, {}) for name in ("whose", "a_whose", "b_whose")]
        assert owners == ["parent", "child", "child"]
    assert seen[4:] == ["child stopped", "child closed", "parent stopped", "parent closed"]


def test_a_child_whose_hooks_could_not_run_is_refused():
    parent = MCPServer("parent")
    with MCPTestClient(parent), pytest.raises(ConfigurationError, match="already started"):
        parent.mount(with_lifecycle("child", []), prefix="db")


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_a_gate_holds_on_the_parents_store(tmp_path, revision):
    dropped = []
    child = MCPServer("database", store=f"sqlite:///{tmp_path / 'child.db'}")

    @child.write(confirm="Drop {table}?")
    def drop(table: str) -> None:
        dropped.append(table)

    parent = inside(child, store=f"sqlite:///{tmp_path / 'parent.db'}")
    with MCPTestClient(parent, store=None, revision=revision) as client:
        with pytest.raises(ConfirmationDeclinedError):
            client.call_tool("db_drop", {"table": "a"}, answers="decline")
        client.call_tool("db_drop", {"table": "b"}, answers="accept")
        assert client.asked[-1].message == "Drop b?"
        assert [record["tool"] for record in client.audit()] == ["db_drop"] * 2
    assert dropped == ["b"]
    assert [path.name for path in tmp_path.glob("*.db")] == ["parent.db"]


def test_scopes_hold_by_the_parents_rules():
    child = MCPServer("database")
    child.add_read(count, scopes=["db:read"])
    parent = inside(child, implied_scopes={"admin": ["db:read"]})
    with MCPTestClient(parent, principal=Principal("guest")) as client:
        assert client.list_tools() == []
        with pytest.raises(InsufficientScopeError):
            client.call_tool("db_count", {})
    with MCPTestClient(parent, principal=Principal("root", scopes=["admin"])) as client:
        assert client.call_tool("db_count", {}) == 3


def test_the_childs_limits_hold_for_its_tools_alone():
    child = database(rate_limit="1/d")

    @child.read(timeout=0.01)
    async def stall() -> None:
        await asyncio.Event().wait()

    parent = inside(child)
    parent.add_read(count)
    with MCPTestClient(parent) as client:
        assert [client.call_tool(name, {}) for name in ("db_count", "count", "count")] == [3] * 3
        with pytest.raises(ToolError, match="rate limit"):
            client.call_tool("db_count", {})
        with pytest.raises(ToolError, match="timed out"):
            client.call_tool("db_stall", {})


@pytest.mark.parametrize(("own", "parents"), [(True, False), (False, True)])
def test_the_filters_of_both_servers_hold(own, parents):
    child = database(read_only=own)
    child.add_write(lambda: None, name="drop")
    with MCPTestClient(inside(child, read_only=parents), answers="accept") as client:
        assert names(client.list_tools()) == ["db_count"]
        with pytest.raises(ToolNotFoundError):
            client.call_tool("db_drop", {})


def test_dependencies_can_be_overridden_on_the_parent():
    child = MCPServer("database")

    @child.read
    def rows(number: int = Depends(count)) -> int:
        return number

    parent = inside(child)
    parent.dependency_overrides[count] = lambda: 9
    with MCPTestClient(parent) as client:
        assert client.call_tool("db_rows", {}) == 9


def test_later_changes_show_up_through_every_level():
    leaf, middle = database(), MCPServer("middle")
    parent = inside(middle)
    middle.mount(leaf, prefix="eu")
    with MCPTestClient(parent, revision="2025-11-25") as client:
        assert names(client.list_tools()) == ["db_eu_count"]
        leaf.add_read(count, name="size")
        leaf.remove_tool("count")
        leaf.add_prompt(lambda: "Hello", name="greet")
        assert names(client.list_tools()) == ["db_eu_size"]
        assert names(client.list_prompts()) == ["db_eu_greet"]
        assert client.call_tool("db_eu_size", {}) == 3
        assert "notifications/tools/list_changed" in str(client.notifications)


@pytest.mark.parametrize(
    ("occupy", "error"),
    [
        (lambda s, p: s.add_read(count, name=f"{p}x"), ToolAlreadyRegisteredError),
        (lambda s, p: s.add_prompt(count, name=f"{p}x"), PromptAlreadyRegisteredError),
        (lambda s, p: s.resource("db://x")(lambda: "x"), ResourceAlreadyRegisteredError),
    ],
)
def test_a_collision_is_an_error_at_once_and_mounts_nothing(occupy, error):
    parent, child = MCPServer("parent"), database()
    occupy(parent, "db_")
    occupy(child, "")
    with pytest.raises(error, match="parent"):
        parent.mount(child, prefix="db")
    child.add_read(count, name="later")
    assert not {"db_count", "db_later"} & set(names(parent.list_tools()))


def test_a_later_collision_is_an_error_on_either_side():
    child = database()
    parent = inside(child)
    parent.add_read(count, name="db_size")
    with pytest.raises(ToolAlreadyRegisteredError, match="db_size"):
        child.add_read(count, name="size")
    with pytest.raises(ToolAlreadyRegisteredError, match="db_count"):
        parent.add_read(count, name="db_count")
    assert names(child.list_tools()) == ["count"]


def test_a_cycle_is_an_error_at_once():
    child = MCPServer("database")
    top = inside(inside(child))
    for other in (top, child):
        with pytest.raises(ConfigurationError, match="cycle"):
            child.mount(other, prefix="up")


def test_a_prefix_must_fit_in_a_name():
    with pytest.raises(ConfigurationError, match="prefix"):
        MCPServer("parent").mount(database(), prefix="my db")


def test_a_mounted_call_is_no_deeper_than_a_direct_one():
    async def depth() -> int:
        return len(inspect.stack(0))

    child = MCPServer("database")
    child.add_read(depth)
    top = inside(inside(child))
    top.add_read(depth)
    with MCPTestClient(top) as client:
        assert client.call_tool("db_db_depth", {}) == client.call_tool("depth", {})
