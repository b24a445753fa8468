"""Ed25519 signatures by the operator's keys. A public key is enough to check one."""

from collections.abc import Sequence

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mcptoolforge._secrets.keys import derived


class SigningKey:
    def __init__(self, key: str) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(derived(key, "trail signature"))
        self.public = self._private.public_key().public_bytes_raw().hex()

    def sign(self, text: str) -> str:
        return self._private.sign(text.encode()).hex()


class KeyRing:
    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self.by_public_key = {each.public: each for each in map(SigningKey, keys)}

    @property
    def first(self) -> SigningKey:
        return next(iter(self.by_public_key.values()))

    def has_signed(self, public_key: str, text: str, signature: str) -> bool:
        return public_key in self.by_public_key and is_signed(public_key, text, signature)


def is_signed(public_key: str, text: str, signature: str) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(bytes.fromhex(signature), text.encode())
    except (InvalidSignature, ValueError, TypeError):
        return False
    return True
