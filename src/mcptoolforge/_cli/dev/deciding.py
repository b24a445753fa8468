"""The developer's answers to requests, on their way from the console to the server's process.

They do not go by the protocol, since no host may give them. They must reach that process, and not
only its store, because it runs the write that an `Approval` rule has held.
"""

import asyncio
import contextlib
import secrets
import threading
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from typing import NamedTuple

from mcptoolforge._approvals.forms import Decision, RefusedError, parsed
from mcptoolforge._approvals.service import open_for_development
from mcptoolforge._cli.dev.records import DEVELOPER
from mcptoolforge._protocol.jsonrpc import JSON, decode, encode
from mcptoolforge._run.run import Run, logger
from mcptoolforge.errors import StoreError

_HOST = "127.0.0.1"


class Address(NamedTuple):
    port: int
    key: str


class Reply(NamedTuple):
    """As the inbox's API would give it."""

    status: int
    body: JSON


NOT_RUNNING = Reply(409, {"error": "The server is not running."})


def send_decision(address: Address, sent: JSON) -> Reply:
    """In the console. `sent` is a `Decision`, and the `id` of its request."""
    try:
        with Client((_HOST, address.port), authkey=address.key.encode()) as connection:
            connection.send_bytes(encode(sent))
            return Reply(*decode(connection.recv_bytes()))
    except (OSError, EOFError, AuthenticationError):
        return NOT_RUNNING


class Decisions:
    """In the server's process."""

    def __init__(self, run: Run, has_news: threading.Event) -> None:
        self._office = open_for_development(run)
        self._has_news = has_news
        key = secrets.token_hex(32)
        self._listener = Listener((_HOST, 0), authkey=key.encode())
        self.address = Address(int(self._listener.address[1]), key)

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._listen, args=[loop], daemon=True).start()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        while True:
            with (
                contextlib.suppress(OSError, EOFError, AuthenticationError),
                self._listener.accept() as connection,
            ):
                deciding = self._decide(decode(connection.recv_bytes()))
                reply = asyncio.run_coroutine_threadsafe(deciding, loop).result()
                connection.send_bytes(encode(list(reply)))
                self._has_news.set()

    async def _decide(self, sent: JSON) -> Reply:
        try:
            decision = parsed(Decision, sent)
            return Reply(200, await self._office.desk.decide(DEVELOPER, sent["id"], decision))
        except RefusedError as refusal:
            return Reply(refusal.status, refusal.body)
        except StoreError as error:
            return Reply(503, {"error": str(error)})
        except Exception:
            logger.exception("An answer from the console failed")
            return Reply(500, {"error": "The answer failed. The Log says why."})
