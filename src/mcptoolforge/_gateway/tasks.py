"""An upstream's task in a client's hands. Its id says whose it is, so nobody else can use it."""

import base64
import hmac
import json

from mcptoolforge._calls.call import Call
from mcptoolforge._client.errors import BadReplyError
from mcptoolforge._gateway.messages import outcome_of
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.journal import digest


async def handed_out(upstream: str, call: Call, task: JSON) -> Outcome:
    if not isinstance(task.get("taskId"), str):
        raise BadReplyError("its task has no id")
    payload = base64.urlsafe_b64encode(json.dumps([upstream, task["taskId"]]).encode()).decode()
    task_id = f"{payload}.{await _signature(call, payload)}"
    fields = outcome_of(call, "tasks/get", task | {"taskId": task_id}).fields
    return Outcome(fields, kind="task")


async def named_in(call: Call) -> tuple[str, str] | None:
    """The upstream and its own id, if the request names a task that this caller was given."""
    task_id = call.params.get("taskId")
    if not (isinstance(task_id, str) and task_id.isascii() and "." in task_id):
        return None
    payload, _, signature = task_id.partition(".")
    if not hmac.compare_digest(signature, await _signature(call, payload)):
        return None
    upstream, own_id = json.loads(base64.urlsafe_b64decode(payload))
    return upstream, own_id


async def _signature(call: Call, payload: str) -> str:
    secret = await call.run.store.ledger.secret()
    return digest(["upstream task", call.run.name, call.caller.identity, payload], secret)[:32]
