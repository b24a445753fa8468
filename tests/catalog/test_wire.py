"""A real process in each revision. The driver holds every message to the official schema."""

from pathlib import Path

import pytest
from support import spec
from support.stdio import StdioServer

SCRIPT = Path(__file__).with_name("wire_server.py")
META = "io.modelcontextprotocol/"
ORDER = "shop://orders/1"


@pytest.fixture(scope="module", params=spec.REVISIONS)
def process(request):
    with StdioServer(SCRIPT, revision=request.param) as process:
        yield process


@pytest.fixture
def wire(process):
    yield process
    heard(process)


def heard(wire):
    """The notifications since the last look. One more round trip lets them all arrive."""
    wire.result("prompts/list")
    messages, wire.unclaimed = wire.unclaimed, []
    return [(m["method"].removeprefix("notifications/"), m.get("params", {})) for m in messages]


def listen(wire, **wanted):
    """Subscribe as the revision does, and give the function that undoes it."""
    if wire.revision != spec.STATELESS:
        uris = wanted.get("resourceSubscriptions", [])
        for uri in uris:
            wire.result("resources/subscribe", {"uri": uri})
        return lambda: [wire.result("resources/unsubscribe", {"uri": uri}) for uri in uris]
    id = wire.send("subscriptions/listen", {"notifications": wanted})
    agreed = wire.expect("notifications/subscriptions/acknowledged")["params"]
    assert agreed == {"notifications": wanted, "_meta": {META + "subscriptionId": id}}
    return lambda: wire.notify("notifications/cancelled", {"requestId": id})


def test_resources(wire):
    assert wire.result("resources/list")["resources"][0]["uri"] == "shop://logo"
    [template] = wire.result("resources/templates/list")["resourceTemplates"]
    assert template["uriTemplate"] == "shop://orders/{id}"
    assert wire.result("resources/read", {"uri": "shop://logo"})["contents"][0]["blob"] == "/w=="
    assert wire.result("resources/read", {"uri": ORDER})["contents"][0]["text"] == '{"id":1}'
    for uri in ("shop://orders/2", "shop://orders/x"):
        error = wire.request("resources/read", {"uri": uri})["error"]
        assert error["code"] == (-32602 if wire.revision == spec.STATELESS else -32002)
        assert error["data"] == {"uri": uri}


def test_prompts_and_completion(wire):
    result = wire.result("prompts/get", {"name": "review", "arguments": {"tone": "kind"}})
    assert [each["content"]["type"] for each in result["messages"]] == ["text", "image", "resource"]
    ask = {
        "ref": {"type": "ref/prompt", "name": "review"},
        "argument": {"name": "tone", "value": "b"},
    }
    assert wire.result("completion/complete", ask)["completion"]["values"] == ["blunt"]


def test_a_failure_is_masked_and_logged(wire):
    for method in ("resources/read", "prompts/get"):
        error = wire.request(method, {"uri": "shop://broken", "name": "broken"})["error"]
        assert error["code"] == -32603
        assert "private detail" not in str(error)
    assert "private detail" in wire.stderr


def test_progress_and_logs_go_only_to_a_client_that_wants_them(wire):
    is_stateless = wire.revision == spec.STATELESS
    warning = ("message", {"level": "warning", "data": "trouble"})
    wire.call("work")
    assert heard(wire) == ([] if is_stateless else [warning])
    if not is_stateless:
        wire.result("logging/setLevel", {"level": "debug"})
    meta = {"progressToken": "t", META + "logLevel": "debug"}
    wire.result("tools/call", {"name": "work", "_meta": meta})
    assert heard(wire) == [
        ("progress", {"progressToken": "t", "progress": 1, "total": 2}),
        ("message", {"level": "debug", "data": "detail"}),
        warning,
    ]
    assert "Calling tool 'work'" in wire.stderr


def test_an_update_comes_in_the_spelling_of_the_subscriber(wire):
    scheme, rest = ORDER.split(":")
    stop = listen(wire, resourceSubscriptions=[f"{scheme.upper()}:{rest}"])
    wire.call("touch", uris=[f"{scheme.title()}:{rest}"])
    update = wire.expect("notifications/resources/updated")
    assert update["params"]["uri"] == f"{scheme.upper()}:{rest}"
    stop()


def test_updates_reach_a_subscriber_until_it_stops(wire):
    stop = listen(wire, resourceSubscriptions=[ORDER])
    wire.call("touch", uris=["shop://logo", ORDER])
    assert [(what, params["uri"]) for what, params in heard(wire)] == [("resources/updated", ORDER)]
    stop()
    wire.call("touch", uris=[ORDER])
    assert heard(wire) == []


@pytest.mark.parametrize(
    ("kind", "name"),
    [("tool", "new"), ("prompt", "new"), ("resource", "new://a"), ("resource", "new://{id}")],
)
def test_adding_and_removing_are_announced(wire, kind, name):
    stop = listen(wire, **{f"{kind}sListChanged": True})
    for add in (True, False):
        wire.call("change", kind=kind, name=name, add=add)
        assert [what for what, _ in heard(wire)] == [f"{kind}s/list_changed"]
    stop()


def test_each_stream_hears_only_what_it_asked_for_and_ends_with_the_server():
    with StdioServer(SCRIPT) as wire:
        listen(wire, toolsListChanged=True)
        listen(wire, promptsListChanged=True)
        wire.call("change", kind="prompt", name="new", add=True)
        assert heard(wire) == [("prompts/list_changed", {"_meta": {META + "subscriptionId": 2}})]
        for wanted in ({}, {"notifications": {"resourceSubscriptions": ORDER}}):
            assert wire.request("subscriptions/listen", wanted)["error"]["code"] == -32602
        of_tasks = {"notifications": {"taskIds": ["a"]}}
        assert wire.request("subscriptions/listen", of_tasks)["error"]["code"] == -32021
        assert sorted(reply["id"] for reply in wire.finish()) == [1, 2]
        assert wire.process.returncode == 0


def test_hooks_run_once_however_many_clients_come():
    with StdioServer(SCRIPT, revision="2025-11-25") as wire:
        wire.initialize()
        wire.finish()
        assert [line for line in wire.stderr.splitlines() if " " not in line] == [
            "started",
            "stopped",
        ]
