"""Reduces configured headers to a form that identifies the account, and survives token renewal."""

import base64
import contextlib
import json
import re
from collections.abc import Mapping

_JWT = r"(?i:bearer +)?eyJ[\w-]+\.([\w-]+)\.[\w-]+"
# An issuer writes these claims anew in each token. The last four are Microsoft's.
_OF_ONE_TOKEN = {"exp", "iat", "nbf", "jti", "sid", "auth_time", "at_hash", "nonce"}
_OF_ONE_TOKEN |= {"uti", "aio", "rh", "xms_ftd"}


def lasting_headers(headers: Mapping[str, str]) -> dict[str, object]:
    """The headers, with each JWT reduced to the claims that stay the same when it is renewed.

    Any other value is kept whole, since it may be all that tells a test account from a live one.
    """
    return {name.lower(): _lasting(value) for name, value in headers.items()}


def _lasting(value: str) -> object:
    if token := re.fullmatch(_JWT, value):
        with contextlib.suppress(ValueError):
            claims = json.loads(base64.urlsafe_b64decode(token[1] + "=="))
            if isinstance(claims, dict):
                return {name: claims[name] for name in claims if name not in _OF_ONE_TOKEN}
    return value
