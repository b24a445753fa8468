"""Requests for a yes, as one run of a server uses them. All the rest is loaded at first need."""

import time
from collections.abc import Awaitable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from mcptoolforge._approvals.shared import SharedByRun
from mcptoolforge._calls.call import Call, Handler
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol.apps import CARD_URI
from mcptoolforge._protocol.content import text_block
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._tasks.extension import TasksExtension
from mcptoolforge._tasks.jobs import Job
from mcptoolforge._tools.spec import ToolSpec

if TYPE_CHECKING:
    from mcptoolforge._approvals.card.lists import CardLists
    from mcptoolforge._approvals.inbox.served import ServedInbox
    from mcptoolforge._approvals.opening import CallsRequest
    from mcptoolforge._approvals.wait_for_page import PageWaiter
    from mcptoolforge._writes.subject import Subject

# Many hosts give up on a call after a minute.
_LONGEST_WAIT = 45.0
_OR_ON_THE_PAGE = "A page has been opened in the person's browser. They can answer there instead."


class ApprovalService:
    def __init__(self, host: Host, tasks: TasksExtension, converse: Handler) -> None:
        """`converse` takes a call through all the rounds that one message has."""
        self._host = host
        self._converse = converse
        self._shared = SharedByRun(host, tasks)
        self._card_lists: CardLists | None = None
        tasks.find_job, tasks.has_other_jobs = self._job_of, self._takes_approvals

    # The inbox.

    def open_inbox_over_http(self, endpoint_path: str) -> "ServedInbox":
        """Check the settings without any I/O, since some runs are made only to be checked."""
        from mcptoolforge._approvals.inbox.served import over_http

        return self._use(over_http(self._host.run, endpoint_path, self._shared.follow_task))

    def open_inbox_for_development(self) -> "ServedInbox":
        """For the console and the test client, whether or not the server has an `Inbox`."""
        from mcptoolforge._approvals.inbox.served import for_development

        inbox = self._shared.inbox
        return inbox or self._use(for_development(self._host.run, self._shared.follow_task))

    def _use(self, inbox: "ServedInbox") -> "ServedInbox":
        self._shared.inbox, self._host.run.has_inbox = inbox, True
        return inbox

    def _takes_approvals(self) -> bool:
        return self._shared.inbox is not None and self._host.toolbox.has_approval_rules()

    # Start-up and shutdown.

    def check(self) -> None:
        could_approve = self._shared.inbox or self._host.run.transport != "stdio"
        if could_approve and self._host.toolbox.has_approval_rules():
            self._shared.check_set_up()

    def start(self) -> None:
        inbox, tasks = self._shared.inbox, self._shared.tasks
        if inbox is None or inbox.is_for_development:
            return
        inbox.start()
        for tool, rule in self._host.toolbox.approval_rules():
            # Approvers that a function names are checked later, with each request.
            by, escalate_to = (
                [e] if isinstance(e, str) else [] for e in (rule.by, rule.escalate_to)
            )
            inbox.check_approvers(tool, by, escalate_to)
        # Requests may wait from before a rule was taken away, so any inbox needs the runner.
        if tasks.has_engine:
            tasks.runner.wants_warm_engine = self._takes_approvals()
            tasks.runner.watch()

    async def stop(self) -> None:
        if "_page_waiter" in vars(self):  # The waiter is made at its first use.
            await self._page_waiter.stop()
        if self._shared.inbox:
            await self._shared.inbox.stop()

    # For tools and tasks.

    def find_requests(self, subject: "Subject") -> "CallsRequest":
        from mcptoolforge._approvals.opening import CallsRequest

        if subject.policy.may_be_asked:
            purge = self._host.run.store.purge
            purge.end_lapsed_requests = self._shared.requests.end_lapsed_in_this_thread
        return CallsRequest(subject, self._shared)

    def added_tools(self) -> Mapping[str, ToolSpec]:
        return self._tools if self._takes_approvals() else {}

    @cached_property
    def _tools(self) -> Mapping[str, ToolSpec]:
        from mcptoolforge._approvals.tools import RequestTools

        return RequestTools(self._shared).specs

    def _job_of(self, task: JSON) -> Job:
        if not task.keys() & {"request", "shared_id"}:
            return Job(self._host, task)
        from mcptoolforge._approvals.approved_runs import ApprovedRun, ConfirmedRun

        if "request" in task:
            return ApprovedRun(self._shared, task, task["request"])
        return ConfirmedRun(self._shared, task, task["shared_id"])

    # The card.

    def forget_lists(self) -> None:
        self._card_lists = None

    def cards_for(self, call: Call) -> "CardLists | None":
        if not call.wants_cards:
            return None
        from mcptoolforge._approvals.card.lists import CardLists

        lists = self._card_lists = self._card_lists or CardLists(self._host)
        return lists if lists.carded else None

    def list_tools(self, without_cards: Handler, call: Call) -> Awaitable[Outcome]:
        lists = self.cards_for(call)
        return lists.tools.page(call) if lists else without_cards(call)

    async def read_resource(self, read_another: Handler, call: Call) -> Outcome:
        lists = self.cards_for(call) if call.params.get("uri") == CARD_URI else None
        return lists.page(call) if lists else await read_another(call)

    async def answer_card(self, call: Call) -> Outcome:
        if call.method != "tools/call" or not self.cards_for(call):
            return await self._converse(call)
        from mcptoolforge._approvals.card import answers

        return await answers.answer(self._shared, call, self._converse)

    # A call that waits for its caller's own yes.

    @cached_property
    def _page_waiter(self) -> "PageWaiter":
        from mcptoolforge._approvals.wait_for_page import PageWaiter

        return PageWaiter(self._host.run, self._shared.requests)

    async def see_through(self, call: Call, outcome: Outcome) -> Outcome:
        """Give the write's result if a yes comes soon, or else offer every way to answer."""
        deadline = time.monotonic() + _LONGEST_WAIT
        # Middleware may have replaced the refusal with a result.
        while (waiting := self._shared.to_confirm.pop(call, None)) and outcome.is_error:
            if await self._page_waiter.is_answered_by(waiting, deadline):
                call.error = call.middleware_error = None
                call.open_journal().end_round()
                outcome = await self._converse(call)
                continue
            if self._page_waiter.has_page(waiting.request):
                content = [*outcome.fields["content"], text_block(_OR_ON_THE_PAGE)]
                outcome = Outcome(outcome.fields | {"content": content})
            lists = self.cards_for(call)
            if lists and waiting.request.tool in lists.carded:
                from mcptoolforge._approvals.card import answers

                return await answers.with_ticket(call, waiting.request, outcome)
        return outcome
