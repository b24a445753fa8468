"""python bank_gateway.py PORT. A replica of a gateway to the bank, with login, rules and inbox."""

import os
import sys
from pathlib import Path

from mcptoolforge.approvals import Inbox, Webhook
from mcptoolforge.auth import Login
from mcptoolforge.gateway import from_mcp

HERE = Path(__file__).parent
provider = os.environ["BENCH_PROVIDER"]
login = Login.github(
    client_id="bench",
    client_secret="bench",
    url=os.environ["BENCH_URL"],
    base_url=provider,
    allow=["*"],
    roles={int(person): ["finance"] for person in os.environ["BENCH_APPROVERS"].split()},
    token_lifetime=120,
)
server = from_mcp(
    [sys.executable, HERE / "bank.py", os.environ["BENCH_PAYMENTS"]],
    name="bank",
    auth=login,
    rules=HERE / "bank_rules.toml",
    inbox=Inbox(notify=[Webhook(f"{provider}/notices", secret=os.environ["BENCH_SECRET"])]),
)
server.run("http", port=int(sys.argv[1]))
