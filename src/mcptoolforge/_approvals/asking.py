"""The caller's own yes, for a host that cannot ask for it: by a card, or on a page.

Their code is loaded at first need. `_writes/consent.py` has stored the request that they answer.
"""

import time
from collections.abc import Awaitable
from functools import cached_property
from typing import TYPE_CHECKING

from mcptoolforge._calls.call import Call, Handler
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol.apps import CARD_URI
from mcptoolforge._protocol.content import text_block
from mcptoolforge._protocol.outcomes import Outcome

if TYPE_CHECKING:
    from mcptoolforge._approvals.card.lists import CardLists
    from mcptoolforge._approvals.wait_for_page import Holding

# Many hosts give up on a call after a minute.
_LONGEST_HOLD = 45.0
_OR_ON_THE_PAGE = "A page has been opened in the person's browser. They can answer there instead."


class Asking:
    def __init__(self, host: Host, converse: Handler) -> None:
        """`converse` takes a call through all the rounds that one request has."""
        self._host = host
        self._converse = converse
        self._lists: CardLists | None = None

    def forget_lists(self) -> None:
        self._lists = None

    def cards_for(self, call: Call) -> "CardLists | None":
        if not call.wants_cards:
            return None
        from mcptoolforge._approvals.card.lists import CardLists

        lists = self._lists = self._lists or CardLists(self._host)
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

        return await answers.answer(call, self._converse)

    @cached_property
    def _holding(self) -> "Holding":
        from mcptoolforge._approvals.wait_for_page import Holding

        return Holding(self._host.run)

    async def see_through(self, call: Call, outcome: Outcome) -> Outcome:
        """Hold a call that waits for a yes.

        Return its result if the yes comes in time, or else a reply that offers every way to answer.
        """
        deadline = time.monotonic() + _LONGEST_HOLD
        # Middleware may have replaced the refusal with a result.
        while call.waiting and outcome.fields.get("isError"):
            request = call.waiting.request
            if await self._holding.is_answered_by(call.waiting, deadline):
                call.error = call.middleware_error = call.waiting = None
                call.open_journal().end_round()
                outcome = await self._converse(call)
                continue
            if self._holding.has_page(request):
                content = [*outcome.fields["content"], text_block(_OR_ON_THE_PAGE)]
                outcome = Outcome(outcome.fields | {"content": content})
            lists = self.cards_for(call)
            if lists and request.tool in lists.carded:
                from mcptoolforge._approvals.card import answers

                return await answers.with_ticket(call, request, outcome)
            break
        return outcome
