"""python bank.py FILE. An upstream with one read, and one write that adds its order to FILE."""

import json
import sys

_NUMBER = {"type": "integer"}
_PAYMENT = {"type": "object", "properties": {"order": _NUMBER, "amount": _NUMBER}}
TOOLS = [
    {"name": "look_up", "inputSchema": _PAYMENT, "annotations": {"readOnlyHint": True}},
    {"name": "pay", "inputSchema": _PAYMENT},
]
HELLO = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bank", "version": "1"}}


def call(name, order):
    if name == "pay":
        with open(sys.argv[1], "a") as payments:
            payments.write(f"{order}\n")
    return {"content": [{"type": "text", "text": str(order)}]}


for line in sys.stdin.buffer:
    message = json.loads(line)
    if "id" not in message:
        continue
    method, params = message["method"], message.get("params", {})
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if method == "tools/call":
        reply = {"result": call(params["name"], params["arguments"]["order"])}
    elif method == "initialize":
        reply = {"result": HELLO | {"protocolVersion": params["protocolVersion"]}}
    elif method == "tools/list":
        reply = {"result": {"tools": TOOLS}}
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}) + "\n")
    sys.stdout.flush()
