"""The warning about an equal write.

The server cannot tell a model's retry from a new write with the same arguments. So the server does
not guess: it tells the person what happened to the earlier write, and asks.
"""

from collections.abc import Sequence

from mcptoolforge._protocol.values import moment
from mcptoolforge._store.claims import EqualWrite

_SECOND_WRITE = "A yes now makes a second write."
_UNHEARD = "Its call was cancelled, timed out or lost its connection, so"


def warning_of(equal_writes: Sequence[EqualWrite], what: str) -> str | None:
    """The warning before a question. Of several writes in one state, only the first is named."""
    by_state = {each.state: each for each in reversed(equal_writes)}
    firsts = [each for each in equal_writes if by_state.pop(each.state, None)]
    lines = (f"Warning: {_what_became_of(each)}".replace("write", what) for each in firsts)
    return "\n".join(lines) or None


def _what_became_of(write: EqualWrite) -> str:
    when = f" at {moment(write.at)}" if write.at else ""
    match write.state:
        case "declined":
            return f"an equal write was declined{when}."
        case "requested":
            became = "an equal write has been asked for, and has not run yet."
        case "running":
            became = "an equal write is still running."
        case "paused":
            became = "an equal write has begun, and waits for an answer to its own question."
        case "unknown":
            became = "an equal write began earlier, and its outcome is unknown."
            became += " It may have taken effect."
        case "ok":
            became = f"an equal write was already made{when}."
            became += f" {_UNHEARD} its result was not reported." if write.is_unheard else ""
        case "error":
            became = f"an equal write already ran and failed{when}, and may have changed something."
            became += f" {_UNHEARD} that was not reported." if write.is_unheard else ""
    return f"{became} {_SECOND_WRITE}"
