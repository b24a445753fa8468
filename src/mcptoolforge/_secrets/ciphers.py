"""Encryption with the operator's keys. The first key seals, and any key opens.

Sealed text is `sealed1_KEY_CONTEXT_TOKEN`: the name of its key, a digest of its context, and a
Fernet token. So it can be found in any column, and sealed again under another key.
"""

import base64
import functools
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from mcptoolforge._secrets.keys import name_of

PREFIX = "sealed1_"
_SEALED = re.compile(
    PREFIX + r"(?P<key>[0-9a-f]{8})_(?P<context>[0-9a-f]{32})_(?P<token>[A-Za-z0-9_-]+)"
)
_SEALED_IN_FORMAT_2 = re.compile(r'(?<="sealed": ")gAAAA[A-Za-z0-9_-]+')


class Cipher:
    def __init__(self, keys: Sequence[str], context: Sequence[str]) -> None:
        """What is sealed opens only in the same `context`, even if the keys are shared."""
        self._keys = keys
        self._context = json.dumps(list(context))
        self._context_digest = _digest_of(self._context)

    def seal_text(self, text: str) -> str:
        return _seal(self._keys[0], self._context_digest, text.encode(errors="surrogatepass"))

    def open_text(self, sealed: str) -> str | None:
        """None if no key here opens it."""
        match = _SEALED.fullmatch(sealed)
        if match:
            keys = [key for key in self._keys if name_of(key) == match["key"]]
            content = _open(keys, self._context_digest, match["token"])
        else:  # Format 2 stored only the Fernet token, with no prefix.
            content = _open(self._keys, self._context, sealed)
        return None if content is None else content.decode(errors="surrogatepass")

    def seal(self, content: dict[str, Any]) -> str:
        return self.seal_text(json.dumps(content, separators=(",", ":")))

    def open(self, sealed: str) -> dict[str, Any] | None:
        text = self.open_text(sealed)
        return None if text is None else dict(json.loads(text))


class Resealer:
    """Moves the sealed values in any text to the first key, without knowing what they are."""

    def __init__(self, keys: Sequence[str], contexts_of_format_2: Sequence[Sequence[str]]) -> None:
        self._keys = keys
        self._old_contexts = [json.dumps(list(each)) for each in contexts_of_format_2]

    def key_names_in(self, text: str) -> Iterator[str]:
        for match in _SEALED.finditer(text):
            yield match["key"]
        for token in _SEALED_IN_FORMAT_2.findall(text):
            for key in self._keys:
                if any(_open([key], each, token) is not None for each in self._old_contexts):
                    yield name_of(key)

    def resealed(self, text: str) -> str:
        """A value that no key here opens stays as it is."""
        return _SEALED_IN_FORMAT_2.sub(self._from_format_2, _SEALED.sub(self._from_old_key, text))

    def _from_old_key(self, match: re.Match[str]) -> str:
        old_keys = [key for key in self._keys[1:] if name_of(key) == match["key"]]
        content = _open(old_keys, match["context"], match["token"])
        return match[0] if content is None else _seal(self._keys[0], match["context"], content)

    def _from_format_2(self, match: re.Match[str]) -> str:
        for context in self._old_contexts:
            if (content := _open(self._keys, context, match[0])) is not None:
                return _seal(self._keys[0], _digest_of(context), content)
        return match[0]


def _digest_of(context: str) -> str:
    return hashlib.sha256(context.encode()).hexdigest()[:32]


def _seal(key: str, context_digest: str, content: bytes) -> str:
    token = _fernet(key, context_digest).encrypt(content).decode().rstrip("=")
    return f"{PREFIX}{name_of(key)}_{context_digest}_{token}"


def _open(keys: Sequence[str], context: str, token: str) -> bytes | None:
    for key in keys:
        try:
            return _fernet(key, context).decrypt(token + "=" * (-len(token) % 4))
        except (InvalidToken, ValueError):
            continue
    return None


@functools.lru_cache(maxsize=256)
def _fernet(key: str, context: str) -> Fernet:
    derived = HKDF(SHA256(), 32, None, context.encode()).derive(key.encode())
    return Fernet(base64.urlsafe_b64encode(derived))
