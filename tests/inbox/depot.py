"""The server that the browser tests look at. Tokens are `agent-NAME` and `inbox-NAME-SCOPE`."""

import os
import time
from pathlib import Path

from mcptoolforge import MCPServer, NotDoneError, OutcomeUnknownError, Preview, Principal, ToolError
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval, Grant, Once

DIFF = "--- a/prices\n+++ b/prices\n@@ -1,2 +1,2 @@\n tea 3\n-jam 4\n+jam 5\n"
LEDGER = Path("ledger")


def agent(token):
    kind, _, name = token.partition("-")
    return Principal(name, "agents") if kind == "agent" else None


def person(token):
    kind, *rest = token.split("-")
    return Principal(rest[0], "people", rest[1:]) if kind == "inbox" else None


def identify(principal):
    return None if principal.subject == "stranger" else principal.subject


def record(line):
    with LEDGER.open("a", encoding="utf-8") as ledger:
        ledger.write(f"{line}\n")
    return f"Did {line}"


def prices(item):
    rows = [{"item": item, "old": 4, "new": 5}, {"item": "long " * 40, "old": 10, "new": 12}]
    return Preview(f"Reprice {item}?", table=rows, diff=DIFF)


def rate_question(item):
    return f"Convert {item} at {Path('rate').read_text()}?"


def payroll(item):
    rows = [
        {"name": f"Person|{n}", "account": f"DE8937040044053201{n:04}", "team": "Logistics"}
        | {"amount": f"{n}\u202f250,00\xa0€"}
        for n in range(1, 41)
    ]
    return Preview(f"Pay <b>{item}?", table=rows, diff=DIFF + " more\n" * 40 + "+the last line")


def is_allowed(item):
    if Path(f"{item}.closed").exists():
        raise ValueError("The order is closed.")


def attempt_question(item):
    if Path(f"{item}.outage").exists():
        raise ConnectionError("The database is down.")
    return f"Try {item}?"


def end_as_named(item):
    """The item's first word says how the write ends. It runs for as long as its file exists."""
    while Path(f"{item}.busy").exists():
        time.sleep(0.02)
    errors = {"failed": ToolError, "undone": NotDoneError, "unknown": OutcomeUnknownError}
    if error := errors.get(item.partition("-")[0]):
        raise error("The bank hung up.")
    return record(f"attempt {item}")


options = {}
if os.environ.get("HAS_INBOX"):
    inbox = Inbox(auth=person, settle="ops", identify=identify)
    options = {"auth": agent, "inbox": inbox}
server = MCPServer("depot", **options)


@server.write(confirm="Ship {item}?", rules=[Grant(calls=5, within="1h")])
def ship(item: str) -> str:
    return record(f"ship {item}")


@server.write(outbound=True)
def tell(item: str) -> str:
    return record("tell")


@server.write(confirm=prices)
def reprice(item: str) -> str:
    return record(f"reprice {item}")


@server.write(confirm=rate_question)
def convert(item: str) -> str:
    return record(f"convert {item}")


@server.write(confirm=False)
def wire(item: str) -> str:
    raise OutcomeUnknownError("The bank hung up.")


@server.write(confirm=attempt_question, validate=is_allowed)
def attempt(item: str) -> str:
    return end_as_named(item)


@server.write(confirm=payroll, rules=[Once(within="1h")])
def pay(item: str) -> str:
    return end_as_named(item)


if options:

    @server.write(confirm=attempt_question, validate=is_allowed, rules=[Approval(by="finance")])
    def attempt_together(item: str) -> str:
        return end_as_named(item)

    @server.write(confirm="{item} ships to {city}?", rules=[Approval(by="finance", within="1h")])
    def hurry(item: str, city: str = "Oslo") -> str:
        return record(f"hurry {item}")

    @server.write(confirm="Refund {item}?", rules=[Approval(by="finance")])
    def refund(item: str, reason: str = "") -> str:
        return record(f"refund {item}")

    @server.write(
        confirm="Lend {item}?", rules=[Approval(by=lambda owner: owner, escalate_to="ops")]
    )
    def lend(item: str, owner: str) -> str:
        return record(f"lend {item}")

    @server.write(confirm=prices, rules=[Approval(by="finance", count=2)])
    def reprice_all(item: str) -> str:
        return record(f"reprice_all {item}")


if __name__ == "__main__":
    server.run()
