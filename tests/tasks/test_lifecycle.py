import pytest
from support.http_server import HttpServer
from support.jobs import ASKS, FILE, TASKS, YES, Workshop, confirmed, poll, text_of

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def server(shop):
    with HttpServer.run("--file", FILE, env=shop.env | {"WORKSHOP_AUTH": 1}) as running:
        yield running


@pytest.fixture
def client(server):
    return server.client(capabilities=TASKS, token="ann:jobs")


def update(client, task, **responses):
    return client.result("tasks/update", {"taskId": task["taskId"], "inputResponses": responses})


def cancel(client, task):
    return client.result("tasks/cancel", {"taskId": task["taskId"]})


def filled(value):
    return YES | {"content": {"value": value}}


def test_a_task_is_a_handle_and_then_a_result(client, shop):
    assert (
        "io.modelcontextprotocol/tasks"
        in (client.result("server/discover")["capabilities"]["extensions"])
    )
    task = client.call("plain_task", name="a")
    assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", 600_000)
    shop.wait_for("a.began")
    assert poll(client, task, lambda _: True)["status"] == "working"
    shop.release("a")
    done = poll(client, task)
    assert (done["status"], text_of(done["result"])) == ("completed", "a")
    cancel(client, task)
    assert poll(client, task) == done


def test_a_full_tool_still_gives_a_handle_and_its_tasks_take_turns(client, shop):
    first = client.call("single_task", name="first")
    shop.wait_for("first.began")
    second = client.call("single_task", name="second")
    shop.release("second")
    assert not shop.lines("second.began")
    shop.release("first")
    assert [text_of(poll(client, each)["result"]) for each in (first, second)] == [
        "first",
        "second",
    ]


def test_bad_arguments_make_no_task(client):
    result = client.call("plain_task")
    assert result["resultType"] == "complete" and "missing required" in text_of(result)


@pytest.mark.parametrize(("how", "text"), [("tool", "No luck"), ("bug", "failed with KeyError")])
def test_an_error_result_completes_a_task(client, how, text):
    done = poll(client, client.call("failing_task", how=how))
    assert (done["status"], done["result"]["isError"]) == ("completed", True)
    assert text in text_of(done["result"]) and "secret" not in str(done)


def test_a_protocol_error_fails_it(client):
    done = poll(client, client.call("failing_task", how="protocol"))
    assert (done["status"], done["error"]) == ("failed", {"code": -32001, "message": "Broken"})


def test_progress_is_the_status_message_and_a_sync_body_sees_its_cancellation(client, shop):
    task = client.call("counting_task", name="b")
    poll(client, task, lambda task: task.get("statusMessage") == "1 of 3")
    shop.release("b", "next")
    poll(client, task, lambda task: task.get("statusMessage") == "Nearly there")
    cancel(client, task)
    shop.wait_for("b.cancelled")
    assert poll(client, task)["status"] == "cancelled"


def test_cancelling_stops_an_async_body(client, shop):
    task = client.call("plain_task", name="c")
    shop.wait_for("c.began")
    cancel(client, task)
    assert shop.wait_for("c.cancelled")
    assert poll(client, task)["status"] == "cancelled"


def test_dependencies_ask_before_the_task_and_the_body_inside_it(client):
    first = client.call("asking_task")
    assert list(first["inputRequests"]) == ["branch"]
    answered = {"requestState": first["requestState"], "inputResponses": {"branch": filled("West")}}
    task = client.result("tools/call", {"name": "asking_task", "arguments": {}} | answered)
    assert set(poll(client, task)["inputRequests"]) == {"name", "age"}

    update(client, task, name=filled("Ann"), unasked=filled(1))
    assert set(poll(client, task)["inputRequests"]) == {"age"}

    update(client, task, age=filled("old"), name=filled("Eve"))
    [again] = poll(client, task)["inputRequests"]
    assert again not in ("name", "age")
    update(client, task, age=filled(1))
    update(client, task, **{again: filled(40)})
    assert text_of(poll(client, task)["result"]) == "West Ann 40"


def test_a_resent_confirmation_makes_one_task_which_cannot_be_cancelled_once_claimed(client, shop):
    params = confirmed(client, "paying_task", name="d")
    tasks = [client.result("tools/call", params) for _ in range(3)]
    shop.wait_for("d.began")
    cancel(client, tasks[0])
    tasks.append(client.result("tools/call", params))
    shop.release("d")
    assert text_of(poll(client, tasks[0])["result"]) == "d"
    tasks.append(client.result("tools/call", params))
    assert len({task["taskId"] for task in tasks}) == 1
    client.capabilities = ASKS
    assert text_of(client.result("tools/call", params)) == "d"
    assert len(shop.lines("d.began")) == 1


def test_a_declined_write_makes_no_task(client, shop):
    params = confirmed(client, "paying_task", {"action": "decline"}, name="e")
    for answer in ({"action": "decline"}, YES):
        result = client.result("tools/call", params | {"inputResponses": {"confirm": answer}})
        assert "declined" in text_of(result)
    assert not shop.lines("e.began")


@pytest.mark.parametrize(("action", "runs"), [("accept", 1), ("decline", 0)])
def test_a_body_confirms_inside_its_task(client, shop, action, runs):
    task = client.call("confirming_task", name=action)
    assert poll(client, task)["inputRequests"]["confirm"]["params"]["message"] == f"Pay {action}?"
    for _ in range(3):
        update(client, task, confirm={"action": action})
    assert poll(client, task)["result"].get("isError", False) == (not runs)
    assert len(shop.lines(f"{action}.ended")) == runs


def test_a_task_that_waits_for_an_answer_can_be_cancelled(client, shop):
    task = client.call("confirming_task", name="f")
    poll(client, task)
    cancel(client, task)
    update(client, task, confirm=YES)
    assert poll(client, task)["status"] == "cancelled" and not shop.lines("f.ended")


@pytest.mark.parametrize("method", ["tasks/get", "tasks/update", "tasks/cancel"])
def test_only_its_caller_can_touch_a_task(server, client, method):
    task = client.call("whoami")
    other = server.client(capabilities=TASKS, token="eve:jobs")
    errors = [
        other.request(method, {"taskId": task_id, "inputResponses": {}}).error
        for task_id in (task["taskId"], "0" * 32, "nonsense")
    ]
    assert errors[0]["code"] == -32602 and errors[0] == errors[1] == errors[2]
    assert text_of(poll(client, task)["result"]) == "ann"


def test_a_caller_who_lost_the_scope_loses_the_task(server, client, shop):
    shop.release("g")
    task = client.call("scoped_task", name="g")
    weaker = server.client(capabilities=TASKS, token="ann:other")
    assert weaker.request("tasks/get", {"taskId": task["taskId"]}).status == 403


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_without_the_extension_an_optional_task_runs_inline(server, shop, revision):
    shop.release("h")
    assert text_of(server.client(revision, token="ann").call("plain_task", name="h")) == "h"


def test_without_the_extension_the_rest_is_refused(server):
    client = server.client(token="ann")
    for response in (
        client.start_call("required_task", name="i"),
        client.request("tasks/get", {"taskId": "0" * 32}),
        client.request("subscriptions/listen", {"notifications": {"taskIds": ["0" * 32]}}),
    ):
        assert (response.status, response.error["code"]) == (400, -32021)
        assert response.error["data"]["requiredCapabilities"] == {"extensions": TASKS["extensions"]}
    older = server.client("2025-11-25", token="ann").call("required_task", name="i")
    assert older["isError"] and "extension" in text_of(older)


def test_the_test_client_follows_a_required_task():
    server = MCPServer("sums")
    server.add_read(lambda: {"sum": 3}, "total", task="required")
    with MCPTestClient(server) as client:
        assert client.call_tool("total") == {"sum": 3}
