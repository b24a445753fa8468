"""An inbox where people confirm their own writes, and approve other people's."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from mcptoolforge._approvals.config import INBOX_PATH, InboxConfig
from mcptoolforge._approvals.notices.destinations import Webhook, checked
from mcptoolforge._run.callers import Principal
from mcptoolforge.errors import ConfigurationError

__all__ = ["Inbox", "Webhook"]

_SITE = r"https?://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?(/[A-Za-z0-9._~%/-]*)?"


class Inbox:
    """Serves `/approvals` over HTTP. Give it to a server as `MCPServer(..., inbox=Inbox())`.

    Args:
        auth: How people sign in: a `Login`, or a verifier of tokens that the MCP endpoint does
            not accept. Leave it out if the server has a `Login`.
        notify: Where to announce requests: Apprise URLs, and `Webhook` objects.
        settle: The scope of operators. They may settle unknown outcomes, revoke any grant, and
            stop and resume writes.
        url: The server's public address, with any prefix that it is mounted under, for links.
            A `Login` or `resource_url` also gives it.
        identify: Gives the same name for a person as a caller and as an approver, such as their
            e-mail address. It is needed where the two sign in in different ways.
        max_waiting: How many requests of one caller may wait for approval.
    """

    def __init__(
        self,
        *,
        auth: Any = None,
        notify: Sequence[str | Webhook] = (),
        settle: str | None = None,
        url: str | None = None,
        identify: Callable[[Principal], str | None] | None = None,
        max_waiting: int = 100,
    ) -> None:
        is_auth = auth is None or callable(auth) or hasattr(auth, "__attach__")
        _require(is_auth, "auth", "a Login, or a function that verifies a token")
        is_scope = isinstance(settle, str) and len(settle.split()) == 1
        _require(settle is None or is_scope, "settle", 'one scope, such as "operations"')
        is_site = isinstance(url, str) and re.fullmatch(_SITE, url)
        _require(url is None or is_site, "url", "an address such as https://mcp.example.com")
        is_plain = callable(identify) and not inspect.iscoroutinefunction(identify)
        _require(identify is None or is_plain, "identify", "a plain function of a Principal")
        _require(type(max_waiting) is int and max_waiting > 0, "max_waiting", "1 or more")
        site = url.rstrip("/").removesuffix(INBOX_PATH) if url else None
        self._config = InboxConfig(auth, checked(notify), settle, site, identify, max_waiting)

    def __inbox_config__(self, sends_notices: bool) -> InboxConfig:
        return self._config if sends_notices else self._config._replace(destinations=())


def _require(holds: object, name: str, wanted: str) -> None:
    if not holds:
        raise ConfigurationError(f"Inbox({name}=) must be {wanted}.")
