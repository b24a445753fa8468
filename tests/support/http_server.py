"""A real server process on a free loopback port, and a raw client for it in any revision.

    with HttpServer.run("--file", path) as server:
        client = server.client("2025-11-25")
        assert client.call("add", a=1, b=2)["content"][0]["text"] == "3"

Each message that a `Client` reads is checked against the official schemas.
"""

import contextlib
import functools
import http.client
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from typing import NamedTuple
from urllib.parse import urlsplit

from support import spec
from support.stdio import DEADLINE, wait_until

BOTH_FORMS = "application/json, text/event-stream"
_META = "io.modelcontextprotocol/"
_CLIENT = {"name": "raw", "version": "1"}
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAMED_BY |= dict.fromkeys(["tasks/get", "tasks/update", "tasks/cancel"], "taskId")


class HttpServer:
    """Runs `python ARGS`, which must log " on URL" once it listens. `env` adds to its own."""

    def __init__(self, *args, env=None, cwd=None):
        self._log = tempfile.NamedTemporaryFile(suffix=".log", delete=False)  # noqa: SIM115
        with self._log:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, args)],
                stdin=subprocess.DEVNULL,
                stderr=self._log,
                env=os.environ | {name: str(value) for name, value in (env or {}).items()},
                cwd=cwd,
            )
        try:
            self.url = wait_until(self._announced, DEADLINE)
        except BaseException:
            self.__exit__()
            raise
        self.port = urlsplit(self.url).port
        self.root = f"http://127.0.0.1:{self.port}"

    @classmethod
    def run(cls, *flags, transport="http", port=0, **more):
        """`mcptoolforge run FLAGS`."""
        serving = "--transport", transport, "--port", port
        return cls("-m", "mcptoolforge", "run", *serving, *flags, **more)

    def _announced(self):
        has_ended = self.process.poll() is not None
        found = re.search(r" on (http://[^\s\"]+)[\s\"]", self.stderr)
        assert found or not has_ended, f"The server did not start.\n{self.stderr}"
        return found and found[1]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.terminate()  # Not a kill, so that workers end too.
        try:
            self.process.wait(DEADLINE)
        finally:
            self.process.kill()
            with contextlib.suppress(PermissionError):  # On Windows, a worker may still hold it.
                os.unlink(self._log.name)

    @property
    def stderr(self):
        with open(self._log.name, encoding="utf-8", errors="replace") as log:
            return log.read()

    def client(self, revision=spec.STATELESS, **options):
        return Client(self.url, revision, **options)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), DEADLINE)


class Event(NamedTuple):
    id: str | None
    kind: str | None
    data: str


class Response:
    """One request, on a connection of its own. Nothing is read before it is asked for."""

    def __init__(self, method, url, body=None, headers=None, check=lambda message: None):
        parts = urlsplit(url)
        self._check = check
        self.last_event_id = None
        self._connection = http.client.HTTPConnection(parts.netloc, timeout=DEADLINE)
        sent = {name: value for name, value in (headers or {}).items() if value is not None}
        body = json.dumps(body).encode() if isinstance(body, dict | list) else body
        self._connection.request(method, url.partition(parts.netloc)[2] or "/", body, sent)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.close()

    def __del__(self):
        self.close()

    def close(self):
        if "_response" in vars(self):
            self._response.close()
        self._connection.close()

    @functools.cached_property
    def _response(self):
        return self._connection.getresponse()

    @property
    def status(self):
        return self._response.status

    @property
    def headers(self):
        return self._response.headers

    @property
    def is_stream(self):
        return self.headers["content-type"] == "text/event-stream"

    @functools.cached_property
    def text(self):
        return self._response.read().decode()

    def json(self):
        return json.loads(self.text)

    def event(self):
        """The next event, or None at the end. A keep-alive is one with nothing in it."""
        fields = {}
        while line := self._response.readline():
            if line == b"\n":
                self.last_event_id = fields.get("id", self.last_event_id)
                return Event(fields.get("id"), fields.get("event"), fields.get("data", ""))
            name, _, value = line.decode().removesuffix("\n").partition(":")
            fields[name] = value.removeprefix(" ")
        return None

    def message(self):
        """The stream's next message, or None at its end."""
        for event in iter(self.event, None):
            if event.data:
                self._check(message := json.loads(event.data))
                return message
        return None

    @functools.cached_property
    def messages(self):
        """All that is left, in either form."""
        if self.is_stream:
            return list(iter(self.message, None))
        assert self.text, f"{self.status} with no body"
        if "id" in self.json():
            self._check(self.json())
        return [self.json()]

    @property
    def result(self):
        assert "result" in self.messages[-1], self.messages
        return self.messages[-1]["result"]

    @property
    def error(self):
        assert "error" in self.messages[-1], self.messages
        return self.messages[-1]["error"]


class Client:
    """A header whose value is None is left out. Set `url` to go on with another server."""

    def __init__(
        self, url, revision=spec.STATELESS, *, capabilities=None, token=None, headers=None
    ):
        self.url = url
        self.revision = revision
        self.capabilities = capabilities or {}
        self.headers = {
            "Accept": BOTH_FORMS,
            "Content-Type": "application/json",
            "Authorization": token and f"Bearer {token}",
            **(headers or {}),
        }
        self._ids = itertools.count(1)
        self._methods = {}
        if revision == spec.STATELESS:
            self.headers["MCP-Protocol-Version"] = revision
        else:
            self.initialize()

    def initialize(self):
        hello = {"protocolVersion": self.revision, "capabilities": self.capabilities}
        response = self.request("initialize", hello | {"clientInfo": _CLIENT})
        self.initialized = response.result
        self.headers["Mcp-Session-Id"] = response.headers["mcp-session-id"]
        self.headers["MCP-Protocol-Version"] = self.revision
        assert self.notify("notifications/initialized").status == 202

    def message(self, method, params=None, id=None):
        """A request as this revision spells it, not yet sent."""
        id = next(self._ids) if id is None else id
        self._methods[id] = method
        params = dict(params or {})
        if self.revision == spec.STATELESS:
            params["_meta"] = {
                _META + "protocolVersion": self.revision,
                _META + "clientCapabilities": self.capabilities,
                _META + "clientInfo": _CLIENT,
                **params.get("_meta", {}),
            }
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def send(self, verb, body=None, headers=None):
        return Response(verb, self.url, body, self.headers | (headers or {}), self._check)

    def request(self, method, params=None, headers=None, id=None):
        """Send a request, with the headers that mirror it, and do not wait."""
        mirrors = {"Mcp-Method": method, "Mcp-Name": (params or {}).get(_NAMED_BY.get(method))}
        mirrors = mirrors if self.revision == spec.STATELESS else {}
        return self.send("POST", self.message(method, params, id), mirrors | (headers or {}))

    def result(self, method, params=None):
        return self.request(method, params).result

    def start_call(self, name, /, **arguments):
        """It asks for progress."""
        params = {"name": name, "arguments": arguments, "_meta": {"progressToken": name}}
        return self.request("tools/call", params)

    def call(self, name, /, **arguments):
        return self.start_call(name, **arguments).result

    def notify(self, method, params=None):
        return self.send("POST", {"jsonrpc": "2.0", "method": method, "params": params or {}})

    def answer(self, request, result):
        return self.send("POST", {"jsonrpc": "2.0", "id": request["id"], "result": result})

    def listen(self, last_event_id=None):
        """A session's GET stream."""
        return self.send("GET", headers={"Last-Event-ID": last_event_id})

    def _check(self, message):
        for each in message if type(message) is list else [message]:
            spec.check_message(each, self.revision, self._methods.get(each.get("id")))
