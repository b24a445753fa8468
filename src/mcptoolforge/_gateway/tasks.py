"""An upstream's task that a client follows. Its id is signed, so no other caller can use it."""

import base64
import hmac
import json
from typing import NamedTuple

from mcptoolforge._calls.call import Call
from mcptoolforge._client.errors import BadReplyError
from mcptoolforge._gateway.messages import outcome_of
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.journal import digest
from mcptoolforge._store.stops import Stoppable, names_of_caller
from mcptoolforge.errors import ProtocolError


class HandedTask(NamedTuple):
    upstream: str
    # The id that the upstream gave it.
    own_id: str
    # None unless a write or an outbound call began it.
    stoppable: Stoppable | None


async def handed_out(upstream: str, call: Call, task: JSON) -> Outcome:
    if not isinstance(task.get("taskId"), str):
        raise BadReplyError("its task has no id")
    named = [upstream, task["taskId"]]
    if stoppable := call.stoppable:
        other_names = sorted(set(stoppable.caller_names) - _names_of_caller(call))
        named += [stoppable.tool, other_names, list(stoppable.tool_names)]
    payload = base64.urlsafe_b64encode(json.dumps(named).encode()).decode()
    task_id = f"{payload}.{await _signature(call, payload)}"
    fields = outcome_of(call, "tasks/get", task | {"taskId": task_id}).fields
    return Outcome(fields, kind="task")


async def named_in(call: Call) -> HandedTask | None:
    """None unless the request names a task that this caller was given."""
    task_id = call.params.get("taskId")
    if not (isinstance(task_id, str) and task_id.isascii() and "." in task_id):
        return None
    payload, _, signature = task_id.partition(".")
    if not hmac.compare_digest(signature, await _signature(call, payload)):
        return None
    upstream, own_id, *of_a_write = json.loads(base64.urlsafe_b64decode(payload))
    if not of_a_write:
        return HandedTask(upstream, own_id, None)
    tool, other_names, tool_names = of_a_write
    names = _names_of_caller(call).union(other_names)
    return HandedTask(upstream, own_id, Stoppable(tool, names, tool_names))


async def refuse_answer_if_stopped(call: Call, task: HandedTask) -> None:
    """The task goes on waiting, so the answer can be sent again once the stop has ended."""
    if call.method != "tasks/update" or task.stoppable is None:
        return
    if stop := await call.run.store.stops.covering(task.stoppable):
        raise ProtocolError(
            INVALID_PARAMS,
            f"Tool '{task.stoppable.tool}' has begun and asked a question, and the answer was not "
            f"passed on. {stop.explanation}",
        )


def _names_of_caller(call: Call) -> frozenset[str]:
    return names_of_caller(call.caller.identity, *call.caller.names)


async def _signature(call: Call, payload: str) -> str:
    secret = await call.run.store.ledger.secret()
    return digest(["upstream task", call.run.name, call.caller.identity, payload], secret)[:32]
