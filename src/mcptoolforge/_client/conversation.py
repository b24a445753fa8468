"""Exchanges of several requests: the pages of a list, the rounds of a call, and polling a task."""

import asyncio
from collections.abc import Awaitable, Callable

from mcptoolforge._client.errors import BadReplyError
from mcptoolforge._protocol.jsonrpc import INTERNAL_ERROR, JSON, encode, present

# Sends a request, and gives its result.
Send = Callable[[str, JSON], Awaitable[JSON]]
# Gives the response to one question, from its key and its request.
Answer = Callable[[str, JSON], Awaitable[JSON]]

# The field of each list's result, with its method and the capability that offers it.
LISTS = {
    "tools": ("tools/list", "tools"),
    "resources": ("resources/list", "resources"),
    "resourceTemplates": ("resources/templates/list", "resources"),
    "prompts": ("prompts/list", "prompts"),
}
MOST_PAGES = 10_000
MOST_ITEMS = 50_000
LARGEST_LIST = 32 * 2**20
_FIRST_POLL = 0.02


class EndlessListError(BadReplyError):
    def __init__(self, field: str, items: list[JSON]) -> None:
        super().__init__(f"its list of {field} does not end, or is too long")
        self.items = items


async def whole_list(send: Send, field: str) -> list[JSON]:
    items: list[JSON] = []
    cursors: set[int] = set()
    size = 0
    params: JSON = {}
    while True:
        page = await send(LISTS[field][0], params)
        if not isinstance(page.get(field), list):
            raise BadReplyError(f"its list of {field} is not a list")
        items += page[field]
        cursor = page.get("nextCursor")
        if not isinstance(cursor, str) or not (cursor or page[field]):
            return items
        size += len(encode(page))
        is_too_long = len(cursors) >= MOST_PAGES or len(items) > MOST_ITEMS or size > LARGEST_LIST
        if hash(cursor) in cursors or is_too_long:
            raise EndlessListError(field, items)
        cursors.add(hash(cursor))
        params = {"cursor": cursor}


def questions_of(result: JSON) -> dict[str, JSON]:
    """Return the questions in a round's result or in a task, each with a method and parameters."""
    requests = result.get("inputRequests") or {}
    if not isinstance(requests, dict):
        raise BadReplyError("its questions are malformed")
    questions = {}
    for key, request in requests.items():
        if not (isinstance(request, dict) and isinstance(request.get("method"), str)):
            raise BadReplyError("its questions are malformed")
        params = request.get("params")
        questions[key] = request | {"params": params if isinstance(params, dict) else {}}
    return questions


async def through_rounds(send: Send, method: str, params: JSON, answer: Answer) -> JSON:
    """Send a request, and send it again with answers for as long as the server asks questions."""
    result = await send(method, params)
    while result.get("resultType") == "input_required":
        responses = {key: await answer(key, each) for key, each in questions_of(result).items()}
        again = present(inputResponses=responses, requestState=result.get("requestState"))
        result = await send(method, params | again)
    return result


async def follow_task(
    send: Send, task: JSON, answer: Answer | None, longest_pause: float | None = None
) -> JSON:
    """Poll a task until it ends. It gives `{"result": ...}` or `{"error": ...}`.

    With no `answer`, its questions are left for someone else.
    """
    named, answered = {"taskId": task.get("taskId")}, set[str]()
    pause = _FIRST_POLL
    while True:
        task = await send("tasks/get", named)
        if task.get("status") not in ("working", "input_required"):
            break
        fresh = {key: each for key, each in questions_of(task).items() if key not in answered}
        if fresh and answer:
            responses = {key: await answer(key, each) for key, each in fresh.items()}
            await send("tasks/update", named | {"inputResponses": responses})
            answered.update(fresh)
        await asyncio.sleep(pause)
        pause = min(pause * 2, longest_pause or _wanted_pause(task))
    cancelled = {"error": {"code": INTERNAL_ERROR, "message": "The task was cancelled."}}
    return present(result=task.get("result"), error=task.get("error")) or cancelled


def _wanted_pause(task: JSON) -> float:
    wanted = task.get("pollIntervalMs")
    return max(wanted / 1000, _FIRST_POLL) if isinstance(wanted, int | float) else 1.0
