"""A raw JSON-line client for a real server process, in any revision.

    with StdioServer(path, revision="2025-06-18") as server:
        assert server.call("add", a=1, b=2)["content"][0]["text"] == "3"

Every message that is read is checked against the official schemas.
"""

import asyncio
import contextlib
import inspect
import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time

from support import spec

DEADLINE = 60
_META = "io.modelcontextprotocol/"
_CLIENT = {"name": "raw", "version": "1"}


def wait_until(condition, seconds=DEADLINE):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true"
        time.sleep(0.01)
    return value


async def until(condition, seconds=DEADLINE):
    """As `wait_until`, but the loop goes on, and `condition` may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "The condition never came true"
        await asyncio.sleep(0.01)


class StdioServer:
    """Runs `python ARGS`. `env` adds to the environment. `handshake=False` sends nothing."""

    def __init__(
        self,
        *args,
        revision=spec.STATELESS,
        capabilities=None,
        env=None,
        cwd=None,
        handshake=True,
        stderr=None,
    ):
        self.revision = revision
        self.capabilities = capabilities or {}
        # Messages that were read while waiting for another, oldest first.
        self.unclaimed = []
        self._ids = itertools.count(1)
        self._methods = {}
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._log = tempfile.NamedTemporaryFile(suffix=".log", delete=False)  # noqa: SIM115
        with self._log:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, args)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr or self._log,
                env=os.environ | {name: str(value) for name, value in (env or {}).items()},
                cwd=cwd,
            )
        if handshake and revision != spec.STATELESS:
            try:
                self.initialize()
            except BaseException:
                self.__exit__()
                raise

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        if self._reader.ident is None:
            self.process.stdout.close()
        if self.process.stderr:
            self.process.stderr.close()
        os.unlink(self._log.name)

    @property
    def stderr(self):
        with open(self._log.name, encoding="utf-8", errors="replace") as log:
            return log.read()

    def initialize(self):
        hello = {"protocolVersion": self.revision, "capabilities": self.capabilities}
        self.initialized = self.result("initialize", hello | {"clientInfo": _CLIENT})
        self.notify("notifications/initialized")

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

    def write(self, data):
        """Send bytes as they are, or anything else as one line of JSON."""
        data = data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n"
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, params=None, id=None):
        """Send a request and give its id, without waiting."""
        message = self.message(method, params, id)
        self.write(message)
        return message["id"]

    def notify(self, method, params=None):
        self.write({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def answer(self, request, result):
        self.write({"jsonrpc": "2.0", "id": request["id"], "result": result})

    def request(self, method, params=None):
        """The whole reply, be it a result or an error."""
        return self.reply(self.send(method, params))

    def result(self, method, params=None):
        reply = self.request(method, params)
        assert "result" in reply, reply
        return reply["result"]

    def call(self, name, /, **arguments):
        return self.result("tools/call", {"name": name, "arguments": arguments})

    def start_call(self, name, /, **arguments):
        return self.send("tools/call", {"name": name, "arguments": arguments})

    def reply(self, id):
        return self.receive(lambda m: type(m) is dict and "method" not in m and m.get("id") == id)

    def expect(self, method):
        """The next notification or request with this method."""
        return self.receive(lambda m: type(m) is dict and m.get("method") == method)

    def receive(self, is_wanted=lambda message: True):
        for index, message in enumerate(self.unclaimed):
            if is_wanted(message):
                return self.unclaimed.pop(index)
        while (message := self._next()) is not None:
            if is_wanted(message):
                return message
            self.unclaimed.append(message)
        raise AssertionError(f"The server closed its output.\n{self.stderr}")

    def finish(self):
        """End the input and wait for the exit. Gives every message not yet claimed."""
        self.process.stdin.close()
        rest = [*self.unclaimed, *iter(self._next, None)]
        self.unclaimed = []
        self.process.wait(DEADLINE)
        return rest

    def _next(self):
        # Nothing is read before it is first asked for, so that a test can be a slow reader.
        if self._reader.ident is None:
            self._reader.start()
        try:
            line = self._lines.get(timeout=DEADLINE)
        except queue.Empty:
            raise AssertionError(f"No message came.\n{self.stderr}") from None
        if not line:
            self._lines.put(line)
            return None
        message = json.loads(line.decode(), parse_constant=_refuse_constant)
        spec.check(message, self.revision, "JSONRPCMessage")
        for each in message if type(message) is list else [message]:
            spec.check_message(each, self.revision, self._methods.get(each.get("id")))
        return message

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                self._lines.put(line)
        self._lines.put(b"")


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")
