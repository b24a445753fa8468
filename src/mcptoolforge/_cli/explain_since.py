"""`mcptoolforge explain --since`: which recorded calls the rules would now decide differently."""

import contextlib
import heapq
from collections.abc import Iterator, Sequence

from mcptoolforge._calls.call import NO_CLIENT, Call
from mcptoolforge._cli import records
from mcptoolforge._cli.terminal import echo, echo_table, one_line
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.revisions import NEWEST
from mcptoolforge._rules.kinds import Budget, Once, seconds_in
from mcptoolforge._run.callers import Caller
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import Query, Record
from mcptoolforge._tools.function_target import FunctionSource
from mcptoolforge._writes.past_calls import (
    CannotTellError,
    PastCalls,
    PastDecision,
    has_reached_rules,
    recorded_arguments,
    recorded_caller,
    recorded_verdict,
)

_SHOWN_FIELDS = ("at", "id", "caller", "tool", "arguments")


def call_of(dispatcher: Dispatcher, name: str, sent: JSON, caller: Caller) -> Call:
    params, client = {"name": name, "arguments": sent}, Client(NEWEST, {}, None, None)
    about = 0, "tools/call", params, client, caller
    return Call(dispatcher.run, *about, NO_CLIENT, dispatcher.resources.contents)


async def compare(dispatcher: Dispatcher, stores: Sequence[Store], since: float) -> JSON:
    past = PastCalls(since)
    found: JSON = {"same": 0, "different": [], "cannot_tell": []}
    for record in _records(stores, since - _longest_window(dispatcher)):
        if record.place.at < since:
            with contextlib.suppress(CannotTellError):
                await _verdict(dispatcher, past, record)
            continue
        was = recorded_verdict(record)
        try:
            now = await _verdict(dispatcher, past, record)
        except CannotTellError as why:
            found["cannot_tell"].append(_shown(record, was) | {"why": str(why)})
            continue
        if now.decision == was.decision:
            found["same"] += 1
        else:
            found["different"].append(_shown(record, was) | {"now": now.decision, "rule": now.rule})
    return found


def _records(stores: Sequence[Store], since: float) -> Iterator[Record]:
    streams = [store.trail.stream(Query("all", since)) for store in stores]
    return filter(has_reached_rules, heapq.merge(*streams, key=lambda record: record.place))


def _longest_window(dispatcher: Dispatcher) -> float:
    """The longest window of any `Once` or `Budget`.

    A write that much older than the first call may still hold a key or a part of a budget.
    """
    longest = 0.0
    for tool in dispatcher.toolbox.served():
        served = dispatcher.toolbox.get(tool.name)
        for each in served.rulebook.rules if served and served.rulebook else ():
            if isinstance(each.rule, Once | Budget):
                longest = max(longest, seconds_in(each.rule.within))
    return longest


async def _verdict(dispatcher: Dispatcher, past: PastCalls, record: Record) -> PastDecision:
    sent = recorded_arguments(record)
    served = dispatcher.toolbox.get(record.tool)
    if served is None:
        raise CannotTellError("The server has no such tool now.")
    call = call_of(dispatcher, served.name, sent, recorded_caller(record))
    now = await past.verdict(record, call, served.policy, served.target, sent)
    is_ungated_function = (
        isinstance(served.spec.source, FunctionSource) and not served.policy.is_gated
    )
    if (
        is_ungated_function
        and now.decision == "allow"
        and recorded_verdict(record) == PastDecision("ask")
    ):
        return PastDecision("ask")  # The question came from `ctx.confirm`, which no rule answers.
    return now


def _shown(record: Record, was: PastDecision) -> JSON:
    exported = records.exported(record)
    return {name: exported[name] for name in _SHOWN_FIELDS} | {"was": was.decision}


def echo_comparison(found: JSON) -> None:
    different, unsure = found["different"], found["cannot_tell"]
    rows = [_row(each, each["now"], each["rule"] or "as declared") for each in different]
    rows += [_row(each, "cannot tell", each["why"]) for each in unsure]
    if rows:
        echo_table([("WHEN (UTC)", "TOOL", "WAS", "NOW", "ARGUMENTS", "WHY"), *rows])
        echo()
    total = found["same"] + len(different) + len(unsure)
    echo(
        f"Recorded calls: {total:,}. Decided differently: {len(different):,}. "
        f"Cannot tell: {len(unsure):,}."
    )


def _row(call: JSON, now: str, why: str) -> list[str]:
    when = call["at"][:19].replace("T", " ")
    arguments = records.arguments_cell(call["arguments"])
    return [one_line(cell) for cell in (when, call["tool"], call["was"], now, arguments, why)]
