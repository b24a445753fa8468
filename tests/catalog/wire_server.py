"""One of each feature, for the tests that use a real process."""

import sys
from typing import Literal

from mcptoolforge import Context, EmbeddedResource, Image, MCPServer, Message, logging_middleware

server = MCPServer("shop")
server.add_middleware(logging_middleware)
server.on_startup(lambda: print("started", file=sys.stderr))
server.on_shutdown(lambda: print("stopped", file=sys.stderr))
server.add_resource("shop://logo", lambda: b"\xff", title="Logo", annotations={"priority": 1})


@server.resource("shop://orders/{id}", tags=["orders"])
def order(id: int) -> dict | None:
    return {1: {"id": 1}}.get(id)


@server.resource("shop://broken")
@server.prompt
def broken():
    raise OSError("private detail")


@server.prompt(title="Review", meta={"team": "sales"})
def review(tone: Literal["kind", "blunt"]):
    return [tone, Message(Image(b"\xff")), Message(EmbeddedResource("shop://a", "a"), "assistant")]


@server.tool
def work(ctx: Context):
    ctx.report_progress(1, 2)
    ctx.debug("detail")
    ctx.warning("trouble")


@server.tool
def touch(uris: list[str]):
    for uri in uris:
        server.notify_resource_updated(uri)


@server.tool
async def change(kind: str, name: str, add: bool):
    if not add:
        getattr(server, f"remove_{kind}")(name)
    elif kind == "resource":
        server.add_resource(name, lambda id="": id)
    else:
        getattr(server, f"add_{kind}")(lambda: "", name)


if __name__ == "__main__":
    server.run()
