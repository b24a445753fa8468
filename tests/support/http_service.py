"""A loopback HTTP service that records what it is sent, and small descriptions of it."""

import contextlib
import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STRING = {"type": "string"}
INTEGER = {"type": "integer"}
# For tests that only load a description.
UNUSED_URL = "http://127.0.0.1"


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(Received(self.command, self.path, self.headers, body))
        with contextlib.suppress(ConnectionError):
            self.server.routes.get(self.path.partition("?")[0], reply({"ok": True}))(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = answer
    do_QUERY = do_PURGE = answer

    def log_message(self, *args):
        pass


def reply(body=b"", status=200, content_type=None, **headers):
    if not isinstance(body, bytes):
        body, content_type = json.dumps(body).encode(), content_type or "application/json"
    headers |= {"Content-Type": content_type} if content_type else {}

    def send(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(body)

    return send


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {}
        self.received = []
        self.ending = threading.Event()

    @property
    def last(self):
        return self.received[-1]


@contextlib.contextmanager
def running_service():
    with Service() as service:
        threading.Thread(target=service.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield service
        finally:
            service.ending.set()
            service.shutdown()


def describe(paths, version="3.0.3", **schemas):
    return {
        "openapi": version,
        "info": {"title": "Pet Store", "version": "1.2"},
        "paths": paths,
        "components": {"schemas": schemas},
    }


def one(method="get", path="/things", *parameters, version="3.0.3", schemas=None, **operation):
    """A description whose only operation is called `op`."""
    operation = {"operationId": "op", "parameters": list(parameters), **operation}
    return describe({path: {method: operation}}, version, **schemas or {})


def parameter(name, location="query", schema=STRING, **more):
    return {"name": name, "in": location, "schema": schema, **more}


def body(schema, media_type="application/json", required=True, **more):
    return {"required": required, "content": {media_type: {"schema": schema, **more}}}


def record(*required, **properties):
    schema = {"type": "object", "properties": properties}
    return schema | ({"required": list(required)} if required else {})


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}
