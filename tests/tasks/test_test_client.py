import gc

from support.stdio import wait_until

from mcptoolforge import MCPServer
from mcptoolforge._tasks import engine
from mcptoolforge.testing import MCPTestClient


def test_the_engine_ends_when_a_bare_client_is_collected():
    def has_ended():
        gc.collect()
        return engine._engine is None

    server = MCPServer()
    server.add_read(lambda: "done", "work", task="required")
    client = MCPTestClient(server)
    assert client.call_tool("work") == "done"
    assert not has_ended()
    del client
    wait_until(has_ended)
