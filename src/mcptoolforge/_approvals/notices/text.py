"""What a notice says. Much of it came from a caller, and no two chat programs escape alike.

So nothing is escaped. Each character that could begin a mention, a link or a tag is replaced by
something that people read the same way. The inbox has the exact text.
"""

import re
import unicodedata
from datetime import UTC, datetime
from typing import NamedTuple

from mcptoolforge._protocol.hidden_characters import spelled_out
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._writes.wording.question import summary_of

_LONGEST_NAME = 80
_LONGEST_TEXT = 300

# The events that people are told of.
HEADLINES = {
    "asked": "Approval needed",
    "changed": "Approval needed again",
    "escalated": "Approval escalated",
    "reminder": "Approval still needed",
    "stopped": "Approved, but not run",
    "failed": "Approved, and then failed",
}

_STAND_INS = str.maketrans(
    {
        "@": "(at)",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "[": "(",
        "]": ")",
        "`": "'",
        "#": "\N{MUSIC SHARP SIGN}",
        "~": "\N{TILDE OPERATOR}",
        "\\": "\N{REVERSE SOLIDUS OPERATOR}",
        "\N{IDEOGRAPHIC FULL STOP}": ".",
    }
)
# Matches an amount or a time of day, which stays unchanged. An IP address has more parts, and is
# broken up like a domain.
_NUMBER = r"(?<![\w.:])[0-9]+(?:\.[0-9]+|(?::[0-9]+)+)(?![.:]?\w)"
_INSIDE_A_WORD = r"""[.:](?![.?!"')]*(?: |$))"""
# Matches the slash in `//host`, and in `/command`, which Telegram turns into a link.
_LEADING_SLASH = r"(?<![^\W_])/"
_CHARACTER_REFERENCE = r"&(?=\w)"


class NoticeText(NamedTuple):
    title: str
    link: str
    facts: str


def inert(text: str, length: int = _LONGEST_TEXT) -> str:
    """`text` on one line, with nothing that a chat or mail program would act on."""
    # Some programs take a full-width `@` or dot for the plain one.
    text = unicodedata.normalize("NFKC", text[: 2 * length])
    text = spelled_out(text, lambda character: " ")
    text = clipped(" ".join(text.split()), length).translate(_STAND_INS)
    text = re.sub(f"(?P<number>{_NUMBER})|{_INSIDE_A_WORD}", _set_apart, text)
    text = re.sub(_LEADING_SLASH, "\N{DIVISION SLASH}", text)
    return re.sub(_CHARACTER_REFERENCE, "& ", text)


def _set_apart(match: re.Match[str]) -> str:
    return match["number"] or f"({match[0]})"


def _question(notice: JSON) -> str:
    return inert(summary_of(notice["question"]))


def _people(notice: JSON) -> list[str]:
    """A notice that format 2 stored names only scopes."""
    return list(notice.get("people", ()))


def for_people(notice: JSON) -> NoticeText:
    tool, server = inert(notice["tool"], _LONGEST_NAME), inert(notice["server"], _LONGEST_NAME)
    lines = [
        f"Question: {_question(notice)}",
        f"Asked by: {inert(notice['caller'], _LONGEST_NAME)}",
    ]
    if notice["reason"]:
        lines.append(f"Reason: {inert(notice['reason'])}")
    if notice["event"] in ("asked", "changed", "escalated", "reminder"):
        approvers = [*map(repr, _people(notice)), *notice["by"]]
        lines.append(f"Approvers: {inert(', '.join(approvers))}")
        lines.append(f"Expires: {_time(notice['expires_at']):%Y-%m-%d %H:%M} UTC")
    title = f"{HEADLINES[notice['event']]}: {tool} on {server}"
    return NoticeText(title, notice["link"], "\n".join(lines))


def for_programs(notice: JSON) -> JSON:
    """A webhook's payload. Its text is inert too, since a bot is likely to post it as it is."""
    exact = ("request", "version", "server", "tool", "by", "expires_at", "link")
    return {
        "type": f"approval.{notice['event']}",
        "timestamp": _time(notice["at"]).isoformat(),
        "data": {
            **{name: notice[name] for name in exact},
            "people": _people(notice),
            "caller": inert(notice["caller"], _LONGEST_NAME),
            "question": _question(notice),
            "reason": notice["reason"] and inert(notice["reason"]),
        },
    }


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
