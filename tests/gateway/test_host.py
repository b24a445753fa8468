"""An upstream learns what the one host of a gateway on stdio can do, and gets its roots."""

import pytest
from gateway.harness import CAN_ASK, REVISIONS, Upstream, call_with_roots, text_of, tool

AT_START, AT_A_CHANGE = "notifications/initialized", "notifications/roots/list_changed"
HAS_ROOTS = {"roots": {"listChanged": True}}
each_revision = pytest.mark.parametrize("revision", REVISIONS)


@each_revision
def test_roots_arrive_before_the_first_call_and_after_a_change(tmp_path, revision):
    upstream = Upstream(tmp_path, "handshake", AT_START, AT_A_CHANGE)
    upstream.offer(tool("roots"))
    for _ in ("the first start", "one that remembers the host"):
        with upstream.gateway(revision=revision, capabilities=HAS_ROOTS) as gateway:
            assert text_of(call_with_roots(gateway, "file:///a", "roots")) == "file:///a"
            if revision != REVISIONS[0]:
                gateway.notify(AT_A_CHANGE)
            assert text_of(call_with_roots(gateway, "file:///b", "roots")) == "file:///b"


@each_revision
def test_roots_reach_a_server_that_asks_only_at_its_start(tmp_path, revision):
    upstream = Upstream(tmp_path, "handshake", AT_START)
    upstream.offer(tool("roots"))
    for _ in ("the first start", "one that remembers the host"):
        with upstream.gateway(revision=revision, capabilities=HAS_ROOTS) as gateway:
            assert text_of(call_with_roots(gateway, "file:///a", "roots")) == "file:///a"


def test_a_write_is_confirmed_once_after_the_round_for_roots(tmp_path):
    upstream = Upstream(tmp_path, "handshake", AT_START, AT_A_CHANGE)
    with upstream.gateway(capabilities=HAS_ROOTS | CAN_ASK) as gateway:
        asked = call_with_roots(gateway, "file:///a", "save")
        yes = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
        answer = {"name": "save", "inputResponses": yes, "requestState": asked["requestState"]}
        assert text_of(gateway.result("tools/call", answer)) == "{}"
    assert upstream.calls == [{"name": "save", "arguments": {}}]


def test_a_server_that_never_asks_for_roots_costs_no_round(tmp_path):
    with Upstream(tmp_path).gateway(capabilities=HAS_ROOTS) as gateway:
        call_with_roots(gateway, "file:///a", "echo")
        assert text_of(gateway.call("echo")) == "{}"


@each_revision
def test_a_server_is_promised_what_the_host_can_do_and_is_probed_once(tmp_path, revision):
    upstream = Upstream(tmp_path)

    def promises_of_a_start(capabilities):
        before = len(upstream.got("initialize"))
        with upstream.gateway(revision=revision, capabilities=capabilities) as gateway:
            assert text_of(gateway.call("echo")) == "{}"
        promises = [each["params"]["capabilities"] for each in upstream.got("initialize")[before:]]
        return [each.keys() - {"extensions"} for each in promises]

    assert promises_of_a_start(CAN_ASK)[-1] == {"elicitation"}
    assert promises_of_a_start(CAN_ASK) == [{"elicitation"}]
    assert promises_of_a_start({"sampling": {}})[-1] == {"sampling"}
    assert len(upstream.got("server/discover")) == 1
