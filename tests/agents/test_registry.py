import importlib
import subprocess
import sys

import pytest

from mcptoolforge.agents import AgentRegistry, agent, agent_registry, create_mcp_server
from mcptoolforge.testing import MCPTestClient

AGENT = '''
from mcptoolforge import agent

@agent
async def {0}(text: str):
    """Do {0}.

    On this: {{{{ text }}}}
    """
'''


@pytest.fixture
def package(tmp_path, monkeypatch):
    files = {
        "__init__.py": "from crew.writing import summarize as short",
        "__main__.py": "raise SystemExit('run as a program')",
        "writing.py": AGENT.format("summarize"),
        "deep/__init__.py": "",
        "deep/sorting.py": AGENT.format("triage"),
    }
    for name, source in files.items():
        (tmp_path / "crew" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "crew" / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "crew"
    for name in [name for name in sys.modules if name.partition(".")[0] == "crew"]:
        del sys.modules[name]


def test_a_registry_holds_agents_by_name():
    registry = AgentRegistry()
    registry.register("b", len)
    registry.register("a", abs)
    with pytest.raises(ValueError, match="'a' is already registered"):
        registry.register("a", abs)
    assert (registry.get("a"), registry.get("c")) == (abs, None)
    registry.get_all().clear()
    assert registry.get_all() == {"b": len, "a": abs}
    registry.unregister("b")
    with pytest.raises(KeyError, match="'b' is not registered"):
        registry.unregister("b")
    assert registry.list_names() == ["a"]
    registry.clear()
    assert registry.list_names() == []


def test_two_agents_cannot_share_a_name(package):
    importlib.import_module("crew.writing")

    async def summarize():
        """Sum up."""

    with pytest.raises(ValueError, match=r"from crew\.writing\.summarize.*name="):
        agent(summarize)
    assert agent(name="digest")(summarize) is agent_registry.get("digest")


def test_a_module_that_is_run_again_replaces_its_agents(package):
    module = importlib.reload(importlib.import_module("crew.writing"))
    assert agent_registry.get_all() == {"summarize": module.summarize}


def test_discovery_takes_a_package_and_is_harmless_when_repeated(package):
    for _ in range(2):
        agent_registry.auto_discover("crew")
        assert agent_registry.list_names() == ["summarize", "triage"]


def test_discovery_finds_agents_in_a_module_that_was_already_imported(package):
    agent_registry.auto_discover("crew")
    registry = AgentRegistry()
    registry.auto_discover("crew.deep.sorting")
    assert registry.get_all() == {"triage": agent_registry.get("triage")}


@pytest.mark.parametrize("name", ["no_crew", "no_crew.a", "crew.none", "", ".crew", "crew/a.py"])
def test_discovery_of_no_module_is_a_value_error(package, name):
    with pytest.raises(ValueError, match=r"like 'package\.module'"):
        agent_registry.auto_discover(name)


def test_discovery_does_not_hide_a_fault_in_a_module(package):
    (package / "deep" / "broken.py").write_text("import crew_dependency")
    with pytest.raises(ModuleNotFoundError, match="crew_dependency"):
        agent_registry.auto_discover("crew")


def test_a_server_of_every_agent(package, echo):
    agent_registry.auto_discover("crew")
    with MCPTestClient(create_mcp_server()) as client:
        assert client.call_tool("agent_triage", {"text": "it"}) == "Do triage.\n\nOn this: it"
    server = create_mcp_server(name="crew", prefix="")
    assert server.name == "crew"
    assert [tool.name for tool in server.list_tools()] == ["summarize", "triage"]


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_list_command_counts_and_describes_agents(package):
    (package.parent / "nobody.py").write_text("")
    command = ("-m", "mcptoolforge", "list", "--agents")
    listed = python(*command, "crew", cwd=package.parent).stdout
    assert "2 agents" in listed
    assert all(each in listed for each in ("summarize", "Do summarize.", "triage", "Do triage."))
    assert "On this" not in listed
    assert "@agent" in python(*command, "nobody", cwd=package.parent).stdout


async def test_the_serve_command_needs_no_server_file(package, endpoint):
    from mcp import Client, StdioServerParameters

    command = StdioServerParameters(
        command=sys.executable,
        args=["-m", "mcptoolforge", "serve", "--agents", "crew", "--name", "team"],
        env={"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "sk-test"},
        cwd=package.parent,
    )
    async with Client(command) as client:
        assert client.server_info.name == "team"
        result = await client.call_tool("agent_triage", {"text": "it"})
    assert (result.is_error, result.content[0].text) == (False, "hello")


def test_pydantic_ai_waits_for_the_first_call_and_keeps_quiet(package, monkeypatch):
    script = """
import asyncio, sys, crew
from mcptoolforge.agents import create_mcp_server
create_mcp_server().get_tool("agent_summarize").input_schema
assert not {"pydantic_ai", "openai"} & sys.modules.keys()
print(asyncio.run(crew.short("it")), sys.modules["pydantic_ai"].BANNER_ENABLED)
"""
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    done = python("-c", script, cwd=package.parent)
    assert (done.stdout, done.stderr) == ("hello False\n", "")


def test_without_the_extra_the_error_names_it(package):
    script = """
import sys
sys.modules["jinja2"] = sys.modules["pydantic_ai"] = None
from mcptoolforge.errors import ConfigurationError
from mcptoolforge.schema import python_type_to_json_schema
try:
    import crew
except ConfigurationError as error:
    print(python_type_to_json_schema(int), error)
"""
    printed = python("-c", script, cwd=package.parent).stdout
    assert printed.startswith("{'type': 'integer'} Agents need the 'agents' extra")
