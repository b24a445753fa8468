"""What a call has been asked and told, carried from one round to the next."""

import base64
import hashlib
import hmac
import json
import secrets
import time
from typing import Any, Self

from mcptoolforge._calls.call import Call
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON
from mcptoolforge._protocol.revisions import TARGET_PARAM
from mcptoolforge.errors import ProtocolError, ToolError

MOST_ROUNDS = 16

_CARRIED = ("id", "expires", "round", "asked", "answers", "confirmation")


class Journal:
    def __init__(self, seconds: float) -> None:
        # Minted in the first round and never changed: a resent round is the same confirmation,
        # and cannot outlive the claim on it.
        self.id = secrets.token_hex(16)
        self.expires = time.time() + seconds
        self.round = 0
        # The digest of each question of the last round, and each answer with its question's.
        self.asked: dict[str, str] = {}
        self.answers: dict[str, list[Any]] = {}
        # The key and text of the confirmation last asked, and how often it has changed.
        self.confirmation: JSON | None = None
        # The requests that this round needs answered.
        self.pending: dict[str, JSON] = {}
        # Answers that came with no state. Only an ordinary question may take one.
        self.unsolicited: JSON = {}
        # How often each key has been used in this pass through the function.
        self.uses: dict[str, int] = {}
        self.has_approval = False
        self.has_tried_claim = False
        self.has_claimed = False

    @classmethod
    def of(cls, call: Call) -> "Journal":
        if call.journal is None:
            call.journal = cls(call.run.settings.confirmation_ttl)
        return call.journal

    @classmethod
    def restored(cls, state: JSON) -> Self:
        journal = cls(0)
        vars(journal).update({name: state[name] for name in _CARRIED})
        return journal

    def state(self) -> JSON:
        return {name: getattr(self, name) for name in _CARRIED}

    @property
    def has_expired(self) -> bool:
        return time.time() >= self.expires

    def next_key(self, name: str) -> str:
        """A question that is put twice, as in a loop, has a key for each time."""
        count = self.uses[name] = self.uses.get(name, 0) + 1
        return name if count == 1 else f"{name}-{count}"

    def answer(self, key: str, question_digest: str) -> list[Any]:
        """The response to exactly this question, as a list of one, or an empty list."""
        answered, *response = self.answers.get(key, [None])
        return response if answered == question_digest else []

    def ask(self, key: str, question_digest: str, request: JSON) -> None:
        self.answers.pop(key, None)
        self.asked[key] = question_digest
        self.pending[key] = request

    def end_round(self) -> dict[str, JSON]:
        requests, self.pending = self.pending, {}
        self.uses.clear()
        self.round += 1
        if self.round > MOST_ROUNDS:
            raise ToolError(
                f"The call still had questions after {MOST_ROUNDS} rounds, and was given up. "
                "Either the answers do not fit, or a question's text changes in every round."
            )
        return requests

    def take(self, responses: JSON) -> None:
        for key in self.asked.keys() & responses.keys():
            self.answers[key] = [self.asked[key], responses[key]]
        self.asked = {}


def digest(value: Any, secret: str = "") -> str:
    data = json.dumps(value, sort_keys=True).encode()
    return hmac.new(secret.encode(), data, hashlib.sha256).hexdigest()


def expired() -> ProtocolError:
    message = "The question has expired, and its answer was not used. Make the call afresh."
    return ProtocolError(INVALID_PARAMS, message)


async def _signature(call: Call, payload: str) -> str:
    """Covers the request too, so that a state is of no use with any other."""
    target = call.params.get(TARGET_PARAM[call.method])
    request = [call.method, target, call.params.get("arguments") or {}]
    secret = await call.run.store.ledger.secret()
    return digest(["state", payload, call.run.name, call.caller.identity, request], secret)


async def seal(call: Call, journal: Journal) -> str:
    """Signed, not encrypted: a journal holds only what this client was asked and has answered."""
    payload = base64.urlsafe_b64encode(json.dumps(journal.state()).encode()).decode()
    return f"1.{payload}.{await _signature(call, payload)}"


async def unseal(call: Call, sealed: Any) -> Journal:
    parts = sealed.split(".", 3) if isinstance(sealed, str) and sealed.isascii() else []
    is_ours = len(parts) == 3 and parts[0] == "1"
    if not is_ours or not hmac.compare_digest(parts[2], await _signature(call, parts[1])):
        raise ProtocolError(
            INVALID_PARAMS,
            "Invalid requestState: it was altered, or belongs to another call or caller.",
        )
    return Journal.restored(json.loads(base64.urlsafe_b64decode(parts[1])))
