"""What a call has been asked and told, carried from one round to the next."""

import enum
import functools
import hmac
import json
import secrets
from typing import Any, Self

from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON, present
from mcptoolforge.errors import ProtocolError, ToolError

MOST_ROUNDS = 16
# This key marks an answer that `call --yes` gave, so nobody read the question.
UNREAD = "mcptoolforge/unread"

_CARRIED = ("id", "expires", "round", "asked", "answers", "confirmation")

_sorted_json = json.JSONEncoder(sort_keys=True).encode


class Spending(enum.Enum):
    """Whether this request has tried to claim the journal's id, and whether it succeeded."""

    UNTRIED = enum.auto()
    TRIED = enum.auto()
    # After the claim no question may be asked, since the code before the question would run again.
    CLAIMED = enum.auto()


class Journal:
    def __init__(self, expires: float) -> None:
        # The id and the expiry are set in the first round. So a resent round is the same
        # confirmation, and expires no later than the claim on it.
        self.id = secrets.token_hex(16)
        self.expires = expires
        self.round = 0
        # By key: `asked` has the digest of each question of the last round, and `answers` has pairs
        # of a question's digest and its answer.
        self.asked: dict[str, str] = {}
        self.answers: dict[str, list[Any]] = {}
        # The key and text of the confirmation last asked, and how often it has changed.
        self.confirmation: JSON | None = None
        # The requests that this round needs answered.
        self.pending: dict[str, JSON] = {}
        # Answers that came with no `requestState`. A confirmation never accepts one of these.
        self.unsolicited: JSON = {}
        # How often each key has been used in this pass through the function.
        self.uses: dict[str, int] = {}
        # For each question's digest, how many answers had nothing filled in.
        self.blanks: dict[str, int] = {}
        # True if the id came from the store, so that equal calls have the same one.
        self.is_shared = False
        # The defaults that factories made, if they are stored with the call and not on their own.
        self.made_defaults: JSON | None = None
        self.spending = Spending.UNTRIED
        # What a later round needs in order to carry on a call at another server.
        self.relayed: JSON = {}

    @classmethod
    def restored(cls, state: JSON) -> Self:
        journal = cls(0)
        vars(journal).update({name: state[name] for name in _CARRIED})
        journal.blanks = dict(state.get("blanks", {}))
        journal.relayed = state.get("relayed", {})
        return journal

    def state(self) -> JSON:
        state = {name: getattr(self, name) for name in _CARRIED}
        return state | present(blanks=self.blanks or None, relayed=self.relayed or None)

    def share(self, stored_id: str, expires: float) -> None:
        """Take over the id under which the store has this call's confirmation."""
        self.id, self.expires, self.is_shared = stored_id, expires, True

    def next_key(self, name: str) -> str:
        """A key for the next question. One that is asked again, as in a loop, gets a new key."""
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
            response = responses[key]
            if isinstance(response, dict) and UNREAD in response:
                # This key is only for our own trail, so it is not passed on to an upstream.
                response = dict(response)
                unread = response.pop(UNREAD)
                if self.confirmation and self.confirmation["key"] == key:
                    self.confirmation["unread"] = unread
            self.answers[key] = [self.asked[key], response]
        self.asked = {}


def digest(value: Any, secret: str = "") -> str:
    keyed = _keyed(secret).copy()
    keyed.update(_sorted_json(value).encode())
    return keyed.hexdigest()


@functools.lru_cache(maxsize=16)
def _keyed(secret: str) -> hmac.HMAC:
    """A cached HMAC to copy. That is quicker than `hmac.digest`, which also releases the GIL."""
    return hmac.new(secret.encode(), digestmod="sha256")


def expired() -> ProtocolError:
    message = "The question has expired, and its answer was not used. Make the call afresh."
    return ProtocolError(INVALID_PARAMS, message)
