"""A server that is careless with every secret that it gets, in front of an upstream that is too."""

import json
import os
import sys
from pathlib import Path

from pydantic import SecretStr

from mcptoolforge import Context, MCPServer, Principal, ToolError, logging_middleware
from mcptoolforge.approvals import Inbox, Webhook
from mcptoolforge.gateway import from_mcp
from mcptoolforge.rules import Approval, Deny

# It is read from a file that is not searched, so that only the chosen ways carry each secret.
PLANTED = json.loads(Path(os.environ["PLANTED"]).read_text())


def agent(token):
    return Principal("ann", "agents") if token == PLANTED["bearer"] else None


def person(token):
    return Principal("bob", "people", ["finance"]) if token == "bob" else None


notify = [Webhook(os.environ["WEBHOOK"], secret="A" * 44)]
inbox = Inbox(auth=person, notify=notify, identify=lambda principal: principal.subject)
server = MCPServer("vault", auth=agent, inbox=inbox, metrics=True, rules=os.environ["RULES"])
server.add_middleware(logging_middleware)
server.on_event(lambda event: print(event, file=sys.stderr), payloads=True)

script = str(Path(__file__).with_name("careless_upstream.py"))
entry = {
    "command": sys.executable,
    "args": [script, "--token", PLANTED["command line"]],
    "env": {"SERVICE_API_KEY": PLANTED["upstream's environment"], "PLANTED": os.environ["PLANTED"]},
}
server.mount(from_mcp({"mcpServers": {"up": entry}}))


def everything(word, ctx):
    headers = ctx.headers
    known = headers.get("authorization"), headers.get("x-api-key"), os.environ["DB_PASSWORD"]
    return " ".join([word.get_secret_value(), *(each.split()[-1] for each in known if each)])


@server.read(audit=True)
def look_up(word: SecretStr, ctx: Context) -> str:
    return everything(word, ctx)


@server.write(rules=[Deny("No.", when=lambda note: note == "deny")])
def save(word: SecretStr, ctx: Context, note: str = "") -> str:
    if note == "crash":
        raise RuntimeError(f"duplicate key ({everything(word, ctx)}) {PLANTED['error']}")
    if note == "refuse":
        raise ToolError(f"No {everything(word, ctx)}")
    return everything(word, ctx)


@server.write(task=True)
def save_slowly(word: SecretStr, ctx: Context) -> str:
    return everything(word, ctx)


@server.write(rules=[Approval(by="finance")], reconcile=lambda word: None)
def charge(word: SecretStr, card: str, ctx: Context) -> str:
    raise ToolError(f"{card} was refused: {everything(word, ctx)}")


if __name__ == "__main__":
    server.run()
