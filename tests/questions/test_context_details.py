"""Parts of `Context` that code written for other frameworks expects."""

from support.spec import each_era

from mcptoolforge import Context, MCPServer
from mcptoolforge.testing import MCPTestClient


@each_era
def test_a_log_message_takes_extra_data_and_the_requests_meta_can_be_read(revision):
    server = MCPServer()

    @server.tool
    def note(ctx: Context) -> None:
        ctx.info("Seen", extra={"trace": ctx.request_context.meta["trace"]})

    client = MCPTestClient(server, revision=revision)
    client.request("tools/call", {"name": "note", "_meta": {"trace": 7}})
    assert client.logs == [{"level": "info", "data": {"msg": "Seen", "extra": {"trace": 7}}}]
