"""A server with an inbox, as a process. Tokens are `agent-NAME` and `inbox-NAME-SCOPE`."""

import os
from decimal import Decimal

from mcptoolforge import Context, MCPServer, OutcomeUnknownError, Principal
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval, Grant


def agent(token):
    if token == "both-eve-finance":
        return Principal("eve", "agents")
    kind, _, name = token.partition("-")
    return Principal(name, "agents") if kind == "agent" else None


def person(token):
    kind, *rest = token.split("-")
    if kind == "down":
        raise ConnectionError("the provider is down")
    return Principal(rest[0], "people", rest[1:]) if kind in ("inbox", "both") else None


inbox = Inbox(auth=person, settle="ops", identify=lambda principal: principal.subject)
server = MCPServer("branch", auth=agent, inbox=inbox)


def record(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{line}\n")


@server.write(
    rules=[Approval(by="finance", when=lambda amount: amount > 500), Grant(5, "1h")],
    confirm="Refund {amount} on order {order_id}?",
)
def refund(ctx: Context, order_id: int, amount: Decimal) -> str:
    record(f"{ctx.principal.subject if ctx.principal else 'local'} {order_id} {amount}")
    return f"Refunded {amount}"


@server.write(confirm=False)
def wire() -> str:
    raise OutcomeUnknownError("The bank hung up.")


if __name__ == "__main__":
    server.run()
