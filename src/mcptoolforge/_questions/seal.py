"""`requestState`: the journal that a client carries between rounds, and cannot alter.

It is signed, not encrypted: a journal holds only what this client was asked and has answered.
"""

import base64
import hmac
import json
from typing import NamedTuple

from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS
from mcptoolforge._questions.journal import Journal, digest
from mcptoolforge.errors import ProtocolError

FORMAT = "1"


class Binding(NamedTuple):
    """What the signature covers beside the journal, so that a state fits no other request."""

    server: str
    caller: str
    # The method, what it runs, and the arguments.
    request: list[object]


def seal(journal: Journal, binding: Binding, secret: str) -> str:
    payload = base64.urlsafe_b64encode(json.dumps(journal.state()).encode()).decode()
    return f"{FORMAT}.{payload}.{_signature(payload, binding, secret)}"


def unseal(sealed: object, binding: Binding, secret: str) -> Journal:
    parts = sealed.split(".", 3) if isinstance(sealed, str) and sealed.isascii() else []
    if len(parts) == 3 and parts[0] == FORMAT:
        _, payload, signature = parts
        if hmac.compare_digest(signature, _signature(payload, binding, secret)):
            return Journal.restored(json.loads(base64.urlsafe_b64decode(payload)))
    raise ProtocolError(
        INVALID_PARAMS,
        "Invalid requestState: it was altered, or belongs to another call or caller.",
    )


def _signature(payload: str, binding: Binding, secret: str) -> str:
    return digest(["state", payload, *binding], secret)
