import subprocess
import sys

import pytest

CALL = {"method": "tools/call", "params": {"name": "add", "arguments": {"a": 1}}}
REQUESTS = [
    ("/api/feed", None),
    ("/api/call", CALL),
    ("/api/answer", {"id": 1, "response": {"action": "accept"}}),
    ("/approvals/api/requests", None),
    ("/approvals/api/requests/x", {"decision": "approve", "version": 1}),
    ("/api/cancel", {}),
    ("/api/restart", {"revision": "2025-11-25", "asks": True}),
]


@pytest.mark.parametrize("authorization", [None, "Bearer ", "Bearer wrong", "Bearer é"])
def test_the_api_needs_the_token(showcase, authorization):
    before = showcase.entries()[-1]["number"]
    for path, body in REQUESTS:
        status, _, text = showcase.request(path, body, Authorization=authorization)
        assert (status, "mcptoolforge dev" in text) == (403, True)
    assert not {"call", "server"} & {
        entry["kind"] for entry in showcase.entries() if entry["number"] > before
    }


def test_the_page_needs_the_token_of_the_printed_address(showcase):
    assert showcase.url.startswith("http://127.0.0.1:")
    assert showcase.request("/")[0] == 403
    assert showcase.request("/?token=wrong")[0] == 403
    assert showcase.request(f"/?token={showcase.token}", Authorization=None)[0] == 200
    assert showcase.token not in (showcase.folder / "stderr.txt").read_text()


@pytest.mark.parametrize(
    "origin", ["https://example.com", "null", "http://127.0.0.1:1", "http://127.0.0.1"]
)
def test_another_origin_is_refused_even_with_the_token(showcase, origin):
    assert {showcase.request(*each, Origin=origin)[0] for each in REQUESTS} == {403}


@pytest.mark.parametrize("name", ["example.com", "localhost.example.com", "127.0.0.1.example.com"])
def test_another_host_is_refused_even_with_the_token(showcase, name):
    host = f"{name}:{showcase.port}"
    requests = [*REQUESTS, (f"/?token={showcase.token}", None), ("/static/main.js", None)]
    statuses = {showcase.request(*each, Host=host, Origin=f"http://{host}")[0] for each in requests}
    assert statuses == {403}


def test_a_tunnel_may_use_another_port(showcase):
    headers = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    assert showcase.request("/api/feed", **headers)[0] == 200


def test_every_answer_has_a_strict_policy(showcase):
    for path in (f"/?token={showcase.token}", "/", "/static/main.js", "/api/feed", "/missing"):
        headers = showcase.request(path)[1]
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize(
    "path", ["/static/../app.py", "/static/..%2Fapp.py", "/static/../api/feed"]
)
def test_only_the_pages_files_are_served_without_the_token(showcase, path):
    assert showcase.request(path, Authorization=None)[0] == 404


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/api/call", {"method": "initialize", "params": {}}, "method"),
        ("/api/call", [], "object"),
        ("/api/restart", {"revision": "1999-01-01", "asks": True}, "revision"),
        ("/api/feed?after=soon", None, "after"),
    ],
)
def test_a_malformed_request_is_refused_by_name(showcase, path, body, named):
    status, _, text = showcase.request(path, body)
    assert (status, named in text) == (400, True)


def test_a_huge_request_is_refused_unread(showcase):
    assert showcase.request("/api/call", {}, Content_Length=str(2**30))[0] == 413


def test_a_question_takes_one_answer_and_a_server_one_call(showcase):
    before = showcase.start_call("pay", payee="twice")
    question = showcase.wait_for("question", before)["question"]
    assert showcase.request("/api/call", CALL)[0] == 409
    yes = {"id": question["id"], "response": {"action": "accept"}}
    assert [showcase.request("/api/answer", yes)[0] for _ in range(2)] == [200, 409]
    showcase.wait_for("end", before)
    assert showcase.call("payments", payee="twice") == "twice has 1"


def test_a_port_in_use_is_reported(showcase):
    command = [sys.executable, "-m", "mcptoolforge", "dev", "--port", str(showcase.port)]
    done = subprocess.run(command, cwd=showcase.folder, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"Cannot listen on port {showcase.port}" in done.stderr
