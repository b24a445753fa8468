"""A card's ticket: the secret that lets it answer one request, and the call that it then repeats.

A ticket is signed but not encrypted, since it holds only what this client has sent itself.
"""

import base64
import hmac
import json
from typing import NamedTuple

from mcptoolforge._calls.call import Call
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._questions.journal import digest


class Ticket(NamedTuple):
    request: str
    # The name, the arguments and `_meta`, as the model sent them.
    params: JSON


async def signed(ticket: Ticket, call: Call) -> str:
    payload = base64.urlsafe_b64encode(json.dumps(ticket).encode()).decode()
    return f"{payload}.{await _signature(payload, call)}"


async def opened(text: str, call: Call) -> Ticket | None:
    payload, _, signature = text.partition(".")
    if text.isascii() and hmac.compare_digest(signature, await _signature(payload, call)):
        return Ticket(*json.loads(base64.urlsafe_b64decode(payload)))
    return None


async def _signature(payload: str, call: Call) -> str:
    secret = await call.run.store.ledger.secret()
    return digest(["card", payload, call.run.name, call.caller.identity], secret)
