"""An OpenAI-shaped chat endpoint on loopback, which gives the replies that a test has queued."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SILENCE = object()


def text(content, finish_reason="stop"):
    content = content if isinstance(content, str) else json.dumps(content)
    return _completion({"content": content}, finish_reason)


def tool_call(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": "call-1", "type": "function", "function": function}]
    return _completion({"content": None, "tool_calls": calls}, "tool_calls")


def failure(status, message="no", code=None, **headers):
    return status, headers, {"error": {"message": message, "type": "error", "code": code}}


def _completion(message, finish_reason):
    choice = {"index": 0, "message": {"role": "assistant", **message}}
    body = {
        "id": "chat-1",
        "object": "chat.completion",
        "created": 1,
        "model": "served-model",
        "choices": [choice | {"finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
    }
    return 200, {}, body


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request)
        server.last_headers = self.headers
        server.keys.append(self.headers["Authorization"])
        # The last reply is given for ever.
        reply = server.replies.pop(0) if server.replies[1:] else server.replies[0]
        if reply is SILENCE:
            server.closing.wait()
            return
        status, headers, body = reply(request) if callable(reply) else reply
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving_model(*replies):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.replies, server.requests, server.keys = list(replies), [], []
        server.closing = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
