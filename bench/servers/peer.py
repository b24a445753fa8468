"""python peer.py sdk|fastmcp [PORT], on the fastest settings that each has."""

import sys

import workload

is_sdk, port = sys.argv[1] == "sdk", sys.argv[2:]
if is_sdk:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bench", log_level="ERROR")
else:
    from fastmcp import FastMCP

    server = FastMCP("bench")
for tool in workload.tools():
    server.add_tool(tool)

if port:
    import uvicorn

    make_app = server.streamable_http_app if is_sdk else server.http_app
    app = make_app(json_response=True, stateless_http=True)
    quick = {"loop": "uvloop", "http": "httptools", "access_log": False, "log_level": "error"}
    uvicorn.run(app, port=int(port[0]), **quick)
elif is_sdk:
    server.run()
else:
    server.run(show_banner=False, log_level="ERROR")
