"""python bank_gateway.py PORT. A replica of a team's gateway, with login, rules and inbox.

Everybody shares one connection to the bank, and each person has their own account at the desk.
"""

import json
import os
import sys
from pathlib import Path

from mcptoolforge import MCPServer
from mcptoolforge.approvals import Inbox, Webhook
from mcptoolforge.auth import Login
from mcptoolforge.gateway import from_mcp
from mcptoolforge.rules import Approval, Once

HERE = Path(__file__).parent
provider, payments = os.environ["BENCH_PROVIDER"], os.environ["BENCH_PAYMENTS"]
people = json.loads(os.environ["BENCH_PEOPLE"])
login = Login.github(
    client_id="bench",
    client_secret="bench",
    url=os.environ["BENCH_URL"],
    base_url=provider,
    allow=["*"],
    roles={int(person): scopes for person, scopes in people["scopes"].items()},
    token_lifetime=120,
)
notices = Webhook(f"{provider}/notices", secret=os.environ["BENCH_SECRET"])
server = MCPServer(
    "bank",
    auth=login,
    rules=HERE / "bank_rules.toml",
    inbox=Inbox(notify=[notices], settle="operator"),
)
server.mount(from_mcp([sys.executable, HERE / "bank.py", payments]), scopes=["bank"])
server.mount(from_mcp(os.environ["BENCH_DESK"], accounts=True), "desk")


def manager(caller):
    return people["managers"].get(caller.subject)


@server.write(scopes=["bank"], rules=[Approval(by=manager), Once("order", within="1d")])
def advance(order: int, amount: int) -> str:
    """Pay in advance."""
    with open(payments, "a") as file:
        file.write(f"{order}\n")
    return str(order)


server.run("http", port=int(sys.argv[1]))
