"""python approving.py PORT. A write that needs approval. Its starts go to BENCH_STARTS."""

import os
import sys
import time

from mcptoolforge import MCPServer
from mcptoolforge.approvals import Inbox
from mcptoolforge.auth import BearerTokens
from mcptoolforge.rules import Approval

inbox = Inbox(
    auth=BearerTokens({os.environ["BENCH_APPROVER"]: ["finance"]}),
    identify=lambda principal: principal.subject,
    max_waiting=10**6,
)
server = MCPServer("bench", auth=BearerTokens({os.environ["BENCH_CALLER"]: []}), inbox=inbox)


@server.write(confirm="Pay order {order}?", rules=[Approval(by="finance")])
def pay(order: int) -> None:
    with open(os.environ["BENCH_STARTS"], "a") as starts:
        starts.write(f"{time.time()}\n")


server.run("http", port=int(sys.argv[1]))
