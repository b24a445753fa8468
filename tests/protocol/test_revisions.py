"""Each revision against a real process. The driver holds every message to its schema."""

import pytest
from support import spec, stdio_server
from support.stdio import StdioServer, wait_until

META = "io.modelcontextprotocol/"


@pytest.fixture(scope="module")
def process():
    with StdioServer(stdio_server.__file__, '{"page_size": 5, "cache_ttl": 60}') as server:
        yield server


@pytest.fixture(params=spec.REVISIONS)
def server(process, request):
    """The one process, spoken to in each revision in turn."""
    process.revision = request.param
    process.unclaimed.clear()
    if request.param != spec.STATELESS:
        process.initialize()
    return process


def test_the_server_describes_itself(server):
    if server.revision == spec.STATELESS:
        hello = server.result("server/discover")
        assert hello["supportedVersions"] == list(spec.REVISIONS)
        info = hello["_meta"][META + "serverInfo"]
    else:
        hello, info = server.initialized, server.initialized["serverInfo"]
        assert hello["protocolVersion"] == server.revision
        assert server.result("ping") == {}
    assert hello["instructions"] == "For tests."
    assert hello["capabilities"]["tools"] == {"listChanged": True}
    expected = {"name": "wire", "version": "1.2"}
    if server.revision >= "2025-06-18":
        expected["title"] = "Wire"
    if server.revision >= "2025-11-25":
        expected |= {"icons": stdio_server.ICONS, "websiteUrl": "https://example.com"}
    assert info == expected


def test_tools_come_in_pages_in_the_order_of_registration(server):
    pages = [server.result("tools/list")]
    while "nextCursor" in pages[-1]:
        pages.append(server.result("tools/list", {"cursor": pages[-1]["nextCursor"]}))
    names = [tool.name for tool in stdio_server.server.list_tools()]
    assert [[tool["name"] for tool in page["tools"]] for page in pages] == [
        names[start : start + 5] for start in range(0, len(names), 5)
    ]
    hints = (60_000, "public") if server.revision == spec.STATELESS else (None, None)
    assert {(page.get("ttlMs"), page.get("cacheScope")) for page in pages} == {hints}
    for cursor in ("nonsense", "-1", 5, []):
        assert server.request("tools/list", {"cursor": cursor})["error"]["code"] == -32602


def test_a_tool_shows_only_what_the_revision_has(server):
    add = server.result("tools/list")["tools"][0]
    since = {"annotations": "2025-03", "title": "2025-06", "outputSchema": "2025-06"}
    for field, first in (since | {"icons": "2025-11"}).items():
        assert (field in add) == (server.revision >= first)
    result = server.call("add", a=20, b=22)
    assert result["content"] == [{"type": "text", "text": "42"}]
    assert result.get("structuredContent") == ({"value": 42} if "outputSchema" in add else None)


def test_content_that_a_revision_lacks_takes_another_form(server):
    _, image, audio, file, link, note = server.call("media")["content"]
    assert [each["type"] for each in (image, file, note)] == ["image", "resource", "resource"]
    assert (audio["data"] if server.revision >= "2025" else audio["resource"]["blob"]) == "YQ=="
    assert "notes://a" in link["uri" if server.revision >= "2025-06" else "text"]


def test_failures(server):
    assert server.call("add", a=1)["isError"]
    assert server.call("fail", how="tool")["isError"]
    assert server.call("fail", how="exit")["isError"]
    refused = server.reply(server.start_call("fail", how="protocol"))
    assert refused["error"] == {"code": -32001, "message": "No.", "data": {"n": 1}}
    unknown = server.reply(server.start_call("addd"))["error"]
    assert unknown == {"code": -32602, "message": "Unknown tool: 'addd'. Did you mean 'add'?"}
    assert server.request("tools/call")["error"]["code"] == -32602
    assert server.request("tools/dance")["error"]["code"] == -32601


def test_resources_prompts_and_completions(server):
    assert len(server.result("resources/list")["resources"]) == 1
    assert len(server.result("resources/templates/list")["resourceTemplates"]) == 1
    assert len(server.result("prompts/list")["prompts"]) == 1
    assert server.result("resources/read", {"uri": "files://a"})["contents"][0]["blob"] == "YQ=="
    missing = server.request("resources/read", {"uri": "notes://never"})["error"]
    assert missing["code"] == (-32602 if server.revision == spec.STATELESS else -32002)
    prompt = server.result("prompts/get", {"name": "listen", "arguments": {"mood": "calm"}})
    assert len(prompt["messages"]) == 3
    asked = {"ref": {"type": "ref/prompt", "name": "listen"}}
    asked["argument"] = {"name": "mood", "value": ""}
    assert server.result("completion/complete", asked)["completion"]["values"] == []


def test_notifications(server):
    meta = {"progressToken": "p", META + "logLevel": "info"}
    server.result("tools/call", {"name": "report", "_meta": meta})
    assert server.expect("notifications/progress")["params"]["progressToken"] == "p"
    assert server.expect("notifications/message")["params"]["level"] == "warning"


def test_a_cancelled_call_is_stopped_and_gets_no_reply(server):
    before = server.stderr.count("sleeping")
    id = server.start_call("sleep", seconds=60)
    wait_until(lambda: server.stderr.count("sleeping") > before)
    server.notify("notifications/cancelled", {"requestId": id})
    server.notify("notifications/cancelled", {"requestId": "unknown"})
    wait_until(lambda: server.stderr.count("cancelled") > before)
    server.call("echo")
    assert server.unclaimed == []


def test_only_one_revision_has_batches(server):
    batch = [server.message("tools/call", {"name": "echo"}), server.message("tools/dance")]
    server.write([*batch, {"jsonrpc": "2.0", "method": "notifications/initialized"}])
    if server.revision == "2025-03-26":
        replies = {reply["id"]: reply for reply in server.receive()}
        assert ["result" in replies.pop(each["id"]) for each in batch] == [True, False]
        assert not replies
    else:
        assert [server.reply(each["id"])["error"]["code"] for each in batch] == [-32600] * 2


def test_a_batch_holds_a_hundred_messages(process):
    process.revision = "2025-03-26"
    process.initialize()
    process.write([process.message("ping") for _ in range(100)])
    assert [reply["result"] for reply in process.receive()] == [{}] * 100
    process.write(batch := [process.message("ping") for _ in range(101)])
    assert all("1 to 100" in process.reply(each["id"])["error"]["message"] for each in batch)


def test_an_unknown_version(process):
    process.revision = spec.STATELESS
    error = process.request("tools/list", {"_meta": {META + "protocolVersion": "2099"}})["error"]
    assert error["code"] == -32022
    assert error["data"] == {"supported": list(spec.REVISIONS), "requested": "2099"}
    process.revision = spec.HANDSHAKES[0]
    hello = {"protocolVersion": "2099", "capabilities": {}}
    assert process.result("initialize", hello)["protocolVersion"] == spec.HANDSHAKES[0]


def test_a_request_needs_its_version_or_a_handshake():
    with StdioServer(stdio_server.__file__, revision=spec.HANDSHAKES[0], handshake=False) as server:
        assert server.result("ping") == {}
        assert "initialize" in server.request("tools/list")["error"]["message"]
        server.write(b"{\n")
        assert server.receive()["error"]["code"] == -32700


def test_the_schema_check_notices_a_wrong_message():
    reply = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "audio"}]}}
    with pytest.raises(AssertionError, match="CallToolResult"):
        spec.check_message(reply, "2024-11-05", "tools/call")
