"""For a handshake client: sends a round's questions as requests, and collects the answers."""

import asyncio
import secrets
from typing import Any

from mcptoolforge._calls.call import Call
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.jsonrpc import JSON

# We stop waiting this many seconds before the confirmation expires, so that there is still time to
# record that no answer came.
_MARGIN = 15.0


def failed(reason: str) -> JSON:
    return {"error": {"message": reason}}


async def put_questions(call: Call, requests: dict[str, JSON]) -> None:
    journal, session = call.open_journal(), call.session
    assert session
    # The ids cannot be guessed, so that only an answer to this very question counts.
    ids = {key: secrets.token_hex(12) for key in requests}
    answers: dict[str, asyncio.Future[Any]] = {key: call.loop.create_future() for key in requests}
    try:
        for key, request in requests.items():
            params = request["params"]
            if params.get("mode") == "url":
                params = {**params, "elicitationId": ids[key]}
            if session.expect(ids[key], answers[key]):
                call.channel.send(jsonrpc.request(ids[key], request["method"], params))
        left = max(journal.expires - call.run.clock.now(), 0)
        await asyncio.wait(answers.values(), timeout=left - min(_MARGIN, left / 4))
    finally:
        for key, answer in answers.items():
            session.stop_expecting(ids[key])
            if not answer.done() and call.channel.can_send:
                withdrawn = {"requestId": ids[key]}
                call.channel.send(jsonrpc.notification("notifications/cancelled", withdrawn))
    silence = failed("no answer came in time")
    journal.take({key: each.result() if each.done() else silence for key, each in answers.items()})
