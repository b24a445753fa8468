"""Where notices go. A URL may be a secret as a whole, so no message here shows one."""

import base64
import binascii
import importlib.util
import re
from collections import Counter
from collections.abc import Sequence
from typing import Protocol
from urllib.parse import urlsplit

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge.errors import ConfigurationError

# The least that the Standard Webhooks specification allows.
_SHORTEST_KEY = 24


class Webhook:
    """An HTTP endpoint that gets every event, signed as Standard Webhooks describes.

    Args:
        url: An `https://` or `http://` URL.
        secret: At least 24 random bytes in base64, with or without `whsec_` in front.
    """

    def __init__(self, url: str, *, secret: str) -> None:
        self.url = url
        self.secret = secret


class Destination(Protocol):
    # Such as "slack 1". The log and the store use this name and not the URL, so the
    # notices that wait still go out after a wrong password in the URL is corrected.
    name: str

    def wants(self, event: str) -> bool: ...

    def send(self, notice_id: str, notice: JSON) -> str | None:
        """Send the notice, blocking. Returns None, or a cause of failure that is safe to log."""


def checked(notify: Sequence[str | Webhook]) -> list[Destination]:
    if isinstance(notify, str | Webhook):
        raise ConfigurationError("`notify` must be a list. Put the destination in brackets.")
    if not notify:
        return []
    if not all(map(importlib.util.find_spec, ("apprise", "standardwebhooks"))):
        raise ConfigurationError(
            "Notices need the extra 'notify'. Install the package again with it."
        )
    from mcptoolforge._approvals.notices.senders import AppriseSender, WebhookSender

    destinations: list[Destination] = []
    counts: Counter[str] = Counter()

    def next_name(kind: str) -> str:
        counts[kind] += 1
        return f"{kind} {counts[kind]}"

    for number, entry in enumerate(notify, 1):
        try:
            if isinstance(entry, Webhook):
                url, key = _webhook_url(entry.url), _webhook_key(entry.secret)
                destinations.append(WebhookSender(next_name("webhook"), url, key))
            else:
                destinations.append(AppriseSender(next_name(_scheme(entry)), entry.strip()))
        except ConfigurationError as error:
            raise ConfigurationError(f"Entry {number} of `notify` {error}") from None
    return destinations


def _scheme(url: object) -> str:
    match = re.match(r"\s*([A-Za-z0-9]{1,20})://", url) if isinstance(url, str) else None
    if match is None:
        raise ConfigurationError("must be an Apprise URL, such as slack://…, or a Webhook.")
    return match[1].lower()


def _webhook_url(url: object) -> str:
    text = url.strip() if isinstance(url, str) else ""
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigurationError("is a Webhook, so its URL must be like https://HOST/PATH.")
    return text


def _webhook_key(secret: object) -> bytes:
    text = secret.strip().removeprefix("whsec_").rstrip("=") if isinstance(secret, str) else ""
    try:
        key = base64.b64decode(text.encode() + b"=" * (-len(text) % 4), validate=True)
    except binascii.Error:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise ConfigurationError(
            f"is a Webhook, so its secret must be at least {_SHORTEST_KEY} random bytes in base64. "
            "`openssl rand -base64 32` makes one."
        )
    return key
