import copy
from types import SimpleNamespace

import pytest

import mcptoolforge
from mcptoolforge import (
    MCPServer,
    ToolAlreadyRegisteredError,
    ToolNotFoundError,
    ToolRegistrationError,
    errors,
)
from mcptoolforge.testing import MCPTestClient


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def server():
    return MCPServer("test")


def test_each_form_of_the_decorator_gives_back_the_function(server):
    forms = [server.tool, server.tool("second"), server.tool(name="third", title="Third")]
    assert all(form(add) is add for form in forms)
    server.remove_tool("add")
    assert server.tool()(add) is add
    assert server.add_tool(add, name="fourth") is server.get_tool("fourth")
    assert [tool.name for tool in server.list_tools()] == ["second", "third", "add", "fourth"]


def test_every_option_reaches_clients(server):
    server.add_tool(
        add,
        title="Add",
        description="Sum.",
        tags=["math", "safe", "math"],
        metadata={"owner": {"team": "core"}},
        annotations={"readOnlyHint": True, "open_world_hint": False},
        icons=[{"src": "https://example.com/add.png"}],
    )
    [listed] = MCPTestClient(server).list_tools()
    assert (listed.title, listed.description) == ("Add", "Sum.")
    assert listed.meta == {"owner": {"team": "core"}, "tags": ["math", "safe"]}
    assert listed.annotations == {"readOnlyHint": True, "openWorldHint": False}
    assert listed.icons == [{"src": "https://example.com/add.png"}]


def test_the_spellings_of_other_frameworks_are_taken(server):
    tool = server.add_tool(add, meta={"version": 2}, structured_output=False)
    assert (tool.metadata, tool.output_schema) == ({"version": 2}, None)


@pytest.mark.parametrize("name", ["a", "_", "get-user_2", "A" * 200])
def test_a_good_name(server, name):
    assert server.add_tool(add, name).name == name


CORE = ["name", "description", "tags", "fn", "parameters", "return_type", "input_schema"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        *(({"name": name}, "must match") for name in ["", "2x", "-x", "a b", "a.b", "é", "a\n", 5]),
        *(({"description": text}, "description") for text in ["", " \n", 5]),
        *(({"tags": tags}, "tags") for tags in ["math", [""], [" "], [1], [None]]),
        *(({"metadata": {key: 1}}, f"may not use '{key}'") for key in CORE),
        *(({"metadata": {"a": x}}, "JSON-serializable") for x in [{1}, b"", float("nan"), add]),
        ({"metadata": {1: 2}}, "strings for keys"),
        ({"annotations": {"readonlyHint": True}}, "Did you mean 'readOnlyHint'"),
        ({"annotations": {"readOnlyHint": "yes"}}, "cannot be 'yes'"),
        ({"icons": [{"url": "x"}]}, "src"),
        ({"descripton": "Sum."}, "Did you mean 'description'"),
        ({"input_schema": "{}"}, "pydantic model"),
    ],
)
def test_a_bad_option_is_refused_and_registers_nothing(server, options, reason):
    with pytest.raises(ToolRegistrationError, match=reason):
        server.add_tool(add, **options)
    assert server.list_tools() == []


def test_a_second_tool_of_one_name_is_refused(server):
    first = server.add_tool(add)
    with pytest.raises(ToolAlreadyRegisteredError, match="'add'") as refusal:
        server.add_tool(lambda: 1, "add")
    assert isinstance(refusal.value, ToolRegistrationError)
    assert server.list_tools() == [first]


def test_a_removed_tool_is_gone_for_clients_and_frees_its_name(server):
    server.add_tool(add)
    with MCPTestClient(server) as client:
        assert client.call_tool("add", {"a": 1}) == 2
        assert len(client.list_tools()) == 1
        server.remove_tool("add")
        assert (server.get_tool("add"), client.list_tools()) == (None, [])
        with pytest.raises(ToolNotFoundError):
            client.call_tool("add", {"a": 1})
        with pytest.raises(ToolNotFoundError):
            server.remove_tool("add")
        server.add_tool(lambda a: -a, "add")
        assert client.call_tool("add", {"a": 1}) == -1


def test_a_page_holds_a_thousand_tools(server):
    part = MCPServer("part")
    part.add_tool(add)
    for number in range(1000):
        server.mount(part, prefix=f"p{number}")
    client = MCPTestClient(server)
    assert "nextCursor" not in client.request("tools/list")
    server.add_tool(add)
    rest = client.request("tools/list", {"cursor": client.request("tools/list")["nextCursor"]})
    assert [tool["name"] for tool in rest["tools"]] == ["add"]


def test_a_tool_is_read_only(server):
    metadata = {"owners": ["core"]}
    tool = server.add_tool(add, tags=["math"], metadata=metadata)
    assert (tool.fn, tool.return_type, tool.tags) == (add, int, ("math",))
    assert [(p.name, p.annotation) for p in tool.parameters.values()] == [("a", int), ("b", int)]
    for field in [*CORE, "metadata"]:
        with pytest.raises(AttributeError):
            setattr(tool, field, None)
    with pytest.raises(TypeError):
        tool.parameters["c"] = None
    schema = copy.deepcopy(tool.input_schema)
    metadata["owners"].clear()
    tool.metadata["owners"].clear()
    tool.input_schema["properties"].clear()
    assert (tool.metadata, tool.input_schema) == ({"owners": ["core"]}, schema)
    assert type(tool.metadata) is type(tool.input_schema) is dict


def test_every_exception_imports_from_the_package():
    assert set(errors.__all__) <= set(mcptoolforge.__all__)
    assert all(getattr(mcptoolforge, name) is getattr(errors, name) for name in errors.__all__)


def test_the_description_is_the_first_that_there_is():
    class Workflow:
        """From the docstring."""

        def __call__(self): ...

    def described(**options):
        return MCPServer("test").add_tool(workflow, **options).description

    workflow = Workflow()
    workflow.description = "Its own."
    workflow.config = SimpleNamespace(description="From the config.", topic="A topic.")
    assert described(description="Given.") == "Given."
    assert described() == "Its own."
    workflow.description = ""
    assert described() == "From the config."
    workflow.config.description = None
    assert described() == "A topic."
    del workflow.config
    assert described() == "From the docstring."
    Workflow.__doc__ = None
    assert described() == "No description provided."
