"""A server with a write that two people must approve. A token is "DOOR:NAME:SCOPE"."""

import os
import time
from pathlib import Path

from mcptoolforge import MCPServer, Principal
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval


def verifier_for(door):
    async def verify(token):
        named_door, name, scope = token.split(":")
        return Principal(name, scopes=[scope]) if named_door == door else None

    return verify


inbox = Inbox(
    auth=verifier_for("inbox"),
    identify=lambda principal: principal.subject,
    settle="finance",
    url="http://127.0.0.1",
    max_waiting=1000,
)
server = MCPServer("treasury", auth=verifier_for("mcp"), inbox=inbox, shutdown_timeout=1)


@server.write(confirm="Transfer {order}?", rules=[Approval(by="finance", count=2)])
def transfer(order: int) -> int:
    # Slow, so that most faults catch one in its body.
    time.sleep(0.1)
    with Path(os.environ["WORKSHOP"], "transfers").open("a") as transfers:
        transfers.write(f"{order}\n")
    time.sleep(0.1)
    return order
