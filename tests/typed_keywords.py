"""`make lint` gives this to mypy, which fails if one of these mistakes is no longer seen."""

from mcptoolforge import MCPServer

server = MCPServer("s", page_size=5, tags={"a"}, timeout=None)
MCPServer("s", page_size="5")  # type: ignore[arg-type]
server.run(without_elicitation="ask")  # type: ignore[arg-type]
server.http_app(pagesize=5)  # type: ignore[call-arg]
