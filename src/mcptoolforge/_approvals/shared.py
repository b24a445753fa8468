"""What the calls, the tasks and the pages of one run have in common."""

import weakref
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mcptoolforge._calls.call import Call
from mcptoolforge._extensions.extension import Host
from mcptoolforge._tasks.extension import TasksExtension
from mcptoolforge.errors import ConfigurationError, RuleRefusedError

if TYPE_CHECKING:
    from mcptoolforge._approvals.inbox.served import ServedInbox
    from mcptoolforge._approvals.request import YesRequest
    from mcptoolforge._approvals.requests import Requests


class Confirmation(NamedTuple):
    """A round has ended because its caller's own yes is awaited in the store."""

    request: "YesRequest"
    # True if the person has just agreed to open the inbox, so that an answer may come soon.
    is_on_its_way: bool


class SharedByRun:
    def __init__(self, host: Host, tasks: TasksExtension) -> None:
        self.host = host
        self.tasks = tasks
        # Set over HTTP if the server has an `Inbox`, and by the console and the test client.
        self.inbox: ServedInbox | None = None
        self.to_confirm: weakref.WeakKeyDictionary[Call, Confirmation] = weakref.WeakKeyDictionary()
        self.made_by_cards: weakref.WeakSet[Call] = weakref.WeakSet()

    @cached_property
    def requests(self) -> "Requests":
        from mcptoolforge._approvals.requests import Requests

        return Requests(self.host.run.store)

    def follow_task(self, task_id: str) -> None:
        self.tasks.runner.follow(task_id, has_changed=True)

    def require_approvers(self, tool: str, rule: str) -> None:
        """Refuse a call that needs other people's yes, if they have no way to answer."""
        if self.inbox:
            self.check_set_up()  # The rule may have come since start-up.
            return
        why = "this server has no inbox. Its operator can set inbox=Inbox(...)"
        if self.host.run.transport == "stdio":
            why = "on stdio nobody else can sign in. Use this server over HTTP, with an inbox"
        message = f"Tool '{tool}' did not run. It needs other people's approval, and {why}."
        raise RuleRefusedError(message, rule)

    def check_set_up(self) -> None:
        """Raise unless the server has all that an `Approval` rule needs."""
        settings, needs = self.host.run.settings, "A tool has an Approval rule, which needs"
        if self.inbox is None:
            raise ConfigurationError(
                f"{needs} an inbox where people can answer. Give the server inbox=Inbox(), "
                "with Inbox from mcptoolforge.approvals, or add the table "
                "[tool.mcptoolforge.inbox] to pyproject.toml."
            )
        if not self.tasks.has_engine:
            raise ConfigurationError(
                f"{needs} the extra 'tasks'. Install the package again with it."
            )
        if not (settings.auth or settings.allow_anonymous or self.inbox.is_for_development):
            raise ConfigurationError(
                f"{needs} to know its callers, or an approver could approve their own request. "
                "Give the server an auth=, or accept that with allow_anonymous=True."
            )
