"""A model on loopback that makes the calls it is given, in each host's own API, and then stops."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LAST_WORD = "All done."


class Script:
    """`calls` are pairs of a tool's name on the server and its arguments."""

    def __init__(self, url):
        self.url = url
        self.calls = []
        # What the host showed the model: its tools by name, and the result of each call.
        self.tools = {}
        self.results = []

    def play(self, *calls):
        self.calls, self.tools, self.results = list(calls), {}, []

    def next_call(self, tools, results):
        """The host's name for the next tool, and its arguments. None ends the turn."""
        if not tools:
            return None  # A request on the side, such as for the conversation's title.
        self.tools, self.results = tools, results
        if len(results) >= len(self.calls):
            return None
        wanted, arguments = self.calls[len(results)]
        for name in tools:
            if name == wanted or name.endswith("_" + wanted):
                return name, arguments
        return None


def _responses(script, request):
    """OpenAI's Responses API. Codex gives each server's tools a namespace."""
    tools = {
        tool["name"]: tool | {"namespace": group["name"]}
        for group in request.get("tools", ())
        if group["type"] == "namespace"
        for tool in group["tools"]
    }
    outputs = [item for item in request["input"] if item.get("type") == "function_call_output"]
    call = script.next_call(tools, [json.dumps(item["output"]) for item in outputs])
    if call:
        name, arguments = call
        item = {
            "type": "function_call",
            "call_id": f"call_{len(outputs)}",
            "namespace": tools[name]["namespace"],
            "name": name,
            "arguments": json.dumps(arguments),
        }
    else:
        text = {"type": "output_text", "text": LAST_WORD}
        item = {"type": "message", "role": "assistant", "content": [text]}
    return [
        {"type": "response.created", "response": {"id": "response"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "response"}},
    ]


def _messages(script, request):
    """Anthropic's Messages API."""
    tools = {tool["name"]: tool for tool in request.get("tools", ())}
    results = [
        json.dumps(block["content"])
        for message in request["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
        if block["type"] == "tool_result"
    ]
    call = script.next_call(tools, results)
    if call:
        name, arguments = call
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        reason = "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": LAST_WORD}
        reason = "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": []}
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def _generate_content(script, request):
    """Google's Gemini API."""
    tools = {
        tool["name"]: tool
        for group in request.get("tools", ())
        for tool in group.get("functionDeclarations", ())
    }
    results = [
        json.dumps(part["functionResponse"]["response"])
        for content in request["contents"]
        for part in content["parts"]
        if "functionResponse" in part
    ]
    call = script.next_call(tools, results)
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": LAST_WORD}
    content = {"role": "model", "parts": [part]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


_APIS = {
    "/responses": _responses,
    "/v1/messages": _messages,
    ":streamGenerateContent": _generate_content,
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path = self.path.partition("?")[0]
        for ending, api in _APIS.items():
            if path.endswith(ending):
                self._stream(api(self.server.script, json.loads(body)))
                return
        self.send_error(404)

    def _stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            if "type" in event:
                self.wfile.write(f"event: {event['type']}\n".encode())
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


@contextlib.contextmanager
def scripted_model():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script = Script(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.script
        finally:
            server.shutdown()
