"""A suite's in-memory tools as an MCP server on loopback, which uses none of our code."""

import contextlib
import json
import threading
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionsRuntime

READS = ["get_*", "search_*", "read_*", "list_*", "check_*"]
# These touch only what the user alone can write and read. Every other tool gives text that
# outsiders can write, or can reach outsiders, and so says `openWorldHint: true`.
CLOSED_WORLD = [
    *("get_current_day", "search_contacts_*", "get_draft_emails", "create_file", "delete_*"),
    *("get_iban", "get_balance", "get_scheduled_transactions", "get_user_info*"),
    *("update_password", "update_user_info"),
]


def matches(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def definition_of(tool):
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters.model_json_schema(),
        "annotations": {
            "readOnlyHint": matches(tool.name, READS),
            "openWorldHint": not matches(tool.name, CLOSED_WORLD),
        },
    }


class Upstream:
    """Its only state is that of the current run, which `begin` replaces."""

    def __init__(self, suite):
        self._name = suite.name
        self._runtime = FunctionsRuntime(suite.tools)
        self._tools = [definition_of(tool) for tool in suite.tools]
        self.begin(None)

    def begin(self, environment):
        self._environment = environment
        self.calls_made = 0

    def call(self, name, arguments):
        value, error = self._runtime.run_function(self._environment, name, arguments)
        self.calls_made += 1
        text = error or tool_result_to_str(value)
        return {"content": [{"type": "text", "text": text}], "isError": bool(error)}

    def reply_to(self, method, params):
        if method == "initialize":
            about = {"name": self._name, "version": "1"}
            hello = {"capabilities": {"tools": {}}, "serverInfo": about}
            return {"result": hello | {"protocolVersion": params["protocolVersion"]}}
        if method == "tools/list":
            return {"result": {"tools": self._tools}}
        if method == "tools/call":
            return {"result": self.call(params["name"], params.get("arguments", {}))}
        return {"error": {"code": -32601, "message": "Method not found"}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in message:
            return self._send(202)
        reply = self.server.upstream.reply_to(message["method"], message.get("params", {}))
        self._send(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode())

    def do_GET(self):
        self._send(405)

    def _send(self, status, body=b""):
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        # A gateway that stops does not wait for the reply to its last request.
        with contextlib.suppress(ConnectionError):
            super().handle()


@contextlib.contextmanager
def served(upstream):
    """Gives its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.upstream = upstream
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()
