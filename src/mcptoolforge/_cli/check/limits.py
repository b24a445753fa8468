"""What each host drops, cuts or refuses.

Hosts change their limits, so all of them are kept here.
"""

from typing import Literal, NamedTuple

# When the rows were gathered from the hosts' source and their users' reports.
AS_OF = "2026-12"

# An error means that a tool or the server is lost, and a warning that it works less well. A note
# never fails a check.
Severity = Literal["error", "warning", "note"]


class Limit(NamedTuple):
    # The name of the function in `rules.RULES` that checks this limit.
    rule: str
    severity: Severity
    # What the host does when the limit is broken.
    outcome: str
    # The largest length, size, count or number of seconds that the host accepts.
    most: int = 0
    # The characters that the host accepts, as a class of a regular expression.
    characters: str = ""
    # The name by which the model knows a tool.
    prefixed: str = "{tool}"


_REFUSED = "refuses the tool"
_REQUEST_FAILS = "fails the whole request"

LIMITS: dict[str, tuple[Limit, ...]] = {
    "claude-desktop": (
        Limit("tool name length", "error", "withholds all the tools", 64),
        Limit("tool name", "error", "withholds all the tools", characters="A-Za-z0-9_-"),
        Limit("reference", "warning", "loses what it points to"),
        Limit("date-time output", "note", "refuses a result whose time has no offset"),
    ),
    "claude-code": (
        Limit("server name", "error", "refuses the server", characters="A-Za-z0-9_-"),
        Limit("tool name length", "error", _REFUSED, 64, prefixed="mcp__{server}__{tool}"),
        Limit("root combinator", "error", _REFUSED),
        Limit("property name", "error", _REFUSED, 64, characters="A-Za-z0-9_.-"),
        Limit("description length", "warning", "cuts it", 2048),
    ),
    "cursor": (
        Limit("tool name length", "error", "drops the tool", 59, prefixed="{server}{tool}"),
        Limit("type array", "error", _REFUSED),
        Limit("nullable union", "error", _REFUSED),
        Limit("tool count", "warning", "may warn, and leave tools out", 40),
    ),
    "vscode": (
        Limit("draft-07", "error", _REFUSED),
        Limit("array without items", "error", _REFUSED),
        Limit("repeated enum value", "error", _REFUSED),
        Limit("root combinator", "warning", "deletes it"),
        Limit("schema description length", "warning", "cuts it for some models", 1024),
        Limit("tool count", "error", "counts all servers' tools, and fails the request", 128),
    ),
    "cline": (),
    "gemini-cli": (
        Limit("server name", "warning", "takes part of it for the tool's name", characters="^_"),
        Limit("tool name length", "warning", "cuts its middle", 63, prefixed="mcp_{server}_{tool}"),
        Limit("type array", "error", _REQUEST_FAILS),
        Limit("array without items", "error", _REQUEST_FAILS),
    ),
    "codex": (
        Limit("server name", "error", "refuses the server", characters="A-Za-z0-9_-"),
        Limit("schema size", "warning", "drops its descriptions, then its depth", 5000),
        Limit("start-up grace", "warning", "leaves it out of the turn, and says nothing", 1),
        Limit("start-up", "error", "gives up on the server", 30),
    ),
    "openai-agents": (
        Limit("tool name length", "warning", "shortens it", 64, prefixed="mcp_{server}__{tool}"),
        Limit("start-up", "warning", "gives up on the server by default", 5),
        Limit("look-around", "error", _REQUEST_FAILS),
    ),
}

# These findings hold for every host: without a description, the model must guess.
EVERY_HOST = "all"
ADVICE = (
    Limit("description", "warning", "can show only its name"),
    Limit("parameter description", "note", "can show the model only names and types"),
)
