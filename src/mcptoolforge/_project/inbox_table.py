"""`[tool.mcptoolforge.inbox]`: an `Inbox` with no Python. People sign in by the table `auth`."""

import dataclasses
import os
from typing import Any

from mcptoolforge._approvals.config import InboxConfig
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.approvals import Inbox
from mcptoolforge.errors import ConfigurationError

_KEYS = ("settle", "url", "max_waiting", "notify_env")


@dataclasses.dataclass(frozen=True)
class InboxTable:
    """The inbox's table.

    The secret URLs for notices are read only when serving HTTP, so other commands need none.
    """

    table: dict[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.table, dict):
            raise ConfigurationError("inbox must be a table, which may be empty.")
        for key in self.table:
            if key == "notify":
                raise ConfigurationError(
                    "keep the URLs of notices out of this file, since they hold secrets. Put them "
                    "in a variable, and name that with inbox.notify_env."
                )
            if key not in _KEYS:
                raise ConfigurationError(f"inbox has no key '{key}'{suggestion(key, _KEYS) or '.'}")
        if not isinstance(self.table.get("notify_env", ""), str):
            raise ConfigurationError("inbox.notify_env must be the name of a variable.")
        self._inbox([])

    def _inbox(self, notify: list[str]) -> Inbox:
        settings = {key: value for key, value in self.table.items() if key != "notify_env"}
        return Inbox(notify=notify, **settings)

    def __inbox_config__(self, sends_notices: bool) -> InboxConfig:
        variable, notify = self.table.get("notify_env"), []
        if variable and sends_notices:
            notify = os.environ.get(variable, "").split()
            if not notify:
                raise ConfigurationError(f"Set {variable} to the Apprise URLs for notices.")
        return self._inbox(notify).__inbox_config__(sends_notices)
