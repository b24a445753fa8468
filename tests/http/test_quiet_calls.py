"""A call that says nothing for long becomes a stream, so that no host or proxy gives up on it."""

import pytest
from support.spec import HANDSHAKES, each_era


@pytest.fixture(scope="module")
def impatient(serve):
    with serve(longest_silence=0.3) as server:
        yield server
        assert "Traceback" not in server.stderr


@each_era
def test_a_quiet_call_is_kept_alive_until_its_reply(impatient, revision, key):
    call = impatient.client(revision).start_call("hold", key=key)
    assert call.is_stream
    assert [call.event().data for _ in range(3)] == ["", "", ""]
    impatient.release(key)
    assert len(call.messages) == 1
    assert call.result["content"][0]["text"] == key


@each_era
def test_a_call_that_ends_sooner_is_plain_json(server, revision, key):
    call = server.client(revision).start_call("hold", key=key, seconds=0.4)
    assert (call.is_stream, call.result["content"][0]["text"]) == (False, key)


@each_era
def test_a_client_that_takes_only_json_gets_json(impatient, revision, key):
    client = impatient.client(revision, headers={"Accept": "application/json"})
    call = client.start_call("hold", key=key, seconds=0.8)
    assert (call.is_stream, call.result["content"][0]["text"]) == (False, key)


def test_a_lost_connection_still_cancels_a_stateless_call(impatient, key):
    with impatient.client().start_call("hold", key=key) as call:
        call.event()
    impatient.wait_for(key, "cancelled")


def test_a_handshake_client_can_resume_for_the_reply(impatient, key):
    client = impatient.client(max(HANDSHAKES))
    with client.start_call("hold", key=key) as call:
        call.event()
    impatient.release(key)
    impatient.wait_for(key, "finished")
    assert client.listen(call.last_event_id).result["content"][0]["text"] == key
