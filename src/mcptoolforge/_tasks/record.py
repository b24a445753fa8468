"""A task's record, and each change to it. A change runs inside the store's transaction."""

import time
from datetime import UTC, datetime

from mcptoolforge._calls import tracing
from mcptoolforge._calls.call import Call, Channel
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.outcomes import error_outcome
from mcptoolforge._protocol.revisions import REVISIONS
from mcptoolforge._questions.journal import Journal
from mcptoolforge._run.callers import Caller
from mcptoolforge._store.sealing import Sealer
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge._writes import circumstances

_POLL_EVERY_MS = 500
_LONGEST_PAUSE = 30.0
# The key in the record of a task that does not run until it is released.
_IS_PARKED = "is_held"
# These parts of a journal may hold secrets.
_SEALED_IN_JOURNAL = ("answers", "relayed")


def new(task_id: str, call: Call, tool: ToolSpec) -> JSON:
    now, ttl, journal = time.time(), call.run.settings.task_ttl, call.open_journal().state()
    if not tool.declared.is_gated:
        # A question from the tool's function may stay open for as long as the task lasts.
        journal["expires"] = call.run.clock.now() + ttl
    return {
        "id": task_id,
        "owner": call.caller.identity,
        "scopes": list(call.run.scopes_of(tool)),
        # The id of its write's audit record, by which an erasure finds its result.
        "record": journal["id"],
        "status": "working",
        "created": now,
        "updated": now,
        "ttl": ttl,
        "pass": 0,
        # A process reads these fields to decide whether it may run the task.
        "needs": {
            "tool": tool.name,
            "tool_search": call.run.settings.tool_search,
            "is_local": call.run.transport == "stdio",
        },
        "without_elicitation": call.run.without_elicitation,
        "ask_host": call.run.ask_host,
        # `starts` counts the starts of this pass. `body` describes the tool once its body has
        # begun.
        "starts": 0,
        "body": None,
        "keys": [],
        "journal": _sealed_journal(journal, call.run.store.sealer("task")),
        **present(shared_id=journal["id"] if call.open_journal().is_shared else None),
    }


def _sealed_journal(state: JSON, sealer: Sealer) -> JSON:
    private = {name: state[name] for name in _SEALED_IN_JOURNAL if state.get(name)}
    return state | {name: sealer.seal_document(part) for name, part in private.items()}


def _opened_journal(stored: JSON, sealer: Sealer) -> Journal:
    private = {name: _opened(stored[name], sealer) for name in _SEALED_IN_JOURNAL if name in stored}
    return Journal.restored(stored | private)


def _opened(stored: JSON, sealer: Sealer) -> JSON:
    """Decrypt a part of a task, unless it is in clear, as formats 1 and 2 stored it.

    The type is checked because, in those formats, a question's key may also be "sealed".
    """
    return sealer.open_document(stored) if isinstance(stored.get("sealed"), str) else stored


def stored_call(task_id: str, call: Call) -> JSON:
    """A call is stored apart from its task, since it can be large and a task changes often."""
    client = call.client
    meta = circumstances.meta_for_task(call) | tracing.received(call)
    params = present(name=call.params["name"], arguments=call.params.get("arguments"))
    return {
        "params": params | {"_meta": meta | {"progressToken": task_id}},
        "client": [client.revision.version, client.capabilities, client.info],
        "headers": circumstances.headers_for_task(call),
        "circumstances": circumstances.sent_circumstances(call),
        **call.caller.stored(),
    }


def call_of(task: JSON, stored: JSON, host: Host, channel: Channel) -> Call:
    version, capabilities, info = stored["client"]
    client = Client(REVISIONS[version], capabilities, info, None)
    caller = Caller.restored(stored)
    about = task["id"], "tools/call", stored["params"], client, caller
    call = Call(host.run, *about, channel, host.resources.contents)
    call.kept_circumstances = stored.get("circumstances")
    call.journal = _opened_journal(task["journal"], host.run.store.sealer("task"))
    call.journal.made_defaults = stored.get("defaults")
    if stored.get("headers"):
        from starlette.datastructures import Headers

        call.headers = Headers(stored["headers"])
    return call


def summary(task: JSON) -> JSON:
    return present(
        taskId=task["id"],
        status=task["status"],
        statusMessage=task.get("message"),
        createdAt=_moment(task["created"]),
        lastUpdatedAt=_moment(task["updated"]),
        ttlMs=round(task["ttl"] * 1000),
        pollIntervalMs=_POLL_EVERY_MS,
    )


def detail(task: JSON, sealer: Sealer) -> JSON:
    asking = task.get("asking", {})
    requests = {key: _opened(request, sealer) for key, (_, request) in asking.items()}
    ending = {key: sealer.open_document(task[key]) for key in ("result", "error") if key in task}
    return summary(task) | present(inputRequests=requests or None) | ending


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def is_due(task: JSON) -> bool:
    return task["status"] == "working" and not task.get(_IS_PARKED)


def is_under_way(task: JSON) -> bool:
    """True if the task runs or is about to run, and has nothing to wait for."""
    return is_due(task) and "not_before" not in task


def has_ended(task: JSON) -> bool:
    return task["status"] not in ("working", "input_required")


def is_on(task: JSON | None, number: int) -> bool:
    """Whether this pass is still the one that counts."""
    return bool(task and is_due(task) and task["pass"] == number)


def become(task: JSON, status: str, **fields: object) -> None:
    task.pop("not_before", None)
    task.update({"status": status, "updated": time.time(), "message": None, **fields})


def end(task: JSON, status: str, **fields: object) -> None:
    become(task, status, **fields)
    for name in ("call", "journal", "asking", "answers"):  # These fields may hold secrets.
        task.pop(name, None)


def end_with_error(task: JSON, text: str) -> None:
    end(task, "completed", result=error_outcome(text).fields | {"resultType": "complete"})


def next_pass(task: JSON, **fields: object) -> None:
    """Move the task to a new pass, so that the pass that is under way no longer counts."""
    become(task, "working", starts=0, body=None, **fields)
    task["pass"] += 1


def park(task: JSON, message: str) -> None:
    """The task does not run until it is released. Its client sees `message` meanwhile."""
    next_pass(task, message=message, postponements=0, **{_IS_PARKED: True})


def release(task: JSON, expires: float) -> None:
    """Let a parked task run. Its write may be claimed until `expires`."""
    become(task, "working", **{_IS_PARKED: False})
    task["journal"]["expires"] = expires


def end_pause(task: JSON) -> None:
    """If the task waits to be tried again, try it now."""
    if is_due(task) and task.get("not_before", 0) > time.time():
        next_pass(task, postponements=0, not_before=0)


def postpone(task: JSON, message: str) -> None:
    """Try again after a pause, which doubles each time."""
    count = task.get("postponements", 0)
    not_before = time.time() + min(2.0 ** min(count, 10), _LONGEST_PAUSE)
    next_pass(task, message=message, postponements=count + 1, not_before=not_before)


def begin(task: JSON, tool: ToolSpec, is_guarded: bool) -> None:
    declared = tool.declared
    # The write gate never runs a write twice, so a gated call may always be repeated.
    may_repeat = declared.category == "read" or declared.hints.get("idempotentHint")
    task["body"] = {
        "is_write": declared.category == "write",
        "may_repeat": bool(may_repeat or declared.is_gated or is_guarded),
    }


def ask(task: JSON, requests: JSON, journal: JSON, sealer: Sealer) -> None:
    if task.get("is_unwanted"):
        return end(task, "cancelled")
    asking = {}
    for key, request in requests.items():
        shown = key
        while shown in task["keys"]:  # No key may be used twice in the life of a task.
            shown = f"{shown}.{task['pass']}"
        task["keys"].append(shown)
        asking[shown] = [key, sealer.seal_document(request)]
    become(
        task, "input_required", asking=asking, answers={}, journal=_sealed_journal(journal, sealer)
    )


def answer(task: JSON, responses: JSON, sealer: Sealer) -> None:
    if task["status"] != "input_required":
        return
    answers = _opened(task.pop("answers"), sealer)
    for shown in task["asking"].keys() & responses.keys():
        answers[task["asking"].pop(shown)[0]] = responses[shown]
        task["updated"] = time.time()
    if task["asking"]:
        task["answers"] = sealer.seal_document(answers)
    else:
        journal = _opened_journal(task["journal"], sealer)
        journal.take(answers)
        next_pass(task, journal=_sealed_journal(journal.state(), sealer))


def cancel(task: JSON) -> None:
    if task["status"] == "working" and task["body"] and task["body"]["is_write"]:
        # A write that has begun is allowed to finish, and its result is reported.
        task["is_unwanted"] = True
    elif task["status"] in ("working", "input_required"):
        end(task, "cancelled")
