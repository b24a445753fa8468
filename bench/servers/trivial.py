"""An upstream that costs next to nothing: one read, after a handshake.

With the argument `files`, it has the name and the tools for which the profile `filesystem` is made.
"""

import json
import sys

ECHO = {"name": "echo", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
HELLO = {"capabilities": {"tools": {}}, "serverInfo": {"name": "trivial", "version": "1"}}
TEXT, TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
EDITS = {"type": "array", "items": {"properties": {"oldText": TEXT, "newText": TEXT}}}
OF_ONE_PATH = """read_file read_text_file read_media_file list_directory list_directory_with_sizes
    directory_tree get_file_info create_directory"""
FILE_TOOLS = {
    **{name: {"path": TEXT} for name in OF_ONE_PATH.split()},
    "read_multiple_files": {"paths": TEXTS},
    "search_files": {"path": TEXT, "pattern": TEXT},
    "list_allowed_directories": {},
    "write_file": {"path": TEXT, "content": TEXT},
    "edit_file": {"path": TEXT, "edits": EDITS, "dryRun": {"type": "boolean"}},
    "move_file": {"source": TEXT, "destination": TEXT},
}

tools = [ECHO]
if sys.argv[1:] == ["files"]:
    HELLO["serverInfo"]["name"] = "secure-filesystem-server"
    tools = [
        {"name": name, "inputSchema": {"type": "object", "properties": properties}}
        for name, properties in FILE_TOOLS.items()
    ]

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
        reply = {"result": {"tools": tools}}
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}) + "\n")
    sys.stdout.flush()
