import jsonschema_rs
import pytest
from support import spec

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient


class Served:
    """One function on a server of its own. Each result is held to the tool's output schema."""

    def __init__(self, fn, settings=None, **options):
        self.server = MCPServer("test", **settings or {})
        self.tool = self.server.add_tool(fn, options.pop("name", "t"), **options)
        self.client = MCPTestClient(self.server)

    def call(self, /, **arguments):
        result = self.client.request("tools/call", {"name": self.tool.name, "arguments": arguments})
        spec.check_result(result, spec.STATELESS, "tools/call")
        if (schema := self.tool.output_schema) and not result.get("isError"):
            jsonschema_rs.validate(schema, result["structuredContent"], validate_formats=True)
        return result

    def text(self, /, **arguments):
        result = self.call(**arguments)
        assert not result.get("isError"), result
        [block] = result["content"]
        return block["text"]

    def value(self, /, **arguments):
        return self.client.call_tool(self.tool.name, arguments)

    def error(self, /, **arguments):
        result = self.call(**arguments)
        assert result.get("isError") and "structuredContent" not in result, result
        [block] = result["content"]
        return block["text"]


@pytest.fixture
def serve():
    return Served


@pytest.fixture
def taking():
    """A tool whose one parameter `x` has the given type. It keeps each value in `received`."""

    def make(kind, *default, **settings):
        def fn(x):
            served.received.append(x)

        fn.__annotations__, fn.__defaults__ = {"x": kind}, default
        served = Served(fn, settings)
        served.received = []
        return served

    return make


@pytest.fixture
def giving():
    """A tool that is declared to return the given type, and returns the given value."""

    def make(kind, value, **settings):
        def fn():
            return value

        fn.__annotations__ = {"return": kind}
        return Served(fn, settings)

    return make
