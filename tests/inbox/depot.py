"""The server that the browser tests look at. Tokens are `agent-NAME` and `inbox-NAME-SCOPE`."""

import os
from pathlib import Path

from mcptoolforge import MCPServer, OutcomeUnknownError, Preview, Principal
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval, Grant

DIFF = "--- a/prices\n+++ b/prices\n@@ -1,2 +1,2 @@\n tea 3\n-jam 4\n+jam 5\n"
LEDGER = Path("ledger")


def agent(token):
    kind, _, name = token.partition("-")
    return Principal(name, "agents") if kind == "agent" else None


def person(token):
    kind, *rest = token.split("-")
    return Principal(rest[0], "people", rest[1:]) if kind == "inbox" else None


def record(line):
    with LEDGER.open("a", encoding="utf-8") as ledger:
        ledger.write(f"{line}\n")
    return f"Did {line}"


def prices(item):
    rows = [{"item": item, "old": 4, "new": 5}, {"item": "long " * 40, "old": 10, "new": 12}]
    return Preview(f"Reprice {item}?", table=rows, diff=DIFF)


def rate_question(item):
    return f"Convert {item} at {Path('rate').read_text()}?"


options = {}
if os.environ.get("HAS_INBOX"):
    inbox = Inbox(auth=person, settle="ops", identify=lambda principal: principal.subject)
    options = {"auth": agent, "inbox": inbox}
server = MCPServer("depot", **options)


@server.write(confirm="Ship {item}?", rules=[Grant(calls=5, within="1h")])
def ship(item: str) -> str:
    return record(f"ship {item}")


@server.write(confirm=prices)
def reprice(item: str) -> str:
    return record(f"reprice {item}")


@server.write(confirm=rate_question)
def convert(item: str) -> str:
    return record(f"convert {item}")


@server.write(confirm=False)
def wire(item: str) -> str:
    raise OutcomeUnknownError("The bank hung up.")


if options:

    @server.write(confirm="Refund {item}?", rules=[Approval(by="finance")])
    def refund(item: str, reason: str = "") -> str:
        return record(f"refund {item}")

    @server.write(confirm=prices, rules=[Approval(by="finance", count=2)])
    def reprice_all(item: str) -> str:
        return record(f"reprice_all {item}")


if __name__ == "__main__":
    server.run()
