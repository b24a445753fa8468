"""An SMTP server and an HTTP server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest
from aiosmtpd.controller import Controller
from support.stdio import wait_until


def eventually(condition, seconds=60):
    return wait_until(condition, seconds)


class Mailbox(Controller):
    def __init__(self):
        self.messages = []
        self._socket = socket.create_server(("127.0.0.1", 0))
        port = self._socket.getsockname()[1]
        super().__init__(self, "127.0.0.1", port, ready_timeout=60, server_hostname="localhost")
        self.url = f"mailto://127.0.0.1:{port}?from=server@example.com&to=finance@example.com"

    def _create_server(self):
        return self.loop.create_server(self._factory_invoker, sock=self._socket)

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.SMTP))
        return "250 OK"


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def json(self):
        return json.loads(self.body)


class Endpoint(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.posts = []
        self.status_for = lambda path, body: 200
        # A post to /hang gets no answer until this is set.
        self.released = threading.Event()

    def accepted(self, path):
        return [post for post in self.posts if post.path == path and post.status == 200]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.status_for(self.path, body)
        self.server.posts.append(Post(self.path, dict(self.headers), body, status))
        if self.path == "/hang":
            self.server.released.wait()
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mailbox():
    mailbox = Mailbox()
    mailbox.start()
    yield mailbox
    mailbox.stop()


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=[0.02], daemon=True).start()
        yield endpoint
        endpoint.released.set()
        endpoint.shutdown()
