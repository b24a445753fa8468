"""An upstream that costs next to nothing: one read, after a handshake."""

import json
import sys

ECHO = {"name": "echo", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
HELLO = {"capabilities": {"tools": {}}, "serverInfo": {"name": "trivial", "version": "1"}}

for line in sys.stdin.buffer:
    message = json.loads(line)
    if "id" not in message:
        continue
    method, params = message["method"], message.get("params", {})
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if method == "tools/call":
        reply = {"result": {"content": [{"type": "text", "text": params["arguments"]["text"]}]}}
    elif method == "initialize":
        reply = {"result": HELLO | {"protocolVersion": params["protocolVersion"]}}
    elif method == "tools/list":
        reply = {"result": {"tools": [ECHO]}}
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}) + "\n")
    sys.stdout.flush()
