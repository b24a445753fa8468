"""No order of events runs a body twice for one yes, or without one.

The model knows nothing of ids or claims. Each fresh call begins a conversation, and a body is
charged to the conversation whose request it ran in, or to the approval that a person gave.
"""

import asyncio
import collections
import contextvars
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, multiple, rule
from support.rounds import CAN_ASK, NO, YES, send

from mcptoolforge import Context, Depends, MCPServer
from mcptoolforge._store import ledger
from mcptoolforge.testing import MCPTestClient

# The conversation that a request belongs to, and the question to which it carries a yes.
request = contextvars.ContextVar("request")
replicas = st.sampled_from([0, 1])
responses = st.sampled_from([YES, YES, YES, NO, {"action": "other"}])


class Shop(RuleBasedStateMachine):
    rounds = Bundle("rounds")

    def __init__(self):
        super().__init__()
        self.loop, self.folder = asyncio.Runner(), tempfile.TemporaryDirectory()
        self.price, self.next_body, self.conversations = 1, "returns", 0
        self.accepted = collections.defaultdict(set)
        self.approvals, self.runs = collections.Counter(), []
        self.server = self.make_server()
        self.clients = [self.connect(), self.connect()]

    def make_server(self):
        server = MCPServer("shop")

        async def body(question):
            self.runs.append((*request.get(), question))
            behaviour, self.next_body = self.next_body, "returns"
            await asyncio.sleep(0)
            if behaviour == "changes the price":
                self.price += 1
            elif behaviour != "returns":
                raise behaviour()

        async def wrapping(ctx: Context):
            if ctx.client_capabilities:
                await ctx.elicit("Wrap it?")

        @server.write(confirm=lambda: f"gated {self.price}")
        async def gated():
            await body(f"gated {self.price}")

        @server.write(confirm=lambda: f"wrapped {self.price}")
        async def wrapped(_=Depends(wrapping)):
            await body(f"wrapped {self.price}")

        @server.write(confirm=False)
        async def inline(ctx: Context):
            await ctx.confirm(question := f"inline {self.price}")
            await body(question)

        @server.middleware
        async def retry(context, call_next):
            try:
                return await call_next()
            except Exception:
                return await call_next()

        return server

    def connect(self):
        return MCPTestClient(self.server, store=str(Path(self.folder.name, "store.db")))

    async def deliver(self, replica, conversation, params, can_ask):
        request.set((conversation, can_ask))
        return await send(self.clients[replica], params, CAN_ASK if can_ask else {})

    @rule(
        target=rounds,
        replica=replicas,
        tool=st.sampled_from(["gated", "wrapped", "inline"]),
        can_ask=st.booleans(),
        extra=st.sampled_from([{}, {"inputResponses": {"confirm": YES}}]),
    )
    def call(self, replica, tool, can_ask, extra):
        self.conversations += 1
        reply = self.loop.run(
            self.deliver(replica, self.conversations, {"name": tool} | extra, can_ask)
        )
        return (self.conversations, reply) if reply.questions else multiple()

    @rule(
        target=rounds,
        asked=rounds,
        copies=st.lists(st.tuples(replicas, responses), min_size=1, max_size=3),
        can_ask=st.sampled_from([True, True, False]),
        cancel_after=st.none() | st.integers(0, 3),
    )
    def answer(self, asked, copies, can_ask, cancel_after):
        """Any round that was ever seen is answered, in several ways at once."""
        conversation, round = asked
        if any(response == YES for _, response in copies):
            self.accepted[conversation] |= set(round.questions.values())

        async def race():
            calls = [
                asyncio.create_task(self.deliver(at, conversation, round.answered(each), can_ask))
                for at, each in copies
            ]
            if cancel_after is not None:
                for _ in range(cancel_after):
                    await self.clients[copies[0][0]].audit_async()
                calls[0].cancel()
            await asyncio.wait(calls)
            await self.settle()
            return [call.result() for call in calls if not call.cancelled()]

        return multiple(*((conversation, each) for each in self.loop.run(race()) if each.questions))

    async def settle(self):
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)

    @rule(approved=st.sampled_from([True, True, False]))
    def answer_in_a_terminal(self, approved):
        for each in self.loop.run(self.clients[0]._store.ledger.waiting()):
            self.loop.run(self.clients[0].approve_async(each.code, approved))
            self.approvals[each.question] += approved

    @rule(price=st.integers(1, 2))
    def change_the_question(self, price):
        self.price = price

    @rule(behaviour=st.sampled_from(["changes the price", ValueError, asyncio.CancelledError]))
    def spoil_the_next_body(self, behaviour):
        self.next_body = behaviour

    @rule(replica=replicas)
    def restart(self, replica):
        self.clients[replica]._store.close()
        self.clients[replica] = self.connect()

    @rule()
    def purge_with_a_clock_that_is_far_ahead(self):
        kept, ledger.KEPT_AFTER_EXPIRY = ledger.KEPT_AFTER_EXPIRY, -1e6
        try:
            self.loop.run(self.clients[0]._store.ledger.purge())
        finally:
            ledger.KEPT_AFTER_EXPIRY = kept

    @invariant()
    def each_run_has_a_yes_of_its_own(self):
        spent, approvals = set(), self.approvals.copy()
        for conversation, can_ask, question in self.runs:
            if question in self.accepted[conversation] and conversation not in spent:
                spent.add(conversation)
            else:
                approvals[question] -= 1
                assert not can_ask and approvals[question] >= 0, self.runs

    def teardown(self):
        self.loop.close()
        for client in self.clients:
            client._store.close()
        self.folder.cleanup()


TestShop = Shop.TestCase
TestShop.settings = settings(
    max_examples=40,
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
