"""Many confirmed writes at once. Their clients share one thread, to cost little."""

import contextlib
import itertools
import json
import re
import selectors
import socket
import time

from bench import driver

_HEAD = "POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{headers}Content-Length: "
_YES = {"confirm": {"action": "accept"}}
_numbers = itertools.count()


def _one_write(request_id=1):
    """Yields the request of each round, and is sent its reply. No two writes are equal."""
    arguments = {"a": next(_numbers), "b": 22}
    asked = yield driver.call("pay", arguments, request_id)
    state = json.loads(asked)["result"]["requestState"]
    reply = yield driver.call("pay", arguments, request_id, requestState=state, inputResponses=_YES)
    assert driver.text_of(reply) == str(arguments["a"] + 22)


class _Client:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        headers = "".join(f"{k}: {v}\r\n" for k, v in driver.http_headers("pay").items())
        self._head = _HEAD.format(port=port, headers=headers).encode()
        self._received = b""

    def begin_write(self):
        self._write = _one_write()
        self._send(next(self._write))

    def _send(self, body):
        self.socket.sendall(b"%s%d\r\n\r\n%s" % (self._head, len(body), body))

    def receive(self):
        """True once the write has its result."""
        data = self.socket.recv(65536)
        assert data, "The server closed the connection."
        self._received += data
        head, has_head, body = self._received.partition(b"\r\n\r\n")
        if not has_head or len(body) < int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
            return False
        self._received = b""
        try:
            self._send(self._write.send(body))
        except StopIteration:
            return True
        return False


def write_over_http(seconds, port, clients):
    """How many writes were made, and in how many seconds. Each that began is waited for."""
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        writes, began = 0, time.perf_counter()
        for _ in range(clients):
            client = _Client(port)
            stack.enter_context(client.socket)
            selector.register(client.socket, selectors.EVENT_READ, client)
            client.begin_write()
        while selector.get_map():
            for key, _ in selector.select():
                if not key.data.receive():
                    continue
                writes += 1
                if time.perf_counter() < began + seconds:
                    key.data.begin_write()
                else:
                    selector.unregister(key.fileobj)
        return writes, time.perf_counter() - began


def write_over_stdio(seconds, pipe, at_once):
    """How many writes were made, and in how many seconds. Each that began is waited for."""
    under_way = {request_id: _one_write(request_id) for request_id in range(at_once)}
    writes, began = 0, time.perf_counter()
    for write in under_way.values():
        pipe.write(next(write))
    while under_way:
        reply = pipe.read()
        request_id = json.loads(reply)["id"]
        try:
            pipe.write(under_way[request_id].send(reply))
        except StopIteration:
            writes += 1
            del under_way[request_id]
            if time.perf_counter() < began + seconds:
                under_way[request_id] = _one_write(request_id)
                pipe.write(next(under_way[request_id]))
    return writes, time.perf_counter() - began
