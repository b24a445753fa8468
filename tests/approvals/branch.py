"""A server with an inbox, as a process. Tokens are `agent-NAME` and `inbox-NAME-SCOPE`."""

import os
from decimal import Decimal

from pydantic import SecretStr

from mcptoolforge import Context, MCPServer, OutcomeUnknownError, Principal
from mcptoolforge.approvals import Inbox, Webhook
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
    if kind == "named":
        claims = {"email": f"{rest[0]}@example.com", "preferred_username": f"{rest[0]}99"}
        return Principal(rest[0], "people", rest[1:], claims)
    return Principal(rest[0], "people", rest[1:]) if kind in ("inbox", "both") else None


notify = [Webhook(url, secret="A" * 44) for url in os.environ.get("WEBHOOK", "").split()]
inbox = Inbox(
    auth=person, notify=notify, settle="ops", identify=lambda principal: principal.subject
)
server = MCPServer("branch", auth=agent, inbox=inbox)


def record(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{line}\n")


@server.write(
    rules=[Approval(by="finance", when=lambda amount: amount > 500), Grant(5, "1h")],
    confirm="Refund {amount} on order {order_id}?",
)
def refund(ctx: Context, order_id: int, amount: Decimal) -> str:
    if order_id < 0:
        raise OutcomeUnknownError("The bank hung up.")
    record(f"{ctx.principal.subject if ctx.principal else 'local'} {order_id} {amount}")
    return f"Refunded {amount}"


@server.write(rules=[Approval(by="finance")])
def tenant(ctx: Context) -> str:
    headers = ctx.headers
    return f"{headers['x-tenant']} {ctx.meta['com.example/region']} {headers.get('authorization')}"


@server.write(rules=[Approval(by="finance")])
def charge(card: SecretStr) -> str:
    return "Charged"


@server.write(confirm=False)
def wire() -> str:
    raise OutcomeUnknownError("The bank hung up.")


if __name__ == "__main__":
    server.run()
