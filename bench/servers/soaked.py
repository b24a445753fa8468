"""python soaked.py [TRANSPORT PORT]. It has a tool for each way that a call can end."""

import asyncio
import logging
import sys

import workload

from mcptoolforge import Context, MCPServer

logging.basicConfig(handlers=[logging.NullHandler()])
server = MCPServer("soak", session_timeout=5)
server.add_tool(workload.add)
server.add_tool(workload.add_sync)
server.add_write(workload.add, "pay")


@server.tool
def fail() -> None:
    raise KeyError("on purpose")


@server.tool
async def hang(ctx: Context) -> None:
    ctx.report_progress(0)
    await asyncio.Event().wait()


if sys.argv[1:]:
    server.run(sys.argv[1], port=int(sys.argv[2]))
else:
    server.run()
