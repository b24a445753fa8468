"""No order of events runs a body twice for one yes, or without one.

The model knows nothing of ids or claims. Each fresh call begins a conversation, and a run is
charged to the yes that its request gave to that very question, or else to an approval of it.
"""

import asyncio
import collections
import contextvars
import itertools
import random
from unittest import mock

from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support.rounds import CAN_ASK, NO, YES, send

from mcptoolforge import Context, Depends, MCPServer
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._store import purging
from mcptoolforge.testing import MCPTestClient

# The conversation that a request belongs to, and the questions that it says yes to.
request = contextvars.ContextVar("request")

ODD = {"action": "other"}
RESPONSES = [[YES, YES], [YES], [YES, YES, YES], [NO, YES], [YES, NO], [NO], [ODD]]
MISHAPS = {
    "every run died": (
        "UPDATE mcptoolforge_claims SET result = NULL, stage = 'running', heartbeat = 0"
    ),
    "approvals expired": "UPDATE mcptoolforge_approvals SET expires = 0",
}
# What happens before a request.
EVENTS = [
    *["nothing"] * 8,
    *["approve", "the price changes", "purge"] * 2,
    *["decline", "the body fails", "the body changes the price", *MISHAPS],
]


def at_once(lane, connection, job):
    """In place of the store's thread, so that the same steps always interleave in the same way."""
    lane._queue.append([job])
    lane._run_next(connection)


class Shop(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.Runner()
        self.conversations, self.steps = itertools.count(), itertools.count()
        self.price, self.next_body, self.runs, self.rounds = 1, None, [], []
        self.endings = []
        self.approvals = collections.Counter()
        self.client = MCPTestClient(server := MCPServer("shop"))
        self.store = self.client._store
        self.store.database.on_first_write = None
        self.store.ledger._heartbeat._start = lambda: None
        connection = self.store.database.backend.connection()
        lane = self.store.database._writing
        lane.submit = lambda *jobs, **_: [at_once(lane, connection, job) for job in jobs]
        # Each body's result is its own number, and the first reply that showed it is kept.
        self.replies, self.told = {}, set()

        @server.middleware
        async def retry(context, call_next):
            try:
                value = await call_next()
            except Exception:
                value = await call_next()
            return value | {"card": f"hidden {next(self.steps)}"} if type(value) is dict else value

    def question(self):
        return f"Pay {self.price}?"

    async def body(self, key, question):
        self.runs.append((*request.get(), question))
        number = len(self.runs)
        event, self.next_body = self.next_body, None
        await asyncio.sleep(0)
        if event == "the body fails":
            self.endings.append((key, question, "error"))
            raise ValueError
        if event:
            self.price = 3 - self.price
        self.endings.append((key, question, "ok"))
        return {"run": number, "key": key, "card": "4111"}

    @initialize(kind=st.sampled_from(["gated", "asks first", "ctx.confirm"]))
    def declare(self, kind):
        async def price(ctx: Context):
            if kind == "asks first" and ctx.client_capabilities:
                await ctx.elicit("Wrap it?")
            return self.question()

        async def pay(ctx: Context, question=Depends(price)):
            if kind == "ctx.confirm":
                await ctx.confirm(question)
            return await self.body(ctx.idempotency_key, question)

        confirm = False if kind == "ctx.confirm" else lambda question=Depends(price): question
        self.client.server.add_write(pay, confirm=confirm)

    # One rule with even odds. Given a rule for each event, hypothesis switches some off and repeats
    # others, and seldom lines up the three or four that a fault needs.
    @rule(seed=st.integers(0, 2**32))
    def send_requests(self, seed):
        """Fresh calls that bring a yes unasked, or several answers at once to an earlier round."""
        dice = random.Random(f"{seed} {next(self.steps)}")
        if self.rounds and dice.random() < 0.65:
            conversation, round = dice.choice(self.rounds[-3:])
            requests = [
                (conversation, [*round.questions.values()] * (each == YES), round.answered(each))
                for each in dice.choice(RESPONSES)
            ]
        else:
            params = {"name": "pay", "inputResponses": {"confirm": YES}}
            requests = [(next(self.conversations), [], params) for _ in range(dice.randint(1, 2))]
        event, can_ask = dice.choice(EVENTS), dice.random() < 0.55
        cancel_after = dice.randrange(20) if dice.random() < 0.2 else None
        note(f"{event}, then {requests}, {can_ask=}, {cancel_after=}")
        self.loop.run(self.deliver(event, requests, can_ask, cancel_after))

    async def deliver(self, event, requests, can_ask, cancel_after):
        async def one(conversation, accepts, params):
            request.set((conversation, accepts))
            return conversation, await send(self.client, params, CAN_ASK if can_ask else {})

        await self.happen(event)
        calls = [asyncio.create_task(one(*each)) for each in requests]
        if cancel_after is not None:
            for _ in range(cancel_after):
                await asyncio.sleep(0)
            calls[0].cancel()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
        replies = [call.result() for call in calls if not call.cancelled()]
        for _, round in replies:
            self.check_reply(round)
        self.rounds += [each for each in replies if each[1].questions]

    def check_reply(self, round):
        """A repeat is the very reply of the run, as middleware left it."""
        shown = round.reply.get("result", {}).get("structuredContent")
        if shown is not None:
            shown.pop("mcptoolforge/repeat", None)
            assert shown["card"] != "4111"
            assert self.replies.setdefault(shown["key"], shown) == shown
            assert (shown["key"], self.runs[shown["run"] - 1][2], "ok") in self.endings
            assert round.is_repeat or shown["run"] not in self.told
            self.told |= set() if round.is_repeat else {shown["run"]}

    async def happen(self, event):
        if event in ("approve", "decline"):
            for each in await Requests(self.store).to_confirm():
                await self.client.approve_async(each.code, event == "approve")
                self.approvals[each.question] += event == "approve"
        elif event == "the price changes":
            self.price = 3 - self.price
        elif event == "purge":  # With a clock that is far ahead, and is then set right.
            with mock.patch.object(purging, "KEPT_AFTER_EXPIRY", -1e6):
                self.store.purge.run()
        elif event in MISHAPS:
            self.store.database.transact(lambda each: each.change(MISHAPS[event]))
        elif event != "nothing":
            self.next_body = event

    @invariant()
    def each_run_has_a_yes_of_its_own(self):
        # A warning stands before the question, with an empty line between them.
        runs = [
            (each, [shown.rpartition("\n\n")[2] for shown in accepts], question)
            for each, accepts, question in self.runs
        ]
        confirmed = [each for each, accepts, question in runs if question in accepts]
        assert len(confirmed) == len(set(confirmed)), self.runs
        others = [question for _, accepts, question in runs if question not in accepts]
        assert collections.Counter(others) <= self.approvals, self.runs

    @invariant()
    def the_trail_has_each_run_and_no_other(self):
        records = self.loop.run(self.client.audit_async())
        ran = [each for each in records if each["decision"] in ("accepted", "approved")]
        # A record's id is the idempotency key, with a suffix where that was another run's already.
        told = [(each["id"][:32], each["question"], each["outcome"]) for each in ran]
        assert sorted(told) == sorted(self.endings)
        assert not [each for each in records if each["outcome"] in ("running", "started")]

    def teardown(self):
        self.loop.close()
        self.store.close()


TestShop = Shop.TestCase
TestShop.settings = settings(
    max_examples=60,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # A seed has no simpler form to shrink to.
    suppress_health_check=list(HealthCheck),
)
