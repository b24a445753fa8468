"""The scripted upstream in a folder of its own, and gateways in front of it."""

import json
import sys
from pathlib import Path

from support.stdio import StdioServer

ERAS = ["stateless", "handshake"]
REVISIONS = ["2026-07-28", "2025-11-25"]
CAN_ASK = {"elicitation": {}}


class Upstream:
    def __init__(self, folder, era="handshake", *quirks):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        script = str(Path(__file__).with_name("upstream.py"))
        self.command = [sys.executable, script, era, str(folder), *quirks]
        self.entry = {"command": self.command[0], "args": self.command[1:]}
        self.flags = ["--mcp", " ".join(f'"{word}"' for word in self.command)]

    def got(self, method):
        file = self.folder / "got.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [each for each in map(json.loads, lines) if each.get("method") == method]

    @property
    def calls(self):
        return [each["params"] for each in self.got("tools/call")]

    @property
    def pids(self):
        return [int(pid) for pid in (self.folder / "pids").read_text().split()]

    def offer(self, *tools):
        (self.folder / "tools.new").write_text(json.dumps(tools))
        (self.folder / "tools.new").replace(self.folder / "tools.json")

    def gateway(self, *flags, **options):
        return StdioServer("-m", "mcptoolforge", "run", *self.flags, *flags, **options)


def tool(name, description="As ever.", read=True, **properties):
    schema = {"type": "object"} | ({"properties": properties} if properties else {})
    hints = {"readOnlyHint": read}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


def text_of(result):
    content = result["content"] if isinstance(result, dict) else result.content
    return content[0]["text"]


def call_with_roots(gateway, uri, name, **arguments):
    """Call a tool as a host of any revision whose one root is `uri`."""
    listed = {"roots": [{"uri": uri}]}
    params = {"name": name, "arguments": arguments}
    sent = gateway.send("tools/call", params)
    while True:
        message = gateway.receive(
            lambda each, sent=sent: each.get("method") == "roots/list" or each.get("id") == sent
        )
        if "method" in message:
            gateway.answer(message, listed)
            continue
        asked = message["result"].get("inputRequests", {})
        if [each["method"] for each in asked.values()] != ["roots/list"]:
            return message["result"]
        sent = gateway.send("tools/call", params | {"inputResponses": dict.fromkeys(asked, listed)})


def named(name):
    return {"action": "accept", "content": {"name": name}}
