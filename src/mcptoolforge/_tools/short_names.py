"""Shortens the name of an imported tool, so that the name fits the length limit of hosts."""

import base64
import hashlib
import re
from functools import lru_cache

# The longest prefix is Claude Code's: `mcp__SERVER__TOOL` is at most 64 characters.
_ROOM_FOR_BOTH = 64 - len("mcp__" + "__")
_LEAST_ROOM = 16
_MARK_LENGTH = 5
_LEAST_WORD_LENGTH = 4
_WORD = re.compile(r"[_-]*(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)[0-9]*|[_-]*[0-9]+")
# Matches the hash that was added earlier to a name that was too long or not unique.
_OLD_MARK = re.compile(r"_[0-9a-f]{8}$")
_FILLERS = ("a", "an", "the", "for", "of", "in", "id", "api")


@lru_cache(maxsize=4096)
def fitting_name(name: str, server: str) -> str:
    """The result does not depend on other tools, so adding or hiding a tool renames no other."""
    room = max(_ROOM_FOR_BOTH - len(server), _LEAST_ROOM)
    if len(name) <= room:
        return name
    mark = base64.b32encode(hashlib.sha256(name.encode()).digest()).decode().lower()
    return f"{_abridged(name, room - _MARK_LENGTH - 1)}_{mark[:_MARK_LENGTH]}"


def _abridged(name: str, room: int) -> str:
    """Names tend to differ at their ends, so words in the middle are dropped first."""
    words = _WORD.findall(_OLD_MARK.sub("", name)) or ["_"]
    plain = [word.strip("_-").lower() for word in words]
    for index in reversed(range(1, len(words))):
        says_little = plain[index] in _FILLERS or plain[index] in plain[:index]
        if says_little and len("".join(words)) > room:
            del words[index]
    while len("".join(words)) > room and len(words) > 3:
        del words[(len(words) - 1) // 2]
    while len("".join(words)) > room:
        longest = max(words, key=len)
        if len(longest) <= _LEAST_WORD_LENGTH:
            break
        words[words.index(longest)] = longest[:-1]
    return "".join(words)[:room]
