"""Takes a person's token out of a reply from the service that it was sent to."""

import re

_MASK = "[access token]"
# A shorter value would be found in ordinary text.
_SHORTEST = 8


def without_token(text: str, authorization: str) -> str:
    """`authorization` is the value of the header that carried the token."""
    token = authorization.removeprefix("Bearer ")
    if len(token) < _SHORTEST:
        return text
    # The search for plain pieces spares most replies the cost of compiling a pattern.
    if not all(piece in text for piece in re.findall(r"[A-Za-z0-9]+", token)):
        return text
    return re.sub("".join(map(_spellings, token)), _MASK, text)


def _spellings(character: str) -> str:
    """A pattern for the character as JSON, JSON within JSON, or a URL writes it."""
    if character.isalnum():
        return character
    code = ord(character)
    return rf"(?:\\{{0,7}}{re.escape(character)}|\\{{1,8}}u(?i:{code:04x})|%(?i:{code:02x}))"
