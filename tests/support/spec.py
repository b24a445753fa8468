"""Hold a server's messages to the official schema of their revision."""

import functools
import json
from pathlib import Path

import jsonschema_rs
import pytest

FOLDER = Path(__file__).parents[3] / "shared" / "spec"
STATELESS = "2026-07-28"
HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
REVISIONS = (STATELESS, *HANDSHAKES)

# The checks that the running test could not make. `conftest` reports such a test as skipped.
unmade = []
each_revision = pytest.mark.parametrize("revision", REVISIONS)
each_era = pytest.mark.parametrize("revision", [STATELESS, HANDSHAKES[0]])

_RESULTS = {
    "initialize": "InitializeResult",
    "server/discover": "DiscoverResult",
    "tools/list": "ListToolsResult",
    "tools/call": "CallToolResult",
    "prompts/list": "ListPromptsResult",
    "prompts/get": "GetPromptResult",
    "resources/list": "ListResourcesResult",
    "resources/templates/list": "ListResourceTemplatesResult",
    "resources/read": "ReadResourceResult",
    "completion/complete": "CompleteResult",
    "subscriptions/listen": "SubscriptionsListenResult",
}
_TASK_RESULTS = {
    "tasks/get": "GetTaskResult",
    "tasks/update": "UpdateTaskResult",
    "tasks/cancel": "CancelTaskResult",
}
_ERRORS = {
    -32020: "HeaderMismatchError",
    -32021: "MissingRequiredClientCapabilityError",
    -32022: "UnsupportedProtocolVersionError",
}


@functools.cache
def _validator(document, name):
    schema = json.loads((FOLDER / f"{document}.json").read_text(encoding="utf-8"))
    key = "$defs" if "$defs" in schema else "definitions"
    assert name in schema[key], f"{document} has no {name}"
    rooted = {"$schema": schema["$schema"], "$ref": f"#/{key}/{name}", key: schema[key]}
    return jsonschema_rs.validator_for(rooted, offline=True, validate_formats=False)


def check(value, document, name):
    """`value` fits one definition of a revision's schema, or of "tasks"."""
    if not FOLDER.is_dir():
        unmade.append(name)
        return
    for error in _validator(document, name).iter_errors(value):
        where = "/".join(map(str, error.instance_path))
        raise AssertionError(f"Not a {name} of {document}, at /{where}: {error.message[:1000]}")


def check_result(result, revision, method):
    kind = result.get("resultType")
    if kind == "input_required":
        check(result, revision, "InputRequiredResult")
    elif kind == "task":
        check(result, "tasks", "CreateTaskResult")
    elif method in _TASK_RESULTS:
        check(result, "tasks", _TASK_RESULTS[method])
    else:
        check(result, revision, _RESULTS.get(method, "Result"))


def check_message(message, revision, method=None):
    """Any message from a server. For a reply, `method` is that of its request."""
    check(message, revision, "JSONRPCMessage")
    if isinstance(message, list):
        for each in message:
            check_message(each, revision, method)
    elif "result" in message:
        check_result(message["result"], revision, method)
    elif "error" in message:
        if revision == STATELESS and message["error"]["code"] in _ERRORS:
            check(message, revision, _ERRORS[message["error"]["code"]])
    elif message["method"] == "notifications/tasks":
        check(message, "tasks", "TaskStatusNotification")
    else:
        check(message, revision, "ServerRequest" if "id" in message else "ServerNotification")
