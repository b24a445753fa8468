"""The secrets that the operator gave this process: in variables, headers, URLs and command lines.

A program may print one without its name, so each is looked for by its value.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from urllib.parse import quote, unquote

from mcptoolforge._secrets.names import SecretNames, is_option, looks_like_key
from mcptoolforge._secrets.shapes import find_shapes

# A shorter value, such as the 1 of `ASK_PASSWORD=1`, would be found in ordinary text.
_SHORTEST = 6
SHORTEST_KEY = 12

# Pairs of a name and a value. The name is empty for a word that has none.
_settings: set[tuple[str, str]] = set()
_names: set[str] = set()


def remember_settings(settings: Mapping[str, str], words: Sequence[str] = ()) -> None:
    """`settings` are variables or headers, and `words` are a command line or a URL."""
    options = (pair for pair in pairwise(words) if is_option(pair[0]))
    _settings.update(settings.items(), options, (("", word) for word in words))
    configured_secrets.cache_clear()
    configured_keys.cache_clear()


def remember_names(patterns: Iterable[str]) -> None:
    """A rules file names more secrets. The names apply to the whole log, which every server shares.

    Patterns that begin with `!` are left out, since they must not uncover the secrets of another
    server.
    """
    _names.update(each for each in patterns if not each.startswith("!"))


def configured_names() -> tuple[str, ...]:
    return tuple(sorted(_names))


@lru_cache(16)
def configured_secrets(names: SecretNames) -> frozenset[str]:
    """Every spelling of every configured secret."""
    secrets = secrets_among([*_settings, *os.environ.items()], names)
    return frozenset(spelling for secret in secrets for spelling in spellings_of(secret))


@lru_cache(16)
def configured_keys(names: SecretNames) -> frozenset[str]:
    """The configured secrets that look like keys. Only these are masked in arguments.

    A password such as `postgres` is also an ordinary word, and must not be hidden everywhere.
    """
    secrets = configured_secrets(names)
    return frozenset(each for each in secrets if len(each) >= SHORTEST_KEY and looks_like_key(each))


def secrets_among(settings: Iterable[tuple[str, str]], names: SecretNames) -> set[str]:
    found = set()
    for name, text in settings:
        start = names.start_of_secret(name, text)
        if start is not None:
            found |= {text[start:], *text[start:].split(",")}  # A variable may list several keys.
        spans = [*find_shapes(text, is_output=True), *names.find(text, is_output=True)]
        found |= {text[span.start : span.end] for span in spans}
    return {secret for secret in map(str.strip, found) if len(secret) >= _SHORTEST}


def spellings_of(secret: str) -> set[str]:
    """The ways in which JSON, Python, SQL and URLs write a secret."""
    spellings = {
        secret,
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        secret.replace("'", "''"),
        quote(secret, safe="", errors="replace"),
        unquote(secret),
    }
    if "\n" in secret:  # A diff or a log puts a prefix before each line.
        lines = [line.strip() for line in secret.split("\n", 100)]
        spellings.update(line for line in lines if len(line) > 3 and not line.startswith("-----"))
    return spellings
