"""Our connection class depends on uvicorn's internals, so it is tested at start-up before use."""

import asyncio
import itertools
import socket
from typing import Any

import uvicorn

from mcptoolforge._run.run import logger
from mcptoolforge._transports.http.requests import Receive, Request, Scope, Send

_PATIENCE = 5.0
# The request is sent in two pieces, so that the trial also covers an incomplete head.
_PIECES = (b"POST / HTTP/1.1\r\nhost: trial\r\n", b"x-offer: h2c\r\ncontent-length: 2\r\n\r\nok")


async def choose_protocol(read_timeout: float) -> Any:
    """Our protocol class if it works with the installed uvicorn, and otherwise uvicorn's own."""
    try:
        from mcptoolforge._transports.http.sockets import Protocol

        async with asyncio.timeout(_PATIENCE):
            await _try_out(type("Protocol", (Protocol,), {"patience": 2 * _PATIENCE}))
    except Exception as error:
        logger.warning(
            "uvicorn %s differs inside from the versions that we know (%r), so its own connection "
            "handling is used. Slow or huge headers and stalled readers are then not limited.",
            uvicorn.__version__,
            error,
        )
        return "auto"
    return type("Protocol", (Protocol,), {"patience": read_timeout})


async def _try_out(protocol_class: Any) -> None:
    """Requests on one connection, answered in each of two ways, and then a refusal."""
    from uvicorn.server import ServerState

    failures: list[Exception] = []
    is_quick = itertools.cycle([True, False])

    async def echo(scope: Scope, receive: Receive, send: Send) -> None:
        body = (await receive())["body"]
        try:
            if next(is_quick) and Request(scope, receive, send).replied_at_once(body):
                return
            headers = [(b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": body})
        except Exception as error:
            failures.append(error)

    config = uvicorn.Config(echo, ws="none", lifespan="off", interface="asgi3", log_config=None)
    protocol = protocol_class(config=config, server_state=ServerState(), app_state={})
    protocol.access_log = False
    near, far = socket.socketpair()
    # The protocol is called from here, and not by the loop, so that its failures are raised here.
    _, servers_end = await asyncio.open_connection(sock=near)
    replies, clients_end = await asyncio.open_connection(sock=far)
    try:
        protocol.connection_made(servers_end.transport)
        for _ in range(2):
            for piece in _PIECES:
                protocol.data_received(piece)
            await replies.readuntil(b"\r\n\r\nok")
            if failures:
                raise failures[0]
        protocol.send_400_response("The trial is over.")
        await replies.readuntil(b"The trial is over.")
        protocol.connection_lost(None)
    finally:
        servers_end.close()
        clients_end.close()
