"""Event streams as upstreams really write them, and streams that are cut and carried on."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mcptoolforge._client.connecting import opened
from mcptoolforge._client.errors import BadReplyError
from mcptoolforge._client.http import StreamableLink
from mcptoolforge._client.session import NoListener
from mcptoolforge._protocol.revisions import NEWEST_HANDSHAKE

REPLY = '{"jsonrpc":"2.0","id":2,"result":{"text":"é\u2028"}}'


class Upstream(BaseHTTPRequestHandler):
    """It gives its first stream to the first call, and the others to the requests that resume."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if message["method"] == "initialize":
            result = {"protocolVersion": NEWEST_HANDSHAKE.version, "capabilities": {}}
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
            self.reply(200, "application/json", json.dumps(reply))
        elif "id" in message:
            self.reply_with_stream()
        else:
            self.reply(202)

    def do_GET(self):
        if last_id := self.headers["last-event-id"]:
            self.server.resumed_from.append(last_id)
            self.reply_with_stream()
        else:
            self.reply(405)

    def reply_with_stream(self):
        self.reply(200, "text/event-stream; charset=latin-1", self.server.streams.pop(0))

    def reply(self, status, media_type="text/plain", text=""):
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


async def call(*streams, limit=10_000):
    """The call's result, and the ids from which its stream was resumed."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        server.streams, server.resumed_from = list(streams), []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        link = StreamableLink(f"http://127.0.0.1:{server.server_port}/", {}, None, limit)
        session = await opened(link, NoListener(), {}, NEWEST_HANDSHAKE)
        try:
            return await session.request("tools/call", {"name": "t"}), server.resumed_from
        finally:
            await session.close()
            server.shutdown()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("start", ["", "\ufeff", ": hello\n\nevent: other\ndata: x\n\ndata:\n\n"])
async def test_any_line_ending_and_a_byte_order_mark(start, end):
    stream = f"{start}data: {REPLY[:1]}\ndata: {REPLY[1:]}\n\n".replace("\n", end)
    assert await call(stream) == ({"text": "é\u2028"}, [])


async def test_a_cut_stream_is_resumed_from_its_last_usable_id():
    _, resumed_from = await call(
        "id: 1\nretry: 1\ndata:\n\nid: 2\ndata: {",
        "retry: 99999999\ndata:\n\n",
        "id: 3\n\nid: é\n\n",
        f"data: {REPLY}\n\n",
    )
    assert resumed_from == ["1", "1", "3"]


@pytest.mark.parametrize(
    "event", ["data: " + "x" * 10_000, "data: x\n" * 2000], ids=["one line", "many lines"]
)
async def test_an_event_over_the_limit_is_refused_and_not_resumed(event):
    with pytest.raises(BadReplyError, match="over 10,000 bytes"):
        await call("id: 1\n\n" + event, f"data: {REPLY}\n\n")


async def test_the_limit_is_ours_and_is_for_each_event():
    padded = f"data: {' ' * 1_500_000}%s\n\n"
    result, _ = await call(padded % "{}" + padded % REPLY, limit=2_000_000)
    assert result == {"text": "é\u2028"}
